"""Finding missing values, and dropping the rows that contain them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import (
    Array,
    all_finite,
    is_sparse,
    like,
    namespace,
    owned,
    take,
    to_host,
)
from eigenspace.backend.tiles import runs
from eigenspace.parameters import argument
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.read_options import default_name
from eigenspace.sources.source import Block, Source, Summary
from eigenspace.sources.table import Table

_MOST_COPIED = 1 << 22  # cells
_MOST_LISTED = 5

Indices = tuple[int, ...]


class MissingCounts(NamedTuple):
    n_rows: int
    n_incomplete: int
    by_column: NDArray[np.int64]
    n_usable: int = 0  # incomplete rows whose only missing values are in the empty columns

    def merge(self, other: "MissingCounts") -> "MissingCounts":
        by_column = self.by_column + other.by_column
        both = MissingCounts(
            self.n_rows + other.n_rows, self.n_incomplete + other.n_incomplete, by_column
        )
        usable = (part.n_usable for part in (self, other) if part.n_usable and both.keeps(part))
        return both._replace(n_usable=sum(usable))

    def keeps(self, part: "MissingCounts") -> bool:
        """Whether `part`, a subset of these rows, has the same empty columns as the whole."""
        return part.empty == self.empty

    @property
    def empty(self) -> Indices:
        """The columns without any value."""
        return tuple(np.flatnonzero(self.by_column == self.n_rows).tolist())

    @property
    def n_dropped(self) -> int:
        return self.n_incomplete - self.n_usable

    @property
    def are_most(self) -> bool:
        return 2 * self.n_dropped > self.n_rows

    def describe(self, names: Sequence[str] | None) -> str:
        """How many rows have missing values, and which columns have the most."""
        counts = self.by_column % self.n_rows  # an empty column drops no rows
        counts = counts if counts.any() else self.by_column
        worst = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
        shown = listed_columns(worst, names, counts)
        return f"{self.n_dropped:,} of {self.n_rows:,} rows have missing values, in {shown}"

    def dropped(self, names: Sequence[str] | None) -> str:
        """A note on the dropped rows. Raises an error if they are most of the data."""
        if self.are_most:
            raise ValueError(
                f"{self.describe(names)}. Dropping them would lose over half of the data. Leave "
                "out the columns with most missing values, or, without a kernel, use "
                f"{argument('missing', 'impute')}."
            )
        return f"{self.describe(names)}. They were dropped." if self.n_dropped else ""


def listed_columns(
    columns: Sequence[int], names: Sequence[str] | None, counts: Array | None = None
) -> str:
    shown = ", ".join(
        repr(names[c] if names else default_name(c))
        + ("" if counts is None else f" ({counts[c]:,})")
        for c in columns[:_MOST_LISTED]
    )
    return shown + f" and {len(columns) - _MOST_LISTED:,} more columns" * (
        len(columns) > _MOST_LISTED
    )


def with_ignored(note: str, ignored: Indices, names: Sequence[str] | None) -> str:
    """Prefix a note on missing values with one on the ignored columns."""
    if not ignored:
        return note
    return (
        f"Set aside, with too few values or none: {listed_columns(ignored, names)}. {note}".strip()
    )


def find_missing(block: Block) -> tuple[MissingCounts, NDArray[np.bool_]]:
    """Count a block's missing values and flag the rows that have any. Infinity is an error."""
    values, xp = block.values, namespace(block.values)
    n_rows, n_columns = values.shape
    incomplete, by_column = np.zeros(n_rows, dtype=bool), np.zeros(n_columns, dtype=np.int64)
    if _is_finite(values.data if is_sparse(values) else values):
        return MissingCounts(n_rows, 0, by_column), incomplete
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
    n_usable, empty = 0, by_column == n_rows
    if empty.any() and not empty.all():
        if is_sparse(values):
            by_row = np.bincount(entries.row[missing], minlength=n_rows)
        else:
            by_row = to_host(xp.count_nonzero(missing, axis=1)).astype(np.intp)
        n_usable = int(np.count_nonzero(by_row == empty.sum()))
    return MissingCounts(n_rows, int(incomplete.sum()), by_column, n_usable), incomplete


def blanked(block: Block, columns: Indices) -> Block:
    """The block with these columns zeroed, so that they do not affect any result."""
    if not columns:
        return block
    values, xp = block.values, namespace(block.values)
    is_blank = np.zeros(values.shape[1], dtype=bool)
    is_blank[list(columns)] = True
    if is_sparse(values):
        values = values.tocsr(copy=True)
        values.data[is_blank[values.indices]] = 0
    else:
        mask = is_blank if xp is np else like(values, is_blank.astype(np.float64)) > 0
        values = xp.where(mask, xp.zeros_like(values[:1, :1]), values)
    return block._replace(values=values)


def blanked_matrix(source: MatrixSource, columns: Indices) -> MatrixSource:
    """`blanked` for a matrix. A large one is copied lazily, one slice at a time."""
    if not columns:
        return source
    matrix, indices = source.matrix, np.array(columns)

    def convert(rows: slice, part: slice) -> Array:
        start, stop, _ = part.indices(source.n_columns)
        within = indices[(start <= indices) & (indices < stop)] - start
        return blanked(Block(matrix[rows, part]), tuple(within)).values

    result = copy.copy(source)
    if isinstance(matrix, np.ndarray | Table):
        result.matrix = _lazy_if_large(Table(matrix.shape, convert, _chunks(matrix)))
    else:
        result.matrix = blanked(Block(matrix), columns).values
    return result


def zero_filled(block: Block) -> Block:
    values = block.values.copy() if is_sparse(block.values) else owned(block.values)
    cells: Array = values.data if is_sparse(values) else values
    cells[namespace(cells).isnan(cells)] = 0
    return block._replace(values=values)


