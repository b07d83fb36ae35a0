"""Products through the compiled kernels of the extra `fast`, where they repay loading it."""

import functools
import re
from importlib import import_module

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Sparse,
    aligned_empty,
    is_by_columns,
    precision_of,
)
from eigenspace.backend.tiles import runs

_LEAST_VERSION = (0, 45)

# Loading takes about 60 ms. The kernels save about that much on each of these amounts of work.
_SPARSE_TERMS = 5e8  # entries × (8 + vectors), over all products so far
_GRAM_TERMS = 1e7  # products of two entries, in one Gram matrix
DENSE_CELLS = 3e8  # cells × the expected steps of a solver

_LEAST_ENTRIES = 10_000  # that repay the padded copies of a sparse product
_MOST_SPARSE_VECTORS = 256
_MOST_DENSE_BYTES = 128  # of a row of vectors. More would not fit in the registers.
_TILE_BYTES = 1 << 22  # the second product finds the tile in the last-level cache
_LEAST_ROWS = (64, 512)  # of a row-major tile, to amortize the vectors, and of a column-major one
_sparse_terms = 0


@functools.cache
def is_installed() -> bool:
    """Other packages install llvmlite too, so it may be too old. This does not load LLVM."""
    try:
        import llvmlite
    except (ImportError, OSError):
        return False
    return tuple(map(int, re.findall(r"\d+", llvmlite.__version__)[:2])) >= _LEAST_VERSION


@functools.cache
def loads() -> bool:
    """Load LLVM. Where that fails, the products of SciPy and BLAS give the same results."""
    try:
        import_module("eigenspace.backend.simd")
    except (ImportError, OSError):
        return False
    return True


def sparse_dot(matrix: Sparse, vectors: Floats) -> Floats:
    """`matrix @ vectors`. The bits are the same either way, so earlier products count as work."""
    global _sparse_terms
    length, width = vectors.shape
    if not (1 < width <= _MOST_SPARSE_VECTORS and length == matrix.shape[1] and _suits(matrix)):
        return matrix @ vectors
    _sparse_terms += matrix.nnz * (8 + width)
    if _sparse_terms < _SPARSE_TERMS or not loads():
        return matrix @ vectors
    from eigenspace.backend.simd import sparse_product

    factor, out = _padded(vectors, matrix.shape[0], 4 if width <= 4 else 8)
    indptr, indices, data = _native(matrix)
    multiply = sparse_product(matrix.format == "csr", data.dtype, indices.dtype, out.shape[1])
    multiply(len(indptr) - 1, indptr, indices, data, factor, out)
    return out[:, :width]


def sparse_gram(rows: Sparse) -> Floats:
    """rowsᵀ rows, dense, for float64 rows."""
    if not (rows.nnz**2 >= _GRAM_TERMS * rows.shape[0] and _suits(rows) and loads()):
        return (rows.T @ rows).toarray()
    from eigenspace.backend.simd import half_gram

    indptr, indices, data = _native(rows.tocsr())
    half = np.zeros((rows.shape[1], rows.shape[1]))
    half_gram(indices.dtype)(*rows.shape, indptr, indices, data.astype(float, copy=False), half)
    return half + half.T


def takes_dense(matrix: Array, n_vectors: int) -> bool:
    """Whether `scores_and_mixture` can multiply this matrix."""
    is_float = matrix.dtype in (np.float32, np.float64) and matrix.flags.aligned
    is_packed = min(matrix.strides) == matrix.itemsize
    return is_float and is_packed and 0 < n_vectors * matrix.itemsize <= _MOST_DENSE_BYTES


def scores_and_mixture(
    rows: Array, vectors: Array, bias: Array, weights: Floats | None
) -> tuple[Array, Array]:
    """S = weights (rows vectors − bias), and Sᵀ rows, with one read of the rows from memory."""
    from eigenspace.backend.simd import dense_product

    (n, d), width, by_columns = rows.shape, vectors.shape[1], is_by_columns(rows)
    assert takes_dense(rows, width)
    assert (len(vectors), vectors.dtype) == (d, rows.dtype)
    lanes, stride = 64 // rows.itemsize, rows.strides[by_columns] // rows.itemsize
    factor, mixture = _padded(vectors, d, lanes)
    scores = _zeros(n, factor.shape[1], rows.dtype)
    scores[:, :width] = -bias
    forth, back = (dense_product(g != by_columns, rows.dtype, factor.shape[1]) for g in (1, 0))
    height = max(_TILE_BYTES // (d * rows.itemsize) // 16 * 16, _LEAST_ROWS[by_columns])
    for run in runs(n, height):
        tile, part = rows[run].T if by_columns else rows[run], scores[run]
        forth(*tile.shape, stride, tile, factor, part)
        if weights is not None:
            part *= weights[run, None]
        back(*tile.shape, stride, tile, part, mixture)
    return scores[:, :width], mixture[:, :width].T


def _suits(matrix: Sparse) -> bool:
    is_plain = matrix.format in ("csr", "csc") and matrix.dtype.char in "?bBhHiIlLqQfd"
    return is_plain and matrix.nnz >= _LEAST_ENTRIES and is_installed()


def _native(matrix: Sparse) -> list[Array]:
    """The arrays of a matrix as compiled code reads them. They are seldom copies."""
    index = np.promote_types(matrix.indptr.dtype, matrix.indices.dtype)
    parts = (matrix.indptr, index), (matrix.indices, index), (matrix.data, matrix.dtype.char)
    return [np.ascontiguousarray(*part) for part in parts]


def _padded(vectors: Array, n_rows: int, lanes: int) -> tuple[Array, Array]:
    """The vectors, and zeros for a product of `n_rows`, aligned and in whole SIMD values."""
    length, width = vectors.shape
    out = _zeros(n_rows, -(-width // lanes) * lanes, vectors.dtype)
    if out.shape[1] == width and vectors.flags.c_contiguous and not vectors.ctypes.data % 64:
        return vectors, out
    factor = _zeros(length, out.shape[1], vectors.dtype)
    factor[:, :width] = vectors
    return factor, out


def _zeros(n_rows: int, width: int, dtype: np.dtype) -> Array:
    cells = aligned_empty(n_rows * width, precision_of(dtype))
    cells.fill(0)
    return cells.reshape(n_rows, width)
