"""The options of `fit` and `show` that explain a model: the report and the tables."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import BadParameter, Option

from eigenspace.cli.console import progress
from eigenspace.cli.options import Location, location

if TYPE_CHECKING:
    from eigenspace.io.files import Files
    from eigenspace.models.base import Model
    from eigenspace.pca.spectrum import Spectrum


def _option(name: str, metavar: str, text: str) -> Any:
    return Option(
        name,
        metavar=metavar,
        parser=None if metavar == "NAME" else location,
        help=text,
        rich_help_panel="Explanation",
    )


Page = Annotated[
    Location | None,
    _option("--report", "FILE", "Write a page of findings and plots to this .html file."),
]
Folder = Annotated[
    Location | None, _option("--tables", "FOLDER", "Write every table as CSV to this new folder.")
]
Name = Annotated[
    str | None,
    _option("--table", "NAME", "Print one table as CSV, such as correlations, cos2 or varimax."),
]
Maps = Annotated[
    Location | None, _option("--maps", "FILE", "Write the components of a field to this .nc file.")
]


class Explanation(NamedTuple):
    page: Path | None
    folder: Path | None
    table: str | None

    @property
    def is_wanted(self) -> bool:
        return any(part is not None for part in self)

    def check_names(self, as_json: bool) -> None:
        """Validate the table and page names before any work is done."""
        if self.table is not None:
            from eigenspace.analysis.tables import NAMES

            if as_json:
                raise BadParameter("it does not go with --json.", param_hint="--table")
            if self.table not in NAMES:
                raise BadParameter(f"choose among {', '.join(NAMES)}.", param_hint="--table")
        if self.page is not None:
            from eigenspace.report.document import check_page_name

            check_page_name(self.page)

    def check_outputs(self, inputs: Sequence[Path], *others: Path | None) -> None:
        from eigenspace.cli.outputs import check_outputs

        check_outputs(inputs, *others, self.page)
        if (folder := self.folder) is not None:
            check_outputs(inputs, *others, self.page, folder, folders=True)
            inside = (
                p for p in (*others, self.page) if p and p.resolve().parent == folder.resolve()
            )
            if folder.exists() and (not folder.is_dir() or any(folder.iterdir()) or any(inside)):
                raise ValueError(f"--tables needs {folder} to itself. Name a new or empty folder.")

    def give(
        self,
        model: "Model",
        source: "Files | None",
        missing: str,
        *,
        is_chosen: bool,
        spectrum: "Spectrum | None" = None,
    ) -> None:
        """Write the report and tables. `is_chosen`: the user set the number of components."""
        from eigenspace.analysis.analysis import Analysis
        from eigenspace.analysis.rows import Rows
        from eigenspace.io.atomic import atomic_folder
        from eigenspace.report.report import Report

        rows = Rows.of(source, missing) if source else None
        report = Report(Analysis(model, rows, model.n_components if is_chosen else None, spectrum))
        with progress(source, "Explaining", shown=not self.table) if source else nullcontext():
            if self.page is not None:
                report.save(self.page)
            if self.folder is not None:
                with atomic_folder(self.folder) as draft:
                    for name in report.tables.names:
                        report.tables.write(name, draft / f"{name}.csv")
        if self.table is not None:
            report.tables.write(self.table, None)
