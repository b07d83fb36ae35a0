"""What the page of one model holds, and in which order."""

from collections.abc import Iterator

import numpy as np

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.row_statistics import SAMPLE
from eigenspace.analysis.tables import Tables
from eigenspace.report import charts, grids, images, terms
from eigenspace.report.geometry import geometry, has_geometry
from eigenspace.report.loadings import Loadings
from eigenspace.report.masking import robust_map
from eigenspace.report.page import Part, Search, Section, Strip
from eigenspace.report.words import percent, the_first
from eigenspace.robust.masking import Masking

_MOST_PANELS = 6


def sections(analysis: Analysis, tables: Tables, masking: Masking | None) -> Iterator[Section]:
    linear = analysis.is_linear
    if has_geometry(analysis):
        yield Section("The geometry", _sampling(analysis), [Strip([geometry(analysis)])])
    lead = "The plots and the rules are of the components before their rotation."
    strips = list(_how_many(analysis, tables))
    principal = analysis.principal
    used = [terms.INFORMATION_RATIO] if principal else []
    yield Section("How many components", lead * (principal not in (None, analysis)), strips, used)

    parts: list[Part] = [charts.scores(analysis), Search([terms.T2, terms.SPE] * linear)]
    parts += [charts.pairs(analysis)] if analysis.shown > 2 else []
    parts += filter(None, [charts.scores_over_time(analysis)])
    yield Section("The rows", _sampling(analysis), [Strip([part]) for part in parts])
    strips = list(_columns(analysis, tables))
    yield Section("What drives each component", "", strips, [terms.LOADING] * linear)

    lead = "These columns took no part in the fit, and are set against the scores of all rows."
    yield Section("Labels", lead, [Strip(list(grids.label_grids(tables)))])
    if linear:
        strips = [Strip([charts.outlier_map(analysis)])]
        strips += [Strip([robust_map(analysis, masking)])] if masking else []
        if analysis.model.image_shape:
            strips.append(Strip([images.unusual_images(analysis, tables)]))
        strips.append(Strip([grids.outlier_grid(analysis, tables)]))
        lead = f"Judged by {the_first(analysis.kept)}. {_sampling(analysis)}"
        yield Section("Unusual rows", lead, strips, [terms.T2, terms.SPE])


def tiles(analysis: Analysis, masking: Masking | None) -> Iterator[tuple[str, str]]:
    yield f"{analysis.row_statistics.n_rows:,}", "rows"
    yield f"{analysis.model.n_columns:,}", "columns"
    if not analysis.n_meaningful:
        yield "0", "components above noise"
    else:
        yield f"{analysis.kept:,}", f"component{'s' * (analysis.kept > 1)}"
        if analysis.total:
            fraction = analysis.values[: analysis.kept].sum() / analysis.total
            yield percent(fraction), "of the variance"
    if analysis.is_linear:
        yield f"{analysis.unusual.n_beyond:,}", "beyond a 99% limit"
    if masking:
        yield f"{len(masking.rows):,}", f"masked outlier{'s' * (len(masking.rows) > 1)}"


def method(analysis: Analysis) -> Iterator[str]:
    model = analysis.model
    yield f"The model is from the {model.diagnostics.solver} solver."
    if model.diagnostics.error_bound:
        yield "That solver approximates, so the variances may be a little low."
    if analysis.is_linear:
        linear = analysis.linear
        yield f"Variances divide by {linear.standardizer.divisor:,.10g}."
        yield "Scores are shown before whitening." * linear.whiten
        yield "Loadings are the unit directions times the standard deviations of their scores." * (
            not analysis.factors
        )
        yield f"Limits of T² and SPE: {analysis.unusual.limits.method}, for Gaussian rows."
    if analysis.adequacy:
        yield f"Sampling adequacy: {analysis.adequacy}"
    yield "The sign of a component is a convention. Ellipses hold 95% of a Gaussian group."
    yield f"Rows of data count from {analysis.rows.first_number}."


def _how_many(analysis: Analysis, tables: Tables) -> Iterator[Strip]:
    own = analysis.principal or analysis
    yield Strip([charts.scree(own), *([charts.cumulative(own)] if own.total else [])], 2)
    yield Strip([grids.rules_grid(own, tables)] if own.is_principal else [])
    yield Strip([grids.variance_grid(analysis, tables)])


def _columns(analysis: Analysis, tables: Tables) -> Iterator[Strip]:
    linear, loadings = analysis.is_linear, Loadings(analysis)
    if analysis.model.image_shape:
        yield Strip([images.eigen_images(analysis)] if linear else [])
        yield Strip([images.reconstructions(analysis)] if analysis.is_principal else [])
        return
    first = range(min(max(analysis.kept, 2), analysis.shown, _MOST_PANELS))
    if linear and not loadings.are_bars:
        # The findings may tie a label to any component that is shown.
        panels = map(loadings.chart, range(analysis.shown) if loadings.along else first)
        yield Strip(list(filter(None, [loadings.mean(), *panels])), 1 if loadings.genome else 2)
        yield Strip([] if analysis.grid else [grids.loading_grid(analysis, tables)])
        yield Strip([grids.component_grid(tables)] if analysis.factors else [])
        return
    if analysis.shown > 1:
        # With correlated scores, an arrow's length says nothing and may pass the circle.
        is_oblique = analysis.factors and not np.allclose(
            analysis.factors.correlations, np.eye(analysis.kept)
        )
        has_circle = "correlations" in tables.names and not is_oblique
        circles = [charts.correlation_circle(analysis, tables)] if has_circle else []
        yield Strip(circles + ([charts.biplot(analysis)] if linear else []), 2)
    bars = list(map(loadings.chart, first)) if linear else []
    yield Strip(bars, 3 if len(bars) in (3, 5, 6) else 2)
    yield Strip(list(grids.column_grids(analysis, tables)))


def _sampling(analysis: Analysis) -> str:
    row_statistics = analysis.row_statistics
    if (n_drawn := len(row_statistics.drawn.numbers)) == row_statistics.n_rows:
        return ""
    extreme = f", and {n_drawn - SAMPLE:,} of the most extreme ones" * (n_drawn > SAMPLE)
    return (
        f"The plots draw an even sample of {SAMPLE:,} of the {row_statistics.n_rows:,} "
        f"rows{extreme}. Counts, means and findings rest on all rows."
    )
