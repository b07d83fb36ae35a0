"""Renders the report as one self-contained HTML file."""

import base64
import dataclasses
import hashlib
import io
import json
from collections.abc import Iterator, Sequence
from importlib import metadata, resources
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.row_statistics import SAMPLE
from eigenspace.analysis.table import plain
from eigenspace.analysis.tables import Tables
from eigenspace.report import charts, grids, images
from eigenspace.report.curves import abscissa
from eigenspace.report.findings import NAME, Finding, the_first
from eigenspace.report.geometry import geometry, has_geometry
from eigenspace.report.grids import Grid
from eigenspace.report.marks import Chart, Cloud, Gallery, Thumbnail

_MOST_PANELS = 6
_DIGITS = 5  # significant digits, relative to the range of a coordinate


class Strip(NamedTuple):
    """Parts laid out side by side. Several grids are shown as tabs instead."""

    parts: Sequence[Chart | Gallery | Grid]
    across: int = 1


class Section(NamedTuple):
    title: str
    lead: str
    strips: Sequence[Strip]


def render(
    title: str, analysis: Analysis, tables: Tables, findings: list[Finding], cloud: Cloud
) -> str:
    sections = [s for s in _sections(analysis, tables) if any(strip.parts for strip in s.strips)]
    parts = (part for section in sections for strip in section.strips for part in strip.parts)
    drawn = [part for part in parts if isinstance(part, Chart)]
    figures = json.dumps(
        _data({"cloud": cloud, "charts": drawn}), ensure_ascii=False, separators=(",", ":")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"png": _png, "digest": _digest, "pieces": NAME.split}
    environment.tests |= {
        "grid": lambda p: isinstance(p, Grid),
        "chart": lambda p: isinstance(p, Chart),
    }
    return environment.from_string(_asset("page.html")).render(
        title=plain(title, 200),
        tiles=list(_tiles(analysis)),
        findings=findings,
        sections=sections,
        method=list(_method(analysis)),
        charts=drawn,
        figures=figures.replace("<", "\\u003c"),
        style=_asset("page.css"),
        script="".join(map(_asset, ["frame.js", "marks.js", "controls.js"])),
    )


def _sections(analysis: Analysis, tables: Tables) -> Iterator[Section]:
    linear, is_images = analysis.is_linear, analysis.model.image_shape is not None
    along = abscissa(analysis.linear) if linear else None
    is_table = not (is_images or along)
    if has_geometry(analysis):
        yield Section("The geometry", _sampling(analysis), [Strip([geometry(analysis)])])
    overview = [charts.scree(analysis), *[charts.cumulative(analysis)] * bool(analysis.total)]
    rules = [grids.rules_grid(analysis)] if linear else []
    strips = [Strip(overview, 2), Strip(rules), Strip([grids.variance_grid(analysis, tables)])]
    yield Section("How many components", "", strips)
    yield Section("The rows", _sampling(analysis), [Strip([charts.scores(analysis)])])

    first = range(min(max(analysis.kept, 2), analysis.shown, _MOST_PANELS))
    strips = []
    if linear and is_images:
        strips = [Strip([images.eigen_images(analysis), images.reconstructions(analysis)])]
    elif along:
        curves = [charts.loading_curves(analysis, along, [i]) for i in first]
        curves[:0] = [charts.mean_curve(analysis, along)] * analysis.linear.standardizer.centered
        strips = [Strip(curves[:_MOST_PANELS], 2)]
    elif is_table:
        planes = []
        if analysis.shown > 1 and "correlations" in tables.names:
            planes = [charts.correlation_circle(analysis, tables)]
            planes += [charts.biplot(analysis)] if linear else []
        bars = [charts.loading_bars(analysis, i) for i in first] if linear else []
        strips = [Strip(planes, 2), Strip(bars, 3 if len(bars) in (3, 5, 6) else 2)]
    if is_table:
        strips.append(Strip(list(grids.column_grids(analysis, tables))))
    yield Section("What drives each component", "", strips)

    lead = "These columns took no part in the fit, and are set against the scores of all rows."
    yield Section("Labels", lead, [Strip(list(grids.label_grids(tables)))])
    if linear:
        strips = [Strip([charts.outlier_map(analysis)])]
        if analysis.unusual.n_beyond:
            strips += [Strip([images.unusual_images(analysis, tables)])] if is_images else []
            strips.append(Strip([grids.outlier_grid(analysis, tables)]))
        lead = f"Judged by {the_first(analysis.kept)}. {_sampling(analysis)}"
        yield Section("Unusual rows", lead, strips)


def _sampling(analysis: Analysis) -> str:
    row_statistics = analysis.row_statistics
    if (n_drawn := len(row_statistics.drawn.numbers)) == row_statistics.n_rows:
        return ""
    extreme = f", and {n_drawn - SAMPLE:,} of the most extreme ones" * (n_drawn > SAMPLE)
    return (
        f"The plots draw an even sample of {SAMPLE:,} of the {row_statistics.n_rows:,} "
        f"rows{extreme}. Counts, means and findings rest on all rows."
    )


def _tiles(analysis: Analysis) -> Iterator[tuple[str, str]]:
    yield f"{analysis.row_statistics.n_rows:,}", "rows"
    yield f"{analysis.model.n_columns:,}", "columns"
    if not analysis.n_meaningful:
        yield "0", "components above noise"
    else:
        yield f"{analysis.kept:,}", f"component{'s' * (analysis.kept > 1)}"
        if analysis.total:
            fraction = analysis.values[: analysis.kept].sum() / analysis.total
            yield charts.percent(fraction), "of the variance"
    if analysis.is_linear:
        yield f"{analysis.unusual.n_beyond:,}", "beyond a 99% limit"


def _method(analysis: Analysis) -> Iterator[str]:
    model, version = analysis.model, metadata.version("eigenspace")
    yield f"Computed by eigenspace {version} with the {model.diagnostics.solver} solver."
    if model.diagnostics.error_bound:
        yield "That solver approximates, so the variances may be a little low."
    if analysis.is_linear:
        linear = analysis.linear
        yield f"Variances divide by {linear.standardizer.divisor:,.10g}."
        yield "Scores are shown before whitening." * linear.whiten
        yield "Loadings are the unit directions times the standard deviations of their scores."
        yield f"Limits of T² and SPE: {analysis.unusual.limits.method}, for Gaussian rows."
    yield "The sign of a component is a convention. Ellipses hold 95% of a Gaussian group."
    yield f"Rows of data count from {analysis.rows.first_number}."


def _data(thing: Any) -> Any:
    """Marks as JSON, each with the name of its class. A row of NaN becomes null."""
    if dataclasses.is_dataclass(thing):
        return _data({"type": type(thing).__name__, **vars(thing)})
    if isinstance(thing, dict):
        return {key: _data(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return list(map(_data, thing))
    if not isinstance(thing, np.ndarray):
        return thing
    if thing.ndim == 1:
        return thing.tolist()
    sizes = np.nanmax(np.abs(thing), axis=0, initial=1e-300)
    spans = np.nanmax(thing, axis=0, initial=-np.inf) - np.nanmin(thing, axis=0, initial=np.inf)
    digits = _DIGITS + np.log10(sizes / np.maximum(spans, 1e-12 * sizes)).clip(0).round()
    styles = [f".{count:.0f}g" for count in digits]
    rows = thing.tolist()
    return [
        None if row[0] != row[0] else list(map(float, map(format, row, styles))) for row in rows
    ]


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text("utf-8")


def _png(image: Thumbnail) -> str:
    buffer = io.BytesIO()
    Image.fromarray(image.pixels).save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
