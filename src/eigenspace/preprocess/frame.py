"""The coordinates z = (x − origin)/scale − remainder in which a kernel is evaluated."""

from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, is_sparse, like, row_squares, take, to_host
from eigenspace.backend.precision import KERNEL_NEAR_ZERO
from eigenspace.backend.tiles import dense, shifted
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.summaries.sample import evenly_spread

_MEDIAN_ROWS = 7


class Frame(NamedTuple):
    """Subtracting the remainder would fill in sparse rows, so their products correct for it."""

    origin: Floats
    scale: Floats
    remainder: Floats
    sparse: bool  # whether all rows are converted to CSR, or else to dense

    @classmethod
    def identity(cls, n_columns: int, *, sparse: bool = False) -> "Frame":
        return cls(np.zeros(n_columns), np.ones(n_columns), np.zeros(n_columns), sparse)

    @classmethod
    def standard(cls, standardizer: Standardizer, *, sparse: bool) -> "Frame":
        """Columns centred and divided by the scale of `standardizer`."""
        origin, remainder = standardizer.shift("float64", sparse=sparse)
        assert origin is not None
        return cls(origin, standardizer.scale, remainder / standardizer.scale, sparse)

    @classmethod
    def amid(cls, rows: Array, standardizer: Standardizer, *, sparse: bool) -> "Frame":
        """For shift-invariant kernels: an origin near the rows' median, robust to outliers."""
        frame = cls.standard(standardizer, sparse=sparse)._replace(
            remainder=np.zeros_like(standardizer.scale)
        )
        if sparse:
            return frame
        few = to_host(take(rows, evenly_spread(rows.shape[0], _MEDIAN_ROWS)))
        origin = np.sort(few, axis=0)[len(few) // 2].copy()
        spread = np.median(row_squares(few - origin))
        is_near = origin @ origin <= KERNEL_NEAR_ZERO * spread and not standardizer.scaled
        return frame._replace(origin=np.zeros_like(origin) if is_near else origin)

    def in_form(self, values: Array) -> Array:
        if not self.sparse:
            return dense(values)
        from scipy.sparse import csr_array

        rows = csr_array(values if is_sparse(values) else to_host(values))
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return rows

    def apply(self, values: Array, out: Array | None = None) -> Array:
        """The float64 z of rows from `in_form`. The result may be `values` itself or `out`."""
        if (self.scale == 1).all() and not self.remainder.any():
            origin = self.origin if out is not None or self.origin.any() else None
            return shifted(values, origin, "float64", out)
        z = shifted(values, self.origin, "float64", out)
        if is_sparse(z):
            return type(z)((z.data / self.scale[z.indices], z.indices, z.indptr), shape=z.shape)
        z /= like(z, self.scale)
        z -= like(z, self.remainder)
        return z

    def remainder_terms(self, z: Array) -> Floats:
        """The t for which (z − r)·(z′ − r) = z·z′ + t + t′, for an unsubtracted remainder r."""
        if not self.sparse:
            return np.zeros(z.shape[0])
        return np.asarray(self.remainder @ self.remainder / 2 - z @ self.remainder)
