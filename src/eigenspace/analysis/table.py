"""`Table`: a matrix with row and column names, and its text and HTML formatting."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from eigenspace.analysis.names import abbreviated, plain
from eigenspace.backend.arrays import Floats
from eigenspace.io.reader import distinct_names

_MOST_ROWS, _MOST_COLUMNS = 60, 12  # printed at most


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """`table["proline", "PC1"]` is a cell and `table["PC1"]` a column. NaN means undefined."""

    title: str
    row_title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Floats

    def __getitem__(self, key: str | tuple[str, str]) -> Any:
        if isinstance(key, str):
            return self.values[:, _index(key, self.columns)]
        return float(self.values[_index(key[0], self.rows), _index(key[1], self.columns)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.values, dtype=dtype, copy=copy)

    def take(self, indices: Iterable[int]) -> "Table":
        """The table of these rows."""
        picks = list(indices)
        return replace(self, rows=[self.rows[i] for i in picks], values=self.values[picks])

    def to_pandas(self) -> Any:
        """A pandas frame, with the names of the rows as its index."""
        import pandas as pd

        index = pd.Index(self.rows, name=self.row_title)
        return pd.DataFrame(self.values, index, list(self.columns), copy=True)

    def to_polars(self) -> pl.DataFrame:
        """A Polars frame, with the names of the rows as its first column."""
        first, *others = distinct_names([self.row_title, *self.columns])
        numbers = map(pl.Series, others, self.values.T)
        return pl.DataFrame([pl.Series(first, self.rows, pl.String), *numbers])

    def __repr__(self) -> str:
        lines = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        aligned = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in lines)
        return "\n".join([self._caption(), *map("  ".join, aligned)])

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            name, *rest = map(html.escape, cells)
            return f"<tr><th>{name}</th>{''.join(f'<{tag}>{cell}</{tag}>' for cell in rest)}</tr>"

        head, *body = self._cells()
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(self._caption())}'
            f"</caption>{row(head, 'th')}{''.join(row(cells, 'td') for cells in body)}</table>"
        )

    def _caption(self) -> str:
        n_rows, n_columns = self.values.shape
        is_whole = n_rows <= _MOST_ROWS and n_columns <= _MOST_COLUMNS
        return self.title + ("" if is_whole else f" (the start of {n_rows:,} × {n_columns:,})")

    def _cells(self) -> list[list[str]]:
        head = [plain(name) for name in (self.row_title, *self.columns[:_MOST_COLUMNS])]
        columns = [formatted(column) for column in self.values[:_MOST_ROWS, :_MOST_COLUMNS].T]
        names = abbreviated(self.rows[:_MOST_ROWS])
        return [head, *map(list, zip(names, *columns, strict=True))]


def formatted(column: Floats) -> list[str]:
    """Format a column's numbers alike, so that they line up."""
    finite = column[np.isfinite(column)]
    largest = np.abs(finite).max(initial=0)
    if largest < 1e12 and (finite == np.rint(finite)).all():
        style = "z,.0f"
    else:
        style = "z,.3f" if 0.01 <= largest < 1e7 else "z.3e"
    return ["" if np.isnan(value) else format(value, style) for value in column]


def _index(name: str, names: Sequence[str]) -> int:
    try:
        return names.index(name)
    except ValueError:
        raise KeyError(name) from None
