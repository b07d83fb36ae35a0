"""Rough seconds on a two-core machine or a data-centre GPU. Only their ratios matter."""

from typing import NamedTuple

VERY_FEW = 16  # times fewer pairs than all are quickest to find by bisection
LEAST_SINGLE = 400  # the size from which float32 is worth the risk of solving again


class Machine(NamedTuple):
    flop: float  # in a float64 matrix product
    cell: float  # of an elementwise pass
    fetch: float  # of a cell that comes from a file, or over the bus
    step: float  # the small work and the waits of one Krylov step
    eigh: tuple[float, float, float]  # for each cube, square and unit of the size

    def width(self, count: int, on_host: int) -> int:
        """The vectors to a Krylov step. On a GPU they come almost free, and steps do not."""
        return min(max(32, count), 128) if self is GPU else on_host

    def stepping(self, size: int) -> float:
        """One Krylov step on a matrix at hand."""
        return self.step + self.cell * size**2

    def iterating(self, size: int, count: int) -> float:
        """All the steps for `count` pairs of it, and the looks at their convergence."""
        width = self.width(count, 8)
        steps = usual_steps(count, width)
        return 1.3 * steps * self.stepping(size) + 2.5 * looking(steps * width)

    def solving(self, size: int, count: int, single: bool = False) -> float:
        """The same pairs by LAPACK."""
        cube, square, unit = self.eigh
        whole = ((cube * size + square) * size + unit) * size
        single &= size >= LEAST_SINGLE
        if self is GPU or not reducing_pays(size, count, single):
            return whole
        return whole * (0.45 if count <= size / VERY_FEW else 0.75) * (0.5 if single else 1)

    def iterating_pays(self, size: int, count: int, single: bool = False) -> bool:
        return self.iterating(size, count) < self.solving(size, count, single)


CPU = Machine(flop=1 / 160e9, cell=0.4e-9, fetch=10e-9, step=0.15e-3, eigh=(7e-11, 2e-8, 0))
# From data sheets: products are cheap, while a dense solver is a long chain of small launches.
GPU = Machine(flop=1 / 40e12, cell=8e-12, fetch=0.5e-9, step=1e-3, eigh=(1e-12, 2e-9, 1e-5))


def reducing_pays(size: int, count: int, single: bool = False) -> bool:
    """Whether `count` pairs of a NumPy matrix are quicker to find by themselves than with all."""
    return size >= 128 and count <= size / (2 if single else 4)


def usual_steps(count: int, width: int) -> float:
    """Typical of eigenvalues that fall as 1/i."""
    return 7 + 3 * count / width


def looking(size: float) -> float:
    """Solving a Krylov basis of `size` rows, which is done on the host."""
    return 1e-4 + 5.5e-8 * size**2
