"""Array libraries.

Matrices stay in the library and on the device that the data came in, and are handled through the
array API. Vectors that steer decisions (means, scales, eigenvalues) are NumPy float64.
"""

import functools
import sys
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A matrix of any array library. As rows of data it may also be a SciPy CSR array."""

Floats: TypeAlias = NDArray[np.float64]
Precision: TypeAlias = Literal["float32", "float64"]
_DTYPES: dict[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
}


def is_sparse(x: object) -> bool:
    if type(x) is np.ndarray:
        return False
    # Nobody holds a sparse matrix without having imported SciPy, and the import is slow.
    scipy_sparse = sys.modules.get("scipy.sparse")
    return scipy_sparse is not None and scipy_sparse.issparse(x)


def namespace(x: Array) -> Any:
    """The array API namespace in which products with `x` come out."""
    if type(x) is np.ndarray or isinstance(x, np.ndarray | np.generic) or is_sparse(x):
        return np
    from array_api_compat import array_namespace

    return array_namespace(x)


def like(reference: Array, values: Array, precision: Precision = "float64") -> Array:
    """`values` in the library and on the device of `reference`, copied only if need be."""
    if type(reference) is np.ndarray or (xp := namespace(reference)) is np:
        return np.asarray(values, _DTYPES[precision])
    return xp.asarray(values, dtype=getattr(xp, precision), device=reference.device)


def owned(x: Array) -> Array:
    """A dense float64 copy of `x`."""
    if type(x) is np.ndarray:
        return x.astype(np.float64)
    if is_sparse(x):
        return to_host(x)
    xp = namespace(x)
    return xp.astype(x, xp.float64)


def to_host(x: Array) -> Floats:
    """`x` as a dense NumPy float64 array, copied only if need be."""
    if type(x) is not np.ndarray:
        if is_sparse(x):
            x = x.toarray()
        elif namespace(x) is not np:
            x = np.from_dlpack(like(x, x), device="cpu")
    return np.asarray(x, np.float64)


def to_local(x: Array) -> Array:
    """`x` as a NumPy or SciPy array. If it is one already, it keeps its type."""
    return x if namespace(x) is np else to_host(x)


def in_place(function: str, x: Array) -> Array:
    """An elementwise function of `x`, which may be overwritten."""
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
    return xp.take(x, xp.asarray(indices, device=x.device), axis=axis)


def stack(parts: list[Array]) -> Array:
    """The parts, one below the other."""
    if len(parts) > 1 and any(map(is_sparse, parts)):
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array(part) for part in parts], format="csr")
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts, axis=0)


def diagonal(x: Array) -> Floats:
    return to_host(x.diagonal() if type(x) is np.ndarray else namespace(x).linalg.diagonal(x))


def row_squares(x: Array) -> Floats:
    """The sum of squares of each row."""
    if is_sparse(x):
        return to_host(x.multiply(x) @ np.ones(x.shape[1]))
    xp = namespace(x)
    if xp is np and x.flags.c_contiguous and 32 <= x.shape[1] <= 8192:  # longer wakes BLAS threads
        return to_host(np.vecdot(x, x))
    return to_host(np.einsum("ij,ij->i", x, x) if xp is np else xp.sum(x * x, axis=1))


def largest(x: Floats) -> float:
    """`x.max()` at a third of its fixed cost, which a fit of a small table would feel."""
    return float(x[x.argmax()])


def first_true(flags: NDArray[np.bool_]) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def all_finite(x: Array) -> bool:
    xp = namespace(x)
    return bool(np.isfinite(x).all() if xp is np else xp.all(xp.isfinite(x)))
