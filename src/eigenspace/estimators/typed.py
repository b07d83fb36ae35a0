"""Types for the arguments of the estimators, and for what they inherit from scikit-learn."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import metaestimators

Data: TypeAlias = Any  # arrays, frames, files and queries have no type in common
Numbers: TypeAlias = Sequence[float] | NDArray[Any]
Rule: TypeAlias = Literal["parallel", "gavish-donoho", "kaiser", "mle", "cv"]
Components: TypeAlias = int | float | Rule | None
Solver: TypeAlias = Literal[
    "auto", "covariance_eigh", "covariance", "dual", "full", "svd", "krylov", "arpack", "randomized"
]
KernelSolver: TypeAlias = Literal["auto", "dense", "krylov", "arpack", "randomized"]
KernelName: TypeAlias = Literal[
    "linear", "rbf", "poly", "sigmoid", "cosine", "laplacian", "precomputed"
]
Missing: TypeAlias = Literal["error", "drop", "impute", "mean"]
Step: TypeAlias = Literal["total", "log1p", "log", "l2", "snv", "clr"]
Steps: TypeAlias = Step | list[Step] | tuple[Step, ...] | None
Scale: TypeAlias = bool | Literal["pareto", "binomial"] | Numbers
Weights: TypeAlias = ArrayLike | None
Rotation: TypeAlias = Literal["varimax", "quartimax", "promax", "oblimin"]
Normalizer: TypeAlias = Literal["auto", "QR", "LU", "none"]
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None

Method = TypeVar("Method", bound=Callable[..., Any])


def available_if(check: Callable[[Any], bool]) -> Callable[[Method], Method]:
    return metaestimators.available_if(check)


if TYPE_CHECKING:  # with scikit-learn's unannotated classes as bases, any attribute would pass

    class Transformer:
        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: Any) -> Self: ...
        def set_output(
            self, *, transform: Literal["default", "pandas", "polars"] | None = None
        ) -> Self: ...
        def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]: ...
        def get_metadata_routing(self) -> Any: ...
        def set_fit_request(self, **requests: bool | str | None) -> Self: ...
        def set_partial_fit_request(self, **requests: bool | str | None) -> Self: ...
        def set_score_request(self, **requests: bool | str | None) -> Self: ...
        def set_transform_request(self, **requests: bool | str | None) -> Self: ...
        def __sklearn_tags__(self) -> Any: ...
        @classmethod
        def _get_param_names(cls) -> list[str]: ...

else:

    class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
        pass
