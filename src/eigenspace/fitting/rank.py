"""How many components to keep."""

import math
from collections.abc import Callable

import numpy as np

from eigenspace.fitting.spectrum import Spectrum
from eigenspace.linalg.arrays import Floats
from eigenspace.linalg.pairs import NULL

_TIE = 1e-9


def choose_count(spectrum: Spectrum, wanted: int | float | str | None) -> int:
    if wanted is None:
        return spectrum.most_components
    if isinstance(wanted, str):
        return _most_likely(spectrum)
    if 0 < wanted < 1:
        return count_explaining(float(wanted), spectrum.total, spectrum.values, spectrum.max_rank)
    return int(wanted)


def require_count(count: int, most: int) -> None:
    if count > most:
        raise ValueError(
            f"n_components={count} must be between 0 and min(n_samples, n_features)={most}. "
            "Ask for fewer components."
        )


def count_explaining(
    fraction: float, total: float, leading: Callable[[int], Floats], max_rank: int
) -> int:
    """The fewest components that explain more than `fraction`. A tie is not left to rounding."""
    target, count = total * min(fraction * (1 + 1e-12), 1 - 1e-14), 16
    while max_rank:
        count = min(count, max_rank)
        values = leading(count)[:max_rank]
        sums = np.cumsum(values)
        if sums[-1] > target:
            return int(np.searchsorted(sums, target, side="right")) + 1
        if len(values) < count or len(values) == max_rank or values[-1] == 0:
            return int(np.count_nonzero(values))
        # No later eigenvalue is larger than the last, so at least this many more are needed.
        count = max(2 * len(values), len(values) + int(2 * (target - sums[-1]) / values[-1]))
    return 1


def _most_likely(spectrum: Spectrum) -> int:
    weight, d = spectrum.marginals.weight, len(spectrum.units.scale)
    if spectrum.most_components < d:
        raise ValueError(
            "n_components='mle' is only supported if n_samples >= n_features. "
            "Pass a count or a fraction."
        )
    if spectrum.max_rank <= 1:
        return 1
    pairs = spectrum.pairs(spectrum.max_rank)
    values = pairs.values[pairs.values > NULL * pairs.along(spectrum.units.variances)]
    if len(values) < d:  # no noise is left beyond the rank, so the evidence for it is unbounded
        return len(values)
    n = weight if weight > 2 else spectrum.marginals.n_rows  # so little is a sum of shares
    return int(np.argmax(_log_evidence(values / values[0], n))) + 1


def _log_evidence(values: Floats, n: float) -> Floats:
    """For each k in 1 … d − 1, Laplace's approximation to the evidence (Minka, 2000, eq. 30).

    It is undefined between equal eigenvalues: no k may split them, and they add no curvature.
    """
    d = len(values)
    evidence = np.full(d - 1, -np.inf)
    prior = curvature = 0.0
    for k in range(1, d):
        kept, last, rest = values[:k], values[k - 1], values[k:]
        noise = rest.mean()
        prior += math.lgamma((d - k + 1) / 2) - (d - k + 1) / 2 * math.log(math.pi) - math.log(2)
        curvature += _log_gaps(last, rest) + _log_gaps(1 / last, 1 / kept[:-1])
        if last - rest[0] <= _TIE * last:
            continue
        angles = d * k - k * (k + 1) / 2
        log_hessian = curvature + (d - k) * np.log(1 / noise - 1 / kept).sum() + angles * np.log(n)
        likelihood = -n / 2 * (np.log(kept).sum() + (d - k) * np.log(noise))
        volume = (angles + k) / 2 * np.log(2 * np.pi) - log_hessian / 2 - k / 2 * np.log(n)
        evidence[k - 1] = prior + likelihood + volume
    return evidence


def _log_gaps(larger: float, smaller: Floats) -> float:
    gaps = larger - smaller
    return float(np.log(gaps[gaps > _TIE * larger]).sum())
