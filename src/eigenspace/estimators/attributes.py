"""Fitted attributes, which are read from the model."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np

from eigenspace.estimators.edits import Edits
from eigenspace.models.base import Model
from eigenspace.sources.grid import component_axis

Value = TypeVar("Value")


class Attribute(Generic[Value]):
    """A value that `read` takes from the estimator. It is read-only, unless that lists it."""

    def __init__(self, read: Callable[[Any], Value]):
        self._read = read

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, estimator: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, estimator: object, owner: type | None = None) -> Value: ...
    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if (edits := estimator._edits) and (value := edits.current(self._name)) is not None:
            return value
        return self._value(estimator)

    def __set__(self, estimator: Any, value: Value) -> None:
        if self._name not in estimator._editable or estimator._grid:
            whose = "a field's model" if estimator._grid else f"a {type(estimator).__name__}"
            raise AttributeError(
                f"{self._name} of {whose} is read-only. Work on a copy of it, or fit again."
            )
        _edits_of(estimator).assign(self._name, value)

    def __delete__(self, estimator: Any) -> None:
        self.__set__(estimator, None)  # type: ignore[arg-type]

    def _value(self, estimator: Any) -> Any:
        return self._read(estimator)


class Fitted(Attribute[Value]):
    """A value that `read` takes from the model.

    Floating-point arrays have the precision, array library and device of the training data.
    """

    def __init__(self, read: Callable[[Any], Value], column_axis: int | None = None):
        """For a field, the `column_axis` of the array becomes the dimensions of its grid."""
        self._read, self._column_axis = read, column_axis

    def _value(self, estimator: Any) -> Any:
        if self._name not in estimator._editable or estimator._grid:
            return self._shown(estimator, estimator._require_model())
        # Edits wait until a method needs them, as the attributes may be changed one by one. They
        # are fetched first, so that an update on another thread discards this copy with them.
        edits = _edits_of(estimator)
        return edits.watched(self._name, self._shown(estimator, estimator._fitted_model()))

    def _shown(self, estimator: Any, model: Model) -> Any:
        value = model.cached(self._name, lambda: self.frozen(model))
        if self._column_axis is None or (grid := estimator._grid) is None:
            return estimator._like_the_data(value)
        leading = component_axis(model.n_components) if value.ndim > 1 else None
        field = grid.labelled(np.moveaxis(value, self._column_axis, -1), leading, self._name[:-1])
        field.values.setflags(write=False)
        return field if self._column_axis else field.transpose(*grid.dims, ...)

    def frozen(self, model: Model) -> Any:
        value: Any = self._read(model)
        if isinstance(value, np.ndarray) and value.dtype.char == "d":
            value = value.view() if model.precision == "float64" else value.astype(np.float32)
            value.setflags(write=False)
        return value


def _edits_of(estimator: Any) -> Edits:
    if (edits := estimator._edits) is None:
        estimator._edits = edits = Edits()
    return edits
