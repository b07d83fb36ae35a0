"""Arrow columns with a vector in each row, as matrices: lists, tensors and Spark's Vector."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from eigenspace.backend.arrays import Array, first_true
from eigenspace.sources.source import WIDEST_EXACT

SAMPLE_ROWS = 256
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_SPARK_FIELDS = ["type", "size", "indices", "values"]
_SPARK_DENSE = 1  # in the field `type`


class Vectors(NamedTuple):
    """The layout of one column of vectors."""

    name: str
    width: int
    stored_per_row: float | None = None  # an estimate, if the matrix is to be sparse

    @classmethod
    def of(cls, name: str, kind: Any, samples: Iterable[Any]) -> "Vectors":
        """`samples` are consecutive pieces of the column. The first vector gives the width."""
        if pa.types.is_fixed_size_list(kind := _storage_type(kind)):
            return cls(name, kind.list_size)
        for column in samples:
            column = _storage(column).drop_null()
            if (row := first_true((sizes := _sizes(column)) > 0)) is None:
                continue
            # Narrow vectors are made dense, so that a tall file can be streamed.
            if sizes[row] > WIDEST_EXACT and _has_sparse_rows(column):
                return cls(name, int(sizes[row]), _lengths(column.field("values")).mean())
            return cls(name, int(sizes[row]))
        return cls(name, 0)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}[{element}]" for element in range(self.width))

    def matrix(self, column: Any, dtype: Any, place: Callable[[int], str]) -> Array:
        """The rows, without a copy if possible. A null vector is a row of missing values."""
        kind, column = column.type, _storage(column)
        is_present = column.is_valid().to_numpy(zero_copy_only=False)
        present = column.drop_null() if column.null_count else column
        if (row := first_true((sizes := _sizes(present)) != self.width)) is not None:
            raise ValueError(
                f"{place(int(np.flatnonzero(is_present)[row]))}, column {self.name!r} has "
                f"{sizes[row]} values, and the rows before it have {self.width}. "
                "Correct or remove it."
            )
        values: Any
        if self.stored_per_row is not None or _has_sparse_rows(present):
            values = self._sparse(present, dtype, place)
            if self.stored_per_row is not None:
                return _with_missing_sparse_rows(values, is_present)
            values = values.toarray()
        else:
            lists = present.field("values") if pa.types.is_struct(present.type) else present
            values = _elements(lists, dtype).reshape(len(present), self.width)
        if order := getattr(kind, "permutation", None):  # a tensor that is not stored row by row
            tensors = values.reshape(-1, *kind.shape).transpose(0, *np.add(order, 1))
            values = tensors.reshape(values.shape)
        if not column.null_count:
            return values
        filled = np.full((len(column), self.width), np.nan, dtype)
        filled[is_present] = values
        return filled

    def _sparse(self, vectors: Any, dtype: Any, place: Callable[[int], str]) -> Any:
        """Spark's Vectors as a CSR array. Dense ones among them store every index."""
        from scipy.sparse import csr_array

        is_dense, lengths = _is_dense(vectors), _lengths(vectors.field("values"))
        of_dense = np.repeat(is_dense, lengths)
        indices, pointers = np.empty(len(of_dense), np.int32), np.append(0, np.cumsum(lengths))
        indices[of_dense] = np.tile(np.arange(self.width), is_dense.sum())
        entries = _elements(vectors.field("values"), dtype)
        try:
            indices[~of_dense] = vectors.field("indices").filter(~is_dense).flatten().to_numpy()
            rows = csr_array((entries, indices, pointers), (len(vectors), self.width), copy=True)
            rows.check_format()  # SciPy's products do not validate the indices
        except ValueError as error:
            raise ValueError(
                f"{place(0)} or a later one, column {self.name!r} has a sparse vector whose "
                f"indices do not fit it ({error}). Correct or remove it."
            ) from None
        return rows


def is_number(kind: Any) -> bool:
    types = pa.types
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind))


def element_type(kind: Any) -> Any:
    """The type of the numbers in a vector, or None if `kind` is not a type of vectors."""
    kind = _storage_type(kind)
    if pa.types.is_struct(kind) and [field.name for field in kind] == _SPARK_FIELDS:
        kind = kind.field("values").type
    return kind.value_type if isinstance(kind, _LISTS) and is_number(kind.value_type) else None


def is_vector(kind: Any) -> bool:
    return element_type(kind) is not None


def item_size(kind: Any) -> tuple[bool, int]:
    """Whether a column's numbers are floats, and their size in bytes."""
    kind = element_type(kind) or kind
    return pa.types.is_floating(kind), kind.bit_width // 8 if is_number(kind) else 8


def from_cells(cells: Iterable[Any], name: str) -> Any:
    """An Arrow column from Python lists or NumPy arrays, with None for a missing vector."""
    rows, is_null = [], []
    for row, cell in enumerate(cells):
        is_null.append(cell is None)
        try:
            vector = np.empty(0, np.float16) if cell is None else np.asarray(cell)
            rows.append(vector if vector.dtype.kind in "fiu" else np.array(cell, np.float64))
            (_,) = vector.shape
        except (TypeError, ValueError):
            raise ValueError(
                f"Row {row}, column {name!r} is not a vector of numbers. Correct or remove it."
            ) from None
    offsets = np.cumsum([0, *map(len, rows)])
    values = np.concatenate([row for row in rows if len(row)] or rows)
    return pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(is_null))


def _storage_type(kind: Any) -> Any:
    return getattr(kind, "storage_type", kind)


def _storage(column: Any) -> Any:
    """One plain array, from a column that may be chunked or of an extension type."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return getattr(column, "storage", column)


def _lengths(lists: Any) -> Array:
    return lists.value_lengths().fill_null(0).to_numpy()


def _sizes(vectors: Any) -> Array:
    if not pa.types.is_struct(vectors.type):
        return _lengths(vectors)
    declared = vectors.field("size").cast(pa.int64()).fill_null(0).to_numpy()
    return np.where(_is_dense(vectors), _lengths(vectors.field("values")), declared)


def _is_dense(vectors: Any) -> Array:
    return vectors.field("type").to_numpy(zero_copy_only=False) == _SPARK_DENSE


def _has_sparse_rows(vectors: Any) -> bool:
    return pa.types.is_struct(vectors.type) and not _is_dense(vectors).all()


def _elements(lists: Any, dtype: Any) -> Array:
    """The elements of all lists, with NaN for null."""
    elements = lists.flatten().cast(pa.from_numpy_dtype(dtype), safe=False)
    return elements.to_numpy(zero_copy_only=False)


def _with_missing_sparse_rows(rows: Array, is_present: Array) -> Array:
    from scipy.sparse import csr_array, vstack

    if is_present.all():
        return rows
    missing = csr_array(np.full((1, rows.shape[1]), np.nan, rows.dtype))
    return vstack([missing, rows], format="csr")[np.cumsum(is_present) * is_present]
