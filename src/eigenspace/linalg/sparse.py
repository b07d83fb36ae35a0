"""Operations on CSR arrays that SciPy would do by copying or by making them dense."""

import numpy as np

from eigenspace.linalg.arrays import Array, Floats


def row_view(matrix: Array, rows: slice) -> Array:
    """Rows of a CSR array, sharing its entries."""
    pointers = matrix.indptr[rows.start : rows.stop + 1]
    # SciPy copies a small view of a large array; behind a memoryview it sees only the small one.
    data, indices = (
        np.asarray(memoryview(part[pointers[0] : pointers[-1]]))
        for part in (matrix.data, matrix.indices)
    )
    shape = (len(pointers) - 1, matrix.shape[1])
    return type(matrix)((data, indices, pointers - pointers[0]), shape=shape)


def shift_sparse(matrix: Array, origin: Floats | None) -> Array:
    """`matrix - origin` in float64. Only the columns where `origin` is not zero fill in."""
    csr_array = type(matrix)
    if matrix.dtype != np.float64:
        parts = (matrix.data.astype(np.float64), matrix.indices, matrix.indptr)
        matrix = csr_array(parts, shape=matrix.shape)
    if origin is None or not origin.any():
        return matrix
    return matrix - csr_array(np.ones((matrix.shape[0], 1))) @ csr_array(origin[None, :])
