"""The variance that a model leaves out, where it is too small to get by subtraction."""

from operator import add

import numpy as np

from eigenspace.data.source import Block, Source
from eigenspace.fitting.standardized import Standardized
from eigenspace.linalg.arrays import Floats, like, row_squares
from eigenspace.linalg.pairs import NULL, Pairs
from eigenspace.summaries.units import Units


def residual_variance(source: Source, units: Units, kept: Pairs) -> float:
    """One pass measures it. Sparse columns that the model barely explains are not made dense."""
    variances, vectors = units.variances, kept.vectors
    left = variances - row_squares(vectors.T * like(vectors, np.sqrt(kept.values)))
    columns = np.flatnonzero((left < 0.5 * variances) | (source.n_stored is None))
    z = Standardized(source, units, careful=True)

    def summarize(block: Block) -> Floats:
        parts = z.residuals(block, vectors, columns)
        return sum((row_squares(part.T) for part in parts), np.zeros(len(columns)))

    if len(columns):
        measured = source.reduce(summarize, add) / units.divisor
        left[columns] = np.where(measured > NULL * variances[columns], measured, 0)
    return float(left.sum())
