"""Parses chunks of lines into rows of numbers and labels.

Fast path: Polars parses a clean chunk directly into numbers. A chunk that it rejects or might
misread is first split into text cells, which is slower but keeps the line number of every cell.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.backend.arrays import Floats
from eigenspace.io.batching import up_to_fault
from eigenspace.io.csv.cells import BLANK, MISSING, CellError, Spelling, cells_in, checked_counts
from eigenspace.io.csv.records import (
    Record,
    decoded,
    padded_cells,
    split_records,
    split_regular,
)
from eigenspace.io.reader import NO_WORDS, Words

_WIDE = 2000  # columns; from this width Polars' per-column overhead dominates
_CHUNKS_AT_ONCE = 2  # Polars leaves cores idle at the start and the end of a chunk

Lines = NDArray[np.intp]


class Dialect(NamedTuple):
    name: str  # of the file
    unit: str  # the word for a line in messages: "line" or "row"
    separator: str
    names: Sequence[str]
    required: int  # the cells that a row must have. The rest is padding.
    lenient: bool  # whether malformed cells and lines count as missing values

    @property
    def doubts_points(self) -> bool:
        """With semicolons as separators, a point is as likely to be a thousands separator."""
        return self.separator == ";"

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    def cell_error(self, line: int, column: int, complaint: object) -> ValueError:
        return ValueError(f"{self.place(line)}, column {self.names[column]!r}: {complaint}")


class Rows(NamedTuple):
    values: Floats
    text: dict[int, pl.Series]
    lines: Lines | Sequence[int]
    words: Words = NO_WORDS


class Parser:
    """Parses consecutive chunks, learning the decimal mark and missing-value token on the way."""

    def __init__(
        self,
        dialect: Dialect,
        spelling: Spelling,
        counts: dict[int, float],
        numeric: Sequence[int],
        text: Sequence[int],
        line: int,
    ):
        self.dialect, self.spelling, self.line = dialect, spelling, line
        self._numeric, self._text = list(numeric), text
        self._is_both = not set(text).isdisjoint(numeric)  # weights also pass through as text
        self._width = len(dialect.names)
        self._counts = counts  # parsed as integers, so that any mark in them gets checked
        self._na_token: str | None = None
        self._unfinished = b""  # a record whose quote is still open

    def parse(self, chunks: Iterable[bytes], *, ahead: bool) -> Iterator[Rows]:
        """With `ahead`, start parsing the next chunks before yielding the current one.

        The first chunk is parsed alone, because it usually reveals the decimal mark.
        """
        started: deque[tuple[bytes, Future[Rows | None]]] = deque()
        with ThreadPoolExecutor(_CHUNKS_AT_ONCE) as pool:
            for i, chunk in enumerate(chunks):
                typed = pool.submit(self._typed, chunk, *self._number_format)
                started.append((chunk, typed))
                if not (ahead and i) or len(started) > _CHUNKS_AT_ONCE:
                    yield from self._finish(*started.popleft())
            while started:
                yield from self._finish(*started.popleft())
        if self._unfinished:
            raise ValueError(
                f"{self.dialect.place(self.line)} opens a quote that is never closed. "
                "See whether the file is cut off."
            )

    @property
    def _number_format(self) -> tuple[str | None, str | None, Iterable[int]]:
        return self.spelling.decimal, self._na_token, self._counts

    def _finish(self, chunk: bytes, typed: Future[Rows | None]) -> Iterator[Rows]:
        if (rows := typed.result()) and not self._unfinished:
            first, self.line = self.line, self.line + len(rows.lines)
            yield rows._replace(lines=range(first, self.line))
        else:
            lines = chunk.splitlines(keepends=True)
            yield from up_to_fault(lambda run: self._by_cells(b"".join(lines[run])), len(lines))

    def _by_cells(self, chunk: bytes) -> Rows:
        """The slow path. A failure leaves the parser at the same line."""
        chunk, unfinished = self._unfinished + chunk, b""
        if regular := split_regular(chunk, self.dialect.separator, self._width):
            cells, lines = regular[0], self.line + np.array(regular[1], dtype=np.intp)
        else:
            cells, lines, unfinished = self._split(chunk)
        rows = self._convert(cells, lines)
        self.line += chunk.count(b"\n") - unfinished.count(b"\n")
        self._unfinished = unfinished
        return rows

    def _convert(self, cells: pl.Series, lines: Lines) -> Rows:
        """Convert text cells in row-major order, dropping blank rows."""
        width, numeric = self._width, self._numeric
        starts = np.arange(len(lines)) * width
        numbers = cells_in(cells, width, numeric)
        try:
            self.spelling = self.spelling.informed(numbers, doubt_points=self.dialect.doubts_points)
            values, words = self.spelling.parse(numbers, strict=not self.dialect.lenient)
            values = values.reshape(len(lines), len(numeric))
            if self._counts:
                self._counts = checked_counts(self._counts, numeric, numbers, values)
        except CellError as error:
            row, column = divmod(error.index, len(numeric))
            raise self.dialect.cell_error(lines[row], numeric[column], error) from None
        missing = np.isnan(values)
        if missing.any():
            spelled = numbers.gather(np.flatnonzero(missing)[:1000])
            spelled = spelled.filter(self.spelling.classes(spelled) == MISSING)
            self._na_token = next(iter(spelled), self._na_token)
        found = NO_WORDS
        if len(words) and not self.dialect.lenient:
            found = Words(*np.divmod(words, len(numeric)), numbers.gather(words))
        if len(empty := np.flatnonzero(missing.all(axis=1))):
            classes = self.spelling.classes(
                cells.gather((starts[empty, None] + range(width)).ravel())
            )
            blank = empty[(classes.reshape(-1, width) == BLANK).all(axis=1)]
            kept = np.delete(np.arange(len(lines)), blank)
            values, starts, lines = values[kept], starts[kept], lines[kept]
            found = found._replace(rows=np.searchsorted(kept, found.rows))
        text = {column: cells.gather(starts + column) for column in self._text}
        return Rows(values, text, lines, found)

    def _typed(
        self, chunk: bytes, decimal: str | None, na_token: str | None, counts: Iterable[int]
    ) -> Rows | None:
        if self._width >= _WIDE:
            return None
        separator, has_quotes = self.dialect.separator, b'"' in chunk
        numeric = [str(column) for column in self._numeric]
        schema = dict.fromkeys(map(str, range(self._width)), pl.String)
        types = dict.fromkeys(numeric, pl.Float64) | dict.fromkeys(map(str, counts), pl.Int64)
        quote = '"' if has_quotes else None
        read = partial(pl.read_csv, chunk, has_header=False, separator=separator, quote_char=quote)
        try:
            frame = read(
                schema=schema | types,
                decimal_comma=decimal == ",",
                null_values=dict.fromkeys(numeric, na_token) if na_token else None,
            )
            written = read(schema=schema) if self._is_both else frame
        except pl.exceptions.PolarsError:
            return None
        n_rows, nulls = frame.height, np.array(frame.null_count().row(0))

        def count(character: str) -> int:
            return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord(character)))

        def outside_text(character: str) -> int:
            within = pl.col(pl.String).str.count_matches(character, literal=True).sum()
            return count(character) - int(frame.select(within).to_numpy().sum())

        if has_quotes and count("\n") != n_rows:
            return None  # a quoted cell contains a newline
        if nulls[-1] and outside_text(separator) != n_rows * (self._width - 1):
            return None  # Polars pads short rows
        if decimal != "." and b"." in chunk and outside_text("."):
            return None  # Polars always accepts a point as the decimal mark
        values = frame.select(numeric).to_numpy() if numeric else np.empty((n_rows, 0))
        values = values.astype(np.float64, copy=False)
        if nulls[self._numeric].all() and np.isnan(values).all(axis=1).any():
            return None  # perhaps a blank row
        text = {column: written.to_series(column) for column in self._text}
        return Rows(values, text, range(n_rows))

    def _split(self, chunk: bytes) -> tuple[pl.Series, Lines, bytes]:
        name = self.dialect.name
        text = decoded(chunk, name, self.line)
        try:
            records, unfinished = split_records(text, self.dialect.separator, self.line)
        except ValueError as error:
            raise ValueError(f"{name}: {error}.") from None
        records = list(map(self._even, records))
        lines = np.array([record.line for record in records], dtype=np.intp)
        return padded_cells(records, self._width), lines, unfinished.encode()

    def _even(self, record: Record) -> Record:
        (line, cells), required = record, self.dialect.required
        is_short = len(cells) < required
        if not "".join(cells if is_short else cells[self._width :]).strip(" \t,;"):
            return record
        if self.dialect.lenient:
            return Record(line, ["NA"] * required)
        fault = "ends before" if is_short else "goes on after"
        column = self.dialect.names[len(cells) if is_short else required - 1]
        raise ValueError(
            f"{self.dialect.place(line)} has {len(cells)} cells, not {required}: it {fault} "
            f"column {column!r}. Correct or remove it"
            + (", and see whether the file is cut off." if is_short else ".")
        )
