"""Helpers that work across array libraries.

Matrices stay in the library and on the device of the input, and are handled through the array API.
Vectors that control decisions (means, scales, eigenvalues) are NumPy float64.
"""

import functools
import sys
from typing import Any, Literal, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.devices import device_of, download

Array: TypeAlias = NDArray[Any]
"""A matrix of any array library, checked as NumPy's. Data rows may also be `Sparse`."""

Sparse: TypeAlias = Any
"""A SciPy CSR or CSC array. SciPy has no annotations."""

Floats: TypeAlias = NDArray[np.float64]
Precision: TypeAlias = Literal["float32", "float64"]
DTYPES: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
}
_FLOAT64 = DTYPES["float64"]
_namespaces: dict[type, Any] = {np.ndarray: np}  # looking one up takes as long as a GPU launch


def is_sparse(x: object) -> TypeGuard[Sparse]:
    if type(x) is np.ndarray:
        return False
    # A sparse matrix can exist only if SciPy is already imported, and importing it is slow.
    scipy_sparse = sys.modules.get("scipy.sparse")
    return scipy_sparse is not None and scipy_sparse.issparse(x)


def is_by_columns(x: Array) -> bool:
    """Whether `x` is a column-major NumPy matrix, contiguous or not."""
    return type(x) is np.ndarray and abs(x.strides[0]) < abs(x.strides[1])


def namespace(x: Array) -> Any:
    """The array API namespace of products with `x`."""
    if known := _namespaces.get(type(x)):
        return known
    if isinstance(x, np.ndarray | np.generic) or is_sparse(x):
        return np
    from array_api_compat import array_namespace

    return _namespaces.setdefault(type(x), array_namespace(x))


def like(reference: Array, values: Array, precision: Precision = "float64") -> Array:
    """`values` in the library and on the device of `reference`, copied only if necessary."""
    if type(reference) is np.ndarray or (xp := namespace(reference)) is np:
        return np.asarray(values, DTYPES[precision])
    if isinstance(values, np.ndarray):
        values = _sharable(np.asarray(values, DTYPES[precision]))
    return xp.asarray(values, dtype=getattr(xp, precision), device=reference.device)


def _sharable(values: Array) -> Array:
    """Copy a reversed view, which PyTorch rejects, or a read-only one, which it warns about."""
    is_plain = values.flags.writeable and min(values.strides, default=0) >= 0
    return values if is_plain else values.copy()


def library_and_device(x: Array) -> tuple[Any, str]:
    """The library and the device of products with `x`."""
    return namespace(x), device_of(x)


def moved(reference: Array, values: Array) -> Array:
    """`like`, for values that may belong to a third library."""
    return (
        values
        if library_and_device(values) == library_and_device(reference)
        else like(reference, to_host(values))
    )


def empty_like(reference: Array, shape: tuple[int, ...], precision: Precision = "float64") -> Array:
    if (xp := namespace(reference)) is np:
        return np.empty(shape, DTYPES[precision])
    return xp.empty(shape, dtype=getattr(xp, precision), device=reference.device)


def aligned_empty(size: int, precision: Precision = "float64") -> Array:
    """An empty vector that starts on a cache line."""
    memory = np.empty(size + 16, precision)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][:size]


def ones_like(reference: Array, length: int, precision: Precision = "float64") -> Array:
    """A vector of ones on the device of `reference`. It may be shared: do not modify it."""
    if type(reference) is np.ndarray or (xp := namespace(reference)) is np:
        return ones(length, precision)
    return xp.ones(length, dtype=getattr(xp, precision), device=reference.device)


def owned(x: Array) -> Array:
    """A dense float64 copy of `x`."""
    if type(x) is np.ndarray:
        return x.astype(np.float64)
    if is_sparse(x):
        return to_host(x)
    xp = namespace(x)
    return xp.astype(x, xp.float64)


