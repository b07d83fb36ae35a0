"""Control limits for Hotelling's T² and the squared prediction error (SPE, the Q statistic)."""

import dataclasses
import math
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import special

from eigenspace.backend.arrays import Floats
from eigenspace.backend.precision import NULL, ZERO_RESIDUAL
from eigenspace.models.linear import LinearModel
from eigenspace.online.solve import summary_residual
from eigenspace.online.stream import Stream
from eigenspace.parameters import argument, invalid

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
    # Convert to the unbiased variance, and allow for the sampling error of the mean.
    growth = model.standardizer.divisor / model.weight * (n + centered) / freedom
    rest = freedom - k + 1
    t2 = growth * k * freedom / rest * special.fdtri(k, rest, level) if k else 0.0
    spe, method = _spe_limit(model, level)
    # The components overfit the training rows, so new rows have larger residuals.
    growth *= freedom / (freedom - k) * (freedom - 1) / (freedom - k - 1)
    if varying - k == 1 and model.dropped_variance:  # one residual direction: exactly F-distributed
        spe, method = growth * model.dropped_variance * special.fdtri(1, freedom - k, level), "F"
    elif (
        model.residual_spectrum
        and (growth - 1) * model.dropped_variance > _NEGLIGIBLE_SHIFT * _spe_std(model) > 0
    ):
        spe, method = spe * growth, f"{method}, widened for few rows"
    method += "; rough, as there are more columns than rows" * (freedom < varying)
    return Limits(float(t2), max(float(spe), least_spe_limit(model)), level, f"F and {method}")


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
    # A low-weight row can exceed the Beta distribution's bound for the effective sample size.
    level, n = checked_level(level), max(model.n_rows, model.sample_size)
    k, freedom = model.rank, n - model.standardizer.centered
    quantile = special.betaincinv(k / 2, (freedom - k) / 2, level) if 0 < k < freedom else 1.001
    t2 = model.standardizer.divisor / model.weight * freedom * quantile if k else 0.0
    if knows_residual(model) and freedom >= model.n_columns:
        limit, method = _spe_limit(model, level)
    else:
        limit, method = box_limit(spe[np.isfinite(spe)], level), "Box"
    return Limits(float(t2), max(limit, least_spe_limit(model)), level, f"Beta and {method}")


def _spe_limit(model: LinearModel, level: float) -> tuple[float, str]:
    """The Jackson–Mudholkar limit, or Pearson's three-moment approximation if h₀ is small.

    SPE is Σ λᵢ χ²₁ over the dropped eigenvalues, which are scaled here so that their sum θ₁ is 1.
    """
    if not (mean := model.dropped_variance):
        return 0.0, "no residual"
    if model.residual_spectrum is None or not knows_residual(model):
        raise ValueError(
            f"The limit of SPE needs the dropped eigenvalues, and the {model.diagnostics.solver} "
            f"solver could not resolve them. {_calibrate()} Or fit with "
            f"{argument('svd_solver', 'svd')}."
        )
    norm2, norm3 = model.residual_spectrum.norms()
    theta2, theta3 = (norm2 / mean) ** 2, (norm3 / mean) ** 3
    power = 1 - 2 * theta3 / (3 * theta2**2)
    if power >= _LEAST_POWER:
        spread = special.ndtri(level) * power * math.sqrt(2 * theta2)
        root = 1 + spread + theta2 * power * (power - 1)
        return float(mean * root ** (1 / power)), "Jackson–Mudholkar"
    freedom = theta2**3 / theta3**2  # of the shifted χ² with the same three moments
    excess = special.chdtri(freedom, 1 - level) - freedom
    return float(mean * (1 + excess * theta3 / theta2)), "Pearson"


def knows_residual(model: LinearModel) -> bool:
    """Whether the residual spectrum is usable. A norm impossible for its sum is rounding error."""
    if model.residual_spectrum is None:
        return False
    dropped, norm2 = model.dropped_variance, model.residual_spectrum.norms()[0]
    return bool(0.9 * dropped / model.n_columns**0.5 <= norm2 <= 1.1 * dropped or not dropped)


def _spe_std(model: LinearModel) -> float:
    return math.sqrt(2) * model.residual_spectrum.norms()[0] if model.residual_spectrum else 0.0


def box_limit(values: Floats, level: float) -> float:
    """Box's approximation: the quantile of g χ²ₕ with the mean and variance of `values`."""
    if len(values) < 2 or not (mean := float(values.mean())):
        return float(values.sum())
    freedom = 2 / max(float((values / mean).var(ddof=1)), 1e-12)
    return float(mean * special.chdtri(freedom, 1 - level) / freedom)


def least_spe_limit(model: LinearModel) -> float:
    """A floor on the SPE limit, so that rounding raises no alarm but any real residual does."""
    standardizer = model.standardizer
    if model.n_components == model.n_columns and model.variances.all():
        return 0.0
    stored = (4 * np.finfo(model.precision).eps * standardizer.mean / standardizer.scale) ** 2
    solved = ZERO_RESIDUAL[model.precision] * standardizer.variances
    left = np.clip(1 - ((model.components[model.variances > 0]) ** 2).sum(axis=0), NULL, 1)
    return float(left @ (stored + solved))
