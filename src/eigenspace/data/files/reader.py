"""What every file format offers: columns to choose from, and their rows in parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from eigenspace.data.files.options import name_by_place
from eigenspace.linalg.arrays import Array
from eigenspace.linalg.tiles import rows_of

PART_CELLS = 1 << 20
TEXT, EMPTY, PADDING = "text", "empty", "padding"  # padding has neither a name nor values


class Selection(NamedTuple):
    """Columns of one file, by place."""

    numeric: Sequence[int]
    labels: Sequence[int] = ()
    guessed: Sequence[int] = ()  # set aside on the evidence of the first rows alone


class Part(NamedTuple):
    values: Array  # NaN where a value is missing
    labels: pl.DataFrame  # may be empty if no labels were selected
    place: Callable[[int], str]  # of a row, as the user would look for it

    def cut(self, rows: slice) -> "Part":
        values, labels = rows_of(self.values, rows), self.labels[rows]
        return Part(values, labels, lambda row: self.place(rows.start + row))


class Reader(ABC):
    name: str
    n_rows: int  # may be an estimate
    n_columns: int
    names: tuple[str, ...] | None = None
    aside: Mapping[int, str] = {}  # the columns that are no measurements, and why
    notes: Sequence[str] = ()  # what was assumed, or passed over
    integral: Container[int] = ()  # the columns whose first rows hold only whole numbers
    decimal: str | None = None  # the mark, in a table of text that shows one
    rereadable: bool = True
    n_stored: int | None = None
    image_shape: tuple[int, ...] | None = None

    @abstractmethod
    def parts(self, selection: Selection) -> Iterator[Part]: ...

    def whole(self, selection: Selection) -> Part | None:
        """All rows at once, if they need no reading."""
        return None

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        """A type that holds the values of these columns."""
        return np.dtype(np.float64)

    def column_name(self, column: int) -> str:
        return name_by_place(column) if self.names is None else self.names[column]

    def counting_rows(self, first: int) -> Callable[[int], str]:
        return lambda row: f"{self.name}, row {first + row}"


def distinct_names(names: Iterable[str | None]) -> tuple[str, ...]:
    """A column without a name goes by its place, and the second `x` is `x_2`."""
    found: dict[str, int] = {}
    for column, given in enumerate(names):
        name = base = given or name_by_place(column)
        while name in found:
            found[base] += 1
            name = f"{base}_{found[base]}"
        found[name] = 1
    return tuple(found)


def take_columns(matrix: Array, columns: Sequence[int]) -> Array:
    """Without a copy, if they are all of them."""
    width = matrix.shape[1]
    if columns == range(width) or np.array_equal(columns, np.arange(width)):
        return matrix
    return matrix[:, list(columns)]


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def labelled(labels: pl.DataFrame, frame: pl.DataFrame) -> pl.DataFrame:
    """The labels, then the columns of `frame`, which keep their names."""
    free = distinct_names([*frame.columns, *labels.columns])[frame.width :]
    return pl.DataFrame([*map(pl.Series.alias, labels, free), *frame]) if free else frame
