"""`Keyed`: a block of rows with the key, and perhaps the time, of each."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eigenspace.backend.arrays import Floats, first_true
from eigenspace.backend.tiles import TILE_CELLS, runs
from eigenspace.sources.source import Block

Key = str | int
Indices = NDArray[np.intp]
ONLY_KEY = ""  # of rows that are not grouped
_TRUTH_VALUES = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}
_PADDING = 1.25  # the most by which a stack's largest group exceeds its smallest


def key_of(value: Any) -> Key:
    """Whole numbers stay numbers, also if they come as floats. Anything else becomes text.

    Text is spelled as the value would be: pandas writes 7 as "7.0" in a column that has a gap.
    """
    if isinstance(value, str):
        if value.endswith(".0") and re.fullmatch(r"-?(0|[1-9]\d*)\.0", value):
            return int(value[:-2])
        return _TRUTH_VALUES.get(value, str(value))
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return int(value) if is_number and math.isfinite(value) and value == int(value) else str(value)


class Keyed(NamedTuple):
    block: Block  # dense, and on the host
    keys: list[Key]  # distinct, also as text
    codes: Indices  # for each row, the index of its key, or −1 if it has none
    times: Floats | None = None

    @classmethod
    def of(cls, block: Block, keys: Any, times: Any = None) -> "Keyed":
        """`keys` and `times` are Arrow arrays, or None."""
        seconds = None if times is None else _seconds(times)
        if keys is None:
            return cls(block, [ONLY_KEY], np.zeros(len(block.values), np.intp), seconds)
        if pa.types.is_dictionary(keys.type):
            keys = keys.dictionary_decode()
        if pa.types.is_null(keys.type):
            return cls(block, [], np.full(len(keys), -1), seconds)
        encoded = keys.dictionary_encode()
        codes = encoded.indices.fill_null(-1).to_numpy().astype(np.intp)
        values = encoded.dictionary.to_pylist()
        if not pa.types.is_integer(keys.type):
            values, places = _distinct_keys(values)
            codes = places[codes]
        return cls(block, values, codes, seconds)

    def where(self, kept: NDArray[np.bool_]) -> "Keyed":
        """Some of the rows. They no longer know their places in the source."""
        if kept.all():
            return self
        values, weights = self.block[:2]
        block = Block(values[kept], None if weights is None else weights[kept], 0, self.block.names)
        return Keyed(block, self.keys, self.codes[kept], _some(self.times, kept))

    @property
    def is_placed(self) -> NDArray[np.bool_]:
        """Whether each row has a key, and a time if it needs one."""
        return (self.codes >= 0) & (True if self.times is None else np.isfinite(self.times))

    @property
    def has_missing(self) -> NDArray[np.bool_]:
        return np.asarray(np.isnan(self.block.values).any(axis=1))

    def placed(self) -> "Keyed":
        """With the code −1 also for a row that lacks its time."""
        return self._replace(codes=np.where(self.is_placed, self.codes, -1))

    def require_placed(self) -> None:
        if (row := first_true(~self.is_placed)) is not None:
            what = "key" if self.codes[row] < 0 else "time"
            raise ValueError(
                f"Row {self.block.start + row} (counting from 0) has no {what}. Give it one, or "
                "leave it out."
            )


class Order(NamedTuple):
    """The rows sorted by their codes. Within a group they keep their order."""

    rows: Indices
    starts: Indices  # in `rows`, for each code
    counts: Indices

    @classmethod
    def of(cls, codes: Indices, n_codes: int) -> "Order":
        """Rows of the code −1 are left out."""
        shifted = (codes + 1).astype(np.uint16 if n_codes < 65_535 else np.intp)  # sorts by radix
        counts = np.bincount(shifted, minlength=n_codes + 1)
        rows = np.argsort(shifted, kind="stable")[counts[0] :]
        return cls(rows, np.cumsum(counts[1:]) - counts[1:], counts[1:])

    @property
    def codes(self) -> Indices:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def ranks(self) -> Indices:
        """For each sorted row, how many of its group come before it."""
        return np.arange(len(self.rows)) - np.repeat(self.starts, self.counts)

    def of_code(self, code: int) -> Indices:
        return self.rows[self.starts[code] :][: self.counts[code]]

    def stacks(self, width: int) -> Iterator[tuple[Indices, Indices]]:
        """Groups of like size: their codes, and a matrix of their rows, which pads with the last.

        One batched product then serves a whole stack, and fits in the cache.
        """
        by_size = np.argsort(self.counts, kind="stable")
        sizes = self.counts[by_size]
        start = int(np.searchsorted(sizes, 1))
        while start < len(sizes):
            stop = int(np.searchsorted(sizes, sizes[start] * _PADDING, "right"))
            height = int(sizes[stop - 1])
            for run in runs(stop - start, max(1, TILE_CELLS // (width * max(height, width)))):
                codes = by_size[start:stop][run]
                ranks = np.minimum(np.arange(height), self.counts[codes, None] - 1)
                yield codes, self.rows[self.starts[codes, None] + ranks]
            start = stop


def as_arrow(column: Any, name: str) -> Any:
    """One value for each row as an Arrow array, with null for a missing one."""
    if hasattr(column, "to_arrow"):
        column = column.to_arrow()
    elif not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            is_pandas = hasattr(column, "iloc") or isinstance(column, list)
            column = pa.array(column if is_pandas else np.asarray(column), from_pandas=True)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise ValueError(f"{name} must be one column of one type: {error}.") from None
    if column.type.num_fields:
        raise ValueError(f"{name} must be one column. Join several into one text first.")
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _distinct_keys(values: list[Any]) -> tuple[list[Key], Indices]:
    """Their keys, and the index among those of each value and then of none. NaN has no key."""
    found: dict[str, tuple[int, Key]] = {}
    places = np.full(len(values) + 1, -1, np.intp)
    for i, value in enumerate(values):
        if not (isinstance(value, float) and math.isnan(value)):
            key = key_of(value)
            places[i] = found.setdefault(str(key), (len(found), key))[0]
    return [key for _, key in found.values()], places


def _seconds(times: Any) -> Floats:
    """Dates as seconds since 1970, and numbers as they are. Text that is neither is NaN."""
    import polars as pl

    series = pl.Series(times)
    if series.dtype == pl.String:
        numbers = series.cast(pl.Float64, strict=False)
        iso = series.str.replace(" ", "T").str.replace("Z$", "+00:00")
        for form in (
            "%Y-%m-%dT%H:%M:%S%.f%:z",
            "%Y-%m-%dT%H:%M:%S%.f",
            "%Y-%m-%dT%H:%M",
            "%Y-%m-%d",
        ):
            numbers = numbers.fill_null(iso.str.to_datetime(form, strict=False).dt.epoch() / 1e6)
        series = numbers
    elif series.dtype.is_temporal():
        series = series.cast(pl.Datetime("us")).dt.epoch() / 1e6
    return series.cast(pl.Float64).to_numpy()


def _some(values: Floats | None, kept: NDArray[np.bool_]) -> Floats | None:
    return None if values is None else values[kept]
