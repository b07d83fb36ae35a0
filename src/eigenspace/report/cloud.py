"""The rows that a page holds: their names and labels, and the ways to colour them."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.names import abbreviated, plain
from eigenspace.analysis.outliers import KINDS
from eigenspace.analysis.row_statistics import HELD, SPE, T2
from eigenspace.analysis.supplements import Supplement, as_text
from eigenspace.analysis.tables import Tables
from eigenspace.analysis.times import times_of
from eigenspace.backend.arrays import Floats
from eigenspace.report.grids import SAVED_CELLS
from eigenspace.report.marks import (
    BLUE,
    PALE,
    PALETTE,
    RAMP,
    SHORT,
    Cloud,
    Colouring,
    Group,
    Scale,
)

_MOST_LABELS = 8
_NAME_BYTES, _LABEL_BYTES = 250_000, 350_000  # once compressed. They bound the size of the page.
_FEWEST_FOR_ELLIPSE, _MOST_ELLIPSES = 5, 6
_CHI2_95 = -2 * np.log(0.05)  # the 95% quantile of χ² with 2 degrees of freedom


def cloud_of(analysis: Analysis, tables: Tables) -> Cloud:
    statistics = analysis.row_statistics
    held, skipped = statistics.held, statistics.skipped
    colourings = list(_colourings(analysis, tables))
    titles = dict.fromkeys([*(colouring.title for colouring in colourings), *held.labels.columns])
    labels = [held.labels[t] for t in titles if t in held.labels.columns and t != tables.naming]
    if tables.naming:
        labels.insert(0, analysis.rows.positions(held.numbers).alias("Position"))
    measures = list(zip(analysis.component_names(analysis.shown), held.scores.T, strict=True))
    if analysis.is_linear:
        measures += [("T²", held.measures[:, T2]), ("SPE", held.measures[:, SPE])]
    names = row_texts(tables.row_names(held) + (tables.row_names(skipped) if skipped else []))
    names, others = names[: len(held.numbers)], names[len(held.numbers) :]
    reasons: list[tuple[str, str, str]] = []
    if skipped:
        why = np.where(skipped.weights > 0, "a missing value", "a weight of 0").tolist()
        reasons += zip(others, why, analysis.rows.positions(skipped.numbers), strict=True)
    scope = f"The search covers all {statistics.n_read:,} rows."
    if statistics.n_read > HELD:
        scope = (
            f"The search covers the {len(held.numbers):,} rows that are drawn, as there are over "
            f"{HELD:,}. The table of scores has all {statistics.n_read:,}."
        )
    if analysis.model.n_columns * analysis.shown > SAVED_CELLS:
        scope += f" Of the {analysis.model.n_columns:,} columns, it covers only the largest."
    return Cloud(
        names,
        tuple(colourings),
        np.searchsorted(held.numbers, statistics.drawn.numbers),
        label_texts(labels),
        tuple(measures),
        scope,
        skipped=tuple(reasons),
    )


def label_texts(labels: list[pl.Series]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """The first labels, as far as they fit the page."""
    found, room = [], _LABEL_BYTES
    for cells in labels[:_MOST_LABELS]:
        texts = tuple(plain(text, 200) for text in as_text(cells).fill_null(""))
        if (size := _compressed_size(texts)) <= room:
            found.append((plain(cells.name), texts))
            room -= size
    return tuple(found)


def one_colour(n_rows: int) -> Colouring:
    return Colouring("", (Group("", BLUE, 0, np.arange(n_rows)),))


def row_texts(names: list[str]) -> tuple[str, ...]:
    """The names, as whole as they fit the page."""
    for most in (500, 120, 60, SHORT, 12):
        if _compressed_size(texts := abbreviated(names, most)) <= _NAME_BYTES:
            break
    return tuple(texts)


def _compressed_size(texts: Sequence[str]) -> int:
    return len(zlib.compress(",".join(texts).encode(), 1))


def _colourings(analysis: Analysis, tables: Tables) -> Iterator[Colouring]:
    """In order: labels with few categories, times, numeric labels, then the other labels."""
    held, categories = analysis.row_statistics.held, tables.category_labels
    few = [label.name for label in categories if len(label.weights) <= len(PALETTE)]
    times = {c.name: days for c in held.labels if (days := times_of(c)) is not None}
    times = {name: days for name, days in times.items() if np.nanmax(days) > np.nanmin(days)}
    labels = {label.name: label for label in [*tables.numeric_labels, *categories]}
    for name in list(dict.fromkeys([*few, *times, *labels]))[:_MOST_LABELS]:
        if name in times and name not in few:
            yield _by_time(held.labels[name], times[name])
        elif (label := labels[name]) in categories:
            yield _by_category(analysis, label)
        else:
            yield _by_size(plain(name), label.numbers(held.labels[name]))
    if not analysis.is_linear and held.values.shape[1]:  # shows the kernel's nonlinearity
        yield _by_size("PC1", held.scores[:, 0])
    if analysis.is_robust:
        kinds = analysis.unusual.kinds(held.measures)
        groups = (
            Group(KINDS[i], PALETTE[i], i, np.flatnonzero(kinds == i))
            for i in np.unique(kinds).tolist()
        )
        yield Colouring("kind of row", tuple(groups))
    yield one_colour(len(held.numbers))


def _by_category(analysis: Analysis, label: Supplement) -> Colouring:
    held, names, means = analysis.row_statistics.held, label.categories, label.means
    cells = label.texts(held.labels[label.name])
    is_sampled = np.isin(np.arange(len(cells)), held.sampled())
    is_whole = len(names) <= len(PALETTE)
    shown = label.commonest(len(PALETTE) if is_whole else 7)
    shorts = abbreviated([names[index] for index in shown], SHORT)
    groups = []
    for i, index in enumerate(shown):
        rows = np.flatnonzero(cells.eq_missing(names[index]))
        even = rows[is_sampled[rows]]  # the added extreme rows would inflate the ellipse
        spread = None
        if len(even) >= _FEWEST_FOR_ELLIPSE and analysis.shown > 1 and len(names) <= _MOST_ELLIPSES:
            spread = _CHI2_95 * np.cov(held.scores[even].T, aweights=held.weights[even])
        groups.append(Group(shorts[i], PALETTE[i], i % 4, rows, means[index], spread))
    rest = "missing" if is_whole else f"{len(names) - len(groups):,} others"
    rest += " or missing" * (not is_whole and cells.has_nulls())
    return Colouring(plain(label.name), _with_rest(groups, len(cells), rest))


def _by_time(cells: pl.Series, days: Floats) -> Colouring:
    """The scale is named by the cells themselves, at its ends."""
    known, texts = np.flatnonzero(~np.isnan(days)), as_text(cells)
    ends = (int(np.nanargmin(days)), int(np.nanargmax(days)))
    scale = Scale(days, tuple((float(days[row]), texts[row]) for row in ends))
    groups = _with_rest([Group("", "", 0, known)], len(days), "missing")
    return Colouring(plain(cells.name), groups, scale)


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
