"""Eigenpairs, and the rounding of the float32 products behind them."""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, like, stack, take, to_host
from eigenspace.backend.precision import ALIKE, ONE_SIDED, PRODUCT_ROUNDING


def float32_rounding(samples: Floats, mean_squares: Floats) -> Floats:
    """`PRODUCT_ROUNDING` for float32 vectors, from a sample of each as a row.

    Rounding errors cancel only if the terms differ. Repeated terms, as from flags, categories and
    coarsely quantized values, are all rounded in the same direction.
    """
    terms = np.sort(np.square(samples, order="C"), axis=1)
    repeats = (np.diff(terms, axis=1) <= ALIKE * mean_squares[:, None]) & (terms[:, :-1] > 0)
    return np.asarray(PRODUCT_ROUNDING["float32"] + ONE_SIDED * repeats.mean(axis=1))


class Eigenpairs(NamedTuple):
    """Eigenvalues in descending order, with their unit eigenvectors as rows."""

    values: Floats
    vectors: Array

    @property
    def size(self) -> int:
        return len(self.values)

    def part(self, start: int, stop: int) -> "Eigenpairs":
        values, vectors = self
        if start == 0 and stop >= len(values):
            return self
        stop = stop if stop < len(values) else len(values)  # the array API forbids a larger stop
        rows = slice(start if start < stop else stop, stop)
        return Eigenpairs(values[rows], vectors[rows, :])

    def where(self, wanted: np.ndarray) -> "Eigenpairs":
        if wanted.all():
            return self
        return Eigenpairs(self.values[wanted], take(self.vectors, np.flatnonzero(wanted)))

    def along(self, diagonal: Floats) -> Floats:
        """Σⱼ vⱼ² diagonalⱼ for each vector v: the scale of the entries behind its eigenvalue."""
        return to_host((self.vectors * self.vectors) @ like(self.vectors, diagonal))


def sorted_pairs(*parts: Eigenpairs) -> Eigenpairs:
    """The pairs of all parts, in descending order."""
    values = np.concatenate([part.values for part in parts])
    vectors = stack([part.vectors for part in parts])
    if (values[:-1] >= values[1:]).all():
        return Eigenpairs(values, vectors)
    order = np.argsort(-values, kind="stable")
    return Eigenpairs(values[order], take(vectors, order))
