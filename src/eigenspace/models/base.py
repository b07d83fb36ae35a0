"""`Model`: what every fitted model can do, whatever its family."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from eigenspace.backend.arrays import Array, Floats, Precision, all_finite
from eigenspace.preprocess.preprocessor import NO_PREPROCESSOR, Preprocessor
from eigenspace.sources.source import Block

if TYPE_CHECKING:
    from eigenspace.models.linear import LinearModel

Value = TypeVar("Value")


@dataclass(frozen=True)
class Diagnostics:
    """Which solver ran, and why. No reported variance is off by more than the bound."""

    solver: str
    reason: str
    error_bound: float = 0.0
    missing: str = ""  # how missing values were handled
    error_estimate: float | None = None  # a realistic estimate of that error, if available


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(ABC):
    """An encoder from rows to scores, and a decoder back. It never changes."""

    n_rows: int
    precision: Precision  # of the training data
    names: tuple[str, ...] | None
    diagnostics: Diagnostics
    image_shape: tuple[int, ...] | None = None  # height, width and perhaps channels
    ignored: tuple[int, ...] = ()  # columns taken as zeros
    preprocessor: Preprocessor = NO_PREPROCESSOR  # entry points apply it to every source of rows

    if TYPE_CHECKING:  # a subclass may have these as fields

        @property
        def variances(self) -> Floats: ...

        @property
        def mean(self) -> Floats: ...

    @abstractmethod
    def encode(self, block: Block, precision: Precision) -> Array:
        """The scores of a block. `precision` is the minimum that the caller needs."""

    @abstractmethod
    def decode(self, block: Block) -> Array:
        """The rows reconstructed from a block of scores."""

    @abstractmethod
    def truncated(self, count: int) -> Self:
        """The model of the first `count` components."""

    @property
    @abstractmethod
    def n_columns(self) -> int: ...

    @property
    @abstractmethod
    def scale(self) -> Floats:
        """The divisor of each column."""

    @property
    @abstractmethod
    def divisor(self) -> float:
        """A variance is the scores' sum of squares over this."""

    @property
    @abstractmethod
    def ratios(self) -> Floats:
        """Each component's fraction of the total variance."""

    @property
    @abstractmethod
    def steps(self) -> list[str]:
        """What is done to a row, in a few words."""

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """The results particular to this family, as JSON values."""

    @property
    def n_components(self) -> int:
        return len(self.variances)

    @property
    def sample_size(self) -> float:
        """The effective sample size: the n in the rank selection rules and control limits."""
        return self.n_rows

    @property
    def scaled(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def known_ratios(self) -> Floats | None:
        """The `ratios`, or None if the total variance has not been computed."""
        return self.ratios

    @property
    def variance_errors(self) -> tuple[float, float | None]:
        """The diagnostics' error bound and estimate, in units of variance."""
        return self.diagnostics.error_bound, self.diagnostics.error_estimate

    @property
    def linear(self) -> "LinearModel | None":
        """The principal axes in the columns, which loadings, limits and imputation need."""
        return None

    @property
    def directions(self) -> Floats | None:
        """k × d, the components as users see them. Those of `linear` may only span the same."""
        return None

    @property
    def correlations(self) -> Floats:
        """k × k, of the scores with each other."""
        return np.eye(self.n_components)

    @property
    def prefix(self) -> str:
        """Of the names of the components."""
        return "PC"

    @property
    def takes_features(self) -> bool:
        """Whether the columns are features, and not similarities to the training rows."""
        return True

    def with_trace(self) -> Self:
        """The model with its total variance computed, if that is affordable."""
        return self

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        cache: dict[Hashable, Value] = self.__dict__.setdefault("_cache", {})
        if key not in cache:
            cache[key] = compute()
        return cache[key]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


def finite_result(result: Array, block: Block) -> Array:
    """Check for NaN and infinity in the result: they propagate to it, and it is smaller."""
    if 0 in result.shape:
        block.require_finite()
    elif not all_finite(result):
        block.require_finite()
        raise ValueError(
            "Some values are so far from the model's data that their results overflow. "
            "Check the units of the columns."
        )
    return result
