"""Builds each figure as a `Chart`, which both Matplotlib and the HTML page can draw."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.limits import Limits
from eigenspace.analysis.names import abbreviated, plain
from eigenspace.analysis.row_statistics import T2
from eigenspace.analysis.sampling import north_errors
from eigenspace.analysis.tables import Tables
from eigenspace.analysis.times import dates_of
from eigenspace.backend.arrays import Floats
from eigenspace.parameters import parameter
from eigenspace.report.curves import thinned
from eigenspace.report.marks import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE,
    PALETTE,
    SHORT,
    Arrows,
    Axis,
    Bars,
    Chart,
    Dots,
    Indices,
    Line,
    Mark,
    Rule,
    numbered,
)
from eigenspace.report.words import percent

_FEWEST_BARS, _MOST_BARS = 15, 60
_LOG_SCALE_RATIO = 30
_MOST_ARROWS = 20
_MOST_BIPLOT_ARROWS = 15
_MOST_PAIRED = 4  # components
_MOST_IN_A_PANEL = 700  # points, as there are up to six panels
_MOST_NAMED_OUTLIERS = 10
_MOST_NAMED = 50  # with at most this many rows, all are labelled
_SCORE_DISTANCE = Axis("Score distance, √T²", "size")
_THRESHOLD_COLOURS = {"parallel": ORANGE, "gavish-donoho": PALETTE[2], "kaiser": GREY}


def scree(analysis: Analysis) -> Chart:
    """Uses a log scale if the first eigenvalue is far larger than those near the cut-off."""
    values, kept = analysis.values, analysis.n_meaningful
    values = values[: min(max(_FEWEST_BARS, kept + 5), _MOST_BARS)]
    is_log = bool(
        not analysis.factors
        and len(values) > 3
        and 0 < _LOG_SCALE_RATIO * values[:-1][: kept + 1][-1] < values[0]
    )
    values = values[values > 0] if is_log else values
    factor = 100 / analysis.total if analysis.total else 1.0
    numbers, sizes = np.arange(1.0, len(values) + 1), factor * values
    has_errors = analysis.is_principal and analysis.is_centered
    errors = north_errors(sizes, analysis.model.sample_size)[:, None] * [-1, 1]
    has_errors &= bool((errors[:, 1] < sizes).all())  # or the rows are too few for them
    ends = sizes[:, None] + errors
    marks: list[Mark] = [
        Bars(numbers[part], sizes[part], colour, name, intervals=ends[part] if has_errors else None)
        for part, colour, name in (
            (slice(kept), BLUE, "kept"),
            (slice(kept, None), PALE, "dropped"),
        )
        if len(sizes[part])
    ]
    caption = "The variance of each component."
    for opinion in analysis.advice.opinions if analysis.is_principal and len(values) > 1 else ():
        if opinion.thresholds is not None:
            heights = factor * opinion.thresholds[: len(values)]
            at = np.column_stack([numbers[: len(heights)], heights])
            at = at[at[:, 1] > sizes[-1] / _LOG_SCALE_RATIO] if is_log else at
            line = Line(at, _THRESHOLD_COLOURS[opinion.rule], "dashed", opinion.title)
            marks += [line] * bool(len(at))
            caption = "A rule keeps the components until the first that fails to clear its line."
    caption += " Error bars are ± one standard error, for independent rows." * has_errors
    title = "Explained variance (%)" if analysis.total else "Variance"
    height = Axis(f"{title}, log scale", "log") if is_log else Axis(title, "size")
    return Chart("Scree plot", caption, (Axis("Component", "count"), height), tuple(marks))


def cumulative(analysis: Analysis) -> Chart:
    count = min(len(analysis.values), max(_FEWEST_BARS, 3 * analysis.kept))
    numbers = np.arange(1.0, count + 1)
    percents = 100 * np.cumsum(analysis.values) / (analysis.total or analysis.values.sum())
    curves = [(percents, BLUE, "variance")]
    if analysis.is_principal:
        low = analysis.information[0]
        curves.append(
            (
                100 * low,
                ORANGE,
                "information ratio" + " (at least)" * analysis.is_information_bounded,
            )
        )
    marks: list[Mark] = [
        Line(thinned(numbers, values[:count]), colour, "beaded" if count <= 30 else "solid", name)
        for values, colour, name in curves
    ]
    if analysis.n_meaningful:
        marks.append(Rule(0, analysis.kept, f"{analysis.kept:,} kept"))
    axes = (Axis("Number of components", "count"), Axis("Kept (%)", "size"))
    return Chart("What is kept", "How much the first components keep together.", axes, tuple(marks))


def scores(analysis: Analysis) -> Chart:
    held, named = analysis.row_statistics.held, _named_rows(analysis)
    caption = "Rows that lie close together are alike in these components."
    if analysis.shown > 1:
        dots = Dots(held.scores, named, outlined=True)
        return Chart("Score plot", caption, _component_axes(analysis), (dots,))
    dots = Dots(np.column_stack([_row_numbers(analysis), held.scores]), named)
    axes = (Axis("Row", "count"), *_component_axes(analysis))
    return Chart("Score plot", "The score of each row on the one component.", axes, (dots,))


def pairs(analysis: Analysis) -> Chart:
    _require_plane(analysis)
    count = min(analysis.shown, max(analysis.kept, 3), _MOST_PAIRED)
    held = analysis.row_statistics.held
    dots = Dots(held.scores[:, :count], drawn=held.sampled(_MOST_IN_A_PANEL))
    is_whole = analysis.row_statistics.n_rows <= _MOST_IN_A_PANEL
    rows = "The rows" if is_whole else f"An even sample of {_MOST_IN_A_PANEL} rows"
    caption = f"{rows} on each pair of the first {count} components."
    return Chart(
        "Pairs of components", caption, _component_axes(analysis)[:count], (dots,), "pairs"
    )


def scores_over_time(analysis: Analysis) -> Chart | None:
    """None unless a label gives most rows a date of their own."""
    statistics = analysis.row_statistics
    held = statistics.held
    for cells in held.labels:
        days = dates_of(cells)
        if days is not None and len(np.unique(days)) > 0.8 * len(days):
            at = np.column_stack([days, held.scores])
            is_whole = len(statistics.drawn.numbers) == statistics.n_rows
            lines = [Line(at[np.argsort(days)], GREY, "hair")] * is_whole
            axes = (Axis(plain(cells.name), "date"), *_component_axes(analysis))
            return Chart("Scores over time", "", axes, (*lines, Dots(at)), "wide")
    return None


def biplot(analysis: Analysis) -> Chart:
    """The arrows are the columns' unit vectors, projected like the rows and scaled alike."""
    _require_plane(analysis)
    at = analysis.row_statistics.held.scores
    arrows = (analysis.factors or analysis.linear).components[: analysis.shown].T
    radius = np.quantile(np.hypot(*at[:, :2].T), 0.98)
    tips = arrows * radius / np.hypot(*arrows[:, :2].T).max()
    caption = "A row that lies far along an arrow tends to be high in that column."
    marks = (
        Dots(at, faint=True),
        _arrows(tips, analysis.short_names(SHORT), INK, _MOST_BIPLOT_ARROWS),
    )
    caption += _of_many(len(tips), _MOST_BIPLOT_ARROWS)
    return Chart("Biplot", caption, _component_axes(analysis), marks, "square")


