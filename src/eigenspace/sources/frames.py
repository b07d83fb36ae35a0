"""pandas, Polars and Arrow tables as lazy matrices that convert only the requested slice."""

import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from eigenspace.backend.arrays import Array, Precision
from eigenspace.sources.labels import column_labels
from eigenspace.sources.read_options import ReadWarning, caller_level
from eigenspace.sources.source import cell_label
from eigenspace.sources.table import Table

_POLARS_THREAD = re.compile(r"(polars|async-executor)-\d")
_ID = re.compile(r"(^|[\W_])(?i:id|index)$|[a-z]I[Dd]$")
_started_in: set[int] = set()  # this process or its ancestors, if they started Polars threads


def require_polars_threads(purpose: str) -> None:
    if _started_in and _started_in != {os.getpid()}:
        raise RuntimeError(
            f"{purpose} needs Polars, which would hang here: this process was forked from one that "
            "had used it. Start workers with multiprocessing.get_context('spawn') or 'forkserver'."
        )


def _look_for_threads() -> None:
    """Detect use of Polars by its thread names, the only sign of it. Importing starts no thread."""
    if "polars" in sys.modules:
        for name in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):  # the thread has ended
                if _POLARS_THREAD.match(name.read_text(errors="replace")):
                    _started_in.add(os.getpid())


if sys.platform == "linux":
    os.register_at_fork(before=_look_for_threads)


Opened = tuple[Table | Array, Precision, tuple[str, ...] | None]


def open_frame(frame: Any) -> Opened | None:
    """The values, precision and column names of a data frame, or None for any other object.

    A lone column of vectors counts as a frame.
    """
    pandas, polars, arrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if pandas and isinstance(frame, pandas.DataFrame):
        return _open_pandas(frame)
    if arrow and isinstance(frame, arrow.Table | arrow.RecordBatch):
        return _open_arrow(frame)
    if hasattr(frame, "__arrow_c_stream__") and hasattr(type(frame), "schema"):
        return _open_polars(frame)
    if pandas and isinstance(frame, pandas.Series):
        return _open_vectors({frame.name: _pandas_vectors(frame)})
    if polars and isinstance(frame, polars.Series):
        return _open_vectors({frame.name: _polars_vectors(frame)})
    if arrow and isinstance(frame, arrow.Array | arrow.ChunkedArray):
        return _open_vectors({None: frame})
    return None


def to_numbers(cells: Array, names: Sequence[Any] | None = None, first_row: int = 0) -> Array:
    """Convert an object matrix to float64, or raise an error that names the offending cell."""
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        for (row, column), cell in np.ndenumerate(cells):
            try:
                float(np.nan if cell is None else cell)
            except (TypeError, ValueError, OverflowError) as error:
                raise (TypeError if isinstance(error, TypeError) else ValueError)(
                    f"The value at {cell_label(first_row + row, column, names)} is not a number: "
                    f"{error}. Correct it, or leave the column out."
                ) from None
        raise


def _not_numeric(name: object, dtype: object, example: object) -> ValueError:
    return ValueError(
        f"Column {name!r} is not numeric: it holds {dtype} values such as {example!r}. "
        "Leave it out, or convert it to numbers."
    )


def precision_of_columns(item_sizes: set[tuple[bool, int]]) -> Precision:
    """float32 if some column is a float of at most 32 bits and float32 holds the others exactly.

    Each column type is given as (is a float, size in bytes).
    """
    narrow = all(size <= (4 if is_float else 2) for is_float, size in item_sizes)
    return "float32" if narrow and any(is_float for is_float, _ in item_sizes) else "float64"


