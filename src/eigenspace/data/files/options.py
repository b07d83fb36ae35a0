"""How files are to be read. The command imports this before it imports NumPy."""

from collections.abc import Sequence
from typing import NamedTuple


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


def name_by_place(column: int) -> str:
    return f"column_{column + 1}"
