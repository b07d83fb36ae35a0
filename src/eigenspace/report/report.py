"""`Report`: the findings, the tables and the HTML page of an analysis."""

import html
import os
from functools import cached_property
from pathlib import Path

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.tables import Tables
from eigenspace.io.atomic import atomic_write
from eigenspace.io.formats import require_no_input
from eigenspace.io.paths import as_path, file_name
from eigenspace.report.cloud import cloud_of
from eigenspace.report.findings import Finding, findings
from eigenspace.report.marks import Cloud


class Report:
    """An analysis of a model and its data. A notebook shows the page, and `print` the findings.

    Attributes
    ----------
    findings : sentences, each with a `topic` and a `text`
    tables : the tables for interpretation, as attributes. `tables.names` lists them.
    n_components : how many components it explains
    html : the whole page
    """

    def __init__(self, analysis: Analysis, title: str | None = None):
        self.analysis, self.tables, self._title = analysis, Tables(analysis), title

    @property
    def n_components(self) -> int:
        return self.analysis.kept

    @cached_property
    def findings(self) -> list[Finding]:
        return findings(self.analysis, self.tables)

    @cached_property
    def cloud(self) -> Cloud:
        return cloud_of(self.analysis, self.tables)

    @cached_property
    def html(self) -> str:
        from eigenspace.report.page import render

        title = self._title or self._default_title()
        return render(title, self.analysis, self.tables, self.findings, self.cloud)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the HTML page atomically."""
        check_page_name(target := as_path(path))
        require_no_input(target, self._paths)
        page = self.html.encode()
        with atomic_write(path) as file:
            file.write(page)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.findings if self.analysis.has_rows else [self.tables]))

    def _repr_html_(self) -> str | None:
        """Uses an iframe, to isolate the page from the notebook's styles and scripts."""
        if not self.analysis.has_rows:
            return None
        return (
            '<div><iframe title="PCA report" sandbox="allow-scripts" width="100%" height="800" '
            f'style="border:0" srcdoc="{html.escape(self.html)}"></iframe></div>'
        )

    @property
    def _paths(self) -> list[Path]:
        return list(self.analysis.rows.source.paths)

    def _default_title(self) -> str:
        """Includes the name of the input file, but not its folder."""
        kind = "Principal components" if self.analysis.is_linear else "Kernel principal components"
        paths = self._paths
        if len(paths) > 1:
            return f"{kind} of {len(paths):,} files"
        return f"{kind} of {file_name(paths[0])}" if paths and paths[0].is_file() else kind


def check_page_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(
            f"A report is a web page, and {path} is not named like one. Name it .html."
        )
