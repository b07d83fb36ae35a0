"""`Report`: the findings, the tables and the HTML page of an analysis."""

from functools import cached_property

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.names import whole_names
from eigenspace.analysis.tables import Tables
from eigenspace.report import sections, terms
from eigenspace.report.cloud import cloud_of
from eigenspace.report.document import Document
from eigenspace.report.findings import findings
from eigenspace.report.marks import SHORT, Cloud
from eigenspace.report.masking import masking_of
from eigenspace.report.page import Page
from eigenspace.report.words import Finding
from eigenspace.robust.masking import Masking


class Report(Document):
    """An analysis of a model and its data. A notebook shows the page, and `print` the findings.

    Attributes
    ----------
    findings : sentences, each with a `topic` and a `text`
    tables : the tables for interpretation, as attributes. `tables.names` lists them.
    n_components : how many components it explains
    html : the whole page
    """

    def __init__(self, analysis: Analysis, title: str | None = None):
        qualities = {
            "kernel": not analysis.is_linear,
            "robust": analysis.is_robust,
            "sparse": analysis.is_sparse,
            "rotated": analysis.factors and not analysis.is_sparse,
        }
        kind = " ".join([*filter(qualities.get, qualities), "principal components"]).capitalize()
        super().__init__(kind, analysis.rows.source.paths if analysis.has_rows else (), title)
        self.analysis, self.tables = analysis, Tables(analysis)

    @property
    def n_components(self) -> int:
        return self.analysis.kept

    @cached_property
    def findings(self) -> list[Finding]:
        return findings(self.analysis, self.tables, self._masking)

    @cached_property
    def cloud(self) -> Cloud:
        return cloud_of(self.analysis, self.tables)

    def __repr__(self) -> str:
        return super().__repr__() if self.analysis.has_rows else repr(self.tables)

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self.analysis.has_rows else None

    @cached_property
    def _masking(self) -> Masking | None:
        return masking_of(self.analysis)

    def _page(self) -> Page:
        analysis = self.analysis
        used = [
            terms.COMPONENTS[analysis.model.prefix]
            if analysis.is_linear
            else terms.KERNEL_COMPONENT
        ]
        used += [terms.R] * any("(r = " in finding.marked for finding in self.findings)
        return Page(
            self._title,
            list(sections.tiles(analysis, self._masking)),
            self.findings,
            used,
            list(sections.sections(analysis, self.tables, self._masking)),
            list(sections.method(analysis)),
            self.cloud,
            whole_names(analysis.column_names, analysis.short_names(), analysis.short_names(SHORT)),
        )
