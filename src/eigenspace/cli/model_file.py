"""The one place where commands open and save a model."""

from pathlib import Path
from typing import Any, NamedTuple

from eigenspace.fitting.settings import Settings
from eigenspace.models.file import open_archive, pack_linear, unpack_linear, write_archive
from eigenspace.models.linear import LinearModel


class Saved(NamedTuple):
    model: LinearModel
    parameters: dict[str, Any]  # of the estimator that `eigenspace.load` would give

    @property
    def missing(self) -> str:
        """What a command does about new rows with gaps, unless it is told."""
        return "impute" if self.parameters.get("missing") == "impute" else "drop"


def open_model(path: Path, count: int | None = None) -> Saved:
    """The model in a file, cut to its first `count` components."""
    with open_archive(path) as archive:
        model, parameters = unpack_linear(archive), dict(archive.header["parameters"])
    if count is not None and count > model.n_components:
        raise ValueError(
            f"-k {count} is more than the {model.n_components} components in {path}. "
            "For more, fit again."
        )
    return Saved(model if count is None else model.truncated(count), parameters)


def save_model(path: Path, model: LinearModel, settings: Settings) -> None:
    write_archive(path, pack_linear(model, "PCA", settings._asdict()))
