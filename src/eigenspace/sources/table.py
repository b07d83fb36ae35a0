"""`Table`: a matrix that converts or reads only the requested slice."""

from collections.abc import Callable
from dataclasses import dataclass

from eigenspace.backend.arrays import Array


@dataclass(frozen=True)
class Table:
    shape: tuple[int, int]
    convert: Callable[[slice, slice], Array]
    chunks: tuple[int, int] | None = None  # if it is on disk, the shape of the least useful read

    def __getitem__(self, index: tuple[slice, slice]) -> Array:
        return self.convert(*index)
