"""Thick-restart block Lanczos with full reorthogonalization.

`Lanczos` grows the basis; `Krylov` decides when to stop, and deflates converged eigenpairs. An
`Operator` maps rows V ↦ V A for a symmetric A, which `Lanczos` needs to be of norm at most about 1.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    empty_like,
    like,
    namespace,
    row_squares,
    to_host,
)
from eigenspace.backend.devices import decompose
from eigenspace.backend.precision import RESOLVED, Tolerance
from eigenspace.backend.products import mixed, overlaps
from eigenspace.backend.tuning import check_seconds
from eigenspace.eigen.basis import fixed_generator, normalized, orthonormalized, project_out
from eigenspace.eigen.eigenpairs import Eigenpairs, sorted_pairs

Operator: TypeAlias = Callable[[Array], Array]
_SAFETY = 0.3
_FORECAST_FRACTION = 0.6  # convergence accelerates, so the estimate of steps left is too high
_BEST_GAIN = 300  # the most that one step is assumed to reduce the residuals by
_MOST_STEPS = 20_000
_CROWDED, _FLAT = 3, 15  # eigenvalues for each Ritz value; likewise, after only two steps
_NO_DENSITY = np.empty(0), np.empty(0)


_CHANCE_COUNT = 10  # a random start rarely gives a single eigenvalue a count this high


class Ritz(NamedTuple):
    """Ritz values in descending order, with the residual norms ‖Av − λv‖."""

    values: Floats
    residuals: Floats
    coordinates: Floats


class Lanczos:
    """An orthonormal basis of the Krylov space of V, VA, VA², …, and A projected onto it.

    A is symmetric positive semidefinite. The space holds only as many copies of a repeated
    eigenvalue as V has rows.
    """

    def __init__(self, apply: Operator, start: Array, capacity: int, rng: np.random.Generator):
        self.width: int = start.shape[0]
        self.n_random = self.width  # the first rows of `start`; any others are a guess
        self.size = 0
        self._apply = apply
        self._rng = rng
        self._basis = empty_like(start, (capacity, start.shape[1]))
        self._projected = np.zeros((capacity, capacity))
        self._next = orthonormalized(start)
        self._coupling = np.zeros((self.width, self.width))
        self._coupled_from = 0
        self._before_restart: Ritz | None = None  # the Ritz pairs just before the first restart

    @property
    def full(self) -> bool:
        return self.size + self.width > len(self._projected)

    def grow(self) -> None:
        """Add one block to the basis, at the cost of one product with A."""
        new = slice(self.size, self.size + self.width)
        self._basis[new, :] = self._next
        self._projected[new, :] = 0
        self.size = new.stop
        residual = self._apply(self._next)
        length = np.sqrt(row_squares(residual).max())
        # The recurrence leaves only rounding error, so one full reorthogonalization is enough.
        for known in (slice(self._coupled_from, self.size), slice(0, self.size)):
            overlap = overlaps(residual, self._basis[known, :])
            residual = residual - mixed(overlap, self._basis[known, :])
            self._projected[new, known] += to_host(overlap)
        self._next = self._next_block(residual, length)
        self._coupling = to_host(residual @ self._next.T)
        self._coupled_from = new.start

    def ritz(self) -> Ritz:
        values, columns = np.linalg.eigh(self._projected[: self.size, : self.size])
        coordinates = np.ascontiguousarray(columns.T[::-1])
        residuals = np.linalg.norm(coordinates[:, -self.width :] @ self._coupling, axis=1)
        return Ritz(values[::-1], residuals, coordinates)

    def vectors(self, ritz: Ritz, count: int) -> Array:
        return mixed(like(self._basis, ritz.coordinates[:count]), self._basis[: self.size, :])

    def crowding(self, ritz: Ritz, count: int) -> float:
        """How many eigenvalues one of the first `count` Ritz values typically represents."""
        if self._before_restart:
            return 1
        return math.exp(np.log(np.maximum(self._counts(ritz)[:count], 0.01)).mean())

    def spectral_density(self, ritz: Ritz) -> tuple[Floats, Floats]:
        """Ritz values, and the estimated number of eigenvalues that each represents.

        A converged value counts as one.
        """
        values, residuals, _ = ritz = self._before_restart or ritz
        counts = self._counts(ritz)
        is_alone = (residuals < -0.3 * np.diff(values, append=0)) & (counts < _CHANCE_COUNT)
        return values, np.where(is_alone, 1, counts)

    def restart(self, ritz: Ritz, keep: int) -> None:
        """Thick restart: shrink the basis to the `keep` leading Ritz vectors."""
        self._before_restart = self._before_restart or ritz
        self._basis[:keep, :] = self.vectors(ritz, keep)
        self._projected[:keep, :keep] = np.diag(ritz.values[:keep])
        self.size, self._coupled_from = keep, 0

    def _counts(self, ritz: Ritz) -> Floats:
        """Stochastic Lanczos quadrature, from the random rows of the starting block."""
        weights = row_squares(ritz.coordinates[:, : self.n_random]) / self.n_random
        return weights * self._basis.shape[1]

    def _next_block(self, residual: Array, length: float) -> Array:
        """Orthonormal rows, orthogonal to the basis, whose span contains `residual`."""
        spread, axes = np.linalg.eigh(to_host(residual @ residual.T))
        if spread[0] > 1e-6 * length**2:
            rows = like(residual, axes.T / np.sqrt(spread)[:, None]) @ residual
            return rows if spread[0] > 1e-2 * spread[-1] else orthonormalized(rows)
        # Breakdown: a subspace is invariant. Noise at rounding level supplies new directions.
        noise = self._rng.standard_normal(residual.shape) / np.sqrt(residual.shape[1])
        rows = residual + like(residual, noise * (1e-15 * length or 1))
        for _ in range(2):
            rows = project_out(rows, self._basis[: self.size, :])
            rows = namespace(rows).linalg.qr(rows.T)[0].T
        return rows


class StalledError(ArithmeticError):
    """The iteration would need more products than it was allowed."""


def too_flat(steps: int) -> StalledError:
    return StalledError(f"the spectrum is too flat: no convergence in {steps} Krylov steps")


def basis_capacity(count: int, width: int) -> int:
    return 3 * count + 20 * width


@dataclass
class Krylov:
    """Finds the leading eigenpairs of A by rounds of Lanczos with deflation.

    A round is trusted down to `resolved` times its largest eigenvalue, and up to the first
    eigenvalue whose multiplicity may exceed the block size. The next round deflates the pairs found
    so far, so small eigenvalues keep their relative accuracy.
    """

    apply: Operator
    found: Eigenpairs  # starts empty; its vectors give the size and the array library
    trace: float
    tolerance: Tolerance
    width: int
    _: KW_ONLY
    step_seconds: float  # a rough cost, to compare with that of a convergence check
    budget: float = math.inf  # the cost of a direct method, in products
    resolved: float = RESOLVED["float64"]
    definite: bool = True  # whether A is known to be positive semidefinite
    # Fewer than `width` rows near the leading eigenvectors. They must carry `GUESS_NOISE`.
    guess: Array | None = None
    steps: int = 0
    spectral_density: tuple[Floats, Floats] = _NO_DENSITY  # of the eigenvalues beyond those found
    _n_pure: int = 0

    def leading(self, count: int, floor: float | None = None) -> Eigenpairs:
        """At least `count` pairs, or all with eigenvalues above `floor`.

        Without a floor, the search ends at `resolved` times the largest eigenvalue.
        """
        while self.found.size < count:
            lowest = self.resolved * self.found.values.max(initial=0) if floor is None else floor
            if self.definite:  # else a power step would amplify the negative directions
                self._purify()
            pairs, complete = self._round(count - self.found.size, lowest / self.trace)
            self.found = sorted_pairs(
                self.found, Eigenpairs(pairs.values * self.trace, pairs.vectors)
            )
            if not pairs.size or (complete and floor is None):
                break
        return self.found

    def _purify(self) -> None:
        """One power step, which damps the smaller eigendirections in the vectors found so far."""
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

    def _round(self, count: int, floor: float) -> tuple[Eigenpairs, bool]:
        """Up to `count` more pairs, and whether they are all that this round could resolve."""
        known = self.found.vectors
        size, capacity = known.shape[1], basis_capacity(count, self.width)
        if size <= capacity + self.width + self.found.size:
            self.spectral_density = _NO_DENSITY
            return self._small_round(floor), True
        rng = fixed_generator(self.found.size + 1)
        start = project_out(like(known, rng.standard_normal((self.width, size))), known)
        n_random = self.width
        if self.guess is not None:
            n_random -= self.guess.shape[0]
            start[n_random:, :], self.guess = self.guess, None
        lanczos = Lanczos(self._deflated, start, capacity, rng)
        lanczos.n_random = n_random
        ritz, count = self._converge(lanczos, count, floor)
        certain = _before_hidden_copies(ritz.values[:count], self.width, self.tolerance)
        values, counts = lanczos.spectral_density(ritz)
        self.spectral_density = values[certain:] * self.trace, counts[certain:]
        if certain < count:
            self.width *= 2
        vectors = project_out(lanczos.vectors(ritz, certain), known)
        return Eigenpairs(ritz.values[:certain], vectors), certain == count

    def _small_round(self, floor: float) -> Eigenpairs:
        """The basis would span the whole space, so form the matrix and solve it directly."""
        known = self.found.vectors
        matrix = self._deflated(like(known, np.eye(known.shape[1])))
        values, columns = decompose(namespace(known), "eigh", matrix)
        pairs = sorted_pairs(Eigenpairs(to_host(values), project_out(columns.T, known)))
        return pairs.where(pairs.values > max(floor, self.resolved * pairs.values[0]))

    def _converge(self, lanczos: Lanczos, count: int, floor: float) -> tuple[Ritz, int]:
        """Grow until the leading pairs meet the tolerance; returns them and their number."""
        width, wait = lanczos.width, math.ceil(count / lanczos.width) + 1
        wait = 2 * wait + 1 if self._check_cost(2 * wait * width) > 1 / 2 else wait
        while True:
            lanczos.grow()
            wait -= 1
            if lanczos.size == 2 * width and wait > 0 and self.budget < math.inf:
                self._stall_if_flat(lanczos, count)
            if wait > 0 and not lanczos.full:
                continue
            ritz = lanczos.ritz()
            lowest = max(floor, self.resolved * ritz.values[0])
            wanted = int(np.count_nonzero(ritz.values[:count] > lowest))
            excess = _excess(ritz, wanted, width, self.tolerance)
            # A Ritz value below the cutoff may still rise above it.
            rising = wanted < count and ritz.values[wanted] + ritz.residuals[wanted] > lowest
            if excess <= 1 and not rising:
                return ritz, wanted
            remaining = _steps_left(ritz, max(wanted, 1), width, excess, self._mean_left(ritz))
            if (crowding := lanczos.crowding(ritz, wanted + width // 2)) > _CROWDED:
                remaining = _steps_in_bulk(lanczos.size // width, crowding, self.tolerance)
            if remaining > self.budget or self.steps > min(2.5 * self.budget, _MOST_STEPS):
                raise too_flat(self.steps)
            # This interval balances the cost of checks against steps wasted after convergence.
            spacing = math.sqrt(2 * self.steps * self._check_cost(lanczos.size))
            soonest = remaining / 3 if crowding > _CROWDED else math.log(max(excess, 1), _BEST_GAIN)
            wait = round(min(_FORECAST_FRACTION * remaining, max(spacing, soonest)))
            if lanczos.full:
                lanczos.restart(ritz, (lanczos.size + count) // 2 - width)

    def _stall_if_flat(self, lanczos: Lanczos, count: int) -> None:
        """Two steps show whether even the first eigenvalues are crowded."""
        if (crowding := lanczos.crowding(lanczos.ritz(), lanczos.width)) > _FLAT:
            steps = _steps_in_bulk(2, crowding, self.tolerance) + 3 * count / lanczos.width
            if steps > self.budget:
                raise too_flat(self.steps)

    def _check_cost(self, size: int) -> float:
        """The cost, in steps, of a convergence check on a basis of `size` rows."""
        return check_seconds(size) / self.step_seconds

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

    A residual r bounds the eigenvalue's error by r, and the angle by r over the eigenvalue gap. A
    converged neighbour does not narrow that gap, as r is orthogonal to it. So the gap is measured
    to a later value, with a penalty for the residuals of the values before that one.
    """
    distances = values[:count, None] - values
    penalties = np.where(np.eye(count, len(values), dtype=bool), 0, (residuals / distances) ** 2)
    gaps = (distances - residuals)[:, 1:] / np.sqrt(1 + np.cumsum(penalties, axis=1)[:, :-1])
    widest = np.fmax.reduce(gaps, axis=1, initial=0)
    allowed: Floats = np.maximum(tolerance.value * values[:count], tolerance.angle * widest)
    return _SAFETY * allowed


