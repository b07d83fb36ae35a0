"""`PCA`, the batch estimator."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from eigenspace.backend.arrays import to_host
from eigenspace.estimators.attributes import Fitted
from eigenspace.estimators.incremental_pca import IncrementalPCA
from eigenspace.estimators.linear import LinearEstimator
from eigenspace.estimators.typed import (
    Components,
    Data,
    Missing,
    Normalizer,
    Scale,
    Seed,
    Solver,
    Steps,
    Weights,
    available_if,
)
from eigenspace.io.opening import open_source, with_names
from eigenspace.models.file import Archive, pack_linear, unpack_linear
from eigenspace.models.given import from_arrays
from eigenspace.models.linear import LinearModel
from eigenspace.online.file import unpack_stream, with_stream
from eigenspace.pca.fit import fit
from eigenspace.pca.given import fit_covariance
from eigenspace.pca.settings import Settings
from eigenspace.sources.labels import require_column_order
from eigenspace.sources.source import Source


def _has_summary(estimator: "PCA") -> bool:
    estimator._apply_edits()
    if estimator._stream is None:
        raise AttributeError(
            "Only a PCA that was loaded with the summary of its rows, and not edited since, can be "
            "updated. Use IncrementalPCA."
        )
    return True


class PCA(LinearEstimator):
    """Principal component analysis, exact with every solver.

    Finds the orthonormal directions W that keep the most variance of Z = (X − μ)/s. `X` may be an
    array, in memory, on disk or on a GPU; a sparse matrix; a table or a lazy query; batches of
    these; an AnnData or an xarray field; or files from `read`. It is never changed.

    Parameters
    ----------
    n_components : int, float, {"parallel", "gavish-donoho", "kaiser", "mle", "cv"} or None
        A count; a fraction of the variance to exceed; a rule; or None for all. A rule may keep
        none, and then warns.
    whiten : bool
        Divide each score by its standard deviation. A null direction scores 0.
    svd_solver : {"auto", "covariance_eigh", "dual", "full", "krylov", "arpack", "randomized"}
        The solver. All give the same model. The last two select "krylov".
    center : bool
        Subtract the column means.
    scale : bool, {"pareto", "binomial"} or a number for each column
        Divide the columns by their standard deviations σ, so that their units play no part; by √σ;
        by √(2p(1 − p)), with p half the mean; or by the given numbers.
    preprocess : list of {"total", "log1p", "log", "l2", "snv", "clr"} or None
        Steps that are applied to each row first, in fitting and in every later method.
    clip : float or None
        Hold the standardized values within ± this, and centre them again.
    feature_weight : a number for each column, or None
        How many times each column counts in the variance. For a field, also a DataArray over some
        of its dimensions, or "coslat" for the cosine of the latitude.
    ddof : float
        Variances and standard deviations divide by n − ddof.
    missing : {"error", "drop", "impute", "mean"}
        Refuse NaN; leave out the rows that have any, whose scores are then NaN; impute them; or
        replace each by its column's mean.
    device : str or None
        Such as "cuda", to process host data on that GPU. A GPU array needs no setting.
    copy, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    components_ : (k, d) unit directions
    loadings_ : (d, k) directions times √λ
    explained_variance_, explained_variance_ratio_, singular_values_ : (k,)
    mean_, scale_ : (d,)
    noise_variance_ : the dropped variance over d − k
    n_components_, n_samples_, n_features_in_, feature_names_in_
    diagnostics_ : `.solver`, `.reason`, `.error_bound` and `.missing`

    Examples
    --------
    >>> PCA(1, ddof=0).fit([[3, 1], [3, -1], [-3, 1], [-3, -1]]).explained_variance_
    array([9.])
    """

    n_samples_ = Fitted[int](lambda model: model.n_rows)

    __metadata_request__partial_fit = {"sample_weight": False}  # noqa: RUF012

    def __init__(
        self,
        n_components: Components = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: Solver = "auto",
        tol: float = 0.0,
        iterated_power: int | Literal["auto"] = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: Normalizer = "auto",
        random_state: Seed = None,
        center: bool = True,
        scale: Scale = False,
        ddof: float = 1,
        missing: Missing = "error",
        device: Any = None,
        preprocess: Steps = None,
        clip: float | None = None,
        feature_weight: Weights = None,
    ):
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.center = center
        self.scale = scale
        self.ddof = ddof
        self.missing = missing
        self.device = device
        self.preprocess = preprocess
        self.clip = clip
        self.feature_weight = feature_weight

    @available_if(_has_summary)
    def partial_fit(self, X: Data, y: Any = None, sample_weight: Weights = None) -> Self:
        """Add rows to a model from `eigenspace fit -o`, and solve again."""
        shared = (
            "n_components",
            "whiten",
            "center",
            "scale",
            "ddof",
            "missing",
            "device",
            "preprocess",
        )
        online = IncrementalPCA(**{name: getattr(self, name) for name in shared}).merge(self)
        online.partial_fit(X, sample_weight=sample_weight)
        self._model, self._stream = online._require_model(), online._stream
        self._provenance, self._prototype = online._provenance, online._prototype
        self._edits = None
        return self

    @classmethod
    def from_covariance(
        cls, C: Any, n_samples: int, *, mean: Any = None, feature_names: Any = None, **params: Any
    ) -> Self:
        """The fitted `PCA(**params)` of a covariance or correlation matrix of `n_samples` rows.

        A frame names the columns. Without a `mean`, `transform` takes rows that are centred.
        """
        pca, source = cls(**params), with_names(open_source(C, None), feature_names)
        rows = source.materialize().as_matrix()
        settings = pca._settings_for(rows)
        if rows.names:
            require_column_order("mean", mean, rows.names)
        matrix = to_host(rows.block(slice(0, rows.n_rows)).values)
        pca._model = fit_covariance(matrix, n_samples, mean, rows.schema, settings)
        pca._warn_if_only_noise()
        return pca

    @classmethod
    def from_arrays(
        cls,
        components: ArrayLike,
        mean: ArrayLike | None = None,
        *,
        scale: ArrayLike | None = None,
        explained_variance: ArrayLike | None = None,
        noise_variance: float | None = None,
        n_samples: int | None = None,
        feature_names: Iterable[str] | None = None,
        whiten: bool = False,
    ) -> Self:
        """The fitted `PCA` whose scores are `(X - mean) / scale @ components.T`.

        Whitening and T² also need `explained_variance`, and likelihoods `noise_variance` too.
        """
        arrays = {
            "components_": components,
            "mean_": mean,
            "scale_": scale,
            "explained_variance_": explained_variance,
            "noise_variance_": noise_variance,
            "n_samples_": n_samples,
            "feature_names_in_": feature_names,
        }
        model = from_arrays({n: a for n, a in arrays.items() if a is not None}, whiten=whiten)
        pca = cls(model.n_components, whiten=whiten, center=mean is not None, scale=model.scaled)
        pca._model = model
        return pca

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Self:
        """scikit-learn's fitted PCA or IncrementalPCA, perhaps after a StandardScaler, as ours."""
        from eigenspace.estimators.importing import arguments_of

        return cls.from_arrays(**arguments_of(fitted))

    def _fit_model(self, rows: Source, settings: Settings) -> LinearModel:
        return fit(rows, settings).model

    def _pack(self) -> Archive:
        archive = pack_linear(self._require_model(), "PCA", self._stored_parameters(PCA))
        return with_stream(archive, self._stream) if self._stream else archive

    def _unpack(self, archive: Archive) -> None:
        self._stream = unpack_stream(archive) if "stream" in archive.header else None
        self._model = self._stream.model() if self._stream else unpack_linear(archive)
