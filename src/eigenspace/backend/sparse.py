"""CSR operations for which SciPy would copy or densify."""

from collections.abc import Callable

import numpy as np

from eigenspace.backend.arrays import Floats, Sparse

_FREQUENT = 0.035  # the density above which a column is faster to multiply with BLAS
_LEAST_FREQUENT = 4  # rows
_MOST_FREQUENT = 1024  # columns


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
