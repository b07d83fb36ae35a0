"""Control limits for Hotelling's T² and the squared prediction error (SPE, the Q statistic)."""

import dataclasses
import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from eigenspace.backend.arrays import Floats, Precision
from eigenspace.backend.precision import NULL, ZERO_RESIDUAL
from eigenspace.models.linear import LinearModel
from eigenspace.online.solve import summary_residual
from eigenspace.online.stream import Stream
from eigenspace.parameters import argument, invalid
from eigenspace.sources.provenance import Provenance

DEFAULT_LEVEL = 0.99
_METHODS = ("no residual", "Jackson–Mudholkar", "Pearson", "F")
_LEAST_POWER = 0.25  # the Jackson–Mudholkar limit is inaccurate for h₀ below this
_NEGLIGIBLE_SHIFT = 0.3  # out-of-sample rise of SPE that is ignored, in standard deviations


def _calibrate() -> str:
    return f"Pass {argument('normal')} with other normal rows, or those of the fit, to calibrate."


class Limits(NamedTuple):
    """An in-control row exceeds each limit with probability 1 − `level`."""

    t2: float
    spe: float
    level: float
    method: str

    @property
    def described(self) -> str:
        t2, spe, level, method = self
        return f"Limits at {level * 100:g}%: T² {t2:.5g}, SPE {spe:.5g} ({method})."


class Residual(NamedTuple):
    """Σλ, (Σλ²)^½ and (Σλ³)^⅓ of the dropped eigenvalues, of one model or an array of them."""

    mean: Any
    norm2: Any
    norm3: Any


_NO_RESIDUAL = Residual(0.0, 0.0, 0.0)


def saved_limits(provenance: Provenance, model: LinearModel, level: float | None) -> Limits | None:
    """Calibrated limits, if the model has any for its number of components and this level."""
    if provenance.limits is None:
        return None
    count, *rest = provenance.limits
    limits = Limits._make(rest)
    return limits if count == model.n_components and level in (None, limits.level) else None


def checked_level(level: float) -> float:
    if not (isinstance(level, Real) and 0.5 <= level < 1):
        raise invalid("level", level, "a probability of at least 0.5 and below 1, such as 0.99")
    return float(level)


def theoretical_limits(model: LinearModel, level: float, n: float | None = None) -> Limits:
    """Limits for new Gaussian rows, under a model fitted on `n` independent rows."""
    level, n = checked_level(level), n or model.sample_size
    k, centered = model.rank, model.standardizer.centered
    freedom, varying = n - centered, int(np.count_nonzero(model.standardizer.variances))
    if freedom < k + 2:
        raise ValueError(
            f"The model has {k:,} components from {n:,.0f} rows, which leaves too little to tell "
            f"how far from it new rows would lie. {_calibrate()} Or keep fewer components."
        )
    bias = model.standardizer.divisor / model.weight
    if robust := model.robust_spe:
        t2 = gaussian_limits(level, n, k, centered, bias, varying, _NO_RESIDUAL)[0]
        spe = max(_scaled_chi2_limit(*robust, level), least_spe_limit(model))
        return Limits(float(t2), spe, level, "F and a robust scaled χ²")
    residual = _residual(model)
    t2, spe, code, is_widened = gaussian_limits(level, n, k, centered, bias, varying, residual)
    method = _METHODS[code] + ", widened for few rows" * bool(is_widened)
    method += "; rough, as there are more columns than rows" * (freedom < varying)
    return Limits(float(t2), max(float(spe), least_spe_limit(model)), level, f"F and {method}")


@np.errstate(all="ignore")
def gaussian_limits(
    level: float, n: Any, k: Any, centered: bool, bias: Any, varying: Any, residual: Residual
) -> tuple[Any, Any, Any, Any]:
    """For one model or an array of them: both limits, SPE's method, and whether it was widened.

    `bias` is the divisor of the variances over the total weight.
    """
    # Convert to the unbiased variance, and allow for the sampling error of the mean.
    freedom = np.subtract(n, centered, dtype=float)
    growth, rest = bias * (n + centered) / freedom, freedom - k + 1
    t2 = np.where(k > 0, growth * k * freedom / rest * special.fdtri(k, rest, level), 0)
    (spe, method), dropped = _spe_limit(residual, level), residual.mean
    # The components overfit the training rows, so new rows have larger residuals.
    growth *= freedom / (freedom - k) * (freedom - 1) / (freedom - k - 1)
    is_exact = (varying - k == 1) & (dropped > 0)  # one residual direction is F-distributed
    is_widened = (growth - 1) * dropped > _NEGLIGIBLE_SHIFT * math.sqrt(2) * residual.norm2
    is_widened &= ~np.asarray(is_exact) & (residual.norm2 > 0)
    spe = np.where(is_widened, spe * growth, spe)
    if np.any(is_exact):
        spe = np.where(is_exact, growth * dropped * special.fdtri(1, freedom - k, level), spe)
    return t2, spe, np.where(is_exact, _METHODS.index("F"), method), is_widened


