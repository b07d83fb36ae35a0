"""`SparsePCA`, the estimator whose components have few non-zero coefficients."""

from typing import Any

from eigenspace.estimators.base import Fitted
from eigenspace.estimators.projection import Projection
from eigenspace.factors.sparse import Sparsity, fit_sparse
from eigenspace.models.factors import FactorModel, pack_factors
from eigenspace.models.file import Archive
from eigenspace.parameters import invalid
from eigenspace.pca.settings import Settings, is_in
from eigenspace.sources.source import Source


class SparsePCA(Projection):
    """Components with few non-zero coefficients: those that minimize ½‖Z − UV‖² + α‖V‖₁.

    Each column of the scores U has a norm of at most 1. This is scikit-learn's objective.

    Parameters
    ----------
    n_components : int or None
        None is as many as there are columns.
    alpha : float
        The penalty. It is in the units of Z, and the same sparsity needs one that grows with √n.
    n_nonzero : int, one for each component, or None
        In place of the penalty, how many coefficients of a component may be non-zero.
    ridge_alpha : float
        The scores of a row come from its ridge regression on the components, with this penalty.
    max_iter, tol
        Stop after so many iterations, or when the objective falls by less than this fraction.
    U_init, V_init : (n, k) and (k, d) arrays, or None
        If both are given, where to start. By default, at the principal components.
    center, scale, ddof, missing, device, preprocess, clip, feature_weight
        As for `PCA`.
    method, n_jobs, verbose, random_state
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    components_ : (k, d) unit directions, or zeros if the penalty leaves nothing
    explained_variance_, explained_variance_ratio_ : (k,) adjusted for the earlier components
    mean_, scale_ : (d,)
    error_ : the objective after each of the `n_iter_` iterations

    Examples
    --------
    >>> X = [[3, 3, 1], [3, 3, -1], [-3, -3, 1], [-3, -3, -1]]
    >>> SparsePCA(1, n_nonzero=2).fit(X).components_.round(2)
    array([[0.71, 0.71, 0.  ]])
    """

    error_ = Fitted(lambda model: list(model.objective))
    n_iter_ = Fitted(lambda model: len(model.objective))
    n_samples_ = Fitted(lambda model: model.n_rows)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 1,
        ridge_alpha: float = 0.01,
        max_iter: int = 1000,
        tol: float = 1e-8,
        method: str = "lars",
        n_jobs: int | None = None,
        U_init: Any = None,
        V_init: Any = None,
        verbose: bool | int = False,
        random_state: Any = None,
        n_nonzero: Any = None,
        center: bool = True,
        scale: Any = False,
        ddof: float = 1,
        missing: str = "error",
        device: Any = None,
        preprocess: Any = None,
        clip: float | None = None,
        feature_weight: Any = None,
    ):
        self.n_components = n_components
        self.alpha = alpha
        self.ridge_alpha = ridge_alpha
        self.max_iter = max_iter
        self.tol = tol
        self.method = method
        self.n_jobs = n_jobs
        self.U_init = U_init
        self.V_init = V_init
        self.verbose = verbose
        self.random_state = random_state
        self.n_nonzero = n_nonzero
        self.center = center
        self.scale = scale
        self.ddof = ddof
        self.missing = missing
        self.device = device
        self.preprocess = preprocess
        self.clip = clip
        self.feature_weight = feature_weight

    def _fit_model(self, rows: Source, settings: Settings) -> FactorModel:
        if not is_in(self.method, ("lars", "cd")):
            raise invalid("method", self.method, "'lars' or 'cd'")
        sparsity = Sparsity(*(getattr(self, name) for name in Sparsity._fields))
        return fit_sparse(rows, settings, sparsity.checked())

    def _pack(self) -> Archive:
        """Without the starting point, whose U describes each training row."""
        parameters = self._stored_parameters(SparsePCA) | {"U_init": None, "V_init": None}
        return pack_factors(self._require_model(), "SparsePCA", parameters)
