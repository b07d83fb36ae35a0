"""Readers for Parquet and Arrow files. A vector column is expanded to one column per element."""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from eigenspace.backend.arrays import Array
from eigenspace.io.other_formats import require_no_other_format
from eigenspace.io.paths import is_remote
from eigenspace.io.reader import (
    BESIDE_VECTORS,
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
from eigenspace.sources.vectors import (
    SAMPLE_ROWS,
    Vectors,
    element_type,
    is_number,
    is_vector,
    item_size,
)


def open_arrow(path: Path, options: ReadOptions) -> Reader:
    return IpcReader(path)


def open_parquet(path: Path, options: ReadOptions) -> Reader:
    return ParquetReader(path)


class ArrowReader(Reader):
    """A table that comes in Arrow batches. A format supplies its schema, and `_batches`."""

    def __init__(self, name: str, schema: Any, n_rows: int):
        self.name, self._schema, self.n_rows = name, schema, n_rows
        with reporting_damage(name):
            self._fields, self._empty = list(distinct_names(schema.names)), self._all_null()
            index = (schema.pandas_metadata or {}).get("index_columns", [])
        if self._fields != schema.names:
            raise ValueError(f"{self.name} has columns without a name of their own. Rename them.")
        self._vectors = {f.name: self._layout(f) for f in schema if is_vector(f.type)}
        names = {f: self._vectors[f].names if f in self._vectors else [f] for f in self._fields}
        self._owners = [field for field, own in names.items() for _ in own]
        self.names = distinct_names(name for own in names.values() for name in own)
        self.n_columns = len(self.names)
        self.vectors = {c: owner for c, owner in enumerate(self._owners) if owner in self._vectors}
        self.aside, self.is_table = self._declared(index), not self.vectors
        self.typeless = [c for c in range(self.n_columns) if self.is_table and c not in self.aside]
        stored = [v.stored_per_row for v in self._vectors.values() if v.stored_per_row is not None]
        self.n_stored = round(n_rows * sum(stored)) if stored else None

    @functools.cached_property
    def signature(self) -> str:  # type: ignore[override]
        fields = [
            self._owners[column] for column, why in self.aside.items() if why in (DATE, ROW_ID)
        ]
        first = next(self._checked(fields, 1), None) if fields else None
        return "" if first is None else _frame(first, pa.string())[:1].write_json()

    def head(self, na: Sequence[str]) -> tuple[Sequence[int], Part]:
        scalars = (field for field in self._schema if field.name not in self._vectors)
        suspects = {field.name for field in scalars if self._is_suspect(field)}
        columns = [
            c
            for c, owner in enumerate(self._owners)
            if owner in suspects and self.aside.get(c, BESIDE_VECTORS) == BESIDE_VECTORS
        ]
        fields = [self._owners[column] for column in columns]
        if not (batch := next(self._checked(fields, SAMPLE_ROWS), None) if fields else None):
            return super().head(na)
        return columns, Part(_floats(batch, np.float64), pl.DataFrame(), self.counting_rows(1))

    def parts(self, selection: Selection) -> Iterator[Part]:
        numeric = list(dict.fromkeys(self._owners[column] for column in sorted(selection.numeric)))
        for field in numeric:
            kind = self._schema.field(field).type
            if not (is_number(kind) or field in self._vectors or kind in (pa.bool_(), pa.null())):
                raise ValueError(f"{self.name}: column {field!r} holds {kind} values, not numbers.")
        labels = list(dict.fromkeys(self._owners[column] for column in selection.labels))
        wanted = set(numeric)
        unpacked = [column for column, owner in enumerate(self._owners) if owner in wanted]
        columns: Sequence[int] = np.searchsorted(unpacked, selection.numeric).tolist()
        columns = range(len(unpacked)) if columns == list(range(len(unpacked))) else columns
        dtype, first = self.dtype(selection.numeric), 1
        row_cells = len(unpacked) if self.n_stored is None else self.n_stored // self.n_rows
        height = max(256, PART_CELLS // max(1, row_cells))
        for batch in self._checked(list(dict.fromkeys(numeric + labels)), height):
            place = self.counting_rows(first)
            values = take_columns(self._matrix(batch, numeric, dtype, place), columns)
            yield Part(values, self._labels(batch.select(labels)), place)
            first += batch.num_rows

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        types = {self._schema.field(owner).type for owner in {self._owners[c] for c in columns}}
        return np.dtype(precision_of_columns(set(map(item_size, types))))

    @abstractmethod
    def _batches(self, fields: list[str], height: int) -> Iterator[Any]:
        """These fields, in batches of about `height` rows."""

    def _labels(self, batch: Any) -> pl.DataFrame:
        """Columns as they are carried into the scores."""
        carried = _frame(batch, pa.string()) if batch.num_columns else pl.DataFrame()
        carried.columns = batch.schema.names
        return carried

    def _is_suspect(self, field: Any) -> bool:
        """Whether to judge a column by its first rows.

        Floats are nearly always measurements, and their first pages read slowly.
        """
        is_empty = pa.types.is_null(field.type) or field.name in self._empty
        return is_empty or (is_number if self.vectors else pa.types.is_integer)(field.type)

    def _all_null(self) -> list[str]:
        """The fields known from the metadata alone to be entirely null."""
        return []

    def _checked(self, fields: list[str], height: int) -> Iterator[Any]:
        with reporting_damage(self.name):
            yield from (batch for batch in self._batches(fields, height) if batch.num_rows)

    def _layout(self, field: Any) -> Vectors:
        samples = (batch.column(0) for batch in self._checked([field.name], SAMPLE_ROWS))
        return Vectors.of(field.name, field.type, samples)

    def _declared(self, index: list[object]) -> dict[int, str]:
        """The columns that are not measurements, judging by their types, and the pandas index."""
        types = {
            field.name: field.type for field in self._schema if field.name not in self._vectors
        }
        reasons = dict.fromkeys(types if self.vectors else (), BESIDE_VECTORS)
        for name, kind in types.items():
            if name in index and not pa.types.is_temporal(kind):
                reasons[name] = ROW_ID
            elif not (is_number(kind) or pa.types.is_null(kind)):
                reasons[name] = _kind(kind)
        return {c: reasons[owner] for c, owner in enumerate(self._owners) if owner in reasons}

    def _matrix(
        self, batch: Any, fields: list[str], dtype: np.dtype, place: Callable[[int], str]
    ) -> Array:
        pieces = [] if fields else [np.empty((batch.num_rows, 0))]
        for are_vectors, run in itertools.groupby(fields, self._vectors.__contains__):
            if are_vectors:
                pieces += [self._vectors[f].matrix(batch.column(f), dtype, place) for f in run]
            else:
                pieces.append(_floats(batch.select(list(run)), dtype))
        if self.n_stored is None:
            return pieces[0] if len(pieces) == 1 else np.hstack(pieces)
        from scipy.sparse import csr_array, hstack

        return hstack(list(map(csr_array, pieces)), format="csr")


class IpcReader(ArrowReader):
    def __init__(self, path: Path):
        with path.open("rb") as file:
            if (start := file.read(4)) == b"FEA1":
                require_no_other_format(str(path), start)
        with reporting_damage(path), pa.memory_map(str(path)) as file:
            reader = _open_ipc(file)
            n_rows = sum(batch.num_rows for batch in _ipc_batches(reader))
        super().__init__(str(path), reader.schema, n_rows)

    def _batches(self, fields: list[str], height: int) -> Iterator[Any]:
        with pa.memory_map(self.name) as file:
            for batch in _ipc_batches(_open_ipc(file)):
                chosen = batch.select(fields)
                chosen.validate(full=True)  # memory-mapped offsets and text are still unchecked
                yield from (chosen.slice(i, height) for i in range(0, batch.num_rows, height))


class ParquetReader(ArrowReader):
    def __init__(self, path: Path):
        self._path = path
        with reporting_damage(path), path.open("rb") as stream, pq.ParquetFile(stream) as file:
            schema, n_rows, self._metadata = (
                file.schema_arrow,
                file.metadata.num_rows,
                file.metadata,
            )
        super().__init__(str(path), schema, n_rows)

    def _all_null(self) -> list[str]:
        metadata = self._metadata
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))

        def is_null(chunk: Any) -> bool:
            return chunk.is_stats_set and bool(chunk.statistics.null_count == chunk.num_values)

        return [
            groups[0].column(i).path_in_schema
            for i in range(metadata.num_columns if self.n_rows else 0)
            if all(is_null(group.column(i)) for group in groups)
        ]

    def _batches(self, fields: list[str], height: int) -> Iterator[Any]:
        # A buffered reader holds one page per column. From a URL that would take too many requests,
        # so a whole row group is read.
        remote, groups = is_remote(self._path), range(self._metadata.num_row_groups)
        how = {"pre_buffer": remote, "buffer_size": 1 << 16, "page_checksum_verification": True}
        with (
            self._path.open("rb") if remote else nullcontext(self._path) as source,
            pq.ParquetFile(source, metadata=self._metadata, **how) as file,
        ):
            runs = [[group] for group in groups] if remote else [None]
            for batch in (b for own in runs for b in file.iter_batches(height, own, fields)):
                batch.validate(full=True)  # text is not validated on reading
                yield batch.select(fields)


def _open_ipc(file: Any) -> Any:
    is_stream = file.read_at(6, 0) != b"ARROW1"
    return pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)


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
        if is_vector(kind) and pa.types.is_decimal256(element_type(kind)):
            return pa.list_(for_decimals)
        return for_decimals if pa.types.is_decimal256(kind) else kind

    columns = [c if (kind := known(c.type)) == c.type else c.cast(kind) for c in batch.columns]
    return pl.DataFrame(pa.record_batch(columns, names=list(map(str, range(len(columns))))))


def _floats(batch: Any, dtype: Any) -> Array:
    if set(batch.schema.types) == {pa.from_numpy_dtype(dtype)}:
        return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    frame, wanted = _frame(batch, pa.float64()), _polars_type(dtype)
    return (frame if set(frame.dtypes) == {wanted} else frame.cast(wanted)).to_numpy()


def _kind(kind: Any) -> str:
    if pa.types.is_temporal(kind):
        return DATE
    return TEXT if "string" in str(kind) else str(kind).partition("<")[0]
