"""`TruncatedSVD`, the estimator that does not centre."""

from typing import Any

import numpy as np

from eigenspace.estimators.base import Fitted
from eigenspace.estimators.projection import Projection
from eigenspace.models.file import Archive
from eigenspace.models.uncentred import UncentredModel, pack_uncentred
from eigenspace.parameters import invalid
from eigenspace.pca.settings import Settings, is_count, is_in
from eigenspace.pca.uncentred import fit_uncentred
from eigenspace.sources.source import Source


class TruncatedSVD(Projection):
    """The leading singular vectors of the rows as they are, as in latent semantic analysis.

    The components and scores are those of `PCA(center=False)`, and as exact.

    Parameters
    ----------
    n_components : int
    scale, missing, device, preprocess, feature_weight
        As for `PCA` without centring.
    algorithm, n_iter, n_oversamples, power_iteration_normalizer, random_state, tol
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    components_ : (k, d) right singular vectors
    singular_values_ : (k,) in descending order
    explained_variance_ : (k,) of the scores about their means, with the divisor n
    explained_variance_ratio_ : (k,) that over the total variance of the columns

    Examples
    --------
    >>> TruncatedSVD(1).fit([[3, 0], [4, 0], [0, 1]]).singular_values_
    array([5.])
    """

    explained_variance_ = Fitted(lambda model: model.score_variances)
    explained_variance_ratio_ = Fitted(
        lambda model: model.score_variances / (model.total_variance or 1)
    )
    singular_values_ = Fitted(lambda model: np.sqrt(model.variances) * model.divisor**0.5)
    n_samples_ = Fitted(lambda model: model.n_rows)

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        scale: Any = False,
        missing: str = "error",
        device: Any = None,
        preprocess: Any = None,
        feature_weight: Any = None,
    ):
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.scale = scale
        self.missing = missing
        self.device = device
        self.preprocess = preprocess
        self.feature_weight = feature_weight

    def _fit_model(self, rows: Source, settings: Settings) -> UncentredModel:
        if not (is_count(self.n_components) and self.n_components):
            raise invalid("n_components", self.n_components, "a positive count")
        if not is_in(self.algorithm, ("arpack", "randomized")):
            raise invalid("algorithm", self.algorithm, "'arpack' or 'randomized'")
        return fit_uncentred(rows, settings)

    def _pack(self) -> Archive:
        return pack_uncentred(self._require_model(), self._stored_parameters(TruncatedSVD))
