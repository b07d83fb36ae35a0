"""Eigensolvers for dense matrices in memory.

A solver's error is relative to the largest eigenvalue. For graded matrices, `Eigensystem` and
`singular_pairs` therefore deflate: they accept the large eigenpairs and solve again for the rest.

For a partial spectrum, `Tridiagonal` calls LAPACK's stages one by one. The full driver would
back-transform every eigenvector, a third of its time, and the driver for a subset is slow.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    Precision,
    diagonal,
    like,
    namespace,
    row_squares,
    to_host,
)
from eigenspace.backend.devices import decompose, on_gpu
from eigenspace.backend.gram import gram_of_rows
from eigenspace.backend.precision import NULL, RESOLVED, TIGHT
from eigenspace.backend.products import mixed, tall_dot
from eigenspace.backend.threads import quiet_blas
from eigenspace.backend.tiles import aligned_rows
from eigenspace.backend.tuning import (
    CPU,
    GPU,
    LEAST_SINGLE,
    NEVER_THREADED,
    QUICKER_ON_HOST,
    SOON_SOLVED,
    VERY_FEW,
    Machine,
    reducing_pays,
)
from eigenspace.eigen.basis import project_out
from eigenspace.eigen.eigenpairs import Eigenpairs, sorted_pairs
from eigenspace.eigen.lanczos import Krylov, StalledError

_WORK_ROWS = 64


class Tridiagonal:
    """The reduction Q T Qᵀ of a symmetric matrix of size 2 or more, which is overwritten."""

    def __init__(self, matrix: Array):
        from scipy.linalg import get_lapack_funcs

        self.size = len(matrix)
        reduce, self._rotate = get_lapack_funcs(("sytrd", "ormqr"), (matrix,))
        packed, self._main, self._off_diagonal, self._taus, _ = reduce(
            matrix.T, lower=True, lwork=_WORK_ROWS * self.size, overwrite_a=True
        )
        self._reflectors = np.asfortranarray(packed[1:, :-1])

    def leading(self, count: int) -> Eigenpairs:
        values, columns = self._all if VERY_FEW * count > self.size else self._few(count)
        values, columns = values[: -count - 1 : -1], columns[:, : -count - 1 : -1]
        workspace = _WORK_ROWS * (count + _WORK_ROWS + 1)
        rotated, *_ = self._rotate("L", "N", self._reflectors, self._taus, columns[1:], workspace)
        vectors = np.empty((len(values), self.size))
        vectors[:, 0], vectors[:, 1:] = columns[0], rotated.T
        return Eigenpairs(to_host(values), vectors)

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

        values, columns = eigh_tridiagonal(
            self._main, self._off_diagonal, check_finite=False, **options
        )
        return values, columns


_MOST_CORRECTIONS = 30


def eigh(matrix: Array) -> Eigenpairs:
    xp = namespace(matrix)
    if xp is not np and matrix.shape[0] <= QUICKER_ON_HOST and on_gpu(matrix):
        values, vectors = eigh(to_host(matrix))
        return Eigenpairs(values, like(matrix, vectors))
    values, columns = np.linalg.eigh(matrix) if xp is np else decompose(xp, "eigh", matrix)
    vectors = columns.T[::-1].copy() if xp is np else xp.flip(columns.T, axis=0)
    return Eigenpairs(to_host(values)[::-1], vectors)


class Eigensystem:
    """The eigenpairs of a positive semidefinite matrix, computed on demand.

    Each is as accurate as the entries that determine it allow, however unequal their scales, or as
    accurate as the contract for `precision` requires.
    """

    def __init__(self, matrix: Array, precision: Precision = "float64"):
        self.matrix, self.precision = matrix, precision
        self.size: int = matrix.shape[0]
        self._single = precision == "float32" and self.size >= LEAST_SINGLE
        self._few: Eigenpairs | None = None
        self._all: Eigenpairs | None = None
        self._deflated: Eigenpairs | None = None
        self._reduced: Tridiagonal | None = None

    @cached_property
    def participation_ratio(self) -> float:
        """(Σλ)² / Σλ². A fraction f of the trace needs at least f² times that many eigenvalues."""
        return 1 / float(row_squares(self.matrix / float(diagonal(self.matrix).sum())).sum())

    def worth_solving(self, fraction: float) -> int:
        """How many eigenpairs to try for `fraction` of the trace. Too few means solving twice."""
        if self.size <= SOON_SOLVED:
            return self.size // 3 + 1
        return int(fraction**2 * self.participation_ratio)

    def roughly(self, count: int) -> Eigenpairs:
        """The `count` leading pairs, or all, with errors relative to the largest eigenvalue."""
        if self._all is None and (self._few is None or self._few.size < count):
            small = NEVER_THREADED < self.size <= (1100 if 2 * count <= self.size else SOON_SOLVED)
            with quiet_blas(small and type(self.matrix) is np.ndarray):
                self._few = self._only_leading(count) if self.size > NEVER_THREADED else None
                self._all = None if self._few else eigh(self.matrix)
        return self._all or self._few  # type: ignore[return-value]

    def leading(self, count: int) -> Eigenpairs:
        """The `count` leading pairs, or more."""
        pairs = self.roughly(count)
        if pairs.values[-1] >= RESOLVED["float64"] * pairs.values[0]:
            return pairs
        if (resolved := count_resolved(pairs.values)) >= count:
            return pairs.part(0, resolved)
        if self._deflated is None or self._deflated.size < count:
            self._deflated = _deflate(self.matrix, pairs, count)
        return self._deflated

    def _only_leading(self, count: int) -> Eigenpairs | None:
        """Only `count` pairs, if that is cheaper than all and each is large enough to resolve."""
        machine = GPU if on_gpu(self.matrix) else CPU
        trace = float(diagonal(self.matrix).sum())
        if self._reduced is None and machine.iterating_pays(self.size, count, self._single):
            with suppress(StalledError):
                return self._iterated(count, trace, machine)
        if type(self.matrix) is not np.ndarray:
            return None
        # In a broad spectrum, float32 can resolve the requested eigenvalues.
        is_broad = self._single and count <= 2 * self.participation_ratio
        if not (is_broad or reducing_pays(self.size, count, self._single)):
            return None
        precision = "float32" if self._single else "float64"
        if self._reduced is None:
            workspace = np.empty_like(self.matrix, precision)
            self._reduced = Tridiagonal(np.divide(self.matrix, trace, out=workspace))
        values, vectors = self._reduced.leading(count)
        if values[-1] >= RESOLVED[precision] * values[0]:
            return Eigenpairs(values * trace, vectors)
        if not self._single:
            return None
        self._single, self._reduced = False, None
        return self._only_leading(count)

    def _iterated(self, count: int, trace: float, machine: Machine) -> Eigenpairs | None:
        matrix, step = self.matrix, machine.stepping(self.size)
        solver = Krylov(
            lambda rows: tall_dot(matrix, aligned_rows(rows.T)).T,
            Eigenpairs(np.empty(0), matrix[:0, :]),
            trace,
            TIGHT[self.precision],
            machine.width(count, 4 if count < 16 else 8),
            step_seconds=step,
            budget=machine.solving(self.size, count, self._single) / step / 1.3,
        )
        pairs = solver.leading(count).part(0, count)
        return pairs if pairs.size == count else None


def _deflate(matrix: Array, rest: Eigenpairs, count: int) -> Eigenpairs:
    """Resolve the small eigenpairs by repeated deflation. Rounding noise is returned as 0."""
    entries = diagonal(matrix)
    entries = np.maximum(entries, entries[entries > 0].min())  # a zero row has noise too
    done = rest.part(0, 0)
    while True:
        sizes, noise = np.abs(rest.values), NULL * rest.along(entries)
        settled = sizes >= RESOLVED["float64"] * sizes.max()
        if done.size and (sizes <= noise).all():
            settled[:] = True
        cleaned = Eigenpairs(np.where(rest.values > noise, rest.values, 0), rest.vectors)
        done = sorted_pairs(done, cleaned.where(settled))
        if settled.all():
            return done
        if np.count_nonzero(done.values) >= count:
            return done.where(done.values > 0)
        weak, image = _decoupled(matrix, rest.where(~settled), done.where(done.values > 0), entries)
        values, rotation = eigh(image @ weak.T)
        rest = Eigenpairs(values, rotation @ weak)


def _decoupled(
    matrix: Array, weak: Eigenpairs, strong: Eigenpairs, entries: Floats
) -> tuple[Array, Array]:
    """The `weak` vectors with the `strong` directions removed, and their products with `matrix`.

    Contamination of 1e-16 by a dominant eigenvector can outweigh a small eigenvalue.
    """
    roots = like(matrix, np.sqrt(strong.values))
    for _ in range(_MOST_CORRECTIONS):
        image = weak.vectors @ matrix
        leak = (image @ strong.vectors.T) / roots
        if (row_squares(leak) <= NULL * weak.along(entries)).all():
            return weak.vectors, image
        weak = Eigenpairs(weak.values, weak.vectors - (leak / roots) @ strong.vectors)
    raise StalledError("its weak eigenvectors could not be told from the strong ones")


def singular_pairs(rows: Array, strong: int) -> Eigenpairs:
    """The eigenpairs of rowsᵀ rows, where the first `strong` rows are orthogonal to all others.

    Only rotations of rows are used, which preserve the relative accuracy of each column. `rows` is
    overwritten.
    """
    levels: list[Eigenpairs] = []
    while True:
        directions = rows if strong == rows.shape[0] else rows[:strong, :]
        values = row_squares(directions)
        directions *= like(rows, 1 / np.sqrt(values)[:, None])
        levels.append(Eigenpairs(values, directions))
        if strong == rows.shape[0]:
            return sorted_pairs(*levels)
        rows = project_out(rows[strong:, :], sorted_pairs(*levels).vectors)
        values, rotation = eigh(rows @ rows.T)
        if values[0] < np.finfo(float).tiny:
            return sorted_pairs(*levels)
        rows, strong = rotation @ rows, count_resolved(values)


def strongest_rows(rows: Array, count: int, scale: Floats | None = None) -> tuple[Array, float]:
    """The best F of at most `count` rows with FᵀF ≈ rowsᵀ rows, and the top eigenvalue dropped.

    The rows of F are orthogonal. If `scale` is given, all this holds for the columns divided by it.
    """
    if scale is not None:
        scale = np.where(scale > 0, scale, np.inf)
    scaled = rows if scale is None else rows / like(rows, scale)
    values, rotation = eigh(gram_of_rows(scaled))
    kept = min(count, *rows.shape)
    if not values[0] > np.finfo(float).tiny:
        return rows[:0, :], 0.0
    if values[kept - 1] >= RESOLVED["float64"] * values[0]:
        lost = values[kept] if kept < len(values) and values[kept] > NULL * values[0] else 0
        return mixed(rotation[:kept, :], rows), float(lost)
    pairs = singular_pairs(rotation @ scaled, count_resolved(values))
    values, vectors = pairs.where(pairs.values > NULL * pairs.along(row_squares(scaled.T)))
    kept = min(kept, len(values))
    factor = vectors[:kept, :] * like(rows, np.sqrt(values[:kept, None]))
    if scale is not None:
        factor *= like(rows, np.where(scale < np.inf, scale, 0))
    return factor, float(values[kept:].max(initial=0))


def count_resolved(values: Floats) -> int:
    return int(np.count_nonzero(values >= RESOLVED["float64"] * values[0]))
