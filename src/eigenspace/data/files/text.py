"""Tables in text, as people save them."""

import itertools
import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress

import numpy as np
import polars as pl

from eigenspace.data.files.cells import BLANK, NUMBER, WORD, CellError, Spelling, rough_numbers
from eigenspace.data.files.ids import COUNTER, identifies_rows
from eigenspace.data.files.layout import (
    Layout,
    NoTableError,
    find_layout,
    non_numeric,
    padded_cells,
)
from eigenspace.data.files.options import ReadOptions
from eigenspace.data.files.parser import Dialect, Parser, Rows
from eigenspace.data.files.pipes import FIRST_WAIT, Pace
from eigenspace.data.files.reader import (
    EMPTY,
    PADDING,
    TEXT,
    Part,
    Reader,
    Selection,
    distinct_names,
    listed,
)
from eigenspace.data.files.records import (
    SPACES,
    decoded,
    find_separator,
    single_spaced,
    split_records,
    uncommented,
)
from eigenspace.data.files.streams import (
    COMPRESSIONS,
    HEAD_BYTES,
    File,
    line_chunks,
)
from eigenspace.data.files.totals import TotalsCheck

_HEAD_LINES = 8  # at least, however wide
_COMPRESSION_RATIO = 3
_PROBED_CELLS = 256
_DIGIT_FIRST = "^[^A-Za-z]*[0-9]"
_ONE_COLUMN = re.compile(r"((?:[^,\n]*\n)++)(?:[-+]?[0-9]*(?:,[0-9]+)?\n)++")


class OnlyHeaderError(NoTableError):
    """The file has one line, without numbers."""


