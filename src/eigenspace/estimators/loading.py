"""From a model file back to the estimator that was saved."""

import os
from typing import Any, TypeVar, overload

import eigenspace
from eigenspace.estimators.base import Estimator
from eigenspace.estimators.rotated_pca import RotatedPCA
from eigenspace.models import factors
from eigenspace.models.file import Archive, open_archive
from eigenspace.models.registry import GROUPED, UNPACKERS

Kind = TypeVar("Kind", bound=Estimator)


@overload
def load(path: str | os.PathLike[str]) -> Any: ...
@overload
def load(path: str | os.PathLike[str], kind: type[Kind]) -> Kind: ...
def load(path: str | os.PathLike[str], kind: type[Estimator] = Estimator) -> Any:
    """The fitted estimator in a file written by `save` or by the CLI. No code in it is run.

    With a `kind`, such as `PCA`, any other is refused, and type checkers know the result.
    """
    with open_archive(path) as archive:
        estimator = estimator_of(archive)
    if not isinstance(estimator, kind):
        raise TypeError(f"{path} holds a {type(estimator).__name__}, not a {kind.__name__}.")
    return estimator


def estimator_of(archive: Archive) -> Any:
    if (name := archive.header["estimator"]) not in (*UNPACKERS, GROUPED):
        raise ValueError(f"it names the unknown estimator {name!r}")
    estimator = getattr(eigenspace, name)(**archive.header["parameters"])
    if factors.PART in archive.header and name != "SparsePCA":
        rotation = archive.header[factors.PART]
        estimator = RotatedPCA(estimator, rotation["method"], normalize=rotation["normalize"])
    estimator._restore(archive)
    return estimator
