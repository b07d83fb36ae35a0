"""The settings of a grouped model, validated in one place for every entry point."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from eigenspace.parameters import argument, invalid
from eigenspace.pca.settings import Settings, is_count, is_in

MOST_KEYS = 1_000_000


class GroupSettings(NamedTuple):
    n_components: int | None = None
    scale: bool = False
    whiten: bool = False
    ddof: float = 1
    missing: str = "error"
    preprocess: Any = None
    lags: int = 0
    half_life: Any = None  # in rows of the key, or in event time if the rows have times
    expire_after: Any = None  # in rows of all keys, or likewise
    min_rows: int | None = None  # before a key's rows are judged

    def checked(self) -> "GroupSettings":
        if not (self.n_components is None or (is_count(self.n_components) and self.n_components)):
            raise invalid("n_components", self.n_components, "a positive count, or None for all")
        if not isinstance(self.scale, bool | np.bool_):
            raise invalid("scale", self.scale, "True or False")
        if not is_in(self.missing, ("error", "drop")):
            raise invalid("missing", self.missing, "'error' or 'drop'")
        for name in ("lags", "min_rows"):
            if not (is_count(value := getattr(self, name)) or (value, name) == (None, "min_rows")):
                raise invalid(name, value, "a count")
        plain = self.of_one_key.checked()
        half_life, idle = (
            _span(name, getattr(self, name)) for name in ("half_life", "expire_after")
        )
        return self._replace(preprocess=plain.preprocess, half_life=half_life, expire_after=idle)

    @property
    def of_one_key(self) -> Settings:
        count, scale, whiten, ddof, missing, steps, *_ = self
        return Settings(count, True, scale, whiten, ddof, "auto", missing, steps)

    def count(self, width: int) -> int:
        if (self.n_components or 0) > width:
            raise ValueError(
                f"{argument('n_components', self.n_components)} is more than the {width:,} "
                "columns. Ask for fewer."
            )
        return self.n_components or width

    def difference(self, other: "GroupSettings") -> str:
        """The first setting that differs and shapes the summaries, or an empty string."""
        names = ("preprocess", "lags", "half_life")
        return next((n for n in names if getattr(self, n) != getattr(other, n)), "")


def _span(name: str, value: Any) -> float | None:
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    number = value.total_seconds() if hasattr(value, "total_seconds") else value
    if not (value is None or (isinstance(number, Real) and 0 < float(number) < math.inf)):
        raise invalid(name, value, "a positive number, a timedelta or None")
    return None if value is None else float(number)