class TextReader(Reader):
    def __init__(self, file: File, options: ReadOptions, pace: Pace, unit: str = "line"):
        self._pace = pace
        self.name, self.rereadable = file.name, file.size is not None
        self._file, self._options, self._unit = file, options, unit
        chunks = self._chunks()
        head, layout, separator = self._read_head(chunks)
        self._unread: Iterator[bytes] = iter(())
        if self.rereadable:
            chunks.close()
        else:
            self._unread = itertools.chain([head], chunks)
        self._start, self.n_columns = layout.start, layout.width
        self.names = None if layout.names is None else distinct_names(layout.names)
        self._describe(layout, separator)
        self.n_rows = self._estimate_rows(head)
        self.notes = [f"{self.name}: {note}." for note in self._assumptions(layout)]
        if self.rereadable and len(head) > HEAD_BYTES:
            self._look_further()

    def parts(self, selection: Selection) -> Iterator[Part]:
        watched = [c for c in selection.guessed if c in self._unsure or self.aside[c] == TEXT]
        naming = {c for c, why in self.aside.items() if why not in (EMPTY, PADDING)}
        naming = naming.union(selection.labels).difference(selection.numeric)
        totals = TotalsCheck(naming)
        for rows in self._rows(selection.numeric, {*selection.labels, *watched, *naming}):
            for column in watched:
                self._require_no_numbers(column, rows)
            totals.add(rows)
            labels = [_label(rows.text[c], self.column_name(c)) for c in selection.labels]
            yield Part(rows.values, pl.DataFrame(labels), self._placer(rows.lines))
        if not self._options.keep_totals and (line := totals.line()):
            raise ValueError(
                f"{self._dialect.place(line)} is a row of totals, which would swamp the data. "
                "Remove it, or pass --keep-totals if it is data."
            )

    def _assumptions(self, layout: Layout) -> Iterator[str]:
        unit, names = self._unit, layout.names
        if layout.skipped:
            yield f"passed over {_numbered(unit, layout.skipped)}, above the data"
        if layout.bare:
            yield f"passed over {_numbered(unit, layout.bare)}, where every cell is empty"
        if self._options.header is None and names is None:
            line = layout.start
            yield f"found no column names. If {unit} {line} holds them, pass --header {line}"
        elif self._options.header is None and names and _is_numeral(names[-1]):
            yield f"took {listed(names, 3)} for column names"

    def _chunks(self) -> Generator[bytes, None, None]:
        return line_chunks(self._file, self._options.encoding, self._pace)

    def _read_head(self, chunks: Iterator[bytes]) -> tuple[bytes, Layout, str]:
        """Enough lines to lay the table out. A slow pipe is judged by those that it has sent."""
        head, started = b"", time.monotonic()
        for chunk in chunks:
            head += chunk
            enough = len(head) > HEAD_BYTES and len(_sample(head, self._options)) < len(head)
            if enough:
                break
            if not self.rereadable and time.monotonic() - started >= FIRST_WAIT:
                with suppress(NoTableError):
                    return head, *self._lay_out(head)
        return head, *self._lay_out(head)

    def _lay_out(self, head: bytes) -> tuple[Layout, str]:
        options = self._options
        sample = _sample(head, options)
        text = decoded(sample, self.name, 1)
        if not text.strip():
            raise NoTableError(f"{self.name} is empty.")
        separator = options.separator or self._find_separator(text)
        if separator == SPACES:
            text = single_spaced(sample).decode()
        text = uncommented(text, separator)
        try:
            records, _ = split_records(text, separator, 1, strict=False)
            return find_layout(records, Spelling(options.na), options.header), separator
        except NoTableError:
            raise (NoTableError if "\n" in text.strip() else OnlyHeaderError)(
                f"{self.name} has no rows of numbers. If it should, name its separator with "
                f"--separator, which was taken to be {separator!r}, or its encoding with "
                "--encoding."
            ) from None
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}.") from None

    def _find_separator(self, text: str) -> str:
        separator, decimal = find_separator(text), self._options.decimal
        if separator != "," or decimal == "." or not (column := _ONE_COLUMN.fullmatch(text)):
            return separator
        if decimal is None:
            line = column[1].count("\n") + 1
            raise ValueError(
                f"{self.name}, line {line} could be one number or two. Pass --decimal , if it is "
                "one, and --separator , if it is two."
            )
        return ";"

    def _describe(self, layout: Layout, separator: str) -> None:
        """Judge the columns by the first rows."""
        width, spelling = layout.width, Spelling(self._options.na, self._options.decimal)
        cells = padded_cells(layout.body, width)
        classes = spelling.classes(cells).reshape(-1, width)
        aside = non_numeric(cells, classes, layout.names)
        required = max(c for c in range(width) if aside.get(c) != PADDING) + 1
        names = [self.column_name(column) for column in range(width)]
        self._dialect = Dialect(self.name, self._unit, separator, names, required)
        numeric = [column for column in range(width) if column not in aside]
        self._unsure = {
            column
            for column, reason in aside.items()
            if reason != TEXT or cells.gather_every(width, column).n_unique() <= 2
        }
        # The decimal mark is the table's, whichever columns are chosen.
        with suppress(CellError):  # the parser tells of it, if the cell is in one of those
            numbers = cells.filter(np.tile(np.isin(np.arange(width), numeric), len(classes)))
            spelling = spelling.informed(numbers, doubt_points=self._dialect.doubts_points)
        plain = rough_numbers(cells).reshape(-1, width)
        whole = ((plain == np.rint(plain)) | (classes != NUMBER)).all(axis=0)
        first = min(c for c in range(width) if aside.get(c) != PADDING)
        for column in (column for column in numeric if whole[column]):
            name, others = layout.names[column] if layout.names else None, len(numeric) - 1
            values = plain[:, column]
            if reason := identifies_rows(name, values, first=column == first, others=others):
                aside[column] = reason
                self._unsure |= {column} if reason == COUNTER else set()
        self.aside, self._spelling, self.decimal = aside, spelling, spelling.decimal
        self.integral = set(np.flatnonzero(whole).tolist())

    def _look_further(self) -> None:
        """Columns that start out empty, or counting, may hold measurements further down."""
        aside = dict(self.aside)
        unsure = {column for column in self._unsure if aside[column] in (EMPTY, COUNTER)}
        self._unsure -= unsure
        with closing(self._rows((), unsure.copy())) as runs:
            while unsure and (rows := next(runs, None)):
                for column in unsure.copy():
                    if self._first_measurement(column, rows) is not None:
                        del aside[column]
                        unsure.remove(column)
                    elif (self._spelling.classes(rows.text[column]) == WORD).any():
                        aside[column] = TEXT
                        unsure.remove(column)
        self.aside = aside

    def _first_measurement(self, column: int, rows: Rows) -> int | None:
        """The row that shows a column to have been set aside wrongly."""
        cells, reason = rows.text[column], self.aside[column]
        if reason == TEXT and not cells.str.contains(_DIGIT_FIRST).any():
            return None
        classes = self._spelling.classes(cells)
        telling = classes == NUMBER
        if reason == COUNTER:
            telling &= cells.str.contains("[.,][0-9]*[1-9]").fill_null(False).to_numpy()
        elif reason == PADDING:
            telling = classes != BLANK
        elif cells.filter(classes == WORD).n_unique() > 2:
            return None
        return int(telling.argmax()) if telling.any() else None

    def _turn_to_numbers(self, cells: pl.Series) -> int | None:
        """A row with a number, if a run of a column of text has come to hold little else."""
        step = len(cells) // _PROBED_CELLS + 1
        probe = cells.gather_every(step)
        if not probe.str.contains(_DIGIT_FIRST).any():
            return None
        classes = self._spelling.classes(probe)
        numbers = classes == NUMBER
        turned = probe.filter(numbers).n_unique() > max(2, 2 * int((classes == WORD).sum()))
        return step * int(numbers.argmax()) if turned else None

    def _require_no_numbers(self, column: int, rows: Rows) -> None:
        if column in self._unsure:
            row = self._first_measurement(column, rows)
        else:
            row = self._turn_to_numbers(rows.text[column])
        if row is not None:
            raise self._dialect.cell_error(
                rows.lines[row],
                column,
                f"{rows.text[column][row]!r} is in a column that its first rows showed to be "
                f"{self.aside[column]}. Name the column in --columns, --label or --exclude.",
            )

    def _rows(self, numeric: Sequence[int], text: set[int]) -> Generator[Rows, None, None]:
        parser = Parser(self._dialect, self._spelling, numeric, sorted(text), self._start)
        chunks = self._data_chunks()
        if self._dialect.separator == SPACES:
            chunks = map(single_spaced, chunks)
        return (rows for rows in parser.parse(chunks, ahead=self.rereadable) if len(rows.lines))

    def _data_chunks(self) -> Iterator[bytes]:
        chunks = self._unread
        if self.rereadable:
            chunks = self._chunks()
        above = self._start - 1
        for chunk in chunks:
            if above:
                *passed, chunk = chunk.split(b"\n", above)
                above -= len(passed)
            if chunk:
                yield chunk

    def _placer(self, lines: Sequence[int] | np.ndarray) -> Callable[[int], str]:
        return lambda row: self._dialect.place(lines[row])

    def _estimate_rows(self, head: bytes) -> int:
        lines = head.count(b"\n") - self._start + 1
        if self._file.size is None or len(head) <= HEAD_BYTES:
            return lines
        packed = self.name.lower().endswith(tuple(COMPRESSIONS))
        size = self._file.size * (_COMPRESSION_RATIO if packed else 1)
        return max(lines, lines * size // len(head))


def _sample(head: bytes, options: ReadOptions) -> bytes:
    """The same first lines, however they arrived."""
    end = 0
    for _ in range(_HEAD_LINES + (options.header or 0)):
        if not (end := head.find(b"\n", end) + 1):
            return head
    return head[: head.find(b"\n", max(end - 1, HEAD_BYTES)) + 1 or len(head)]


def _is_numeral(name: str) -> bool:
    return name.replace(".", "").replace(",", "").isdecimal()


def _label(cells: pl.Series, name: str) -> pl.Series:
    return cells.str.strip_chars(" ").replace("", None).alias(name)


def _numbered(unit: str, lines: Sequence[int]) -> str:
    if len(lines) > 3:
        return f"{len(lines)} {unit}s from {lines[0]} to {lines[-1]}"
    return f"{unit}{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
