"""The spectrum of the variance that a model drops, which sets the SPE (Q statistic) limit."""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    diagonal,
    like,
    namespace,
    row_squares,
    take,
    to_host,
)
from eigenspace.backend.precision import LEAST_DIFFERENCE
from eigenspace.backend.threads import blas_threads
from eigenspace.backend.tiles import height_on_device, runs, tile_height
from eigenspace.eigen.eigenpairs import Eigenpairs

_FEWEST_SAMPLED = 32  # rows of a matrix


class ResidualSpectrum(NamedTuple):
    """Dropped eigenvalues: the first `values` one by one, and any others by their p-norms."""

    values: Floats
    norm2: float = 0.0
    norm3: float = 0.0

    @classmethod
    @blas_threads(1)  # waking more threads would cost more than these products
    def of_matrix(
        cls, matrix: Array, kept: Eigenpairs, precision: Precision, n_sampled: int = 0
    ) -> "ResidualSpectrum":
        """From the rows r of R = matrix − VᵀΛV: Σ λ² = Σ ‖r‖², and Σ λ³ = Σ rᵀRr.

        The second sum would cost size³. It is taken over rows sampled in proportion to ‖r‖², each
        of which gives a quotient between 0 and the largest dropped eigenvalue.
        """
        size, vectors, n_sampled = matrix.shape[0], kept.vectors, max(n_sampled, _FEWEST_SAMPLED)
        unit = float(diagonal(matrix).max()) or 1.0
        loads = vectors.T * like(matrix, kept.values)

        def rest(rows: Array, their_loads: Array) -> Array:
            part = their_loads @ vectors
            part -= rows
            part *= -1 / unit
            return part

        # ‖r‖² by subtraction costs no product, but may cancel, overflow or underflow.
        with np.errstate(all="ignore"):
            whole = row_squares(matrix) / unit / unit
            squares = np.maximum(whole - row_squares(loads / unit), 0)
        if not (
            LEAST_DIFFERENCE[precision] * whole.sum() < squares.sum() < np.inf and unit > 1e-100
        ):
            tiles = runs(size, height_on_device(matrix, tile_height(size)))
            squares = np.concatenate([row_squares(rest(matrix[t, :], loads[t, :])) for t in tiles])
        if not 0 < (total := squares.sum()) < np.inf:
            return cls(np.zeros(0))
        indices, weights = np.arange(size), np.ones(size)
        if n_sampled < size:
            step = total / n_sampled
            indices = np.searchsorted(np.cumsum(squares), step * np.arange(0.5, n_sampled))
            weights = step / squares[indices]
        rows = rest(take(matrix, indices), take(loads, indices))
        cubes = weights @ to_host(namespace(rows).vecdot(rest(rows @ matrix, rows @ loads), rows))
        return cls(np.zeros(0), unit * float(total) ** 0.5, unit * float(np.cbrt(abs(cubes))))

    @classmethod
    def of_density(cls, values: Floats, counts: Floats) -> "ResidualSpectrum":
        """From a spectral density: about `counts` eigenvalues near each of the `values`."""
        unit = values.max(initial=0) or 1.0
        values = np.maximum(values, 0) / unit
        norms = unit * np.sqrt(counts @ values**2), unit * np.cbrt(counts @ values**3)
        return cls(np.zeros(0), *map(float, norms))

    def norms(self) -> tuple[float, float]:
        """(Σ λ²)^½ and (Σ λ³)^⅓ over all dropped eigenvalues. The plain sums could overflow."""
        unit = max(self.values.max(initial=0), self.norm2) or 1.0
        values = np.maximum(self.values, 0) / unit
        squares = (values**2).sum() + (self.norm2 / unit) ** 2
        cubes = (values**3).sum() + (self.norm3 / unit) ** 3
        return float(unit * np.sqrt(squares)), float(unit * np.cbrt(cubes))

    def after(self, values: Floats) -> "ResidualSpectrum":
        return self._replace(values=np.concatenate([values, self.values]))


NO_RESIDUAL = ResidualSpectrum(np.zeros(0))
