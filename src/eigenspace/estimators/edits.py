"""The attributes that a user has assigned, or may be editing in place.

A model is immutable, so reading an array gives a copy. Before the model is next used, the copy is
compared with it. That stops once no reference to the copy is left, so a read costs one comparison.
"""

import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from eigenspace.backend.arrays import Array, namespace
from eigenspace.backend.devices import is_foreign
from eigenspace.sources.read_options import caller_level


class _Assigned:
    """A caller's value. As in scikit-learn, later edits of that array count too."""

    def __init__(self, value: Any):
        self._value, self._seen, self._is_new = value, None, True

    def value(self) -> Any:
        return self._value

    def has_changed(self) -> bool:
        value, seen = self._value, self._seen
        if self._is_new or seen is None:
            return self._is_new
        if is_foreign(value):
            return bool(namespace(value).any(value != seen))
        return not np.array_equal(value, seen)

    def mark_seen(self) -> None:
        value, self._is_new = self._value, False
        if value is not None:
            self._seen = (namespace(value) if is_foreign(value) else np).asarray(value, copy=True)

    def is_needed(self) -> bool:
        return True


class _Copy:
    """A copy of a NumPy array. Its memory outlives the array that is handed out, and its views."""

    def __init__(self, original: Array):
        self._seen: Any = np.ascontiguousarray(original)
        self._memory, self._layout = bytearray(self._seen), (original.shape, original.dtype)
        self._array: Any = lambda: None

    def value(self) -> Array:
        if (array := self._array()) is None:
            self._array = weakref.ref(array := np.ndarray(*self._layout, self._memory))
        return array

    def has_changed(self) -> bool:
        return bool(self._memory != self._seen)

    def mark_seen(self) -> None:
        self._seen = bytes(self._memory)

    def is_needed(self) -> bool:
        return self._array() is not None


class _ForeignCopy(_Assigned):
    """In another array library each read is a fresh copy, so an edit of it is only reported."""

    def __init__(self, name: str, value: Any):
        super().__init__(value)
        self._name = name
        self.mark_seen()

    def value(self) -> None:
        self.has_changed()

    def has_changed(self) -> bool:
        if super().has_changed():
            self.mark_seen()
            warnings.warn(
                f"A copy of {self._name} was edited in place, which leaves the model unchanged. "
                f"To change the model, assign that array to {self._name}.",
                stacklevel=caller_level(),
            )
        return False


class Edits(dict[str, _Assigned | _Copy]):
    """Those of one estimator, by name. Several threads may read it and use it at once."""

    def __init__(self) -> None:
        self.unused: set[str] = set()  # edited attributes on which no method depends

    def current(self, name: str) -> Any:
        return None if (held := self.get(name)) is None else held.value()

    def assign(self, name: str, value: Any) -> None:
        held = self.get(name)
        if not (isinstance(held, _Copy) and held.value() is value):  # as it is after `*=`
            self[name] = _Assigned(value)

    def watched(self, name: str, value: Any) -> Any:
        """What to hand out for this value of the model."""
        if type(value) is np.ndarray:
            copy = self.setdefault(name, _Copy(value)).value()
            return value if copy is None else copy  # None may have been assigned
        if is_foreign(value):
            self[name] = _ForeignCopy(name, value)
        return value

    def apply(self, use: Callable[[dict[str, Any]], None]) -> None:
        """Pass any changes to `use`. If it raises, they are passed again the next time."""
        items = list(self.items())
        # In this order, as an array that is gone cannot change after the comparison.
        gone = [name for name, held in items if not held.is_needed()]
        if changed := {name: held for name, held in items if held.has_changed()}:
            use({name: held.value() for name, held in changed.items()})
            for held in changed.values():
                held.mark_seen()
        for name in gone:
            if name not in self.unused:
                self.pop(name, None)
