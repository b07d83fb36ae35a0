"""Builds each figure as a `Chart`, which both Matplotlib and the HTML page can draw."""

from collections.abc import Sequence

import numpy as np

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.row_statistics import SPE, T2
from eigenspace.analysis.table import plain
from eigenspace.analysis.tables import Tables
from eigenspace.backend.arrays import Floats
from eigenspace.parameters import parameter
from eigenspace.report.curves import Abscissa, thinned
from eigenspace.report.marks import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE,
    PALETTE,
    Arrows,
    Axis,
    Bars,
    Chart,
    Dots,
    Line,
    Mark,
    Rule,
)

_FEWEST_BARS, _MOST_BARS = 15, 60
_LOG_SCALE_RATIO = 30
_MOST_ARROWS = 20
_MOST_LOADINGS = 15
_MOST_NAMED = 50  # with at most this many rows, all are labelled
_THRESHOLD_COLOURS = {"parallel": ORANGE, "gavish-donoho": PALETTE[2], "kaiser": GREY}


def scree(analysis: Analysis) -> Chart:
    """Uses a log scale if the first eigenvalue is far larger than those near the cut-off."""
    values, kept = analysis.values, analysis.n_meaningful
    values = values[: min(max(_FEWEST_BARS, kept + 5), _MOST_BARS)]
    is_log = bool(
        len(values) > 3 and 0 < _LOG_SCALE_RATIO * values[:-1][: kept + 1][-1] < values[0]
    )
    values = values[values > 0] if is_log else values
    factor = 100 / analysis.total if analysis.total else 1.0
    numbers, sizes = np.arange(1.0, len(values) + 1), factor * values
    marks: list[Mark] = [
        Bars(numbers[part], sizes[part], colour, name)
        for part, colour, name in (
            (slice(kept), BLUE, "kept"),
            (slice(kept, None), PALE, "dropped"),
        )
        if len(sizes[part])
    ]
    caption = "The variance of each component."
    for opinion in analysis.advice.opinions if analysis.is_linear and len(values) > 1 else ():
        if opinion.thresholds is not None:
            heights = factor * opinion.thresholds[: len(values)]
            at = np.column_stack([numbers[: len(heights)], heights])
            at = at[at[:, 1] > sizes[-1] / _LOG_SCALE_RATIO] if is_log else at
            line = Line(at, _THRESHOLD_COLOURS[opinion.rule], "dashed", opinion.title)
            marks += [line] * bool(len(at))
            caption = "A rule keeps the components until the first that fails to clear its line."
    title = "Explained variance (%)" if analysis.total else "Variance"
    height = Axis(f"{title}, log scale", "log") if is_log else Axis(title, "size")
    return Chart("Scree plot", caption, (Axis("Component", "count"), height), tuple(marks))


def cumulative(analysis: Analysis) -> Chart:
    count = min(len(analysis.values), max(_FEWEST_BARS, 3 * analysis.kept))
    numbers = np.arange(1.0, count + 1)
    percents = 100 * np.cumsum(analysis.values) / (analysis.total or analysis.values.sum())
    curves = [(percents, BLUE, "variance")]
    if analysis.is_linear:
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
    drawn, named = analysis.row_statistics.drawn, _named_rows(analysis)
    caption = "Rows that lie close together are alike in these components."
    if analysis.shown > 1:
        dots = Dots(drawn.scores, named, outlined=True)
        return Chart("Score plot", caption, _component_axes(analysis), (dots,))
    dots = Dots(np.column_stack([_row_numbers(analysis), drawn.scores]), named)
    axes = (Axis("Row", "count"), *_component_axes(analysis))
    return Chart("Score plot", "The score of each row on the one component.", axes, (dots,))


def biplot(analysis: Analysis) -> Chart:
    """The arrows are the columns' unit vectors, projected like the rows and scaled alike."""
    _require_plane(analysis)
    at = analysis.row_statistics.drawn.scores
    arrows = analysis.linear.components[: analysis.shown].T
    radius = np.quantile(np.hypot(*at[:, :2].T), 0.98)
    tips = arrows * radius / np.hypot(*arrows[:, :2].T).max()
    caption = "A row that lies far along an arrow tends to be high in that column."
    marks = (Dots(at, faint=True), _arrows(tips, analysis.column_names, INK, _MOST_LOADINGS))
    caption += _of_many(len(tips), _MOST_LOADINGS)
    return Chart("Biplot", caption, _component_axes(analysis), marks, "square")


def correlation_circle(analysis: Analysis, tables: Tables) -> Chart:
    _require_plane(analysis)
    tips = np.nan_to_num(tables.correlations.values[:, : analysis.shown])
    marks = [_arrows(tips, analysis.column_names, INK, _MOST_ARROWS)]
    if analysis.has_rows and (extra := tables.supplementary).rows:
        names, values = tuple(map(plain, extra.rows)), np.nan_to_num(extra.values)
        marks.append(Arrows(values, names, 8, ORANGE, dashed=True, legend="not in the fit"))
    caption = (
        "Columns that reach the circle are fully shown in this plane. Such columns rise together "
        f"if they point the same way.{_of_many(len(tips), _MOST_ARROWS)}"
    )
    return Chart("Correlation circle", caption, _component_axes(analysis), tuple(marks), "circle")


