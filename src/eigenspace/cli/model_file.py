"""The one place where commands open and save a model."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from eigenspace.models.base import Model
from eigenspace.models.factors import PART
from eigenspace.models.file import (
    open_archive,
    pack_linear,
    unpack_provenance,
    with_provenance,
    write_archive,
)
from eigenspace.models.linear import LinearModel
from eigenspace.models.registry import GROUPED, unpack_model
from eigenspace.online.file import pack_stream, unpack_stream, with_stream
from eigenspace.online.resuming import stream_after
from eigenspace.online.stream import Stream
from eigenspace.pca.fit import Fit
from eigenspace.pca.settings import Settings
from eigenspace.sources.provenance import Provenance


class Saved(NamedTuple):
    model: Model
    parameters: dict[str, Any]  # of the estimator that `eigenspace.load` would give
    updatable: bool
    provenance: Provenance

    @property
    def for_scoring(self) -> "Saved":
        """A row's score does not depend on its weight, which may well be unknown."""
        reading = self.provenance.reading._replace(weights=None)
        return self._replace(provenance=Provenance(reading))

    @property
    def missing(self) -> str:
        """What a command does about new rows with missing values, unless it is told."""
        policy = self.parameters.get("missing")
        return policy if policy in ("impute", "mean") else "drop"

    def for_monitoring(self, *, lenient: bool) -> "Saved":
        preprocessor = self.model.preprocessor.for_monitoring(lenient=lenient)
        return self._replace(model=dataclasses.replace(self.model, preprocessor=preprocessor))


def is_grouped(path: Path, by: str | None = None) -> bool:
    """Whether the file has a model for each key, as `by` requires."""
    with open_archive(path, only_header=True) as archive:
        found: bool = archive.header["estimator"] == GROUPED
    if by and not found:
        raise ValueError(f"{path} is one model for all rows. Leave out --by, or fit with it.")
    return found


def monitored(saved: Saved, path: Path) -> LinearModel:
    if saved.model.linear is None:
        raise ValueError(
            f"{path} is a kernel model, and T² and SPE need a linear one. Fit one without --kernel."
        )
    return saved.model.linear


def open_model(path: Path, count: int | None = None) -> Saved:
    """The model in a file, cut to its first `count` components."""
    if is_grouped(path):
        raise ValueError(f"{path} has a model for each key, which this command does not take.")
    with open_archive(path) as archive:
        model, parameters = unpack_model(archive), dict(archive.header["parameters"])
        updatable, provenance = "stream" in archive.header, unpack_provenance(archive)
    if count is not None and count > model.n_components:
        raise ValueError(
            f"-k {count} is more than the {model.n_components} components in {path}. "
            "For more, fit again."
        )
    model = model if count is None else model.truncated(count)
    return Saved(model, parameters, updatable, provenance)


def save_fit(path: Path, result: Fit, settings: Settings, provenance: Provenance) -> None:
    """A batch fit, with the summary that `update` and `merge` need if it has one."""
    archive = pack_linear(result.model, "PCA", settings._asdict())
    stream = stream_after(result, settings)
    archive = with_stream(archive, stream) if stream else archive
    write_archive(
        path, with_provenance(archive, provenance if stream else provenance._replace(learned=()))
    )


def open_stream(path: Path) -> tuple[Stream, Provenance]:
    """The model in a file, with the summary that an update needs."""
    with open_archive(path) as archive:
        if "stream" in archive.header:
            return unpack_stream(archive), unpack_provenance(archive)
        estimator, solver = archive.header["estimator"], archive.header["diagnostics"]["solver"]
        given = archive.header["parameters"]
        estimator = "rotated" if estimator != "SparsePCA" and PART in archive.header else estimator
    if estimator != "PCA":
        raise ValueError(f"{path} cannot be updated: it is a {estimator} model. Fit it again.")
    settings = Settings(**{name: given[name] for name in Settings._fields if name in given})
    if setting := settings.batch_only:
        raise ValueError(f"{path} cannot be updated. {setting} is not available in a stream.")
    if solver == "covariance":
        reason = "it was saved without the covariance matrix of its rows"
    else:
        reason = f"the {solver} solver, which fitted it, forms no covariance matrix"
    raise ValueError(
        f"{path} cannot be updated: {reason}. Build such a model with `eigenspace update`, or "
        "with IncrementalPCA in Python."
    )


def save_stream(path: Path, stream: Stream, provenance: Provenance) -> None:
    write_archive(path, with_provenance(pack_stream(stream), provenance))
