"""The report on a model for each key."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from eigenspace.analysis.keys import KeyModels
from eigenspace.analysis.names import abbreviated, whole_names
from eigenspace.analysis.row_statistics import HELD, SAMPLE
from eigenspace.analysis.table import Table
from eigenspace.report import terms
from eigenspace.report.charts import ranking
from eigenspace.report.cloud import one_colour, row_texts
from eigenspace.report.document import Document
from eigenspace.report.grids import Cell, Grid, name_cells
from eigenspace.report.marks import (
    BLUE,
    GREY,
    PALETTE,
    SHORT,
    Axis,
    Cells,
    Chart,
    Cloud,
    Dots,
    Indices,
    Line,
    numbered,
)
from eigenspace.report.page import Page, Part, Search, Section, Strip
from eigenspace.report.words import (
    MOST_LISTED,
    Finding,
    counted,
    joined,
    listed,
    named,
    percent,
    the_first,
)

_MOST_NAMED, _MOST_ROWS, _MOST_COLUMNS, _MOST_COMPONENTS = 12, 30, 16, 15
_EXTREME = 100
_ANGLE = terms.Term(
    "The angle",
    "of a key is how far its first components are turned from those typical of all keys: 0° if "
    "they span the same directions, and 90° if one is quite new.",
)


class GroupedReport(Document):
    """How the models of the keys compare. A notebook shows the page, and `print` the findings.

    Attributes
    ----------
    findings : sentences, each with a `topic` and a `text`
    table : a row for each key that has a model
    html : the whole page
    """

    def __init__(self, models: KeyModels, paths: Sequence[Path] = (), title: str | None = None):
        super().__init__("Principal components by key", paths, title)
        self._models = models
        self._by_angle = np.argsort(-models.angles, kind="stable")

    @property
    def n_components(self) -> int:
        return int(self._models.ratios.shape[1])

    @property
    def table(self) -> Table:
        return self._models.table

    @cached_property
    def findings(self) -> list[Finding]:
        found = {"The data": self._data(), "Variance": self._variance()}
        return joined(found | {"Unlike the rest": self._unlike(), "Alarms": self._alarms()})

    @cached_property
    def cloud(self) -> Cloud:
        models, table = self._models, self.table.take(self._held)
        n_keys = len(models.keys) + len(models.without_model)
        lacking = list(models.without_model)[: HELD * (n_keys <= HELD)]
        names = row_texts([*table.rows, *lacking])
        scope = f"The search covers all {n_keys:,} keys."
        if n_keys > HELD:
            scope = f"The search covers {len(names):,} of the {n_keys:,} keys."
        return Cloud(
            names[: len(table.rows)],
            (one_colour(len(table.rows)),),
            np.flatnonzero(np.isin(self._held, self._drawn)),
            (),
            tuple(zip(table.columns, table.values.T, strict=True)),
            scope,
            "key",
            tuple((name, "too few rows", "") for name in names[len(table.rows) :]),
        )

    def key_map(self) -> Chart:
        models, held = self._models, self._held
        places = {
            Axis("Variance in PC1 (%)"): 100 * models.ratios[:, 0],
            Axis("Angle (°)", "size"): models.angles,
            Axis("Rows", "size"): models.n_rows,
        }
        if models.alarm_rates is not None:
            places[Axis("Alarms (%)", "size")] = 100 * models.alarm_rates
        first = np.searchsorted(held, self._by_angle[:_MOST_NAMED])
        dots = Dots(np.column_stack(list(places.values()))[held], tuple(first.tolist()))
        caption = "Keys at the top are the least like the rest."
        if len(self._drawn) < len(models.keys):
            caption += f" Of {len(models.keys):,} keys, a sample and the most extreme are drawn."
        return Chart("The keys", caption, tuple(places), (dots,))

    def cumulative(self) -> Chart:
        percents = 100 * np.cumsum(self._models.ratios[:, :_MOST_COMPONENTS], axis=1)
        if len(percents) <= len(PALETTE):
            curves = zip(percents, PALETTE, abbreviated(self._models.keys, SHORT), strict=False)
        else:
            levels = np.quantile(percents, [1, 0.5, 0], axis=0)
            curves = zip(levels, (GREY, BLUE, GREY), ("most", "median", "least"), strict=True)
        numbers = np.arange(1.0, percents.shape[1] + 1)
        marks = (Line(np.c_[numbers, own], colour, "beaded", name) for own, colour, name in curves)
        axes = (Axis("Number of components", "count"), Axis("Variance (%)", "size"))
        return Chart("What is kept", "How much each key's components keep.", axes, tuple(marks))

    def components(self, component: int) -> Chart:
        """A heat map of one component, with the keys that are least like the rest at the top."""
        models, keys = self._models, self._by_angle[:_MOST_ROWS]
        values = models.aligned(component)[keys]
        columns = np.sort(np.argsort(-np.sum(values**2, axis=0), kind="stable")[:_MOST_COLUMNS])
        caption = "Its direction in each key, with signs that agree. The largest angle comes first."
        if len(keys) < len(models.keys) or len(columns) < len(models.columns):
            caption += f" These are {len(keys)} keys and their {len(columns)} largest columns."
        names = abbreviated(models.columns, SHORT)
        across = Axis("", ticks=numbered(names[column] for column in columns))
        key_names = abbreviated(models.keys, SHORT)
        up = Axis("", "list", numbered(key_names[key] for key in keys))
        places = np.arange(len(columns) + 0.0), np.arange(len(keys) + 0.0)
        cells = Cells(*places, values[:, columns], "Coefficient", float(abs(values).max()) or 1)
        return Chart(f"PC{component + 1} by key", caption, (across, up), (cells,), "map")

    @cached_property
    def _drawn(self) -> Indices:
        models = self._models
        even = np.linspace(0, len(models.keys) - 1, SAMPLE).round().astype(np.intp)
        rates = np.zeros(0) if models.alarm_rates is None else models.alarm_rates
        return np.unique([*even, *self._by_angle[:_EXTREME], *np.argsort(-rates)[:_EXTREME]])

    @cached_property
    def _held(self) -> Indices:
        n_keys = len(self._models.keys)
        return np.arange(n_keys) if n_keys <= HELD else self._drawn

    def _page(self) -> Page:
        models = self._models
        tiles = [
            (f"{len(models.keys) + len(models.without_model):,}", "keys"),
            (f"{models.n_rows.sum() + sum(models.without_model.values()):,}", "rows"),
            (f"{len(models.columns):,}", "columns"),
            (f"{self.n_components:,}", "components for each key"),
        ]
        overview = [self.cumulative()]
        if models.alarm_rates is not None and np.nansum(models.alarm_rates):
            names, rates = abbreviated(models.keys, SHORT), 100 * models.alarm_rates
            caption = "The keys with the highest rates."
            overview.append(ranking("Alarms", caption, "Alarms (%)", names, rates, _MOST_NAMED))
        parts: list[Sequence[Part]] = [[self.key_map()], [Search()], overview, [self._grid()]]
        maps = [
            self.components(i) for i in range(min(max(models.n_compared, 2), 4, self.n_components))
        ]
        sections = [
            Section("How the keys compare", "", [Strip(own, len(own)) for own in parts]),
            Section(
                "What drives each component", "", [Strip(maps, 1 + (len(models.columns) <= 15))]
            ),
        ]
        method = [
            f"Angles are the largest principal angle of {the_first(models.n_compared)}.",
            "For the page of one key, use eigenspace show --key, or models_[key].report.",
        ]
        wholes = whole_names(models.columns, abbreviated(models.columns, SHORT))
        wholes |= whole_names(models.keys, abbreviated(models.keys, SHORT))
        used = [terms.COMPONENT, _ANGLE]
        return Page(self._title, tiles, self.findings, used, sections, method, self.cloud, wholes)

    def _grid(self) -> Grid:
        shown = self.table.take(self._by_angle[:_MOST_ROWS])
        titles = {"n_rows": "Rows", "angle": "Angle (°)", "alarms_%": "Alarms (%)"}
        head = ["Key", *(titles.get(name, name.replace("_%", " (%)")) for name in shown.columns)]
        body = []
        for name, (n_rows, *values) in zip(name_cells(shown.rows), shown.values, strict=True):
            texts = [f"{n_rows:,.0f}", *("" if np.isnan(v) else f"{v:.1f}" for v in values)]
            body.append(("", [name, *map(Cell, texts)]))
        caption, saved = "The largest angle comes first.", self.table.take(self._held)
        if len(shown.rows) < len(self.table.rows):
            caption += f" These are {len(shown.rows)} of {len(self.table.rows):,} keys, "
            caption += f"and the CSV has {len(saved.rows):,}."
        return Grid("The model of each key", caption, list(map(Cell, head)), body, saved)

    def _named(self, keys: Indices) -> list[str]:
        return list(map(named, abbreviated([self._models.keys[key] for key in keys])))

    def _data(self) -> Iterator[str]:
        models = self._models
        by = f" of {named(models.by)}" if models.by else ""
        sizes = " to ".join(
            dict.fromkeys(f"{n:,}" for n in (models.n_rows.min(), models.n_rows.max()))
        )
        keys = counted(len(models.keys), "key")
        yield f"There is a model for {keys}{by}, each from {sizes} rows."
        if lacking := list(models.without_model):
            names = list(map(named, abbreviated(lacking[:MOST_LISTED])))
            yield f"Too few rows for a model: {listed(names, len(lacking))}."
        if models.n_dropped:
            yield f"Incomplete, and left out: {counted(models.n_dropped, 'row')}."

    def _variance(self) -> Iterator[str]:
        count = self._models.n_compared
        kept = self._models.ratios[:, :count].sum(axis=1)
        first = f"{the_first(count).capitalize()} keep{'s' * (count == 1)}"
        if len(kept) == 1:
            yield f"{first} {percent(kept[0])} of the variance."
            return
        low, high = self._named(np.array([kept.argmin(), kept.argmax()]))
        yield (
            f"{first} from {percent(kept.min())} of the variance, in {low}, to "
            f"{percent(kept.max())}, in {high}."
        )

    def _unlike(self) -> Iterator[str]:
        angles, top = self._models.angles, self._by_angle[:3]
        if len(angles) < 2:
            return
        parts = [
            f"{name} ({angles[i]:.0f}°)" for name, i in zip(self._named(top), top, strict=True)
        ]
        yield f"The median angle is {np.median(angles):.0f}°. The largest: {listed(parts)}."
        yield "Few rows, or components of nearly equal variance, also make an angle large."

    def _alarms(self) -> Iterator[str]:
        rates, level = self._models.alarm_rates, self._models.level
        if rates is None or np.isnan(rates).all():
            return
        yield (
            f"In the median key, {percent(float(np.nanmedian(rates)))} of the rows are over a "
            f"{level * 100:g}% limit of its own model. New Gaussian rows would have about "
            f"{percent(1 - level**2)}."
        )
        top = np.argsort(-rates, kind="stable")[:3]
        if len(top := top[rates[top] > 0]):
            parts = [
                f"{n} ({percent(rates[i])})" for n, i in zip(self._named(top), top, strict=True)
            ]
            yield f"The highest rates: {listed(parts)}."
