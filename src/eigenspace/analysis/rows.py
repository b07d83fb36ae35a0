"""`Rows`: the data that a model is analysed on, with its labels."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from eigenspace.backend.devices import download, is_foreign, usable
from eigenspace.backend.tiles import runs
from eigenspace.io.csv.cells import Spelling
from eigenspace.io.reader import ROW_ID, distinct_names, series_of
from eigenspace.io.roles import COUNTER
from eigenspace.sources.source import Block, Source

_MOST_LABELS = 50  # columns


@dataclass(frozen=True, eq=False)
class Rows:
    """A source and its labels. The labels in `given` come before those read from files."""

    source: Source
    missing: str
    given: pl.DataFrame | None = None
    naming: str | None = None  # the label that names the rows, if the caller chose one

    @classmethod
    def of(cls, source: Source, missing: str, labels: Any = None, names: Any = None) -> "Rows":
        """`labels` is a column, a frame or a mapping of columns, and `names` is a column."""
        if not source.rereadable:
            raise ValueError("A report reads the rows twice, which a pipe forbids. Save it first.")
        source.check()
        columns = [] if names is None else [_column("row", names)]
        columns += [_column(name, cells) for name, cells in _named_columns(labels)]
        if len(lengths := {len(column) for column in columns}) > 1:
            raise ValueError(f"The labels and names have different lengths: {sorted(lengths)}.")
        unique = distinct_names(column.name for column in columns)
        given = pl.DataFrame(list(map(pl.Series.alias, columns, unique))) if columns else None
        return cls(source, missing, given, None if names is None else unique[0])

    @property
    def set_aside(self) -> Mapping[str, str]:
        return self.source.set_aside

    @property
    def notes(self) -> list[str]:
        """The reader's notes, with folders removed from paths because reports get shared."""
        source = self.source
        folders = {f"{up}{os.sep}" for path in source.paths for up in path.parents if up.name}
        pattern = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))
        urls = r"\w+://[^\s?]*/([^\s?/]*)(\?\S*)?"  # they may hold secrets
        return [re.sub(pattern, "", re.sub(urls, r"\1", note)) for note in source.notes]

    @property
    def first_number(self) -> int:
        """Rows of files are numbered from 1, and rows in memory from 0."""
        return int(bool(self.source.paths))

    def positions(self, numbers: NDArray[np.intp]) -> pl.Series:
        """The text "row 7", or "b.csv, row 7", for 0-based rows that a pass has reached."""
        if len(self.source.file_starts) < 2:
            return "row " + pl.Series(numbers + self.first_number).cast(pl.String)
        starts = np.array(list(self.source.file_starts))
        files = np.searchsorted(starts, numbers, side="right") - 1
        names = pl.Series(_without_folders(list(self.source.file_starts.values())))
        return names[files] + ", row " + pl.Series(numbers - starts[files] + 1).cast(pl.String)

    @property
    def are_cells(self) -> bool:
        """Whether the columns are genes. Only the readers of single cells total each row."""
        return bool(self.source.n_totalled)

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.source.na, self.source.decimal)

    def identifies(self, label: str) -> bool:
        return label == self.naming or self.set_aside.get(label) in (ROW_ID, COUNTER)

    def batches(self, height: int) -> Iterator[tuple[Block, pl.DataFrame]]:
        """Blocks of at most `height` rows, with their labels (an empty frame if there are none)."""
        source, n_rows = self.source, 0
        for block, carried in source.batches():
            n_rows = block.rows.stop
            columns = [cells for cells in carried if self.set_aside.get(cells.name) != "weights"]
            if self.given is not None:
                if n_rows > len(self.given):
                    raise self._mismatch(max(n_rows, source.n_rows))
                columns = [*self.given[block.rows], *columns]
            unique = distinct_names(column.name for column in columns[:_MOST_LABELS])
            labels = pl.DataFrame(list(map(pl.Series.alias, columns, unique)))
            for rows in runs(block.values.shape[0], height):
                yield block.cut(rows), labels[rows]
        if self.given is not None and n_rows != len(self.given):
            raise self._mismatch(n_rows)

    def _mismatch(self, n_rows: int) -> ValueError:
        assert self.given is not None
        return ValueError(
            f"There are {len(self.given):,} labels or names for {n_rows:,} rows. "
            "Pass one for each row."
        )


def _without_folders(files: list[str]) -> list[str]:
    """As few of the paths' last parts as tell them apart. A URL's host and query may be secret."""
    paths = [PurePath(re.sub(r"^\w+://[^/]*([^?]*).*", r"\1", file)).parts for file in files]
    for depth in itertools.count(1):
        names = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(names)) == len(set(paths)):
            break
    return [name.encode(errors="replace").decode() for name in names]


def _named_columns(labels: Any) -> list[tuple[str, Any]]:
    if labels is None:
        return []
    if hasattr(labels, "__arrow_c_stream__") and hasattr(labels, "schema"):
        labels = pl.DataFrame(labels).to_dict()
    if isinstance(labels, Mapping) or hasattr(labels, "columns"):
        return [(str(name), cells) for name, cells in labels.items()]
    return [(str(getattr(labels, "name", None) or "label"), labels)]


def _column(name: str, cells: Any) -> pl.Series:
    if isinstance(cells, pl.Series):
        return cells.alias(name)
    cells = download(usable(cells)) if is_foreign(cells) else cells
    array = np.asarray(cells, dtype=object if isinstance(cells, list | tuple) else None)
    if array.ndim != 1:
        raise ValueError(
            f"{name!r} has the shape {array.shape}, and must have one value for each row. "
            "Pass several labels as a frame or a dict of columns."
        )
    if isinstance(cells, np.ma.MaskedArray) and cells.mask.any():
        return _column(name, array.copy()).scatter(np.flatnonzero(cells.mask), None)
    return series_of(name, array)
