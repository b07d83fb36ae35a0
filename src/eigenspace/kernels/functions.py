"""The built-in, precomputed and callable kernels, and the table of kernels by name."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    empty_like,
    in_place,
    is_single,
    is_sparse,
    like,
    namespace,
    row_squares,
    to_host,
    to_local,
)
from eigenspace.backend.distances import manhattan, paired_distances
from eigenspace.backend.precision import DISTANCE_CANCELLATION, KERNEL_ASYMMETRY
from eigenspace.backend.sparse import sparse_multiplier
from eigenspace.backend.threads import cancellable, map_reduce, thread_budget
from eigenspace.backend.tiles import runs, scale_rows, shifted
from eigenspace.backend.tuning import WIDEST_AUGMENTED
from eigenspace.kernels.base import EPSILON, Kernel, Points, Tiler, tile_side
from eigenspace.summaries.sample import evenly_spread

_PARTNERS = 4


def _multiplier(rows: Array) -> Callable[[Array, Array | None], Array]:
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

    Narrow dense rows store t and 1 as two extra columns, so one product gives the argument of f.
    """

    @property
    def _gain(self) -> float:
        return self.gamma

    @property
    def _folded(self) -> bool:
        return not self.frame.sparse and len(self.frame.scale) <= WIDEST_AUGMENTED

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

        def tiler(columns: Points, out: Array | None) -> Array:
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
        # Exponentiation by squaring is many times faster than `pow`.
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
        if self.gamma * rows.squares.max() > DISTANCE_CANCELLATION:
            tile = like(tile, self._remeasured(to_host(tile), rows, columns))
        return in_place("expm1", tile)

    def _remeasured(self, exponents: Floats, rows: Points, columns: Points) -> Floats:
        """‖x‖² + ‖y‖² − 2x·y cancels for close rows far from the origin. Recompute from x − y."""
        sizes = np.maximum(self.gamma * rows.squares / DISTANCE_CANCELLATION, 1)
        doubt = 4 * DISTANCE_CANCELLATION * EPSILON * math.sqrt(len(self.frame.scale)) * sizes
        close = np.where(sizes > 1, -np.log(sizes) - doubt, np.inf)
        pairs = np.divmod(np.flatnonzero(exponents > close[:, None]), columns.size)
        distances = paired_distances(rows.raw, columns.raw, pairs, self.frame.scale, power=2)
        exponents[pairs] = -self.gamma * distances
        return exponents

    def noise(self, points: Points, norm: float) -> float:
        size = min(self.gamma * float(points.squares.max()), DISTANCE_CANCELLATION)
        return super().noise(points, norm + size * math.sqrt(points.size))


class Laplacian(Kernel):
    """exp(−γ Σ|x − y|)"""

    name = "laplacian"
    takes = ("gamma",)
    constant = 1.0
    ignores_shift = True

    def _points(self, raw: Array) -> Points:
        points = super()._points(raw)
        if self.frame.sparse or (self.frame.scale != 1).any():
            return points
        return points._replace(z=shifted(raw, None, "float64"))  # a shift would only add error

    def against(self, rows: Points) -> Tiler:
        def tiler(columns: Points, out: Array | None) -> Array:
            tile = manhattan(rows.z, columns.z)
            tile *= -self.gamma
            return in_place("expm1", tile)

        return tiler

    def noise(self, points: Points, norm: float) -> float:
        sizes = self.gamma * abs(points.z).sum(axis=1) if self.frame.sparse else np.zeros(1)
        return super().noise(points, norm + float(np.linalg.norm(sizes)))


