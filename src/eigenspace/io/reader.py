"""The `Reader` interface of every file format: columns to select, and rows in batches (`Part`)."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.backend.arrays import Array, Floats
from eigenspace.backend.tiles import rows_of
from eigenspace.sources.grid import Grid
from eigenspace.sources.read_options import default_name

PART_CELLS = 1 << 20
# Reasons to exclude a column from the analysis. Padding has neither a name nor values.
TEXT, DATE, ROW_ID, EMPTY, PADDING = "text", "date", "row id", "empty", "padding"
ANNOTATION, UNUSED, BESIDE_VECTORS = "annotation", "unused", "beside a column of vectors"

Indices = NDArray[np.intp]


class Selection(NamedTuple):
    """Columns of one file, by index."""

    numeric: Sequence[int]
    labels: Sequence[int] = ()
    na: Sequence[str] = ()  # extra strings that mean a missing value


class Words(NamedTuple):
    """The cells that are neither numbers nor missing values, in row-major order."""

    rows: Indices = np.zeros(0, np.intp)
    columns: Indices = np.zeros(0, np.intp)
    cells: pl.Series = pl.Series(dtype=pl.String)

    def where(self, kept: NDArray[np.bool_]) -> "Words":
        return Words(self.rows[kept], self.columns[kept], self.cells.filter(kept))


NO_WORDS = Words()


class Part(NamedTuple):
    values: Array  # NaN where a value is missing or non-numeric
    labels: pl.DataFrame  # may be empty if no labels were selected
    place: Callable[[int], str]  # a row's location in the file, for messages
    words: Words = NO_WORDS  # the non-numeric cells among the values
    written: Array | None = None  # the values before missing-value codes became NaN, if they differ
    totals: Floats | None = None  # see `Block`

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    def cut(self, rows: slice) -> "Part":
        if rows == slice(0, self.n_rows):
            return self
        place, words = self.place, self.words
        if len(words.rows):
            words = words.where((rows.start <= words.rows) & (words.rows < rows.stop))
            words = words._replace(rows=words.rows - rows.start)
        values, labels = rows_of(self.values, rows), self.labels[rows]
        written = None if self.written is None else rows_of(self.written, rows)
        totals = None if self.totals is None else self.totals[rows]
        return Part(values, labels, lambda row: place(rows.start + row), words, written, totals)

    def without(self, rows: Sequence[int]) -> "Part":
        if not len(rows):
            return self
        kept, place = np.delete(np.arange(self.n_rows), rows), self.place
        words = self.words.where(np.isin(self.words.rows, kept))
        words = words._replace(rows=np.searchsorted(kept, words.rows))
        labels = self.labels[kept] if self.labels.width else self.labels
        written = None if self.written is None else self.written[kept]
        return Part(self.values[kept], labels, lambda row: place(int(kept[row])), words, written)


class Reader(ABC):
    name: str
    n_rows: int  # may be an estimate
    n_columns: int
    names: tuple[str, ...] | None = None
    aside: Mapping[int, str] = {}  # the columns that the file itself shows are not measurements
    typeless: Sequence[int] = ()  # the columns whose role is inferred from names and values
    is_table: bool = False  # whether it may have rows of totals, unlike a bare matrix
    vectors: Mapping[int, str] = {}  # for each element of a list column, that column's name
    has_file_per_row: bool = False
    notes: Sequence[str] = ()  # what was assumed or skipped
    signature: str = ""  # the first row as text, to distinguish files with equal numbers
    ends_mid_line: bool = False  # whether a pass found no newline after the last line
    decimal: str | None = None  # the decimal mark of a text table, if it has one
    rereadable: bool = True
    is_held: bool = False  # whether it is a pipe that has ended and is entirely in memory
    n_stored: int | None = None
    image_shape: tuple[int, ...] | None = None
    labels: pl.DataFrame | None = None  # of all rows, if they are not among its columns
    annotations: Mapping[str, str] = {}  # what each of those is
    n_totalled: int = 0  # see `Source`
    is_loaded: bool = False  # whether its matrix is in memory
    by_columns: bool = False  # whether `whole` reads slabs of columns as they are needed
    grid: Grid | None = None  # of a field
    loci: pl.DataFrame | None = None  # see `Source`
    copies: object = None  # keeps any temporary copy of its file alive
    row_coordinates: Any = None  # see `Source`

    @abstractmethod
    def parts(self, selection: Selection) -> Iterator[Part]: ...

    def head(self, na: Sequence[str]) -> tuple[Sequence[int], Part]:
        """Some columns and their first rows, from which to infer their roles."""
        return (), Part(np.empty((0, 0)), pl.DataFrame(), str)

    def whole(self, selection: Selection) -> Part | None:
        """All rows at once, if they are available without a pass."""
        return None

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        """A type that holds the values of these columns."""
        return np.dtype(np.float64)

    def n_stored_in(self, columns: Sequence[int]) -> int | None:
        """About how many entries these columns have, if they are sparse."""
        return self.n_stored

    def column_name(self, column: int) -> str:
        return default_name(column) if self.names is None else self.names[column]

    def counting_rows(self, first: int) -> Callable[[int], str]:
        return lambda row: f"{self.name}, row {first + row}"


def distinct_names(names: Iterable[str | None]) -> tuple[str, ...]:
    """Make names unique: an unnamed column is named by position, and a second `x` becomes `x_2`."""
    found: dict[str, int] = {}
    for column, given in enumerate(names):
        name = base = given or default_name(column)
        while name in found:
            found[base] += 1
            name = f"{base}_{found[base]}"
        found[name] = 1
    return tuple(found)


def take_columns(matrix: Array, columns: Sequence[int]) -> Array:
    """Select columns, without a copy if all of them are selected."""
    width = matrix.shape[1]
    if columns == range(width) or np.array_equal(columns, np.arange(width)):
        return matrix
    return matrix[:, list(columns)]


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def series_of(name: str, cells: Any) -> pl.Series:
    """Labels from a NumPy array or pandas column. What is neither a number nor a date is text."""
    array = np.asarray(cells)
    if array.dtype.kind in "iufb":
        return pl.Series(name, array, nan_to_null=True)
    if array.dtype.kind == "M":
        return pl.Series(name, array.astype("datetime64[us]"))
    if hasattr(cells, "cat"):  # convert each category once
        return series_of(name, cells.cat.categories).append(pl.Series([None]))[
            cells.cat.codes.to_numpy()
        ]
    pandas = sys.modules.get("pandas")
    is_missing = pandas.isna(array) if pandas else [cell is None for cell in array]
    texts = [None if absent else str(cell) for cell, absent in zip(array, is_missing, strict=True)]
    return pl.Series(name, texts, pl.String)


def frame_of(columns: Iterable[tuple[Any, Any]]) -> pl.DataFrame:
    series = [series_of(str(name), cells) for name, cells in columns]
    return pl.DataFrame(list(map(pl.Series.alias, series, distinct_names(s.name for s in series))))


def labelled(labels: pl.DataFrame, frame: pl.DataFrame) -> pl.DataFrame:
    """The labels followed by the columns of `frame`. On a name clash, the label is renamed."""
    free = distinct_names([*frame.columns, *labels.columns])[frame.width :]
    return pl.DataFrame([*map(pl.Series.alias, labels, free), *frame]) if free else frame
