"""What the estimators share: scikit-learn's protocol around a frozen model."""

import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from eigenspace.data.inputs import as_source
from eigenspace.data.source import Source
from eigenspace.linalg.arrays import Array
from eigenspace.models.file import Archive, write_archive


class Fitted:
    """A fitted attribute, read off the model. Changing it would not change the model, so it can't.

    Floating arrays come in the precision of the training data.
    """

    def __init__(self, read: Callable[[Any], Any]):
        self._read = read

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        model = estimator._require_model()
        cache = model.derived
        if self._name not in cache:
            value = self._read(model)
            if isinstance(value, np.ndarray) and value.dtype == np.float64:
                value = value.astype(model.precision, copy=False).view()
                value.flags.writeable = False
            cache[self._name] = value
        return cache[self._name]

    def __set__(self, estimator: Any, value: Any) -> None:
        raise AttributeError(f"{self._name} is read-only. Work on a copy of it, or fit again.")


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A model has `n_components`, `n_columns`, `names`, `precision` and `diagnostics`."""

    _model: Any = None

    n_components_ = Fitted(lambda model: model.n_components)
    diagnostics_ = Fitted(lambda model: model.diagnostics)
    _n_features_out = Fitted(lambda model: model.n_components)

    @property
    def n_features_in_(self) -> int:
        return int(self._columns().n_columns)

    @property
    def feature_names_in_(self) -> Array:
        if (names := self._columns().names) is None:
            raise AttributeError(
                "There is no feature_names_in_, as the training data had no names."
            )
        return np.array(names, dtype=object)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path`, whole or not at all. `eigenspace.load` reads it."""
        write_archive(path, self._pack())

    def _pack(self) -> Archive:
        raise NotImplementedError

    @classmethod
    def _unpack(cls, archive: Archive) -> Self:
        raise NotImplementedError

    def _stored_parameters(self) -> dict[str, Any]:
        """The constructor arguments. A random generator is not kept."""
        parameters: dict[str, Any] = self.get_params()
        if not isinstance(parameters.get("random_state"), int | np.integer | None):
            parameters["random_state"] = None
        return parameters

    def _require_model(self) -> Any:
        if self._model is None:
            raise self._not_fitted()
        return self._model

    def _not_fitted(self) -> Exception:
        name = type(self).__name__
        return NotFittedError(f"This {name} instance is not fitted yet. Call 'fit' first.")  # type: ignore[no-any-return]

    def _columns(self) -> Any:
        """Whatever knows the `n_columns` and `names` of the training data."""
        return self._require_model()

    def _matching_source(self, X: Any, sample_weight: Any = None) -> Source:
        """`X` as a source, if it has the columns of the training data."""
        source = as_source(X, sample_weight)
        known = self._columns()
        if source.names != known.names:
            source = source.with_columns(known.names)
        if source.names != known.names:
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        if source.n_columns != known.n_columns:
            raise ValueError(
                f"X has {source.n_columns} features, but {type(self).__name__} is expecting "
                f"{known.n_columns} features as input. Pass the columns that it was fitted on."
            )
        return source

    def _scores_source(self, X: Any) -> Source:
        """`X` as a source, if it has a column for each component."""
        model, source = self._require_model(), as_source(X, min_columns=0)
        if source.n_columns != model.n_components:
            raise ValueError(
                f"X has {source.n_columns} columns of scores, but the model has "
                f"{model.n_components} components. Pass what transform returned."
            )
        return source

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags
