"""A sheet of a workbook, which has the same titles, headers and stray words as a table in text."""

import fnmatch
import io
import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import fastexcel
import polars as pl

from eigenspace.data.files.cells import CellError, Spelling
from eigenspace.data.files.layout import NoTableError
from eigenspace.data.files.options import ReadOptions
from eigenspace.data.files.pipes import Pace
from eigenspace.data.files.reader import Reader, listed
from eigenspace.data.files.streams import File, damaged
from eigenspace.data.files.text import TextReader
from eigenspace.linalg.memory import require_memory

_LARGEST_WORKBOOK = 1 << 30  # unpacked. It is held in memory, several times over.


def open_sheet(path: Path, options: ReadOptions) -> Reader:
    try:
        _require_modest(path)
        book = fastexcel.read_excel(path)
        sheet = _sheet_name(path, book.sheet_names, options.sheet)
        cells, decimal = _cells(book, sheet, options.decimal)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(str(path), error) from None
    content = cells.write_csv(include_header=False).encode() if cells.width else b""
    name = f"{path}, sheet {sheet!r}"
    file = File(name, lambda: io.BufferedReader(io.BytesIO(content)), len(content))
    others = [other for other in book.sheet_names if other != sheet]
    advice = f" For {listed(others)}, pass --sheet." * bool(others)
    try:
        as_written = options._replace(separator=",", decimal=decimal, encoding="utf-8")
        reader = TextReader(file, as_written, Pace(), unit="row")
    except NoTableError:
        raise ValueError(f"{name} has no rows of numbers.{advice}") from None
    if others and options.sheet is None:
        reader.notes = [f"{path}: read the sheet {sheet!r}.{advice}", *reader.notes]
    return reader


def _cells(
    book: fastexcel.ExcelReader, sheet: str, decimal: str | None
) -> tuple[pl.DataFrame, str | None]:
    """The sheet as text, and its decimal mark: typed numbers take that of the cells of text."""

    def load(dtype: fastexcel.DType) -> pl.DataFrame:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()

    text, numbers = load("string"), load("float")  # as text, numbers are rounded
    cells = list(map(_exact, text, numbers))
    words = [own.filter(parsed.is_null()) for own, parsed in zip(text, numbers, strict=True)]
    with suppress(CellError):  # the reader tells of it, with its place
        everything = pl.concat([pl.Series(dtype=pl.String), *words])
        decimal = Spelling(decimal=decimal).informed(everything, doubt_points=True).decimal
    if decimal == ",":
        cells = [
            own.zip_with(truth.is_null(), own.str.replace(".", ",", literal=True))
            for own, truth in zip(cells, load("boolean"), strict=True)  # text has no truth value
        ]
    return pl.DataFrame(cells), decimal


def _exact(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Each cell on one line, with every digit. Text that spells its number is left as it is."""
    shown = text.cast(pl.Float64, strict=False)
    rounded = (shown != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text.str.replace_all("[\r\n]+", " "))


def _sheet_name(path: Path, names: list[str], wanted: str | None) -> str:
    if wanted in names:
        return wanted
    number = "1" if wanted is None else wanted
    if number.isdecimal() and 1 <= int(number) <= len(names):
        return names[int(number) - 1]
    raise ValueError(f"{path} has no sheet {number!r}. It has {listed(names, 20)}.")


def _require_modest(path: Path) -> None:
    if path.suffix.lower() == ".xls":
        return  # not an archive, and of 65,536 rows at most
    with zipfile.ZipFile(path) as archive:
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
    """A sheet is loaded as a full rectangle, even if one stray cell is all that spans it."""
    if corner := re.search(rb'<dimension ref="\w+:([A-Z]+)([0-9]+)"', start):
        width = sum(26**i * (letter - ord("A") + 1) for i, letter in enumerate(corner[1][::-1]))
        cell = (corner[1] + corner[2]).decode()
        what = f"A sheet of {path} that reaches to the cell {cell}"
        require_memory(32 * width * int(corner[2]), what, "Clear the cells beyond the table.")
