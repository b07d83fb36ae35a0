"""Tables in text, as people save them."""

import functools
import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress

import polars as pl

from eigenspace.data.files.cells import CellError, Sample, Spelling, cells_in
from eigenspace.data.files.head import Head, assumptions, read_head
from eigenspace.data.files.options import ReadOptions
from eigenspace.data.files.parser import Dialect, Parser, Rows
from eigenspace.data.files.pipes import Pace
from eigenspace.data.files.reader import EMPTY, PADDING, Part, Reader, Selection, distinct_names
from eigenspace.data.files.records import SPACES, padded_cells, single_spaced
from eigenspace.data.files.roles import Roles
from eigenspace.data.files.streams import COMPRESSIONS, HEAD_BYTES, File, line_chunks
from eigenspace.data.files.thousands import sizes_of_counts
from eigenspace.data.files.totals import refusing_totals

_COMPRESSION_RATIO = 3


class TextReader(Reader):
    def __init__(self, file: File, options: ReadOptions, pace: Pace, unit: str = "line"):
        self.name, self.rereadable = file.name, file.size is not None
        self._keeps_totals = options.keep_totals
        read_lines = functools.partial(line_chunks, file, options.encoding, pace)
        chunks = read_lines()
        head = read_head(chunks, file, options)
        if self.rereadable:
            chunks.close()
        unread = itertools.chain([] if self.rereadable else [head.content], chunks)
        self._chunks = read_lines if self.rereadable else lambda: unread
        layout = head.layout
        self.names = None if layout.names is None else distinct_names(layout.names)
        self.n_rows, self.n_columns = _estimated_rows(head, file), layout.width
        self.notes = [f"{self.name}: {note}." for note in assumptions(layout, options, unit)]
        self._judge(head, options, unit)
        if self.rereadable and len(head.content) > HEAD_BYTES:
            with closing(self._rows((), self._roles.open_questions)) as runs:
                self._roles.settle(rows.text for rows in runs)

    def parts(self, selection: Selection) -> Iterator[Part]:
        watched = list(filter(self._roles.may_be_misjudged, selection.guessed))
        naming = {c for c, why in self.aside.items() if why not in (EMPTY, PADDING)}
        naming = naming.union(selection.labels).difference(selection.numeric)
        runs = self._rows(selection.numeric, {*selection.labels, *watched, *naming})
        checked = self._refusing_numbers(runs, watched)
        if not self._keeps_totals:
            checked = refusing_totals(checked, naming, self._dialect)
        return (self._part(rows, selection.labels) for rows in checked if len(rows.lines))

    def _judge(self, head: Head, options: ReadOptions, unit: str) -> None:
        """What the first rows show of the columns, and of how numbers are written."""
        layout, spelling = head.layout, Spelling(options.na, options.decimal, options.lenient)
        sample = Sample.of(padded_cells(layout.body, layout.width), layout.width, spelling)
        roles = Roles(sample, layout.names, spelling)
        names = [self.column_name(column) for column in range(layout.width)]
        required = roles.filled[-1] + 1
        dialect = Dialect(self.name, unit, options.encoding, head.separator, names, required)
        # The decimal mark is the table's, whichever columns are chosen.
        with suppress(CellError):  # the parser tells of it, if the cell is in one of those
            numbers = cells_in(sample.cells, layout.width, roles.numeric)
            spelling = spelling.informed(numbers, doubt_points=dialect.doubts_points)
        is_inferred = spelling.decimal != options.decimal
        self._counts = sizes_of_counts(sample, roles.numeric) if is_inferred else {}
        self._roles, self._dialect, self._spelling = roles, dialect, spelling
        self.aside, self.integral, self.decimal = roles.aside, roles.integral, spelling.decimal
        self._start = layout.start

    def _rows(self, numeric: Sequence[int], text: set[int]) -> Generator[Rows, None, None]:
        chunks = _below(self._chunks(), self._start - 1)
        if self._dialect.separator == SPACES:
            chunks = map(single_spaced, chunks)
        counts = {column: self._counts[column] for column in numeric if column in self._counts}
        parser = Parser(self._dialect, self._spelling, counts, numeric, sorted(text), self._start)
        return (rows for rows in parser.parse(chunks, ahead=self.rereadable) if len(rows.lines))

    def _refusing_numbers(self, runs: Iterator[Rows], columns: Sequence[int]) -> Iterator[Rows]:
        """The rows, up to the first that has a measurement in a column that was set aside."""
        for rows in runs:
            found = ((self._roles.contradiction(c, rows.text[c]), c) for c in columns)
            for row, column in sorted((row, c) for row, c in found if row is not None)[:1]:
                yield rows.cut(slice(0, row))
                raise self._dialect.cell_error(
                    rows.lines[row],
                    column,
                    f"{rows.text[column][row]!r} is in a column that its first rows showed to be "
                    f"{self.aside[column]}. Name the column in --columns, --label or --exclude.",
                )
            yield rows

    def _part(self, rows: Rows, labels: Sequence[int]) -> Part:
        lines, place = rows.lines, self._dialect.place
        carried = [
            rows.text[c].str.strip_chars(" ").replace("", None).alias(self.column_name(c))
            for c in labels
        ]
        return Part(rows.values, pl.DataFrame(carried), lambda row: place(lines[row]))


def _below(chunks: Iterator[bytes], n_lines: int) -> Iterator[bytes]:
    for chunk in chunks:
        if n_lines:
            *passed, chunk = chunk.split(b"\n", n_lines)
            n_lines -= len(passed)
        if chunk:
            yield chunk


def _estimated_rows(head: Head, file: File) -> int:
    lines = head.content.count(b"\n") - head.layout.start + 1
    if file.size is None or len(head.content) <= HEAD_BYTES:
        return lines
    is_packed = file.name.lower().endswith(tuple(COMPRESSIONS))
    size = file.size * (_COMPRESSION_RATIO if is_packed else 1)
    return max(lines, lines * size // len(head.content))
