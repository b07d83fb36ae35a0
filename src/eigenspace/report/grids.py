"""The tables of the HTML page: truncated to a readable size, formatted and shaded."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eigenspace.analysis.analysis import MOST_SHOWN, Analysis
from eigenspace.analysis.table import Table, plain
from eigenspace.analysis.tables import Tables
from eigenspace.backend.arrays import Floats
from eigenspace.report.findings import blame, counted, signed

_MOST_VARIANCES = 12
_MOST_ROWS = 30
_ROTATED_CELLS = 100_000  # with more loadings, varimax would delay the page


class Cell(NamedTuple):
    text: str
    style: str = ""  # CSS classes


class Grid(NamedTuple):
    name: str
    caption: str
    head: Sequence[Cell]
    body: Sequence[tuple[str, Sequence[Cell]]]  # the style and the cells of each row
    style: str = ""


def variance_grid(analysis: Analysis, tables: Tables) -> Grid:
    table, kept = tables.variance, analysis.kept
    count = len(table.rows)
    first = count if count <= _MOST_VARIANCES + 3 else _MOST_VARIANCES
    indices = sorted({*range(first), kept - 1, min(kept, count - 1), count - 1})
    formatters: dict[str, Callable[[int], str]] = {
        "Variance": lambda i: _sized(table.values[i, 0]),
        "Fraction": lambda i: _percentage(table.values[i, 1]),
        "Cumulative": lambda i: _percentage(table.values[i, 2]),
    }
    is_tied = table["near_tie"] > 0
    caption = "≈ marks a near tie with a neighbour." * bool(is_tied[indices].any())
    if analysis.is_linear:
        low, high = analysis.information
        formatters["Information ratio"] = lambda i: " to ".join(
            dict.fromkeys([f"{low[i]:.4f}", f"{high[i]:.4f}"])
        )
        formatters["Reconstruction error"] = lambda i: _sized(analysis.errors[i])
        caption += (
            " The information ratio is the root of the cumulative share of the squared variances. "
            "The error is the mean squared distance of the rows from their reconstructions"
            f"{' after scaling' * analysis.is_scaled}."
        )
    body = []
    for before, i in zip([-1, *indices], indices, strict=False):
        body += [("gap", [Cell("⋮"), *[Cell("")] * len(formatters)])] * (i > before + 1)
        name = table.rows[i] + " ≈" * bool(is_tied[i])
        cells = [Cell(name), *(Cell(formatter(i)) for formatter in formatters.values())]
        body.append(("kept" if i < analysis.n_meaningful else "dropped", cells))
    return Grid("Variance", caption, list(map(Cell, ["Component", *formatters])), body)


def rules_grid(analysis: Analysis) -> Grid:
    advice, body = analysis.advice, []
    for opinion in advice.opinions:
        is_best = opinion is advice.recommended
        count = "at least " * opinion.at_least + f"{opinion.n_components:,}"
        title = Cell(opinion.title + " (recommended)" * is_best)
        body.append(("kept" * is_best, [title, Cell(count), Cell(opinion.meaning, "words")]))
    head = [Cell("Rule"), Cell("Keeps"), Cell("The components that it keeps", "words")]
    return Grid("What the rules say", "", head, body)


def column_grids(analysis: Analysis, tables: Tables) -> Iterator[Grid]:
    if "correlations" not in tables.names:
        return
    correlations = tables.correlations
    weights = (tables.loadings if analysis.is_linear else correlations).values[:, : analysis.kept]
    rows = _largest(np.nansum(weights**2, axis=1))
    yield _shaded(
        "Correlations",
        "From −1 to 1: how closely a column follows a component.",
        correlations,
        rows,
    )
    if not analysis.is_linear:
        return
    caption = "The percentage of a component that each column supplies."
    yield _shaded("Contributions", caption, tables.contributions, rows, ".1f", relative=True)
    caption = "The share of a column's variance that each component holds."
    yield _shaded("cos²", caption, tables.cos2, rows)
    caption = "The components themselves, as directions of length 1."
    yield _shaded("Coefficients", caption, tables.coefficients, rows, ".3f", relative=True)
    small = analysis.kept <= MOST_SHOWN and analysis.kept * len(weights) <= _ROTATED_CELLS
    if "varimax" in tables.names and small:
        caption = "The loadings of the kept components, turned so that each has few large ones."
        yield _shaded("Varimax", caption, tables.varimax, rows, "#.3g", relative=True)


def label_grids(tables: Tables) -> Iterator[Grid]:
    if labels := tables.category_labels:
        sizes = np.concatenate([c.weights[c.commonest(len(c.weights))] for c in labels])
        rows = _largest(sizes)
        caption = "The mean score of the rows in each category."
        yield _shaded("Category means", caption, tables.categories, rows, "#.3g", relative=True)
        caption = "Those means in standard errors. Chance seldom takes one beyond ±2."
        yield _shaded("v-tests", caption, tables.v_tests, rows, ".1f", relative=True)
        caption = "The share of a component's variance that lies between the categories."
        yield _shaded("η²", caption, tables.eta2, np.arange(len(labels)))
    if numeric := tables.numeric_labels:
        caption = "How closely each numeric column outside the fit follows a component."
        yield _shaded("Correlations", caption, tables.supplementary, np.arange(len(numeric)))


def outlier_grid(analysis: Analysis, tables: Tables) -> Grid:
    table, unusual = tables.outliers, analysis.unusual
    names = tables.row_names(unusual.rows)
    limits, width = unusual.limits, 1 + unusual.has_residual
    blames = analysis.model.image_shape is None and analysis.model.n_columns > 1
    body = []
    for i, (name, values) in enumerate(zip(names, table.values, strict=True)):
        sizes = [Cell(_sized(values[j]), "beyond" * bool(values[2 + j] > 1)) for j in range(width)]
        why = [Cell(blame(analysis, i), "words")] if blames else []
        body.append(("", [Cell(plain(name)), *sizes, *why]))
    caption = f"T² exceeds its limit of {_sized(limits.t2)} in {counted(unusual.n_far, 'row')}"
    off = f", and SPE its limit of {_sized(limits.spe)} in {unusual.n_off:,}"
    caption += off * unusual.has_residual + "."
    caption += (
        " Each column comes with its share in the statistic that is farther out, and with the "
        "row's distance from its mean."
    ) * blames
    head = [
        *map(Cell, ["Row", "T²", "SPE"][: 1 + width]),
        *[Cell("Largest shares", "words")] * blames,
    ]
    return Grid("The rows farthest out", caption, head, body)


def _largest(sizes: Floats) -> np.ndarray:
    return np.sort(np.argsort(-sizes, kind="stable")[:_MOST_ROWS])


def _shaded(
    name: str,
    caption: str,
    table: Table,
    rows: np.ndarray,
    style: str = ".2f",
    *,
    relative: bool = False,
) -> Grid:
    """A heat-map table. Full shade is the largest absolute value if `relative`, and else 1."""
    values = table.values[rows, :MOST_SHOWN]
    largest = np.abs(np.nan_to_num(values)).max() or 1
    if style == "#.3g":  # all cells get the decimals that the largest value needs
        decimals = 2 - int(np.floor(np.log10(largest)))
        style = f",.{max(decimals, 0)}f" if -6 < decimals < 7 else ".2e"
    levels = np.minimum(np.abs(np.nan_to_num(values)) / (largest if relative else 1) * 5, 4).astype(
        int
    )
    body = []
    for row, numbers, shades in zip(rows, values, levels, strict=True):
        cells = (
            Cell("" if np.isnan(v) else signed(v, style), f"{'down' if v < 0 else 'up'}{shade}")
            for v, shade in zip(numbers, shades, strict=True)
        )
        body.append(("", [Cell(plain(table.rows[row])), *cells]))
    if len(rows) < len(table.rows):
        caption += f" These are the {len(rows)} largest of {len(table.rows):,}."
    head = [table.row_title.capitalize(), *table.columns[:MOST_SHOWN]]
    return Grid(name, caption, list(map(Cell, head)), body, "shaded")


def _sized(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e9 or not value else f"{value:#.4g}"


def _percentage(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.2f}%"
