"""Writes result rows to text, Parquet or `.npy`, one batch at a time."""

import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from eigenspace.backend.arrays import Array
from eigenspace.io.atomic import atomic_write
from eigenspace.io.reader import labelled
from eigenspace.io.streams import COMPRESSIONS, extension
from eigenspace.parameters import argument, invalid, parameter
from eigenspace.sources.read_options import CONTROLS

Result = tuple[pl.DataFrame, Array]  # the labels of some rows, and their values

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
_JSON = (".jsonl", ".ndjson")
_BINARY = (".parquet", ".npy")
_VECTOR_TYPES = ("float16", "float32", "float64")
_PLAIN_NUMBER = r"^[-+]?[0-9]*[.,]?[0-9]*([eE][-+]?[0-9]+)?$"


def table_format(path: Path | None, vector: str | None = None) -> str:
    """The extension that decides how a table is written."""
    kind = "" if path is None else extension(path)
    if vector not in (None, *_VECTOR_TYPES):
        raise invalid("vector", vector, "one of " + ", ".join(_VECTOR_TYPES))
    if vector and kind != ".parquet":
        raise ValueError(
            f"{parameter('vector')} needs scores in a file whose name ends in .parquet."
        )
    if (
        path is not None
        and kind not in (*_SEPARATORS, *_JSON)
        and path.suffix.lower() not in _BINARY
    ):
        raise ValueError(
            f"Cannot write {path}: its name must end in .csv, .tsv, .csv.gz, .jsonl, .parquet or "
            ".npy."
        )
    return kind


def write_table(
    path: Path | None,
    names: Sequence[str],
    results: Iterable[Result],
    vector: str | None = None,
    *,
    as_json: bool = False,
) -> None:
    """Write in the format that the extension names, or to standard output as CSV or `as_json`.

    With `vector`, the values of a row are one list of that type.
    """
    kind = table_format(path, vector)
    write: Callable[[BinaryIO, Iterable[pl.DataFrame]], None] = _write_json
    if not (kind in _JSON or (as_json and path is None)):
        write = functools.partial(
            _write_text, separator=_SEPARATORS.get(kind, ""), shown=path is None
        )
    if path is None:
        write(sys.stdout.buffer, _frames(names, results))
        return
    compression = COMPRESSIONS.get(path.suffix.lower())
    with atomic_write(path) as file:
        if kind == ".npy":
            _write_npy(file, results)
        elif kind == ".parquet":
            _write_parquet(file, _vectors(results, vector) if vector else _frames(names, results))
        elif compression is None:
            write(file, _frames(names, results))
        else:
            with compression.open(file, "wb") as packed:
                write(packed, _frames(names, results))


def _frames(names: Sequence[str], results: Iterable[Result]) -> Iterator[pl.DataFrame]:
    for labels, values in results:
        yield labelled(labels, pl.DataFrame(values, schema=names, orient="row", nan_to_null=True))


def _vectors(results: Iterable[Result], dtype: str) -> Iterator[pl.DataFrame]:
    """A row without scores is a null vector."""
    for labels, values in results:
        if (largest := np.fmax.reduce(abs(values), axis=None)) > np.finfo(dtype).max:
            raise ValueError(
                f"A score of {largest:g} is too large for {argument('vector', dtype)}. Choose a "
                "wider type."
            )
        vectors = pl.DataFrame({"scores": values.astype(dtype)})
        kept = pl.when(pl.Series(~np.isnan(values[:, 0]))).then(pl.col("scores"))
        yield labelled(labels, vectors.select(kept))


def _write_text(
    file: BinaryIO, frames: Iterable[pl.DataFrame], separator: str, *, shown: bool = False
) -> None:
    """`shown` means that the text may reach a terminal, even through a pipe."""
    for i, frame in enumerate(frames):
        if i == 0:
            header = _escaped(pl.Series(frame.columns), separator, shown).to_frame()
            line = header.write_csv(
                include_header=False, separator=separator, line_terminator=separator
            )
            file.write(f"{line[:-1]}\n".encode())
        frame.columns = list(map(str, range(frame.width)))  # Polars reads some names as regexes
        frame = frame.with_columns(_within_calendar(pl.col(pl.Date, pl.Datetime)))
        texts = [name for name, kind in frame.schema.items() if not _is_plain(kind)]
        cells = frame.with_columns(_escaped(frame[name], separator, shown) for name in texts)
        text = _without_blank_rows(cells).write_csv(include_header=False, separator=separator)
        file.write(text.encode())
        file.flush()


def _write_json(file: BinaryIO, frames: Iterable[pl.DataFrame]) -> None:
    """JSON has no infinity, so Polars writes null. It does not escape all of a terminal's codes."""
    for frame in frames:
        text = frame.write_ndjson()
        if not text.isascii() or "\x7f" in text:
            text = re.sub(CONTROLS, lambda found: f"\\u{ord(found[0]):04x}", text)
        file.write(text.encode())
        file.flush()


def _within_calendar(dates: pl.Expr) -> pl.Expr:
    """Null unformattable dates, such as the maximum date that databases use for "never"."""
    return pl.when(dates.dt.year().is_not_null()).then(dates)


def _without_blank_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """Readers skip a row of empty cells, so write NA in its last cell."""
    if not (last := frame.to_series(-1)).has_nulls():
        return frame
    is_blank = pl.all_horizontal(pl.all().is_null())
    marked = pl.when(is_blank).then(pl.lit("NA")).otherwise(last.cast(pl.String))
    return frame.with_columns(marked.alias(last.name))


def _is_plain(kind: pl.DataType) -> bool:
    return kind.is_numeric() or kind in (pl.Boolean, pl.Date, pl.Datetime, pl.Time)


def _escaped(cells: pl.Series, separator: str, shown: bool) -> pl.Series:
    """Escape text against formula injection in spreadsheets and control codes in terminals."""
    if cells.dtype != pl.String:
        text = [None if cell is None else str(cell) for cell in cells.to_list()]
        cells = pl.Series(cells.name, text, pl.String)
    if shown:
        cells = cells.str.replace_all(CONTROLS, "\ufffd")
    is_number = cells.str.contains(_PLAIN_NUMBER).fill_null(True)
    # A spreadsheet may split at a different separator, and evaluate what follows it.
    others = ";,\t\r\n".replace(separator, "")
    return cells.zip_with(is_number, cells.str.replace_all(rf"(^|[{others}])(\s*[-+=@])", "$1'$2"))


def _write_parquet(file: BinaryIO, frames: Iterator[pl.DataFrame]) -> None:
    import pyarrow.parquet as pq

    tables: Iterator[Any] = (frame.to_arrow() for frame in frames)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema, use_dictionary=False) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_npy(file: BinaryIO, results: Iterable[Result]) -> None:
    """NumPy pads its header so that the number of rows can be filled in afterwards."""
    n_rows = 0
    for _, values in results:
        n_rows += len(values)
        header = {"descr": values.dtype.str, "fortran_order": False}
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {**header, "shape": (n_rows, values.shape[1])})
        file.seek(0, 2)
        file.write(np.ascontiguousarray(values).data)
