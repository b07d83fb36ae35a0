"""A Dask array as a source. Dask's scheduler summarizes the chunks and merges the summaries."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import dask
import numpy as np

from eigenspace.backend.arrays import Array, Floats, is_sparse
from eigenspace.backend.threads import quiet_blas
from eigenspace.backend.tuning import LARGEST_READ
from eigenspace.sources.inputs import open_matrix, require_matrix
from eigenspace.sources.source import Block, BlockMap, Summary
from eigenspace.sources.streamed import Streamed

_FAN_IN = 4  # summaries merged by one task


class DaskSource(Streamed):
    def __init__(self, array: Any):
        require_matrix(array)
        if math.isnan(array.size):
            array = array.copy().compute_chunk_sizes()
        self.n_rows, self.n_columns = array.shape
        # Its `_meta` is not reliable after `map_blocks`, so look at a chunk.
        first = _matrix(array.blocks[int(np.argmax(np.array(array.chunks[0]) > 0)), 0].compute())
        self.dtype, self.precision = first.dtype, open_matrix(first)[1]
        if is_sparse(first):
            self.n_stored = first.nnz * array.size // (math.prod(first.shape) or 1)
        elif array.numblocks[1] > 1:  # a block has whole rows, and must stay small
            most = max(1, LARGEST_READ // (array.itemsize * self.n_columns))
            array = array.rechunk({0: min(most, max(array.chunks[0]))})
        self._array = array

    def blocks(self) -> Iterator[Block]:
        for task in self._tasks(lambda block: block):
            yield task.compute()

    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        tasks = self._tasks(summarize)
        merged = dask.delayed(lambda *summaries: functools.reduce(merge, summaries))
        while len(tasks) > 1:
            tasks = [merged(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        with quiet_blas(self._array.numblocks[0] > 1):  # the scheduler's threads fill the cores
            return tasks[0].compute()

    def __getstate__(self) -> dict[str, Any]:
        """A solver's closures may capture `self`, and workers have no use for the graph."""
        return vars(self) | {"_array": None, "row_weights": None}

    def __copy__(self) -> "DaskSource":
        twin = object.__new__(DaskSource)
        vars(twin).update(vars(self))
        return twin

    def _tasks(self, summarize: Callable[[Block], Any]) -> list[Any]:
        many = self._array.numblocks[0] > 1
        work = dask.delayed(functools.partial(_summary, summarize, self._function, many))
        edges = itertools.pairwise(itertools.accumulate(self._array.chunks[0], initial=0))
        weights = self.row_weights
        return [
            work(None if weights is None else weights[start:stop], start, *chunks)
            for (start, stop), chunks in zip(edges, self._array.to_delayed(), strict=True)
            if start < stop
        ]


@np.errstate(all="ignore")  # as in a local fit, overflow is checked where it can be reported
def _summary(
    summarize: Callable[[Block], Any],
    function: BlockMap | None,
    is_one_of_many: bool,
    weights: Floats | None,
    start: int,
    *chunks: Any,
) -> Any:
    values, *others = parts = list(map(_matrix, chunks))
    if is_sparse(values):
        from scipy.sparse import hstack

        values = hstack(parts, format="csr") if others else values.tocsr()
    elif others:
        values = np.hstack(parts)
    block = Block(values, weights, start)
    with quiet_blas(is_one_of_many):  # here too, in case the limit belongs to each thread
        return summarize(block._replace(values=function(block)) if function else block)


def _matrix(chunk: Any) -> Array:
    """A chunk of NumPy, SciPy or pydata/sparse."""
    return open_matrix(chunk.tocsr() if hasattr(chunk, "tocsr") else chunk)[0]  # type: ignore[return-value]
