"""The points of the scatter plots: their names, and the ways to colour them."""

import numpy as np

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.supplements import Supplement
from eigenspace.analysis.table import plain
from eigenspace.analysis.tables import Tables
from eigenspace.backend.arrays import Floats
from eigenspace.report.marks import BLUE, PALE, PALETTE, RAMP, Cloud, Colouring, Group

_MOST_COLOURINGS = 8
_LONGEST_NAME = 40
_FEWEST_FOR_ELLIPSE, _MOST_ELLIPSES = 5, 6
_CHI2_95 = -2 * np.log(0.05)  # the 95% quantile of χ² with 2 degrees of freedom


def cloud_of(analysis: Analysis, tables: Tables) -> Cloud:
    """Colourings are ordered: labels with few categories, numeric labels, then the other labels."""
    drawn, categories = analysis.row_statistics.drawn, tables.category_labels
    few = [label for label in categories if len(label.weights) <= len(PALETTE)]
    labels = list(dict.fromkeys([*few, *tables.numeric_labels, *categories]))[:_MOST_COLOURINGS]
    colourings = [
        _by_category(analysis, label)
        if label in categories
        else _by_size(plain(label.name), label.numbers(drawn.labels[label.name]))
        for label in labels
    ]
    if not analysis.is_linear and drawn.values.shape[1]:  # shows the kernel's nonlinearity
        colourings.append(_by_size("PC1", drawn.scores[:, 0]))
    colourings.append(Colouring("", (Group("", BLUE, 0, np.arange(len(drawn.numbers))),)))
    names = tuple(plain(name, _LONGEST_NAME) for name in tables.row_names(drawn))
    return Cloud(names, tuple(colourings))


def _by_category(analysis: Analysis, label: Supplement) -> Colouring:
    drawn, names, means = analysis.row_statistics.drawn, label.categories, label.means
    cells = label.texts(drawn.labels[label.name])
    is_sampled = np.isin(np.arange(len(cells)), drawn.sampled())
    is_whole = len(names) <= len(PALETTE)
    groups = []
    for i, index in enumerate(label.commonest(len(PALETTE) if is_whole else 7)):
        rows = np.flatnonzero(cells.eq_missing(names[index]))
        even = rows[is_sampled[rows]]  # the added extreme rows would inflate the ellipse
        spread = None
        if len(even) >= _FEWEST_FOR_ELLIPSE and analysis.shown > 1 and len(names) <= _MOST_ELLIPSES:
            spread = _CHI2_95 * np.cov(drawn.scores[even].T, aweights=drawn.weights[even])
        name = plain(names[index], _LONGEST_NAME)
        groups.append(Group(name, PALETTE[i], i % 4, rows, means[index], spread))
    rest = "missing" if is_whole else f"{len(names) - len(groups):,} others"
    rest += " or missing" * (not is_whole and cells.has_nulls())
    return Colouring(plain(label.name), _with_rest(groups, len(cells), rest))


def _by_size(title: str, values: Floats) -> Colouring:
    """Colour by quantile bins, which hold about equally many rows."""
    known = values[~np.isnan(values)]
    fractions = np.arange(len(RAMP)) / len(RAMP)
    starts = np.unique(np.quantile(known, fractions, method="lower")) if len(known) else known
    classes = np.where(np.isnan(values), -1, np.searchsorted(starts, values, side="right") - 1)
    shades = np.linspace(0, len(RAMP) - 1, len(starts)).round().astype(int)
    digits = next(
        (n for n in range(3, 17) if len({f"{s:.{n}g}" for s in starts}) == len(starts)), 17
    )
    groups = []
    for i, shade in enumerate(shades):
        rows = np.flatnonzero(classes == i)
        ends = (_formatted(end, digits) for end in (values[rows].min(), values[rows].max()))
        groups.append(Group(" to ".join(dict.fromkeys(ends)), RAMP[shade], 0, rows))
    return Colouring(title, _with_rest(groups, len(values), "missing"))


def _formatted(value: float, digits: int) -> str:
    text = f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
    return text.replace("-", "−")


def _with_rest(groups: list[Group], n_rows: int, name: str) -> tuple[Group, ...]:
    coloured = [row for group in groups for row in group.rows]
    rest = np.setdiff1d(np.arange(n_rows), coloured)
    return (*groups, Group(name, PALE, 0, rest)) if len(rest) else tuple(groups)
