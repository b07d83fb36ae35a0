"""The cost model: rough seconds on a two-core CPU or a data-centre GPU. Only ratios matter."""

from typing import NamedTuple

VERY_FEW = 16  # bisection is fastest for at most 1/VERY_FEW of the eigenpairs
LEAST_SINGLE = 400  # the size from which float32 is worth the risk of a second solve


class Machine(NamedTuple):
    flop: float  # per operation of a float64 matrix product
    cell: float  # per element of an elementwise pass
    fetch: float  # per element read from a file or sent over the bus
    step: float  # the fixed overhead of one Krylov step
    eigh: tuple[float, float, float]  # coefficients of size³, size² and size

    def width(self, count: int, on_host: int) -> int:
        """The Krylov block size. On a GPU, extra vectors are almost free and steps are not."""
        return min(max(32, count), 128) if self is GPU else on_host

    def stepping(self, size: int) -> float:
        """The cost of one Krylov step on a matrix in memory."""
        return self.step + self.cell * size**2

    def iterating(self, size: int, count: int) -> float:
        """The cost of `count` eigenpairs by Lanczos, including the convergence checks."""
        width = self.width(count, 8)
        steps = usual_steps(count, width)
        return 1.3 * steps * self.stepping(size) + 2.5 * check_seconds(steps * width)

    def solving(self, size: int, count: int, single: bool = False) -> float:
        """The cost of `count` eigenpairs by LAPACK."""
        cube, square, unit = self.eigh
        whole = ((cube * size + square) * size + unit) * size
        single &= size >= LEAST_SINGLE
        if self is GPU or not reducing_pays(size, count, single):
            return whole
        return whole * (0.45 if count <= size / VERY_FEW else 0.75) * (0.5 if single else 1)

    def iterating_pays(self, size: int, count: int, single: bool = False) -> bool:
        return self.iterating(size, count) < self.solving(size, count, single)


CPU = Machine(flop=1 / 160e9, cell=0.4e-9, fetch=10e-9, step=0.15e-3, eigh=(7e-11, 2e-8, 0))
# From data sheets: products are cheap, but a dense eigensolver launches many small kernels.
GPU = Machine(flop=1 / 40e12, cell=8e-12, fetch=0.5e-9, step=1e-3, eigh=(1e-12, 2e-9, 1e-5))


def reducing_pays(size: int, count: int, single: bool = False) -> bool:
    """Whether computing only `count` eigenpairs of a NumPy matrix beats computing all."""
    return size >= 128 and count <= size / (2 if single else 4)


def usual_steps(count: int, width: int) -> float:
    """The typical number of Krylov steps when the eigenvalues decay as 1/i."""
    return 7 + 3 * count / width


def check_seconds(size: float) -> float:
    """The cost of a convergence check: Rayleigh-Ritz on `size` basis vectors, on the host."""
    return 1e-4 + 5.5e-8 * size**2
