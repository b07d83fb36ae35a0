"""`RotatedPCA`, the estimator that `rotate` returns."""

import copy
from typing import Any, Self

from sklearn.base import clone

import eigenspace
from eigenspace.backend.arrays import Array
from eigenspace.estimators.attributes import Fitted
from eigenspace.estimators.projection import Projection
from eigenspace.estimators.typed import Data, Rotation
from eigenspace.factors.rotation import require_rotation, rotated
from eigenspace.models.factors import PROCRUSTES, FactorModel, pack_factors
from eigenspace.models.file import Archive
from eigenspace.parameters import invalid
from eigenspace.sources.source import Source

_ROTATABLE = ("PCA", "IncrementalPCA", "RobustPCA", "TruncatedSVD")


class RotatedPCA(Projection):
    """Principal components, rotated so that each has a few large loadings and many near zero.

    They span the same subspace, so the reconstructions do not change. Scores have unit variance.

    Parameters
    ----------
    estimator : PCA, IncrementalPCA, RobustPCA, TruncatedSVD or None
        What finds the components. It is cloned. None is `PCA()`.
    method : {"varimax", "quartimax", "promax", "oblimin"}
        The first two keep the scores uncorrelated. The last two are oblique. `align_to` gives
        "procrustes", whose scores keep their sizes, and which cannot be fitted again.
    normalize : bool or None
        Kaiser normalization. By default as in R: for varimax and promax, and not for the others.

    Attributes
    ----------
    pattern_, loadings_ : (d, k) coefficients of the scores in each standardized column
    components_ : (k, d) the transpose of that
    structure_ : (d, k) covariances of the standardized columns with the scores
    component_correlations_ : (k, k) of the scores with each other
    explained_variance_, explained_variance_ratio_ : (k,) whose sums the rotation keeps
    mean_, scale_ : (d,)

    Examples
    --------
    >>> from eigenspace import PCA
    >>> X = [[3, 3, 1], [3, 3, -1], [-3, -3, 1], [-3, -3, -1]]
    >>> PCA(2, scale=True).fit(X).rotate("varimax").explained_variance_
    array([2., 1.])
    """

    loadings_ = Fitted[Array](lambda model: model.loadings, 0)
    pattern_ = Fitted[Array](lambda model: model.loadings, 0)
    structure_ = Fitted[Array](lambda model: model.structure, 0)
    component_correlations_ = Fitted[Array](lambda model: model.correlations)
    n_samples_ = Fitted[int](lambda model: model.n_rows)

    def __init__(
        self,
        estimator: Projection | None = None,
        method: Rotation = "varimax",
        *,
        normalize: bool | None = None,
    ):
        self.estimator = estimator
        self.method = method
        self.normalize = normalize

    @property
    def n_components(self) -> int:
        return int(self.n_components_)

    @property
    def missing(self) -> str:  # type: ignore[override]
        return getattr(self.estimator, "missing", "error")

    @property
    def device(self) -> Any:
        return getattr(self.estimator, "device", None)

    def _fit(self, X: Data, given: Source, *, keep: bool = False) -> Source:
        if str(self.method) == PROCRUSTES:
            raise ValueError(
                "An aligned model is not fitted itself. Fit its estimator, and align it."
            )
        require_rotation(self.method, self.normalize)
        self._kind()
        unrotated: Projection = clone(self._unrotated())
        source = unrotated._fit(X, given, keep=keep)
        self._adopt(unrotated, rotated(unrotated._require_model(), self.method, self.normalize))
        return source

    @classmethod
    def _of(cls, fitted: Projection, model: Any) -> Self:
        """The estimator whose `model` is a rotation of that of `fitted`."""
        rotation = cls(clone(fitted), model.method, normalize=model.normalize)
        rotation.set_output(
            transform=getattr(fitted, "_sklearn_output_config", {}).get("transform")
        )
        return rotation._adopt(fitted, model)

    def _adopt(self, fitted: Projection, model: FactorModel) -> Self:
        self._model, self._edits = model, None
        self._provenance, self._prototype = (
            fitted._provenance._replace(learned=()),
            fitted._prototype,
        )
        return self

    def _unrotated(self) -> Any:
        return eigenspace.PCA() if self.estimator is None else self.estimator

    def _kind(self) -> Any:
        """The class of the estimator, as a model file names it."""
        for kind in (getattr(eigenspace, name) for name in _ROTATABLE):
            if isinstance(self._unrotated(), kind):
                return kind
        raise invalid("estimator", self.estimator, f"eigenspace's {', '.join(_ROTATABLE)} or None")

    def _pack(self) -> Archive:
        kind, unrotated = self._kind(), copy.copy(self._unrotated())
        unrotated._provenance = self._provenance
        return pack_factors(
            self._require_model(), kind.__name__, unrotated._stored_parameters(kind)
        )
