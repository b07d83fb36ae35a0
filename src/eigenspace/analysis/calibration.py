"""Empirical control limits from rows known to be in control, whatever their distribution."""

import copy
import operator
from typing import NamedTuple

import numpy as np

from eigenspace.analysis.columns import settings_of
from eigenspace.analysis.limits import Limits, box_limit, least_spe_limit, theoretical_limits
from eigenspace.analysis.monitoring import t2_and_spe_of, with_weights
from eigenspace.backend.arrays import Floats, take, to_host
from eigenspace.backend.threads import split
from eigenspace.models.linear import LinearModel
from eigenspace.models.missing import nan_for_incomplete, with_missing_policy
from eigenspace.pca.fit import fit
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.missing import blanked_matrix
from eigenspace.sources.source import Block, Source

FEWEST_ROWS = 20
_FEWEST_BEYOND = 2.5  # expected rows above an empirical quantile, for it to be used alone
_FOLDS = 10
_SAME_MEAN = 0.5  # squared standard errors. Other rows have 2 on average.
_TALL = 100  # rows per column above which training rows need no cross-validation


class Calibration(NamedTuple):
    """Out-of-sample T² and SPE of in-control rows."""

    values: Floats
    is_crossed: bool
    least_spe: float

    @classmethod
    def of(cls, model: LinearModel, source: Source) -> "Calibration":
        """Training rows fit the model better than new rows do, so they are cross-validated."""
        is_short = model.n_rows < _TALL * model.n_columns
        source = source.materialize() if is_short else source
        score = with_missing_policy(with_weights(t2_and_spe_of(model)), model, "drop")
        values = to_host(source.map(score, 3))
        known = values[:, 2] > 0
        values, weights = values[known, :2], values[known, 2]
        if known.sum() < FEWEST_ROWS:
            raise ValueError(
                f"{known.sum()} complete normal rows are too few to calibrate on. "
                f"Pass at least {FEWEST_ROWS}."
            )
        if model.robust_spe:
            _require_other_rows(model, source, len(values))
        elif is_short and source.random_access and _are_training_rows(model, values, weights):
            return cls(
                _cross_validated(model, source.as_matrix())[known], True, least_spe_limit(model)
            )
        return cls(values, False, least_spe_limit(model))

    def limits(self, level: float) -> Limits:
        # This quantile has the right false alarm rate for any distribution, given rows above it.
        t2, spe = np.quantile(self.values, level, axis=0, method="weibull").tolist()
        n, method = len(self.values), "quantiles"
        if n * (1 - level) < _FEWEST_BEYOND:
            t2 = max(t2, box_limit(self.values[:, 0], level))
            spe, method = max(spe, box_limit(self.values[:, 1], level)), "a scaled χ²"
        rows = "cross-validated" if self.is_crossed else "normal"
        return Limits(t2, max(spe, self.least_spe), level, f"{method} of {n:,} {rows} rows")


def _are_training_rows(model: LinearModel, values: Floats, weights: Floats) -> bool:
    """Whether these are the training rows, for which the sums of T² and SPE are known exactly."""
    expected = np.array([model.rank, model.dropped_variance])
    found = weights @ values / model.standardizer.divisor
    slack = [0, least_spe_limit(model)]
    return len(values) == model.n_rows and np.allclose(found, expected, rtol=1e-3, atol=slack)


def _require_other_rows(robust: LinearModel, source: Source, n_rows: int) -> None:
    """The inliers among the training rows are known by their mean, which is nearly the model's."""
    if n_rows != robust.n_rows or not source.rereadable:
        return
    limits, standardize = theoretical_limits(robust, 0.999), robust.standardizer.apply
    measure = with_missing_policy(t2_and_spe_of(robust), robust, "drop")

    def inlier_sum(block: Block) -> Floats:
        is_within = (to_host(measure(block)) <= limits[:2]).all(axis=1)
        rows = to_host(take(block.values, np.flatnonzero(is_within)))
        return np.nansum(standardize(rows), axis=0) * (robust.standardizer.variances > 0)

    total = source.reduce(inlier_sum, operator.add)
    if total @ total < _SAME_MEAN * n_rows * robust.standardizer.variances.sum():
        raise ValueError(
            "These are the rows of the robust fit. They include its outliers, and its cut-offs "
            "come from them already. Calibrate on other rows that are known to be normal."
        )


def _cross_validated(model: LinearModel, source: MatrixSource) -> Floats:
    """Folds are contiguous, so that rows that are close in time do not leak into the refit."""
    count = min(model.n_components, model.n_rows - source.n_rows // _FOLDS - 1)
    settings, parts = settings_of(model, count, "drop"), []
    source = blanked_matrix(source, model.ignored)
    for fold in split(source.n_rows, _FOLDS):
        others = copy.copy(source)
        others.weights = np.ones(source.n_rows) if source.weights is None else source.weights.copy()
        others.weights[fold] = 0
        score = nan_for_incomplete(t2_and_spe_of(fit(others, settings).model))
        parts.append(to_host(score(source.block(fold))))
    return np.vstack(parts)
