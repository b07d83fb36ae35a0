"""Splitting a batch of rows at the first bad row, and joining blocks into larger ones."""

import bisect
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from eigenspace.backend.arrays import Array
from eigenspace.sources.scratch import stacked
from eigenspace.sources.source import Block

Result = TypeVar("Result")


def up_to_fault(work: Callable[[slice], Result], n_rows: int, start: int = 0) -> Iterator[Result]:
    """Yield `work` on all rows. If it fails, yield it on batches up to the bad row, then raise.

    A pipe cannot be read again, so good rows must not be lost along with a bad one.
    """
    try:
        result = work(slice(start, start + n_rows))
    except ValueError:
        if half := n_rows // 2:
            yield from up_to_fault(work, half, start)
            yield from up_to_fault(work, n_rows - half, start + half)
        raise
    yield result


def regrouped(blocks: Iterable[Block], min_rows: int) -> Iterator[Block]:
    group: list[Block] = []
    for block in blocks:
        group.append(block)
        if block.rows.stop - group[0].start >= min_rows:
            yield group[0] if len(group) == 1 else joined(group)
            group = []
    if group:
        yield joined(group)


def joined(blocks: Iterable[Block], dtype: np.dtype | None = None) -> Block:
    """Concatenate consecutive blocks. With a `dtype`, the result may spill to a temporary file."""
    seen: list[Block] = []

    def values() -> Iterator[Array]:
        for block in blocks:
            seen.append(block._replace(values=np.empty(0)))
            yield block.values

    matrix, first = stacked(values(), dtype), seen[0]
    parts = [block.weights for block in seen if block.weights is not None]
    weights = np.concatenate(parts) if parts else None

    def locate(row: int, column: int) -> str:
        block = seen[bisect.bisect(seen, row, key=lambda block: block.start) - 1]
        return block.locate(row, column)  # type: ignore[misc]

    return Block(matrix, weights, first.start, first.names, locate)
