"""Eigenpairs, and what precision can say of them."""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, like, stack, take, to_host

PRODUCT_ROUNDING = {"float64": 4e-15, "float32": 1e-6}
"""The error of a long inner product from BLAS, over the product of the two norms."""

RESOLVED = {"float64": 1e-5, "float32": 2e-3}
"""Above this share of the largest eigenvalue, a solver gives ten digits, or four in float32."""

NULL = 1e-13
"""An eigenvalue under this share of the diagonal entries that make it up is rounding noise."""

_ONE_SIDED = 5e-5  # thrice the error of a float32 sum of equal terms, as that of columns adds up
_ALIKE = 2e-4  # of the mean term, within which terms look the same to their running sum


def float32_rounding(samples: Floats, mean_squares: Floats) -> Floats:
    """`PRODUCT_ROUNDING` for float32 vectors, from a sample of each as a row.

    Errors cancel only if the terms differ. Terms that repeat, as those of flags, levels and coarse
    readings do, are all rounded the same way.
    """
    terms = np.sort(np.square(samples, order="C"), axis=1)
    repeats = (np.diff(terms, axis=1) <= _ALIKE * mean_squares[:, None]) & (terms[:, :-1] > 0)
    return np.asarray(PRODUCT_ROUNDING["float32"] + _ONE_SIDED * repeats.mean(axis=1))


class Tolerance(NamedTuple):
    value: float  # relative error of an eigenvalue
    angle: float  # error of an eigenvector, in radians


class Eigenpairs(NamedTuple):
    """Eigenvalues, falling, with their unit eigenvectors as rows."""

    values: Floats
    vectors: Array

    @property
    def size(self) -> int:
        return len(self.values)

    def part(self, start: int, stop: int) -> "Eigenpairs":
        values, vectors = self
        if start == 0 and stop >= len(values):
            return self
        stop = stop if stop < len(values) else len(values)  # the array API allows no more
        rows = slice(start if start < stop else stop, stop)
        return Eigenpairs(values[rows], vectors[rows, :])

    def where(self, wanted: np.ndarray) -> "Eigenpairs":
        if wanted.all():
            return self
        return Eigenpairs(self.values[wanted], take(self.vectors, np.flatnonzero(wanted)))

    def along(self, diagonal: Floats) -> Floats:
        """Σⱼ vⱼ² diagonalⱼ for each vector v: the size of the entries behind its eigenvalue."""
        return to_host((self.vectors * self.vectors) @ like(self.vectors, diagonal))


def joined(*parts: Eigenpairs) -> Eigenpairs:
    """The pairs of all parts, in falling order."""
    values = np.concatenate([part.values for part in parts])
    vectors = stack([part.vectors for part in parts])
    if (values[:-1] >= values[1:]).all():
        return Eigenpairs(values, vectors)
    order = np.argsort(-values, kind="stable")
    return Eigenpairs(values[order], take(vectors, order))
