"""Hive partition keys, as in `year=2024/site=a/part-0.parquet`, as further columns of a table."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import polars as pl

from eigenspace.backend.arrays import is_sparse
from eigenspace.io.reader import Part, Reader, Selection, take_columns
from eigenspace.parameters import argument

PARTITION = "partition"
_NULL = "__HIVE_DEFAULT_PARTITION__"


def with_partitions(readers: Mapping[Path, Reader]) -> list[Reader]:
    """Give each table the keys of all files. Columns without names are matched by position."""
    found = {path: _keys(path) for path in readers}
    every = dict.fromkeys(key for keys in found.values() for key in keys)
    # A stored column may only share its name with a folder above all files, such as `lr=0.1`.
    shared = {key for key in every if len({keys.get(key) for keys in found.values()}) == 1}
    return [
        PartitionReader(reader, _without(every | found[path], shared & {*reader.names}))
        if every and reader.names and (reader.is_table or reader.vectors)
        else reader
        for path, reader in readers.items()
    ]


def _without(keys: Mapping[str, str | None], names: set[str]) -> dict[str, str | None]:
    return {key: value for key, value in keys.items() if key not in names}


def _keys(path: Path) -> dict[str, str | None]:
    folders = (folder.partition("=") for folder in path.parent.parts)
    return {
        unquote(key): None if value in (_NULL, "") else unquote(value)
        for key, equals, value in folders
        if key and equals
    }


class PartitionReader(Reader):
    """A table, followed by a constant column for each key that it does not store itself."""

    def __init__(self, table: Reader, keys: Mapping[str, str | None]):
        self._table, own = table, table.names or ()
        added = [key for key in keys if key not in own]
        self._values = {column: keys[key] for column, key in enumerate(added, len(own))}
        self.names, self.n_columns = (*own, *added), len(own) + len(added)
        self.aside = {**table.aside, **{self.names.index(key): PARTITION for key in keys}}
        self.typeless = [column for column in table.typeless if self.names[column] not in keys]
        self._stored = [own[column] for column in table.typeless if own[column] in keys]

    def __getattribute__(self, name: str) -> object:
        """The facts that `Reader` declares are the table's, which may change during a pass."""
        is_delegated = name in Reader.__annotations__ and name not in vars(self)
        return getattr(self._table, name) if is_delegated else super().__getattribute__(name)

    def head(self, na: Sequence[str]) -> tuple[Sequence[int], Part]:
        columns, part = self._table.head(na)
        if not self._stored:
            return columns, part
        kept = np.flatnonzero([self.aside.get(column) != PARTITION for column in columns])
        words = part.words.where(np.isin(part.words.columns, kept))
        words = words._replace(columns=np.searchsorted(kept, words.columns))
        return [columns[i] for i in kept.tolist()], part._replace(
            values=part.values[:, kept], words=words
        )

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        has_keys = not self._values.keys().isdisjoint(columns)
        return np.dtype(np.float64) if has_keys else self._table.dtype(columns)

    def parts(self, selection: Selection) -> Iterator[Part]:
        numeric, labels = ([c for c in own if c not in self._values] for own in selection[:2])
        is_key = np.isin(selection.numeric, list(self._values))
        numbers = [self._number(column) for column in np.asarray(selection.numeric)[is_key]]
        keys = {self.column_name(c): self._values[c] for c in selection.labels if c in self._values}
        for part in self._table.parts(Selection(numeric, labels, selection.na)):
            carried = [
                pl.repeat(value, part.n_rows, dtype=pl.String, eager=True).alias(key)
                for key, value in keys.items()
            ]
            part = part._replace(labels=pl.DataFrame([*part.labels, *carried]))
            yield _with_constants(part, numbers, is_key) if numbers else part

    def _number(self, column: int) -> float:
        try:
            return float(self._values[column] or "nan")
        except ValueError:
            key = self.column_name(column)
            raise ValueError(
                f"{self.name}: the partition {key!r} is {self._values[column]!r}, which is not a "
                f"number. Pass {argument('label', [key])} to set it aside."
            ) from None


def _with_constants(part: Part, numbers: list[float], is_key: np.ndarray) -> Part:
    """Insert constant columns among the values, at the positions `is_key`."""
    from scipy import sparse

    pieces = [part.values, np.tile(numbers, (part.n_rows, 1))]
    values = sparse.hstack(pieces, format="csr") if is_sparse(part.values) else np.hstack(pieces)
    positions = np.argsort(is_key, kind="stable")
    words = part.words._replace(columns=positions[part.words.columns])
    return part._replace(values=take_columns(values, np.argsort(positions).tolist()), words=words)
