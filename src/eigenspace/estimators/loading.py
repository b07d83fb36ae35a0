"""From a model file back to the estimator that was saved."""

import os

import eigenspace
from eigenspace.estimators.base import Estimator
from eigenspace.estimators.rotated_pca import RotatedPCA
from eigenspace.models import factors
from eigenspace.models.file import Archive, open_archive
from eigenspace.models.registry import GROUPED, UNPACKERS


def load(path: str | os.PathLike[str]) -> Estimator:
    """The fitted estimator in a file written by `save` or by the CLI. No code in it is run."""
    with open_archive(path) as archive:
        return estimator_of(archive)


def estimator_of(archive: Archive) -> Estimator:
    if (name := archive.header["estimator"]) not in (*UNPACKERS, GROUPED):
        raise ValueError(f"it names the unknown estimator {name!r}")
    estimator: Estimator = getattr(eigenspace, name)(**archive.header["parameters"])
    if factors.PART in archive.header and name != "SparsePCA":
        rotation = archive.header[factors.PART]
        estimator = RotatedPCA(estimator, rotation["method"], normalize=rotation["normalize"])
    estimator._restore(archive)
    return estimator
