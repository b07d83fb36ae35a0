"""`KeyModels`: how the models of many keys compare."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from eigenspace.analysis.columns import component_names
from eigenspace.analysis.table import Table
from eigenspace.backend.arrays import Floats
from eigenspace.pca.build import leading_signs

_FRACTION = 0.9  # of the variance, that the compared components hold in the median key
_MOST_LISTED = 10  # components


@dataclass(frozen=True, eq=False)
class KeyModels:
    """Arrays have the keys that have a model along their first axis."""

    by: str | None  # the name of the column of keys
    keys: list[str]
    columns: list[str]
    n_rows: NDArray[np.intp]
    ratios: Floats
    components: Floats
    without_model: dict[str, int]  # the other keys, and their rows
    n_dropped: int
    level: float
    alarm_rates: Floats | None  # if rows were judged. NaN for a key without any.

    @cached_property
    def n_compared(self) -> int:
        """Fewer than the columns, as all components of any two keys span the same space."""
        enough = np.searchsorted(np.median(np.cumsum(self.ratios, axis=1), axis=0), _FRACTION) + 1
        return int(max(1, min(enough, self.ratios.shape[1], len(self.columns) - 1)))

    @cached_property
    def angles(self) -> Floats:
        """The largest principal angle, in degrees, of each key's subspace to the typical one.

        That is Krzanowski's (1979): the subspace with the least sum of squared sines to all.
        """
        own = self.components[:, : self.n_compared]
        cosines = np.linalg.svd(own @ _typical(own).T, compute_uv=False)[:, -1]
        return np.degrees(np.arccos(np.minimum(cosines, 1)))

    def aligned(self, component: int) -> Floats:
        """One component of each key, with the sign that agrees with the typical direction."""
        own = self.components[:, component]
        return np.where(own @ _typical(own[:, None]).T < 0, -own, own)

    @cached_property
    def table(self) -> Table:
        percents = 100 * self.ratios[:, :_MOST_LISTED]
        found = {"n_rows": self.n_rows, "angle": self.angles}
        if self.alarm_rates is not None:
            found["alarms_%"] = 100 * self.alarm_rates
        titles = [*found, *(f"{name}_%" for name in component_names(percents.shape[1]))]
        cells = np.column_stack([*found.values(), percents])
        return Table("The model of each key", "key", self.keys, titles, cells)


def _typical(subspaces: Floats) -> Floats:
    """The leading eigenvectors of the sum of the projections, as many as each subspace has."""
    _, count, width = subspaces.shape
    stacked = subspaces.reshape(-1, width)
    vectors = np.linalg.eigh(stacked.T @ stacked)[1].T[::-1][:count]
    return np.asarray(vectors * leading_signs(vectors)[:, None])
