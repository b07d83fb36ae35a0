"""The options of `fit` for robust and rotated components."""

from pathlib import Path
from typing import Any, NamedTuple

from typer import BadParameter

from eigenspace.factors.rotation import METHODS, rotated
from eigenspace.models.base import Model
from eigenspace.models.factors import pack_factors
from eigenspace.models.file import pack_linear, with_provenance, write_archive
from eigenspace.pca.fit import fit
from eigenspace.pca.settings import Settings
from eigenspace.sources.source import Source

_NOT_ROBUST = ("center", "svd_solver", "clip")  # settings that `RobustPCA` lacks


class Variant(NamedTuple):
    """It is false for an ordinary fit."""

    robust: bool
    support: float | None
    rotate: str | None
    normalize: bool | None

    def __bool__(self) -> bool:
        return self.robust or self.rotate is not None

    def checked(self, components: object, **others: object) -> "Variant":
        """`others` are the options that go with neither."""
        if self.support is not None and not self.robust:
            raise BadParameter("it needs --robust.", param_hint="--support-fraction")
        if self.normalize is not None and self.rotate is None:
            raise BadParameter("it needs --rotate.", param_hint="--normalize")
        if self.rotate not in (None, *METHODS):
            raise BadParameter(f"choose among {', '.join(METHODS)}.", param_hint="--rotate")
        hint = "--robust" if self.robust else "--rotate"
        if self and components is None:
            reason = "it needs -k, such as -k 3 or -k parallel, as the result depends on it."
            raise BadParameter(reason, param_hint=hint)
        if self and (given := [name for name, value in others.items() if value]):
            raise BadParameter(f"it does not go with --{given[0]}.", param_hint=hint)
        return self

    def fit_and_save(
        self, rows: Source, settings: Settings, path: Path | None, source: Source
    ) -> Model:
        """`source` are the files that `rows` come from."""
        parameters: dict[str, Any] = settings._asdict()
        if self.robust:
            from eigenspace.robust.fit import SUPPORT, fit_robust

            parameters = {name: v for name, v in parameters.items() if name not in _NOT_ROBUST}
            parameters["support_fraction"] = self.support or SUPPORT
            name, model = "RobustPCA", fit_robust(rows, settings, self.support or SUPPORT)
        else:
            name, model = "PCA", fit(rows, settings).model
        factors = rotated(model, self.rotate, self.normalize) if self.rotate else None
        if path:
            archive = (
                pack_factors(factors, name, parameters)
                if factors
                else pack_linear(model, name, parameters)
            )
            write_archive(path, with_provenance(archive, source.provenance))
        return factors or model
