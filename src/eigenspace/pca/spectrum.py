"""The interface that every solver implements."""

from abc import ABC, abstractmethod

import numpy as np

from eigenspace.backend.arrays import Floats, total_of
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.sums import out_of_range


class Spectrum(ABC):
    """The eigenpairs of the covariance of the standardized rows, computed on demand.

    Callers request between 1 and `max_rank` pairs. Fewer are returned if the rest are null.
    """

    note = ""  # any extra work that the solver did, for the diagnostics
    error_bound = 0.0

    def __init__(self, statistics: ColumnStatistics, standardizer: Standardizer):
        self.statistics = statistics
        self.standardizer = standardizer
        self.total = total_of(standardizer.variances)
        if not self.total < np.inf:
            raise out_of_range("the data", "large")
        self.n_varying = len(standardizer.variances.nonzero()[0])
        self.max_rank = min(statistics.n_rows - standardizer.centered, self.n_varying)
        # At most one per row, where a row of weight 2 counts as two rows.
        self.most_components = min(
            max(statistics.n_rows, int(statistics.weight)), len(standardizer.scale)
        )

    def worth_solving(self, fraction: float) -> int:
        """How many eigenvalues to compute first, when they must explain `fraction`."""
        return 0

    def values(self, count: int) -> Floats:
        """The `count` leading eigenvalues or more, accurate enough to choose a rank."""
        return self.pairs(count).values

    def residual_spectrum(self, kept: Eigenpairs) -> ResidualSpectrum | None:
        """The distribution of the variance beyond the kept pairs. It must be very cheap."""
        return None

    @abstractmethod
    def pairs(self, count: int) -> Eigenpairs:
        """The `count` leading pairs, to the accuracy contract."""

    @abstractmethod
    def dropped(self, kept: Eigenpairs) -> float:
        """The variance beyond the kept pairs, where it is too small to get by subtraction."""