def stream_limits(stream: Stream, level: float) -> Limits:
    """Theoretical limits, using the stream's summary if the model lacks the residual spectrum."""
    stream = stream.snapshot()
    model, (summary, forgetting, _) = stream.model(), stream.flushed()
    if not knows_residual(model):
        model = dataclasses.replace(model, residual_spectrum=summary_residual(summary, model))
    has_decayed_frequencies = forgetting.half_life and not summary.statistics.fractional
    n = model.weight**2 / forgetting.squared_decays if has_decayed_frequencies else None
    return theoretical_limits(model, level, n)


def training_limits(model: LinearModel, spe: Floats, level: float) -> Limits:
    """Limits for the training rows, given the `spe` of all or a sample. Works for any model."""
    if model.robust_spe:
        return theoretical_limits(model, level)
    # A low-weight row can exceed the Beta distribution's bound for the effective sample size.
    level, n = checked_level(level), max(model.n_rows, model.sample_size)
    k, freedom = model.rank, n - model.standardizer.centered
    quantile = special.betaincinv(k / 2, (freedom - k) / 2, level) if 0 < k < freedom else 1.001
    t2 = model.standardizer.divisor / model.weight * freedom * quantile if k else 0.0
    if knows_residual(model) and freedom >= model.n_columns:
        limit, code = _spe_limit(_residual(model), level)
        limit, method = float(limit), _METHODS[code]
    else:
        limit, method = box_limit(spe[np.isfinite(spe)], level), "Box"
    return Limits(float(t2), max(limit, least_spe_limit(model)), level, f"Beta and {method}")


def _residual(model: LinearModel) -> Residual:
    if not model.dropped_variance:
        return _NO_RESIDUAL
    if model.residual_spectrum is None or not knows_residual(model):
        raise ValueError(
            f"The limit of SPE needs the dropped eigenvalues, and the {model.diagnostics.solver} "
            f"solver could not resolve them. {_calibrate()} Or fit with "
            f"{argument('svd_solver', 'svd')}."
        )
    return Residual(model.dropped_variance, *model.residual_spectrum.norms())


@np.errstate(all="ignore")
def _spe_limit(residual: Residual, level: float) -> tuple[Any, Any]:
    """The Jackson–Mudholkar limit, or Pearson's three-moment approximation if h₀ is small.

    SPE is Σ λᵢ χ²₁ over the dropped eigenvalues, which are scaled here so that their sum θ₁ is 1.
    """
    mean, norm2, norm3 = map(np.asarray, residual)
    theta2, theta3 = (norm2 / mean) ** 2, (norm3 / mean) ** 3
    power = 1 - 2 * theta3 / (3 * theta2**2)
    spread = special.ndtri(level) * power * np.sqrt(2 * theta2)
    by_power = (1 + spread + theta2 * power * (power - 1)) ** (1 / power)
    freedom = theta2**3 / theta3**2  # of the shifted χ² with the same three moments
    by_moments = 1 + (special.chdtri(freedom, 1 - level) - freedom) * theta3 / theta2
    method = np.where(mean > 0, np.where(power >= _LEAST_POWER, 1, 2), 0)
    return mean * np.choose(method, [0, by_power, by_moments]), method


def knows_residual(model: LinearModel) -> bool:
    """Whether the residual spectrum is usable. A norm impossible for its sum is rounding error."""
    if model.residual_spectrum is None:
        return False
    dropped, norm2 = model.dropped_variance, model.residual_spectrum.norms()[0]
    return bool(0.9 * dropped / model.n_columns**0.5 <= norm2 <= 1.1 * dropped or not dropped)


def box_limit(values: Floats, level: float) -> float:
    """Box's approximation: the quantile of g χ²ₕ with the mean and variance of `values`."""
    if len(values) < 2 or not (mean := float(values.mean())):
        return float(values.sum())
    return _scaled_chi2_limit(mean, mean * float((values / mean).std(ddof=1)), level)


def _scaled_chi2_limit(mean: float, std: float, level: float) -> float:
    freedom = 2 / max((std / (mean or 1)) ** 2, 1e-12)
    return float(mean * special.chdtri(freedom, 1 - level) / freedom)


def least_spe_limit(model: LinearModel) -> float:
    """A floor on the SPE limit, so that rounding raises no alarm but any real residual does."""
    components, means = model.components[model.variances > 0], model.mean / model.scale
    return float(least_spe(components, means, model.standardizer.variances, model.precision))


def least_spe(components: Floats, means: Floats, variances: Floats, precision: Precision) -> Floats:
    """`least_spe_limit` for one model or a stack of them, in standardized units."""
    stored = (4 * np.finfo(precision).eps * means) ** 2
    left = np.clip(1 - (components**2).sum(axis=-2), NULL, 1)
    has_residual = components.any(axis=-1).sum(axis=-1) < components.shape[-1]
    return np.vecdot(left, stored + ZERO_RESIDUAL[precision] * variances) * has_residual
