"""How many components to keep."""

import math
from collections.abc import Callable

import numpy as np

from eigenspace.backend.arrays import Floats, Precision
from eigenspace.backend.precision import NULL
from eigenspace.models.linear import Imputation
from eigenspace.parameters import argument, parameter
from eigenspace.pca.rules import THRESHOLDS, TIE, WHOLE, Scree, count_above
from eigenspace.pca.spectrum import Spectrum


def choose_count(
    spectrum: Spectrum,
    wanted: int | float | str | None,
    precision: Precision,
    n_ignored: int = 0,
    imputation: Imputation | None = None,
) -> int:
    if wanted is None:
        return spectrum.most_components
    if isinstance(wanted, str):
        scree = Scree.of(spectrum.standardizer, spectrum.statistics, precision)
        if wanted == "mle":
            count = _most_likely(spectrum, len(spectrum.standardizer.scale) - n_ignored)
        else:
            count = _count_by_threshold(spectrum, wanted, scree)
        return supported_count(count, wanted, scree, imputation)
    if 0 < wanted < 1:
        fraction, most = float(wanted), spectrum.max_rank
        first = spectrum.worth_solving(fraction) if most else 0
        return count_explaining(fraction, spectrum.total, spectrum.values, most, first)
    return int(wanted)


def supported_count(count: int, rule: str, scree: Scree, imputation: Imputation | None) -> int:
    """A rule's `count`, capped by what the rule keeps for the data before imputation.

    Imputed values come from the components, so they would confirm even components of pure noise.
    """
    if imputation is None or not count or not imputation.variances.any():
        return count
    scree = scree._replace(variances=imputation.variances[imputation.variances > 0])
    if not len(values := imputation.eigenvalues[: scree.size]):
        return count
    if rule == "mle":
        is_whole = len(values) == len(scree.variances) > 1 and values[-1] > scree.rounding
        return min(count, most_likely(values, scree.freedom + 1)) if is_whole else count
    passed = count_above(values, THRESHOLDS[rule](scree, values))
    return min(count, passed) if passed < len(values) else count


def outcome(spectrum: Spectrum, rule: str, count: int) -> str:
    """The result of a rule, as text for the diagnostics."""
    if not count:
        return f"by the {rule} rule no component stands out from noise"
    if spectrum.error_bound and count == len(spectrum.values(count)):
        return (
            f"the {rule} rule keeps all {count}, and might keep more with a larger "
            f"{parameter('max_rank')}"
        )
    return f"the {rule} rule keeps {count}"


def require_count(count: int, most: int) -> None:
    if count > most:
        raise ValueError(
            f"{argument('n_components', count)} must be between 0 and the number of rows or "
            f"columns, {most}. Ask for fewer components."
        )


def count_explaining(
    fraction: float, total: float, leading: Callable[[int], Floats], max_rank: int, first: int = 0
) -> int:
    """The fewest components that explain more than `fraction`. Rounding does not decide ties."""
    target, count = total * min(fraction * (1 + 1e-12), 1 - 1e-14), max(16, first)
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


def leading_values(spectrum: Spectrum, count: int, size: int) -> Floats:
    """At least `count` of `size` eigenvalues, unless a low-rank summary has dropped them."""
    values = np.maximum(spectrum.values(count)[:size], 0)
    return values if spectrum.error_bound else np.pad(values, (0, max(0, count - len(values))))


def _count_by_threshold(spectrum: Spectrum, rule: str, scree: Scree) -> int:
    wanted = scree.size if rule == "gavish-donoho" and scree.size <= WHOLE else 8
    while scree.size:
        wanted = min(wanted, scree.size)
        values = leading_values(spectrum, wanted, scree.size)
        count = count_above(values, THRESHOLDS[rule](scree, values))
        if count < len(values) or count == scree.size or len(values) < wanted:
            return count
        wanted = 2 * len(values)
    return 0


def _most_likely(spectrum: Spectrum, d: int) -> int:
    if spectrum.most_components < d:
        raise ValueError(
            f"{argument('n_components', 'mle')} is only supported if n_samples >= n_features. "
            "Pass a count or a fraction."
        )
    if spectrum.max_rank <= 1:
        return 1
    pairs = spectrum.pairs(spectrum.max_rank)
    values = pairs.values[pairs.values > NULL * pairs.along(spectrum.standardizer.variances)]
    if len(values) < d:  # no noise is left beyond the rank, so the evidence for it is unbounded
        return len(values)
    return most_likely(values, spectrum.statistics.sample_size)


def most_likely(values: Floats, n: float) -> int:
    """Minka's MLE of the rank, for a full spectrum of at least two positive values."""
    return int(np.argmax(_log_evidence(values / values[0], n))) + 1


def _log_evidence(values: Floats, n: float) -> Floats:
    """For each k in 1 … d − 1, Laplace's approximation to the evidence (Minka, 2000, eq. 30).

    It is undefined for equal eigenvalues: no k may split them, and they add nothing to the Hessian.
    """
    d = len(values)
    evidence = np.full(d - 1, -np.inf)
    prior = curvature = 0.0
    for k in range(1, d):
        kept, last, rest = values[:k], values[k - 1], values[k:]
        noise = rest.mean()
        prior += math.lgamma((d - k + 1) / 2) - (d - k + 1) / 2 * math.log(math.pi) - math.log(2)
        curvature += _log_gaps(last, rest) + _log_gaps(1 / last, 1 / kept[:-1])
        if last - rest[0] <= TIE * last:
            continue
        angles = d * k - k * (k + 1) / 2
        log_hessian = curvature + (d - k) * np.log(1 / noise - 1 / kept).sum() + angles * np.log(n)
        likelihood = -n / 2 * (np.log(kept).sum() + (d - k) * np.log(noise))
        volume = (angles + k) / 2 * np.log(2 * np.pi) - log_hessian / 2 - k / 2 * np.log(n)
        evidence[k - 1] = prior + likelihood + volume
    return evidence


def _log_gaps(larger: float, smaller: Floats) -> float:
    gaps = larger - smaller
    return float(np.log(gaps[gaps > TIE * larger]).sum())
