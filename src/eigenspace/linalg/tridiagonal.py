"""Some eigenpairs of a NumPy matrix, by the steps of LAPACK's solver taken one at a time.

The solver would turn every eigenvector back from the tridiagonal form, which is a third of its
time. Its variant for a few pairs is quick only for very few.
"""

from functools import cached_property

import numpy as np

from eigenspace.linalg.arrays import Array, to_host
from eigenspace.linalg.costs import VERY_FEW
from eigenspace.linalg.pairs import Pairs

_WORK_ROWS = 64


class Tridiagonal:
    """A symmetric matrix of two rows or more, which is overwritten, as Q T Qᵀ."""

    def __init__(self, matrix: Array):
        from scipy.linalg import get_lapack_funcs

        self.size = len(matrix)
        reduce, self._rotate = get_lapack_funcs(("sytrd", "ormqr"), (matrix,))
        packed, self._main, self._beside, self._taus, _ = reduce(
            matrix.T, lower=True, lwork=_WORK_ROWS * self.size, overwrite_a=True
        )
        self._reflectors = np.asfortranarray(packed[1:, :-1])

    def leading(self, count: int) -> Pairs:
        values, columns = self._all if VERY_FEW * count > self.size else self._few(count)
        values, columns = values[: -count - 1 : -1], columns[:, : -count - 1 : -1]
        room = _WORK_ROWS * (count + _WORK_ROWS + 1)
        turned, *_ = self._rotate("L", "N", self._reflectors, self._taus, columns[1:], room)
        vectors = np.empty((len(values), self.size))
        vectors[:, 0], vectors[:, 1:] = columns[0], turned.T
        return Pairs(to_host(values), vectors)

    @cached_property
    def _all(self) -> tuple[Array, Array]:
        return self._solve(lapack_driver="stevd")

    def _few(self, count: int) -> tuple[Array, Array]:
        """Bisection may fail to split a cluster."""
        try:
            values, columns = self._solve(
                select="i", select_range=(self.size - count, self.size - 1)
            )
        except np.linalg.LinAlgError:
            return self._all
        return (values, columns) if len(values) == count else self._all

    def _solve(self, **options: object) -> tuple[Array, Array]:
        from scipy.linalg import eigh_tridiagonal

        values, columns = eigh_tridiagonal(self._main, self._beside, check_finite=False, **options)
        return values, columns