def correlation_circle(analysis: Analysis, tables: Tables) -> Chart:
    _require_plane(analysis)
    tips = np.nan_to_num(tables.correlations.values[:, : analysis.shown])
    marks = [_arrows(tips, analysis.short_names(SHORT), INK, _MOST_ARROWS)]
    if analysis.has_rows and (extra := tables.supplementary).rows:
        names, values = tuple(abbreviated(extra.rows, SHORT)), np.nan_to_num(extra.values)
        marks.append(Arrows(values, names, 8, ORANGE, dashed=True, legend="not in the fit"))
    caption = (
        "Columns that reach the circle are fully shown in this plane. Such columns rise together "
        f"if they point the same way.{_of_many(len(tips), _MOST_ARROWS)}"
    )
    return Chart("Correlation circle", caption, _component_axes(analysis), tuple(marks), "circle")


def outlier_map(analysis: Analysis) -> Chart:
    unusual, held = analysis.unusual, analysis.row_statistics.held
    named, limits = np.searchsorted(held.numbers, unusual.rows.numbers), unusual.limits
    title = "Robust outlier map" if analysis.is_robust else "Outlier map"
    if not unusual.has_residual:
        at = np.column_stack([_row_numbers(analysis), held.measures[:, T2] ** 0.5])
        caption = "The components rebuild every row, so only its distance among them counts."
        rule = Rule(1, limits.t2**0.5, f"{limits.level:.0%} limit of T²")
        dots = Dots(at, tuple(named[:_MOST_NAMED_OUTLIERS].tolist()))
        return Chart(title, caption, (Axis("Row", "count"), _SCORE_DISTANCE), (dots, rule))
    caption = "Rows on the right follow the common pattern to an extreme. Rows at the top break it."
    caption += (
        " The first are good leverage points and the second orthogonal outliers. Rows that do "
        "both are bad leverage points, which would pull a classical fit the most."
    ) * analysis.is_robust
    return distance_map(title, caption, held.measures[:, T2:], limits, named)


