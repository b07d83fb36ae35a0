"""Detects columns that sample a curve, such as a spectrum, and downsamples long curves."""

import re
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Floats
from eigenspace.models.linear import LinearModel

_FEWEST = 20
_ROUGHEST = 0.1  # mean squared difference / variance of the loadings. Unrelated columns give 2.
_BUCKETS = 600
_POSITION = re.compile(r"([^\d+-]{0,12})([-+]?\d{1,15}(?:[.,]\d+)?)\s*(\D{0,8}|cm-1)")


class Abscissa(NamedTuple):
    title: str
    places: Floats


def abscissa(model: LinearModel) -> Abscissa | None:
    """The x-axis given by names such as 900nm or 4000.5. For x1, x2, …, PC1 must be smooth too."""
    if model.n_columns < _FEWEST or model.image_shape:
        return None
    found = Abscissa("Column", np.arange(1.0, model.n_columns + 1))
    if model.names:
        matches = [match for name in model.names if (match := _POSITION.fullmatch(name))]
        if len(matches) < model.n_columns or len({m.group(1, 3) for m in matches}) > 1:
            return None
        prefix, _, unit = matches[0].groups()
        places = np.array([float(match[2].replace(",", ".")) for match in matches])
        if not ((np.diff(places) > 0).all() or (np.diff(places) < 0).all()):
            return None
        is_counting = places[0] in (0, 1) and (np.diff(places) == 1).all()
        title = f"Wavelength ({unit})" if unit in ("nm", "µm", "um") else f"Column ({unit})"
        found = Abscissa(title if unit else "Column", places)
        if not (prefix or is_counting):
            return found
    first = model.components[0]
    return found if np.mean(np.diff(first) ** 2) < _ROUGHEST * first.var() else None


def thinned(places: Floats, values: Floats) -> Floats:
    """The points of a curve. A long one is reduced to the minimum and maximum of each bucket."""
    picks = np.arange(len(values))
    if len(values) > 2 * _BUCKETS:
        parts = np.array_split(picks, _BUCKETS)
        picks = np.unique(
            [p[end] for p in parts for end in (values[p].argmin(), values[p].argmax())]
        )
    return np.column_stack([places[picks], values[picks]])