def loading_bars(analysis: Analysis, component: int) -> Chart:
    values = _loadings(analysis, component)
    shown = np.argsort(-np.abs(values), kind="stable")[:_MOST_LOADINGS]
    shown = shown[np.argsort(-values[shown], kind="stable")]
    sizes, positions = values[shown], np.arange(len(shown), dtype=np.float64)
    marks = tuple(
        Bars(positions[side], sizes[side], colour, lying=True)
        for side, colour in ((sizes >= 0, BLUE), (sizes < 0, ORANGE))
    )
    names = tuple(plain(analysis.column_names[column], 40) for column in shown)
    caption = f"The {len(shown)} largest of {len(values):,}." * (len(shown) < len(values))
    axes = (Axis("Loading", "signed"), Axis("", names=names))
    return Chart(component_title(analysis, component), caption, axes, marks)


def loading_curves(analysis: Analysis, along: Abscissa, components: Sequence[int]) -> Chart:
    titles = [component_title(analysis, component) for component in components]
    marks = tuple(
        Line(
            thinned(along.places, _loadings(analysis, component)),
            PALETTE[component % len(PALETTE)],
            legend=title * (len(titles) > 1),
        )
        for component, title in zip(components, titles, strict=True)
    )
    axes = (Axis(plain(along.title)), Axis("Loading", "signed"))
    return Chart(titles[0] if len(titles) == 1 else "Loadings", "", axes, marks)


def mean_curve(analysis: Analysis, along: Abscissa) -> Chart:
    standardizer = analysis.linear.standardizer
    reach = 2 * standardizer.scale * np.sqrt(standardizer.variances)
    marks = (
        Line(
            thinned(along.places, standardizer.mean + reach),
            GREY,
            "hair",
            "± 2 standard deviations",
        ),
        Line(thinned(along.places, standardizer.mean - reach), GREY, "hair"),
        Line(thinned(along.places, standardizer.mean), INK, legend="mean"),
    )
    return Chart("The mean curve", "", (Axis(plain(along.title)), Axis("Value")), marks)


def outlier_map(analysis: Analysis) -> Chart:
    """Plots square roots, or a few extreme rows would squeeze the others into a corner."""
    unusual, drawn = analysis.unusual, analysis.row_statistics.drawn
    named = tuple(np.searchsorted(drawn.numbers, unusual.rows.numbers).tolist())
    limits, far = unusual.limits, Axis("Score distance, √T²", "size")
    t2_limit = limits.t2**0.5, f"{limits.level:.0%} limit of T²"
    if not unusual.has_residual:
        dots = Dots(np.column_stack([_row_numbers(analysis), drawn.measures[:, T2] ** 0.5]), named)
        caption = "The components rebuild every row, so only its distance among them counts."
        marks: tuple[Mark, ...] = (dots, Rule(1, *t2_limit))
        return Chart("Outlier map", caption, (Axis("Row", "count"), far), marks)
    dots = Dots(np.sqrt(drawn.measures[:, [T2, SPE]]), named)
    marks = (dots, Rule(0, *t2_limit), Rule(1, limits.spe**0.5, f"{limits.level:.0%} limit of SPE"))
    caption = "Rows on the right follow the common pattern to an extreme. Rows at the top break it."
    return Chart("Outlier map", caption, (far, Axis("Residual distance, √SPE", "size")), marks)


def component_title(analysis: Analysis, component: int) -> str:
    if not analysis.total:
        return f"PC{component + 1}"
    return f"PC{component + 1} ({percent(analysis.values[component] / analysis.total)})"


def percent(fraction: float) -> str:
    """Format as a percentage, without rounding to exactly 0% or 100%."""
    if 0 < fraction < 0.0005 or 0.9995 <= fraction < 1 - 1e-12:
        return "under 0.1%" if fraction < 0.5 else "over 99.9%"
    return f"{fraction:.1%}".replace("100.0", "100")


def _component_axes(analysis: Analysis) -> tuple[Axis, ...]:
    return tuple(Axis(component_title(analysis, i), "signed") for i in range(analysis.shown))


def _row_numbers(analysis: Analysis) -> Floats:
    return (analysis.row_statistics.drawn.numbers + analysis.rows.first_number).astype(np.float64)


def _require_plane(analysis: Analysis) -> None:
    if analysis.shown < 2:
        raise ValueError(
            f"This figure needs two components. Fit with a larger {parameter('n_components')}."
        )


def _loadings(analysis: Analysis, component: int) -> Floats:
    model = analysis.linear
    return np.asarray(model.components[component] * model.variances[component] ** 0.5)


def _named_rows(analysis: Analysis) -> tuple[int, ...]:
    """The rows to label: all if they are few, outermost first, else the extremes of PC1 and PC2."""
    at = analysis.row_statistics.drawn.scores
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
    return Arrows(tips[picks], tuple(plain(names[i], 40) for i in picks), most, colour)


def _of_many(count: int, most: int) -> str:
    return f" Only the {most} longest of {count:,} arrows are drawn." * (count > most)
