"""How files are to be read. The command imports this before it imports NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

# The characters that steer a terminal, but for tabs and line feeds.
CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


class ReadOptions(NamedTuple):
    """The keywords of `read`, which describes them."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    label: Sequence[str] = ()
    weights: str | None = None
    na: Sequence[str] = ()
    transpose: bool = False
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | None = None
    encoding: str = "utf-8"
    keep_totals: bool = False
    lenient: bool = False  # not one of them: whether garbled cells and lines of text are gaps


def name_by_place(column: int) -> str:
    return f"column_{column + 1}"
