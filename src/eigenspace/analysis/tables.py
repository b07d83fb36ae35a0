"""The tables for interpretation, each labelled by row and column."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from eigenspace.analysis import columns
from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.row_statistics import LENGTH, T2, Picked
from eigenspace.analysis.supplements import Supplement, as_text
from eigenspace.analysis.table import Table
from eigenspace.backend.arrays import Floats
from eigenspace.io.paths import as_path
from eigenspace.io.writing import write_table
from eigenspace.models.factors import FactorModel
from eigenspace.models.linear import LinearModel
from eigenspace.parameters import invalid, parameter

MOST_ROTATED = 30  # components
ROW_TITLES = {
    "scores": "Scores of the rows",
    "row_cos2": "cos² of the rows",
    "row_contributions": "Contributions of the rows, in %",
    "distances": "T² and SPE of the rows",
}
_OF_LINEAR = ("rules", "coefficients", "loadings", "correlations", "cos2", "contributions")
_OF_FACTORS = ("loadings", "pattern", "structure", "component_correlations")
_OF_CATEGORIES = ("categories", "v_tests", "eta2")
NAMES = (
    *("variance", *_OF_LINEAR, "varimax", *_OF_FACTORS[1:]),
    *("supplementary", *_OF_CATEGORIES, "outliers", *ROW_TITLES),
)


class Tables:
    """Each table is an attribute. `names` lists those available for this model and data."""

    def __init__(self, analysis: Analysis):
        self._analysis = analysis

    @property
    def names(self) -> list[str]:
        analysis, names = self._analysis, ["variance"]
        if analysis.factors:
            names += _OF_FACTORS
            names += ["rules", "correlations"] * (not analysis.is_sparse)
        elif analysis.is_linear:
            names += _OF_LINEAR
            names += ["varimax"] * (2 <= analysis.kept <= MOST_ROTATED)
        if analysis.has_rows:
            names += ["correlations"] * self._correlates_columns
            names += ["supplementary"] * bool(self.numeric_labels)
            names += _OF_CATEGORIES * bool(self.category_labels)
            names += ["outliers", *ROW_TITLES] if analysis.is_linear else ["scores"]
        return [name for name in names if not (analysis.factors and name == "row_cos2")]

    def write(self, name: str, file: str | os.PathLike[str] | None) -> None:
        """Write a table as CSV, Parquet or .npy, or to stdout. Per-row tables are streamed."""
        if name not in NAMES:
            raise invalid("name", name, f"one of {', '.join(NAMES)}")
        path = None if file is None else as_path(file)
        if name in ROW_TITLES:
            results = ((names.to_frame(), values) for names, values in self._row_parts(name))
            write_table(path, self._row_columns(name), results)
        else:
            table: Table = getattr(self, name)
            names = pl.Series(table.row_title, table.rows, pl.String)
            write_table(path, table.columns, [(names.to_frame(), table.values)])

    def __repr__(self) -> str:
        return f"Tables({', '.join(self.names)})"

    @cached_property
    def variance(self) -> Table:
        analysis, values = self._analysis, self._analysis.values
        percents = 100 * values / (analysis.total or np.nan)
        found = {"variance": values, "share_%": percents, "cumulative_%": np.cumsum(percents)}
        if analysis.is_principal:
            ratio = "information_ratio" + "_at_least" * analysis.is_information_bounded
            found |= {ratio: analysis.information[0], "reconstruction_error": analysis.errors}
        tied = [i for run in analysis.ties for i in run]
        found["near_tie"] = np.isin(np.arange(len(values)), tied).astype(np.float64)
        names, cells = analysis.component_names(len(values)), np.column_stack(list(found.values()))
        return Table("Variance of the components", "component", names, list(found), cells)

    @cached_property
    def rules(self) -> Table:
        advice = (self._analysis.principal or self._analysis).advice
        opinions, best = advice.opinions, advice.recommended
        cells = np.array([[o.n_components, o.at_least, o is best] for o in opinions], np.float64)
        titles = ["n_components", "at_least", "recommended"]
        return Table("How many to keep", "rule", [o.rule for o in opinions], titles, cells)

    @cached_property
    def coefficients(self) -> Table:
        directions = self._principal_model("coefficients").components[: self._width].T
        return self._of_columns("Coefficients of the unit directions", directions)

    @cached_property
    def loadings(self) -> Table:
        return self._of_columns("Loadings", self._analysis.loadings)

    @cached_property
    def pattern(self) -> Table:
        return self._of_columns("Pattern matrix", self._factors("pattern").loadings)

    @cached_property
    def structure(self) -> Table:
        return self._of_columns("Structure matrix", self._factors("structure").structure)

    @cached_property
    def component_correlations(self) -> Table:
        values = self._factors("component_correlations").correlations
        names = self._analysis.component_names(len(values))
        return Table("Correlations of the components", "component", names, names, values)

    @cached_property
    def correlations(self) -> Table:
        analysis = self._analysis
        if self._correlates_columns:
            values = analysis.row_statistics.column_correlations.result()
        elif analysis.factors and not analysis.is_sparse:
            values = columns.correlations(analysis.linear) @ analysis.factors.unit_mixing
        else:
            model = self._principal_model("correlations")
            values = columns.correlations(model.truncated(self._width))
        word = "Correlations" if analysis.is_centered else "Cosines"
        return self._of_columns(f"{word} of the columns with the components", values)

    @cached_property
    def cos2(self) -> Table:
        return self._of_columns("cos² of the columns", self.correlations.values**2)

    @cached_property
    def contributions(self) -> Table:
        percents = 100 * self.coefficients.values**2
        return self._of_columns("Contributions of the columns, in %", percents)

    @cached_property
    def varimax(self) -> Table:
        self._principal_model("varimax")
        model = self._analysis.explained
        if model.n_components > MOST_ROTATED:
            raise ValueError(
                f"Varimax turns at most {MOST_ROTATED} components, and there are "
                f"{model.n_components:,}. Ask for fewer with {parameter('n_components')}."
            )
        names = [f"RC{number + 1}" for number in range(model.n_components)]
        rotated = columns.varimax(model.loadings)
        return Table("Varimax loadings", "column", self._analysis.column_names, names, rotated)

    @cached_property
    def supplementary(self) -> Table:
        labels = self.numeric_labels
        values = [label.correlations[None, :] for label in labels]
        title = "Correlations of the supplementary columns"
        return self._of_labels(title, "column", [label.name for label in labels], values)

    @cached_property
    def categories(self) -> Table:
        means = [label.means for label in self.category_labels]
        return self._of_categories("Mean scores of the categories", means)

    @cached_property
    def v_tests(self) -> Table:
        tests = [label.v_tests for label in self.category_labels]
        return self._of_categories("v-tests of the categories", tests)

    @cached_property
    def eta2(self) -> Table:
        labels = self.category_labels
        values = [label.explained[None, :] for label in labels]
        title = "η², the fraction of the variance that lies between the categories"
        return self._of_labels(title, "column", [label.name for label in labels], values)

    @cached_property
    def outliers(self) -> Table:
        count = min(self._analysis.unusual.n_beyond, len(self.farthest.rows))
        return replace(self.farthest.take(range(count)), title="The rows farthest beyond a limit")

    @cached_property
    def farthest(self) -> Table:
        """`outliers`, followed by rows within the limits if there are only a few."""
        unusual = self._analysis.unusual
        rows = unusual.rows
        cells = np.column_stack([rows.measures[:, T2:], unusual.excess(rows.measures)])
        titles = ["t2", "spe", "t2_over_limit", "spe_over_limit"]
        names = self._names_of(rows.numbers, rows.labels).to_list()
        return Table("The rows farthest out", "row", names, titles, cells)

    @cached_property
    def scores(self) -> Table:
        return self._of_rows("scores")

    @cached_property
    def row_cos2(self) -> Table:
        return self._of_rows("row_cos2")

    @cached_property
    def row_contributions(self) -> Table:
        return self._of_rows("row_contributions")

    @cached_property
    def distances(self) -> Table:
        return self._of_rows("distances")

    def _row_columns(self, name: str) -> list[str]:
        return (
            ["t2", "spe"]
            if name == "distances"
            else self._analysis.component_names(self._analysis.shown)
        )

    def _row_parts(self, name: str) -> Iterator[tuple[pl.Series, Floats]]:
        """Yield a table of `ROW_TITLES` batch by batch, in a separate pass over the rows."""
        analysis = self._analysis
        if name != "scores":
            analysis.require_linear()
        if name == "row_cos2":
            self._principal_model(name)
        for block, labels, measures in analysis.measurer.batches(analysis.rows):
            values = measures[:, T2:] if name == "distances" else measures[:, :LENGTH]
            if name == "row_cos2":
                lengths = measures[:, [LENGTH]]
                values = values**2 / np.where(lengths > 0, lengths, np.nan)
            elif name == "row_contributions":
                weights = 1 if block.weights is None else block.weights[:, None]
                squares = analysis.row_statistics.squares
                values = 100 * weights * values**2 / np.where(squares > 0, squares, np.nan)
            yield self._names_of(block.start + np.arange(len(values)), labels), values

    def row_names(self, rows: Picked) -> list[str]:
        """Display names. A purely numeric name is prefixed with the name of its column."""
        names = self._names_of(rows.numbers, rows.labels)
        return [f"{self.naming} {name}" if name.isdecimal() else name for name in names]

    @cached_property
    def naming(self) -> str | None:
        """The label that names the rows: an id, or else text that seldom repeats."""
        rows, row_statistics = self._analysis.rows, self._analysis.row_statistics
        labels = row_statistics.drawn.labels
        distinct = (
            name
            for name, label in row_statistics.supplements.items()
            if not label.is_numeric and label.texts(labels[name]).n_unique() > 0.8 * len(labels)
        )
        return (
            rows.naming
            or next(distinct, None)
            or next(filter(rows.identifies, labels.columns), None)
        )

    @cached_property
    def numeric_labels(self) -> list[Supplement]:
        labels = self._analysis.row_statistics.supplements.values()
        return [label for label in labels if label.is_numeric and not label.is_empty]

    @cached_property
    def category_labels(self) -> list[Supplement]:
        """The labels with at least two categories and, on average, at least two rows in each."""
        row_statistics = self._analysis.row_statistics
        return [
            label
            for label in row_statistics.supplements.values()
            if label.is_categorical and 1 < len(label.weights) <= row_statistics.n_rows / 2
        ]

    @property
    def _width(self) -> int:
        return max(self._analysis.kept, self._analysis.shown)

    @property
    def _correlates_columns(self) -> bool:
        """Whether the correlations come from the rows, as the model does not imply them."""
        analysis = self._analysis
        if analysis.principal or (analysis.is_sparse and not analysis.has_rows):
            return False
        return analysis.row_statistics.column_correlations.has_rows

    def _principal_model(self, name: str) -> LinearModel:
        if self._analysis.factors:
            raise ValueError(f"This model has no table {name}. It has {', '.join(self.names)}.")
        return self._analysis.linear

    def _factors(self, name: str) -> FactorModel:
        if self._analysis.factors is None:
            raise ValueError(f"The table {name} needs a rotated or a sparse model.")
        return self._analysis.factors

    def _names_of(self, numbers: np.ndarray, labels: pl.DataFrame) -> pl.Series:
        naming, counted = self.naming, self._analysis.rows.positions(numbers)
        if naming is None:
            return counted.alias("row")
        names = as_text(labels[naming])
        return names.zip_with(names.is_not_null(), counted).alias("row")

    def _of_columns(self, title: str, values: Floats) -> Table:
        names = self._analysis.component_names(values.shape[1])
        return Table(title, "column", self._analysis.column_names, names, values)

    def _of_labels(self, title: str, what: str, rows: Sequence[str], parts: list[Floats]) -> Table:
        shown = self._analysis.shown
        values = np.vstack([np.zeros((0, shown)), *parts])
        return Table(title, what, rows, self._analysis.component_names(shown), values)

    def _of_categories(self, title: str, parts: list[Floats]) -> Table:
        labels = self.category_labels
        orders = [label.commonest(len(label.weights)) for label in labels]
        rows = [
            f"{label.name}={name}"
            for label, order in zip(labels, orders, strict=True)
            for name in np.array(label.categories, dtype=object)[order]
        ]
        return self._of_labels(
            title, "category", rows, [p[o] for p, o in zip(parts, orders, strict=True)]
        )

    def _of_rows(self, name: str) -> Table:
        names, values = zip(*self._row_parts(name), strict=True)
        rows = pl.concat(names).to_list()
        return Table(ROW_TITLES[name], "row", rows, self._row_columns(name), np.concatenate(values))
