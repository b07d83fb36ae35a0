"""Orthonormal bases. Vectors are rows."""

import numpy as np

from eigenspace.backend.arrays import Array, like, namespace, row_squares, to_host


def fixed_generator(stream: int = 0) -> np.random.Generator:
    """A reproducible generator, with a seed that users are unlikely to use for their data."""
    return np.random.default_rng([0x9E3779B97F4A7C15, stream])


def project_out(rows: Array, basis: Array) -> Array:
    """`rows` minus their projection on the span of the orthonormal `basis`.

    One pass leaves 1e-16 of the projection, which still matters if a basis vector is a column of
    huge scale. So passes repeat for as long as they reduce it.
    """
    before = np.full((rows.shape[0], basis.shape[0]), np.inf)
    while basis.shape[0]:
        overlap = rows @ basis.T
        rows = rows - overlap @ basis
        left = np.abs(to_host(overlap))
        if not ((left < 1e-8 * before) & (left > 0)).any():
            break
        before = np.minimum(before, left)
    return rows


def normalized(rows: Array) -> Array:
    return rows * like(rows, 1 / np.sqrt(row_squares(rows))[:, None])


def orthonormalized(rows: Array) -> Array:
    """Cholesky QR, for well-conditioned rows.

    Unlike Householder QR, it preserves the relative accuracy of tiny coordinates.
    """
    return like(rows, np.linalg.inv(np.linalg.cholesky(to_host(rows @ rows.T)))) @ rows


def completion(basis: Array, count: int) -> Array:
    """`count` more orthonormal rows, which depend only on the span of `basis`."""
    fixed = fixed_generator().standard_normal((count, basis.shape[1]))
    rows = project_out(like(basis, fixed), basis)
    return namespace(basis).linalg.qr(rows.T)[0].T


def triangular_factor(rows: Array) -> Array:
    """R with RᵀR = rowsᵀ rows and no more rows than columns, accurate column by column."""
    if rows.shape[0] <= rows.shape[1]:
        return rows
    xp = namespace(rows)
    return xp.linalg.qr(rows, mode="r") if xp is np else xp.linalg.qr(rows)[1]
