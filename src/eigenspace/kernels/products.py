"""Kernels that come from inner products, so that BLAS does nearly all of the work."""

import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from eigenspace.kernels.base import EPSILON, Kernel, Points, Tiler
from eigenspace.linalg.arrays import (
    Array,
    Floats,
    empty_like,
    in_place,
    is_sparse,
    like,
    namespace,
    row_squares,
    to_host,
)
from eigenspace.linalg.distances import paired_distances
from eigenspace.linalg.sparse import sparse_multiplier
from eigenspace.linalg.tiles import scale_rows

_WIDEST_FOLDED = 1024
_AFFORDABLE_CANCELLATION = 512.0  # of γ‖z‖², the size of the terms of a squared distance


def _multiplier(rows: Array) -> Callable[[Array, Array], Array]:
    """(columns, out) ↦ rows columnsᵀ, dense."""
    if is_sparse(rows):
        multiply = sparse_multiplier(rows)
        return lambda columns, out: multiply(columns)
    if namespace(rows) is np:
        return lambda columns, out: np.matmul(rows, columns.T, out=out)
    return lambda columns, out: rows @ columns.T


class Linear(Kernel):
    """x·y"""

    name = "linear"
    ignores_shift = True

    def against(self, rows: Points) -> Tiler:
        multiply = _multiplier(rows.z)
        return lambda columns, out: multiply(columns.z, out)

    def diagonal(self, points: Points) -> Floats:
        return points.squares


class Cosine(Linear):
    """x·y / (‖x‖ ‖y‖), and 0 for a row of zeros."""

    name = "cosine"
    ignores_shift = False

    def _points(self, raw: Array) -> Points:
        _, z, squares, _ = super()._points(raw)
        factors = 1 / np.sqrt(np.where(squares > 0, squares, 1))
        return Points(raw, scale_rows(z, factors, "float64"), squares * factors * factors)


class _OfProduct(Kernel):
    """f(gain · (z·z′ + t + t′)), with a term t for each row.

    Narrow dense rows carry t and 1 as two more columns, so one product gives the argument of f.
    """

    @property
    def _gain(self) -> float:
        return self.gamma

    @property
    def _folded(self) -> bool:
        return not self.frame.sparse and len(self.frame.scale) <= _WIDEST_FOLDED

    def _terms(self, z: Array, squares: Floats) -> Floats:
        return self.frame.remainder_terms(z) + self.coef0 / (2 * self.gamma)

    @abstractmethod
    def _shaped(self, tile: Array, rows: Points, columns: Points) -> Array:
        """f of a tile, which may be overwritten."""

    def _points(self, raw: Array) -> Points:
        if not self._folded:
            return super()._points(raw)
        n_rows, n_columns = raw.shape
        folded = empty_like(raw, (n_rows, n_columns + 2))
        if type(raw) is np.ndarray:
            z = self.frame.apply(raw, out=folded[:, :n_columns])
        else:
            folded[:, :n_columns] = z = self.frame.apply(raw)
        squares = row_squares(z)
        folded[:, -2], folded[:, -1] = like(z, self._terms(z, squares)), 1.0
        return Points(raw, folded, squares)

    def against(self, rows: Points) -> Tiler:
        if self._folded:
            mirrored = rows.z * self._gain
            mirrored[:, -2], mirrored[:, -1] = self._gain, rows.z[:, -2] * self._gain
            multiply = _multiplier(mirrored)
            return lambda columns, out: self._shaped(multiply(columns.z, out), rows, columns)
        multiply, terms = _multiplier(rows.z), self._terms(rows.z, rows.squares)

        def tiler(columns: Points, out: Array) -> Array:
            tile = multiply(columns.z, out)
            tile += like(tile, terms[:, None])
            tile += like(tile, self._terms(columns.z, columns.squares))
            tile *= self._gain
            return self._shaped(tile, rows, columns)

        return tiler


class Polynomial(_OfProduct):
    """(γ x·y + coef0)^degree"""

    name = "poly"
    takes = ("gamma", "degree", "coef0")

    @property
    def definite(self) -> bool:
        return self.degree == int(self.degree) and self.coef0 >= 0

    def diagonal(self, points: Points) -> Floats:
        products = points.squares + 2 * self._terms(points.z, points.squares)
        return np.asarray((self.gamma * products) ** self.degree)

    def _shaped(self, tile: Array, rows: Points, columns: Points) -> Array:
        if self.degree not in range(1, 9):
            return tile ** float(self.degree)
        # A few products are many times faster than `pow`.
        base = tile
        for digit in f"{int(self.degree):b}"[1:]:
            tile = tile * tile
            if digit == "1":
                tile *= base
        return tile


class Sigmoid(_OfProduct):
    """tanh(γ x·y + coef0)"""

    name = "sigmoid"
    takes = ("gamma", "coef0")

    @property
    def definite(self) -> bool:
        return False

    def _shaped(self, tile: Array, rows: Points, columns: Points) -> Array:
        return in_place("tanh", tile)


class Gaussian(_OfProduct):
    """exp(−γ ‖x − y‖²)"""

    name = "rbf"
    takes = ("gamma",)
    constant = 1.0
    ignores_shift = True

    @property
    def _gain(self) -> float:
        return 2 * self.gamma

    def _terms(self, z: Array, squares: Floats) -> Floats:
        return -squares / 2

    def _shaped(self, tile: Array, rows: Points, columns: Points) -> Array:
        if self.gamma * rows.squares.max() > _AFFORDABLE_CANCELLATION:
            tile = like(tile, self._remeasured(to_host(tile), rows, columns))
        return in_place("expm1", tile)

    def _remeasured(self, exponents: Floats, rows: Points, columns: Points) -> Floats:
        """Between close rows far from the origin, ‖x‖² + ‖y‖² − 2x·y cancels. Subtract those."""
        sizes = np.maximum(self.gamma * rows.squares / _AFFORDABLE_CANCELLATION, 1)
        doubt = 4 * _AFFORDABLE_CANCELLATION * EPSILON * math.sqrt(len(self.frame.scale)) * sizes
        close = np.where(sizes > 1, -np.log(sizes) - doubt, np.inf)
        pairs = np.divmod(np.flatnonzero(exponents > close[:, None]), columns.size)
        distances = paired_distances(rows.raw, columns.raw, pairs, self.frame.scale, power=2)
        exponents[pairs] = -self.gamma * distances
        return exponents

    def noise(self, points: Points, norm: float) -> float:
        size = min(self.gamma * float(points.squares.max()), _AFFORDABLE_CANCELLATION)
        return super().noise(points, norm + size * math.sqrt(points.size))
