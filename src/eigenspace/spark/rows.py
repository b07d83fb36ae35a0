"""On a worker: converts Arrow columns to a block of valid rows, and scores them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eigenspace.backend.arrays import Array, Precision, first_true, is_sparse
from eigenspace.sources.missing import blanked
from eigenspace.sources.source import Block
from eigenspace.summaries.sums import LARGEST_VALUE, require_squarable

Flags = NDArray[np.bool_]
_DENSE = 1  # the `type` field of a dense Vector


class Layout(NamedTuple):
    """Which columns hold the features, and what makes a row valid."""

    column: str | None  # of arrays or Vectors
    names: tuple[str, ...] | None  # of scalar columns
    width: int  # 0 if no row has any values
    precision: Precision
    weight: str | None
    skip: bool  # whether invalid rows are skipped instead of raising an error
    ignored: tuple[int, ...] = ()  # features that the model ignores, which may be null

    def block(self, features: Any, weights: Any = None) -> tuple[Block | None, Flags]:
        """A block of the valid rows (None if there are none), and their mask.

        `features` is an Arrow array of lists or of Vectors, or a batch of scalar columns.
        """
        valid = np.ones(len(features), dtype=bool)
        values: Array | None
        if isinstance(features, pa.RecordBatch):
            values = np.stack([_numbers(column) for column in features.columns]).T
        else:
            values = self._unpacked(features, valid)
        if values is None:
            return None, valid
        values = blanked(Block(values), self.ignored).values
        try:
            require_squarable(Block(values))
        except ValueError:
            values = self._finite_rows(values, valid)
        frequencies = None
        if weights is not None:
            given = _numbers(weights).astype(np.float64)[valid]
            bad = ~((given >= 0) & (given < np.inf))
            if self._leave_out(valid, bad, lambda row: self._bad_weight(given[row])):
                values = values[~bad]
            frequencies = given[~bad]
        return Block(values, frequencies, names=self.names) if valid.any() else None, valid

    def _unpacked(self, features: Any, valid: Flags) -> Array | None:
        """Remove null and ragged rows first: they would shift all later rows in the reshape."""
        is_vector = pa.types.is_struct(features.type)
        sizes = _vector_sizes(features) if is_vector else _lengths(features)
        misshapen = (sizes != self.width) | (sizes == 0)
        if self._leave_out(valid, misshapen, lambda row: self._bad_size(sizes[row])):
            features = features.filter(pa.array(valid))
        if not len(features):
            return None
        if is_vector and (_numbers(features.field("type")) != _DENSE).any():
            return _sparse_rows(features, self.width)
        lists = features.field("values") if is_vector else features
        return _numbers(lists.flatten()).reshape(-1, self.width)

    def _finite_rows(self, values: Array, valid: Flags) -> Array:
        """The rows whose values are all present, and small enough to square without overflow."""
        if is_sparse(values):
            entries = values.tocoo()
            rows, columns = (axis[_is_out_of_range(entries.data)] for axis in entries.coords)
        else:
            rows, columns = np.nonzero(_is_out_of_range(values))
        bad = np.zeros(values.shape[0], dtype=bool)
        bad[rows] = True
        self._leave_out(valid, bad, lambda row: self._bad_cell(values[row, columns[0]], columns[0]))
        return values[~bad]

    def _leave_out(self, valid: Flags, bad: Flags, describe: Callable[[int], str]) -> bool:
        """Clear the `bad` rows in the `valid` mask, and return whether there were any."""
        if (row := first_true(bad)) is None:
            return False
        if not self.skip:
            raise ValueError(f"{describe(row)}. Correct such rows, or set handleInvalid='skip'.")
        valid[valid.copy()] = ~bad
        return True

    def _bad_size(self, size: int) -> str:
        if size <= 0:
            return f"Column {self.column!r} has {'a null' if size else 'an empty'} row"
        return f"Column {self.column!r} has a row of {size:,} values, where {self.width:,} belong"

    def _bad_cell(self, value: float, index: int) -> str:
        what = "a null or NaN" if np.isnan(value) else "an infinity"
        if np.isfinite(value):
            what = f"a value too large to be squared ({value:g})"
        if self.names:
            return f"Column {self.names[index]!r} has {what}"
        return f"Column {self.column!r} has {what} at index {index}"

    def _bad_weight(self, weight: float) -> str:
        what = "a null or NaN" if np.isnan(weight) else f"the weight {weight}"
        return f"Column {self.weight!r} has {what}, but weights must be finite and not negative"


def as_lists(matrix: Array) -> Any:
    """The rows of a float64 matrix as an Arrow array."""
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, matrix.ravel())


def _is_out_of_range(cells: Array) -> Array:
    return ~(np.abs(cells) < np.float64(LARGEST_VALUE))


def _numbers(array: Any) -> Array:
    """Convert to NumPy with NaN for null, without a copy if possible."""
    if not (pa.types.is_floating(array.type) or pa.types.is_integer(array.type)):
        array = array.cast(pa.float64())
    return array.to_numpy(zero_copy_only=False)


def _lengths(lists: Any) -> Array:
    """The length of each list, or −1 for a null."""
    return lists.value_lengths().fill_null(-1).to_numpy()


def _vector_sizes(vectors: Any) -> Array:
    fields = dict(zip(vectors.type.names, vectors.flatten(), strict=True))  # with their nulls
    is_dense = _numbers(fields["type"]) == _DENSE
    return np.where(is_dense, _lengths(fields["values"]), fields["size"].fill_null(-1).to_numpy())


def _sparse_rows(vectors: Any, width: int) -> Array:
    """Vectors of this width as a CSR array. Dense ones among them store every index."""
    from scipy.sparse import csr_array

    is_dense, lengths = _numbers(vectors.field("type")) == _DENSE, _lengths(vectors.field("values"))
    indices = _numbers(vectors.field("indices").flatten())
    if is_dense.any():
        stored, of_dense = indices, np.repeat(is_dense, lengths)
        indices = np.empty(len(of_dense), dtype=np.int32)
        indices[~of_dense], indices[of_dense] = stored, np.tile(np.arange(width), is_dense.sum())
    pointers = np.append(0, np.cumsum(lengths)).astype(np.int32)
    entries = _numbers(vectors.field("values").flatten())
    rows = csr_array((entries, indices, pointers), shape=(len(vectors), width), copy=True)
    rows.check_format()  # SciPy's products do not validate the indices
    return rows
