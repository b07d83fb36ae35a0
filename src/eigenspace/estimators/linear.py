"""The attributes and methods of every estimator whose model is linear."""

import copy
import functools
import warnings
from typing import Any, Self

import numpy as np

from eigenspace.analysis.advice import Advice, advise
from eigenspace.analysis.calibration import Calibration
from eigenspace.analysis.limits import (
    DEFAULT_LEVEL,
    Limits,
    checked_level,
    saved_limits,
    theoretical_limits,
)
from eigenspace.analysis.monitoring import Statistic, shares, t2_and_spe_of, with_weights
from eigenspace.analysis.run_rule import RunRule
from eigenspace.backend.arrays import Array, like, to_host
from eigenspace.backend.tiles import dense
from eigenspace.estimators.base import Estimator, Fitted
from eigenspace.io.opening import open_source, with_names
from eigenspace.models import gaussian
from eigenspace.models.linear import LinearModel
from eigenspace.models.missing import completed, nan_for_incomplete, with_missing_policy
from eigenspace.models.scores import scores_of
from eigenspace.parameters import invalid
from eigenspace.pca.information import information_ratio
from eigenspace.pca.settings import is_count, is_in
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.sources.device import on_device
from eigenspace.sources.inputs import checked_weights
from eigenspace.sources.labels import require_same_index
from eigenspace.sources.source import Block, Source


