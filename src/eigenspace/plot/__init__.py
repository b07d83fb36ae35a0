"""The figures of the report, on Matplotlib axes.

Each function takes a fitted estimator with its rows `X` and the keywords of its `report`, such as
`labels`; or else a `Report`, which saves a pass over the rows for each figure. It draws on `ax`,
or on a new figure, and returns the axes. Components are numbered from 1, as in PC1.
"""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from eigenspace.analysis.monitoring import Statistic
from eigenspace.estimators.reporting import history_of
from eigenspace.parameters import invalid
from eigenspace.pca.settings import is_count
from eigenspace.plot.drawing import Painter, paint_gallery, paint_pairs
from eigenspace.report import charts, images
from eigenspace.report.geometry import geometry as _geometry
from eigenspace.report.keys import GroupedReport
from eigenspace.report.loadings import Loadings
from eigenspace.report.marks import Chart, Cloud, Colouring
from eigenspace.report.monitor import MonitorReport
from eigenspace.report.report import Report

__all__ = [
    "biplot",
    "components_by_key",
    "control_chart",
    "correlation_circle",
    "cumulative",
    "eigen_images",
    "geometry",
    "keys",
    "loadings",
    "outlier_map",
    "pairs",
    "reconstructions",
    "scores",
    "scores_over_time",
    "scree",
]


def scree(model: Any, X: Any = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """Each component's fraction of the variance, with the rules' thresholds. `X` is optional."""
    analysis = _report(model, X, options).analysis
    chart = charts.scree(analysis.principal or analysis)
    return Painter(_axes(ax), chart).paint()


def cumulative(model: Any, X: Any = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """The cumulative explained variance and the information ratio against k. `X` is optional."""
    report = _any_report(model, X, options)
    is_keyed = isinstance(report, GroupedReport)
    chart = (
        report.cumulative()
        if is_keyed
        else charts.cumulative(report.analysis.principal or report.analysis)
    )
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


def pairs(
    model: Any,
    X: Any = None,
    *,
    color_by: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The rows on each pair of the first components, in panels that are `ax.child_axes`."""
    report = _report(model, X, options)
    chart, colouring = charts.pairs(report.analysis), _colouring(report.cloud, color_by)
    return paint_pairs(_axes(ax), chart, report.cloud, colouring)


def scores_over_time(
    model: Any,
    X: Any = None,
    *,
    component: int = 1,
    color_by: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The scores on one component against the rows' dates."""
    report = _report(model, X, options)
    if (chart := charts.scores_over_time(report.analysis)) is None:
        raise ValueError("This figure needs a label or an index that gives each row its date.")
    _indices([component], report.analysis.shown)
    return _paint_rows(ax, chart, report, color_by, (1, component + 1))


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
    """A component's loadings: as a map, along the genome, as a curve, or the largest as bars.

    The genome needs `X`, whose files hold the positions. Spectra take several components.
    """
    analysis = _report(model, X, options).analysis
    wanted = _indices(
        components if isinstance(components, Sequence) else [components], analysis.rank
    )
    figures = Loadings(analysis)
    if len(wanted) > 1 and not figures.along:
        raise invalid("components", components, "one number, as these columns form no curve")
    chart = figures.curves(wanted) if figures.along else figures.chart(wanted[0])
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


def keys(model: Any, X: Any = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """For a `GroupedPCA`: each key's variance in PC1, against its angle to the typical key."""
    report = _grouped_report(model, X, options)
    cloud = report.cloud
    return Painter(_axes(ax), report.key_map(), (0, 1), cloud, cloud.colourings[0]).paint()


def components_by_key(
    model: Any, X: Any = None, *, component: int = 1, ax: Axes | None = None, **options: Any
) -> Axes:
    """For a `GroupedPCA`: one component of each key, as a heat map."""
    report = _grouped_report(model, X, options)
    chart = report.components(*_indices([component], report.n_components))
    return Painter(_axes(ax), chart).paint()


def control_chart(
    model: Any, X: Any, *, statistic: Statistic = "t2", ax: Axes | None = None, **options: Any
) -> Axes:
    """The "t2" or "spe" of the rows in order, with its limit. Other keywords go to `alarms`."""
    if statistic not in ("t2", "spe"):
        raise invalid("statistic", statistic, "'t2' or 'spe'")
    report = MonitorReport(history_of(model, X, **options))
    chart, cloud = report.chart(statistic), report.cloud
    return Painter(_axes(ax), chart, (0, 1), cloud, cloud.colourings[0]).paint()


def _report(model: Any, X: Any, options: dict[str, Any]) -> Report:
    if not isinstance(report := _any_report(model, X, options), Report):
        raise TypeError("This figure is of one model. Pass one of the models_ of the GroupedPCA.")
    return report


def _grouped_report(model: Any, X: Any, options: dict[str, Any]) -> GroupedReport:
    if not isinstance(report := _any_report(model, X, options), GroupedReport):
        raise TypeError("This figure compares keys. Pass a GroupedPCA or its report.")
    return report


def _any_report(model: Any, X: Any, options: dict[str, Any]) -> Any:
    if not isinstance(model, Report | GroupedReport):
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


def _colouring(cloud: Cloud, color_by: str | None) -> Colouring:
    titles = [colouring.title for colouring in cloud.colourings]
    if color_by is not None and color_by not in titles:
        raise invalid("color_by", color_by, f"one of {titles}")
    return cloud.colourings[0 if color_by is None else titles.index(color_by)]


def _paint_rows(
    ax: Axes | None,
    chart: Chart,
    report: Report,
    color_by: str | None,
    components: tuple[int, int] = (1, 2),
    ellipses: bool = True,
) -> Axes:
    cloud, plane = report.cloud, _plane(components, chart)
    colouring = _colouring(cloud, color_by)
    ax = Painter(_axes(ax), chart, plane, cloud, colouring, ellipses).paint()
    if len(cloud.drawn) < (n_rows := report.analysis.row_statistics.n_rows):
        ax.set_title(f"{len(cloud.drawn):,} of {n_rows:,} rows", loc="right", size="small")
    return ax
