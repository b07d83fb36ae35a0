"""Solve a summary for its spectrum, without access to the rows."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import (
    Array,
    Floats,
    largest,
    like,
    owned,
    row_squares,
    stack,
    to_host,
)
from eigenspace.backend.precision import RESOLVED, TIGHT
from eigenspace.backend.tuning import WARM_START_FROM
from eigenspace.eigen.dense import strongest_rows
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.eigen.warm_start import follow
from eigenspace.models.linear import LinearModel
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.parameters import parameter
from eigenspace.pca.covariance import CovarianceSpectrum
from eigenspace.pca.spectrum import Spectrum
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.low_rank import LowRank
from eigenspace.summaries.moments import Moments

_COUPLING = 0.02  # measured on noise, spiked and power-law spectra, at ranks from 4 to 256
_NOTABLE_ERROR = 0.01


class KnownSpectrum(Spectrum):
    """Precomputed leading eigenpairs, as orthogonal rows of norm √λ.

    Their columns have yet to be multiplied by the `factors`, if there are any.
    """

    is_whole = False  # whether there is no variance beyond these pairs

    def __init__(
        self,
        statistics: ColumnStatistics,
        standardizer: Standardizer,
        rows: Array,
        factors: Floats | None = None,
    ):
        super().__init__(statistics, standardizer)
        self._rows, self._factors = rows, factors

    def values(self, count: int) -> Floats:
        return row_squares(self._leading(self._rows.shape[0]))

    def pairs(self, count: int) -> Eigenpairs:
        rows = self._leading(min(count, self._rows.shape[0]))
        values = row_squares(rows)
        rows *= like(rows, values[:, None] ** -0.5)
        return Eigenpairs(values, rows)

    def dropped(self, kept: Eigenpairs) -> float:
        held = float(self.values(0)[kept.size :].sum())
        return held if self.is_whole else max(held, self.total - float(kept.values.sum()))

    def _leading(self, count: int) -> Array:
        rows = self._rows[:count, :]
        return owned(rows) if self._factors is None else rows * like(rows, self._factors)


def low_rank_spectrum(summary: LowRank, standardizer: Standardizer) -> Spectrum:
    statistics, rows, factors = summary.statistics, summary.factor, _factors(standardizer)
    if standardizer.centered:
        spectrum = KnownSpectrum(statistics, standardizer, rows, factors)
    else:
        mean = like(rows, statistics.mean[None, :] * math.sqrt(statistics.weight))
        rows = stack([rows, mean]) * like(rows, factors)
        spectrum = KnownSpectrum(statistics, standardizer, strongest_rows(rows, rows.shape[0])[0])
    spectrum.error_bound = largest(summary.lost * factors * factors)
    spectrum.is_whole = not spectrum.error_bound
    return spectrum


def with_error_estimate(model: LinearModel, spectrum: Spectrum) -> LinearModel:
    """The model of a low-rank stream, with a realistic error estimate for its last variance λ.

    Later rows rotate a kept direction towards the dropped ones, which costs it about Σ λⱼ² / (nλ)
    over their variances (second-order perturbation). Two heuristics estimate that sum, and the
    smaller is used: one from the bound, which frequent solves inflate, one from the lost trace.
    """
    if not (spectrum.error_bound and model.rank):
        return model
    held, n, d = spectrum.values(0), model.sample_size, spectrum.n_varying
    lost, last = max(spectrum.total - held.sum(), 0), model.variances[model.rank - 1]
    # Sample eigenvalues of wide rows exceed the true ones by about their mean.
    strongest_lost = max(held[-1] - lost / max(n - len(held), 1), lost / d)
    by_trace = lost * (strongest_lost / last) / math.sqrt(n * min(n, d))
    estimate = float(min(by_trace, _COUPLING * spectrum.error_bound * (held[-1] / last)))
    diagnostics = dataclasses.replace(model.diagnostics, error_estimate=estimate)
    model = dataclasses.replace(model, diagnostics=diagnostics)
    if not (warning := error_warning(model)):
        return model
    diagnostics = dataclasses.replace(diagnostics, reason=f"{diagnostics.reason}; {warning}")
    return dataclasses.replace(model, diagnostics=diagnostics)


def error_warning(model: LinearModel) -> str:
    """Empty unless the estimated error is over 1% of a variance."""
    if not (estimate := model.diagnostics.error_estimate) or not model.rank:
        return ""
    error = estimate / (model.variances[model.rank - 1] + estimate)
    if error <= _NOTABLE_ERROR:
        return ""
    return (
        f"its variances may be about {error:.0%} too low, and need a larger {parameter('max_rank')}"
    )


def summary_residual(summary: Moments | LowRank, model: LinearModel) -> ResidualSpectrum:
    """The residual spectrum. Truncated variance is assumed concentrated, which widens limits."""
    standardizer = model.standardizer
    if isinstance(summary, Moments):
        scatter = to_host(summary.scatter if standardizer.centered else summary.about_zero()[0])
        covariance = scatter * _factors(standardizer) * _factors(standardizer)[:, None]
        return ResidualSpectrum.of_matrix(
            covariance,
            Eigenpairs(model.variances, model.components),
            model.precision,
            model.n_columns,
        )
    held = low_rank_spectrum(summary, standardizer).values(0)
    lost = max(model.dropped_variance - float(held[model.n_components :].sum()), 0)
    even = lost / max(model.n_columns - len(held), 1)
    most = min(lost, max(held[-1], even)) if len(held) else lost
    return ResidualSpectrum(
        held[model.n_components :], lost**0.5 * most**0.5, np.cbrt(lost) * np.cbrt(most) ** 2
    )


class WarmStart(NamedTuple):
    """Leading eigenvectors, plus some extra, that start the next solve of an exact summary.

    Rows only add variance, so the sum of the eigenvalues beyond these vectors cannot fall below
    `residual_variance`, except through forgetting or a change of scale.
    """

    vectors: Array
    residual_variance: float
    factors: Floats  # from raw scatter to covariance, when the residual was measured

    def decayed(self, decay: float) -> "WarmStart":
        return self._replace(residual_variance=self.residual_variance * decay)


def exact_spectrum(
    moments: Moments, standardizer: Standardizer, count: int | None, warm_start: WarmStart | None
) -> tuple[Spectrum, WarmStart | None]:
    """With a `count`, more solves are expected soon, so this uses and returns a warm start."""
    size = len(standardizer.scale)
    spare = (count or 0) * 2 + 16
    if not count or not standardizer.centered or size < max(WARM_START_FROM, 4 * spare):
        return CovarianceSpectrum(moments, standardizer, None), None
    if (
        warm_start
        and warm_start.vectors.shape[0] == spare
        and (found := _warm_started(moments, standardizer, count, warm_start))
    ):
        return found
    spectrum = CovarianceSpectrum(moments, standardizer, None)
    if spectrum.max_rank <= spare:
        return spectrum, None
    values, vectors = spectrum.pairs(spare)
    if values[-1] < RESOLVED["float64"] * values[0]:
        return spectrum, None
    return spectrum, WarmStart(vectors, spectrum.total - values.sum(), _factors(standardizer))


def _warm_started(
    moments: Moments, standardizer: Standardizer, count: int, warm_start: WarmStart
) -> tuple[Spectrum, WarmStart] | None:
    factors = _factors(standardizer)
    both_sides = like(moments.scatter, factors)
    pairs = follow(
        lambda rows: (rows * both_sides) @ moments.scatter * both_sides,
        warm_start.vectors,
        count,
        TIGHT["float64"],
    )
    if pairs is None or pairs.values[-1] < RESOLVED["float64"] * pairs.values[0]:
        return None
    # An eigenvalue that was missed would add at least `margin` to the sum of the leading ones.
    known = warm_start.factors > 0
    least_residual = (
        warm_start.residual_variance * np.min(factors[known] / warm_start.factors[known]) ** 2
    )
    margin = pairs.values[count - 1] - pairs.values[-1]
    if standardizer.variances.sum() - pairs.values.sum() - least_residual >= margin:
        return None
    rows = pairs.vectors * like(pairs.vectors, np.sqrt(pairs.values)[:, None])
    spectrum = KnownSpectrum(moments.statistics, standardizer, rows)
    spectrum.note = "followed from the last read"
    return spectrum, warm_start._replace(vectors=pairs.vectors)


def _factors(standardizer: Standardizer) -> Floats:
    return standardizer.inverse_scale / math.sqrt(standardizer.divisor)