class LinearEstimator(Estimator):
    components_ = Fitted(lambda model: model.components, 1)
    loadings_ = Fitted(lambda model: model.loadings, 0)
    explained_variance_ = Fitted(lambda model: model.variances)
    explained_variance_ratio_ = Fitted(lambda model: model.ratios)
    singular_values_ = Fitted(
        lambda model: np.sqrt(model.variances) * model.standardizer.divisor**0.5
    )
    mean_ = Fitted(lambda model: model.standardizer.mean, 0)
    scale_ = Fitted(lambda model: model.standardizer.scale, 0)
    noise_variance_ = Fitted(lambda model: np.dtype(model.precision).type(model.noise_variance))

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, feature_names: Any = None
    ) -> Self:
        """Fit the rows of `X`. A failure changes nothing.

        A weight of 2 counts a row twice. `feature_names` names the columns of a bare matrix.
        """
        self._fit(X, with_names(open_source(X, sample_weight), feature_names))
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, feature_names: Any = None
    ) -> Array:
        """Fit the rows of `X` and return their scores, exactly as `transform` would."""
        source = self._fit(X, with_names(open_source(X, sample_weight), feature_names), keep=True)
        return self._encode(self._preprocessor().applied_to(source))

    def transform(self, X: Any) -> Array:
        """The scores y = Wᵀ(x − μ)/s of each row, divided by √λ if `whiten` is set."""
        return self._encode(self._matching_source(X))

    def inverse_transform(self, X: Any) -> Array:
        """The rows, in their original units, reconstructed from the scores `X`."""
        model: LinearModel = self._require_model()
        source = self._scores_source(X)
        decode = functools.partial(model.decode, precision=source.precision)
        rows = on_device(source, self.device).map(
            nan_for_incomplete(decode) if self.missing == "drop" else decode, model.n_columns
        )
        return self._as_rows(rows, X)

    def complete(self, X: Any) -> Array:
        """The rows of `X`, with each NaN replaced by its expectation given the rest of its row."""
        model: LinearModel = self._require_model()
        model.preprocessor.require_values_kept()
        source = self._matching_source(X)
        rows = source.map(lambda block: dense(completed(model, block).values), model.n_columns)
        grid, coordinates = self._grid, source.row_coordinates
        return grid.labelled(rows, coordinates) if grid and coordinates is not None else rows

    def reconstruction_error(self, X: Any) -> Array:
        """The squared distance, in original units, of each row from its reconstruction."""
        model: LinearModel = self._require_model()

        def errors(block: Block) -> Array:
            return like(block.values, model.squared_errors(block)[:, None])

        return self._map(self._matching_source(X), errors, 1)[:, 0]

    def t2(self, X: Any) -> Array:
        """Hotelling's T² = Σ tᵢ²/λᵢ of each row: how far out it lies within the components."""
        return self._t2_and_spe(X)[:, 0]

    def spe(self, X: Any) -> Array:
        """The Q statistic: the squared distance of each standardized row from the components."""
        return self._t2_and_spe(X)[:, 1]

    def limits(self, level: float | None = None, *, normal: Any = None) -> Limits:
        """Control limits `.t2` and `.spe`. A fraction `level` of new normal rows is below each.

        They follow from the model for Gaussian rows, or are calibrated on `normal` rows. If those
        are the rows that were fitted, they are cross-validated. Limits that `calibrate` has saved
        come first, and their level is the default. Otherwise it is 0.99.
        """
        model = self._require_model()
        if normal is None and (saved := saved_limits(self._provenance, model, level)):
            return saved
        level = checked_level(DEFAULT_LEVEL if level is None else level)
        if normal is None:
            return self._theoretical_limits(level)
        return Calibration.of(
            model, self._matching_source(normal, weighted=True, monitoring=True)
        ).limits(level)

    def calibrate(self, normal: Any, *, level: float = DEFAULT_LEVEL) -> Self:
        """Keep the `limits` of these normal rows in the model, and in its file."""
        limits = self.n_components_, *self.limits(level, normal=normal)
        self._provenance = self._provenance._replace(limits=limits)
        return self

    def alarms(self, X: Any, limits: Limits | None = None, *, rule: Any = None) -> Array:
        """Whether each row is over a limit, by default `limits()`, or has a missing value.

        With `rule=(m, n)`, an alarm needs m of the last n rows to be over.
        """
        if not isinstance(limits := self.limits() if limits is None else limits, Limits):
            raise invalid("limits", limits, "what limits() returns, or None")
        missing = "error" if self.missing == "error" else "drop"
        model, source = (
            self._require_model(),
            on_device(self._matching_source(X, monitoring=True), self.device),
        )
        values = source.map(with_missing_policy(t2_and_spe_of(model), model, missing), 2)
        if rule is None:
            return ~((values[:, 0] <= limits.t2) & (values[:, 1] <= limits.spe))
        over = np.logical_or(*((values := to_host(values)) > limits[:2]).T)
        alarms, _ = RunRule.of(rule).fires(over, np.array([len(over)]), np.zeros(1, np.uint64))
        return alarms | np.isnan(values[:, 0])

    def shares(self, X: Any, statistic: Statistic = "spe") -> Array:
        """Each column's contribution to the "spe" or "t2" of each row. Each row sums to 1."""
        if not is_in(statistic, ("spe", "t2")):
            raise invalid("statistic", statistic, "'spe' or 't2'")
        model: LinearModel = self._require_model()

        def of_block(block: Block) -> Array:
            return like(block.values, shares(model, block, statistic))

        return self._map(self._matching_source(X, monitoring=True), of_block, model.n_columns)

    def how_many(self) -> Advice:
        """The number of components by each selection rule, and a recommendation. Print it."""
        return advise(self._require_model())

    def information_ratio(self, X: Any, sample_weight: Any = None) -> float:
        """η = √(Σᵢ≤ₖ λᵢ² / Σ λᵢ²) on the training rows.

        On other rows it is the fraction of the norm of their covariance that the components keep.
        """
        source = self._matching_source(X, sample_weight, weighted=True)
        return information_ratio(self._require_model(), source, self.missing)

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row under probabilistic PCA."""
        model = self._require_model()
        source = self._matching_source(X)
        return self._map(source, lambda block: gaussian.log_likelihood(model, block), 1)[:, 0]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood under probabilistic PCA, of the rows that are not dropped."""
        likelihood = functools.partial(gaussian.log_likelihood, self._require_model())
        scores, weights = to_host(
            self._map(self._matching_source(X, weighted=True), with_weights(likelihood), 2)
        ).T
        if sample_weight is not None:
            require_same_index({"X": X, "sample_weight": sample_weight})
            weights = checked_weights(sample_weight, len(scores))
        if not (used := (weights > 0) & ~np.isnan(scores)).any():
            raise ValueError(
                "Every sample_weight is zero, or is that of a row with a missing value. "
                "Give some complete rows a positive weight."
            )
        return float(np.average(scores[used], weights=weights[used]))

    def get_covariance(self) -> Array:
        """The covariance, in original units, that probabilistic PCA gives the data."""
        model = self._require_model()
        return self._like_the_data(gaussian.covariance(model).astype(model.precision, copy=False))

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`, or a generalized inverse if that is singular."""
        model = self._require_model()
        return self._like_the_data(gaussian.precision(model).astype(model.precision, copy=False))

    def truncate(self, k: int) -> Self:
        """A new fitted estimator with the first `k` components. This one is unchanged."""
        model: LinearModel = self._require_model()
        if not (is_count(k) and k <= model.n_components):
            raise ValueError(
                f"k={k!r} must be a count between 0 and the {model.n_components} components that "
                "were fitted. For more, fit again."
            )
        smaller = copy.copy(self)
        smaller.n_components = k
        smaller._truncate(k)
        return smaller

    def _fit(self, X: Any, given: Source, *, keep: bool = False) -> Source:
        """Fit `X`, opened as `given`. Returns its rows, which with `keep` can be read again."""
        raise NotImplementedError

    def _preprocessor(self) -> Preprocessor:
        return self._require_model().preprocessor

    def _warn_if_only_noise(self) -> None:
        if type(self.n_components) is str and not self.n_components_:
            warnings.warn(
                f"By the {self.n_components} rule no component stands out from noise, so none was "
                "kept. For some anyway, pass a count as n_components.",
                stacklevel=4,
            )

    def _t2_and_spe(self, X: Any) -> Array:
        return self._map(
            self._matching_source(X, monitoring=True), t2_and_spe_of(self._require_model()), 2
        )

    def _theoretical_limits(self, level: float) -> Limits:
        return theoretical_limits(self._require_model(), level)

    def _truncate(self, count: int) -> None:
        self._model = self._model.truncated(count)
        self._stream = self._stream and self._stream.truncated(count)

    def _encode(self, source: Source) -> Array:
        scores = scores_of(self._require_model(), source, self.missing, self.device)
        return self._as_scores(scores, source)
