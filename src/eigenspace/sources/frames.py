"""pandas, Polars and Arrow tables as lazy matrices that convert only the requested slice."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from eigenspace.backend.arrays import Array, Precision
from eigenspace.sources.labels import column_labels
from eigenspace.sources.source import cell_label
from eigenspace.sources.table import Table

_POLARS_THREAD = re.compile(r"(polars|async-executor)-\d")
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
    """The values, precision and column names of a data frame, or None for any other object."""
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(frame, pandas.DataFrame):
        return _open_pandas(frame)
    if hasattr(frame, "__arrow_c_stream__") and hasattr(type(frame), "schema"):
        return _open_polars(frame)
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


def _open_polars(table: Any) -> Opened:
    import polars as pl

    require_polars_threads("A Polars or Arrow table")
    frame = table if isinstance(table, pl.DataFrame) else pl.DataFrame(table)
    if frame is not table and (from_pandas := getattr(table.schema, "pandas_metadata", None)):
        index = [name for name in from_pandas["index_columns"] if name in frame.columns]
        frame = frame.drop(index)  # Arrow stores the index as columns, but it is not a feature
    kinds = set({type(dtype): dtype for dtype in frame.dtypes}.values())  # dtypes hash slowly
    if invalid := {
        dtype.base_type()
        for dtype in kinds
        if not dtype.is_numeric() and dtype not in (pl.Boolean, pl.Null)
    }:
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
