"""Splits lines of text into records of cells."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from eigenspace.io.streams import not_in_encoding

SPACES = " "  # as a separator, any run of spaces and tabs


class Record(NamedTuple):
    line: int
    cells: list[str]


def padded_cells(records: Sequence[Record], width: int) -> pl.Series:
    """The cells of the records in row-major order, truncated or padded to `width`."""
    rows = (r.cells if len(r.cells) == width else (r.cells + [""] * width)[:width] for r in records)
    return pl.Series(list(itertools.chain.from_iterable(rows)), dtype=pl.String)


def single_spaced(chunk: bytes) -> bytes:
    return b"\n".join([b" ".join(line.split()) for line in chunk.split(b"\n")])


def uncommented(text: str, separator: str) -> str:
    """Uncomment a header as NumPy writes it. `# of rooms` before a separator stays a name."""
    comments = "".join(itertools.takewhile(lambda line: line[:1] == "#", io.StringIO(text)))
    one_word = rf"(?=[^\s{re.escape(separator)}]+ *({re.escape(separator)}|$))"
    return re.sub(f"(?m)^# +{one_word}", "", comments) + text[len(comments) :]


def decoded(chunk: bytes, name: str, first_line: int) -> str:
    try:
        return chunk.decode()
    except UnicodeDecodeError as error:
        line = first_line + chunk.count(b"\n", 0, error.start)
        raise not_in_encoding(f"{name}, line {line}") from None


def split_records(
    text: str, separator: str, first_line: int, *, strict: bool = True
) -> tuple[list[Record], str]:
    """The complete records, and the text of a final record whose quote is still open."""
    if '"' in text and separator != SPACES:
        ends = f"{re.escape(separator)}\n"
        text = re.sub(f'"(?<=[^"{ends}]") +(?=[{ends}])', '"', text)  # spaces after a quoted cell
    lines = [f"{line}\n" for line in text.split("\n")[:-1]]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    records, done = [], 0
    try:
        for cells in reader:
            records.append(Record(first_line + done, cells))
            done = reader.line_num
    except csv.Error as error:
        if "end of data" not in str(error):
            raise ValueError(
                f"line {first_line + done} has a quote that is not closed where its cell ends, or "
                f"a cell of over {csv.field_size_limit():,} characters"
            ) from None
    return records, "".join(lines[done:])


def split_regular(chunk: bytes, separator: str, width: int) -> tuple[pl.Series, list[int]] | None:
    """All cells and the indices of their lines, if each line is empty or has `width` cells.

    The cells are read as a single column, which is fast at any width.
    """
    mark, lines = separator.encode(), chunk.split(b"\n")
    indices = [index for index, line in enumerate(lines) if line]
    if any(line and line.count(mark) != width - 1 for line in lines) or mark + b' "' in chunk:
        return None
    try:
        cells = pl.read_csv(
            mark.join([*filter(None, lines), b""]),
            has_header=False,
            separator="\n",
            eol_char=separator,
            schema={"cell": pl.String},
        ).to_series()
    except pl.exceptions.PolarsError:
        return None
    return (cells, indices) if len(cells) == len(indices) * width else None
