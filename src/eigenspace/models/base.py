"""The base class and diagnostics shared by all models."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self


@dataclass(frozen=True)
class Diagnostics:
    """Which solver ran, and why. The true variances exceed those reported by at most the bound."""

    solver: str
    reason: str
    error_bound: float = 0.0
    missing: str = ""  # how missing values were handled
    error_estimate: float | None = None  # a realistic estimate of that excess, if available


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted model. It never changes, so whatever is derived from it can be cached."""

    ignored: tuple[int, ...] = dataclasses.field(default=(), kw_only=True)  # columns taken as zeros

    @cached_property
    def derived(self) -> dict[Any, Any]:
        return {}

    def with_trace(self) -> Self:
        """The model with its total variance computed, if that is affordable."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
