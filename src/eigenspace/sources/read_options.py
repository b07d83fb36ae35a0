"""How files are to be read. The command imports this before it imports NumPy."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

# The characters that steer a terminal, but for tabs and line feeds.
CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


class ReadWarning(UserWarning):
    """What was assumed about some files, or left out of them."""


class ReadOptions(NamedTuple):
    """The keywords of `read`, which describes them."""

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
    lenient: bool = False  # not one of them: whether garbled cells and lines are missing values

    def with_saved(self, saved: "ReadOptions") -> "ReadOptions":
        """These options, and those that a model has kept where these say nothing else."""
        totals = self if self.keep_totals or self.drop_totals else saved

        def both(name: str, *opposites: str) -> Sequence[str]:
            ruled_out = {term for opposite in opposites for term in getattr(self, opposite)}
            kept = [term for term in getattr(saved, name) if term not in ruled_out]
            return list(dict.fromkeys([*getattr(self, name), *kept])) or ()

        return self._replace(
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

    def as_arguments(self) -> list[str]:
        """Those of `SAVED`, as the command takes them."""
        arguments = []
        for name in SAVED:
            option, value = f"--{name.replace('_', '-')}", getattr(self, name) or ()
            if value is True:
                arguments.append(option)
            else:
                values = [value] if isinstance(value, str) else value
                arguments += [f"{option} {shlex.quote(each)}" for each in values]
        return arguments


# The options that a model keeps. The others are about how one file is written.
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
)


def name_by_place(column: int) -> str:
    return f"column_{column + 1}"
