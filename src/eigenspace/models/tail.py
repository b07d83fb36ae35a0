"""How the variance that a model drops is spread, which is what the limit of its SPE rests on."""

from typing import NamedTuple

import numpy as np

from eigenspace.linalg.arrays import Array, Floats, diagonal, like, namespace, row_squares, to_host
from eigenspace.linalg.pairs import Pairs


class Tail(NamedTuple):
    """Dropped eigenvalues: the first `values` one by one, and any others by their p-norms."""

    values: Floats
    norm2: float = 0.0
    norm3: float = 0.0

    @classmethod
    def of_matrix(cls, covariance: Array, kept: Pairs) -> "Tail":
        """One product, at a tenth of the cost of the eigenvalues."""
        rest = covariance - (kept.vectors.T * like(covariance, kept.values)) @ kept.vectors
        if not (unit := float(np.abs(diagonal(rest)).sum())):
            return cls(np.zeros(0))
        rest /= unit
        cubes = float(to_host(namespace(rest).vecdot(rest @ rest.T, rest)).sum())
        return cls(np.zeros(0), unit * row_squares(rest).sum() ** 0.5, unit * np.cbrt(abs(cubes)))

    def norms(self) -> tuple[float, float]:
        """(Σ λ²)^½ and (Σ λ³)^⅓ over all of it. The sums themselves could overflow."""
        unit = max(self.values.max(initial=0), self.norm2) or 1.0
        values = np.maximum(self.values, 0) / unit
        squares = (values**2).sum() + (self.norm2 / unit) ** 2
        cubes = (values**3).sum() + (self.norm3 / unit) ** 3
        return float(unit * np.sqrt(squares)), float(unit * np.cbrt(cubes))

    def after(self, values: Floats) -> "Tail":
        return self._replace(values=np.concatenate([values, self.values]))


NO_TAIL = Tail(np.zeros(0))
