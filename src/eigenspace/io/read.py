"""`read`, the Python entry point for reading files."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from eigenspace.io.files import Files
from eigenspace.io.paths import is_open_file
from eigenspace.sources.lazy import is_labelled
from eigenspace.sources.read_options import ReadOptions, ReadWarning, caller_level

Terms = str | int | Sequence[str | int]

_MOST_NOTES = 10


def read(
    *paths: Any,
    columns: Terms = (),
    include: Terms = (),
    exclude: Terms = (),
    label: Terms = (),
    weights: str | None = None,
    na: str | float | Sequence[str | float] = (),
    not_na: str | float | Sequence[str | float] = (),
    transpose: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    keep_totals: bool = False,
    drop_totals: bool = False,
    again: bool = False,
    layer: str | None = None,
    highly_variable: bool = True,
    variable: str | None = None,
    feature_names: Iterable[str] = (),
) -> Files:
    """The numeric columns of some files, for `fit`, `partial_fit` and `transform`.

    Text, dates, row ids and labels are set aside: `.set_aside` says which and why, and `.notes`
    what else was assumed. When the rows are first used, one `ReadWarning` reports the guesses.
    A fitted estimator reuses the read options of its fit, unless an argument overrides them.

    Parameters
    ----------
    paths : files, patterns such as `parts/*.parquet`, folders, URLs, open files, or "-"
        Tables, matrices, images, single cells, genotypes or fields. Also an AnnData or xarray data.
    columns, include, exclude, label : names, positions from 1, ranges `a:b` or patterns `x*`
        The only columns to analyse; extra columns to analyse, whatever they look like; columns to
        leave out; and columns to pass through without analysing them.
    weights : the column of frequency weights, or "" for none
    na, not_na : extra strings or numbers that mean a missing value, and numbers that do not
    transpose : whether the variables are in rows
    separator, decimal : of a text table. By default they are detected.
    header : the line of the column names, from 1, or 0 if there is none. Detected by default.
    sheet : of a workbook, by name or position from 1
    encoding : of a text table. By default UTF-8, UTF-16 or Windows-1252 is detected.
    keep_totals, drop_totals : keep, or drop, all rows that look like totals
    again : whether `partial_fit` uses rows that the model has already seen
    layer : of an AnnData: "X", "raw" or a name in its `layers`
    highly_variable : whether to use only the genes that are so marked, if there is such a mark
    variable : of a NetCDF file or an xarray Dataset that has several
    feature_names : a name for each column of a file that has none, such as .npy or .mtx

    Examples
    --------
    >>> read("examples/wine.csv").set_aside
    {'cultivar': 'text'}
    """
    names = [name for path in paths for name in ([path] if _is_one(path) else path)]
    options = ReadOptions(
        _words(columns),
        _words(include),
        _words(exclude),
        _words(label),
        weights,
        _words(na),
        _words(not_na),
        transpose,
        separator,
        decimal,
        header,
        None if sheet is None else str(sheet),
        encoding,
        keep_totals,
        drop_totals,
        again,
        layer,
        highly_variable,
        variable,
        _words(feature_names),
    )
    files = Files(names, options)
    files.tell = _Warner()
    return files


def read_as_saved(data: Any, saved: ReadOptions | None) -> Files:
    """An AnnData or a field, as `fit` takes it. It has nothing to guess, and so never warns."""
    return Files([data], ReadOptions().with_content_of(saved or ReadOptions()))


def _is_one(given: object) -> bool:
    return (
        isinstance(given, str)
        or not isinstance(given, Iterable)
        or is_open_file(given)
        or is_labelled(given)
    )


class _Warner:
    """Warns once about each assumption, combining all new ones into one warning."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def __call__(self, files: Files) -> None:
        guessed = ", ".join(f"{name!r} ({why})" for name, why in files.guessed.items())
        notes = [f"Set aside: {guessed}. To analyse any, name them in `include`."] * bool(guessed)
        if new := [note for note in notes + files.notes if note not in self._told]:
            self._told.update(new)
            more = f" There are {len(new) - _MOST_NOTES:,} more in `.notes`." * (
                len(new) > _MOST_NOTES
            )
            warnings.warn(
                " ".join(new[:_MOST_NOTES]) + more, ReadWarning, stacklevel=caller_level()
            )


def _words(given: object) -> Sequence[str]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(map(str, given if several else [given])) or ()  # type: ignore[call-overload]
