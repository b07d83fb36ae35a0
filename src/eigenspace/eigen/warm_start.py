"""Warm start: update the leading eigenpairs of a matrix after a small change."""

import numpy as np

from eigenspace.backend.arrays import Array, like, row_squares, stack
from eigenspace.backend.precision import Tolerance
from eigenspace.eigen.basis import normalized, orthonormalized
from eigenspace.eigen.dense import eigh
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.eigen.lanczos import Operator, allowed_residuals

_MOST_STEPS = 16


def follow(apply: Operator, start: Array, count: int, tolerance: Tolerance) -> Eigenpairs | None:
    """As many Ritz pairs as `start` has rows, of which the first `count` have converged.

    The basis grows by the dominant directions of the residuals, so a rank-one change needs one
    matrix-vector product per step. Returns None if convergence is slow. An eigenvector orthogonal
    to all of `start` is never found, so the caller must rule that out.
    """
    basis = orthonormalized(start)
    image = apply(basis)
    for _ in range(_MOST_STEPS):
        values, rotation = eigh(image @ basis.T)
        top = rotation[: count + 1, :]
        residuals = top @ image - (top * like(top, values[: count + 1, None])) @ basis
        lengths = np.sqrt(row_squares(residuals))
        allowed = allowed_residuals(values[: count + 1], lengths, count, tolerance)
        if (lengths[:count] <= allowed).all():
            return Eigenpairs(values[: start.shape[0]], rotation[: start.shape[0], :] @ basis)
        if values[count - 1] <= 0 or basis.shape[0] + count > start.shape[1] / 2:
            break
        excess = residuals[:count, :] * like(top, 1 / allowed[:, None])
        directions = eigh(excess @ excess.T)
        wanted = directions.where(directions.values > max(0.2, 1e-4 * directions.values[0]))
        fresh = normalized(wanted.vectors @ excess)
        fresh = orthonormalized(fresh - (fresh @ basis.T) @ basis)
        basis, image = stack([basis, fresh]), stack([image, apply(fresh)])
    return None
