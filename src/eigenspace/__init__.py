"""Principal component analysis: the same, right answer at any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eigenspace.estimators.annotation import annotate
    from eigenspace.estimators.grouped_pca import GroupedPCA
    from eigenspace.estimators.incremental_pca import IncrementalPCA
    from eigenspace.estimators.kernel_pca import KernelPCA
    from eigenspace.estimators.loading import load
    from eigenspace.estimators.migration import migrate
    from eigenspace.estimators.pca import PCA
    from eigenspace.estimators.robust_pca import RobustPCA
    from eigenspace.estimators.rolling import rolling_pca
    from eigenspace.estimators.rotated_pca import RotatedPCA
    from eigenspace.estimators.sparse_pca import SparsePCA
    from eigenspace.estimators.truncated_svd import TruncatedSVD
    from eigenspace.io.read import read
    from eigenspace.sources.read_options import ReadWarning

__all__ = [
    "PCA",
    "GroupedPCA",
    "IncrementalPCA",
    "KernelPCA",
    "ReadWarning",
    "RobustPCA",
    "RotatedPCA",
    "SparsePCA",
    "TruncatedSVD",
    "annotate",
    "load",
    "migrate",
    "read",
    "rolling_pca",
]

# Names load on first use: the estimators import scikit-learn, which the command never needs.
_HOMES = {
    "PCA": "eigenspace.estimators.pca",
    "GroupedPCA": "eigenspace.estimators.grouped_pca",
    "IncrementalPCA": "eigenspace.estimators.incremental_pca",
    "KernelPCA": "eigenspace.estimators.kernel_pca",
    "ReadWarning": "eigenspace.sources.read_options",
    "RobustPCA": "eigenspace.estimators.robust_pca",
    "RotatedPCA": "eigenspace.estimators.rotated_pca",
    "SparsePCA": "eigenspace.estimators.sparse_pca",
    "TruncatedSVD": "eigenspace.estimators.truncated_svd",
    "annotate": "eigenspace.estimators.annotation",
    "load": "eigenspace.estimators.loading",
    "migrate": "eigenspace.estimators.migration",
    "read": "eigenspace.io.read",
    "rolling_pca": "eigenspace.estimators.rolling",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'eigenspace' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
