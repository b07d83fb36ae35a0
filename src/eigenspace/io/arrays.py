"""Readers for matrices: in memory, `.npy` and sparse `.npz`."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from eigenspace.backend.arrays import Array, is_sparse
from eigenspace.backend.memory import require_memory
from eigenspace.backend.sparse import without_narrow_duplicates
from eigenspace.backend.tiles import rows_of, runs
from eigenspace.io.reader import PART_CELLS, Part, Reader, Selection, take_columns
from eigenspace.io.streams import reporting_damage
from eigenspace.sources.read_options import ReadOptions


class MatrixReader(Reader):
    def __init__(self, name: str, matrix: Array):
        if matrix.dtype.kind not in "fiub":
            raise ValueError(f"{name} holds {matrix.dtype} values. Save plain real numbers.")
        if not 2 <= matrix.ndim <= 4 or 0 in matrix.shape[1:]:
            raise ValueError(
                f"{name} has the shape {matrix.shape}. Save rows × columns, or a stack of images."
            )
        self.name, self._matrix = name, matrix
        self.n_rows, self.n_columns = matrix.shape[0], math.prod(matrix.shape[1:])
        self.image_shape = matrix.shape[1:] if matrix.ndim > 2 else None
        self.n_stored = matrix.nnz if is_sparse(matrix) else None
        self.is_loaded = is_sparse(matrix)

    def parts(self, selection: Selection) -> Iterator[Part]:
        cells = self.n_rows * self.n_columns if self.n_stored is None else self.n_stored
        height = max(1, 8 * PART_CELLS * self.n_rows // max(cells, 1))
        return (self._part(rows, selection) for rows in runs(self.n_rows, height))

    def whole(self, selection: Selection) -> Part | None:
        uncopied = selection.numeric == range(self.n_columns) or self.n_stored is not None
        return self._part(slice(0, self.n_rows), selection) if uncopied else None

    def dtype(self, columns: Sequence[int]) -> np.dtype:
        return np.dtype(str(self._matrix.dtype.name))

    def _rows(self, rows: slice) -> Array:
        return rows_of(self._matrix, rows)

    def _part(self, rows: slice, selection: Selection) -> Part:
        values = self._rows(rows)
        labels = {self.column_name(c): _column(values, c) for c in selection.labels}
        place = self.counting_rows(rows.start + 1)
        return Part(take_columns(values, selection.numeric), pl.DataFrame(labels), place)


class NpyReader(MatrixReader):
    def __init__(self, path: Path):
        self._path = path
        super().__init__(str(path), self._mapped())

    def _mapped(self) -> Array:
        with reporting_damage(self._path):
            try:
                return np.asarray(np.lib.format.open_memmap(self._path, mode="r"))
            except ValueError as error:
                if "Python objects" not in str(error):
                    raise
        raise ValueError(f"{self._path} holds Python objects. Save numbers.")

    def _rows(self, rows: slice) -> Array:
        # Map each part separately, so that its pages are released when the part is freed.
        values = self._mapped()[rows].reshape(-1, self.n_columns)
        return values.astype(self.dtype(()), copy=False)


def open_npy(path: Path, options: ReadOptions) -> Reader:
    return NpyReader(path)


def open_npz(path: Path, options: ReadOptions) -> Reader:
    from scipy.sparse import csr_array, load_npz

    with reporting_damage(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            is_matrix = "format.npy" in archive.namelist()
        if is_matrix:
            require_memory(2 * size, f"The sparse matrix in {path}", "Split it.")
            matrix = load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format()  # SciPy does not validate the indices
    if not is_matrix:
        raise ValueError(
            f"{path} is not a sparse matrix from scipy.sparse.save_npz. Save a dense one as .npy."
        )
    return MatrixReader(str(path), without_narrow_duplicates(csr_array(matrix)))


def _column(values: Array, column: int) -> Array:
    return values[:, [column]].toarray()[:, 0] if is_sparse(values) else values[:, column]
