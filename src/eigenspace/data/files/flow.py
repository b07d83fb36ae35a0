"""Consecutive parts of files: read ahead, and joined into larger blocks."""

import bisect
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from eigenspace.data.files.reader import Part
from eigenspace.data.scratch import stacked
from eigenspace.data.source import Block
from eigenspace.linalg.arrays import Array


def read_ahead(parts: Iterator[Part]) -> Iterator[Part]:
    """Read each part while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = pool.submit(next, parts, None)
            yield part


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
    """Consecutive blocks as one. With a `dtype`, it may lie in a temporary file."""
    seen: list[Block] = []

    def values() -> Iterator[Array]:
        for block in blocks:
            seen.append(block._replace(values=None))
            yield block.values

    matrix, first = stacked(values(), dtype), seen[0]
    parts = [block.weights for block in seen if block.weights is not None]
    weights = np.concatenate(parts) if parts else None

    def locate(row: int, column: int) -> str:
        block = seen[bisect.bisect(seen, row, key=lambda block: block.start) - 1]
        return block.locate(row, column)  # type: ignore[misc]

    return Block(matrix, weights, first.start, first.names, locate)
