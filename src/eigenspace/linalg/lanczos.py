"""Block Lanczos with full reorthogonalisation and thick restarts.

This file grows the basis; `krylov.py` decides when to stop.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from eigenspace.linalg.arrays import (
    Array,
    Floats,
    empty_like,
    like,
    namespace,
    row_squares,
    to_host,
)
from eigenspace.linalg.basis import orthonormalized, project_out
from eigenspace.linalg.thin import mixed, overlaps

Operator: TypeAlias = Callable[[Array], Array]
"""V ↦ V A for a symmetric positive semidefinite A of norm at most about 1."""

_CHANCE_COUNT = 10  # that a single eigenvalue hardly ever gets from a random start


class Ritz(NamedTuple):
    """The best eigenvalues within the basis, falling, with the norms of Av − λv."""

    values: Floats
    residuals: Floats
    coordinates: Floats


class Lanczos:
    """An orthonormal basis of the space of V, VA, VA², …, and A as seen within it.

    The space holds only as many copies of a repeated eigenvalue as V has rows.
    """

    def __init__(self, apply: Operator, start: Array, capacity: int, rng: np.random.Generator):
        self.width: int = start.shape[0]
        self.size = 0
        self._apply = apply
        self._rng = rng
        self._basis = empty_like(start, (capacity, start.shape[1]))
        self._projected = np.zeros((capacity, capacity))
        self._next = orthonormalized(start)
        self._coupling = np.zeros((self.width, self.width))
        self._coupled_from = 0
        self._unbroken: Ritz | None = None  # the last before a restart

    @property
    def full(self) -> bool:
        return self.size + self.width > len(self._projected)

    def grow(self) -> None:
        """Add one block to the basis, at the cost of one product with A."""
        new = slice(self.size, self.size + self.width)
        self._basis[new, :] = self._next
        self._projected[new, :] = 0
        self.size = new.stop
        residual = self._apply(self._next)
        length = np.sqrt(row_squares(residual).max())
        # The recurrence removes all but rounding, so one sweep over the whole basis is enough.
        for known in (slice(self._coupled_from, self.size), slice(0, self.size)):
            overlap = overlaps(residual, self._basis[known, :])
            residual = residual - mixed(overlap, self._basis[known, :])
            self._projected[new, known] += to_host(overlap)
        self._next = self._fresh_directions(residual, length)
        self._coupling = to_host(residual @ self._next.T)
        self._coupled_from = new.start

    def ritz(self) -> Ritz:
        values, columns = np.linalg.eigh(self._projected[: self.size, : self.size])
        coordinates = np.ascontiguousarray(columns.T[::-1])
        residuals = np.linalg.norm(coordinates[:, -self.width :] @ self._coupling, axis=1)
        return Ritz(values[::-1], residuals, coordinates)

    def vectors(self, ritz: Ritz, count: int) -> Array:
        return mixed(like(self._basis, ritz.coordinates[:count]), self._basis[: self.size, :])

    def census(self, ritz: Ritz, n_random: int) -> tuple[Floats, Floats]:
        """Ritz values, and about how many eigenvalues each stands for.

        This is Gauss quadrature of the spectrum, from the first `n_random` rows of the start.
        A value that has converged stands for itself.
        """
        values, residuals, coordinates = self._unbroken or ritz
        counts = row_squares(coordinates[:, :n_random]) * self._basis.shape[1] / n_random
        is_alone = (residuals < -0.3 * np.diff(values, append=0)) & (counts < _CHANCE_COUNT)
        return values, np.where(is_alone, 1, counts)

    def restart(self, ritz: Ritz, keep: int) -> None:
        """Shrink the basis to the `keep` leading Ritz vectors."""
        self._unbroken = self._unbroken or ritz
        self._basis[:keep, :] = self.vectors(ritz, keep)
        self._projected[:keep, :keep] = np.diag(ritz.values[:keep])
        self.size, self._coupled_from = keep, 0

    def _fresh_directions(self, residual: Array, length: float) -> Array:
        """Orthonormal rows outside the basis whose span holds `residual`."""
        spread, axes = np.linalg.eigh(to_host(residual @ residual.T))
        if spread[0] > 1e-6 * length**2:
            rows = like(residual, axes.T / np.sqrt(spread)[:, None]) @ residual
            return rows if spread[0] > 1e-2 * spread[-1] else orthonormalized(rows)
        # Part of the space is invariant. Noise at rounding level opens new directions there.
        noise = self._rng.standard_normal(residual.shape) / np.sqrt(residual.shape[1])
        rows = residual + like(residual, noise * (1e-15 * length or 1))
        for _ in range(2):
            rows = project_out(rows, self._basis[: self.size, :])
            rows = namespace(rows).linalg.qr(rows.T)[0].T
        return rows
