"""The kernel interface: prepare rows once, then evaluate the kernel one tile at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np

from eigenspace.backend.arrays import Array, Floats, like, namespace, row_squares, stack, take
from eigenspace.backend.devices import on_gpu
from eigenspace.backend.distances import entries_per_row
from eigenspace.backend.precision import SMALLEST_SQUARE
from eigenspace.backend.products import dot
from eigenspace.backend.threads import cancellable, map_reduce, spare_threads, split
from eigenspace.backend.tiles import rows_of, runs
from eigenspace.backend.tuning import GPU_TILE_SIDE, KERNEL_WORK_PER_THREAD, TILE_SIDE
from eigenspace.parameters import argument
from eigenspace.preprocess.frame import Frame
from eigenspace.sources.source import Block

EPSILON = float(np.finfo(np.float64).eps)
_HEADROOM = 1e12  # overflow margin for sums over all the rows of a stream
_LEAST_CHUNK = 64  # rows

Result = TypeVar("Result")


def tile_side(beside: Array, on_host: int = TILE_SIDE) -> int:
    return GPU_TILE_SIDE if on_gpu(beside) else on_host


class Points(NamedTuple):
    """Rows prepared for a kernel."""

    raw: Array
    z: Array
    squares: Floats  # ‖z‖²
    start: int = 0  # the index of the first row in the set that these were sliced from

    @property
    def size(self) -> int:
        return len(self.squares)

    def part(self, rows: slice) -> "Points":
        if rows.stop - rows.start == self.size:
            return self
        raw, z = rows_of(self.raw, rows), rows_of(self.z, rows)
        return Points(raw, z, self.squares[rows], self.start + rows.start)

    def picked(self, indices: np.ndarray) -> "Points":
        return Points(take(self.raw, indices), take(self.z, indices), self.squares[indices])


Tiler: TypeAlias = Callable[[Points, Array | None], Array]
"""(columns, out) ↦ a tile, which may be written to the NumPy buffer `out` unless that is None."""


@dataclass(frozen=True, eq=False)
class Kernel(ABC):
    """Tiles hold k(x, y) − `constant`: centring removes a constant, but not its rounding error."""

    frame: Frame
    gamma: float = 1.0
    degree: float = 3
    coef0: float = 1.0

    name: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = ()
    constant: ClassVar[float] = 0.0
    ignores_shift: ClassVar[bool] = False  # whether the centred matrix is shift-invariant
    threadable: ClassVar[bool] = True

    @property
    def definite(self) -> bool:
        """Whether the kernel is known to be positive semidefinite."""
        return True

    @property
    def parameters(self) -> dict[str, float]:
        """Those of gamma, degree and coef0 that this kernel uses."""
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
        """`prepare`, plus the checks that only training rows need."""
        return self.prepare(Block(rows))

    def _points(self, raw: Array) -> Points:
        z = self.frame.apply(raw)
        return Points(raw, z, row_squares(z))

    @abstractmethod
    def against(self, rows: Points) -> Tiler:
        """A function that evaluates tiles with these rows. Work common to them is done once."""

    def between(self, rows: Points, columns: Points) -> Array:
        return self.against(rows)(columns, None)

    def diagonal(self, points: Points) -> Floats:
        """k(x, x) − `constant` for each row."""
        return np.zeros(points.size)

    def summable_diagonal(self, points: Points) -> Floats:
        """k(x, x) for each row, checked for overflow: it bounds a semidefinite kernel's values."""
        with np.errstate(all="ignore"):
            values = self.diagonal(points) + self.constant
            sizes = np.abs(values).max() ** 2 + self.gamma * points.squares.max()
            self.require_finite(_HEADROOM * sizes)
        return values

    def coarseness(self, points: Points) -> float:
        """The relative rounding error of kernel values supplied in less than float64."""
        return 0.0

    def noise(self, points: Points, norm: float) -> float:
        """The eigenvalue that rounding alone could give a matrix of this Frobenius norm."""
        self.require_finite(norm)
        return (16 * EPSILON + self.coarseness(points)) * norm

    def require_visible(self, squares: float, values: Floats) -> None:
        """Raise if the `squares` of the kernel values underflow: all rows would look identical."""
        if squares < SMALLEST_SQUARE["float64"] and values.any():
            raise ValueError(
                f"The {self.name} kernel gives values too small to be squared in float64 on these "
                f"rows. Check its parameters, or use {argument('scale', True)}."
            )

    def require_finite(self, total: float) -> None:
        """Raise unless `total`, a sum over kernel values, is finite."""
        if not math.isfinite(total):
            raise ValueError(
                f"The {self.name} kernel gives NaN, or values too large for float64, on these "
                f"rows. Check its parameters, or use {argument('scale', True)}."
            )


def panels(block: Block, height: int = TILE_SIDE) -> Iterator[Block]:
    n_rows = block.values.shape[0]
    if n_rows <= height:
        return iter([block])
    return (block.cut(rows) for rows in cancellable(split(n_rows, -(-n_rows // height))))


def over_chunks(
    kernel: Kernel,
    basis: Points,
    block: Block,
    summarize: Callable[[Block], Result],
    merge: Callable[[Result, Result], Result],
) -> Result:
    """Reduce a block on the spare threads. A source splits by size and ignores kernel cost."""
    n_rows = block.values.shape[0]
    work = n_rows * basis.size * (entries_per_row(basis.z) + 50)
    workers = min(int(work / KERNEL_WORK_PER_THREAD), n_rows // _LEAST_CHUNK)
    if workers < 2 or namespace(basis.z) is not np or not kernel.threadable:
        return summarize(block)
    chunks = [block.cut(rows) for rows in split(n_rows, min(workers, spare_threads()))]
    return map_reduce(summarize, chunks, merge, len(chunks))


def expand(kernel: Kernel, basis: Points, coefficients: Array, block: Block) -> Array:
    """Σⱼ (k(x, basisⱼ) − constant) coefficientsⱼ for each row x."""
    side = tile_side(basis.z)

    def of_panel(panel: Block) -> Array:
        points = kernel.prepare(panel)
        tiler, spans = kernel.against(points), runs(basis.size, side**2 // points.size)
        return reduce(iadd, (dot(tiler(basis.part(s), None), coefficients[s, :]) for s in spans))

    def of_chunk(chunk: Block) -> list[Array]:
        return [of_panel(panel) for panel in panels(chunk, side)]

    return stack(over_chunks(kernel, basis, block, of_chunk, list.__add__))


def prepared_like(kernel: Kernel, rows: Array, reference: Array) -> Points:
    """Host rows, prepared in the library and on the device of `reference`."""
    if namespace(reference) is not np and not kernel.frame.sparse:
        rows = like(reference, kernel.frame.in_form(rows))
    return kernel.prepare(Block(rows))
