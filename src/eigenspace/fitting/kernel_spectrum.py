"""The eigenpairs of a kernel matrix: by Krylov steps over its tiles, or from the whole of it."""

import numpy as np

from eigenspace.kernels.matrix import KernelMatrix, can_solve_whole, whole_error
from eigenspace.linalg.arrays import Array, Precision, like, namespace
from eigenspace.linalg.costs import CPU, GPU, reducing_pays
from eigenspace.linalg.dense import TIGHT, eigh
from eigenspace.linalg.devices import on_gpu
from eigenspace.linalg.krylov import Krylov, StalledError
from eigenspace.linalg.pairs import Pairs, Tolerance
from eigenspace.linalg.threads import quiet_blas
from eigenspace.linalg.tridiagonal import Tridiagonal

MOST_ITERATED = 1000  # components
# Tighter than the contract, so that the scores of the training rows match their eigenvectors.
_TOLERANCES = {"float64": Tolerance(value=1e-9, angle=1e-8), "float32": TIGHT["float32"]}
_MOST_STEPS = 600
_ROWS_PER_STEP = 12  # the whole matrix is solved in the time of a step for each so many rows


class KernelSpectrum:
    """`trace` is the sum of the positive eigenvalues, once it is known."""

    def __init__(self, matrix: KernelMatrix, solver: str, precision: Precision):
        self._matrix, self._solver, self._precision = matrix, solver, precision
        self._nothing = Pairs(np.empty(0), like(matrix.points.z, np.empty((0, matrix.size))))
        self._krylov: Krylov | None = None
        self._machine = GPU if on_gpu(matrix.points.z) else CPU
        self._solved = self._nothing
        self._complete = matrix.noise == 0
        self.trace = matrix.trace if matrix.kernel.definite or self._complete else None
        self.route, self.reason = "dense", "all rows are alike"

    def leading(self, count: int) -> Pairs:
        """The `count` leading pairs or more. There may be fewer where the rest is rounding."""
        size = self._matrix.size
        if self._complete or self._solved.size >= count:
            return self._solved
        if self._solver == "dense":
            return self.solve_whole(count, "eigen_solver='dense' asks for it")
        affordable = count <= MOST_ITERATED or can_solve_whole(size)
        pays = affordable and self._machine.iterating_pays(size, count)
        if not pays and (self._solver == "auto" or count > min(MOST_ITERATED, size / 4)):
            return self.solve_whole(count, f"{count:,} of {size:,} pairs are too many to iterate")
        try:
            return self._iterate(count)
        except StalledError as error:
            return self.solve_whole(count, f"the krylov route gave way, as {error}")

    def solve_whole(self, count: int, reason: str) -> Pairs:
        matrix = self._matrix
        if not can_solve_whole(matrix.size):
            advice = "Try fewer components, a smaller gamma, or n_landmarks."
            raise whole_error(matrix.size, f"This fit ({reason})", advice)
        self.route, self.reason = "dense", reason
        with quiet_blas(64 < matrix.size <= 600):
            if reducing_pays(matrix.size, count) and namespace(matrix.points.z) is np:
                self._solved = Tridiagonal(matrix.whole()).leading(count)
            if self._solved.size < count:
                self._solved, self._complete = eigh(matrix.whole()), True
                if self.trace is None:
                    self.trace = matrix.positive_sum(self._solved.values)
        return self._solved

    def _iterate(self, count: int) -> Pairs:
        matrix, machine = self._matrix, self._machine
        if self._krylov is None:
            # Where tiles are computed again, more vectors to a step come almost free.
            on_host = 32 if matrix.recomputed else 8 if count < 100 else 16
            self._krylov = Krylov(
                self._step,
                self._nothing,
                max(matrix.trace, matrix.noise),
                _TOLERANCES[self._precision],
                machine.width(count, 4 if count < 4 and matrix.is_small else on_host),
                step_seconds=machine.stepping(matrix.size) * (1 + 10 * matrix.recomputed),
                definite=matrix.kernel.definite,
            )
        with quiet_blas(matrix.is_small or matrix.threaded):
            pairs = self._krylov.leading(count, floor=matrix.noise)
        self.route = "krylov"
        self.reason = f"{self._krylov.steps} steps over the kernel matrix of {matrix.size:,} rows"
        if matrix.recomputed:
            self.reason += f", {matrix.recomputed:.0%} of which was computed anew for each"
        return pairs

    def _step(self, vectors: Array) -> Array:
        """Steps are counted, not forecast: a narrow kernel looks flat, yet converges quickly."""
        size, steps = self._matrix.size, self._krylov.steps if self._krylov else 0
        if steps > (size / _ROWS_PER_STEP if can_solve_whole(size) else _MOST_STEPS):
            raise StalledError(f"the spectrum is too flat: no convergence in {steps} Krylov steps")
        return self._matrix.times(vectors)
