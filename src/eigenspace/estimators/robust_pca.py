"""`RobustPCA`, the estimator for data with outliers."""

from typing import Any, Self

from eigenspace.backend.arrays import Array
from eigenspace.estimators.base import Fitted
from eigenspace.estimators.linear import LinearEstimator
from eigenspace.models.file import Archive, pack_linear
from eigenspace.models.linear import LinearModel
from eigenspace.pca.settings import Settings
from eigenspace.robust.fit import SUPPORT, fit_robust
from eigenspace.sources.source import Source


class RobustPCA(LinearEstimator):
    """The principal components of the clean majority of the rows, by ROBPCA. It is repeatable.

    `alarms(X)` flags the outliers. The score distance is `t2(X) ** 0.5`, the orthogonal distance
    `spe(X) ** 0.5`, and `limits()` has the squares of their cut-offs.

    Parameters
    ----------
    n_components : int, float, str or None
        As for `PCA`. None is all, but at most one for each five rows.
    support_fraction : float from 0.5 to 1
        The fraction of the rows that is surely clean.
    scale : bool, "pareto" or a number for each column
        True divides the columns by their median absolute deviations, made consistent with σ.
    missing : {"error", "drop"}
    whiten, ddof, device, preprocess, feature_weight
        As for `PCA`.

    Attributes
    ----------
    Those of `PCA`, and `n_inliers_`: how many rows the final fit used.

    Examples
    --------
    >>> X = [[i, 2 * i + i % 2] for i in range(20)] + [[20, -40]]
    >>> RobustPCA(1).fit(X).alarms(X).nonzero()[0]
    array([20])
    """

    n_samples_ = Fitted(lambda model: model.n_rows)
    n_inliers_ = Fitted(lambda model: int(model.weight))

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        support_fraction: float = SUPPORT,
        whiten: bool = False,
        scale: Any = False,
        ddof: float = 1,
        missing: str = "error",
        device: Any = None,
        preprocess: Any = None,
        feature_weight: Any = None,
    ):
        self.n_components = n_components
        self.support_fraction = support_fraction
        self.whiten = whiten
        self.scale = scale
        self.ddof = ddof
        self.missing = missing
        self.device = device
        self.preprocess = preprocess
        self.feature_weight = feature_weight

    def fit(self, X: Any, y: Any = None, *, feature_names: Any = None) -> Self:  # type: ignore[override]
        """Fit the rows of `X`. There are no weights, as the clean majority is a count of rows."""
        return super().fit(X, feature_names=feature_names)

    def fit_transform(self, X: Any, y: Any = None, *, feature_names: Any = None) -> Array:  # type: ignore[override]
        """Fit the rows of `X` and return their scores."""
        return super().fit_transform(X, feature_names=feature_names)

    def _fit_model(self, rows: Source, settings: Settings) -> LinearModel:
        return fit_robust(rows, settings, self.support_fraction)

    def _pack(self) -> Archive:
        return pack_linear(self._require_model(), "RobustPCA", self._stored_parameters(RobustPCA))
