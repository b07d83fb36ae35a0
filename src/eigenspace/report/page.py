"""`Page`: the parts of a report, rendered as one self-contained HTML file."""

import base64
import hashlib
import io
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NamedTuple

from eigenspace import __version__
from eigenspace.analysis.names import plain
from eigenspace.report.grids import Grid
from eigenspace.report.marks import Chart, Cloud, Gallery, Thumbnail
from eigenspace.report.packing import Packer
from eigenspace.report.terms import Term
from eigenspace.report.words import NAME, Finding

_LARGEST_PNG = 64 * 64 * 3  # values
_SCRIPTS = ("start", "traces", "layout", "labels", "saving", "tables", "rows", "figures")


class Search(NamedTuple):
    """The search box, and the list of the rows that are found or selected."""

    terms: Sequence[Term] = ()  # in that list


Part = Chart | Gallery | Grid | Search


class Strip(NamedTuple):
    """Parts laid out side by side. Several grids are shown as tabs instead."""

    parts: Sequence[Part]
    across: int = 1


class Section(NamedTuple):
    title: str
    lead: str
    strips: Sequence[Strip]
    terms: Sequence[Term] = ()


class Page(NamedTuple):
    title: str
    tiles: Sequence[tuple[str, str]]  # a number, and what it counts
    findings: Sequence[Finding]
    terms: Sequence[Term]  # in the tiles and the findings
    sections: Sequence[Section]
    method: Sequence[str]
    cloud: Cloud
    whole_names: Mapping[str, str] = {}  # of the columns whose names are shortened

    def render(self, library: str, library_text: str) -> str:
        import jinja2

        sections = [s for s in self.sections if any(strip.parts for strip in s.strips)]
        parts = [part for section in sections for strip in section.strips for part in strip.parts]
        charts = [part for part in parts if isinstance(part, Chart)]
        grids = [part for part in parts if isinstance(part, Grid)]
        script = "".join(_asset(f"{name}.js") for name in _SCRIPTS)
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters |= {"address": _address, "digest": _digest, "pieces": NAME.split}
        environment.filters["kind"] = lambda part: type(part).__name__
        return environment.from_string(_asset("page.html")).render(
            self._asdict(),
            title=plain(self.title, 200),
            sections=sections,
            charts=charts,
            grids=grids,
            version=__version__,
            data=Packer(self.whole_names).pack(self.cloud, charts, [g.table for g in grids]),
            library=library,
            scripts=[script, library_text],
            style=_asset("page.css"),
        )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text("utf-8")


def _address(image: Thumbnail) -> str:
    """Large images as JPEG, which keeps all of a page under 1 MB, even for pure noise."""
    from PIL import Image

    kind, buffer = "png" if image.pixels.size <= _LARGEST_PNG else "jpeg", io.BytesIO()
    Image.fromarray(image.pixels).save(buffer, kind, quality=90)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