class Given(Kernel):
    """A kernel whose values come from the caller, so nothing can be assumed about them."""

    @property
    def definite(self) -> bool:
        return False

    def prepare_training(self, rows: Array) -> Points:
        """Only one triangle is used, so check that the kernel is symmetric."""
        points = super().prepare_training(rows)
        worst, index, largest = self._asymmetry(points)
        if worst > KERNEL_ASYMMETRY["float32" if self.coarseness(points) else "float64"] * largest:
            raise ValueError(
                f"The {self.name} kernel is not symmetric: its values at {index} and "
                f"{index[::-1]} differ by {worst:.3g}. A kernel needs k(x, y) = k(y, x)."
            )
        return points

    def coarseness(self, points: Points) -> float:
        return float(np.finfo(np.float32).eps) if is_single(self._as_given(points)) else 0.0

    @abstractmethod
    def _as_given(self, points: Points) -> Array:
        """Some kernel values, in the dtype that the caller supplies."""

    @abstractmethod
    def _asymmetry(self, points: Points) -> tuple[float, tuple[int, int], float]:
        """The largest |k(x, y) − k(y, x)|, its indices, and the magnitude of the values."""


class Precomputed(Given):
    """Each row holds its kernel values with all training rows."""

    name = "precomputed"

    def against(self, rows: Points) -> Tiler:
        return lambda columns, out: rows.z[:, columns.start : columns.start + columns.size]

    def _as_given(self, points: Points) -> Array:
        return points.raw

    def _asymmetry(self, points: Points) -> tuple[float, tuple[int, int], float]:
        panels = [points.part(rows) for rows in runs(points.size, tile_side(points.z))]

        def of_tile(pair: tuple[Points, ...]) -> tuple[float, tuple[int, int]]:
            rows, columns = pair
            differences = to_host(self.between(rows, columns) - self.between(columns, rows).T)
            differences = in_place("abs", differences)
            row, column = divmod(int(differences.argmax()), columns.size)
            return differences[row, column], (rows.start + row, columns.start + column)

        pairs = list(itertools.combinations_with_replacement(panels, 2))
        workers = thread_budget() if len(panels) > 2 and namespace(points.z) is np else 1
        largest = max(np.abs(to_host(self.between(rows, rows))).max() for rows in panels)
        return *map_reduce(of_tile, pairs, max, workers), largest


@dataclass(frozen=True, eq=False)
class Custom(Given):
    """A function of two rows."""

    function: Callable[[Any, Any], float] = field(kw_only=True)

    name = "callable"
    threadable = False

    def against(self, rows: Points) -> Tiler:
        left = self._each(rows)

        def tiler(columns: Points, out: Array | None) -> Array:
            right, tile = self._each(columns), np.zeros((rows.size, columns.size))
            for i, x in enumerate(cancellable(left)):
                first = i if columns is rows else 0
                tile[i, first:] = [self._value(x, y) for y in right[first:]]
            return like(rows.z, tile + np.triu(tile, 1).T if columns is rows else tile)

        return tiler

    def diagonal(self, points: Points) -> Floats:
        return np.array([self._value(x, x) for x in self._each(points)])

    def _as_given(self, points: Points) -> Array:
        (x,) = self._each(points.part(slice(0, 1)))
        value: Any = self.function(x, x)
        return value if hasattr(value, "dtype") else np.asarray(value)

    def _asymmetry(self, points: Points) -> tuple[float, tuple[int, int], float]:
        """Check each row against only a few others, as all pairs would double the calls."""
        indices = evenly_spread(points.size, _PARTNERS)
        partners = points.picked(indices)
        values = to_host(self.between(points, partners))
        differences = np.abs(values - to_host(self.between(partners, points)).T)
        row, column = divmod(int(differences.argmax()), len(indices))
        return differences[row, column], (row, int(indices[column])), np.abs(values).max()

    def _each(self, points: Points) -> list[Array]:
        z = to_local(points.z).copy()  # the function may modify its arguments
        return [z[[i], :] if self.frame.sparse else z[i] for i in range(points.size)]

    def _value(self, x: Array, y: Array) -> float:
        value = self.function(x, y)
        if isinstance(value, float):
            return value
        if (values := to_host(value)).size != 1:
            raise ValueError(
                f"A callable kernel must give one number for two rows, not shape {values.shape}."
            )
        return values.item()


KERNELS: dict[str, type[Kernel]] = {
    kind.name: kind
    for kind in (Linear, Gaussian, Polynomial, Sigmoid, Cosine, Laplacian, Precomputed)
}
