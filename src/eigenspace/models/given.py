"""Linear models from arrays that were computed elsewhere, or that a user has edited."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from eigenspace.backend.arrays import Floats, is_single, namespace, to_host
from eigenspace.models.alignment import flipped
from eigenspace.models.base import Diagnostics, Model
from eigenspace.models.factors import FactorModel
from eigenspace.models.linear import LinearModel
from eigenspace.models.uncentred import UncentredModel
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.labels import given_names

GIVEN = "given"  # as the solver of the diagnostics
_NOT_ORTHONORMAL = 1e-4  # float32 components are well within this


def from_arrays(arrays: Mapping[str, Any], *, whiten: bool) -> LinearModel:
    """`arrays` has the names of scikit-learn's attributes. Unknown variances and counts are 0."""
    components = arrays["components_"]
    k, d = _checked("components_", components, None, None).shape
    blank = LinearModel(
        components=np.zeros((k, d)),
        variances=np.zeros(k),
        dropped_variance=0.0,
        standardizer=Standardizer(np.zeros(d), np.zeros(d), np.ones(d), np.zeros(d), 1.0, False),
        weight=1.0,
        whiten=bool(whiten),
        n_rows=0,
        precision="float32"
        if hasattr(components, "dtype") and is_single(components)
        else "float64",
        names=None,
        diagnostics=Diagnostics(GIVEN, "its arrays were given"),
    )
    model: LinearModel = edited(blank, arrays)
    squares, noise = model.components**2, model.noise_variance
    variances = np.maximum((model.variances - noise) @ squares + noise, 0)  # of probabilistic PCA
    standardizer = model.standardizer._replace(variances=variances)
    return dataclasses.replace(model, standardizer=standardizer)


def edited(model: Any, arrays: Mapping[str, Any]) -> Any:
    """A linear, rotated or sparse model, with some attributes replaced."""
    left = dict(arrays)
    if "feature_names_in_" in left:
        names = left.pop("feature_names_in_")
        names = None if names is None else tuple(given_names(names, None, model.n_columns))
        model = dataclasses.replace(model, names=names)
    if "components_" in left:
        left["components_"] = _checked("components_", left["components_"], None, model.n_columns)
        if (same := _leading_up_to_signs(model, left["components_"])) is not None:
            model, _ = same, left.pop("components_")
    counts = {name: left.pop(name) for name in ("n_components_", "n_features_in_") if name in left}
    if left and isinstance(model, FactorModel):
        if refused := left.keys() - {"mean_", "scale_"}:
            raise ValueError(
                f"{min(refused)} was edited, but rotated and sparse models take only new signs, "
                "mean_ and scale_. Fit again, or pass the arrays to PCA.from_arrays."
            )
        axes = _with_arrays(model.linear, left)
        model = dataclasses.replace(model, axes=axes, diagnostics=axes.diagnostics)
    elif left:
        model = _with_arrays(model, left)
    for name, count in counts.items():
        if count != model.components.shape[name == "n_features_in_"]:
            raise ValueError(
                f"{name} is {count}, but components_ has the shape {model.components.shape}. "
                "Assign both, or use truncate."
            )
    return model


def require_principal_axes(model: Model, *, counted: bool = False) -> None:
    """Distances need more of given arrays than scores do, and inference the number of rows."""
    if model.diagnostics.solver != GIVEN or (axes := model.linear) is None:
        return

    def error() -> float:
        return np.abs(axes.components @ axes.components.T - np.eye(axes.n_components)).max(
            initial=0
        )

    if axes.cached("orthonormality", error) > _NOT_ORTHONORMAL:
        raise ValueError("This needs orthonormal components_, and those that were given are not.")
    if axes.n_components and not axes.rank:
        raise ValueError("This needs the variances of the components. Give explained_variance_.")
    if counted and not axes.n_rows:
        raise ValueError("This needs the number of rows behind the components. Give n_samples_.")


