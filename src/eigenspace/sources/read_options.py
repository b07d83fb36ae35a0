"""Options for reading files. The CLI imports this module before it imports NumPy."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from eigenspace.parameters import argument

if TYPE_CHECKING:
    from eigenspace.sources.grid import Grid

# Terminal control characters, except tab and line feed.
CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


class ReadWarning(UserWarning):
    """Reports what was assumed about the input files, or left out of them."""


def caller_level() -> int:
    """The stack level of the first frame outside this package."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith(("eigenspace.", "sklearn.")):
        frame, level = frame.f_back, level + 1
    return level


class ReadOptions(NamedTuple):
    """The keyword arguments of `read`, where they are documented."""

    columns: Sequence[str] = ()
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    label: Sequence[str] = ()
    weights: str | None = None
    na: Sequence[str] = ()
    not_na: Sequence[str] = ()
    transpose: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None
    sheet: str | None = None
    encoding: str | None = None
    keep_totals: bool = False
    drop_totals: bool = False
    again: bool = False
    layer: str | None = None
    highly_variable: bool = True
    variable: str | None = None
    feature_names: Sequence[str] = ()
    n_totalled: int = 0  # not a `read` argument: the columns in each row's total
    grid: "Grid | None" = None  # not a `read` argument: the points of a field that are columns
    lenient: bool = False  # not a `read` argument: treat malformed cells and lines as missing

    def with_saved(self, saved: "ReadOptions") -> "ReadOptions":
        """Merge with the options saved in a model. These options take precedence."""
        totals = self if self.keep_totals or self.drop_totals else saved

        def both(name: str, *opposites: str) -> Sequence[str]:
            ruled_out = {term for opposite in opposites for term in getattr(self, opposite)}
            kept = [term for term in getattr(saved, name) if term not in ruled_out]
            return list(dict.fromkeys([*getattr(self, name), *kept])) or ()

        return self.with_content_of(saved)._replace(
            include=both("include", "exclude", "label"),
            exclude=both("exclude", "include", "label"),
            label=self.label or both("label", "include", "exclude"),
            weights=saved.weights if self.weights is None else self.weights,
            na=both("na", "not_na"),
            not_na=both("not_na", "na"),
            transpose=saved.transpose if self.transpose is None else self.transpose,
            keep_totals=totals.keep_totals,
            drop_totals=totals.drop_totals,
        )

    @property
    def content(self) -> tuple[object, ...]:
        return self.layer, self.variable, self.grid

    def content_difference(self, other: "ReadOptions") -> str:
        """How the matrices that two models were fitted on differ, or an empty string."""
        if (mine := self.layer or "X") != (theirs := other.layer or "X"):
            return f"one is of the layer {mine!r} and the other of {theirs!r}"
        if not (self.grid and other.grid):
            return ""
        if self.grid.name != other.grid.name:
            return f"one is of {self.grid.name!r} and the other of {other.grid.name!r}"
        difference = self.grid.difference(other.grid)
        return difference or (
            "" if (self.grid.kept == other.grid.kept).all() else "their masks differ"
        )

    def with_content_of(self, saved: "ReadOptions") -> "ReadOptions":
        """Merge only the options that say which matrix of a file is read."""
        return self._replace(
            layer=self.layer or saved.layer,
            variable=self.variable or saved.variable,
            grid=self.grid or saved.grid,
            n_totalled=self.n_totalled or saved.n_totalled,
        )

    def as_arguments(self) -> list[str]:
        """The `SAVED` options as the user would pass them, one value at a time."""
        arguments = []
        for name in SAVED:
            value = getattr(self, name) or ()
            values = [value] if isinstance(value, bool | str) else value
            arguments += [argument(name, each) for each in values]
        return arguments


# The options saved with a model. The others describe the format of one particular file.
SAVED = (
    "include",
    "exclude",
    "label",
    "weights",
    "na",
    "not_na",
    "transpose",
    "keep_totals",
    "drop_totals",
    "layer",
    "variable",
)


def default_name(column: int) -> str:
    return f"column_{column + 1}"
