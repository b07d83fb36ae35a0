"""CSR operations for which SciPy would copy, densify or be slow."""

import functools
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

from eigenspace.backend.arrays import Floats, Sparse, aligned_empty

_FREQUENT = 0.035  # the density above which a column is faster to multiply with BLAS
_LEAST_FREQUENT = 4  # rows
_MOST_FREQUENT = 1024  # columns
_MOST_VECTORS = 256  # above this, SciPy's loop is as fast
_LEAST_ENTRIES = 10_000  # that repay the kernel's padded copies
_LOADING = (
    1e8  # entries × (8 + vectors) on which SciPy loses as much time as llvmlite takes to load
)
_work_so_far = 0


@functools.cache
def has_kernel() -> bool:
    return find_spec("llvmlite") is not None


def sparse_dot(matrix: Sparse, vectors: Floats) -> Floats:
    """`matrix @ vectors`. The kernel is loaded once the products so far would have repaid that."""
    global _work_so_far
    width, cells = vectors.shape[1], matrix.data
    suits = matrix.format in ("csr", "csc") and cells.dtype.char in "?bBhHiIlLqQfd"
    if not (suits and 1 < width <= _MOST_VECTORS and len(cells) >= _LEAST_ENTRIES and has_kernel()):
        return matrix @ vectors
    _work_so_far += len(cells) * (8 + width)
    if _work_so_far < _LOADING or len(vectors) != matrix.shape[1]:
        return matrix @ vectors
    from eigenspace.backend.sparse_kernel import kernel

    padded = 4 if width <= 4 else -(-width // 8) * 8
    factor, out = (aligned_empty(n * padded).reshape(n, padded) for n in matrix.shape[::-1])
    factor[:, :width], factor[:, width:], out[:] = vectors, 0, 0
    index = np.promote_types(matrix.indptr.dtype, matrix.indices.dtype)
    arrays = [np.ascontiguousarray(part, index) for part in (matrix.indptr, matrix.indices)]
    arrays += [np.ascontiguousarray(cells, cells.dtype.char), factor, out]
    multiply = kernel(matrix.format == "csr", arrays[2].dtype, index.itemsize, padded)
    multiply(len(matrix.indptr) - 1, *(array.ctypes.data for array in arrays))
    return out[:, :width]


def row_view(matrix: Sparse, rows: slice) -> Sparse:
    """Rows of a CSR array, as a view of its data."""
    if rows.stop - rows.start == matrix.shape[0]:
        return matrix
    pointers = matrix.indptr[rows.start : rows.stop + 1]
    # SciPy copies a small view of a large array. A memoryview hides the large base array.
    data, indices = (
        np.asarray(memoryview(part[pointers[0] : pointers[-1]]))
        for part in (matrix.data, matrix.indices)
    )
    shape = (len(pointers) - 1, matrix.shape[1])
    return type(matrix)((data, indices, pointers - pointers[0]), shape=shape)


def without_narrow_duplicates(matrix: Sparse) -> Sparse:
    """A CSR or CSC array, or a copy in which the duplicate entries of a narrow type are summed.

    Bools and small integers saturate or wrap in `toarray()`, and would not once they are float64.
    """
    if matrix.dtype.kind == "f" or matrix.dtype.itemsize == 8 or matrix.has_canonical_format:
        return matrix
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return matrix


def shift_sparse(matrix: Sparse, origin: Floats | None) -> Sparse:
    """`matrix - origin` in float64, for CSR or CSC. Columns where `origin` is not zero fill in."""
    kind = type(matrix)
    if matrix.dtype != np.float64:
        parts = (matrix.data.astype(np.float64), matrix.indices, matrix.indptr)
        matrix = kind(parts, shape=matrix.shape)
    if origin is None or not origin.any():
        return matrix
    return matrix - kind(np.ones((matrix.shape[0], 1))) @ kind(origin[None, :])


def sparse_multiplier(rows: Sparse) -> Callable[[Sparse], Floats]:
    """others ↦ rows othersᵀ, dense, for CSR arrays without duplicate entries.

    As with word counts, a few frequent columns often account for nearly all of the work.
    """
    counts = np.bincount(rows.indices, minlength=rows.shape[1])
    frequent = np.flatnonzero(counts >= max(_FREQUENT * rows.shape[0], _LEAST_FREQUENT))
    frequent = frequent[np.argsort(-counts[frequent], kind="stable")[:_MOST_FREQUENT]]
    slots = np.full(
        rows.shape[1], len(frequent), dtype=rows.indices.dtype
    )  # all other columns map to one slot
    slots[frequent] = np.arange(len(frequent))
    rare = rows.copy()
    rare.data[slots[rare.indices] < len(frequent)] = 0
    rare.eliminate_zeros()
    transposed = rare.T.tocsr()

    def frequent_part(matrix: Sparse) -> Floats:
        parts = (matrix.data, slots[matrix.indices], matrix.indptr)
        narrow = type(matrix)(parts, shape=(matrix.shape[0], len(frequent) + 1))
        return np.asarray(narrow.toarray()[:, :-1])

    own = frequent_part(rows)

    def multiply(others: Sparse) -> Floats:
        product: Floats = (others @ transposed).toarray()
        if len(frequent):
            product += frequent_part(others) @ own.T
        return product.T

    return multiply
