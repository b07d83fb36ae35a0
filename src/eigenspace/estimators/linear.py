"""The attributes and methods of every estimator whose components are principal axes."""

import copy
import functools
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from eigenspace.analysis.adequacy import Adequacy, adequacy
from eigenspace.analysis.advice import Advice, advise
from eigenspace.analysis.bootstrap import Bootstrap, bootstrap
from eigenspace.analysis.calibration import Calibration
from eigenspace.analysis.limits import (
    DEFAULT_LEVEL,
    Limits,
    checked_level,
    saved_limits,
    theoretical_limits,
)
from eigenspace.analysis.monitoring import Statistic, shares, t2_and_spe_of, with_weights
from eigenspace.analysis.refit import refitted
from eigenspace.analysis.run_rule import RunRule
from eigenspace.analysis.sampling import north_errors, shrinkage
from eigenspace.backend.arrays import Array, like, to_host
from eigenspace.backend.tiles import dense
from eigenspace.estimators.base import Fitted
from eigenspace.estimators.projection import Projection
from eigenspace.estimators.rotated_pca import RotatedPCA
from eigenspace.models import gaussian
from eigenspace.models.linear import LinearModel
from eigenspace.models.missing import completed, with_missing_policy
from eigenspace.parameters import invalid
from eigenspace.pca.information import information_ratio
from eigenspace.pca.settings import is_count, is_in
from eigenspace.sources.device import on_device
from eigenspace.sources.inputs import checked_weights
from eigenspace.sources.labels import require_same_index
from eigenspace.sources.source import Block


class LinearEstimator(Projection):
    loadings_ = Fitted(lambda model: model.loadings, 0)
    singular_values_ = Fitted(
        lambda model: np.sqrt(model.variances) * model.standardizer.divisor**0.5
    )
    noise_variance_ = Fitted(lambda model: np.dtype(model.precision).type(model.noise_variance))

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

    def rotate(self, method: str = "varimax", *, normalize: bool | None = None) -> RotatedPCA:
        """A fitted `RotatedPCA` of these components. This estimator is unchanged."""
        return RotatedPCA(clone(self), method, normalize=normalize)._adopt(self)

    def bootstrap(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        n_resamples: int = 200,
        level: float = 0.95,
        random_state: Any = 0,
    ) -> Bootstrap:
        """Confidence intervals of the variances and directions. `X` are the rows of the fit."""
        source = self._matching_source(X, sample_weight, weighted=True)
        return bootstrap(
            self._require_model(),
            source,
            self.missing,
            rescale=isinstance(self.scale, bool | np.bool_) and bool(self.scale),
            n_resamples=n_resamples,
            level=level,
            seed=random_state,
        )

    def north_errors(self, n_samples: float | None = None) -> Array:
        """The standard error λ√(2/n) of each variance.

        For serially correlated rows, pass the effective number of independent ones.
        """
        model = self._require_model()
        if not (n_samples is None or (isinstance(n_samples, Real) and n_samples > 0)):
            raise invalid("n_samples", n_samples, "a positive number or None")
        return self._like_the_data(north_errors(model.variances, n_samples or model.sample_size))

    def shrinkage(self) -> Array:
        """The spread of new rows' scores over that of the fitted rows'. Divide new scores by it."""
        return self._like_the_data(shrinkage(self._require_model()))

    def adequacy(self, X: Any = None, sample_weight: Any = None) -> Adequacy:
        """KMO and Bartlett's test. A model with all components does not need its rows `X`."""
        model: LinearModel = self._require_model()
        if X is not None:
            source = self._matching_source(X, sample_weight, weighted=True)
            model, _ = refitted(model, source, self.missing, "KMO")
        elif model.dropped_variance:
            raise ValueError("KMO needs all correlations. Pass the rows, or keep all components.")
        return adequacy(model)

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

    def _t2_and_spe(self, X: Any) -> Array:
        return self._map(
            self._matching_source(X, monitoring=True), t2_and_spe_of(self._require_model()), 2
        )

    def _theoretical_limits(self, level: float) -> Limits:
        return theoretical_limits(self._require_model(), level)

    def _truncate(self, count: int) -> None:
        self._model = self._model.truncated(count)
        self._stream = self._stream and self._stream.truncated(count)
