"""What every estimator does whose scores are a linear function of the standardized rows."""

import copy
import functools
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import DTypeLike

from eigenspace.backend.arrays import DTYPES, Array, Floats, precision_of, to_host
from eigenspace.backend.devices import is_foreign
from eigenspace.estimators.attributes import Fitted
from eigenspace.estimators.base import Estimator
from eigenspace.estimators.typed import Data, Weights
from eigenspace.export.encoder import Encoder, affine
from eigenspace.io.opening import open_source, with_names
from eigenspace.models.alignment import Alignment, require_alignment, rotated_to, with_signs_of
from eigenspace.models.base import Model
from eigenspace.models.file import Archive
from eigenspace.models.given import GIVEN, edited
from eigenspace.models.missing import nan_for_incomplete
from eigenspace.models.registry import unpack_model
from eigenspace.models.scores import scores_of
from eigenspace.parameters import invalid
from eigenspace.pca.settings import Settings
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.sources.device import on_device
from eigenspace.sources.labels import require_column_order
from eigenspace.sources.read_options import caller_level
from eigenspace.sources.source import Source

if TYPE_CHECKING:
    from onnx import ModelProto

    from eigenspace.estimators.rotated_pca import RotatedPCA

_DEFAULTS = Settings()


class Projection(Estimator):
    """A subclass gives `_fit_model` and `_pack`. Its arguments that name `Settings` are those."""

    scale: Any
    _editable = frozenset(
        {"components_", "mean_", "scale_", "n_components_", "n_features_in_", "feature_names_in_"}
    )
    _unused: frozenset[str] = frozenset()  # editable, but as in scikit-learn no method reads them
    # Weights that a pipeline is given are for its other steps, unless this one requests them.
    __metadata_request__fit = {"sample_weight": False}  # noqa: RUF012

    components_ = Fitted[Array](lambda model: model.components, 1)
    explained_variance_ = Fitted[Array](lambda model: model.variances)
    explained_variance_ratio_ = Fitted[Array](lambda model: model.ratios)
    mean_ = Fitted[Array](lambda model: model.standardizer.mean, 0)
    scale_ = Fitted[Array](lambda model: model.standardizer.scale, 0)

    def fit(
        self, X: Data, y: Any = None, sample_weight: Weights = None, *, feature_names: Any = None
    ) -> Self:
        """Fit the rows of `X`. A failure changes nothing.

        A weight of 2 counts a row twice. `feature_names` names the columns of a bare matrix.
        """
        self._fit(X, with_names(open_source(X, sample_weight), feature_names))
        return self

    def fit_transform(
        self, X: Data, y: Any = None, sample_weight: Weights = None, *, feature_names: Any = None
    ) -> Array:
        """Fit the rows of `X` and return their scores, exactly as `transform` would."""
        source = self._fit(X, with_names(open_source(X, sample_weight), feature_names), keep=True)
        return self._encode(self._preprocessor().applied_to(source))

    def transform(self, X: Data) -> Array:
        """The scores of each row. For PCA they are Wᵀ(x − μ)/s, over √λ if `whiten` is set."""
        return self._encode(self._matching_source(X))

    def inverse_transform(self, X: Data) -> Array:
        """The rows, in their original units, reconstructed from the scores `X`."""
        model = self._require_model()
        source = self._scores_source(X)
        decode = functools.partial(model.decode, precision=source.precision)
        rows = on_device(source, self.device).map(
            nan_for_incomplete(decode) if self.missing == "drop" else decode, model.n_columns
        )
        return self._as_rows(rows, X)

    @overload
    def align_to(self, older: "Projection", method: Literal["signs"] = "signs") -> Self: ...
    @overload
    def align_to(self, older: "Projection", method: Literal["rotation"]) -> "RotatedPCA": ...
    def align_to(self, older: "Projection", method: Alignment = "signs") -> "Projection":
        """A new fitted estimator whose scores match those of `older`. This one is unchanged.

        "signs" only flips components. "rotation" also undoes their turning and reordering within
        the subspace, and gives a `RotatedPCA`.
        """
        from eigenspace.estimators.rotated_pca import RotatedPCA

        require_alignment(method)
        if not isinstance(older, Projection):
            raise TypeError(
                f"align_to takes a fitted linear estimator of eigenspace, not a "
                f"{type(older).__name__}. `load` and `PCA.from_sklearn` give one."
            )
        model, reference = self._require_axes(), older._require_model()
        if method == "rotation":
            return RotatedPCA._of(self, rotated_to(model, reference))
        (aligned := copy.copy(self))._replace_model(with_signs_of(model, reference), signed=True)
        return aligned

    def affine(self) -> tuple[Floats, Floats]:
        """W (d × k) and b (k) in float64, with which `X @ W + b` gives the scores of `X`."""
        return affine(self._encoder())

    def to_onnx(self, dtype: DTypeLike | None = None) -> "ModelProto":
        """`transform` as an ONNX model from `X` to `scores`, in float32 or float64.

        The default is the precision of the training data.
        """
        from eigenspace.export.onnx import to_onnx

        encoder = self._encoder()
        if (kind := np.dtype(dtype or encoder.model.precision)) not in DTYPES.values():
            raise invalid("dtype", dtype, "'float32', 'float64' or None")
        return to_onnx(encoder, precision_of(kind))

    def to_sklearn(self) -> Any:
        """A fitted estimator or pipeline of scikit-learn's own classes, with the same scores."""
        from eigenspace.export.scikit_learn import to_sklearn

        return to_sklearn(self._encoder())

    def onnx_converter(self) -> Callable[..., None]:
        """skl2onnx looks for this method and the next, so nothing needs to be registered."""
        from eigenspace.export.onnx import add_to_container

        return functools.partial(add_to_container, self._encoder())

    def onnx_shape_calculator(self) -> Callable[..., None]:
        from eigenspace.export.onnx import declare_scores

        return functools.partial(declare_scores, self._encoder())

    def _encoder(self) -> Encoder:
        return Encoder.of(self._require_model(), self.missing, self._provenance.reading.n_totalled)

    def _apply_edits(self) -> None:
        if self._edits and self.__sklearn_is_fitted__():
            self._edits.apply(self._edit)

    def _edit(self, changes: dict[str, Any]) -> None:
        assert self._edits
        self._edits.unused |= changes.keys() & self._unused
        arrays = {name: value for name, value in changes.items() if name not in self._unused}
        if self._model is None and self._stream is None:
            self._require_settings_given(arrays)
            self._model = self._model_of(arrays)
            return
        arrays = {name: value for name, value in arrays.items() if not self._holds(name, value)}
        if columns := self._fitted_model().names:
            require_column_order("mean_", arrays.get("mean_"), columns)
            require_column_order("scale_", arrays.get("scale_"), columns)
        if arrays:
            model = edited(self._fitted_model(), arrays)
            self._replace_model(model, signed="components_" in arrays)
            for name in self._edits.keys() - changes.keys() - self._edits.unused:
                if not self._holds(name, self._edits.current(name)):  # it follows from the edit
                    del self._edits[name]

    def _holds(self, name: str, value: Any) -> bool:
        """Whether the model has this value for an attribute already."""
        attribute = getattr(type(self), name, None)
        if not isinstance(attribute, Fitted) or value is None:
            return False
        value = to_host(value) if is_foreign(value) else value
        return np.array_equal(attribute.frozen(self._fitted_model()), value)

    def _require_settings_given(self, arrays: dict[str, Any]) -> None:
        """Arrays that stand for a fit must leave no argument without effect."""
        own = vars(self)
        for name in ("preprocess", "clip", "feature_weight"):
            if own.get(name) is not None:
                raise ValueError(f"Assigned attributes cannot stand for a fit with {name}.")
        for name, needed in ("center", "mean_"), ("scale", "scale_"):
            if own.get(name, False) is not False and needed not in arrays:
                raise ValueError(f"Assign {needed} too, or set {name}=False.")

    def _model_of(self, arrays: dict[str, Any]) -> Model:
        """From the attributes that were assigned in place of a fit."""
        raise ValueError(f"A {type(self).__name__} must be fitted. For given arrays, use PCA.")

    def _replace_model(self, model: Any, *, signed: bool) -> None:
        """If its signs were chosen, updates keep them. Given arrays have no summary or limits."""
        if model.diagnostics.solver == GIVEN:
            self._stream, self._provenance = (
                None,
                self._provenance._replace(limits=None, learned=()),
            )
        self._model, self._stream = model, self._stream and self._stream.showing(model, signed)

    def _fit(self, X: Data, given: Source, *, keep: bool = False) -> Source:
        """Fit `X`, opened as `given`. Returns its rows, which with `keep` can be read again."""
        started, settings = time.perf_counter(), self._settings_for(given)
        source, model = given.fitted(
            lambda rows: self._fit_model(on_device(rows, self.device), settings), keep=keep
        )
        self._model, self._stream, self._provenance = model, None, given.provenance
        self._after_fit(X, started)
        return source

    def _settings_for(self, source: Source) -> Settings:
        """The arguments, checked against the columns of `source`."""
        own = vars(self)
        settings = Settings(*map(own.get, Settings._fields, _DEFAULTS))
        settings = settings.on_grid(source.provenance.reading.grid).checked()
        if source.names:
            require_column_order("scale", self.scale, source.names)
            require_column_order("feature_weight", own.get("feature_weight"), source.names)
        return settings

    def _after_fit(self, X: Data, started: float) -> None:
        self._edits = None
        self._remember_library(X)
        self._log_fit(started)
        self._warn_if_only_noise()

    def _fit_model(self, rows: Source, settings: Settings) -> Model:
        raise NotImplementedError

    def _unpack(self, archive: Archive) -> None:
        self._model = unpack_model(archive)

    def _preprocessor(self) -> Preprocessor:
        return self._fitted_model().preprocessor

    def _warn_if_only_noise(self) -> None:
        if type(self.n_components) is str and not self.n_components_:
            warnings.warn(
                f"By the {self.n_components} rule no component stands out from noise, so none was "
                "kept. For some anyway, pass a count as n_components.",
                stacklevel=caller_level(),
            )

    def _encode(self, source: Source) -> Array:
        model = self._require_axes() if self.missing == "impute" else self._fitted_model()
        return self._as_scores(scores_of(model, source, self.missing, self.device), source)

    def __sklearn_is_fitted__(self) -> bool:
        is_assigned = "components_" in (self._edits or ())
        return self._model is not None or self._stream is not None or is_assigned