def _open_pandas(frame: Any) -> Opened:
    labels = frame.columns.tolist()
    are_text = {issubclass(kind, str) for kind in set(map(type, labels))}
    if len(are_text) > 1:
        raise TypeError(
            "Some column names are strings and some are not, so they cannot be checked later. "
            "Convert them with X.columns = X.columns.astype(str)."
        )
    names = tuple(labels) if any(are_text) else column_labels(tuple(labels))
    dtypes = frame.dtypes.tolist()
    kinds = set(dtypes)
    if any(dtype.kind == "O" for dtype in kinds):
        pairs = list(zip(labels, dtypes, strict=True))
        objects = (i for i, dtype in enumerate(dtypes) if dtype.kind == "O")
        columns = {labels[i]: _pandas_vectors(frame.iloc[:, i]) for i in objects}
        if opened := _open_vectors(columns, [name for name, own in pairs if own.kind in "iuf"]):
            return opened
    if invalid := {dtype for dtype in kinds if dtype.kind not in "biufOU"}:
        column = next(i for i, dtype in enumerate(dtypes) if dtype in invalid)
        raise _not_numeric(labels[column], dtypes[column], next(iter(frame.iloc[:, column]), None))
    precision = precision_of_columns(
        {(dtype.kind == "f", getattr(dtype, "itemsize", 8)) for dtype in kinds}
    )
    has_objects = any(dtype.kind in "OU" for dtype in kinds)
    is_plain = not has_objects and all(isinstance(dtype, np.dtype) for dtype in kinds)
    if is_plain and len(kinds) == 1:
        # `to_numpy` returns the same memory twice only if the frame is stored as one array.
        head = frame.iloc[:1] if frame.size > 1 << 16 else None
        if head is None or np.shares_memory(head.to_numpy(), head.to_numpy()):
            return frame.to_numpy(), precision, names
    na_args = {} if is_plain else {"na_value": np.nan}

    def convert(rows: slice, columns: slice) -> Array:
        cells = frame.iloc[rows, columns].to_numpy(object if has_objects else precision, **na_args)
        return to_numbers(cells, labels[columns], rows.start or 0) if has_objects else cells

    return Table(frame.shape, convert), precision, names


def _pandas_index(schema: Any) -> list[str]:
    """Arrow stores a pandas index as columns, but it is not a feature."""
    index = (getattr(schema, "pandas_metadata", None) or {}).get("index_columns", ())
    return [name for name in index if isinstance(name, str)]


def _open_arrow(table: Any) -> Opened:
    from eigenspace.sources.vectors import is_number, is_vector

    if not any(kind.num_fields or hasattr(kind, "storage_type") for kind in table.schema.types):
        return _open_polars(table)
    fields = [field for field in table.schema if field.name not in _pandas_index(table.schema)]
    columns = {field.name: table[field.name] for field in fields if is_vector(field.type)}
    numeric = [field.name for field in fields if is_number(field.type)]
    return _open_vectors(columns, numeric) or _open_polars(table)


