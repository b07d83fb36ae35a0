"""`read`, the door onto files."""

import os
from collections.abc import Iterable, Sequence

from eigenspace.data.files.options import ReadOptions
from eigenspace.data.files.source import Files

Name = str | os.PathLike[str]
Terms = str | int | Sequence[str | int]


def read(
    *paths: Name | Iterable[Name],
    columns: Terms = (),
    exclude: Terms = (),
    label: Terms = (),
    weights: str | None = None,
    na: str | float | Sequence[str | float] = (),
    transpose: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8",
    keep_totals: bool = False,
) -> Files:
    """The numeric columns of some files, for `fit`, `partial_fit` and `transform`.

    Only the first rows are read now. Text, dates and row ids are set aside: `.set_aside` says
    which and why, and `.notes` what else was passed over.

    Parameters
    ----------
    paths : files, patterns such as "parts/*.parquet", folders, or "-" for standard input
        Text tables, Parquet, Arrow, .npy, sparse .npz, Matrix Market, workbooks or pictures.
    columns, exclude, label : names, places from 1, ranges "first:last" or patterns "x*"
        The columns to analyse, to leave out, and to carry along without analysing them.
    weights : the column that says how often each row counts
    na : further words or numbers that mean a missing value
    transpose : whether the variables are in rows
    separator, decimal : of a text table. By default they are found.
    header : the line of the column names, from 1, or 0 if there is none. By default it is found.
    sheet : of a workbook, by name or place from 1
    encoding : of a text table
    keep_totals : whether last rows that look like totals are data. By default they are refused.

    Examples
    --------
    >>> read("examples/wine.csv").set_aside
    {'cultivar': 'text'}
    """
    names = [n for path in paths for n in ([path] if isinstance(path, str | os.PathLike) else path)]
    columns, exclude, label, na = map(_words, (columns, exclude, label, na))
    sheet = None if sheet is None else str(sheet)
    roles = columns, exclude, label, weights, na, transpose
    form = separator, decimal, header, sheet, encoding, keep_totals
    return Files(names, ReadOptions(*roles, *form))


def _words(given: object) -> list[str]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(map(str, given if several else [given]))  # type: ignore[call-overload]
