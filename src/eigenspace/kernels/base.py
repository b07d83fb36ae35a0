"""What every kernel does: prepare rows once, then give its values a tile at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from eigenspace.data.source import Block
from eigenspace.kernels.frame import Frame
from eigenspace.linalg.arrays import Array, Floats, row_squares, take
from eigenspace.linalg.devices import on_gpu
from eigenspace.linalg.tiles import rows_of
from eigenspace.summaries.sums import SMALLEST_SQUARE

TILE_SIDE = 352  # a square tile stays in cache, and BLAS multiplies it by 8 vectors unpacked
_GPU_TILE_SIDE = 4096
EPSILON = float(np.finfo(np.float64).eps)
_HEADROOM = 1e12  # for sums over all the rows that a stream may come to have


def tile_side(beside: Array, on_host: int = TILE_SIDE) -> int:
    return _GPU_TILE_SIDE if on_gpu(beside) else on_host


class Points(NamedTuple):
    """Rows, ready for a kernel."""

    raw: Array
    z: Array
    squares: Floats  # ‖z‖²
    start: int = 0  # the place of the first among the rows that they were cut from

    @property
    def size(self) -> int:
        return len(self.squares)

    def part(self, rows: slice) -> "Points":
        if rows.stop - rows.start == self.size:
            return self
        raw, z = rows_of(self.raw, rows), rows_of(self.z, rows)
        return Points(raw, z, self.squares[rows], self.start + rows.start)

    def picked(self, places: np.ndarray) -> "Points":
        return Points(take(self.raw, places), take(self.z, places), self.squares[places])


Tiler: TypeAlias = Callable[[Points, Array], Array]
"""(columns, out) ↦ a tile, which may lie in the NumPy buffer `out` unless that is None."""


@dataclass(frozen=True, eq=False)
class Kernel(ABC):
    """Tiles hold k(x, y) − `constant`. Centring removes any constant, but not its rounding."""

    frame: Frame
    gamma: float = 1.0
    degree: float = 3
    coef0: float = 1.0

    name: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = ()
    constant: ClassVar[float] = 0.0
    ignores_shift: ClassVar[bool] = False  # whether the centred matrix does
    threadable: ClassVar[bool] = True

    @property
    def definite(self) -> bool:
        """Whether the kernel is known to be positive semidefinite."""
        return True

    @property
    def parameters(self) -> dict[str, float]:
        """Those of gamma, degree and coef0 that play a part."""
        return {name: getattr(self, name) for name in self.takes}

    def prepare(self, block: Block) -> Points:
        raw = self.frame.in_form(block.values)
        with np.errstate(over="ignore", invalid="ignore"):
            points = self._points(raw)
        if not np.isfinite(points.squares).all():
            block.require_finite()
            raise ValueError(
                "Some values are too large to be squared in float64. Change their units."
            )
        return points

    def prepare_training(self, rows: Array) -> Points:
        """`prepare`, with the checks that only the rows of a fit need."""
        return self.prepare(Block(rows))

    def _points(self, raw: Array) -> Points:
        z = self.frame.apply(raw)
        return Points(raw, z, row_squares(z))

    @abstractmethod
    def against(self, rows: Points) -> Tiler:
        """The tiles that have these rows. What they have in common is done once."""

    def between(self, rows: Points, columns: Points) -> Array:
        return self.against(rows)(columns, None)

    def diagonal(self, points: Points) -> Floats:
        """k(x, x) − `constant` for each row."""
        return np.zeros(points.size)

    def summable_diagonal(self, points: Points) -> Floats:
        """k(x, x) for each row. It bounds a definite kernel, so what would overflow shows here."""
        with np.errstate(all="ignore"):
            values = self.diagonal(points) + self.constant
            sizes = np.abs(values).max() ** 2 + self.gamma * points.squares.max()
            self.require_finite(_HEADROOM * sizes)
        return values

    def coarseness(self, points: Points) -> float:
        """The relative rounding of values that come in less than float64."""
        return 0.0

    def noise(self, points: Points, norm: float) -> float:
        """The eigenvalue that rounding alone could give a matrix of this Frobenius norm."""
        self.require_finite(norm)
        return (16 * EPSILON + self.coarseness(points)) * norm

    def require_visible(self, squares: float, values: Floats) -> None:
        """If the `squares` of the kernel's values vanish, the rows would pass for all alike."""
        if squares < SMALLEST_SQUARE["float64"] and values.any():
            raise ValueError(
                f"The {self.name} kernel gives values too small to be squared in float64 on these "
                "rows. Check its parameters, or use scale=True."
            )

    def require_finite(self, total: float) -> None:
        """`total` is a sum over kernel values, in which any that is not finite would show."""
        if not math.isfinite(total):
            raise ValueError(
                f"The {self.name} kernel gives NaN, or values too large for float64, on these "
                "rows. Check its parameters, or use scale=True."
            )
