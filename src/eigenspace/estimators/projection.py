"""What every estimator does whose scores are a linear function of the standardized rows."""

import functools
import warnings
from typing import Any, Self

from eigenspace.backend.arrays import Array
from eigenspace.estimators.base import Estimator, Fitted
from eigenspace.io.opening import open_source, with_names
from eigenspace.models.base import Model
from eigenspace.models.file import Archive
from eigenspace.models.missing import nan_for_incomplete
from eigenspace.models.registry import unpack_model
from eigenspace.models.scores import scores_of
from eigenspace.pca.settings import Settings
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.sources.device import on_device
from eigenspace.sources.labels import require_column_order
from eigenspace.sources.source import Source

_DEFAULTS = Settings()


class Projection(Estimator):
    """A subclass gives `_fit_model` and `_pack`. Its arguments that name `Settings` are those."""

    scale: Any

    components_ = Fitted(lambda model: model.components, 1)
    explained_variance_ = Fitted(lambda model: model.variances)
    explained_variance_ratio_ = Fitted(lambda model: model.ratios)
    mean_ = Fitted(lambda model: model.standardizer.mean, 0)
    scale_ = Fitted(lambda model: model.standardizer.scale, 0)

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
        """The scores of each row. For PCA they are Wᵀ(x − μ)/s, over √λ if `whiten` is set."""
        return self._encode(self._matching_source(X))

    def inverse_transform(self, X: Any) -> Array:
        """The rows, in their original units, reconstructed from the scores `X`."""
        model = self._require_model()
        source = self._scores_source(X)
        decode = functools.partial(model.decode, precision=source.precision)
        rows = on_device(source, self.device).map(
            nan_for_incomplete(decode) if self.missing == "drop" else decode, model.n_columns
        )
        return self._as_rows(rows, X)

    def _fit(self, X: Any, given: Source, *, keep: bool = False) -> Source:
        """Fit `X`, opened as `given`. Returns its rows, which with `keep` can be read again."""
        own = vars(self)
        settings = Settings(*map(own.get, Settings._fields, _DEFAULTS))
        settings = settings.on_grid(given.provenance.reading.grid).checked()
        if given.names:
            require_column_order("scale", self.scale, given.names)
            require_column_order("feature_weight", own.get("feature_weight"), given.names)
        source, model = given.fitted(
            lambda rows: self._fit_model(on_device(rows, self.device), settings), keep=keep
        )
        self._model, self._stream, self._provenance = model, None, given.provenance
        self._remember_library(X)
        self._warn_if_only_noise()
        return source

    def _fit_model(self, rows: Source, settings: Settings) -> Model:
        raise NotImplementedError

    def _unpack(self, archive: Archive) -> None:
        self._model = unpack_model(archive)

    def _preprocessor(self) -> Preprocessor:
        return self._require_model().preprocessor

    def _warn_if_only_noise(self) -> None:
        if type(self.n_components) is str and not self.n_components_:
            warnings.warn(
                f"By the {self.n_components} rule no component stands out from noise, so none was "
                "kept. For some anyway, pass a count as n_components.",
                stacklevel=4,
            )

    def _encode(self, source: Source) -> Array:
        scores = scores_of(self._require_model(), source, self.missing, self.device)
        return self._as_scores(scores, source)