def distance_map(
    title: str, caption: str, distances: Floats, limits: Limits, named: Indices
) -> Chart:
    """Plots the roots of T² and SPE, or a few extreme rows would squeeze the rest into a corner."""
    marks = (
        Dots(np.sqrt(distances), tuple(named[:_MOST_NAMED_OUTLIERS].tolist())),
        Rule(0, limits.t2**0.5, f"{limits.level:.0%} limit of T²"),
        Rule(1, limits.spe**0.5, f"{limits.level:.0%} limit of SPE"),
    )
    axes = (_SCORE_DISTANCE, Axis("Orthogonal distance, √SPE", "size"))
    return Chart(title, caption, axes, marks)


def ranking(
    title: str, caption: str, unit: str, names: Sequence[str], sizes: ArrayLike, most: int
) -> Chart:
    """The `most` largest of some positive sizes, as bars."""
    values = np.asarray(sizes, np.float64)
    top = np.argsort(-values, kind="stable")[:most]
    top = top[values[top] > 0]
    ticks = numbered(names[i] for i in top)
    bars = Bars(np.arange(len(top) + 0.0), values[top], ORANGE, lying=True)
    return Chart(title, caption, (Axis(unit, "size"), Axis("", "list", ticks)), (bars,))


def component_title(analysis: Analysis, component: int) -> str:
    name = analysis.component_names(component + 1)[-1]
    if not analysis.total:
        return name
    return f"{name} ({percent(analysis.values[component] / analysis.total)})"


def _component_axes(analysis: Analysis) -> tuple[Axis, ...]:
    return tuple(Axis(component_title(analysis, i), "signed") for i in range(analysis.shown))


def _row_numbers(analysis: Analysis) -> Floats:
    return (analysis.row_statistics.held.numbers + analysis.rows.first_number).astype(np.float64)


def _require_plane(analysis: Analysis) -> None:
    if analysis.shown < 2:
        raise ValueError(
            f"This figure needs two components. Fit with a larger {parameter('n_components')}."
        )


def _named_rows(analysis: Analysis) -> tuple[int, ...]:
    """The rows to label: all if they are few, outermost first, else the extremes of PC1 and PC2."""
    at = analysis.row_statistics.held.scores
    if len(at) <= _MOST_NAMED:
        return tuple(np.argsort(-np.linalg.norm(at[:, :2], axis=1), kind="stable").tolist())
    ends = np.column_stack([at.argmax(axis=0), at.argmin(axis=0)])[:2]
    return tuple(dict.fromkeys(ends.ravel().tolist()))


def _arrows(tips: Floats, names: Sequence[str], colour: str, most: int) -> Arrows:
    """Keeps only the arrows that are among the `most` longest for some pair of components."""
    squares = (tips**2).T
    planes = zip(*np.triu_indices(len(squares), 1), strict=True)
    longest = [np.argsort(-squares[i] - squares[j], kind="stable")[:most] for i, j in planes]
    picks = np.unique(longest)
    picks = picks[tips[picks].any(axis=1)]
    return Arrows(tips[picks], tuple(names[i] for i in picks), most, colour)


def _of_many(count: int, most: int) -> str:
    return f" Only the {most} longest of {count:,} arrows are drawn." * (count > most)
