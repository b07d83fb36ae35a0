"""The kernels that are no function of an inner product, and all kernels by name."""

import itertools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eigenspace.kernels.base import Kernel, Points, Tiler, tile_side
from eigenspace.kernels.products import Cosine, Gaussian, Linear, Polynomial, Sigmoid
from eigenspace.linalg.arrays import (
    Array,
    Floats,
    in_place,
    is_single,
    like,
    namespace,
    to_host,
    to_local,
)
from eigenspace.linalg.distances import manhattan
from eigenspace.linalg.threads import map_reduce, thread_budget, while_wanted
from eigenspace.linalg.tiles import runs, shifted
from eigenspace.summaries.sample import evenly_spread

_ASYMMETRY = {"float64": 1e-7, "float32": 1e-4}  # of the largest entry, that rounding explains
_PARTNERS = 4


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
        return points._replace(z=shifted(raw, None, "float64"))  # a shift could only round them

    def against(self, rows: Points) -> Tiler:
        def tiler(columns: Points, out: Array) -> Array:
            tile = manhattan(rows.z, columns.z)
            tile *= -self.gamma
            return in_place("expm1", tile)

        return tiler

    def noise(self, points: Points, norm: float) -> float:
        sizes = self.gamma * abs(points.z).sum(axis=1) if self.frame.sparse else np.zeros(1)
        return super().noise(points, norm + float(np.linalg.norm(sizes)))


class Given(Kernel):
    """Values that come from the caller, and so may be anything."""

    @property
    def definite(self) -> bool:
        return False

    def prepare_training(self, rows: Array) -> Points:
        """Only one triangle is ever used, so the other must say the same."""
        points = super().prepare_training(rows)
        worst, place, largest = self._asymmetry(points)
        if worst > _ASYMMETRY["float32" if self.coarseness(points) else "float64"] * largest:
            raise ValueError(
                f"The {self.name} kernel is not symmetric: its values at {place} and "
                f"{place[::-1]} differ by {worst:.3g}. A kernel needs k(x, y) = k(y, x)."
            )
        return points

    def coarseness(self, points: Points) -> float:
        return float(np.finfo(np.float32).eps) if is_single(self._as_given(points)) else 0.0

    @abstractmethod
    def _as_given(self, points: Points) -> Array:
        """Some values, in the type that the caller gives them."""

    @abstractmethod
    def _asymmetry(self, points: Points) -> tuple[float, tuple[int, int], float]:
        """The largest |k(x, y) − k(y, x)|, its place, and the size of the values."""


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
            gaps = to_host(self.between(rows, columns) - self.between(columns, rows).T)
            gaps = in_place("abs", gaps)
            row, column = divmod(int(gaps.argmax()), columns.size)
            return gaps[row, column], (rows.start + row, columns.start + column)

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

        def tiler(columns: Points, out: Array) -> Array:
            right, tile = self._each(columns), np.zeros((rows.size, columns.size))
            for i, x in enumerate(while_wanted(left)):
                first = i if columns is rows else 0
                tile[i, first:] = [self._value(x, y) for y in right[first:]]
            return like(rows.z, tile + np.triu(tile, 1).T if columns is rows else tile)

        return tiler

    def diagonal(self, points: Points) -> Floats:
        return np.array([self._value(x, x) for x in self._each(points)])

    def _as_given(self, points: Points) -> Array:
        (x,) = self._each(points.part(slice(0, 1)))
        value = self.function(x, x)
        return value if hasattr(value, "dtype") else np.asarray(value)

    def _asymmetry(self, points: Points) -> tuple[float, tuple[int, int], float]:
        """Every row is tried with a few others, as all pairs would double the calls."""
        places = evenly_spread(points.size, _PARTNERS)
        partners = points.picked(places)
        values = to_host(self.between(points, partners))
        gaps = np.abs(values - to_host(self.between(partners, points)).T)
        row, column = divmod(int(gaps.argmax()), len(places))
        return gaps[row, column], (row, int(places[column])), np.abs(values).max()

    def _each(self, points: Points) -> list[Array]:
        z = to_local(points.z).copy()  # the function is free to write to its arguments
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
