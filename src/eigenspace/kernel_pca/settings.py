"""The settings of a kernel fit, and the kernel that they define for given data."""

import functools
import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, is_sparse, take, to_local
from eigenspace.backend.distances import entries_per_row, paired_distances
from eigenspace.backend.products import suits_dense_products
from eigenspace.kernels.base import Kernel
from eigenspace.kernels.functions import KERNELS, Custom
from eigenspace.kernels.landmarks import indefinite_error
from eigenspace.parameters import argument, invalid, parameter
from eigenspace.pca.settings import is_count, is_fraction, is_in
from eigenspace.preprocess.frame import Frame
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.sample import evenly_spread

SOLVERS = ("auto", "dense", "krylov", "arpack", "randomized")
DISTANCE_POWERS = {"rbf": 2, "laplacian": 1}
_MEDIAN_ROWS = (200, 1000)  # as many as this much work allows, within these limits
_MEDIAN_WORK = 1 << 24


class KernelSettings(NamedTuple):
    n_components: int | float | None = None
    kernel: Any = "linear"
    gamma: float | str | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    scale: bool = False
    n_landmarks: int | None = None
    alpha: float = 1.0
    fit_inverse_transform: bool = False
    eigen_solver: str = "auto"
    remove_zero_eig: bool = False
    random_state: Any = None
    copy_X: bool = True
    missing: str = "error"

    def checked(self) -> "KernelSettings":
        wanted, gamma, seed = self.n_components, self.gamma, self.random_state
        rules = {
            "n_components": (
                wanted is None or _is_positive_count(wanted) or is_fraction(wanted),
                "a count from 1, a fraction between 0 and 1, or None",
            ),
            "kernel": (
                callable(self.kernel) or is_in(self.kernel, KERNELS),
                f"one of {', '.join(map(repr, KERNELS))}, or a function of two rows",
            ),
            "gamma": (
                gamma is None or is_in(gamma, ["median"]) or (_is_number(gamma) and gamma > 0),  # type: ignore[operator]
                "a positive, finite number, 'median' or None",
            ),
            "degree": (_is_number(self.degree) and self.degree >= 0, "a number from 0"),
            "coef0": (_is_number(self.coef0), "a finite number"),
            "kernel_params": (isinstance(self.kernel_params, dict | None), "a dict or None"),
            "n_landmarks": (
                self.n_landmarks is None or _is_positive_count(self.n_landmarks),
                "a count from 1, or None for the exact result",
            ),
            "alpha": (_is_number(self.alpha) and self.alpha >= 0, "a number from 0"),
            "eigen_solver": (
                is_in(self.eigen_solver, SOLVERS),
                f"one of {', '.join(map(repr, SOLVERS))}",
            ),
            "random_state": (
                seed is None
                or is_count(seed)
                or isinstance(seed, np.random.RandomState | np.random.Generator),
                "a whole number from 0, a random generator or None",
            ),
            "missing": (
                is_in(self.missing, ("error", "drop")),
                "'error' or 'drop' for kernel PCA, which does not impute",
            ),
        }
        for flag in ("scale", "fit_inverse_transform", "remove_zero_eig", "copy_X"):
            rules[flag] = isinstance(getattr(self, flag), bool | np.bool_), "True or False"
        for name, (holds, expected) in rules.items():
            if not holds:
                raise invalid(name, getattr(self, name), expected)
        self._refuse_contradictions()
        # A copy, so that a stream can tell when the caller's dict has changed.
        return self._replace(kernel_params=dict(self.kernel_params)) if self.kernel_params else self

    def _refuse_contradictions(self) -> None:
        if self.gamma == "median" and self.kernel in ("poly", "sigmoid"):
            raise ValueError(
                f"{argument('gamma', 'median')} is a distance, and the {self.kernel} kernel has "
                "none. Pass a number, or use the rbf or laplacian kernel."
            )
        if self.kernel == "precomputed":
            for name in ("scale", "n_landmarks", "fit_inverse_transform", "missing"):
                if getattr(self, name) != self._field_defaults[name]:
                    what = name if name == "fit_inverse_transform" else f"use {parameter(name)}"
                    raise ValueError(f"Cannot {what} with a precomputed kernel. It needs the rows.")
        if not self.n_landmarks:
            return
        if not (callable(self.kernel) or self.is_definite):
            raise indefinite_error(self.kernel)
        if (self.fixed_count or 0) > self.n_landmarks:
            raise ValueError(
                f"{argument('n_components', self.n_components)} is more than "
                f"{argument('n_landmarks', self.n_landmarks)} can give. Use more landmarks."
            )

    @property
    def fixed_count(self) -> int | None:
        return int(self.n_components) if is_count(self.n_components) else None  # type: ignore[arg-type]

    @property
    def is_definite(self) -> bool:
        if callable(self.kernel):
            return False
        return KERNELS[self.kernel](Frame.identity(0), 1.0, self.degree, self.coef0).definite

    def kernel_for(self, rows: Array, statistics: ColumnStatistics) -> Kernel:
        """The kernel for data with these column statistics. `rows` is all of it or a sample."""
        divisor = max(statistics.weight - 1, 1)
        standardizer = Standardizer.of(statistics, center=True, scale=self.scale, divisor=divisor)
        kind = Custom if callable(self.kernel) else KERNELS[self.kernel]
        sparse = self._stays_sparse(rows)
        if kind.ignores_shift:
            frame = Frame.amid(rows, standardizer, sparse=sparse)
        elif self.scale:
            frame = Frame.standard(standardizer, sparse=sparse)
        else:
            frame = Frame.identity(rows.shape[1], sparse=sparse)
        gamma = self._gamma(rows, frame.scale)
        if kind is Custom:
            function = functools.partial(self.kernel, **self.kernel_params or {})
            return Custom(frame, gamma, function=function)
        return kind(frame, gamma, float(self.degree), float(self.coef0))

    def _stays_sparse(self, rows: Array) -> bool:
        if not is_sparse(rows) or self.kernel == "precomputed":
            return False
        if callable(self.kernel) or self.kernel == "cosine":
            if self.scale:  # these need the centred rows themselves
                return False
            if callable(self.kernel):
                return True
        return not suits_dense_products(rows)

    def _gamma(self, rows: Array, scale: Floats) -> float:
        """ "median" is the median heuristic: 1 over the median nonzero distance in the exponent."""
        if not isinstance(self.gamma, str) or not is_in(self.kernel, DISTANCE_POWERS):
            return float(self.gamma) if _is_number(self.gamma) else 1 / len(scale)  # type: ignore[arg-type]
        count = int(np.clip(math.sqrt(2 * _MEDIAN_WORK / entries_per_row(rows)), *_MEDIAN_ROWS))
        few = to_local(take(rows, evenly_spread(rows.shape[0], count)))
        pairs = np.triu_indices(few.shape[0], 1)
        distances = paired_distances(few, few, pairs, scale, DISTANCE_POWERS[self.kernel])
        return 1 / float(np.median(distances[distances > 0]) if distances.any() else len(scale))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_positive_count(value: Any) -> bool:
    return is_count(value) and value > 0
