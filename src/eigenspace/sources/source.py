"""Sources of rows, and the blocks in which they hand them out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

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
from eigenspace.sources.provenance import NO_PROVENANCE, Provenance
from eigenspace.sources.read_options import ReadOptions

Summary = TypeVar("Summary")
Result = TypeVar("Result")

WIDEST_EXACT = 4096  # columns of rows that are streamed. Their scatter matrix takes 134 MB.


class Block(NamedTuple):
    """Consecutive rows, of any real type, dense or CSR. They belong to the caller: never write."""

    values: Array
    weights: Floats | None = None
    start: int = 0
    names: Sequence[str] | None = None
    locate: Callable[[int, int], str] | None = None  # a row and column of the source, in its file

    @property
    def rows(self) -> slice:
        """Where the block lies in its source."""
        return slice(self.start, self.start + self.values.shape[0])

    def cut(self, rows: slice) -> "Block":
        """Some of its rows, which still know their place in the source."""
        weights = None if self.weights is None else self.weights[rows]
        values, start = rows_of(self.values, rows), self.start + rows.start
        return self._replace(values=values, weights=weights, start=start)

    def require_finite(self) -> None:
        """Name the first cell that is not finite. A slow search: call it on a symptom."""
        if is_sparse(self.values) and np.isfinite(self.values.data).all():
            return
        values = self.values.tocsr() if is_sparse(self.values) else self.values
        for rows in runs(values.shape[0], tile_height(values.shape[1], at_least=1)):
            tile = to_host(rows_of(values, rows))
            if (place_in_tile := first_true(~np.isfinite(tile))) is not None:
                row, column = divmod(place_in_tile, tile.shape[1])
                cell = (int(self.start + rows.start + row), int(column))
                place = self.locate(*cell) if self.locate else cell_label(*cell, self.names)
                if np.isnan(tile[row, column]):
                    raise ValueError(
                        f"The data contains NaN (a missing value) at {place}. "
                        "Fill it, or use missing='drop' or, "
                        "without a kernel, missing='impute'."
                    )
                raise ValueError(
                    f"The data contains infinity at {place}. Drop that row or replace the value."
                )


def column_label(column: int, names: Sequence[str] | None) -> str:
    return f"column {column}" if names is None else f"column {names[column]!r}"


def cell_label(row: int, column: int, names: Sequence[str] | None) -> str:
    return f"row {row}, {column_label(column, names)} (counting from 0)"


class Source(ABC):
    """Rows that can be reduced to a summary."""

    n_rows: int  # an estimate, where the rows have yet to be read
    n_columns: int
    names: tuple[str, ...] | None = None
    precision: Precision = "float64"  # of the results, and so of the accuracy contract
    n_stored: int | None = None  # the entries of sparse rows
    rereadable: bool = True
    vectors_per_pass: int = 0  # for products, if a pass costs so much that it should carry many
    image_shape: tuple[int, ...] | None = None  # if each row is an image
    missing_note: str = ""  # what became of the missing values
    n_dropped: int = 0  # rows that were passed over for their gaps

    @abstractmethod
    def reduce(
        self,
        summarize: Callable[[Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        min_rows: int = 1,
    ) -> Summary:
        """Summarize every block, perhaps on several threads, and merge the results in order.

        `min_rows` asks for blocks of at least that height, where summaries are large.
        """

    @property
    def threaded(self) -> bool:
        """Whether `reduce` works on threads of its own, and so has no use for those of BLAS."""
        return False

    @property
    def small_integers(self) -> bool:
        """Whether the values are bytes, whose products are quick and exact."""
        return False

    @property
    def prototype(self) -> Array:
        """Some array of the library and the device of the blocks."""
        return np.empty(0)

    def blocks(self) -> Iterator[Block]:
        """The blocks in order, one at a time."""
        blocks: list[Block] = self.reduce(lambda block: [block], list.__add__)
        return iter(blocks)

    def prepare(self) -> "Source":
        """The same rows, in the form that suits a batch fit."""
        return self

    def materialize(self) -> "Source":
        """The same rows as a `MatrixSource`, if they can be one."""
        return self

    def for_model(
        self, names: Sequence[str] | None, n_columns: int, reading: ReadOptions
    ) -> "Source":
        """The columns of a model, read as its own files were, if this source can do that."""
        return self

    def tracking(self, earlier: Provenance, *, skip: bool) -> "Source":
        """The same rows. Their first pass adds its files to the `earlier` ones, in `provenance`.

        With `skip`, it leaves out the rows that those had.
        """
        return self

    @property
    def provenance(self) -> Provenance:
        return NO_PROVENANCE

    def retrying(self, work: Callable[[], Result]) -> Result:
        """`work` on the rows, done again if they prove the guesses about them wrong."""
        return work()

    def check(self) -> None:  # noqa: B027
        """Make sure of those guesses now, for work that cannot be done again."""

    def fitted(self, fit: Callable[["Source"], Result]) -> tuple["Source", Result]:
        """The rows in the form that suits a batch fit, and what `fit` makes of them."""
        return self.retrying(lambda: ((rows := self.prepare()), fit(rows)))

    def multiply(self, function: Callable[[Block], Array], width: int) -> Array:
        """`map`, for a function that only multiplies, and so can take CSC rows, all at once."""
        return self.map(function, width)

    def map(self, function: Callable[[Block], Array], width: int) -> Array:
        """The `width` columns that `function` gives for each block, in the source's precision."""
        parts = self.reduce(lambda block: [function(block)], list.__add__)
        return stack(parts).astype(self.precision, copy=False)
