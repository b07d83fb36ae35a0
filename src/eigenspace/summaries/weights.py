"""What is remembered of the weights of the rows."""

from typing import NamedTuple

import numpy as np

from eigenspace.linalg.arrays import Floats


class WeightMoments(NamedTuple):
    """Of the weights u over their sum, so that neither their unit nor decay changes them."""

    squares: float  # Σ u²
    cubes: float  # Σ u³
    largest: float

    @classmethod
    def of(cls, weights: Floats, total: float) -> "WeightMoments":
        u = weights / total
        squares = u * u
        return cls(float(squares.sum()), float((squares * u).sum()), float(u.max()))

    @classmethod
    def equal(cls, n_rows: int) -> "WeightMoments":
        u = 1 / (n_rows or 1)
        return cls(u, u * u, u)

    def merge(self, other: "WeightMoments", theirs: float) -> "WeightMoments":
        """`theirs` is the fraction of the whole weight that `other` has."""
        mine = 1 - theirs
        return WeightMoments(
            mine**2 * self.squares + theirs**2 * other.squares,
            mine**3 * self.cubes + theirs**3 * other.cubes,
            max(mine * self.largest, theirs * other.largest),
        )


def are_fractional(weights: Floats | None) -> bool:
    return weights is not None and bool((weights != np.rint(weights)).any())


def effective_size(n_rows: int, weight: float, fractional: WeightMoments | None) -> float:
    """Kish's (Σw)² / Σw² for `fractional` weights. Others are frequencies."""
    if fractional:
        return 1 / fractional.squares
    return weight if weight > 2 else n_rows
