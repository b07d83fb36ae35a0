"""A first idea of a block's columns, from a few of its rows."""

from typing import NamedTuple

import numpy as np

from eigenspace.data.source import Block
from eigenspace.linalg.arrays import Array, Floats, is_sparse, row_squares, take, to_host
from eigenspace.linalg.tiles import tile_height

_ROWS = 64


class Glimpse(NamedTuple):
    mean: Floats  # exactly the value of a constant column
    variance: Floats

    def origin(self, near_zero: float) -> Floats | None:
        return None if (self.mean**2 <= near_zero * self.variance).all() else self.mean


def glimpse(block: Block) -> Glimpse:
    """Estimates from evenly spread rows. Of sparse columns, only the mostly full ones count."""
    values = block.values
    n_rows = values.shape[0]
    count = _ROWS
    if not is_sparse(values):
        count = min(count, max(12, n_rows // 16), tile_height(values.shape[1], 12))
    rows, columns = glimpsed_rows(block, count), slice(None)
    if is_sparse(values):
        filled = np.bincount(rows.indices, minlength=values.shape[1])
        columns = np.flatnonzero(filled > 0.75 * count)  # type: ignore[assignment]
        rows = rows[:, columns] if len(columns) else np.zeros((count, 0))  # type: ignore[arg-type]
    deviations = np.require(to_host(rows), requirements="W")
    first = deviations[0].copy()
    deviations -= first
    offset = deviations.mean(axis=0)
    mean, variance = np.zeros((2, values.shape[1]))
    mean[columns] = first + offset
    variance[columns] = np.maximum(row_squares(deviations.T) / count - offset * offset, 0)
    return Glimpse(mean, variance)


def glimpsed_rows(block: Block, count: int = _ROWS) -> Array:
    """Steps of the golden ratio fall in with no period that the rows may have."""
    places = np.sort(np.arange(1, count + 1) * 0.6180339887498949 % 1)
    if block.weights is None:
        return take(block.values, (places * block.values.shape[0]).astype(np.intp))
    totals = np.cumsum(block.weights)
    return take(block.values, np.searchsorted(totals, places * totals[-1]))
