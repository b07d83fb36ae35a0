"""The figure for data with two or three columns: points, principal axes and projections."""

import numpy as np

from eigenspace.analysis.analysis import Analysis
from eigenspace.backend.arrays import Floats
from eigenspace.report.marks import GREY, INK, ORANGE, PALE, SHORT, Axis, Chart, Dots, Line, Mark

_MOST_ERRORS = 200
_REACH = 2  # standard deviations to either side


def has_geometry(analysis: Analysis) -> bool:
    model = analysis.model
    return model.n_columns in (2, 3) and model.takes_features and not analysis.factors


def geometry(analysis: Analysis) -> Chart:
    """Drawn in the model's scaled units, because only there are the projections orthogonal."""
    model, held = analysis.model, analysis.row_statistics.held
    if analysis.factors:
        raise ValueError("This figure is of principal components, not rotated or sparse ones.")
    if not has_geometry(analysis):
        raise ValueError(f"This figure needs 2 or 3 columns, and there are {model.n_columns:,}.")
    is_scaled, is_flat = analysis.is_scaled, model.n_columns == 2
    z = (held.values - model.mean) / model.scale
    centre = model.mean if is_flat and not is_scaled else np.zeros(model.n_columns)
    names = analysis.short_names(SHORT)
    marks: list[Mark] = [] if is_flat else _floor_and_axes(z, names)
    caption = "The rows in their own columns. A kernel's components are curved, so none is drawn."
    if linear := model.linear:
        count = min(analysis.kept, model.n_columns - 1)
        onto = "PC1" if count == 1 else "the plane of PC1 and PC2"
        few = z[held.sampled(_MOST_ERRORS)]
        projected = few @ linear.components[:count].T @ linear.components[:count]
        marks.append(Line(centre + _segments(few, projected), ORANGE, "hair", "projection error"))
        axes = _REACH * linear.loadings.T[: analysis.rank]
        if count == 2:
            corners = 1.2 * np.array([[1, 1], [1, -1], [-1, -1], [-1, 1], [1, 1]]) @ axes[:2]
            marks.append(Line(corners, GREY, "dashed", onto))
        marks.append(Dots(centre + z))
        for number, axis in enumerate(axes, 1):
            marks.append(Line(centre + np.array([-axis, axis]), INK, end=f"PC{number}"))
        some = (
            f"{len(few)} of the rows" if len(few) < analysis.row_statistics.n_rows else "each row"
        )
        caption = (
            f"Each axis spans {_REACH} standard deviations to either side. Thin lines project "
            f"{some} onto {onto}, which makes the sum of their squares over all rows as small as "
            "it can be."
        )
    else:
        marks.append(Dots(centre + z))
    titles = tuple(Axis(name + " (standardized)" * is_scaled) for name in names)
    return Chart(
        "The cloud" + " and its axes" * analysis.is_linear,
        caption,
        titles,
        tuple(marks),
        "square" if is_flat else "space",
    )


def _floor_and_axes(z: Floats, names: list[str]) -> list[Mark]:
    """The column axes of a 3D view, on a round floor that looks the same at every rotation."""
    radius = np.hypot(z[:, 0], z[:, 1]).max() or np.abs(z).max()
    low, high = z[:, 2].min(), z[:, 2].max()
    angles = np.linspace(0, 2 * np.pi, 73)
    floor = np.column_stack([radius * np.cos(angles), radius * np.sin(angles), np.full(73, low)])
    start = np.array([0, 0, low])
    ends = start + np.diag([radius, radius, max(1.1 * (high - low), radius / 2)])
    spokes = (
        Line(np.array([start, end]), GREY, "hair", end=n)
        for end, n in zip(ends, names, strict=True)
    )
    return [Line(floor, PALE), *spokes]


def _segments(starts: Floats, ends: Floats) -> Floats:
    return np.stack([starts, ends, np.full_like(starts, np.nan)], 1).reshape(-1, starts.shape[1])
