"""A figure as frozen data. Matplotlib and the page each know how to draw these few marks.

Places have a coordinate for each axis of their chart, so any two axes can be shown.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eigenspace.backend.arrays import Floats

# Okabe and Ito's colours that show on white, then Paul Tol's. Shapes differ as well.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#999933", "#882255", "#222222", "#44aa99", "#aa4499"),
)
RAMP = ("#440154", "#414487", "#2a788e", "#22a884", "#7ad151", "#e3cb1b")  # after viridis
BLUE, ORANGE = "#0072b2", "#d55e00"
INK, SOFT, GREY, PALE = "#27313b", "#586675", "#8793a0", "#c5ced6"

Places: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    colour: str
    shape: int  # a disc, a triangle, a square or a diamond
    rows: Places
    centre: Floats | None = None  # the mean score of all its rows, drawn or not
    spread: Floats | None = None  # its 95% ellipse is xᵀ spread⁻¹ x = 1


@dataclass(frozen=True, eq=False)
class Colouring:
    title: str
    groups: tuple[Group, ...]


@dataclass(frozen=True, eq=False)
class Cloud:
    """The rows that are drawn. All charts of a report share it."""

    names: tuple[str, ...]
    colourings: tuple[Colouring, ...]


@dataclass(frozen=True, eq=False)
class Dots:
    at: Floats
    named: tuple[int, ...] = ()  # the rows that get their name, as far as there is room
    outlined: bool = False  # whether groups show their centres and ellipses
    faint: bool = False


@dataclass(frozen=True, eq=False)
class Line:
    at: Floats  # a row of NaN lifts the pen
    colour: str
    style: Literal["solid", "dashed", "hair", "beaded"] = "solid"
    legend: str = ""
    end: str = ""  # a name for its last point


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
    most: int  # only so many are drawn: the longest in the plane that is shown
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
    names: tuple[str, ...] = ()  # of the places 0, 1, …, from the top


@dataclass(frozen=True, eq=False)
class Chart:
    """A "square" keeps angles true, a "circle" has radius 1, and a "space" shows three axes."""

    title: str
    caption: str
    axes: tuple[Axis, ...]
    marks: tuple[Mark, ...]
    frame: Literal["free", "square", "circle", "space"] = "free"


@dataclass(frozen=True, eq=False)
class Picture:
    caption: str
    pixels: NDArray[np.uint8]  # height × width × 3


@dataclass(frozen=True, eq=False)
class Gallery:
    title: str
    caption: str
    rows: tuple[tuple[Picture, ...], ...]