def complete_rows(block: Block) -> tuple[MissingCounts, Block | None]:
    """The missing-value counts of a block, and its complete rows (None if there are none)."""
    counts, incomplete = find_missing(block)
    if counts.n_incomplete in (0, counts.n_rows):
        return counts, None if counts.n_incomplete else block
    kept = np.flatnonzero(~incomplete)
    weights = None if block.weights is None else block.weights[kept]
    return counts, block._replace(values=take(block.values, kept), weights=weights)


class Reduced:
    """A source that can ignore columns. They are zero in its blocks."""

    ignored: Indices = ()


class ReducedMatrix(MatrixSource, Reduced):
    pass


def drop_incomplete(source: Source, ignored: Indices = (), *, skip_empty: bool = False) -> Source:
    """The complete rows. `missing_note` describes the dropped ones once the rows have been read.

    `ignored` columns are not checked. An empty column is an error, or is ignored with `skip_empty`.
    """
    if not isinstance(source, MatrixSource):
        return _CompleteRows(source, ignored, skip_empty)
    source = blanked_matrix(source, ignored)
    counts, complete = complete_matrix(source)
    if not counts.n_incomplete:
        return source
    note = _dropping_note(counts, source.names, skip_empty)
    if counts.empty:
        complete = complete_matrix(blanked_matrix(source, counts.empty))[1]
    assert complete is not None
    result = ReducedMatrix(complete.matrix, source.precision, source.names, complete.weights)
    result.schema, result.ignored = source.schema, counts.empty
    result.missing_note, result.n_dropped = note, counts.n_dropped
    return result


def _dropping_note(counts: MissingCounts, names: Sequence[str] | None, skip_empty: bool) -> str:
    if len(empty := counts.empty) == len(counts.by_column):
        raise ValueError("Every value is missing. Pass some data.")
    if empty and not skip_empty:
        raise ValueError(
            f"There is no value in {listed_columns(empty, names)}. Leave out such columns."
        )
    return with_ignored(counts.dropped(names), empty, names)


def complete_matrix(source: MatrixSource) -> tuple[MissingCounts, MatrixSource | None]:
    """The missing-value counts of a matrix, and its complete rows (None if there are none)."""
    counts, incomplete = source.reduce(
        find_missing, lambda a, b: (a[0].merge(b[0]), np.concatenate([a[1], b[1]]))
    )
    if counts.n_incomplete in (0, counts.n_rows):
        return counts, None if counts.n_incomplete else source
    return counts, selected(source, np.flatnonzero(~incomplete))


def selected(source: MatrixSource, kept: NDArray[np.intp]) -> MatrixSource:
    """The rows at the ascending indices `kept`."""
    weights = None if source.weights is None else source.weights[kept]
    rows = MatrixSource(_rows_at(source.matrix, kept), source.precision, source.names, weights)
    rows.schema = source.schema
    return rows


def copyable_blocks(source: Source) -> Iterator[Block]:
    """The blocks of `source`, split so that copying a block's complete rows is cheap."""
    height = source.n_rows if source.n_stored else max(1, _MOST_COPIED // source.n_columns)
    return (b.cut(rows) for b in source.blocks() for rows in runs(b.values.shape[0], height))


class _CompleteRows(Source, Reduced):
    """Each block ignores its own empty columns, and is dropped if another has values there."""

    def __init__(self, source: Source, blank: Indices, skip_empty: bool):
        self._source, self._blank, self._skip_empty = source, blank, skip_empty
        self.schema, self.rereadable = source.schema, source.rereadable
        self.n_rows, self.n_stored = source.n_rows, source.n_stored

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
        def summarize_complete(block: Block) -> tuple[MissingCounts, list[Summary]]:
            counts, complete = complete_rows(block := blanked(block, self._blank))
            if counts.n_usable:
                complete = complete_rows(blanked(block, counts.empty))[1]
            return counts, [] if complete is None else [summarize(complete)]

        def merge_any(
            upper: tuple[MissingCounts, list[Summary]], lower: tuple[MissingCounts, list[Summary]]
        ) -> tuple[MissingCounts, list[Summary]]:
            counts = upper[0].merge(lower[0])
            both = [each for part, found in (upper, lower) if counts.keeps(part) for each in found]
            return counts, [merge(*both)] if len(both) == 2 else both

        counts, summaries = self._source.reduce(summarize_complete, merge_any, min_rows)
        self.missing_note = _dropping_note(counts, self.names, self._skip_empty)
        self.n_dropped, self.ignored = counts.n_dropped, counts.empty
        return summaries[0]


def _is_finite(cells: Array) -> bool:
    return (type(cells) is np.ndarray and cells.dtype.kind != "f") or all_finite(cells)


def _rows_at(matrix: Array | Table, kept: NDArray[np.intp]) -> Array | Table:
    """The `kept` rows. A large matrix is not copied: its rows are selected lazily."""

    def convert(rows: slice, columns: slice) -> Array:
        picks = kept[rows]
        return matrix[picks[0] : picks[-1] + 1, columns][picks - picks[0]]

    if not isinstance(matrix, np.ndarray | Table):
        return take(matrix, kept)
    return _lazy_if_large(Table((len(kept), matrix.shape[1]), convert, _chunks(matrix)))


def _chunks(matrix: Array | Table) -> tuple[int, int] | None:
    return matrix.chunks if isinstance(matrix, Table) else None


def _lazy_if_large(table: Table) -> Array | Table:
    n_rows, n_columns = table.shape
    return table if n_rows * n_columns > _MOST_COPIED else table[0:n_rows, :]
