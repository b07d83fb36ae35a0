"""Rows minus an origin, one cache-sized tile at a time, so that the data is never copied whole."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from eigenspace.backend.arrays import (
    DTYPES,
    Array,
    Floats,
    Precision,
    Sparse,
    aligned_empty,
    is_by_columns,
    is_sparse,
    like,
    to_host,
)
from eigenspace.backend.devices import on_gpu
from eigenspace.backend.narrow_types import has_vector_code, widened
from eigenspace.backend.sparse import row_view, shift_sparse
from eigenspace.backend.threads import cancellable

TILE_CELLS = 1 << 18
GPU_TILE_CELLS = 1 << 26  # large enough to amortize a kernel launch, small for any GPU's memory
_LONG_ROW = 4096


def tile_height(n_columns: int, at_least: int = 16) -> int:
    return max(at_least, TILE_CELLS // (n_columns or 1))


def sparse_height(rows: Sparse) -> int:
    """The rows that fill a tile with stored entries, and amortize a result as wide as they are."""
    n_rows, n_columns = rows.shape
    if rows.format != "csr":
        return n_rows
    return max(1, n_rows * max(TILE_CELLS, 16 * n_columns) // (rows.nnz or 1))


def height_on_device(rows: Array, height: int) -> int:
    """`height`, which suits a CPU cache, or a larger height if `rows` are on a GPU."""
    return max(height, GPU_TILE_CELLS // (rows.shape[1] or 1)) if on_gpu(rows) else height


def runs(length: int, step: int) -> Iterator[slice]:
    stops = chain(range(step, length, step), [length])
    return cancellable(map(slice, range(0, length, step), stops))


def rows_of(values: Array, rows: slice) -> Array:
    return row_view(values, rows) if is_sparse(values) else values[rows, :]


def shifted(
    values: Array, origin: Floats | None, precision: Precision, out: Array | None = None
) -> Array:
    """`values - origin` in `precision`, which must represent `origin` exactly.

    Sparse rows stay sparse and come out in float64. The result may be `values` itself or the buffer
    `out`.
    """
    if type(values) is not np.ndarray:
        if is_sparse(values):
            return shift_sparse(values, origin)
        values = like(values, values, precision)
        return values if origin is None else values - like(values, origin, precision)
    if origin is None and _suits_blas(values, precision):
        return values
    if out is None:
        if origin is not None and values.size < _LONG_ROW:
            return np.subtract(values, origin, dtype=DTYPES[precision])
        out = np.empty_like(values, dtype=precision)
    if values.dtype == np.float16 and values.size >= _LONG_ROW and has_vector_code():
        values = widened(values)
    if origin is None or values.dtype != precision:
        np.copyto(out, values, casting="same_kind")
        values = out
    if origin is not None:
        _subtract(values, origin.astype(precision, copy=False), out)
    return out


def as_factor(values: Array, origin: Floats | None, precision: Precision) -> Array:
    """`shifted`, for use in `dot` alone, which takes sparse rows of any type."""
    if is_sparse(values) and (origin is None or not origin.any()):
        return values
    return shifted(values, origin, precision)


def tiles(
    values: Array, origin: Floats | None, precision: Precision, height: int
) -> Iterator[tuple[slice, Array]]:
    """Yield each slice of `height` rows with its `shifted` tile, which the next overwrites."""
    if values.shape[0] <= height or values.shape[0] <= (height := height_on_device(values, height)):
        yield slice(0, values.shape[0]), shifted(values, origin, precision)
        return
    if type(values) is np.ndarray and origin is None and _suits_blas(values, precision):
        for rows in runs(len(values), height):
            yield rows, values[rows]
        return
    buffer = _aligned_like(values[:height], precision) if type(values) is np.ndarray else None
    if origin is not None and on_gpu(values):  # copy once, as each transfer synchronizes the GPU
        origin = like(values, origin, precision)
    for rows in runs(values.shape[0], height):
        out = None if buffer is None else buffer[: rows.stop - rows.start]
        yield rows, shifted(rows_of(values, rows), origin, precision, out)


def dense_tiles(
    values: Sparse, origin: Floats | None, precision: Precision, height: int
) -> Iterator[tuple[slice, Array]]:
    """`tiles` of sparse rows, made dense."""
    for rows in runs(values.shape[0], height):
        part = row_view(values, rows)
        tile = (part if part.dtype == precision else shift_sparse(part, None)).toarray()
        yield rows, shifted(tile, origin, precision, tile if tile.dtype == precision else None)


def dense(values: Array) -> Array:
    return to_host(values) if is_sparse(values) else values


def scale_rows(tile: Array, factors: Floats, precision: Precision) -> Array:
    if is_sparse(tile):
        return tile.multiply(factors[:, None]).tocsr()
    return tile * like(tile, factors[:, None], precision)


def aligned_rows(matrix: Array) -> Array:
    """A NumPy matrix in C order, aligned to a cache line if it fits in the cache."""
    if type(matrix) is not np.ndarray:
        return matrix
    if matrix.size > TILE_CELLS:
        return np.ascontiguousarray(matrix)
    copy = aligned_empty(matrix.size, "float32" if matrix.itemsize == 4 else "float64")
    copy = copy.reshape(matrix.shape)
    copy[:] = matrix
    return copy


def _aligned_like(values: Array, precision: Precision) -> Array:
    cells = aligned_empty(values.size, precision)
    return cells.reshape(values.shape, order="F" if is_by_columns(values) else "C")


def _suits_blas(values: Array, precision: Precision) -> bool:
    small, large = sorted(values.strides)
    is_packed = small == values.itemsize and large % small == 0
    return bool(is_packed and values.dtype == precision and values.flags.aligned)


def subtract_from_rows(values: Array, vector: Array) -> None:
    """`values -= vector`."""
    if type(values) is np.ndarray and values.size >= 4 * _LONG_ROW:
        _subtract(values, vector, values)
    else:
        values -= vector


def _subtract(values: Array, origin: Array, out: Array) -> None:
    # NumPy broadcasting has a per-row overhead, so short rows are joined into long ones.
    n_rows, n_columns = values.shape
    group = _LONG_ROW // n_columns
    if 4 <= group <= n_rows // 4 and values.flags.c_contiguous and out.flags.c_contiguous:
        joined = n_rows - n_rows % group
        shape = (-1, group * n_columns)
        np.subtract(
            values[:joined].reshape(shape),
            origin[None, :].repeat(group, axis=0).ravel(),
            out=out[:joined].reshape(shape),
        )
        values, out = values[joined:], out[joined:]
    np.subtract(values, origin, out=out)
