"""Inputs that are not in memory: arrays on disk, lazy frames, queries and iterables of batches.

An object of another library can exist only once that library is imported, so none is imported here.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Set, Sized
from contextlib import nullcontext
from typing import Any

import numpy as np

from eigenspace.backend import tuning
from eigenspace.backend.arrays import Array
from eigenspace.backend.tiles import runs
from eigenspace.sources.batches import open_batches
from eigenspace.sources.frames import require_polars_threads
from eigenspace.sources.inputs import (
    as_source,
    checked_weights,
    is_array_like,
    open_matrix,
    require_matrix,
)
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import Source
from eigenspace.sources.table import Table

ANNDATA = "anndata.AnnData"
_LAZY_FRAME = "polars.LazyFrame"
_NETCDF_LOCK = threading.Lock()  # its C library is not thread-safe
_STORED_ARRAYS = ("h5py.Dataset", "zarr.Array", "netCDF4.Variable")


def is_instance(data: object, *classes: str) -> bool:
    """`isinstance`, for classes given as "module.Class"."""
    names = (name.rpartition(".") for name in classes)
    return any(isinstance(data, getattr(sys.modules.get(m), kind, ())) for m, _, kind in names)


def is_labelled(data: object) -> bool:
    """Whether it knows the labels of its rows and columns, and so is read as files are."""
    return is_instance(data, ANNDATA, "xarray.DataArray", "xarray.Dataset")


def open_lazy(data: Any, sample_weight: Any) -> Source | None:
    """`data` as a source that needs bounded memory, or None if it is not lazy."""
    if is_instance(data, *_STORED_ARRAYS):
        return _stored_array(data, sample_weight)
    if is_instance(data, "dask.array.Array"):
        return _dask_array(data, sample_weight)
    if (start := _batches_of(data)) is None:
        return None
    if sample_weight is not None:
        raise ValueError("sample_weight needs an array or a table, and these are batches.")
    is_stream = isinstance(data, Iterator) or (
        _is_arrow_stream(data) and not is_instance(data, _LAZY_FRAME)
    )
    return open_batches(start, rereadable=not is_stream)


def _stored_array(array: Any, sample_weight: Any) -> Source:
    require_matrix(array)
    n_rows, n_columns = array.shape
    if n_rows * n_columns <= tuning.SMALL_CELLS:
        return as_source(array[:, :], sample_weight)

    def read(rows: slice, columns: slice) -> Array:
        with _NETCDF_LOCK if hasattr(array, "chunking") else nullcontext():
            values = array[rows, columns]
        return open_matrix(values)[0]  # type: ignore[return-value]

    chunks = array.chunking() if hasattr(array, "chunking") else array.chunks
    chunks = (1, 1) if chunks in (None, "contiguous") else tuple(chunks)
    weights = None if sample_weight is None else checked_weights(sample_weight, n_rows)
    table = Table((n_rows, n_columns), read, chunks)
    return MatrixSource(table, open_matrix(array[:1, :1])[1], None, weights)


def _dask_array(array: Any, sample_weight: Any) -> Source:
    from eigenspace.sources.dask import DaskSource

    if not array.size:
        return as_source(np.empty(array.shape))
    source = DaskSource(array)
    if sample_weight is not None:
        source.row_weights = checked_weights(sample_weight, source.n_rows)
    return source


def _batches_of(data: Any) -> Callable[[], Iterable[Any]] | None:
    """A function that starts a pass over the batches of `data`, if it consists of any."""
    if is_instance(data, _LAZY_FRAME):
        require_polars_threads("A LazyFrame")
        return lambda: data.collect_batches(chunk_size=_height(data.collect_schema()), lazy=True)
    if is_instance(data, "pyarrow.dataset.Dataset"):
        ahead = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}
        if is_instance(getattr(data, "format", None), "pyarrow.dataset.ParquetFileFormat"):
            from pyarrow.dataset import ParquetFragmentScanOptions

            ahead["fragment_scan_options"] = ParquetFragmentScanOptions(pre_buffer=False)
        return lambda: data.to_batches(batch_size=_height(data.schema), **ahead)
    if is_instance(data, "pyarrow.dataset.Scanner"):
        return data.to_batches
    if is_instance(data, "duckdb.DuckDBPyRelation"):
        return lambda: data.to_arrow_reader(_height(data.columns))
    if is_instance(data, "dask.dataframe.DataFrame"):
        return lambda: (partition.compute() for partition in data.to_delayed())
    if is_instance(data, "anndata.abc.CSRDataset"):
        return lambda: (data[rows] for rows in runs(data.shape[0], _stored_height(data)))
    if _is_arrow_stream(data):
        from pyarrow import RecordBatchReader

        return lambda: RecordBatchReader.from_stream(data)
    return (lambda: data) if _is_iterable_of_batches(data) else None


def _is_arrow_stream(data: Any) -> bool:
    """Tables in memory have this protocol too, but also a length."""
    return hasattr(type(data), "__arrow_c_stream__") and not isinstance(data, Sized)


def _is_iterable_of_batches(data: Any) -> bool:
    if isinstance(data, list | tuple):  # otherwise it is a list of rows
        return bool(data) and len(getattr(data[0], "shape", ())) == 2
    is_other = isinstance(data, str | bytes | Mapping | Set) or hasattr(data, "shape")
    return isinstance(data, Iterable) and not (is_other or is_array_like(data))


def _height(columns: Any) -> int:
    """The rows of a batch. A column may hold long vectors, so they are never very many."""
    return int(np.clip(tuning.COPY_CELLS // (len(columns) or 1), 256, 1 << 14))


def _stored_height(matrix: Any) -> int:
    return max(1, 2 * tuning.COPY_CELLS * matrix.shape[0] // (len(matrix.group["data"]) or 1))