def to_host(x: Array) -> Floats:
    """`x` as a dense NumPy float64 array, copied only if necessary."""
    if type(x) is not np.ndarray:
        if is_sparse(x):
            x = x.toarray()
        elif namespace(x) is not np:
            x = download(like(x, x))
    return x if type(x) is np.ndarray and x.dtype is _FLOAT64 else np.asarray(x, _FLOAT64)


def to_local(x: Array) -> Array:
    """`x` as a NumPy or SciPy array. If it is one already, it keeps its type."""
    if namespace(x) is np:
        return x
    return download(like(x, x, "float32" if is_single(x) else "float64"))


def precision_of(dtype: np.dtype) -> Precision:
    return "float32" if dtype.kind == "f" and dtype.itemsize <= 4 else "float64"


def is_single(x: Array) -> bool:
    """Whether `x` holds floating-point numbers of 32 bits or fewer."""
    xp = namespace(x)
    return bool(xp.isdtype(x.dtype, "real floating") and xp.finfo(x.dtype).bits <= 32)


def in_place(function: str, x: Array) -> Array:
    """Apply an elementwise function to `x`, which may be overwritten."""
    xp = namespace(x)
    return getattr(np, function)(x, out=x) if xp is np else getattr(xp, function)(x)


@functools.lru_cache(maxsize=8)
def ones(length: int, precision: Precision = "float64") -> Array:
    """A shared, read-only vector of ones."""
    vector = np.ones(length, precision)
    vector.flags.writeable = False
    return vector


def take(x: Array, indices: NDArray[np.intp], axis: int = 0) -> Array:
    """The rows (axis 0) or columns (axis 1) of `x` at `indices`."""
    xp = namespace(x)
    if xp is np:
        return x[:, indices] if axis else x[indices]
    return xp.take(x, xp.asarray(_sharable(indices), device=x.device), axis=axis)


def stack(parts: list[Array]) -> Array:
    """The parts, stacked vertically."""
    if len(parts) > 1 and any(map(is_sparse, parts)):
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array(part) for part in parts], format="csr")
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts, axis=0)


def diagonal(x: Array) -> Floats:
    return to_host(x.diagonal() if type(x) is np.ndarray else namespace(x).linalg.diagonal(x))


def row_squares(x: Array) -> Floats:
    """The sum of squares of each row."""
    if is_sparse(x):
        if x.format != "coo" and x.has_canonical_format:  # no duplicate entries
            squares = type(x)((x.data * x.data, x.indices, x.indptr), shape=x.shape)
        else:
            squares = x.multiply(x)
        return to_host(squares @ np.ones(x.shape[1]))
    xp = namespace(x)
    # Longer rows would wake the BLAS threads.
    if xp is np and x.flags.c_contiguous and 32 <= x.shape[1] <= 8192:
        return to_host(np.vecdot(x, x))
    return to_host(np.einsum("ij,ij->i", x, x) if xp is np else xp.sum(x * x, axis=1))


def largest(x: Floats) -> float:
    """`x.max()` with a third of the call overhead, which matters in small fits."""
    return x.item(x.argmax())


def total_of(x: Floats) -> float:
    """`x.sum()`, without NumPy's call overhead if `x` is short."""
    return float(sum(x.tolist()) if len(x) < 32 else x.sum())


def first_true(flags: NDArray[np.bool_]) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def all_finite(x: Array) -> bool:
    return bool(np.isfinite(x).all()) if namespace(x) is np else magnitude(x) < np.inf


def magnitude(x: Array) -> float:
    """The largest absolute value, or NaN if any is NaN, without a copy. Integers count as 0."""
    if type(x) is np.ndarray and x.size and x.dtype.kind == "f":
        return max(float(x.max()), -float(x.min()))
    xp = namespace(x)
    if 0 in x.shape or not xp.isdtype(x.dtype, "real floating"):
        return 0.0
    return float(xp.maximum(xp.max(x), -xp.min(x)))