def _excess(ritz: Ritz, count: int, width: int, tolerance: Tolerance) -> float:
    """The worst ratio of a residual to what is allowed."""
    near = slice(0, count + width + count // 4)
    allowed = allowed_residuals(ritz.values[near], ritz.residuals[near], count, tolerance)
    return float(np.max(ritz.residuals[:count] / allowed, initial=0))


def _steps_left(ritz: Ritz, count: int, width: int, excess: float, mean_left: float) -> float:
    """The Chebyshev estimate, from the gap between the last wanted value and the unwanted ones.

    Early Ritz values spread out even in a flat spectrum. The mean of the rest detects that case.
    """
    values, last = ritz.values, ritz.values[count - 1]
    unwanted = values[min(max(count + width, len(values) // 4), len(values)) - 1]
    if unwanted <= 0 or excess <= 1:
        return 1
    ratio = min(last / unwanted, (last + ritz.residuals[count - 1]) / max(mean_left, 1e-300))
    if len(values) < 2 * count:  # too early to tell
        ratio = max(ratio, 2)
    return math.log(excess) / math.acosh(max(2 * ratio - 1, 1 + 1e-9))


def _steps_in_bulk(steps: int, crowding: float, tolerance: Tolerance) -> float:
    """The steps left while the wanted Ritz values each still represent many eigenvalues.

    The Chebyshev estimate then takes their spacing for that of the eigenvalues, and is a third of
    the truth. This one is fitted to runs on flat, power-law, image and count spectra, to about 25%.
    """
    return steps * (3.3 * crowding**0.4 * math.log(tolerance.angle, 1e-6) ** 0.5 - 1)


def _before_hidden_copies(values: Floats, width: int, tolerance: Tolerance) -> int:
    """The number of values through the first cluster that fills a block, and may be incomplete."""
    apart = values[:-1] - values[1:] > 10 * tolerance.value * values[:-1]
    ends = np.append(np.flatnonzero(apart) + 1, len(values))
    large = np.diff(ends, prepend=0) >= width
    return int(ends[large][0]) if large.any() else len(values)
