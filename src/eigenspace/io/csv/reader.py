"""`TextReader`, the reader for delimited text files, including messy ones."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from eigenspace.io.csv.cells import (
    BLANK,
    NUMBER,
    WORD,
    CellError,
    Sample,
    Spelling,
    cells_in,
    sizes_of_counts,
)
from eigenspace.io.csv.footer import Footer
from eigenspace.io.csv.parser import Dialect, Parser, Rows
from eigenspace.io.csv.records import SPACES, padded_cells, single_spaced
from eigenspace.io.csv.sniff import Head, assumptions, read_head
from eigenspace.io.reader import PADDING, Part, Reader, Selection, Words, distinct_names
from eigenspace.io.streams import COMPRESSIONS, HEAD_BYTES, File, Pace, line_chunks
from eigenspace.parameters import argument
from eigenspace.sources.read_options import ReadOptions

_COMPRESSION_RATIO = 3


class TextReader(Reader):
    is_table = True

    def __init__(self, file: File, options: ReadOptions, pace: Pace, unit: str = "line"):
        self.name, self.rereadable = file.name, file.size is not None
        self._lenient = options.lenient
        read_lines = functools.partial(
            line_chunks, file, options.encoding, pace, self._note_open_end
        )
        chunks = read_lines()
        head = read_head(chunks, file, options)
        if self.rereadable:
            chunks.close()
        self.is_held, content = head.is_whole, [] if self.rereadable else [head.content]
        self._chunks = read_lines if self.rereadable else lambda: itertools.chain(content, chunks)
        layout = head.layout
        self.names = None if layout.names is None else distinct_names(layout.names)
        self.n_rows, self.n_columns = _estimated_rows(head, file), layout.width
        self.notes = [f"{self.name}: {note}." for note in assumptions(layout, options, unit)]
        self.signature = "\n".join(map(str.strip, layout.body[0].cells)).strip()
        self._lines = [record.line for record in layout.body]
        self._judge(head, options, unit)

    def parts(self, selection: Selection) -> Iterator[Part]:
        spelling, start = self._spelling._replace(na=selection.na), self._lines[0]
        chunks = _below(self._chunks(), start - 1)
        if self._dialect.separator == SPACES:
            chunks = map(single_spaced, chunks)
        if self.rereadable or not self._lenient:  # a monitor must respond to each piped line
            chunks = self._footer._replace(spelling=spelling).cut_off(chunks, self._note_footer)
        counts = {c: self._counts[c] for c in selection.numeric if c in self._counts}
        padding = [] if self._lenient else sorted(set(self.aside) - set(selection.numeric))
        text = sorted({*selection.labels, *padding})
        parser = Parser(self._dialect, spelling, counts, selection.numeric, text, start)
        for rows in parser.parse(chunks, ahead=self.rereadable):
            yield from self._up_to_filled_padding(rows, padding, selection.labels)

    def head(self, na: Sequence[str]) -> tuple[Sequence[int], Part]:
        width, sample = len(self.typeless), self._sample
        values = sample.values[:, self.typeless].ravel()
        hard = np.flatnonzero(np.isnan(values))
        cells = cells_in(sample.cells, self.n_columns, self.typeless).gather(hard)
        values[hard], words = self._spelling._replace(na=na).parse(cells)
        found = Words(*np.divmod(hard[words], width), cells.gather(words))
        rows = Rows(values.reshape(len(self._lines), -1), {}, self._lines, found)
        return self.typeless, self._part(rows, ())

    def _judge(self, head: Head, options: ReadOptions, unit: str) -> None:
        """Infer the column types and the number format from the first rows."""
        layout, spelling = head.layout, Spelling(options.na, options.decimal)
        sample = Sample.of(padded_cells(layout.body, layout.width), layout.width, spelling)
        self.aside = dict.fromkeys(_padding(sample, layout.names), PADDING)
        self.typeless = [column for column in range(layout.width) if column not in self.aside]
        names = [self.column_name(column) for column in range(layout.width)]
        required = self.typeless[-1] + 1
        dialect = Dialect(self.name, unit, head.separator, names, required, options.lenient)
        # The decimal mark is inferred from the whole table, whichever columns are selected.
        n_numbers, n_words = ((sample.classes == kind).sum(axis=0) for kind in (NUMBER, WORD))
        numeric = np.flatnonzero(n_numbers >= np.maximum(n_words, 1)).tolist()
        with suppress(CellError):  # the parser reports it, if the cell's column is selected
            numbers = cells_in(sample.cells, layout.width, numeric)
            spelling = spelling.informed(numbers, doubt_points=dialect.doubts_points)
        is_inferred = spelling.decimal != options.decimal
        self._counts = sizes_of_counts(sample, numeric) if is_inferred else {}
        self._sample, self._dialect, self._spelling = sample, dialect, spelling
        self._footer = Footer(head.separator, numeric, required, spelling)
        self.decimal = spelling.decimal

    def _note_open_end(self) -> None:
        self.ends_mid_line = True

    def _note_footer(self, n_lines: int) -> None:
        lines = f"{n_lines} {self._dialect.unit}{'s' * (n_lines > 1)}"
        if (note := f"{self.name}: passed over {lines} of text below the data.") not in self.notes:
            self.notes = [*self.notes, note]

    def _up_to_filled_padding(
        self, rows: Rows, padding: Sequence[int], labels: Sequence[int]
    ) -> Iterator[Part]:
        part, classes = self._part(rows, labels), self._spelling.classes
        filled = [
            (int(row), column)
            for column in padding
            if rows.text[column].null_count() < part.n_rows
            for row in np.flatnonzero(classes(rows.text[column]) != BLANK)[:1]
        ]
        row, column = min(filled, default=(part.n_rows, 0))
        if row:
            yield part.cut(slice(0, row))
        if filled:
            raise self._dialect.cell_error(
                rows.lines[row],
                column,
                f"{rows.text[column][row]!r} is in a column that has no name, and is mostly empty. "
                f"Correct the row, or pass {argument('include', str(column + 1))} if the column is "
                "data.",
            )

    def _part(self, rows: Rows, labels: Sequence[int]) -> Part:
        lines, place = rows.lines, self._dialect.place
        carried = [
            rows.text[c].str.strip_chars(" ").replace("", None).alias(self.column_name(c))
            for c in labels
        ]
        return Part(rows.values, pl.DataFrame(carried), lambda row: place(lines[row]), rows.words)


def _padding(sample: Sample, names: Sequence[str] | None) -> list[int]:
    """Columns without a name or values. Under a header, a few numbers there mean ragged rows."""
    blanks = (sample.classes == BLANK).mean(axis=0)
    if names is None:
        return list(range(int(np.flatnonzero(blanks < 1)[-1]) + 1, sample.width))
    has_words = (sample.classes == WORD).any(axis=0)
    return np.flatnonzero((np.array(names) == "") & (blanks > 0.5) & ~has_words).tolist()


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
