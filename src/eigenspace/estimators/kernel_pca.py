"""`KernelPCA`, the non-linear estimator."""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

import numpy as np

from eigenspace.backend.arrays import Array, like
from eigenspace.estimators.attributes import Fitted
from eigenspace.estimators.base import Estimator
from eigenspace.estimators.typed import Data, KernelName, KernelSolver, Seed, available_if
from eigenspace.io.opening import open_source, with_names
from eigenspace.kernel_pca.build import degeneracy
from eigenspace.kernel_pca.file import (
    pack_landmark_stream,
    unpack_landmark_stream,
    without_other_rows,
)
from eigenspace.kernel_pca.fit import fit_kernel
from eigenspace.kernel_pca.nystrom import LandmarkStream
from eigenspace.kernel_pca.settings import KernelSettings
from eigenspace.kernels.functions import Custom
from eigenspace.models.file import Archive
from eigenspace.models.kernel import KernelModel
from eigenspace.models.kernel_file import pack_kernel, unpack_kernel
from eigenspace.sources.device import on_device
from eigenspace.sources.read_options import caller_level
from eigenspace.sources.source import Block, Source

_STREAM = "landmark_stream"  # its part of the archive


def _only(
    exists: Callable[[KernelModel], Any], read: Callable[[Any], Any], case: str
) -> Fitted[Array]:
    def read_if_there(model: KernelModel) -> Any:
        if not exists(model):
            raise AttributeError(f"This attribute exists only {case}.")
        return read(model)

    return Fitted(read_if_there)


def _is_exact(model: KernelModel) -> bool:
    return model.eigenvectors is not None


def _has_landmarks(estimator: "KernelPCA") -> bool:
    if estimator.n_landmarks is None:
        raise AttributeError(
            "partial_fit and merge need n_landmarks: an exact fit takes all rows at once."
        )
    return True


def _has_rows(estimator: "KernelPCA") -> bool:
    if estimator.kernel == "precomputed":
        raise AttributeError("A precomputed kernel has no rows to decode to.")
    return True


def _with_stream(archive: Archive, stream: LandmarkStream | None) -> Archive:
    return archive.with_part(_STREAM, pack_landmark_stream(stream)) if stream else archive


def _warn_if_degenerate(model: KernelModel, settings: KernelSettings) -> None:
    if warning := degeneracy(model, settings):
        warnings.warn(warning, stacklevel=caller_level())


