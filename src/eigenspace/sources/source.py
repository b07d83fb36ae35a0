"""The `Source` interface, and the row blocks that sources yield."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    first_true,
    is_sparse,
    stack,
    to_host,
)
from eigenspace.backend.tiles import rows_of, runs, tile_height
from eigenspace.parameters import argument
from eigenspace.sources.provenance import NO_PROVENANCE, Provenance
from eigenspace.sources.read_options import ReadOptions
from eigenspace.sources.schema import Schema

if TYPE_CHECKING:
    import polars as pl

    from eigenspace.sources.matrix import MatrixSource

Summary = TypeVar("Summary")
Result = TypeVar("Result")

WIDEST_EXACT = 4096  # columns of streamed rows. Their scatter matrix takes 134 MB.


class Block(NamedTuple):
    """Consecutive rows of any real dtype, dense or CSR. The caller owns them: never modify."""

    values: Array
    weights: Floats | None = None
    start: int = 0
    names: Sequence[str] | None = None
    locate: Callable[[int, int], str] | None = None  # (row, column) → location in the file
    totals: Floats | None = None  # of each row, if they include columns that were not selected
    columns: slice = slice(None)  # of the source, if the block is a slab of some columns

    @property
    def rows(self) -> slice:
        """The block's row range in its source."""
        return slice(self.start, self.start + self.values.shape[0])

    def cut(self, rows: slice) -> "Block":
        """A slice of the rows, which keeps its row offset in the source."""
        weights = None if self.weights is None else self.weights[rows]
        totals = None if self.totals is None else self.totals[rows]
        values, start = rows_of(self.values, rows), self.start + rows.start
        return self._replace(values=values, weights=weights, start=start, totals=totals)

    def location(self, row: int, column: int) -> str:
        """Names a cell for a message. `row` counts from the start of the source."""
        column += self.columns.start or 0
        return self.locate(row, column) if self.locate else cell_label(row, column, self.names)

    def column_label(self, column: int) -> str:
        return column_label(column + (self.columns.start or 0), self.names)

    def require_finite(self) -> None:
        """Raise an error naming the first non-finite cell. Slow: call only if one is likely."""
        if is_sparse(self.values) and np.isfinite(self.values.data).all():
            return
        values = self.values.tocsr() if is_sparse(self.values) else self.values
        for rows in runs(values.shape[0], tile_height(values.shape[1], at_least=1)):
            tile = to_host(rows_of(values, rows))
            if (index := first_true(~np.isfinite(tile))) is not None:
                row, column = divmod(index, tile.shape[1])
                location = self.location(int(self.start + rows.start + row), int(column))
                if np.isnan(tile[row, column]):
                    raise ValueError(
                        f"The data contains NaN (a missing value) at {location}. "
                        f"Fill it, or use {argument('missing', 'drop')} or, "
                        f"without a kernel, {argument('missing', 'impute')}."
                    )
                raise ValueError(
                    f"The data contains infinity at {location}. Drop that row or replace the value."
                )


BlockMap: TypeAlias = Callable[[Block], Array]


def column_label(column: int, names: Sequence[str] | None) -> str:
    return f"column {column}" if names is None else f"column {names[column]!r}"


def cell_label(row: int, column: int, names: Sequence[str] | None) -> str:
    return f"row {row}, {column_label(column, names)} (counting from 0)"


