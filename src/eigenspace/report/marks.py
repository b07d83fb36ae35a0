"""Figures as immutable data, made of a few marks that both Matplotlib and the HTML page draw.

Points have a coordinate for each axis of their chart, so any two axes can be shown.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import Floats

# The Okabe–Ito colours that are visible on white, then Paul Tol's. Marker shapes vary too.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#999933", "#882255", "#222222", "#44aa99", "#aa4499"),
)
RAMP = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#e3cb1b")  # after viridis
BLUE, ORANGE = "#0072b2", "#d55e00"
INK, SOFT, GREY, PALE = "#27313b", "#586675", "#8793a0", "#c5ced6"

Indices: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    colour: str
    shape: int  # a disc, a triangle, a square or a diamond
    rows: Indices
    centre: Floats | None = None  # the mean score of all its rows, drawn or not
    spread: Floats | None = None  # its 95% ellipse is xᵀ spread⁻¹ x = 1


@dataclass(frozen=True, eq=False)
class Colouring:
    title: str
    groups: tuple[Group, ...]


@dataclass(frozen=True, eq=False)
class Cloud:
    """The names and colourings of the plotted rows, shared by all charts of a report."""

    names: tuple[str, ...]
    colourings: tuple[Colouring, ...]


@dataclass(frozen=True, eq=False)
class Dots:
    at: Floats
    named: tuple[int, ...] = ()  # the rows to label, if there is room
    outlined: bool = False  # whether groups show their centres and ellipses
    faint: bool = False


@dataclass(frozen=True, eq=False)
class Line:
    at: Floats  # a row of NaN breaks the line
    colour: str
    style: Literal["solid", "dashed", "hair", "beaded"] = "solid"
    legend: str = ""
    end: str = ""  # a label for its last point


@dataclass(frozen=True, eq=False)
class Bars:
    places: Floats
    sizes: Floats
    colour: str
    legend: str = ""
    lying: bool = False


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


Mark: TypeAlias = Dots | Line | Bars | Arrows | Rule


@dataclass(frozen=True)
class Axis:
    title: str
    kind: Literal["plain", "signed", "size", "count", "log"] = "plain"  # a size starts at 0
    names: tuple[str, ...] = ()  # tick labels at 0, 1, …, from the top


@dataclass(frozen=True, eq=False)
class Chart:
    """`frame`: "square" has equal aspect, "circle" adds the unit circle, and "space" is 3D."""

    title: str
    caption: str
    axes: tuple[Axis, ...]
    marks: tuple[Mark, ...]
    frame: Literal["free", "square", "circle", "space"] = "free"


@dataclass(frozen=True, eq=False)
class Thumbnail:
    caption: str
    pixels: NDArray[np.uint8]  # height × width × 3


@dataclass(frozen=True, eq=False)
class Gallery:
    title: str
    caption: str
    rows: tuple[tuple[Thumbnail, ...], ...]
