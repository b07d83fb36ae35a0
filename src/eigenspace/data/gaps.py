"""Missing values: finding them, and passing over the rows that have any."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.data.files.options import name_by_place
from eigenspace.data.frames import Table
from eigenspace.data.matrix import MatrixSource
from eigenspace.data.source import Block, Source, Summary
from eigenspace.linalg.arrays import Array, all_finite, is_sparse, namespace, owned, take, to_host
from eigenspace.linalg.tiles import runs

_MOST_COPIED = 1 << 22  # cells
_MOST_BLAMED = 5


class Gaps(NamedTuple):
    n_rows: int
    n_incomplete: int
    by_column: NDArray[np.int64]

    def merge(self, other: "Gaps") -> "Gaps":
        by_column = self.by_column + other.by_column
        return Gaps(self.n_rows + other.n_rows, self.n_incomplete + other.n_incomplete, by_column)

    @property
    def are_most(self) -> bool:
        return 2 * self.n_incomplete > self.n_rows

    def describe(self, names: Sequence[str] | None) -> str:
        """How many rows have gaps, and the columns that are most to blame."""
        blamed = np.argsort(-self.by_column, kind="stable")[: np.count_nonzero(self.by_column)]
        shown = ", ".join(
            f"{names[c] if names else name_by_place(c)!r} ({self.by_column[c]:,})"
            for c in blamed[:_MOST_BLAMED]
        )
        more = f" and {len(blamed) - _MOST_BLAMED:,} more columns" * (len(blamed) > _MOST_BLAMED)
        return f"{self.n_incomplete:,} of {self.n_rows:,} rows have gaps, in {shown}{more}"

    def dropped(self, names: Sequence[str] | None) -> str:
        """What to tell of dropping these rows, or an error if they are most of the data."""
        if self.are_most:
            raise ValueError(
                f"{self.describe(names)}. Dropping them would lose over half of the data. Leave "
                "out the columns with most gaps, or, without a kernel, use missing='impute'."
            )
        return f"{self.describe(names)}. They were dropped." if self.n_incomplete else ""


def find_gaps(block: Block) -> tuple[Gaps, NDArray[np.bool_]]:
    """The gaps of a block, and whether each row has any. An infinity is an error."""
    values, xp = block.values, namespace(block.values)
    n_rows, n_columns = values.shape
    incomplete, by_column = np.zeros(n_rows, dtype=bool), np.zeros(n_columns, dtype=np.int64)
    if _is_finite(values.data if is_sparse(values) else values):
        return Gaps(n_rows, 0, by_column), incomplete
    if is_sparse(values):
        cells, entries = values.data, values.tocoo()
        missing = np.isnan(entries.data)
        incomplete[entries.row[missing]] = True
        by_column += np.bincount(entries.col[missing], minlength=n_columns)
    else:
        cells, missing = values, xp.isnan(values)
        incomplete[:] = to_host(xp.any(missing, axis=1))
        missing = take(missing, np.flatnonzero(incomplete))
        by_column += to_host(xp.count_nonzero(missing, axis=0)).astype(np.int64)
    if xp.any(xp.isinf(cells)):
        zero_filled(block).require_finite()
    return Gaps(n_rows, int(incomplete.sum()), by_column), incomplete


def zero_filled(block: Block) -> Block:
    values = block.values.copy() if is_sparse(block.values) else owned(block.values)
    cells: Array = values.data if is_sparse(values) else values
    cells[namespace(cells).isnan(cells)] = 0
    return block._replace(values=values)


def complete_rows(block: Block) -> tuple[Gaps, Block | None]:
    """The gaps of a block, and its rows that have none, if there are any."""
    gaps, incomplete = find_gaps(block)
    if gaps.n_incomplete in (0, gaps.n_rows):
        return gaps, None if gaps.n_incomplete else block
    kept = np.flatnonzero(~incomplete)
    weights = None if block.weights is None else block.weights[kept]
    return gaps, block._replace(values=take(block.values, kept), weights=weights)


def drop_incomplete(source: Source) -> Source:
    """The rows without gaps. `gaps_note` tells of the others, once the rows have been read."""
    if not isinstance(source, MatrixSource):
        return _CompleteRows(source)
    gaps, complete = complete_matrix(source)
    if not (note := gaps.dropped(source.names)):
        return source
    assert complete is not None
    complete.gaps_note, complete.n_dropped = note, gaps.n_incomplete
    return complete


def complete_matrix(source: MatrixSource) -> tuple[Gaps, MatrixSource | None]:
    """The gaps of a matrix, and its rows that have none, if there are any."""
    gaps, incomplete = source.reduce(
        find_gaps, lambda a, b: (a[0].merge(b[0]), np.concatenate([a[1], b[1]]))
    )
    if gaps.n_incomplete in (0, gaps.n_rows):
        return gaps, None if gaps.n_incomplete else source
    kept = np.flatnonzero(~incomplete)
    weights = None if source.weights is None else source.weights[kept]
    complete = MatrixSource(_rows_at(source.matrix, kept), source.precision, source.names, weights)
    complete.image_shape = source.image_shape
    return gaps, complete


def copyable_blocks(source: Source) -> Iterator[Block]:
    """The blocks of `source`, cut so that the complete rows of each are a small copy."""
    height = source.n_rows if source.n_stored else max(1, _MOST_COPIED // source.n_columns)
    return (b.cut(rows) for b in source.blocks() for rows in runs(b.values.shape[0], height))


class _CompleteRows(Source):
    def __init__(self, source: Source):
        self._source = source
        self.n_rows, self.n_columns, self.names = source.n_rows, source.n_columns, source.names
        self.precision, self.n_stored = source.precision, source.n_stored
        self.rereadable, self.image_shape = source.rereadable, source.image_shape

    @property
    def prototype(self) -> Array:
        return self._source.prototype

    @property
    def small_integers(self) -> bool:
        return self._source.small_integers

    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        def summarize_complete(block: Block) -> tuple[Gaps, list[Summary]]:
            gaps, complete = complete_rows(block)
            return gaps, [] if complete is None else [summarize(complete)]

        def merge_any(
            upper: tuple[Gaps, list[Summary]], lower: tuple[Gaps, list[Summary]]
        ) -> tuple[Gaps, list[Summary]]:
            both = upper[1] + lower[1]
            return upper[0].merge(lower[0]), [merge(*both)] if len(both) == 2 else both

        gaps, summaries = self._source.reduce(summarize_complete, merge_any, min_rows)
        self.gaps_note, self.n_dropped = gaps.dropped(self.names), gaps.n_incomplete
        return summaries[0]


def _is_finite(cells: Array) -> bool:
    return (type(cells) is np.ndarray and cells.dtype.kind != "f") or all_finite(cells)


def _rows_at(matrix: Array, kept: NDArray[np.intp]) -> Array:
    """A large matrix is not copied: its rows are picked when they are asked for."""

    def convert(rows: slice, columns: slice) -> Array:
        picks = kept[rows]
        return matrix[picks[0] : picks[-1] + 1, columns][picks - picks[0]]

    if not isinstance(matrix, np.ndarray | Table):
        return take(matrix, kept)
    table = Table((len(kept), matrix.shape[1]), convert)
    return table if len(kept) * matrix.shape[1] > _MOST_COPIED else table[:, :]