class Source(ABC):
    """Rows that can be reduced to a summary. Callers ask what it can do, not what class it is."""

    # What the rows are
    n_rows: int  # an estimate until the rows have been read
    n_columns: int
    names: tuple[str, ...] | None = None
    precision: Precision = "float64"  # of the results, and therefore of the accuracy contract
    n_stored: int | None = None  # the number of stored entries, if the rows are sparse
    image_shape: tuple[int, ...] | None = None  # if each row is an image
    weights: Floats | None = None  # of all rows, with random access. Otherwise blocks carry them.

    # What it can do
    rereadable: bool = True
    random_access: bool = False  # whether `n_rows` is exact, and `as_matrix` gives any part
    vectors_per_pass: int = 0  # to multiply by at once, if passes are expensive

    # How the rows were read
    n_totalled: int = 0  # the columns in the `totals` of its blocks, if it has any
    row_coordinates: Any = None  # a DataArray along the rows, if they are those of a field
    paths: Sequence[Path] = ()
    file_starts: Mapping[int, str] = {}  # the first row of each file that a pass has reached
    na: Sequence[str] = ()  # with `decimal`, how label columns write their numbers
    decimal: str | None = None
    missing_note: str = ""  # describes how missing values were handled
    n_dropped: int = 0  # rows dropped because of missing values

    @abstractmethod
    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        """Summarize every block, perhaps on several threads, and merge the results in order.

        `min_rows` requests blocks of at least that many rows, for when summaries are large.
        """

    def reduce_each_column(
        self, summarize: Callable[[Block], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        """`reduce`, for a named tuple whose arrays have an entry for each column."""
        return self.reduce(summarize, merge, min_rows=64)

    @property
    def schema(self) -> Schema:
        return Schema.of(self)

    @schema.setter
    def schema(self, schema: Schema) -> None:
        self.n_columns, self.names, self.image_shape, self.precision = schema

    @property
    def threaded(self) -> bool:
        """Whether `reduce` runs its own threads, and so does not need BLAS threads."""
        return False

    @property
    def on_disk(self) -> bool:
        """Whether each pass reads the rows anew, although they have random access."""
        return False

    @property
    def by_columns(self) -> bool:
        """Whether the rows are stored by columns, and `materialize` leaves them there."""
        return False

    @property
    def small_integers(self) -> bool:
        """Whether the values are 8-bit integers, whose products are fast and exact."""
        return False

    @property
    def suits_kernels(self) -> bool:
        """Whether the compiled kernels of the extra `fast` can multiply these rows."""
        return self.n_stored is not None

    @property
    def prototype(self) -> Array:
        """An array with the same library and device as the blocks."""
        return np.empty(0)

    def blocks(self) -> Iterator[Block]:
        """The blocks in order, one at a time."""
        blocks: list[Block] = self.reduce(lambda block: [block], list.__add__)
        return iter(blocks)

    def batches(self) -> Iterator[tuple[Block, "pl.DataFrame"]]:
        """Each block with the labels of its rows. Only files have any."""
        import polars as pl

        return ((block, pl.DataFrame()) for block in self.blocks())

    @property
    def set_aside(self) -> Mapping[str, str]:
        """For each column that is not analysed, the reason."""
        return {}

    @property
    def notes(self) -> list[str]:
        """What else was assumed or skipped in reading."""
        return []

    @property
    def loci(self) -> "pl.DataFrame | None":
        """The chromosome and position of each column, if the columns are variants."""
        return None

    def as_matrix(self) -> "MatrixSource":
        """This source, with the methods that need `random_access`."""
        raise TypeError(f"A {type(self).__name__} has no random access to its rows.")

    def for_many_passes(self, *, as_floats: bool) -> "Source":
        """The same rows, converted once if that would otherwise be done in each pass."""
        return self

    def prepare(self) -> "Source":
        """The same rows, in the form that suits a batch fit."""
        return self

    def materialize(self) -> "Source":
        """The same rows as a `MatrixSource`, if they can be one."""
        return self

    def mapped(self, function: BlockMap, *, by_cell: bool = False) -> Self:
        """The same source, in which `function` of each block replaces the block's values.

        A function that works `by_cell` needs no whole rows, and so also takes slabs of columns.
        """
        raise TypeError(f"The rows of a {type(self).__name__} cannot be preprocessed.")

    def for_model(
        self, names: Sequence[str] | None, n_columns: int, reading: ReadOptions
    ) -> "Source":
        """Select a model's columns and apply its saved read options, if this source can."""
        return self

    def with_labels(self, names: Sequence[str]) -> "Source":
        """The same rows, with these columns among their labels."""
        if names:
            raise ValueError(f"This data has no column {names[0]!r}. Pass a value for each row.")
        return self

    def tracking(self, earlier: Provenance, *, skip: bool) -> "Source":
        """The same rows. The first pass adds its files to the `earlier` ones in `provenance`.

        With `skip`, rows that are already in `earlier` are left out.
        """
        return self

    @property
    def provenance(self) -> Provenance:
        return NO_PROVENANCE

    def retrying(self, work: Callable[[], Result]) -> Result:
        """Run `work`, and rerun it if the rows show that what was inferred from them is wrong."""
        return work()

    def check(self) -> None:  # noqa: B027
        """Verify what was inferred from the first rows now, before work that cannot be rerun."""

    def fitted(
        self, fit: Callable[["Source"], Result], *, keep: bool = False
    ) -> tuple["Source", Result]:
        """The prepared source, and the result of `fit` on it. With `keep` it can be read again."""
        prepare = self.materialize if keep and not self.rereadable else self.prepare
        return self.retrying(lambda: ((rows := prepare()), fit(rows)))

    def multiply(self, function: Callable[[Block], Array], width: int) -> Array:
        """`map` for a function that only multiplies, and so can take a whole CSC matrix."""
        return self.map(function, width)

    def map(self, function: Callable[[Block], Array], width: int) -> Array:
        """Stack `function` of each block, `width` columns wide, in the source's precision."""
        parts = self.reduce(lambda block: [function(block)], list.__add__)
        return stack(parts).astype(self.precision, copy=False)


SourceKind = TypeVar("SourceKind", bound=Source)


class Mapped(Source):
    """Any source, with `function` of each block as its values, for a fit."""

    def __init__(self, source: Source, function: BlockMap):
        self._source, self._function = source, function
        self.schema, self.n_rows, self.n_stored = source.schema, source.n_rows, source.n_stored
        self.rereadable, self.vectors_per_pass = source.rereadable, source.vectors_per_pass

    @property
    def prototype(self) -> Array:
        return self._source.prototype

    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        summary = self._source.reduce(mapping(self._function, summarize), merge, min_rows)
        self.n_rows, self.n_stored = self._source.n_rows, self._source.n_stored
        return summary

    def blocks(self) -> Iterator[Block]:
        return map(mapping(self._function, lambda block: block), self._source.blocks())

    def materialize(self) -> Source:
        return self._source.materialize().mapped(self._function)


def mapping(function: BlockMap, use: Callable[[Block], Result]) -> Callable[[Block], Result]:
    """`use`, of blocks whose values are first replaced by `function`."""
    return lambda block: use(block._replace(values=function(block)))
