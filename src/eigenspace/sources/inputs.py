"""Converts the caller's input to a `Source`, or raises an error that says what is wrong."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    first_true,
    is_single,
    is_sparse,
    namespace,
    precision_of,
    to_host,
)
from eigenspace.backend.devices import is_foreign, on_gpu, require_same_device, usable
from eigenspace.backend.sparse import without_narrow_duplicates
from eigenspace.sources.frames import Opened, open_frame, to_numbers
from eigenspace.sources.labels import require_same_index
from eigenspace.sources.matrix import CscSource, MatrixSource
from eigenspace.sources.source import Source


def as_source(data: Any, sample_weight: Any = None, *, min_columns: int = 1) -> Source:
    """`data` as a source. Its values are validated later, during the pass that reads them."""
    if type(data) is not np.ndarray and isinstance(data, Source):
        if sample_weight is not None:
            raise ValueError("sample_weight needs an array or a table in memory.")
        return data
    matrix, precision, names = open_matrix(data)
    n_rows, n_columns = matrix.shape
    if n_rows == 0:
        raise ValueError(f"The data has no rows: 0 samples (shape={matrix.shape}). Pass some.")
    if n_columns < min_columns:
        raise ValueError(
            f"The data has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required. "
            "Pass at least one numeric column."
        )
    weights = None
    if sample_weight is not None:
        if on_gpu(sample_weight):
            require_same_device("X", matrix, "sample_weight", sample_weight)
        require_same_index({"X": data, "sample_weight": sample_weight})
        weights = checked_weights(sample_weight, n_rows)
    if getattr(matrix, "format", None) == "csc":
        return CscSource(matrix, precision, weights)
    return MatrixSource(matrix, precision, names, weights)


def require_frequencies(weights: Floats, describe: Callable[[int], str]) -> None:
    if (row := first_true(~((weights >= 0) & (weights < np.inf)))) is not None:
        raise ValueError(
            f"{describe(row)}. Weights are frequencies, so they must be finite and not negative. "
            "A weight of 0 leaves a row out."
        )


def checked_weights(sample_weight: Any, n_rows: int) -> Floats:
    try:
        weights = to_host((usable if is_foreign(sample_weight) else _unmasked)(sample_weight))
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}.") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Pass one weight for each of the "
            f"{n_rows:,} rows."
        )
    require_frequencies(weights, lambda row: f"sample_weight is {weights[row]} at row {row}")
    if (largest := weights.max()) and not 1e-100 < largest < 1e100:
        raise ValueError(
            f"The largest sample_weight is {largest:g}, which would overflow or vanish in "
            "products. Scale the weights so that it lies between 1e-100 and 1e100."
        )
    return weights


def open_matrix(data: Any) -> Opened:
    """The values, precision and column names of a matrix or table in memory."""
    if type(data) is not np.ndarray:
        if is_sparse(data):
            from scipy.sparse import csc_array, csr_array

            require_matrix(data)
            matrix = (csc_array if data.format == "csc" else csr_array)(data)
            return without_narrow_duplicates(matrix), _precision(data), None
        if opened := open_frame(data):
            return opened
        if is_foreign(data):
            require_matrix(data := usable(data))
            if namespace(data).isdtype(data.dtype, "complex floating"):
                raise _complex_error()
            return data, "float32" if is_single(data) else "float64", None
        data = _to_ndarray(data)
    require_matrix(data)
    if data.dtype.kind in "OUS":
        data = to_numbers(data.astype(object))
    return data, _precision(data), None


def _unmasked(data: Any) -> Array:
    """Convert to an array with NaN for masked values. NumPy would drop the masks of list items."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(data.mask, np.nan, data.data) if data.mask.any() else np.asarray(data)
    if type(data) is list or isinstance(data, Sequence):
        for kind in set(map(type, data)):
            if issubclass(kind, np.ma.MaskedArray):
                return np.asarray([_unmasked(item) for item in data])
    return np.asarray(data)


def is_array_like(data: Any) -> bool:
    """NumPy would take any other object with a length apart, item by item, perhaps for hours."""
    protocols = ("__array__", "__array_interface__", "__array_struct__")
    return isinstance(data, Sequence) or any(hasattr(data, name) for name in protocols)


def _to_ndarray(data: Any) -> Array:
    try:
        array = _unmasked(data) if is_array_like(data) else None
    except ValueError as error:
        raise ValueError(f"The rows must all have the same length: {error}") from None
    if array is None or array.ndim == 0:
        raise TypeError(
            f"Expected an array, sparse matrix or table of numbers, got {type(data).__name__}."
        )
    return array


def require_matrix(data: Array) -> None:
    if data.ndim != 2:
        raise ValueError(
            f"Expected a 2D array of rows and columns, got {data.ndim}D with shape "
            f"{tuple(data.shape)}. Reshape your data: X.reshape(1, -1) for one row, "
            "X.reshape(-1, 1) for one column, X.reshape(len(X), -1) for images."
        )


def _precision(matrix: Array) -> Precision:
    kind = matrix.dtype.kind
    if kind == "c":
        raise _complex_error()
    if kind not in "fiub":
        raise ValueError(f"The data holds {matrix.dtype} values. Convert them to plain numbers.")
    return precision_of(matrix.dtype)


def _complex_error() -> ValueError:
    return ValueError("Complex data not supported. Pass real and imaginary parts as columns.")
