"""What every route returns."""

from abc import ABC, abstractmethod

import numpy as np

from eigenspace.backend.arrays import Floats, total_of
from eigenspace.eigen.eigenpairs import Eigenpairs
from eigenspace.models.residual_spectrum import ResidualSpectrum
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.summaries.columns import ColumnStatistics
from eigenspace.summaries.sums import out_of_range


class Spectrum(ABC):
    """The eigenpairs of the covariance of the standardized rows, computed as far as asked.

    Methods are asked for between 1 and `max_rank` pairs. They give fewer where the rest is null.
    """

    note = ""  # what the route had to do beyond its plan
    error_bound = 0.0

    def __init__(self, statistics: ColumnStatistics, standardizer: Standardizer):
        self.statistics = statistics
        self.standardizer = standardizer
        self.total = total_of(standardizer.variances)
        if not self.total < np.inf:
            raise out_of_range("the data", "large")
        self.n_varying = len(standardizer.variances.nonzero()[0])
        self.max_rank = min(statistics.n_rows - standardizer.centered, self.n_varying)
        # One for each row, where a row of weight 2 is the row twice.
        self.most_components = min(
            max(statistics.n_rows, int(statistics.weight)), len(standardizer.scale)
        )

    def worth_solving(self, fraction: float) -> int:
        """How many eigenvalues to begin with, when they are to explain `fraction`."""
        return 0

    def values(self, count: int) -> Floats:
        """The `count` leading eigenvalues or more, accurate enough to choose a rank."""
        return self.pairs(count).values

    def residual_spectrum(self, kept: Eigenpairs) -> ResidualSpectrum | None:
        """How the variance beyond the kept pairs is spread. It must cost next to nothing."""
        return None

    @abstractmethod
    def pairs(self, count: int) -> Eigenpairs:
        """The `count` leading pairs, to the accuracy contract."""

    @abstractmethod
    def dropped(self, kept: Eigenpairs) -> float:
        """The variance beyond the kept pairs, where it is too small to get by subtraction."""
