"""The report of `eigenspace monitor`: T² and SPE over time."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from eigenspace.analysis.history import MOST_KEPT, OWN_COLUMNS, History
from eigenspace.analysis.judgement import NUMBERS, VERDICTS
from eigenspace.analysis.monitoring import Statistic
from eigenspace.analysis.names import abbreviated, plain, whole_names
from eigenspace.analysis.supplements import as_text
from eigenspace.analysis.table import Table
from eigenspace.analysis.times import dates_of
from eigenspace.backend.arrays import Floats
from eigenspace.report import terms
from eigenspace.report.charts import ranking
from eigenspace.report.cloud import label_texts
from eigenspace.report.document import Document
from eigenspace.report.grids import Cell, Grid, sized
from eigenspace.report.marks import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALETTE,
    SHORT,
    Axis,
    Chart,
    Cloud,
    Colouring,
    Dots,
    Group,
    Line,
)
from eigenspace.report.page import Page, Search, Section, Strip
from eigenspace.report.words import Finding, counted, joined, listed, named, percent

_TITLES = {"t2": "T²", "spe": "SPE"}
_STYLES = {"normal": (BLUE, 0), "warning": (PALETTE[1], 3), "alarm": (ORANGE, 1)}
_LOG_SCALE_RATIO = 10
_MOST_BARS, _MOST_ALARMS = 10, 100


class MonitorReport(Document):
    """The verdicts of a `History`. `method` are sentences on how they were reached."""

    def __init__(self, history: History, paths: Sequence[Path] = (), method: Sequence[str] = ()):
        super().__init__("Monitoring", paths, None)
        self._history, self._method, self._table = history, method, history.kept()
        self._labels = [cells for cells in self._table if cells.name not in OWN_COLUMNS]
        self._counts = dict(zip(VERDICTS, history.counts.tolist(), strict=True))
        self._columns = history.columns

    @cached_property
    def findings(self) -> list[Finding]:
        return joined({"Alarms": self._alarms(), "Suspects": self._suspects()})

    @cached_property
    def cloud(self) -> Cloud:
        table, n_rows = self._table, self._history.n_rows
        groups = tuple(
            Group(name, *_STYLES.get(name, (GREY, 2)), rows)
            for name in VERDICTS
            if len(rows := np.flatnonzero(table["verdict"] == name))
        )
        scope = f"The search covers all {n_rows:,} rows."
        if len(table) < n_rows:
            scope = f"The search covers the {len(table):,} rows that are drawn, of {n_rows:,}."
        return Cloud(
            tuple(f"row {row}" for row in table["row"]),
            (Colouring("verdict", groups),),
            np.arange(len(table)),
            label_texts([*self._labels[:6], table["verdict"], table["suspects"]]),
            tuple((name, table[name].to_numpy()) for name in NUMBERS),
            scope,
        )

    def chart(self, statistic: Statistic) -> Chart:
        """Keys have limits of their own, so their values are drawn as multiples of those."""
        (across, places), title = self._across(), _TITLES[statistic]
        values, limits = self._table[[statistic, f"{statistic}_limit"]].to_numpy().T
        if self._history.by:
            limits = np.where(limits > 0, limits, np.nan)
            values, limits, title = values / limits, limits / limits, f"{title} / limit"
        highest = np.max(
            np.append(values, limits), where=np.isfinite([*values, *limits]), initial=0
        )
        caption = "Infinite values are drawn at the top." * bool(np.isinf(values).any())
        is_log = highest > _LOG_SCALE_RATIO * np.nanmax(limits, initial=0) > 0
        values = np.minimum(values, 1.2 * highest)
        order = np.argsort(places, kind="stable")
        limit = np.column_stack([places, limits])[order[~np.isnan(limits[order])]]
        marks = (Dots(np.column_stack([places, values])), Line(limit, INK, "dashed", "limit"))
        up = Axis(f"{title}, log scale", "log") if is_log else Axis(title, "size")
        return Chart(f"{_TITLES[statistic]} over time", caption, (across, up), marks, "wide")

    def _page(self) -> Page:
        history, n_alarms = self._history, self._counts["alarm"]
        tiles = [(f"{history.n_rows:,}", "rows"), (f"{n_alarms:,}", "alarms")]
        tiles.append((percent(n_alarms / history.n_rows), "of the rows"))
        lead = (
            f"As there are over {MOST_KEPT:,} rows, the plots draw those with the highest T² and "
            f"SPE in each stretch of {history.stretch:,}. The counts rest on all rows."
        ) * (history.stretch > 1)
        strips = [Strip([part]) for part in (self.chart("t2"), self.chart("spe"), Search())]
        sections = [Section("Over time", lead, strips, [terms.T2, terms.SPE])]
        shorts = abbreviated(self._columns, SHORT)
        if n_alarms:
            caption = "How often each column contributes most to an alarm."
            sizes = history.alarms_by_suspect
            bars = [ranking("Suspects", caption, "Alarms", shorts, sizes, _MOST_BARS)]
            if keys := history.alarms_by_key:
                names, sizes = abbreviated(list(keys), SHORT), np.array(list(keys.values()))
                caption = "The keys with the most alarms."
                bars.append(ranking("Keys", caption, "Alarms", names, sizes, _MOST_BARS))
            sections.append(Section("The alarms", "", [Strip(bars, 2), Strip([self._grid()])]))
        wholes = whole_names(self._columns, shorts, abbreviated(self._columns))
        used = [terms.COMPONENT]
        return Page(
            self._title, tiles, self.findings, used, sections, self._method, self.cloud, wholes
        )

    def _across(self) -> tuple[Axis, Floats]:
        """A label of dates if it tells most rows of a key apart, or else the rows' positions."""
        n_keys = max((c.n_unique() for c in self._labels if c.name == self._history.by), default=1)
        for cells in self._labels:
            days = dates_of(cells)
            is_whole = days is not None and not np.isnan(days).any()
            if days is not None and is_whole and n_keys * len(np.unique(days)) > 0.8 * len(days):
                return Axis(plain(cells.name), "date"), days
        return Axis("Row", "count"), self._table["row"].to_numpy().astype(np.float64)

    def _alarms(self) -> Iterator[str]:
        history, n_alarms = self._history, self._counts["alarm"]
        rows = counted(history.n_rows, "row")
        yield f"Of {rows}, {n_alarms:,} raised an alarm ({percent(n_alarms / history.n_rows)})."
        if n_alarms:
            first, last = (named(f"row {row}") for row in (history.first_alarm, history.last_alarm))
            yield f"The first is {first}" + f", and the last {last}" * (n_alarms > 1) + "."
        others = {
            name: n for name, n in self._counts.items() if n and name not in ("normal", "alarm")
        }
        if others:
            yield f"Other verdicts: {listed([f'{name} ({n:,})' for name, n in others.items()])}."
        if keys := history.alarms_by_key.most_common(3):
            names = abbreviated([key for key, _ in keys])
            worst = [f"{named(name)} ({n:,})" for name, (_, n) in zip(names, keys, strict=True)]
            yield f"Most are of {listed(worst)}."

    def _suspects(self) -> Iterator[str]:
        counts, names = self._history.alarms_by_suspect, abbreviated(self._columns)
        top = [column for column in np.argsort(-counts, kind="stable")[:3] if counts[column]]
        if top:
            parts = [f"{named(names[column])} in {counts[column]:,}" for column in top]
            yield f"The column that contributes most to an alarm is {listed(parts)} of them."
            yield "That suggests a cause, but does not prove it."

    def _grid(self) -> Grid:
        alarms, n_alarms = (
            self._table.filter(self._table["verdict"] == "alarm"),
            self._counts["alarm"],
        )
        names = as_text(alarms["row"]).to_list()
        table = Table("Alarms", "row", names, NUMBERS, alarms[NUMBERS].to_numpy())
        body = []
        for name, values, suspects in zip(
            names[:_MOST_ALARMS], table.values, alarms["suspects"].fill_null(""), strict=False
        ):
            pairs = values.reshape(2, 2)
            sizes = [Cell(sized(value), "beyond" * bool(value > limit)) for value, limit in pairs]
            body.append(("", [Cell(name), *sizes, Cell(plain(suspects, 400), "words")]))
        caption = ""
        if len(body) < n_alarms:
            which = "all" if len(names) == n_alarms else f"the {len(names):,} that are drawn, of"
            caption = f"These are the first {len(body)}. The CSV has {which} {n_alarms:,}."
        head = [Cell("Row"), Cell("T²"), Cell("SPE"), Cell("Suspects", "words")]
        return Grid("Rows with an alarm", caption, head, body, table)
