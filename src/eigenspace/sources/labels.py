"""Checks on pandas column labels and row indexes."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from eigenspace.parameters import parameter

Names = tuple[str, ...] | None


class ColumnLabels(tuple[str, ...]):
    """Non-string column labels, as text. scikit-learn does not treat these as feature names."""


class GivenNames(ColumnLabels):
    """Names from `feature_names`. Later matrices are bare too, and need no warning for that."""


def given_names(names: Any, own: Names, n_columns: int) -> GivenNames:
    """`feature_names`, checked against the `own` names and the width of the data."""
    found = GivenNames(map(_text, [names] if isinstance(names, str) else names))
    if own is not None and own != found:
        raise ValueError(
            f"The data names its columns itself. Leave out {parameter('feature_names')}."
        )
    if len(found) != n_columns or len(set(found)) < len(found):
        raise ValueError(
            f"{parameter('feature_names')} has {len(set(found)):,} distinct names for "
            f"{n_columns:,} columns. Pass one for each."
        )
    return found


@functools.lru_cache(maxsize=4)
def column_labels(labels: tuple[Any, ...]) -> ColumnLabels | None:
    """The labels as text, or None for the default labels 0, 1, 2, …"""
    return None if labels == tuple(range(len(labels))) else ColumnLabels(map(_text, labels))


def comparable(names: Names, others: Names) -> Names:
    """`names`, with None read as 0, 1, 2, … if `others` is a permutation of those labels."""
    if names is None and isinstance(others, ColumnLabels):
        positions = ColumnLabels(map(str, range(len(others))))
        return positions if set(positions) == set(others) else None
    return names


def is_vector_and_matrix(names: Names, others: Names) -> bool:
    """Whether one side is a bare matrix, and the other a vector whose names are only positions."""
    if (names and others) or not (given := names or others):
        return False
    return given[0].endswith("[0]") and given[-1] == f"{given[0][:-3]}[{len(given) - 1}]"


def require_same_labels(data: Any, given: Names, fitted: Names) -> None:
    """Require the columns of `data` to match the `fitted` ones, if both have labels."""
    if _index(data) is not None:
        given, fitted = comparable(given, fitted), comparable(fitted, given)
    for column, (label, expected) in enumerate(zip(given or (), fitted or (), strict=False)):
        if label != expected:
            raise ValueError(
                f"Column {column} of X is labelled {label}, but that of the fit was {expected}. "
                "Select the columns of the fit in their order, as in X[train.columns], or pass "
                "X.to_numpy() to match them by position."
            )


def require_same_index(arguments: Mapping[str, Any]) -> None:
    """Rows are matched by position, so reject pandas arguments whose indexes disagree."""
    indexed = [(name, i) for name, value in arguments.items() if (i := _index(value)) is not None]
    for name, index in indexed[1:]:
        first, reference = indexed[0]
        if _conflict(index, reference):
            raise ValueError(
                f"The index of {name} differs from that of {first}. Put its rows in the same "
                f"order with .loc[{first}.index], or pass .to_numpy() to match them by position."
            )


def require_column_order(name: str, values: Any, names: Sequence[str] | None) -> None:
    """A number for each column is matched by position, so reject a Series in another order."""
    if names and (index := _index(values)) is not None:
        labels = list(map(_text, index))
        if labels != list(names) and set(labels) == set(names):
            raise ValueError(
                f"{name} has the columns of X in another order. Pass {name}[X.columns]."
            )


def _conflict(index: Any, other: Any) -> bool:
    """Whether two indexes disagree. A default index conflicts only with its permutations."""
    if len(index) != len(other) or index.equals(other):
        return False
    shared = index.to_flat_index().isin(other.to_flat_index())
    default = sys.modules["pandas"].RangeIndex(len(index))
    if index.equals(default) or other.equals(default):
        return bool(shared.all() and index.is_unique)
    return bool(shared.any())


def _index(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    return value.index if pandas and isinstance(value, (pandas.Series, pandas.DataFrame)) else None


def _text(label: Any) -> str:
    if isinstance(label, tuple):
        return " / ".join(map(_text, label))
    return f"{label:.15g}" if isinstance(label, float) else str(label)
