"""The tables of the HTML page: truncated to a readable size, formatted and shaded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eigenspace.analysis.analysis import MOST_SHOWN, Analysis
from eigenspace.analysis.names import LONGEST, abbreviated, plain
from eigenspace.analysis.outliers import KINDS
from eigenspace.analysis.table import Table
from eigenspace.analysis.tables import Tables
from eigenspace.report.findings import blame
from eigenspace.report.marks import Indices
from eigenspace.report.words import counted

_MOST_VARIANCES = 12
_MOST_ROWS = 30
SAVED_CELLS = 8000  # of a table that the page can save. It bounds the size of the page.
_CORRELATIONS = "From −1 to 1: how closely a column follows a component."
_ROTATED_CELLS = 100_000  # with more loadings, varimax would delay the page


class Cell(NamedTuple):
    text: str
    style: str = ""  # CSS classes
    whole: str = ""  # the name that the text abbreviates


@dataclass(frozen=True, eq=False)
class Grid:
    name: str
    caption: str
    head: Sequence[Cell]
    body: Sequence[tuple[str, Sequence[Cell]]]  # the style and the cells of each row
    table: Table  # the numbers to save
    style: str = ""


def variance_grid(analysis: Analysis, tables: Tables) -> Grid:
    table, kept = tables.variance, analysis.kept
    count = len(table.rows)
    first = count if count <= _MOST_VARIANCES + 3 else _MOST_VARIANCES
    indices = sorted({*range(first), kept - 1, min(kept, count - 1), count - 1})
    formatters: dict[str, Callable[[int], str]] = {
        "Variance": lambda i: sized(table.values[i, 0]),
        "Fraction": lambda i: _percentage(table.values[i, 1]),
        "Cumulative": lambda i: _percentage(table.values[i, 2]),
    }
    is_tied = table["near_tie"] > 0
    caption = "≈ marks a near tie with a neighbour." * bool(is_tied[indices].any())
    if analysis.is_principal:
        low, high = analysis.information
        formatters["Information ratio"] = lambda i: " to ".join(
            dict.fromkeys([f"{low[i]:.4f}", f"{high[i]:.4f}"])
        )
        formatters["Reconstruction error"] = lambda i: sized(analysis.errors[i])
        caption += (
            " The error is the mean squared distance of the rows from their reconstructions"
            f"{' after scaling' * analysis.is_scaled}."
        )
    body = []
    for before, i in zip([-1, *indices], indices, strict=False):
        body += [("gap", [Cell("⋮"), *[Cell("")] * len(formatters)])] * (i > before + 1)
        name = table.rows[i] + " ≈" * bool(is_tied[i])
        cells = [Cell(name), *(Cell(formatter(i)) for formatter in formatters.values())]
        body.append(("kept" if i < analysis.n_meaningful else "dropped", cells))
    saved = table.take(range(min(count, SAVED_CELLS // len(table.columns))))
    caption += _saved_part(saved, table, "first")
    return Grid("Variance", caption, list(map(Cell, ["Component", *formatters])), body, saved)


def rules_grid(analysis: Analysis, tables: Tables) -> Grid:
    advice, body = analysis.advice, []
    for opinion in advice.opinions:
        is_best = opinion is advice.recommended
        count = "at least " * opinion.at_least + f"{opinion.n_components:,}"
        title = Cell(opinion.title + " (recommended)" * is_best)
        body.append(("kept" * is_best, [title, Cell(count), Cell(opinion.meaning, "words")]))
    head = [Cell("Rule"), Cell("Keeps"), Cell("The components that it keeps", "words")]
    return Grid("What the rules say", "", head, body, tables.rules)


def column_grids(analysis: Analysis, tables: Tables) -> Iterator[Grid]:
    if analysis.factors:
        yield from _factor_grids(analysis, tables)
        return
    if "correlations" not in tables.names:
        return
    correlations = tables.correlations
    rows = _by_weight(analysis, tables.loadings if analysis.is_linear else correlations)
    yield shaded("Correlations", _CORRELATIONS, correlations, rows)
    if not analysis.is_linear:
        return
    caption = "The percentage of a component that each column supplies."
    yield shaded("Contributions", caption, tables.contributions, rows, ".1f", relative=True)
    caption = "The fraction of a column's variance that each component holds."
    yield shaded("cos²", caption, tables.cos2, rows)
    caption = "The components themselves, as directions of length 1."
    yield shaded("Coefficients", caption, tables.coefficients, rows, ".3f", relative=True)
    small = analysis.kept <= MOST_SHOWN and analysis.kept * len(rows) <= _ROTATED_CELLS
    if "varimax" in tables.names and small:
        caption = "The loadings of the kept components, turned so that each has few large ones."
        yield shaded("Varimax", caption, tables.varimax, rows, "#.3g", relative=True)


def _factor_grids(analysis: Analysis, tables: Tables) -> Iterator[Grid]:
    rows = _by_weight(analysis, tables.pattern)
    caption = "The loadings: what a component adds to a column while the others stay as they are."
    yield shaded("Pattern", caption, tables.pattern, rows, "#.3g", relative=True)
    caption = "How a rebuilt column varies with a component, also by way of the other components."
    yield shaded("Structure", caption, tables.structure, rows, "#.3g", relative=True)
    if "correlations" in tables.names:
        yield shaded("Correlations", _CORRELATIONS, tables.correlations, rows)
    yield component_grid(tables)


def component_grid(tables: Tables) -> Grid:
    table, caption = tables.component_correlations, "How closely the scores follow each other."
    return shaded("Component correlations", caption, table, np.arange(len(table.rows)))


def loading_grid(analysis: Analysis, tables: Tables) -> Grid:
    """For columns that are too many to read, and are drawn as a line."""
    rows = _by_weight(analysis, tables.loadings)
    return shaded("Loadings", "", tables.loadings, rows, "#.3g", relative=True, most=8)


def label_grids(tables: Tables) -> Iterator[Grid]:
    if labels := tables.category_labels:
        sizes = np.concatenate([c.weights[c.commonest(len(c.weights))] for c in labels])
        rows = np.argsort(-sizes, kind="stable")
        caption = "The mean score of the rows in each category."
        yield shaded("Category means", caption, tables.categories, rows, "#.3g", relative=True)
        caption = "Those means in standard errors. Chance seldom takes one beyond ±2."
        yield shaded("v-tests", caption, tables.v_tests, rows, ".1f", relative=True)
        caption = "The fraction of a component's variance that lies between the categories."
        yield shaded("η²", caption, tables.eta2, np.arange(len(labels)))
    if numeric := tables.numeric_labels:
        caption = "How closely each numeric column outside the fit follows a component."
        yield shaded("Correlations", caption, tables.supplementary, np.arange(len(numeric)))


def outlier_grid(analysis: Analysis, tables: Tables) -> Grid:
    table, unusual = tables.farthest, analysis.unusual
    names = tables.row_names(unusual.rows)
    limits, width = unusual.limits, 1 + unusual.has_residual
    blames = analysis.model.image_shape is None and analysis.model.n_columns > 1
    kinds = [
        f"{KINDS[kind]}: " * analysis.is_robust for kind in unusual.kinds(unusual.rows.measures)
    ]
    body = []
    for i, (name, values) in enumerate(zip(name_cells(names), table.values, strict=True)):
        sizes = [Cell(sized(values[j]), "beyond" * bool(values[2 + j] > 1)) for j in range(width)]
        why = [Cell(kinds[i] + blame(analysis, i), "words")] if blames else []
        body.append(("", [name, *sizes, *why]))
    caption = f"T² exceeds its limit of {sized(limits.t2)} in {counted(unusual.n_far, 'row')}"
    off = f", and SPE its limit of {sized(limits.spe)} in {unusual.n_off:,}"
    caption += off * unusual.has_residual + "."
    if (n_more := unusual.n_beyond - len(names)) > 0:
        caption += (
            f" These are the farthest {len(names)}. For the other {n_more:,}, see the table of all "
            "rows: --table distances in the command, or report.tables.distances."
        )
    elif n_more:
        which = f"The last {-n_more}" if unusual.n_beyond else "All these"
        caption += f" {which} {'is' if n_more == -1 else 'are'} within the limits."
    caption += (
        " Each column comes with its share in the statistic that is farther out, and with the "
        "row's distance from its mean."
    ) * blames
    head = [
        *map(Cell, ["Row", "T²", "SPE"][: 1 + width]),
        *[Cell("Largest shares", "words")] * blames,
    ]
    return Grid("The rows farthest out", caption, head, body, table)


def name_cells(names: Sequence[str]) -> list[Cell]:
    pairs = zip(abbreviated(names), names, strict=True)
    return [Cell(short, whole=plain(name, LONGEST) * (short != name)) for short, name in pairs]


def shaded(
    name: str,
    caption: str,
    table: Table,
    order: Indices,
    style: str = ".2f",
    *,
    relative: bool = False,
    most: int = _MOST_ROWS,
) -> Grid:
    """A heat-map table of the rows that come first in `order`.

    Full shade is the largest absolute value if `relative`, and else 1.
    """
    shown = table.take(np.sort(order[:most]))
    values = shown.values[:, :MOST_SHOWN]
    largest = np.abs(np.nan_to_num(values)).max() or 1
    if style == "#.3g":  # all cells get the decimals that the largest value needs
        decimals = 2 - int(np.floor(np.log10(largest)))
        style = f",.{max(decimals, 0)}f" if -6 < decimals < 7 else ".2e"
    levels = np.minimum(np.abs(np.nan_to_num(values)) / (largest if relative else 1) * 5, 4)
    body = []
    for first, numbers, shades in zip(name_cells(shown.rows), values, levels, strict=True):
        cells = (
            Cell("" if np.isnan(v) else f"{v:z{style}}", f"{'down' if v < 0 else 'up'}{int(shade)}")
            for v, shade in zip(numbers, shades, strict=True)
        )
        body.append(("", [first, *cells]))
    if len(shown.rows) < len(table.rows):
        caption += f" These are the {len(shown.rows)} largest of {len(table.rows):,}."
    # Long names count as further cells.
    sizes = [len(table.columns) + len(table.rows[row]) // 16 for row in order[:SAVED_CELLS]]
    saved = table.take(np.sort(order[: np.searchsorted(np.cumsum(sizes), SAVED_CELLS) + 1]))
    caption += _saved_part(saved, table, "largest")
    head = [table.row_title.capitalize(), *table.columns[:MOST_SHOWN]]
    return Grid(name, caption, list(map(Cell, head)), body, saved, "shaded")


def _by_weight(analysis: Analysis, loadings: Table) -> Indices:
    return np.argsort(-np.nansum(loadings.values[:, : analysis.kept] ** 2, axis=1), kind="stable")


def _saved_part(saved: Table, table: Table, which: str) -> str:
    is_cut = len(saved.rows) < len(table.rows)
    return f" The CSV has the {which} {len(saved.rows):,}, and --tables writes all." * is_cut


def sized(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 1000 <= value < 1e9 or not value else f"{value:#.4g}".rstrip(".")


def _percentage(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.2f}%"
