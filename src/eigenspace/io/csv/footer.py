"""Detects and removes the footer of a text table: its source, a copyright, footnotes."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from eigenspace.io.csv.cells import BLANK, WORD, Spelling
from eigenspace.io.csv.records import split_records

_MOST_LINES = 100
_PLAIN_END = re.compile(r"[-+0-9.,eE]*[0-9],[-+0-9.,eE]*[0-9]")
_REMARK = re.compile(r"\s*([*!©†‡]|#\W|#[^\W\d]|\(\w\)|\[\w\]|[^:]*[^\W\d]\s?:(\s|$))")


class Footer(NamedTuple):
    separator: str
    numeric: Sequence[int]  # the columns that hold numbers
    width: int
    spelling: Spelling

    def cut_off(self, chunks: Iterator[bytes], tell: Callable[[int], None]) -> Iterator[bytes]:
        """The chunks without the footer. `tell` is called with the footer's line count."""
        held = b""
        for chunk in chunks:
            chunk = held + chunk
            start = self._start(chunk)
            held = chunk[start:]
            if start:
                yield chunk[:start] if held else chunk
        if lines := [line for line in held.split(b"\n") if line.strip(b" \t,;")]:
            tell(len(lines))

    def _start(self, chunk: bytes) -> int:
        """The offset of the footer, including the blank lines before it."""
        start = len(chunk)
        for begin, line in itertools.islice(_lines_backwards(chunk), _MOST_LINES):
            kind = self._kind(line)
            if kind == "row":
                break
            if kind != "unclear":
                start = begin
        return len(chunk) if chunk.count(b'"', start) % 2 else start  # inside a quoted cell

    def _kind(self, line: bytes) -> str:
        """Classify a line. A lone label is "unclear": a note only after a note or a blank line."""
        text = line.decode(errors="replace")
        records, _ = split_records(f"{text}\n", self.separator, 1, strict=False)
        cells = records[0].cells if records else []
        if _PLAIN_END.fullmatch(",".join(cells[-2:])) and len(cells) >= self.width > 3:
            return "row"  # fast path for the common case
        classes = self.spelling.classes(pl.Series(cells, dtype=pl.String))
        if not len(filled := np.flatnonzero(classes != BLANK)):
            return "blank"
        inside = classes[[column for column in self.numeric if column < len(cells)]]
        n_values = np.count_nonzero((inside != BLANK) & (inside != WORD))
        first, is_short = cells[filled[0]], len(cells) < self.width
        if classes[filled[0]] != WORD:
            return "row"
        is_remark = _REMARK.match(first) or (len(first.split()) > 4 and not n_values)
        if is_remark and (is_short or 2 * n_values < len(self.numeric)):
            return "note"
        if n_values:
            return "row"
        if is_short or (len(filled) == 1 and filled[0] in self.numeric and self.width > 1):
            return "note"
        return "unclear" if len(filled) == 1 else "row"


def _lines_backwards(chunk: bytes) -> Iterator[tuple[int, bytes]]:
    end = len(chunk) - 1
    while end >= 0:
        begin = chunk.rfind(b"\n", 0, end) + 1
        yield begin, chunk[begin:end]
        end = begin - 1
