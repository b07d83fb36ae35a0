"""The figures of the report, on Matplotlib axes.

Each function takes a fitted estimator with its rows `X` and the keywords of its `report`, such as
`labels`; or else a `Report`, which saves a pass over the rows for each figure. It draws on `ax`,
or on a new figure, and returns the axes. Components are numbered from 1, as in PC1.
"""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from eigenspace.parameters import invalid
from eigenspace.pca.settings import is_count
from eigenspace.plot.drawing import Painter, paint_gallery
from eigenspace.report import charts, images
from eigenspace.report.curves import abscissa
from eigenspace.report.geometry import geometry as _geometry
from eigenspace.report.marks import Chart
from eigenspace.report.report import Report

__all__ = [
    "biplot",
    "correlation_circle",
    "cumulative",
    "eigen_images",
    "geometry",
    "loadings",
    "outlier_map",
    "reconstructions",
    "scores",
    "scree",
]


def scree(model: Any, X: Any = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """Each component's fraction of the variance, with the rules' thresholds. `X` is optional."""
    chart = charts.scree(_report(model, X, options).analysis)
    return Painter(_axes(ax), chart).paint()


def cumulative(model: Any, X: Any = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """The cumulative explained variance and the information ratio against k. `X` is optional."""
    chart = charts.cumulative(_report(model, X, options).analysis)
    return Painter(_axes(ax), chart).paint()


def scores(
    model: Any,
    X: Any = None,
    *,
    components: tuple[int, int] = (1, 2),
    color_by: str | None = None,
    ellipses: bool = True,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The rows on two components, coloured by a label, with each category's mean and ellipse."""
    report = _report(model, X, options)
    chart = charts.scores(report.analysis)
    return _paint_rows(ax, chart, report, color_by, components, ellipses)


def biplot(
    model: Any,
    X: Any = None,
    *,
    components: tuple[int, int] = (1, 2),
    color_by: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The rows on two components, with an arrow for each column."""
    report = _report(model, X, options)
    return _paint_rows(ax, charts.biplot(report.analysis), report, color_by, components)


def correlation_circle(
    model: Any,
    X: Any = None,
    *,
    components: tuple[int, int] = (1, 2),
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The correlations of the columns with two components. With `X`, of numeric labels too."""
    report = _report(model, X, options)
    chart = charts.correlation_circle(report.analysis, report.tables)
    plane = _plane(components, chart)
    return Painter(_axes(ax), chart, plane).paint()


def loadings(
    model: Any,
    X: Any = None,
    *,
    components: int | Sequence[int] = 1,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The largest loadings of a component as bars, or for spectra one curve per component."""
    analysis = _report(model, X, options).analysis
    wanted = _indices(
        components if isinstance(components, Sequence) else [components], analysis.rank
    )
    if along := abscissa(analysis.linear):
        chart = charts.loading_curves(analysis, along, wanted)
    elif len(wanted) == 1:
        chart = charts.loading_bars(analysis, wanted[0])
    else:
        raise invalid("components", components, "one number, as these columns form no curve")
    return Painter(_axes(ax), chart).paint()


def outlier_map(
    model: Any,
    X: Any = None,
    *,
    color_by: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Each row's √T² against its √SPE, with their 99% limits and the worst outliers named."""
    report = _report(model, X, options)
    return _paint_rows(ax, charts.outlier_map(report.analysis), report, color_by)


def geometry(
    model: Any,
    X: Any = None,
    *,
    color_by: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """For two or three columns: the points, the principal axes and the projection errors."""
    report = _report(model, X, options)
    return _paint_rows(ax, _geometry(report.analysis), report, color_by)


def eigen_images(model: Any, X: Any = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """The mean and the first components as images. `X` is optional."""
    gallery = images.eigen_images(_report(model, X, options).analysis)
    return paint_gallery(_axes(ax), gallery)


def reconstructions(model: Any, X: Any = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """A few of the images, reconstructed from increasing numbers of components."""
    gallery = images.reconstructions(_report(model, X, options).analysis)
    return paint_gallery(_axes(ax), gallery)


def _report(model: Any, X: Any, options: dict[str, Any]) -> Report:
    if not isinstance(model, Report):
        if not hasattr(model, "report"):
            raise TypeError(f"Expected an eigenspace estimator or report, got {type(model)}.")
        return model.report(X, **options)
    if X is not None or options:
        given = "X" if X is not None else next(iter(options))
        raise TypeError(f"A report has its own rows and options. Pass {given} to `report` instead.")
    return model


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # imported late, because pyplot chooses a backend

    return pyplot.subplots(layout="constrained")[1]


def _indices(components: Sequence[int], most: int) -> list[int]:
    if not components or not all(is_count(c) and 1 <= c <= most for c in components):
        raise invalid("components", components, f"numbers from 1 to {most}")
    return [component - 1 for component in components]


def _plane(components: tuple[int, int], chart: Chart) -> tuple[int, int]:
    if not isinstance(components, Sequence) or len(components) != 2:
        raise invalid("components", components, "a pair such as (1, 2)")
    across, up = _indices(components, len(chart.axes))
    return across, up


def _paint_rows(
    ax: Axes | None,
    chart: Chart,
    report: Report,
    color_by: str | None,
    components: tuple[int, int] = (1, 2),
    ellipses: bool = True,
) -> Axes:
    cloud, plane = report.cloud, _plane(components, chart)
    titles = [colouring.title for colouring in cloud.colourings]
    if color_by is not None and color_by not in titles:
        raise invalid("color_by", color_by, f"one of {titles}")
    colouring = cloud.colourings[0 if color_by is None else titles.index(color_by)]
    ax = Painter(_axes(ax), chart, plane, cloud.names, colouring, ellipses).paint()
    if len(cloud.names) < (n_rows := report.analysis.row_statistics.n_rows):
        ax.set_title(f"{len(cloud.names):,} of {n_rows:,} rows", loc="right", size="small")
    return ax
