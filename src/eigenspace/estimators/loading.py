"""From a model file back to the estimator that was saved."""

import os

from eigenspace.estimators.base import Estimator
from eigenspace.estimators.incremental_pca import IncrementalPCA
from eigenspace.estimators.kernel_pca import KernelPCA
from eigenspace.estimators.pca import PCA
from eigenspace.models.file import Archive, open_archive

_ESTIMATORS: dict[str, type[Estimator]] = {
    kind.__name__: kind for kind in (PCA, IncrementalPCA, KernelPCA)
}


def load(path: str | os.PathLike[str]) -> Estimator:
    """The fitted estimator in a file written by `save` or by the CLI. No code in it is run."""
    with open_archive(path) as archive:
        return estimator_of(archive)


def estimator_of(archive: Archive) -> Estimator:
    estimator = _ESTIMATORS[archive.header["estimator"]](**archive.header["parameters"])
    estimator._restore(archive)
    return estimator
