"""The settings of a fit, validated in one place for every entry point."""

import math
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from eigenspace.parameters import argument, invalid, parameter
from eigenspace.preprocess.standardizer import SCALINGS, Standardizer
from eigenspace.preprocess.steps import STEPS
from eigenspace.sources.grid import Grid
from eigenspace.summaries.columns import ColumnStatistics

SOLVERS = {
    "auto": "auto",
    "covariance_eigh": "covariance",
    "covariance": "covariance",
    "dual": "dual",
    "full": "svd",
    "svd": "svd",
    "krylov": "krylov",
    "arpack": "krylov",
    "randomized": "krylov",
}

CROSS_VALIDATION = "cv"
RULES = ("parallel", "gavish-donoho", "kaiser", "mle", CROSS_VALIDATION)
MISSING = ("error", "drop", "impute", "mean")


class Settings(NamedTuple):
    n_components: int | float | str | None = None
    center: bool = True
    scale: Any = False  # a flag, a name in `SCALINGS`, or a number for each column
    whiten: bool = False
    ddof: float = 1
    svd_solver: str = "auto"
    missing: str = "error"
    preprocess: Any = None  # names in `STEPS`
    clip: float | None = None
    feature_weight: Any = None

    def on_grid(self, grid: Grid | None) -> "Settings":
        """With a `feature_weight` for each column, if it was given for the points of a field."""
        return self._replace(feature_weight=grid.weights(self.feature_weight)) if grid else self

    def checked(self) -> "Settings":
        wanted, center, scale, whiten, ddof, solver, missing, steps, clip, weights = self
        if not (wanted is None or is_count(wanted) or is_fraction(wanted) or is_in(wanted, RULES)):
            rules = ", ".join(map(repr, RULES))
            raise invalid(
                "n_components", wanted, f"a count, a fraction between 0 and 1, {rules} or None"
            )
        for name, flag in (("center", center), ("whiten", whiten)):
            if not isinstance(flag, (bool, np.bool_)):
                raise invalid(name, flag, "True or False")
        if not (isinstance(ddof, (int, float, Real)) and 0 <= ddof < math.inf):
            raise invalid("ddof", ddof, "a number that is not negative, usually 0 or 1")
        if not is_in(solver, SOLVERS):
            raise invalid("svd_solver", solver, "one of " + ", ".join(map(repr, SOLVERS)))
        if not is_in(missing, MISSING):
            raise invalid("missing", missing, "one of " + ", ".join(map(repr, MISSING)))
        if missing == "impute" and wanted == CROSS_VALIDATION:
            raise ValueError(
                f"{argument('n_components', wanted)} does not go with "
                f"{argument('missing', missing)}, as imputed values would confirm any component. "
                "Use 'parallel', or drop the rows."
            )
        if isinstance(scale, (bool, np.bool_)) and steps is clip is weights is None:
            return self
        return self._with_checked_preprocessing()

    def _with_checked_preprocessing(self) -> "Settings":
        """Sequences become tuples, so that settings can be compared and stored."""
        scale, clip, weights = self.scale, self.clip, self.feature_weight
        if not (isinstance(scale, (bool, np.bool_)) or is_in(scale, SCALINGS)):
            names = ", ".join(map(repr, SCALINGS))
            scale = _positive_numbers("scale", scale, f"True, False, {names} or a ")
        if weights is not None:
            weights = _positive_numbers("feature_weight", weights, "None or a ")
        if not (
            clip is None
            or (type(clip) is not bool and isinstance(clip, Real) and 0 < float(clip) < math.inf)
        ):
            raise invalid("clip", clip, "a positive number or None")
        if clip is not None and self.missing == "impute":
            raise ValueError(
                f"{parameter('clip')} does not go with {argument('missing', 'impute')}. Use "
                f"{argument('missing', 'mean')}."
            )
        clip = None if clip is None else float(clip)
        steps = checked_steps(self.preprocess)
        return self._replace(scale=scale, preprocess=steps, clip=clip, feature_weight=weights)

    @property
    def batch_only(self) -> str | None:
        """A setting that a stream cannot follow, if there is one."""
        if self.n_components == CROSS_VALIDATION:
            return argument("n_components", CROSS_VALIDATION)
        if self.missing == "mean":
            return argument("missing", "mean")
        if not isinstance(self.scale, (bool, np.bool_)):
            return f"This kind of {parameter('scale')}"
        given = [name for name in ("clip", "feature_weight") if getattr(self, name) is not None]
        return parameter(given[0]) if given else None

    @property
    def fixed_count(self) -> int | None:
        """The number of components, if it is known before the fit."""
        wanted = self.n_components
        return None if wanted is None or isinstance(wanted, str) or 0 < wanted < 1 else int(wanted)

    def standardizer(self, statistics: ColumnStatistics, ddof: float | None = None) -> Standardizer:
        """The standardization of a whole data set, or an error if it is too small to have one."""
        weight, ddof = statistics.weight, self.ddof if ddof is None else ddof
        if weight == 0:
            raise ValueError("Every weight is zero. Give some rows a positive weight.")
        if statistics.n_rows == 1 and weight <= 1:
            raise ValueError("The data has 1 sample, and a variance needs two. Pass more rows.")
        if weight - ddof <= 1e-9 * weight or (weight < 2 and ddof >= 1):
            raise self._too_little(weight)
        return Standardizer.of(
            statistics,
            center=self.center,
            scale=self.scale,
            divisor=weight - ddof,
            weights=self.feature_weight,
        )

    def require_two_rows(self, weight: float) -> None:
        """Relative weights sum to only about 1, so `ddof=1` would divide by rounding error."""
        if weight < 2 and self.ddof >= 1:
            raise self._too_little(weight)

    def _too_little(self, weight: float) -> ValueError:
        return ValueError(
            f"The rows weigh {weight:g} in all, which is too little for "
            f"{argument('ddof', self.ddof)}. Pass more rows or a smaller {parameter('ddof')}; for "
            "relative weights use "
            f"{argument('ddof', 0)}."
        )


def checked_steps(given: Any) -> tuple[str, ...] | None:
    steps = [given] if isinstance(given, str) else [] if given is None else given
    if not (isinstance(steps, list | tuple) and all(is_in(step, STEPS) for step in steps)):
        raise invalid("preprocess", given, "a list of steps among " + ", ".join(map(repr, STEPS)))
    return tuple(steps) or None


def _positive_numbers(name: str, given: Any, others: str) -> tuple[float, ...]:
    with suppress(TypeError, ValueError):
        numbers = np.asarray(given, dtype=np.float64)
        if numbers.ndim == 1 and ((numbers > 0) & (numbers < np.inf)).all():
            return tuple(numbers.tolist())
    raise invalid(name, given, f"{others}positive number for each column")


def is_count(value: Any) -> bool:
    is_whole = type(value) is int or (type(value) is not bool and isinstance(value, Integral))
    return is_whole and int(value) >= 0


def is_fraction(value: Any) -> bool:
    return isinstance(value, float | np.floating) and 0 < float(value) < 1


def is_in(value: Any, options: Any) -> bool:
    return isinstance(value, str) and value in options