def _open_polars(table: Any) -> Opened:
    import polars as pl

    require_polars_threads("A Polars or Arrow table")
    frame = table if isinstance(table, pl.DataFrame) else pl.DataFrame(table)
    if frame is not table and (index := _pandas_index(table.schema)):
        frame = frame.drop(index, strict=False)
    kinds = set({type(dtype): dtype for dtype in frame.dtypes}.values())  # dtypes hash slowly
    if invalid := {
        dtype.base_type()
        for dtype in kinds
        if not dtype.is_numeric() and dtype not in (pl.Boolean, pl.Null)
    }:
        columns = {
            own.name: _polars_vectors(own) for own in frame if own.dtype.base_type() in invalid
        }
        if opened := _open_vectors(columns, [own.name for own in frame if own.dtype.is_numeric()]):
            return opened
        name = next(name for name, dtype in frame.schema.items() if dtype.base_type() in invalid)
        raise _not_numeric(name, frame[name].dtype, frame[name].first())
    bits = {dtype: int("".join(filter(str.isdigit, str(dtype))) or 8) for dtype in kinds}
    precision = precision_of_columns(
        {(dtype.is_float(), 8 if dtype.is_decimal() else bits[dtype] // 8) for dtype in kinds}
    )
    target = pl.Float32 if precision == "float32" else pl.Float64
    first = next(iter(kinds), target())
    # Casting has a high cost per column, and is not needed for a single dtype that NumPy supports.
    is_plain = len(kinds) == 1 and (first.is_float() or (first.is_integer() and bits[first] <= 64))

    def convert(rows: slice, columns: slice) -> Array:
        part = frame if rows == slice(0, len(frame)) else frame[rows]
        part = part if columns == slice(None) else part[:, columns]
        return (part if is_plain else part.cast(target)).to_numpy()

    return Table(frame.shape, convert), precision, tuple(frame.columns)


def _pandas_vectors(series: Any) -> Any:
    """A pandas column in Arrow if it may hold vectors, and otherwise None."""
    if hasattr(series.dtype, "pyarrow_dtype"):
        return series.array.__arrow_array__()
    sequences = (list, tuple, np.ndarray)

    def is_filled(cell: Any) -> bool:
        return (
            len(cell) > 0
            if isinstance(cell, sequences)
            else sys.modules["pandas"].notna(cell) is True
        )

    cells = series.to_numpy() if series.dtype == object else ()
    first = next((cell for cell in cells if is_filled(cell)), None)
    if not isinstance(first, sequences):
        return None
    if not any(isinstance(element, float | int | np.number) for element in first):
        return None
    from eigenspace.sources.vectors import from_cells

    return from_cells(series.where(series.notna(), None), series.name)


def _polars_vectors(series: Any) -> Any:
    """A Polars column in Arrow if it may hold vectors, and otherwise None."""
    if not (series.dtype.is_nested() or hasattr(series.dtype, "ext_storage")):
        return None
    import pyarrow as pa

    require_polars_threads("A Polars column")
    return pa.chunked_array([chunk.to_arrow() for chunk in series.get_chunks()])


def _open_vectors(columns: Mapping[Any, Any], numeric: Sequence[Any] = ()) -> Opened | None:
    """The one column of vectors among some Arrow `columns`, or None if there is none.

    `numeric` names the frame's columns of plain numbers, which are then left out.
    """
    if all(column is None for column in columns.values()):
        return None
    from eigenspace.sources.vectors import SAMPLE_ROWS, Vectors, is_vector, item_size

    found = [name for name, own in columns.items() if own is not None and is_vector(own.type)]
    if not found:
        return None
    name, column = found[0], columns[found[0]]
    if len(found) > 1:
        raise ValueError(
            f"The data has several columns of vectors: {', '.join(map(repr, found))}. "
            f"Choose one, as in X[{name!r}]."
        )
    if left_out := [repr(other) for other in numeric if not _ID.search(str(other))]:
        warnings.warn(
            f"The vectors in {name!r} are analysed alone, without {', '.join(left_out[:5])}"
            f"{' and others' * (len(left_out) > 5)}. Pass X[{name!r}] to confirm that, or drop "
            "it to analyse the other columns.",
            ReadWarning,
            stacklevel=caller_level(),
        )
    samples = (column.slice(row, SAMPLE_ROWS) for row in range(0, len(column), SAMPLE_ROWS))
    vectors = Vectors.of(name or "", column.type, samples)
    precision = precision_of_columns({item_size(column.type)})
    names = vectors.names if name and isinstance(name, str) else None

    def convert(rows: slice, elements: slice) -> Array:
        start, stop, _ = rows.indices(len(column))
        values = vectors.matrix(column[start:stop], precision, lambda row: f"Row {start + row}")
        return values if elements == slice(None) else values[:, elements]

    if getattr(column, "num_chunks", 1) == 1 or vectors.stored_per_row is not None:
        return convert(slice(None), slice(None)), precision, names
    return Table((len(column), vectors.width), convert), precision, names