def _leading_up_to_signs(model: Any, components: Floats) -> Any:
    """The model that has these components, if they are its first ones with any signs."""
    count = len(components)
    if count > model.n_components:
        return None
    signs = np.where(np.vecdot(components, model.components[:count]) < 0, -1.0, 1.0)
    shown = model.components[:count].astype(model.precision)
    if not np.array_equal(components, shown * signs[:, None]):
        return None
    return flipped(model if count == model.n_components else model.truncated(count), signs)


def _with_arrays(model: LinearModel, arrays: Mapping[str, Any]) -> LinearModel:
    if "components_" in arrays:
        model = _with_components(model, arrays["components_"])
    (k, d), standardizer, fields = model.components.shape, model.standardizer, dict[str, Any]()
    if "mean_" in arrays:
        mean = np.zeros(d) if arrays["mean_"] is None else _checked("mean_", arrays["mean_"], d)
        centered = standardizer.centered or bool(mean.any())
        is_same = mean == standardizer.mean.astype(model.precision)  # those keep all their digits
        origin, offset = np.where(is_same, standardizer.origin, mean), standardizer.offset * is_same
        standardizer = standardizer._replace(origin=origin, offset=offset, centered=centered)
    if "scale_" in arrays:
        scale = _checked("scale_", arrays["scale_"], d, least=np.finfo(float).tiny)
        standardizer = standardizer._replace(scale=scale)
    if "n_samples_" in arrays:
        n = int(_checked("n_samples_", arrays["n_samples_"], least=2))
        standardizer = standardizer._replace(divisor=n - 1.0)
        fields |= {"n_rows": n, "weight": float(n), "fractional_weights": None}
    if (name := "explained_variance_") in arrays:
        fields["variances"] = _checked(name, arrays[name], k, least=0)
    if (name := "noise_variance_") in arrays:
        dropped = float(_checked(name, arrays[name], least=0)) * model.n_residual
        fields |= {"dropped_variance": dropped, "residual_spectrum": None}
    if model.diagnostics.solver != GIVEN:
        fields["diagnostics"] = Diagnostics(GIVEN, "its attributes were edited after the fit")
    model = dataclasses.replace(model, standardizer=standardizer, **fields)
    if model.whiten and k and not model.rank:
        raise ValueError("Whitening needs the variances of the components: explained_variance_.")
    return model


def _with_components(model: LinearModel, components: Floats) -> LinearModel:
    """With another number of them, each has the variance of the fitted one that it equals, or 0."""
    if len(components) == model.n_components:
        return dataclasses.replace(model, components=components, imputation=None)
    equal = np.abs(np.abs(components @ model.components.T) - 1) < _NOT_ORTHONORMAL
    equal &= equal.any(axis=1).all()
    variances = equal @ model.variances
    fields: dict[str, Any] = dict.fromkeys(["imputation", "residual_spectrum", "robust_spe"])
    if isinstance(model, UncentredModel):
        fields["score_variances"] = equal @ model.score_variances
    dropped = max(model.dropped_variance + float(model.variances.sum() - variances.sum()), 0.0)
    return dataclasses.replace(
        model, components=components, variances=variances, dropped_variance=dropped, **fields
    )


def _checked(name: str, values: Any, *shape: int | None, least: float = -np.inf) -> Floats:
    """A float64 copy. A length of None stands for any."""
    is_array = hasattr(values, "device") and namespace(values) is not np
    array = np.array(to_host(values) if is_array else values, np.float64, order="C")
    if array.ndim != len(shape) or any(
        n not in (None, m) for n, m in zip(shape, array.shape, strict=True)
    ):
        expected = str(shape).replace("None", "any")
        raise ValueError(f"{name} has the shape {array.shape}, and the model needs {expected}.")
    if not (np.isfinite(array).all() and (array >= least).all()):
        bound = "" if least < 0 else " and positive" if 0 < least < 1 else f" and at least {least}"
        raise ValueError(f"{name} must be finite{bound}.")
    return array
