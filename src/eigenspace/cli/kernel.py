"""`eigenspace fit --kernel`: the kernel PCA options and the fit."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from eigenspace.cli.console import note
from eigenspace.sources.read_options import ReadOptions

if TYPE_CHECKING:
    from eigenspace.kernel_pca.settings import KernelSettings
    from eigenspace.models.kernel import KernelModel
    from eigenspace.pca.settings import Settings
    from eigenspace.sources.source import Source

_DEFAULT_COMPONENTS = 10  # keeping all would give one per row, and take cubic time
_LINEAR_ONLY = {
    "center": "--no-center",
    "whiten": "--whiten",
    "ddof": "--ddof",
    "svd_solver": "--solver",
    "preprocess": "--preprocess",
    "clip": "--clip",
    "feature_weight": "--feature-weight",
}


def _option(metavar: str, text: str, default: str | bool = False) -> Any:
    return Option(metavar=metavar, help=text, show_default=default, rich_help_panel="Kernel PCA")


Kernel = Annotated[
    str | None, _option("NAME", "rbf, laplacian, poly, sigmoid, cosine, linear or precomputed.")
]
Gamma = Annotated[
    str | None,
    _option(
        "G",
        "The factor on distances or products, or median.",
        "median for rbf and laplacian, else 1/columns",
    ),
]
Degree = Annotated[float | None, _option("D", "The power of the poly kernel.", "3")]
Coef0 = Annotated[float | None, _option("C", "The constant in poly and sigmoid kernels.", "1")]
Landmarks = Annotated[
    int | None, _option("M", "Approximate through M rows, for data of any length.", "exact")
]


def kernel_settings(
    linear: "Settings", kernel: str | None, *, decodes: bool, **options: Any
) -> "KernelSettings | None":
    """The settings, or None without a kernel. An option that does not apply is an error."""
    from eigenspace.kernel_pca.settings import DISTANCE_POWERS, KernelSettings
    from eigenspace.kernels.functions import KERNELS

    given = {name: value for name, value in options.items() if value is not None}
    if kernel is None:
        if given:
            option = "--" + next(iter(given)).removeprefix("n_")
            raise BadParameter("it needs --kernel.", param_hint=option)
        return None
    if not isinstance(linear.scale, bool):
        raise BadParameter("it does not go with --kernel.", param_hint="--scale-by")
    for name, option in _LINEAR_ONLY.items():
        if getattr(linear, name) != linear._field_defaults[name]:
            raise BadParameter("it does not go with --kernel.", param_hint=option)
    if "gamma" in given:
        given["gamma"] = _number_or_word(given["gamma"])
    elif kernel in DISTANCE_POWERS:
        given["gamma"] = "median"
    settings = KernelSettings(
        linear.n_components,  # type: ignore[arg-type]
        kernel,
        scale=linear.scale,
        missing="error" if kernel == "precomputed" else linear.missing,
        fit_inverse_transform=decodes and "n_landmarks" in given,  # exact models fit it on demand
        **given,
    ).checked()
    for name in given:
        if name not in (*KERNELS[kernel].takes, "n_landmarks"):
            raise BadParameter(f"the {kernel} kernel has none.", param_hint=f"--{name}")
    if settings.n_components is None:
        count = min(_DEFAULT_COMPONENTS, settings.n_landmarks or _DEFAULT_COMPONENTS)
        return settings._replace(n_components=count, remove_zero_eig=True)
    return settings


def fit_and_save(
    source: "Source", settings: "KernelSettings", output: Path | None, reading: ReadOptions
) -> "KernelModel":
    from eigenspace.kernel_pca.build import degeneracy
    from eigenspace.kernel_pca.fit import fit_kernel
    from eigenspace.models.file import with_provenance, write_archive
    from eigenspace.models.kernel_file import pack_kernel
    from eigenspace.sources.provenance import Provenance

    model = fit_kernel(source, settings._replace(copy_X=False)).model.with_trace()
    if not model.eigenvalues.any():
        raise ValueError(
            "All rows are alike to this kernel, so there are no components. "
            "If the rows do differ, try --scale or another --gamma."
        )
    if warning := degeneracy(model, settings):
        note(f"Warning: {warning}")
    if output:
        write_archive(
            output, with_provenance(pack_kernel(model, settings._asdict()), Provenance(reading))
        )
    return model


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
