"""The figure of a component's loadings, in the form that suits the columns."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.names import plain
from eigenspace.backend.arrays import Floats
from eigenspace.report.charts import component_title
from eigenspace.report.curves import Abscissa, abscissa, extremes, thinned
from eigenspace.report.fields import field_map
from eigenspace.report.genome import Genome
from eigenspace.report.marks import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALETTE,
    SHORT,
    Axis,
    Bars,
    Chart,
    Line,
    numbered,
)

_MOST_BARS = 15
_GENES = 10  # on each side
_LOADING = Axis("Loading", "signed")


class Loadings:
    """A map for a field, a line along the genome, a curve for spectra, and otherwise bars."""

    def __init__(self, analysis: Analysis):
        self._analysis = analysis

    @cached_property
    def genome(self) -> Genome | None:
        loci = self._analysis.rows.source.loci if self._analysis.has_rows else None
        return None if loci is None else Genome.of(loci)

    @cached_property
    def along(self) -> Abscissa | None:
        return None if self._analysis.grid or self.genome else abscissa(self._analysis.linear)

    @property
    def are_bars(self) -> bool:
        return not (self._analysis.grid or self.genome or self.along)

    def chart(self, component: int) -> Chart:
        title, values = component_title(self._analysis, component), self._values(component)
        if grid := self._analysis.grid:
            return field_map(grid, values, title, "Loading", signed=True)
        if self.genome:
            return self._along_genome(self.genome, title, values)
        return (
            self.curves([component])
            if self.along
            else self._bars(title, values, self._intervals(component))
        )

    def curves(self, components: Sequence[int]) -> Chart:
        along = self.along
        assert along
        titles = [component_title(self._analysis, component) for component in components]
        marks = tuple(
            Line(
                thinned(along.places, self._values(component)[along.columns]),
                PALETTE[component % len(PALETTE)],
                legend=title * (len(titles) > 1),
            )
            for component, title in zip(components, titles, strict=True)
        )
        ends = self._intervals(components[0]) if len(components) == 1 else None
        bounds = () if ends is None else ends[along.columns].T
        marks += tuple(Line(thinned(along.places, bound), GREY, "hair") for bound in bounds)
        caption = "Grey lines are the 95% bootstrap interval." * (ends is not None)
        axes = (Axis(plain(along.title)), _LOADING)
        return Chart(titles[0] if len(titles) == 1 else "Loadings", caption, axes, marks)

    def mean(self) -> Chart | None:
        """Of a field or of curves."""
        standardizer = self._analysis.linear.standardizer
        if not standardizer.centered:
            return None
        if grid := self._analysis.grid:
            legend = plain(grid.attrs.get("units") or "Value", SHORT)
            return field_map(grid, standardizer.mean, "The mean field", legend, signed=False)
        if (along := self.along) is None:
            return None
        mean = standardizer.mean[along.columns]
        reach = 2 * (standardizer.scale * np.sqrt(standardizer.variances))[along.columns]
        marks = (
            Line(thinned(along.places, mean + reach), GREY, "hair", "± 2 standard deviations"),
            Line(thinned(along.places, mean - reach), GREY, "hair"),
            Line(thinned(along.places, mean), INK, legend="mean"),
        )
        return Chart("The mean curve", "", (Axis(plain(along.title)), Axis("Value")), marks)

    def _values(self, component: int) -> Floats:
        analysis = self._analysis
        if component < analysis.loadings.shape[1]:
            return analysis.loadings[:, component]
        return analysis.linear.truncated(component + 1).loadings[:, -1]

    def _intervals(self, component: int) -> Floats | None:
        """d × 2: the ends of each loading's interval."""
        found = self._analysis.intervals if component < self._analysis.shown else None
        return None if found is None else np.stack(found.loadings, axis=2)[:, component]

    def _bars(self, title: str, values: Floats, intervals: Floats | None) -> Chart:
        analysis, order = self._analysis, np.argsort(-values, kind="stable")
        shown = order[np.sort(np.argsort(-abs(values[order]), kind="stable")[:_MOST_BARS])]
        caption = f"The {len(shown)} largest of {len(values):,}." * (len(shown) < len(values))
        if analysis.has_rows and analysis.rows.are_cells and len(values) > 2 * _GENES:
            shown = np.append(order[:_GENES], order[-_GENES:])
            caption = f"The {_GENES} highest and lowest of {len(values):,} genes."
        if analysis.is_sparse and values.any():
            shown = shown[values[shown] != 0]
            caption = f"{np.count_nonzero(values):,} of {len(values):,} are not zero."
        sizes, places = values[shown], np.arange(len(shown), dtype=np.float64)
        ends = None if intervals is None else intervals[shown]
        caption += " Lines are 95% bootstrap intervals." * (ends is not None)
        marks = tuple(
            Bars(places[side], sizes[side], colour, "", True, None if ends is None else ends[side])
            for side, colour in ((sizes >= 0, BLUE), (sizes < 0, ORANGE))
        )
        names = analysis.short_names(SHORT)
        ticks = numbered(names[column] for column in shown)
        return Chart(title, caption, (_LOADING, Axis("", "list", ticks)), marks)

    def _along_genome(self, genome: Genome, title: str, values: Floats) -> Chart:
        names, values = self._analysis.short_names(SHORT), values[genome.columns]
        picks, marks = extremes(values, 1000), []
        for parity, colour in enumerate((BLUE, GREY)):
            own = picks[genome.chromosomes[picks] % 2 == parity]
            breaks = np.flatnonzero(np.diff(genome.chromosomes[own])) + 1
            at = np.insert(np.column_stack([genome.places[own], values[own]]), breaks, np.nan, 0)
            texts = np.array([f"{names[genome.columns[i]]}, {genome.locus(i)}" for i in own])
            if len(own):
                marks.append(Line(at, colour, "hair", names=tuple(np.insert(texts, breaks, ""))))
        caption = "The highest and lowest variants of each stretch." * (len(picks) < len(values))
        axes = (Axis("Chromosome", ticks=genome.ticks), _LOADING)
        return Chart(title, caption, axes, tuple(marks), "wide")
