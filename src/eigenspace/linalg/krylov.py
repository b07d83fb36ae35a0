"""The leading eigenpairs of an operator that is known only through its products."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

from eigenspace.linalg.arrays import Array, Floats, like, namespace, to_host
from eigenspace.linalg.basis import fixed_generator, normalized, orthonormalized, project_out
from eigenspace.linalg.costs import looking
from eigenspace.linalg.lanczos import Lanczos, Operator, Ritz
from eigenspace.linalg.pairs import RESOLVED, Pairs, Tolerance, joined

_SAFETY = 0.3
_FORECAST_SHARE = 0.6  # convergence speeds up, so the forecast is too gloomy
_BEST_GAIN = 300  # that a step has on the residuals, where the forecast sees no end to them
_MOST_STEPS = 20_000
_NOBODY = np.empty(0), np.empty(0)


class StalledError(ArithmeticError):
    """The iteration would need more products than it was allowed."""


def basis_capacity(count: int, width: int) -> int:
    return 3 * count + 20 * width


@dataclass
class Krylov:
    """Finds eigenpairs of A from the top down, in rounds.

    A round of Lanczos is trusted down to `resolved` times its largest eigenvalue, and up to the
    first eigenvalue that may have more copies than it can see. The next round works on A without
    the pairs found so far, so small eigenvalues keep their relative accuracy.
    """

    apply: Operator
    found: Pairs  # starts empty; its vectors give the size and the array library
    trace: float
    tolerance: Tolerance
    width: int
    _: KW_ONLY
    step_seconds: float  # roughly, to weigh against a look at the convergence
    budget: float = math.inf  # the products that a direct method would cost
    resolved: float = RESOLVED["float64"]
    definite: bool = True  # whether A is known to be positive semidefinite
    guess: Array = None  # fewer than `width` rows near the leading eigenvectors
    steps: int = 0
    census: tuple[Floats, Floats] = _NOBODY  # of the eigenvalues beyond those found
    _n_pure: int = 0

    def leading(self, count: int, floor: float | None = None) -> Pairs:
        """At least `count` pairs, or all with eigenvalues above `floor`.

        Without a floor, the search ends at `resolved` times the largest eigenvalue.
        """
        while self.found.size < count:
            lowest = self.resolved * self.found.values.max(initial=0) if floor is None else floor
            if self.definite:  # else a power step would amplify the negative directions
                self._purify()
            pairs, complete = self._round(count - self.found.size, lowest / self.trace)
            self.found = joined(self.found, Pairs(pairs.values * self.trace, pairs.vectors))
            if not pairs.size or (complete and floor is None):
                break
        return self.found

    def _purify(self) -> None:
        """One power step, which clears what is found of the weaker directions still to come."""
        vectors = self.found.vectors
        for start in range(self._n_pure, self.found.size, self.width):
            rows = slice(start, min(start + self.width, self.found.size))
            image = project_out(self.apply(vectors[rows, :]) / self.trace, vectors[:start, :])
            vectors[rows, :] = orthonormalized(normalized(image))
        self._n_pure = self.found.size

    def _deflated(self, rows: Array) -> Array:
        self.steps += 1
        known = self.found.vectors
        return project_out(self.apply(project_out(rows, known)) / self.trace, known)

    def _round(self, count: int, floor: float) -> tuple[Pairs, bool]:
        """Up to `count` more pairs, and whether they are all that this round could resolve."""
        known = self.found.vectors
        size, capacity = known.shape[1], basis_capacity(count, self.width)
        if size <= capacity + self.width + self.found.size:
            self.census = _NOBODY
            return self._small_round(floor), True
        rng = fixed_generator(self.found.size + 1)
        start = project_out(like(known, rng.standard_normal((self.width, size))), known)
        n_random = self.width
        if self.guess is not None:  # the random rows see whatever it is blind to
            n_random -= self.guess.shape[0]
            start[n_random:, :], self.guess = self.guess, None
        lanczos = Lanczos(self._deflated, start, capacity, rng)
        ritz, count = self._converge(lanczos, count, floor)
        certain = _before_hidden_copies(ritz.values[:count], self.width, self.tolerance)
        values, counts = lanczos.census(ritz, n_random)
        self.census = values[certain:] * self.trace, counts[certain:]
        if certain < count:
            self.width *= 2
        vectors = project_out(lanczos.vectors(ritz, certain), known)
        return Pairs(ritz.values[:certain], vectors), certain == count

    def _small_round(self, floor: float) -> Pairs:
        """The basis would fill the space, so take the whole matrix at once."""
        known = self.found.vectors
        matrix = self._deflated(like(known, np.eye(known.shape[1])))
        values, columns = namespace(known).linalg.eigh(matrix)
        pairs = joined(Pairs(to_host(values), project_out(columns.T, known)))
        return pairs.where(pairs.values > max(floor, self.resolved * pairs.values[0]))

    def _converge(self, lanczos: Lanczos, count: int, floor: float) -> tuple[Ritz, int]:
        """Grow until the leading pairs meet the tolerance; returns them and their number."""
        width, wait = lanczos.width, math.ceil(count / lanczos.width) + 1
        wait = 2 * wait + 1 if self._look(2 * wait * width) > 1 / 2 else wait
        while True:
            lanczos.grow()
            wait -= 1
            if wait > 0 and not lanczos.full:
                continue
            ritz = lanczos.ritz()
            lowest = max(floor, self.resolved * ritz.values[0])
            wanted = int(np.count_nonzero(ritz.values[:count] > lowest))
            excess = _excess(ritz, wanted, width, self.tolerance)
            # A Ritz value still under the limit may be on its way up to it.
            rising = wanted < count and ritz.values[wanted] + ritz.residuals[wanted] > lowest
            if excess <= 1 and not rising:
                return ritz, wanted
            remaining = _steps_left(ritz, max(wanted, 1), width, excess, self._mean_left(ritz))
            if remaining > self.budget or self.steps > min(2.5 * self.budget, _MOST_STEPS):
                raise StalledError(
                    f"the spectrum is too flat: no convergence in {self.steps} Krylov steps"
                )
            # This spacing balances the looks against the steps that the last one comes too late.
            spacing = math.sqrt(2 * self.steps * self._look(lanczos.size))
            soonest = math.log(max(excess, 1), _BEST_GAIN)
            wait = round(min(_FORECAST_SHARE * remaining, max(spacing, soonest)))
            if lanczos.full:
                lanczos.restart(ritz, (lanczos.size + count) // 2 - width)

    def _look(self, size: int) -> float:
        """The steps that it costs to solve a basis of `size` rows."""
        return looking(size) / self.step_seconds

    def _mean_left(self, ritz: Ritz) -> float:
        """The mean of the eigenvalues that are neither found nor in the basis."""
        taken = self.found.values.sum() / self.trace + ritz.values.sum()
        return float(1 - taken) / int(
            self.found.vectors.shape[1] - self.found.size - len(ritz.values)
        )


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def allowed_residuals(
    values: Floats, residuals: Floats, count: int, tolerance: Tolerance
) -> Floats:
    """For each of the first `count` Ritz values, the residual that meets the tolerance.

    A residual r bounds the eigenvalue's error by r, and the angle by r over the gap. A neighbour
    that has itself converged does not narrow that gap, as r is orthogonal to it.
    So the gap is to some later value, less a toll for the residuals of those before that.
    """
    distances = values[:count, None] - values
    tolls = np.where(np.eye(count, len(values), dtype=bool), 0, (residuals / distances) ** 2)
    gaps = (distances - residuals)[:, 1:] / np.sqrt(1 + np.cumsum(tolls, axis=1)[:, :-1])
    widest = np.fmax.reduce(gaps, axis=1, initial=0)
    allowed: Floats = np.maximum(tolerance.value * values[:count], tolerance.angle * widest)
    return _SAFETY * allowed


def _excess(ritz: Ritz, count: int, width: int, tolerance: Tolerance) -> float:
    """The worst ratio of a residual to what is allowed."""
    near = slice(0, count + width + count // 4)
    allowed = allowed_residuals(ritz.values[near], ritz.residuals[near], count, tolerance)
    return float(np.max(ritz.residuals[:count] / allowed, initial=0))


def _steps_left(ritz: Ritz, count: int, width: int, excess: float, mean_left: float) -> float:
    """Chebyshev's estimate, from the gap between the last wanted value and the unwanted ones.

    Ritz values spread out at first, even in a flat spectrum. The mean of the rest gives that away.
    """
    values, last = ritz.values, ritz.values[count - 1]
    unwanted = values[min(max(count + width, len(values) // 4), len(values)) - 1]
    if unwanted <= 0 or excess <= 1:
        return 1
    ratio = min(last / unwanted, (last + ritz.residuals[count - 1]) / max(mean_left, 1e-300))
    if len(values) < 2 * count:  # too early to tell
        ratio = max(ratio, 2)
    return math.log(excess) / math.acosh(max(2 * ratio - 1, 1 + 1e-9))


def _before_hidden_copies(values: Floats, width: int, tolerance: Tolerance) -> int:
    """How many values end with the first cluster as large as the block, which may be larger."""
    apart = values[:-1] - values[1:] > 10 * tolerance.value * values[:-1]
    ends = np.append(np.flatnonzero(apart) + 1, len(values))
    large = np.diff(ends, prepend=0) >= width
    return int(ends[large][0]) if large.any() else len(values)
