"""The places of variants along the genome."""

from typing import NamedTuple

import numpy as np
import polars as pl

from eigenspace.analysis.names import plain
from eigenspace.backend.arrays import Floats
from eigenspace.report.marks import Indices, Ticks

_REGION = 5e6  # base pairs: about the length of the longest regions of linkage in people


class Genome(NamedTuple):
    """The variants in order of chromosome and position."""

    columns: Indices
    chromosomes: Indices  # indices in `names`
    names: list[str]
    positions: Floats
    places: Floats  # with the chromosomes end to end

    @classmethod
    def of(cls, loci: pl.DataFrame) -> "Genome":
        names = loci["chromosome"].unique(maintain_order=True)
        codes = loci["chromosome"].replace_strict(names, range(len(names))).to_numpy()
        positions = loci["position"].cast(pl.Float64, strict=False).fill_null(0).to_numpy()
        order = np.lexsort((positions, codes))
        codes, positions = codes[order], positions[order]
        steps = np.where(np.diff(codes) == 0, np.diff(positions), 0)
        places = np.append(0, np.cumsum(np.maximum(steps, 1)))
        return cls(order, codes, [plain(name, 12) for name in names], positions, places)

    @property
    def ticks(self) -> Ticks:
        """The middle of each chromosome that has room for its name."""
        starts = self.places[np.searchsorted(self.chromosomes, range(len(self.names)))]
        ends = np.append(starts[1:], self.places[-1])
        wide = np.flatnonzero(ends - starts >= 0.01 * self.places[-1])
        return tuple((float(starts[i] + ends[i]) / 2, self.names[i]) for i in wide)

    def locus(self, index: int) -> str:
        return f"chromosome {self.names[self.chromosomes[index]]} at {self.positions[index]:,.0f}"

    def heaviest_region(self, direction: Floats) -> tuple[int, float, float]:
        """The region that supplies most of a direction.

        Returns its largest variant, its fraction of the direction, and that of the variants.
        """
        squares = direction[self.columns] ** 2
        apart = self.places + self.chromosomes * _REGION
        stops, sums = np.searchsorted(apart, apart + _REGION), np.append(0, np.cumsum(squares))
        start = int((sums[stops] - sums[:-1]).argmax())
        own = squares[start : stops[start]]
        return start + int(own.argmax()), float(own.sum() / sums[-1]), len(own) / len(squares)
