"""Kernel values of any number of rows against a fixed set, a tile at a time."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from eigenspace.data.source import Block
from eigenspace.kernels.base import TILE_SIDE, Kernel, Points, tile_side
from eigenspace.linalg.arrays import Array, like, namespace, stack
from eigenspace.linalg.distances import entries_per_row
from eigenspace.linalg.products import dot
from eigenspace.linalg.threads import map_reduce, spare_threads, split, while_wanted
from eigenspace.linalg.tiles import runs

_WORK_PER_THREAD = 2e7  # multiply-adds, of which an `exp` takes about 50
_LEAST_SHARE = 64  # rows

Result = TypeVar("Result")


def panels(block: Block, height: int = TILE_SIDE) -> Iterator[Block]:
    n_rows = block.values.shape[0]
    if n_rows <= height:
        return iter([block])
    return (block.cut(rows) for rows in while_wanted(split(n_rows, -(-n_rows // height))))


def over_shares(
    kernel: Kernel,
    basis: Points,
    block: Block,
    summarize: Callable[[Block], Result],
    merge: Callable[[Result, Result], Result],
) -> Result:
    """Reduce a block on the threads that are free. A source sees its size, but not its cost."""
    n_rows = block.values.shape[0]
    work = n_rows * basis.size * (entries_per_row(basis.z) + 50)
    workers = min(int(work / _WORK_PER_THREAD), n_rows // _LEAST_SHARE)
    if workers < 2 or namespace(basis.z) is not np or not kernel.threadable:
        return summarize(block)
    shares = [block.cut(rows) for rows in split(n_rows, min(workers, spare_threads()))]
    return map_reduce(summarize, shares, merge, len(shares))


def expand(kernel: Kernel, basis: Points, coefficients: Array, block: Block) -> Array:
    """Σⱼ (k(x, basisⱼ) − constant) coefficientsⱼ for each row x."""
    side = tile_side(basis.z)

    def of_panel(panel: Block) -> Array:
        points = kernel.prepare(panel)
        tiler, total = kernel.against(points), 0.0
        for columns in runs(basis.size, side**2 // points.size):
            total += dot(tiler(basis.part(columns), None), coefficients[columns, :])
        return total

    def of_share(share: Block) -> list[Array]:
        return [of_panel(panel) for panel in panels(share, side)]

    return stack(over_shares(kernel, basis, block, of_share, list.__add__))


def prepared_like(kernel: Kernel, rows: Array, reference: Array) -> Points:
    """Rows of the host, prepared in the library and on the device of `reference`."""
    if namespace(reference) is not np and not kernel.frame.sparse:
        rows = like(reference, kernel.frame.in_form(rows))
    return kernel.prepare(Block(rows))
