"""What every route returns."""

from abc import ABC, abstractmethod

import numpy as np

from eigenspace.linalg.arrays import Floats, total_of
from eigenspace.linalg.pairs import Pairs
from eigenspace.models.tail import Tail
from eigenspace.summaries.marginals import Marginals
from eigenspace.summaries.sums import out_of_range
from eigenspace.summaries.units import Units


class Spectrum(ABC):
    """The eigenpairs of the covariance of the standardized rows, computed as far as asked.

    Methods are asked for between 1 and `max_rank` pairs. They give fewer where the rest is null.
    """

    note = ""  # what the route had to do beyond its plan
    error_bound = 0.0

    def __init__(self, marginals: Marginals, units: Units):
        self.marginals = marginals
        self.units = units
        self.total = total_of(units.variances)
        if not self.total < np.inf:
            raise out_of_range("the data", "large")
        self.n_varying = len(units.variances.nonzero()[0])
        self.max_rank = min(marginals.n_rows - units.centered, self.n_varying)
        # One for each row, where a row of weight 2 is the row twice.
        self.most_components = min(max(marginals.n_rows, int(marginals.weight)), len(units.scale))

    def worth_solving(self, fraction: float) -> int:
        """How many eigenvalues to begin with, when they are to explain `fraction`."""
        return 0

    def values(self, count: int) -> Floats:
        """The `count` leading eigenvalues or more, accurate enough to choose a rank."""
        return self.pairs(count).values

    def tail(self, kept: Pairs) -> Tail | None:
        """How the variance beyond the kept pairs is spread. It must cost next to nothing."""
        return None

    @abstractmethod
    def pairs(self, count: int) -> Pairs:
        """The `count` leading pairs, to the accuracy contract."""

    @abstractmethod
    def dropped(self, kept: Pairs) -> float:
        """The variance beyond the kept pairs, where it is too small to get by subtraction."""
