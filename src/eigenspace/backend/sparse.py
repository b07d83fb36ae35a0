"""Operations on CSR arrays that SciPy would do by copying or by making them dense."""

from collections.abc import Callable

import numpy as np

from eigenspace.backend.arrays import Array, Floats

_POPULAR = 0.035  # the share of rows from which a column is better multiplied by BLAS
_LEAST_POPULAR = 4  # rows
_MOST_POPULAR = 1024  # columns


def row_view(matrix: Array, rows: slice) -> Array:
    """Rows of a CSR array, sharing its entries."""
    if rows.stop - rows.start == matrix.shape[0]:
        return matrix
    pointers = matrix.indptr[rows.start : rows.stop + 1]
    # SciPy copies a small view of a large array; behind a memoryview it sees only the small one.
    data, indices = (
        np.asarray(memoryview(part[pointers[0] : pointers[-1]]))
        for part in (matrix.data, matrix.indices)
    )
    shape = (len(pointers) - 1, matrix.shape[1])
    return type(matrix)((data, indices, pointers - pointers[0]), shape=shape)


def without_narrow_duplicates(matrix: Array) -> Array:
    """A CSR or CSC array, or a copy in which the duplicate entries of a narrow type are summed.

    Bools and small integers saturate or wrap in `toarray()`, and would not once they are float64.
    """
    if matrix.dtype.kind == "f" or matrix.dtype.itemsize == 8 or matrix.has_canonical_format:
        return matrix
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return matrix


def shift_sparse(matrix: Array, origin: Floats | None) -> Array:
    """`matrix - origin` in float64, for CSR or CSC. Columns where `origin` is not zero fill in."""
    kind = type(matrix)
    if matrix.dtype != np.float64:
        parts = (matrix.data.astype(np.float64), matrix.indices, matrix.indptr)
        matrix = kind(parts, shape=matrix.shape)
    if origin is None or not origin.any():
        return matrix
    return matrix - kind(np.ones((matrix.shape[0], 1))) @ kind(origin[None, :])


def sparse_multiplier(rows: Array) -> Callable[[Array], Floats]:
    """others ↦ rows othersᵀ, dense, for CSR arrays without duplicate entries.

    As with words in texts, a few popular columns often make nearly all of the work.
    """
    counts = np.bincount(rows.indices, minlength=rows.shape[1])
    popular = np.flatnonzero(counts >= max(_POPULAR * rows.shape[0], _LEAST_POPULAR))
    popular = popular[np.argsort(-counts[popular], kind="stable")[:_MOST_POPULAR]]
    slots = np.full(rows.shape[1], len(popular), dtype=rows.indices.dtype)  # the rest share one
    slots[popular] = np.arange(len(popular))
    rare = rows.copy()
    rare.data[slots[rare.indices] < len(popular)] = 0
    rare.eliminate_zeros()
    turned = rare.T.tocsr()

    def popular_part(matrix: Array) -> Floats:
        parts = (matrix.data, slots[matrix.indices], matrix.indptr)
        narrow = type(matrix)(parts, shape=(matrix.shape[0], len(popular) + 1))
        return np.asarray(narrow.toarray()[:, :-1])

    own = popular_part(rows)

    def multiply(others: Array) -> Floats:
        product: Floats = (others @ turned).toarray()
        if len(popular):
            product += popular_part(others) @ own.T
        return product.T

    return multiply
