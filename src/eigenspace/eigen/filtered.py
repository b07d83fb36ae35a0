"""Chebyshev-filtered subspace iteration (Zhou and Saad, 2007), for a stack of matrices at once."""

from collections.abc import Callable

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.backend.precision import Tolerance

_MOST_ROUNDS = 6
_MOST_DEGREE = 16
_MOST_GROWTH = np.log(1e9)  # of the first vector in a round, over the last wanted one
_LEAST_GAP = 1.02  # of the last wanted eigenvalue over the bound


@np.errstate(all="ignore")
def filtered_pairs(
    times: Callable[[Floats], Floats],
    start: Floats,
    bounds: Floats,
    count: int,
    tolerance: Tolerance,
) -> tuple[Floats, Floats, np.ndarray]:
    """The `count` leading eigenpairs of positive semidefinite matrices, and which are certain.

    `times` multiplies each matrix by its layer of row vectors. Orthogonally to its layer of
    `start`, a matrix must not exceed its bound: then no larger eigenvalue can be missed.
    """
    vectors, bounds = start, np.maximum(bounds, np.finfo(float).tiny)
    for round_ in range(_MOST_ROUNDS):
        basis = np.ascontiguousarray(np.linalg.qr(vectors.mT)[0].mT)
        images = times(basis)
        values, rotations = np.linalg.eigh(basis @ images.mT)
        values, rotations = values[:, ::-1], np.ascontiguousarray(rotations.mT[:, ::-1])
        vectors, images = rotations @ basis, rotations @ images
        wanted = values[:, :count]
        residuals = images[:, :count] - wanted[..., None] * vectors[:, :count]
        # A residual lies outside the subspace, where the bound holds (Davis and Kahan, 1970).
        angles = np.sqrt(np.vecdot(residuals, residuals)) / (wanted - bounds[:, None])
        is_apart = wanted[:, -1] > _LEAST_GAP * bounds
        excess = np.where(is_apart, angles.max(axis=1) / tolerance.angle, np.inf)
        is_open = (excess > 1) & (is_apart | (round_ == 0))
        if not is_open.any() or round_ + 1 == _MOST_ROUNDS:
            break
        rates = np.arccosh(np.maximum(2 * wanted / bounds[:, None] - 1, 1))[is_open]
        needed = (np.log(excess[is_open]) / rates[:, -1]).max() + 0.5
        safe = _MOST_GROWTH / (rates[:, 0] - rates[:, -1]).max()
        degree = int(np.clip(np.nan_to_num(min(np.ceil(needed), safe)), 1, _MOST_DEGREE))
        vectors = _filtered(times, vectors, images, bounds, degree)
    return wanted, vectors[:, :count], excess <= 1


def _filtered(
    times: Callable[[Floats], Floats], vectors: Floats, images: Floats, bounds: Floats, degree: int
) -> Floats:
    """The vectors times the Chebyshev polynomial that is least between 0 and the bound."""
    factors = (2 / bounds)[:, None, None]
    earlier, vectors = vectors, images * factors - vectors
    for _ in range(degree - 1):
        later = times(vectors)
        later *= factors
        later -= vectors
        later *= 2
        later -= earlier
        earlier, vectors = vectors, later
    return np.nan_to_num(vectors / np.abs(vectors).max(axis=2, keepdims=True))
