"""Readers for Parquet and Arrow files. A list column is expanded to one column per element."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from eigenspace.backend.arrays import Array
from eigenspace.io.other_formats import require_no_other_format
from eigenspace.io.reader import (
    DATE,
    PART_CELLS,
    ROW_ID,
    TEXT,
    Part,
    Reader,
    Selection,
    distinct_names,
    take_columns,
)
from eigenspace.io.streams import reporting_damage
from eigenspace.sources.frames import precision_of_columns
from eigenspace.sources.read_options import ReadOptions

_SAMPLE_ROWS = 256
_BESIDE_VECTORS = "beside a column of vectors"


def open_arrow(path: Path, options: ReadOptions) -> Reader:
    return ArrowReader(path)


def open_parquet(path: Path, options: ReadOptions) -> Reader:
    return ParquetReader(path)


class ArrowReader(Reader):
    def __init__(self, path: Path):
        self.name, self._path = str(path), path
        with path.open("rb") as file:
            if (start := file.read(4)) == b"FEA1":
                require_no_other_format(self.name, start)
        with reporting_damage(path):
            self._schema, self.n_rows = self._open()
            self._fields, self._empty = list(distinct_names(self._schema.names)), self._all_null()
            index = (self._schema.pandas_metadata or {}).get("index_columns", [])
        if self._fields != self._schema.names:
            raise ValueError(f"{self.name} has columns without a name of their own. Rename them.")
        self._widths = {f.name: self._width(f) for f in self._schema if _is_vector(f.type)}
        self._owners = [field for field in self._fields for _ in range(self._widths.get(field, 1))]
        self.names = distinct_names(name for field in self._fields for name in self._expand(field))
        self.n_columns = len(self.names)
        self.vectors = {c: owner for c, owner in enumerate(self._owners) if owner in self._widths}
        self.aside, self.is_table = self._declared(index), not self.vectors
        self.typeless = [c for c in range(self.n_columns) if self.is_table and c not in self.aside]

    @functools.cached_property
    def signature(self) -> str:  # type: ignore[override]
        fields = [
            self._owners[column] for column, why in self.aside.items() if why in (DATE, ROW_ID)
        ]
        first = next(self._checked(fields, 1), None) if fields else None
        return "" if first is None else _frame(first, pa.string())[:1].write_json()

    def head(self, na: Sequence[str]) -> tuple[Sequence[int], Part]:
        """Skips floats: they are nearly always measurements, and their first pages read slowly."""
        types = {field.name: field.type for field in self._schema if field.name not in self._widths}
        suspects = {
            name
            for name, kind in types.items()
            if pa.types.is_integer(kind)
            or pa.types.is_null(kind)
            or name in self._empty
            or (self.vectors and _is_number(kind))
        }
        columns = [
            c
            for c, owner in enumerate(self._owners)
            if owner in suspects and self.aside.get(c, _BESIDE_VECTORS) == _BESIDE_VECTORS
        ]
        fields = [self._owners[column] for column in columns]
        if not (batch := next(self._checked(fields, _SAMPLE_ROWS), None) if fields else None):
            return super().head(na)
        return columns, Part(_floats(batch, np.float64), pl.DataFrame(), self.counting_rows(1))

    def parts(self, selection: Selection) -> Iterator[Part]:
        numeric = list(dict.fromkeys(self._owners[column] for column in sorted(selection.numeric)))
        for field in numeric:
            kind = self._schema.field(field).type
            if not (_is_number(kind) or field in self._widths or kind in (pa.bool_(), pa.null())):
                raise ValueError(f"{self.name}: column {field!r} holds {kind} values, not numbers.")
        labels = list(dict.fromkeys(self._owners[column] for column in selection.labels))
        wanted = set(numeric)
        unpacked = [column for column, owner in enumerate(self._owners) if owner in wanted]
        columns = np.searchsorted(unpacked, selection.numeric).tolist()
        dtype, first = self.dtype(selection.numeric), 1
        height = max(256, PART_CELLS // max(1, len(unpacked)))
        for batch in self._checked(list(dict.fromkeys(numeric + labels)), height):
            values = take_columns(self._matrix(batch, numeric, dtype, first), columns)
            carried = _frame(batch.select(labels), pa.string()) if labels else pl.DataFrame()
            carried.columns = labels
            yield Part(values, carried, self.counting_rows(first))
            first += batch.num_rows

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        types = {self._schema.field(owner).type for owner in {self._owners[c] for c in columns}}
        types = {kind.value_type if _is_vector(kind) else kind for kind in types}
        sizes = {(pa.types.is_floating(t), t.bit_width // 8 if _is_number(t) else 8) for t in types}
        return np.dtype(precision_of_columns(sizes))

    def _open(self) -> tuple[Any, int]:
        """The schema and the number of rows."""
        with pa.memory_map(self.name) as file:
            reader = self._ipc(file)
            return reader.schema, sum(batch.num_rows for batch in _ipc_batches(reader))

    def _ipc(self, file: Any) -> Any:
        is_stream = file.read_at(6, 0) != b"ARROW1"
        return pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)

    def _batches(self, fields: list[str], height: int) -> Iterator[Any]:
        with pa.memory_map(self.name) as file:
            for batch in _ipc_batches(self._ipc(file)):
                chosen = batch.select(fields)
                chosen.validate(full=True)  # memory-mapped offsets and text are still unchecked
                yield from (chosen.slice(i, height) for i in range(0, batch.num_rows, height))

    def _all_null(self) -> list[str]:
        """The fields known from the metadata alone to be entirely null."""
        return []

    def _checked(self, fields: list[str], height: int) -> Iterator[Any]:
        with reporting_damage(self.name):
            yield from (batch for batch in self._batches(fields, height) if batch.num_rows)

    def _width(self, field: Any) -> int:
        if pa.types.is_fixed_size_list(field.type):
            return int(field.type.list_size)
        batches = self._checked([field.name], _SAMPLE_ROWS)
        lengths = (len(row) for batch in batches for row in batch.column(0) if row.is_valid)
        return next(filter(None, lengths), 0)

    def _expand(self, field: str) -> list[str]:
        if field not in self._widths:
            return [field]
        return [f"{field}[{element}]" for element in range(self._widths[field])]

    def _declared(self, index: list[object]) -> dict[int, str]:
        """The columns that are not measurements, judging by their types, and the pandas index."""
        types = {field.name: field.type for field in self._schema if field.name not in self._widths}
        reasons = dict.fromkeys(types if self.vectors else (), _BESIDE_VECTORS)
        for name, kind in types.items():
            if name in index and not pa.types.is_temporal(kind):
                reasons[name] = ROW_ID
            elif not (_is_number(kind) or pa.types.is_null(kind)):
                reasons[name] = _kind(kind)
        return {c: reasons[owner] for c, owner in enumerate(self._owners) if owner in reasons}

    def _matrix(self, batch: Any, fields: list[str], dtype: np.dtype, first: int) -> Array:
        if not fields:
            return np.empty((batch.num_rows, 0))
        if not any(field in self._widths for field in fields):
            return _floats(batch.select(fields), dtype)
        pieces = [
            self._vectors(batch, field, dtype, first)
            if field in self._widths
            else _floats(batch.select([field]), dtype)
            for field in fields
        ]
        return pieces[0] if len(pieces) == 1 else np.hstack(pieces)

    def _vectors(self, batch: Any, field: str, dtype: np.dtype, first: int) -> Array:
        """A missing list is a row of missing values."""
        lists, width = _frame(batch.select([field]), pa.float64()).to_series(), self._widths[field]
        if lists.dtype == pl.List:
            for row in (lists.list.len() != width).arg_true()[:1]:
                raise ValueError(
                    f"{self.name}, row {first + row}, column {field!r} has {len(lists[row])} "
                    f"values, and the rows before it have {width}. Correct or remove it."
                )
        elements = lists.drop_nulls().explode().cast(_polars_type(dtype))
        present: Any = elements.to_numpy().reshape(-1, width) if len(elements) >= width else 0
        if not lists.has_nulls():
            return present
        values = np.full((len(lists), width), np.nan, dtype)
        values[lists.is_not_null().to_numpy()] = present
        return values


class ParquetReader(ArrowReader):
    def _open(self) -> tuple[Any, int]:
        with pq.ParquetFile(self._path) as file:
            return file.schema_arrow, file.metadata.num_rows

    def _all_null(self) -> list[str]:
        metadata = pq.read_metadata(self._path)
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))

        def is_null(chunk: Any) -> bool:
            return chunk.is_stats_set and bool(chunk.statistics.null_count == chunk.num_values)

        return [
            groups[0].column(i).path_in_schema
            for i in range(metadata.num_columns if self.n_rows else 0)
            if all(is_null(group.column(i)) for group in groups)
        ]

    def _batches(self, fields: list[str], height: int) -> Iterator[Any]:
        # A buffered reader holds one page per column, instead of a whole row group.
        with pq.ParquetFile(
            self._path, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
        ) as file:
            for batch in file.iter_batches(height, columns=fields):
                batch.validate(full=True)  # text is not validated on reading
                yield batch.select(fields)


def _ipc_batches(reader: Any) -> Iterator[Any]:
    if isinstance(reader, pa.ipc.RecordBatchStreamReader):
        yield from reader
    else:
        yield from map(reader.get_batch, range(reader.num_record_batches))


def _polars_type(dtype: Any) -> pl.DataType:
    return pl.Float32() if dtype == np.float32 else pl.Float64()


def _frame(batch: Any, for_decimals: Any) -> pl.DataFrame:
    """Convert to Polars types. Columns are named by index: Polars reads some names as regexes."""

    def known(kind: Any) -> Any:
        if pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-")):
            return pa.timestamp(kind.unit, "UTC")
        if _is_vector(kind) and pa.types.is_decimal256(kind.value_type):
            return pa.list_(for_decimals)
        return for_decimals if pa.types.is_decimal256(kind) else kind

    columns = [c if (kind := known(c.type)) == c.type else c.cast(kind) for c in batch.columns]
    return pl.DataFrame(pa.record_batch(columns, names=list(map(str, range(len(columns))))))


def _floats(batch: Any, dtype: Any) -> Array:
    if set(batch.schema.types) == {pa.from_numpy_dtype(dtype)}:
        return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    frame, wanted = _frame(batch, pa.float64()), _polars_type(dtype)
    return (frame if set(frame.dtypes) == {wanted} else frame.cast(wanted)).to_numpy()


def _is_number(kind: Any) -> bool:
    types = pa.types
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind))


def _is_vector(kind: Any) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return isinstance(kind, lists) and _is_number(kind.value_type)


def _kind(kind: Any) -> str:
    if pa.types.is_temporal(kind):
        return DATE
    return TEXT if "string" in str(kind) else str(kind).partition("<")[0]
