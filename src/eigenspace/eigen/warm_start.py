"""The leading eigenpairs of a matrix that has changed a little since they were last known."""

import numpy as np

from eigenspace.backend.arrays import Array, like, row_squares, stack
from eigenspace.eigen.basis import normalized, orthonormalized
from eigenspace.eigen.dense import eigh
from eigenspace.eigen.eigenpairs import Eigenpairs, Tolerance
from eigenspace.eigen.lanczos import Operator, allowed_residuals

_MOST_STEPS = 16


def follow(apply: Operator, start: Array, count: int, tolerance: Tolerance) -> Eigenpairs | None:
    """As many Ritz pairs as `start` has rows, of which the first `count` have converged.

    The basis grows by the few directions that the residuals share: a change of rank one needs one
    product with a vector for each step. Gives None if that takes long. It cannot see an
    eigenvector that is orthogonal to all of `start`, so the caller must rule those out.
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
        shares = eigh(excess @ excess.T)
        wanted = shares.where(shares.values > max(0.2, 1e-4 * shares.values[0]))
        fresh = normalized(wanted.vectors @ excess)
        fresh = orthonormalized(fresh - (fresh @ basis.T) @ basis)
        basis, image = stack([basis, fresh]), stack([image, apply(fresh)])
    return None
