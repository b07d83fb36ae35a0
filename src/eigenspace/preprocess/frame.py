"""The coordinates z = (x − origin)/scale − remainder in which a kernel sees the rows."""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, is_sparse, like, row_squares, take, to_host
from eigenspace.backend.tiles import dense, shifted
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.summaries.sample import evenly_spread

_MEDIAN_ROWS = 7
# Rows whose middle is within so many squared spreads of zero need no shifted copy.
_NEAR_ZERO = 16.0


class Frame(NamedTuple):
    """Sparse rows would fill in if they lost the remainder, so it is left to their products."""

    origin: Floats
    scale: Floats
    remainder: Floats
    sparse: bool  # the form that all rows are brought into

    @classmethod
    def identity(cls, n_columns: int, *, sparse: bool = False) -> "Frame":
        return cls(np.zeros(n_columns), np.ones(n_columns), np.zeros(n_columns), sparse)

    @classmethod
    def standard(cls, standardizer: Standardizer, *, sparse: bool) -> "Frame":
        """Columns of mean 0, divided by the scale of `units`."""
        origin, remainder = standardizer.shift("float64", sparse=sparse)
        assert origin is not None
        return cls(origin, standardizer.scale, remainder / standardizer.scale, sparse)

    @classmethod
    def amid(cls, rows: Array, standardizer: Standardizer, *, sparse: bool) -> "Frame":
        """For kernels that ignore a shift: an origin among the rows, whatever the outliers."""
        frame = cls.standard(standardizer, sparse=sparse)._replace(
            remainder=np.zeros_like(standardizer.scale)
        )
        if sparse:
            return frame
        few = to_host(take(rows, evenly_spread(rows.shape[0], _MEDIAN_ROWS)))
        origin = np.sort(few, axis=0)[len(few) // 2].copy()
        spread = np.median(row_squares(few - origin))
        is_near = origin @ origin <= _NEAR_ZERO * spread and not standardizer.scaled
        return frame._replace(origin=np.zeros_like(origin) if is_near else origin)

    def in_form(self, values: Array) -> Array:
        if not self.sparse:
            return dense(values)
        from scipy.sparse import csr_array

        values = csr_array(values if is_sparse(values) else to_host(values))
        if not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
        return values

    def apply(self, values: Array, out: Array = None) -> Array:
        """Rows that are `in_form`, as float64. The result may be `values` or lie in `out`."""
        if (self.scale == 1).all() and not self.remainder.any():
            origin = self.origin if out is not None or self.origin.any() else None
            return shifted(values, origin, "float64", out)
        z = shifted(values, self.origin, "float64", out)
        if self.sparse:
            return type(z)((z.data / self.scale[z.indices], z.indices, z.indptr), shape=z.shape)
        z /= like(z, self.scale)
        z -= like(z, self.remainder)
        return z

    def remainder_terms(self, z: Array) -> Floats:
        """The t for which (z − r)·(z′ − r) = z·z′ + t + t′, where r is still in the rows."""
        if not self.sparse:
            return np.zeros(z.shape[0])
        return np.asarray(self.remainder @ self.remainder / 2 - z @ self.remainder)
