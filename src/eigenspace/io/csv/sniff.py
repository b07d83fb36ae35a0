"""Reads the first lines of a text table, and detects its separator and layout."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from eigenspace.io.csv.cells import Spelling
from eigenspace.io.csv.layout import Layout, NoTableError, find_layout
from eigenspace.io.csv.records import (
    SPACES,
    decoded,
    single_spaced,
    split_records,
    uncommented,
)
from eigenspace.io.reader import listed
from eigenspace.io.streams import FIRST_WAIT, HEAD_BYTES, File
from eigenspace.parameters import argument
from eigenspace.sources.read_options import ReadOptions

_HEAD_LINES = 8  # the minimum, however long the lines are
_SEPARATORS = ["\t", ";", "|", ",", SPACES]  # those least likely to occur within cells come first
_SNIFFED_LINES = 30
_SEARCHED_LENGTH = 10_000  # of a line
_QUOTED = re.compile(r'"(?<![^,;|\s]")[^"]*(?:""[^"]*)*"')
_DECIMAL_COMMA = re.compile(r"(?<![^\s;|])[-+]?[0-9.]+,[0-9]*([eE][-+]?[0-9]*)?(?![^\s;|])")
_METADATA = re.compile(rb"(?:!.*\n|\n)*+")  # GEO metadata lines, any number of them
_ONE_COLUMN = re.compile(r"((?:[^,\n]*\n)++)(?:[-+]?[0-9]*(?:,[0-9]+)?\n)++")


class OnlyHeaderError(NoTableError):
    """The file has one line, without numbers."""


class Head(NamedTuple):
    content: bytes  # everything read, which may be more than was examined
    separator: str
    layout: Layout
    is_whole: bool = False  # whether the input ended within it


def read_head(chunks: Iterator[bytes], file: File, options: ReadOptions) -> Head:
    """Read enough lines to detect the layout. For a slow pipe, use those that have arrived."""
    content, started = b"", time.monotonic()
    for chunk in chunks:
        content += chunk
        if len(_sample(content, options)) < len(content):
            return _laid_out(content, file.name, options)
        if file.size is None and time.monotonic() - started >= FIRST_WAIT:
            with suppress(NoTableError):
                return _laid_out(content, file.name, options)
    return _laid_out(content, file.name, options)._replace(is_whole=True)


def assumptions(layout: Layout, options: ReadOptions, unit: str) -> Iterator[str]:
    """Notes for the user on what was assumed about the layout."""
    names, line = layout.names, layout.start
    if layout.skipped:
        yield f"passed over {_numbered(unit, layout.skipped)}, above the data"
    if layout.bare:
        yield f"passed over {_numbered(unit, layout.bare)}, where every cell is empty"
    if options.header is None and names is None:
        yield f"found no column names. If {unit} {line} holds them, pass {argument('header', line)}"
    elif options.header is None and names and re.fullmatch("[0-9.,]+", names[-1]):
        yield f"took {listed(names, 3)} for column names"
    elif options.header is None and names and layout.has_other_names:
        yield (
            f"took {listed(names, 3)} for column names. For another {unit}'s, pass "
            f"{argument('header')}"
        )


def _sample(content: bytes, options: ReadOptions) -> bytes:
    """The first lines, chosen independently of how the input was chunked."""
    end = _METADATA.match(content).end()  # type: ignore[union-attr]
    for _ in range(_HEAD_LINES + (options.header or 0)):
        if not (end := content.find(b"\n", end) + 1):
            return content
    return content[: content.find(b"\n", max(end - 1, HEAD_BYTES)) + 1 or len(content)]


def _laid_out(content: bytes, name: str, options: ReadOptions) -> Head:
    sample = _sample(content, options)
    text = decoded(sample, name, 1)
    if not text.strip():
        raise NoTableError(f"{name} is empty.")
    separator = options.separator
    try:
        separator = separator or _separator(text, options.decimal)
        if separator == SPACES:
            text = single_spaced(sample).decode()
        records, _ = split_records(uncommented(text, separator), separator, 1, strict=False)
        return Head(content, separator, find_layout(records, Spelling(options.na), options.header))
    except NoTableError:
        below = f" below {argument('header', options.header)}" * bool(options.header)
        raise (NoTableError if "\n" in text.strip() else OnlyHeaderError)(
            f"{name} has no rows of numbers{below}. If it should, pass its {argument('separator')} "
            f"(which was taken to be {separator!r}) or its {argument('encoding')} explicitly."
        ) from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}.") from None


def _separator(text: str, decimal: str | None) -> str:
    separator = _likeliest_separator(text)
    if separator != "," or decimal == "." or not (column := _ONE_COLUMN.fullmatch(text)):
        return separator
    if decimal is None:
        line = column[1].count("\n") + 1
        raise ValueError(
            f"line {line} could be one number or two. Pass {argument('decimal', ',')} if it is "
            f"one, and {argument('separator', ',')} if it is two"
        )
    return ";"


def _likeliest_separator(text: str) -> str:
    """Uses the last lines of `text`, which are the least likely to be titles."""
    # Ignore quoted text and padding.
    lines = [line for line in _QUOTED.sub("text", text).split("\n") if line.strip()]
    sample = "\n".join(line.strip(" ")[:_SEARCHED_LENGTH] for line in lines[-_SNIFFED_LINES:])
    if " " in sample:
        sample = re.sub(r" *([,;\t|]) *| +", lambda match: match[1] or " ", sample)
    rows = sample.split("\n")
    candidates = [mark for mark in _SEPARATORS if 2 * sum(mark in row for row in rows) >= len(rows)]
    if len(candidates) > 1 and "," not in _DECIMAL_COMMA.sub("", sample):
        candidates = [mark for mark in candidates if mark != ","]

    def regularity(mark: str) -> float:
        """The fraction of lines with the modal count. Spaces are penalized: cells contain them."""
        usual = Counter(row.count(mark) for row in rows if mark in row).most_common(1)[0][1]
        return usual / len(rows) - (0.5 if mark == SPACES else 0)

    return max(candidates, key=regularity, default=",")


def _numbered(unit: str, lines: Sequence[int]) -> str:
    if len(lines) > 3:
        return f"{len(lines)} {unit}s from {lines[0]} to {lines[-1]}"
    return f"{unit}{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
