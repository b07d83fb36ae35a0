"""Figures as immutable data, made of a few marks that both Matplotlib and the HTML page draw.

Points have a coordinate for each axis of their chart, so any two axes can be shown.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eigenspace.analysis.names import abbreviated
from eigenspace.backend.arrays import Floats

# The Okabe–Ito colours that are visible on white, then Paul Tol's. Marker shapes vary too.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#999933", "#882255", "#222222", "#44aa99", "#aa4499"),
)
RAMP = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#e3cb1b")  # after viridis
BLUE, ORANGE = "#0072b2", "#d55e00"
INK, SOFT, GREY, PALE = "#27313b", "#586675", "#8793a0", "#c5ced6"
DIVERGING = ("#b34200", "#f0a05a", "#fafaf8", "#6eafd7", "#054687")
# Replacements for the colours that are too dark or too bright on a dark page.
ON_DARK = {
    **{INK: "#e3e9ef", SOFT: "#a3b0bd", PALE: "#55616d", BLUE: "#2f93d6", ORANGE: "#ee7a2a"},
    **{"#332288": "#8f82e6", "#882255": "#d9608f", "#222222": "#f2f2f2"},
    **{RAMP[0]: "#9a4bb0", RAMP[1]: "#6169c4", RAMP[2]: "#3391ab"},
}
SHORT = 30  # characters of a name in a figure

Indices: TypeAlias = NDArray[np.intp]
Ticks: TypeAlias = tuple[tuple[float, str], ...]  # places on an axis, and their names


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    colour: str  # empty if the rows take their colours from a `Scale`
    shape: int  # a disc, a triangle, a square or a diamond
    rows: Indices
    centre: Floats | None = None  # the mean score of all its rows, drawn or not
    spread: Floats | None = None  # its 95% ellipse is xᵀ spread⁻¹ x = 1


@dataclass(frozen=True, eq=False)
class Scale:
    """A place on `RAMP` for each row, and some places with their names."""

    values: Floats
    ticks: Ticks


@dataclass(frozen=True, eq=False)
class Colouring:
    title: str
    groups: tuple[Group, ...]
    scale: Scale | None = None


@dataclass(frozen=True, eq=False)
class Cloud:
    """The rows that a page holds, shared by its charts. `Dots` has a point for each."""

    names: tuple[str, ...]
    colourings: tuple[Colouring, ...]
    drawn: Indices  # the others are drawn only while they are found or selected
    labels: tuple[tuple[str, tuple[str, ...]], ...]  # titles and texts, to show and to search
    measures: tuple[tuple[str, Floats], ...]  # titles and numbers, to list
    scope: str  # says which rows a search covers
    noun: str = "row"
    skipped: tuple[tuple[str, str, str], ...] = ()  # rows left out: name, reason and position

    @cached_property
    def short_names(self) -> list[str]:
        return abbreviated(self.names, SHORT)


@dataclass(frozen=True, eq=False)
class Dots:
    at: Floats
    named: tuple[int, ...] = ()  # the rows to label, if there is room
    outlined: bool = False  # whether groups show their centres and ellipses
    faint: bool = False
    drawn: Indices | None = None  # if fewer rows than the cloud's


@dataclass(frozen=True, eq=False)
class Line:
    at: Floats  # a row of NaN breaks the line
    colour: str
    style: Literal["solid", "dashed", "hair", "beaded"] = "solid"
    legend: str = ""
    end: str = ""  # a label for its last point
    names: tuple[str, ...] = ()  # of its points, to show under the pointer


@dataclass(frozen=True, eq=False)
class Bars:
    places: Floats
    sizes: Floats
    colour: str
    legend: str = ""
    lying: bool = False
    intervals: Floats | None = None  # the low and the high end of each bar's error bar


@dataclass(frozen=True, eq=False)
class Cells:
    """A heat map, with a row of `values` for each of `up`. NaN is blank."""

    across: Floats
    up: Floats
    values: Floats
    legend: str
    reach: float | None  # `DIVERGING` spans ± this. If None, `RAMP` spans the values.


@dataclass(frozen=True, eq=False)
class Arrows:
    tips: Floats
    names: tuple[str, ...]
    most: int  # how many to draw: the longest in the plane that is shown
    colour: str
    dashed: bool = False
    legend: str = ""


@dataclass(frozen=True, eq=False)
class Rule:
    axis: int
    value: float
    name: str


Mark: TypeAlias = Dots | Line | Bars | Cells | Arrows | Rule


@dataclass(frozen=True)
class Axis:
    """A "size" starts at 0, a "date" is in days since 1970, and a "list" runs from the top."""

    title: str
    kind: Literal["plain", "signed", "size", "count", "log", "date", "list"] = "plain"
    ticks: Ticks = ()  # in place of numbers


def numbered(names: Iterable[str]) -> Ticks:
    return tuple((float(place), name) for place, name in enumerate(names))


@dataclass(frozen=True, eq=False)
class Chart:
    """A figure. Its `frame` may be:

    - "square", with equal aspect; "circle", which adds the unit circle; or "map", without margins;
    - "wide", for a long series; "space", for three dimensions; or "pairs", a panel for each plane.
    """

    title: str
    caption: str
    axes: tuple[Axis, ...]
    marks: tuple[Mark, ...]
    frame: Literal["free", "square", "circle", "map", "wide", "space", "pairs"] = "free"


@dataclass(frozen=True, eq=False)
class Thumbnail:
    caption: str
    pixels: NDArray[np.uint8]  # height × width × 3


@dataclass(frozen=True, eq=False)
class Gallery:
    title: str
    caption: str
    rows: tuple[tuple[Thumbnail, ...], ...]
