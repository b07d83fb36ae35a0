"""`Document`: what every kind of report can do with its page."""

import html
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from eigenspace.io.atomic import atomic_write
from eigenspace.io.formats import require_no_input
from eigenspace.io.paths import as_path, file_name
from eigenspace.report.marks import Cloud
from eigenspace.report.packing import packed_library
from eigenspace.report.page import Page
from eigenspace.report.words import Finding


class Document(ABC):
    """A notebook shows the page, and `print` the findings."""

    def __init__(self, kind: str, paths: Sequence[Path], title: str | None):
        """The default title is `kind` with the name of the input file, but not its folder."""
        self._paths = list(paths)
        if len(paths) > 1:
            kind += f" of {len(paths):,} files"
        elif paths and paths[0].is_file():
            kind += f" of {file_name(paths[0])}"
        self._title = title or kind

    @property
    @abstractmethod
    def findings(self) -> list[Finding]: ...

    @property
    @abstractmethod
    def cloud(self) -> Cloud: ...

    @abstractmethod
    def _page(self) -> Page: ...

    @cached_property
    def html(self) -> str:
        with ThreadPoolExecutor(1) as pool:
            library = pool.submit(packed_library)  # zlib leaves the interpreter to the analysis
            return self._page().render(*library.result())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the HTML page atomically."""
        check_page_name(target := as_path(path))
        require_no_input(target, self._paths)
        page = self.html.encode()
        with atomic_write(path) as file:
            file.write(page)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.findings))

    def _repr_html_(self) -> str | None:
        """Uses an iframe, to isolate the page from the notebook's styles and scripts."""
        return (
            '<div><iframe title="PCA report" sandbox="allow-scripts allow-downloads" width="100%" '
            f'height="800" style="border:0" srcdoc="{html.escape(self.html)}"></iframe></div>'
        )


def check_page_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(
            f"A report is a web page, and {path} is not named like one. Name it .html."
        )
