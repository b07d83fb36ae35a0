"""The estimators that a model file can name, and how the model of each is unpacked."""

from collections.abc import Callable

from eigenspace.models import factors
from eigenspace.models.base import Model
from eigenspace.models.file import Archive, unpack_linear
from eigenspace.models.kernel_file import unpack_kernel
from eigenspace.models.uncentred import unpack_uncentred

GROUPED = "GroupedPCA"  # it has a model for each key
UNPACKERS: dict[str, Callable[[Archive], Model]] = {
    "PCA": unpack_linear,
    "IncrementalPCA": unpack_linear,
    "RobustPCA": unpack_linear,
    "SparsePCA": unpack_linear,
    "TruncatedSVD": unpack_uncentred,
    "KernelPCA": unpack_kernel,
}


def unpack_model(archive: Archive) -> Model:
    if archive.header["estimator"] == GROUPED:
        raise ValueError("it has a model for each key")
    if factors.PART in archive.header:
        return factors.unpack_factors(archive, unpack_linear(archive))
    return UNPACKERS[archive.header["estimator"]](archive)
