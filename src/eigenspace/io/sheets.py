"""Reads a workbook sheet as CSV, since both can have titles, headers and stray text."""

import fnmatch
import io
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import fastexcel
import numpy as np
import polars as pl

from eigenspace.backend.memory import require_memory
from eigenspace.io.csv.cells import CellError, Spelling
from eigenspace.io.csv.layout import NoTableError
from eigenspace.io.csv.reader import TextReader
from eigenspace.io.reader import Reader, listed
from eigenspace.io.streams import File, Pace, reporting_damage
from eigenspace.parameters import argument
from eigenspace.sources.read_options import ReadOptions

_LARGEST_WORKBOOK = 1 << 30  # bytes, uncompressed. Several copies are held in memory.
_LONG_COLUMN = 10

# Returns whether a sheet is visible, and all its cells as one type.
Loader = Callable[[str, fastexcel.DType], tuple[bool, pl.DataFrame]]


def open_sheet(path: Path, options: ReadOptions) -> Reader:
    """Open a sheet: by default the first visible one with a table, or else with any numbers."""
    is_legacy = path.suffix.lower() == ".xls"  # not a zip archive, and at most 65,536 rows
    if not is_legacy:
        _require_size_limit(path)
    with reporting_damage(path):
        names, load = _open_xls(path) if is_legacy else _open_archive(path)
    wanted = names if options.sheet is None else [_sheet_name(path, names, options.sheet)]
    found: dict[str, Reader] = {}
    for sheet in wanted:
        with reporting_damage(path):
            is_visible, text = load(sheet, "string")
            if not is_visible and options.sheet is None:
                continue
            cells, decimal = _cells(text, lambda dtype: load(sheet, dtype)[1], options.decimal)  # noqa: B023
        with suppress(NoTableError):
            found[sheet] = _reader(
                f"{path}, sheet {sheet!r}", cells, options._replace(decimal=decimal)
            )
            if _is_table(found[sheet]):
                found = {sheet: found[sheet]}
                break
    if not found:
        name = f"{path}, sheet {wanted[0]!r}" if len(wanted) == 1 else str(path)
        advice = f" It has {listed(names)}; pass {argument('sheet')} for one." * (len(names) > 1)
        raise ValueError(f"{name} has no rows of numbers.{advice}")
    sheet, reader = next(iter(found.items()))
    if options.sheet is None and (others := [other for other in names if other != sheet]):
        note = f"{path}: read the sheet {sheet!r}. Pass {argument('sheet')} for {listed(others)}."
        reader.notes = [note, *reader.notes]
    return reader


def _reader(name: str, cells: pl.DataFrame, options: ReadOptions) -> Reader:
    content = cells.write_csv(include_header=False).encode() if cells.width else b""
    file = File(name, lambda: io.BufferedReader(io.BytesIO(content)), len(content))
    return TextReader(file, options._replace(separator=",", encoding="utf-8"), Pace(), unit="row")


def _is_table(reader: Reader) -> bool:
    """A cover sheet may have a version or a year, but rarely two columns of numbers."""
    n_numbers = np.isfinite(reader.head(())[1].values).sum(axis=0)
    return bool(np.count_nonzero(n_numbers > 1) > 1 or n_numbers.max() >= _LONG_COLUMN)


def _open_archive(path: Path) -> tuple[list[str], Loader]:
    book = fastexcel.read_excel(path)

    def load(sheet: str, dtype: fastexcel.DType) -> tuple[bool, pl.DataFrame]:
        page = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)
        return page.visible == "visible", page.to_polars()

    return book.sheet_names, load


def _open_xls(path: Path) -> tuple[list[str], Loader]:
    """fastexcel reads this format too, but aborts the process if the file is damaged."""
    import xlrd

    book = xlrd.open_workbook(path, logfile=io.StringIO())

    def text(cell: Any) -> str | None:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return str(xlrd.xldate_as_datetime(cell.value, book.datemode))
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return "true" if cell.value else "false"
        if cell.ctype == xlrd.XL_CELL_NUMBER:
            return repr(cell.value).removesuffix(".0")
        return None if cell.ctype == xlrd.XL_CELL_ERROR else cell.value or None

    def number(cell: Any) -> float | None:
        return cell.value if cell.ctype == xlrd.XL_CELL_NUMBER else None

    def load(sheet: str, dtype: fastexcel.DType) -> tuple[bool, pl.DataFrame]:
        page = book.sheet_by_name(sheet)
        # For booleans, `_cells` only needs text cells to be null.
        read, kind = (text, pl.String) if dtype == "string" else (number, pl.Float64)
        columns = (list(map(read, page.col(column))) for column in range(page.ncols))
        cells = pl.DataFrame([pl.Series(str(i), own, kind) for i, own in enumerate(columns)])
        return not page.visibility, cells

    return book.sheet_names(), load


def _cells(
    text: pl.DataFrame, load: Callable[[fastexcel.DType], pl.DataFrame], decimal: str | None
) -> tuple[pl.DataFrame, str | None]:
    """A sheet as text, and its decimal mark. Numeric cells adopt the mark of the text cells."""
    numbers = load("float")  # as text, numbers are rounded
    cells = list(map(_exact, text, numbers))
    words = [own.filter(parsed.is_null()) for own, parsed in zip(text, numbers, strict=True)]
    with suppress(CellError):  # the reader reports it, with its location
        everything = pl.concat([pl.Series(dtype=pl.String), *words])
        decimal = Spelling(decimal=decimal).informed(everything, doubt_points=True).decimal
    if decimal == ",":
        cells = [
            own.zip_with(truth.is_null(), own.str.replace(".", ",", literal=True))
            for own, truth in zip(cells, load("boolean"), strict=True)  # null for text cells
        ]
    return pl.DataFrame(cells), decimal


def _exact(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Each cell on one line, at full precision. Text that equals its number is left unchanged."""
    shown = text.cast(pl.Float64, strict=False)
    rounded = (shown != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text.str.replace_all("[\r\n]+", " "))


def _sheet_name(path: Path, names: list[str], wanted: str) -> str:
    if wanted in names:
        return wanted
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise ValueError(f"{path} has no sheet {wanted!r}. It has {listed(names, 20)}.")


def _require_size_limit(path: Path) -> None:
    with reporting_damage(path), zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as sheet:
                _require_compact(path, sheet.read(4096))
    if size > _LARGEST_WORKBOOK:
        raise ValueError(
            f"{path} unpacks to {size / 2**30:,.1f} GiB, and the limit for a workbook is "
            f"{_LARGEST_WORKBOOK >> 30} GiB. Save the sheet as CSV."
        )


def _require_compact(path: Path, start: bytes) -> None:
    """A sheet is loaded as a full rectangle, so one distant stray cell can exhaust memory."""
    if corner := re.search(rb'<dimension ref="\w+:([A-Z]+)([0-9]+)"', start):
        width = sum(26**i * (letter - ord("A") + 1) for i, letter in enumerate(corner[1][::-1]))
        cell = (corner[1] + corner[2]).decode()
        what = f"A sheet of {path} that reaches to the cell {cell}"
        require_memory(32 * width * int(corner[2]), what, "Clear the cells beyond the table.")
