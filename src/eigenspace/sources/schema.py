"""What a source, a stream and a model all know about the columns."""

from typing import Any, NamedTuple

from eigenspace.backend.arrays import Precision
from eigenspace.sources.labels import comparable


class Schema(NamedTuple):
    n_columns: int
    names: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None  # if each row is an image
    precision: Precision = "float64"  # of the results, and therefore of the accuracy contract

    @classmethod
    def of(cls, owner: Any) -> "Schema":
        return cls(owner.n_columns, owner.names, owner.image_shape, owner.precision)

    def widened(self, precision: Precision) -> "Schema":
        """Once any rows are float64, so are the results."""
        return (
            self if precision in ("float32", self.precision) else self._replace(precision=precision)
        )

    def difference(self, other: "Schema") -> str:
        """A description of the mismatch, or an empty string if the two can be merged."""
        if self.n_columns != other.n_columns:
            return f"one has {self.n_columns:,} columns and the other {other.n_columns:,}"
        names, others = comparable(self.names, other.names), comparable(other.names, self.names)
        pairs = zip(names or (), others or (), strict=False)
        for index, (mine, theirs) in enumerate(pairs):
            if mine != theirs:
                return f"column {index} is {mine!r} in one and {theirs!r} in the other"
        return ""


def unmergeable(reason: str) -> ValueError:
    return ValueError(f"These models cannot be merged: {reason}.")
