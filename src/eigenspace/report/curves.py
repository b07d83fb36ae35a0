"""Detects columns that sample a curve, such as a spectrum, and downsamples long curves."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from eigenspace.analysis.columns import dominant_column
from eigenspace.backend.arrays import Floats
from eigenspace.models.linear import LinearModel
from eigenspace.report.marks import Indices

_FEWEST = 20
_MOST_OTHERS = 5  # columns that are no part of the curve, such as a measured property
_ROUGHEST = 0.1  # mean squared difference / variance of the loadings. Unrelated columns give 2.
_BUCKETS = 600
_POSITION = re.compile(r"([^\d+-]{0,12})([-+]?\d{1,15}(?:[.,]\d+)?)\s*(\D{0,8}|cm-1)")


class Abscissa(NamedTuple):
    title: str
    places: Floats
    columns: Indices  # that have those places
    others: tuple[int, ...] = ()


def abscissa(model: LinearModel) -> Abscissa | None:
    """The x-axis given by names such as 900nm or 4000.5. For x1, x2, …, PC1 must be smooth too."""
    if model.n_columns < _FEWEST or model.image_shape:
        return None
    everything = np.arange(model.n_columns)
    found = Abscissa("Column", np.arange(1.0, model.n_columns + 1), everything)
    if model.names:
        matches = {i: m for i, name in enumerate(model.names) if (m := _POSITION.fullmatch(name))}
        forms = Counter(match.group(1, 3) for match in matches.values()).most_common(1)
        if not forms or forms[0][1] < max(_FEWEST, model.n_columns - _MOST_OTHERS):
            return None
        prefix, unit = forms[0][0]
        columns = np.array([i for i, m in matches.items() if m.group(1, 3) == (prefix, unit)])
        places = np.array([float(matches[i][2].replace(",", ".")) for i in columns.tolist()])
        if not ((np.diff(places) > 0).all() or (np.diff(places) < 0).all()):
            return None
        is_counting = places[0] in (0, 1) and (np.diff(places) == 1).all()
        title = f"Wavelength ({unit})" if unit in ("nm", "µm", "um") else f"Column ({unit})"
        others = tuple(np.setdiff1d(everything, columns).tolist())
        found = Abscissa(title if unit else "Column", places, columns, others)
        if not (prefix or is_counting):
            return found
    first = model.components[0, found.columns]
    return found if np.mean(np.diff(first) ** 2) < _ROUGHEST * first.var() else None


def is_dominated_from_outside(model: LinearModel) -> bool:
    """Whether a column beside a curve holds most of the variance. It is then likely a label."""
    dominant = dominant_column(model)
    return bool(dominant and (along := abscissa(model)) and dominant[0] in along.others)


def extremes(values: Floats, n_buckets: int = _BUCKETS) -> Indices:
    """The indices of a curve's points. A long one keeps the minimum and maximum of each bucket."""
    picks = np.arange(len(values))
    if len(values) <= 2 * n_buckets:
        return picks
    parts = np.array_split(picks, n_buckets)
    return np.unique([p[end] for p in parts for end in (values[p].argmin(), values[p].argmax())])


def thinned(places: Floats, values: Floats) -> Floats:
    picks = extremes(values)
    return np.column_stack([places[picks], values[picks]])