class KernelPCA(Estimator):
    """PCA in the feature space of a kernel: exact, or with landmarks for any number of rows.

    Finds the leading eigenpairs of the centred kernel matrix HKH. `X` may be whatever `PCA` takes,
    and is never changed. An exact model contains the training rows.

    Parameters
    ----------
    n_components : int, float or None
        A count; a fraction of the variance to exceed; or None for all that are not null.
    kernel : {"linear", "rbf", "poly", "sigmoid", "cosine", "laplacian", "precomputed"} or callable
        A callable takes two rows and `kernel_params`, and returns a number.
    gamma : float, "median" or None
        The factor on the distance or product. None is 1/d. "median" is 1 over the median
        squared distance of the rows for "rbf", and their median Manhattan distance for "laplacian".
        A fit warns if the kernel matrix comes out nearly the identity or nearly constant.
    degree, coef0 : float
        As in (γ x·y + coef0)^degree and tanh(γ x·y + coef0).
    scale : bool
        Give each column mean 0 and standard deviation 1 first.
    n_landmarks : int or None
        Use the Nyström approximation with this many rows. Its time is linear in the number of rows.
    missing : {"error", "drop"}
        Refuse NaN, or leave out the rows that have any, whose scores are then NaN.
    device : str or None
        Such as "cuda", to process host data on that GPU. A GPU array needs no setting.
    alpha : float
        Ridge penalty of the pre-image decoder. Larger removes more noise. Below 0.1, 0.1 is used.
    fit_inverse_transform : bool
        Learn the decoder in `fit`, and not at its first use. With landmarks it then sees more rows.
    eigen_solver : {"auto", "dense", "krylov", "arpack", "randomized"}
        The solver of an exact fit. All give the same model. The last two select "krylov".
    remove_zero_eig : bool
        Leave out null components, even if fewer than `n_components` remain.
    random_state : int, generator or None
        Chooses the landmarks. None is the same as 0.
    copy_X : bool
        If False, an exact model refers to the rows of `X`, which must then stay as they are.
    tol, max_iter, iterated_power, n_jobs
        Accepted as in scikit-learn, and without effect.

    Attributes
    ----------
    eigenvalues_ : (k,) of HKH
    explained_variance_ : (k,) the variances of the scores, `eigenvalues_` over n − 1
    explained_variance_ratio_ : (k,) fractions of the sum of all positive eigenvalues
    eigenvectors_, X_fit_ : (n, k) and (n, d), of an exact model
    landmarks_ : (m, d), of a model with landmarks
    dual_coef_, X_transformed_fit_ : the decoder's weights, and the scores that they belong to
    gamma_, n_components_, n_samples_, n_features_in_, feature_names_in_
    diagnostics_ : `.solver`, `.reason`, and the `.error_bound` and `.error_estimate` of eigenvalues

    Examples
    --------
    >>> corners = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    >>> KernelPCA(kernel="poly", degree=2, gamma=1).fit(corners).explained_variance_ratio_.round(3)
    array([0.333, 0.333, 0.333])
    """

    _stream: LandmarkStream | None = None

    eigenvalues_ = Fitted[Array](lambda model: model.eigenvalues)
    explained_variance_ = Fitted[Array](lambda model: model.variances)
    explained_variance_ratio_ = Fitted[Array](lambda model: model.ratios)
    gamma_ = Fitted[float](lambda model: model.kernel.gamma)
    n_samples_ = Fitted[int](lambda model: model.n_rows)
    eigenvectors_ = _only(_is_exact, lambda model: model.eigenvectors, "without n_landmarks")
    X_fit_ = _only(_is_exact, lambda model: model.rows, "without n_landmarks")
    landmarks_ = _only(lambda m: not _is_exact(m), lambda model: model.rows, "with n_landmarks")
    dual_coef_ = _only(
        lambda model: model.learned_decoder,
        lambda model: model.decoder.weights[:, :-1],
        "with fit_inverse_transform=True and a non-linear kernel",
    )
    X_transformed_fit_ = _only(
        lambda model: model.learned_decoder,
        lambda model: model.decoder.centres,
        "with fit_inverse_transform=True and a non-linear kernel",
    )

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        kernel: KernelName | Callable[..., float] = "linear",
        gamma: float | Literal["median"] | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: KernelSolver = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | Literal["auto"] = "auto",
        remove_zero_eig: bool = False,
        random_state: Seed = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        scale: bool = False,
        n_landmarks: int | None = None,
        missing: Literal["error", "drop"] = "error",
        device: Any = None,
    ):
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs
        self.scale = scale
        self.n_landmarks = n_landmarks
        self.missing = missing
        self.device = device

    def fit(self, X: Data, y: Any = None, *, feature_names: Any = None) -> Self:
        """Fit the rows of `X`. A failure changes nothing."""
        self._fit(X, feature_names)
        return self

    def fit_transform(self, X: Data, y: Any = None, *, feature_names: Any = None) -> Array:
        """Fit the rows of `X` and return their scores."""
        source = self._fit(X, feature_names)
        model: KernelModel = self._model
        if model.eigenvectors is None or model.diagnostics.missing:
            return self._as_scores(self._map(source, model.encode, model.n_components), source)
        scores = model.eigenvectors * np.sqrt(model.eigenvalues)
        return self._as_scores(like(source.prototype, scores, source.precision), source)

    @available_if(_has_landmarks)
    def partial_fit(self, X: Data, y: Any = None) -> Self:
        """Add one row or many. The first rows decide the landmarks, the scales and the median."""
        settings, stream = self._settings(), self._resumable_stream()
        if stream is None:
            (source := open_source(X)).check()
            stream = LandmarkStream.start(source, settings)
        else:
            (source := self._matching_source(X)).check()
        stream = stream.configured(settings).added(on_device(source.prepare(), self.device))
        self._stream, self._model = stream, None
        if not source.random_access:
            self._provenance = self._provenance.followed_by(source.provenance)
        self._remember_library(X)
        return self

    @available_if(_has_landmarks)
    def merge(self, other: "KernelPCA") -> Self:
        """Add the rows that `other` has seen, in place. `other` is unchanged."""
        if not isinstance(other, KernelPCA):
            raise TypeError(f"A KernelPCA cannot be merged with a {type(other).__name__}.")
        settings, mine, theirs = (
            self._settings(),
            self._resumable_stream(),
            other._resumable_stream(),
        )
        if theirs is None:
            return self
        stream = (mine or LandmarkStream.start(theirs, settings)).configured(settings).merge(theirs)
        self._provenance = self._merged_provenance(other)
        self._stream, self._model = stream, None
        self._prototype = self._prototype if mine else other._prototype
        return self

    def transform(self, X: Data) -> Array:
        """The scores of each row. A precomputed row holds its values with all training rows."""
        model: KernelModel = self._require_model()
        if self.kernel == "precomputed":
            X = open_source(X) if isinstance(X, Iterator) else X  # it can be opened only once
            if (given := open_source(X)).n_columns != model.n_columns:
                given.reduce(
                    Block.require_finite, lambda *_: None
                )  # scikit-learn reports NaN first
        source = self._matching_source(X)
        return self._as_scores(self._map(source, model.encode, model.n_components), source)

    @available_if(_has_rows)
    def inverse_transform(self, X: Data) -> Array:
        """The pre-images of the scores `X`, in the original units."""
        model: KernelModel = self._require_model()
        return self._as_rows(self._map(self._scores_source(X), model.decoding, model.n_columns), X)

    def _settings(self) -> KernelSettings:
        return KernelSettings(*[getattr(self, name) for name in KernelSettings._fields]).checked()

    def _resumable_stream(self) -> LandmarkStream | None:
        """None before the first rows."""
        if self._stream is None and self._model is not None:
            raise ValueError(
                "The model cannot be updated or merged: it was fitted without landmarks, or "
                "loaded from a file without their summary. The command saves none, nor does a "
                "model with "
                "fit_inverse_transform=True. Start a new one, and pickle it to resume it."
            )
        return self._stream

    def _fit(self, X: Data, feature_names: Any) -> Source:
        started = time.perf_counter()
        settings, given = self._settings(), with_names(open_source(X), feature_names)
        source, fitted = given.fitted(
            lambda rows: fit_kernel(on_device(rows, self.device), settings)
        )
        _warn_if_degenerate(fitted.model, settings)
        (self._model, self._stream), self._provenance = fitted, given.provenance
        self._remember_library(X)
        self._log_fit(started)
        return source

    def _fitted_model(self) -> Any:
        if self._model is None and self._stream is not None and self._stream.has_rows:
            self._model = self._stream.model()
            _warn_if_degenerate(self._model, self._stream.settings)
        return super()._fitted_model()

    def _columns(self) -> Any:
        return self._stream or self._require_model()

    def _pack(self) -> Archive:
        model = self._require_model()
        if isinstance(model.kernel, Custom) or callable(self.kernel):
            raise ValueError(
                "A model with a callable kernel cannot be saved, as a model file holds no code. "
                "Use a named kernel or kernel='precomputed', or pickle the estimator."
            )
        parameters = self._stored_parameters(KernelPCA)
        parameters["kernel_params"] = None  # only callables take any
        stream = self._stream and without_other_rows(self._stream)
        return _with_stream(pack_kernel(model, parameters), stream)

    def _pack_for_pickle(self) -> Archive:
        archive = pack_kernel(self._model, {}) if self._model else Archive({}, {})
        return _with_stream(archive, self._stream)

    def _unpack(self, archive: Archive) -> None:
        if "n_components" in archive.header:
            self._model = unpack_kernel(archive)
        if _STREAM in archive.header:
            self._stream = unpack_landmark_stream(archive.part(_STREAM))

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None or (self._stream is not None and self._stream.has_rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags
