"""The base estimator: scikit-learn's API around an immutable model."""

import dataclasses
import inspect
import logging
import os
import time
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from eigenspace.backend.arrays import Array, empty_like, like, precision_of, to_local
from eigenspace.backend.devices import is_foreign, translate_gpu_oom
from eigenspace.estimators.attributes import Attribute, Fitted
from eigenspace.estimators.edits import Edits
from eigenspace.estimators.typed import Data, Transformer, Weights
from eigenspace.io.opening import open_source
from eigenspace.models.base import Diagnostics
from eigenspace.models.file import (
    Archive,
    parse_header,
    unpack_provenance,
    with_provenance,
    write_archive,
)
from eigenspace.models.given import require_principal_axes
from eigenspace.models.missing import with_missing_policy
from eigenspace.preprocess.preprocessor import NO_PREPROCESSOR, Preprocessor
from eigenspace.sources.device import on_device
from eigenspace.sources.frames import require_polars_threads
from eigenspace.sources.grid import (
    Grid,
    labelled_scores,
    require_components_in_order,
    row_axis,
)
from eigenspace.sources.inputs import as_source
from eigenspace.sources.labels import (
    ColumnLabels,
    given_names,
    is_vector_and_matrix,
    require_same_index,
    require_same_labels,
)
from eigenspace.sources.provenance import NO_PROVENANCE, Provenance
from eigenspace.sources.source import Block, Source

if TYPE_CHECKING:
    from eigenspace.report.report import Report

_ARCHIVED = ("_model", "_stream", "_provenance", "_edits")
_logger = logging.getLogger("eigenspace")


def _feature_names(estimator: "Estimator") -> NDArray[np.object_]:
    if (names := estimator._columns().names) is None or type(names) is ColumnLabels:
        raise AttributeError(
            "There is no feature_names_in_, as the training data had no strings for names."
        )
    (array := np.array(names, dtype=object)).setflags(write=False)
    return array


class Estimator(Transformer):
    """What all estimators share: checks of new data, saving, pickling and the report."""

    n_components: Any
    missing: str
    device: Any
    _model: Any = None
    _stream: Any = None  # the online state, if the model can be updated
    _prototype: Array | None = None  # an empty array like the training data, if not NumPy's
    _provenance: Provenance = NO_PROVENANCE
    _editable: frozenset[str] = frozenset()  # attributes that may be assigned or edited in place
    _edits: Edits | None = None

    n_components_: Attribute[int] = Fitted(lambda model: model.n_components)
    diagnostics_ = Fitted[Diagnostics](lambda model: model.diagnostics)
    _n_features_out: Attribute[int] = Fitted(lambda model: model.n_components)
    n_features_in_ = Attribute[int](lambda estimator: int(estimator._columns().n_columns))
    feature_names_in_ = Attribute(_feature_names)

    if TYPE_CHECKING:
        explained_variance_ratio_: Attribute[Array]

        def transform(self, X: Data) -> Array: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path` atomically. `eigenspace.load` reads it."""
        write_archive(path, self._archive())
        if self._edits and (unused := sorted(self._edits.unused)):
            warnings.warn(
                f"The edits of {', '.join(unused)} were not saved, as a model file derives that "
                "from the other attributes. A pickle keeps them.",
                stacklevel=2,
            )

    def report(
        self,
        X: Data = None,
        labels: Any = None,
        *,
        names: Any = None,
        sample_weight: Weights = None,
        n_components: int | None = None,
        image_shape: tuple[int, ...] | None = None,
        title: str | None = None,
        feature_names: Any = None,
    ) -> "Report":
        """Findings, tables and a page for the rows `X`, which are usually those of the fit.

        Parameters
        ----------
        X : whatever `fit` takes. Without it there are only the tables of the model itself.
        labels : a column, or a frame or dict of them, to colour by and to compare with the scores
        names : a name for each row. By default, the index of a pandas frame.
        sample_weight : the weights that `fit` was given
        n_components : how many to explain. By default the model's, or the rules' if it kept all.
        image_shape : (height, width) or (height, width, 3), if each row is an image
        title : of the page
        feature_names : a name for each column, if the model has none
        """
        from eigenspace.analysis.rows import Rows
        from eigenspace.estimators.reporting import analysis_of, index_of
        from eigenspace.report.report import Report

        require_polars_threads("A report")
        model, rows = self._require_axes(counted=True), None
        if X is not None:
            source = self._matching_source(X, sample_weight, weighted=True)
            columns = labels if isinstance(labels, Mapping) else {}
            require_same_index(
                {"X": X, "sample_weight": sample_weight, "names": names, "labels": labels}
                | {f"labels[{name!r}]": cells for name, cells in columns.items()}
            )
            rows = Rows.of(source, self.missing, labels, index_of(X) if names is None else names)
        if n_components is None and self.n_components is not None:
            n_components = model.n_components
        if feature_names is not None:
            given = given_names(feature_names, model.names, model.n_columns)
            model = dataclasses.replace(model, names=given)
        return Report(analysis_of(model, rows, n_components, image_shape, self._grid), title)

    def _archive(self) -> Archive:
        return with_provenance(self._pack(), self._provenance)

    def _pack(self) -> Archive:
        raise NotImplementedError

    def _pack_for_pickle(self) -> Archive:
        return self._pack()

    def _unpack(self, archive: Archive) -> None:
        raise NotImplementedError

    def _restore(self, archive: Archive) -> None:
        self._unpack(archive)
        self._provenance = unpack_provenance(archive)

    def __getstate__(self) -> dict[str, Any]:
        """The parameters and the versioned archive, so that a pickle names no internal class."""
        self._apply_edits()
        state = {name: value for name, value in vars(self).items() if name not in _ARCHIVED}
        if assigned := self._kept_apart():
            state["_assigned"] = assigned
        if self._model is not None or self._stream is not None:
            archive = with_provenance(self._pack_for_pickle(), self._provenance)
            archive.header.pop("parameters", None)  # they need not be JSON here
            state["_packed"] = archive.header_text(), dict(archive.arrays)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that is newer than the pickle takes its default."""
        parameters = inspect.signature(type(self)).parameters.values()
        self.__dict__.update({p.name: p.default for p in parameters if p.default is not p.empty})
        self.__dict__.update(state)
        if packed := self.__dict__.pop("_packed", None):
            self._restore(Archive(parse_header(packed[0], "This pickle"), packed[1]))
        for name, value in self.__dict__.pop("_assigned", {}).items():
            setattr(self, name, value)

    def __copy__(self) -> Self:
        self._apply_edits()
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self), _edits=None)
        for name, value in self._kept_apart().items():
            setattr(twin, name, value)
        return twin

    def _kept_apart(self) -> dict[str, Any]:
        """The edited attributes that the model does not hold."""
        edits = self._edits or Edits()
        names = edits.unused if self.__sklearn_is_fitted__() else edits
        return {name: edits.current(name) for name in names}

    def _apply_edits(self) -> None:
        """Bring the model up to date with its attributes."""

    def _stored_parameters(self, kind: type[Transformer]) -> dict[str, Any]:
        """The arguments of `kind`, which loads the file. A generator and a device are not kept."""
        parameters = {n: getattr(self, n) for n in kind._get_param_names() if n != "device"}
        if not isinstance(parameters.get("random_state"), int | np.integer | None):
            parameters["random_state"] = None
        if hasattr(weights := parameters.get("feature_weight"), "dims") and self._grid:
            parameters["feature_weight"] = self._grid.weights(weights)
        return parameters

    def _merged_provenance(self, other: "Estimator") -> Provenance:
        if n_shared := self._provenance.n_shared_files(other._provenance):
            warnings.warn(
                f"The models share {n_shared:,} of their files, whose rows now count twice.",
                stacklevel=3,
            )
        return self._provenance.merge(other._provenance)

    def _require_model(self) -> Any:
        if self._edits:
            self._apply_edits()
        return self._fitted_model()

    def _require_axes(self, *, counted: bool = False) -> Any:
        """The model, for a method that needs orthonormal components and their variances."""
        require_principal_axes(model := self._require_model(), counted=counted)
        return model

    def _fitted_model(self) -> Any:
        """The model, without any edits that have yet to be applied."""
        if self._model is None:
            raise self._not_fitted()
        return self._model

    def _log_fit(self, started: float) -> None:
        if _logger.isEnabledFor(logging.INFO):
            model, seconds = self._fitted_model(), time.perf_counter() - started
            _logger.info(
                f"{type(self).__name__} fitted {model.n_rows:,} rows of {model.n_columns:,} "
                f"columns in {seconds:.3g} s: {model.n_components} components, by the "
                f"{model.diagnostics.solver} solver ({model.diagnostics.reason})"
            )

    def _not_fitted(self) -> Exception:
        name = type(self).__name__
        return NotFittedError(f"This {name} instance is not fitted yet. Call 'fit' first.")

    def _columns(self) -> Any:
        """The model or stream that has the `n_columns` and `names` of the training data."""
        return self._require_model()

    def _remember_library(self, X: Data) -> None:
        if is_foreign(X) or self._prototype is not None:
            self._prototype = empty_like(X, (0,)) if is_foreign(X) else None

    @translate_gpu_oom
    def _like_the_data(self, value: Any) -> Any:
        """Convert to the training data's library. It copies: only NumPy has read-only arrays."""
        if self._prototype is None or not isinstance(value, np.ndarray):
            return value
        return like(self._prototype, value.copy(), precision_of(value.dtype))

    def _matching_source(
        self,
        X: Data,
        sample_weight: Weights = None,
        *,
        weighted: bool = False,
        monitoring: bool = False,
    ) -> Source:
        """`X` as a preprocessed source, if it has the columns of the training data.

        Files are read as those of the fit were, with their column of weights only if `weighted`.
        """
        known, reading = self._columns(), self._provenance.reading
        source = open_source(X, sample_weight, reading)
        if not source.random_access:
            reading = reading if weighted else reading._replace(weights=None)
            source = source.for_model(known.names, known.n_columns, reading)
        if source.names != known.names and not is_vector_and_matrix(source.names, known.names):
            if isinstance(source.names, ColumnLabels) or isinstance(known.names, ColumnLabels):
                require_same_labels(X, source.names, known.names)
            else:
                validate_data(
                    self,
                    _with_names(X, source),
                    reset=False,
                    skip_check_array=True,
                    ensure_2d=False,
                )
        if source.n_columns != known.n_columns:
            raise ValueError(
                f"X has {source.n_columns} features, but {type(self).__name__} is expecting "
                f"{known.n_columns} features as input. Pass the columns that it was fitted on."
            )
        preprocessor = self._preprocessor()
        if reading.n_totalled:
            preprocessor.require_totals(source, reading.n_totalled)
        return (preprocessor.for_monitoring() if monitoring else preprocessor).applied_to(source)

    @property
    def _grid(self) -> Grid | None:
        return self._provenance.reading.grid

    def _as_scores(self, scores: Array, source: Source) -> Array:
        """The scores of a field have its coordinates, unless `set_output` asks for a frame."""
        if (rows := source.row_coordinates) is None:
            return scores
        chosen = getattr(self, "_sklearn_output_config", {})
        is_frame = chosen.get("transform", get_config()["transform_output"]) != "default"
        return scores if is_frame else labelled_scores(scores, rows)

    def _as_rows(self, values: Array, scores: Any) -> Array:
        """The reconstructions of a field's `scores` are on its grid."""
        grid = self._grid
        return grid.labelled(to_local(values), row_axis(scores, len(values))) if grid else values

    def _preprocessor(self) -> Preprocessor:
        return NO_PREPROCESSOR

    def _scores_source(self, X: Data) -> Source:
        """`X` as a source, if it has a column for each component."""
        require_components_in_order(X)
        model, source = self._require_model(), as_source(X, min_columns=0)
        if source.n_columns != model.n_components:
            raise ValueError(
                f"X has {source.n_columns} columns of scores, but the model has "
                f"{model.n_components} components. Pass what transform returned."
            )
        return source

    def _map(self, source: Source, function: Callable[[Block], Array], width: int) -> Array:
        function = with_missing_policy(function, self._require_model(), self.missing)
        return on_device(source, self.device).map(function, width)

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags


def _with_names(X: Data, source: Source) -> Any:
    """What scikit-learn can take the names from. It does not look inside batches."""
    if not source.names or hasattr(X, "iloc"):
        return X
    import polars as pl

    return pl.DataFrame(schema=list(source.names))
