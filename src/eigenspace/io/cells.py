"""Readers for single-cell data: AnnData objects and `.h5ad` files."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from eigenspace.backend.arrays import Array, Floats, is_sparse, precision_of
from eigenspace.backend.memory import require_memory
from eigenspace.backend.threads import prefetch
from eigenspace.backend.tiles import rows_of, runs
from eigenspace.io.reader import (
    ANNOTATION,
    PART_CELLS,
    ROW_ID,
    UNUSED,
    Part,
    Reader,
    Selection,
    distinct_names,
    frame_of,
    listed,
    take_columns,
)
from eigenspace.io.streams import reporting_damage
from eigenspace.parameters import argument
from eigenspace.sources.inputs import open_matrix
from eigenspace.sources.lazy import is_instance
from eigenspace.sources.read_options import ReadOptions

_VARIABLE = "highly_variable"
_SAMPLE_ROWS = 256

Opener = Callable[[], AbstractContextManager[Any]]


class CellReader(Reader):
    """Cells × genes. Rows keep their totals over all genes, whichever genes are selected."""

    labels: pl.DataFrame

    def __init__(
        self, name: str, opener: Opener, genes: Any, labels: pl.DataFrame, used: Array | None = None
    ):
        """`opener` gives the matrix, in memory or on disk, and `used` marks the default genes."""
        self.name, self._opener, self.labels = name, opener, labels
        self.names, self.n_totalled = gene_names(genes), len(genes)
        self.annotations = dict.fromkeys(labels.columns, ANNOTATION) | {labels.columns[0]: ROW_ID}
        with opener() as matrix:
            self.n_rows, self.n_columns = map(int, matrix.shape)
            if (self.n_rows, self.n_columns) != (len(labels), len(genes)):
                raise ValueError(
                    f"{name} names {len(labels):,} cells and {len(genes):,} genes, but its matrix "
                    f"has {self.n_rows:,} × {self.n_columns:,} values. Export it again."
                )
            self._head = head = self._rows(matrix, slice(0, min(self.n_rows, _SAMPLE_ROWS)))
            self.is_loaded = is_sparse(matrix)
            if is_sparse(head):
                self.n_stored = _n_entries(matrix) or head.nnz * self.n_rows // (head.shape[0] or 1)
        if used is not None:
            self.aside = dict.fromkeys(np.flatnonzero(~used).tolist(), UNUSED)
            self.notes = [
                f"{name}: used the {used.sum():,} of {len(used):,} genes that are marked "
                f"{_VARIABLE}. Pass {argument(_VARIABLE, False)} for all."
            ]

    def n_stored_in(self, columns: Any) -> int | None:
        if self.n_stored is None:
            return None
        return self.n_stored * (1 + take_columns(self._head, columns).size) // (1 + self._head.size)

    def dtype(self, columns: Any) -> np.dtype:
        return self._head.dtype

    def whole(self, selection: Selection) -> Part | None:
        if not (self.is_loaded and len(selection.numeric) == self.n_columns):
            return None
        with self._opener() as matrix:
            return Part(take_columns(matrix, selection.numeric), self.labels, self.counting_rows(1))

    def parts(self, selection: Selection) -> Iterator[Part]:
        cells = self.n_rows * self.n_columns if self.n_stored is None else self.n_stored
        height = max(1, 2 * PART_CELLS * self.n_rows // max(cells, 1))
        with self._opener() as matrix:
            slabs = ((rows, self._rows(matrix, rows)) for rows in runs(self.n_rows, height))
            for rows, everything in prefetch(slabs):  # selecting takes as long as reading
                values = take_columns(everything, selection.numeric)
                totals = None if values is everything else _totals(everything)
                place = self.counting_rows(rows.start + 1)
                yield Part(values, self.labels[rows], place, totals=totals)

    def _rows(self, matrix: Any, rows: slice) -> Array:
        if is_sparse(matrix):
            return rows_of(matrix, rows)
        with reporting_damage(self.name):
            values = matrix[rows]
            values = values.compute() if hasattr(values, "compute") else values
            if is_sparse(values):
                (values := values.tocsr()).check_format()  # SciPy trusts the indices
        return open_matrix(values)[0]  # type: ignore[return-value]


def gene_names(genes: Any) -> tuple[str, ...]:
    """A name that repeats takes its position, so that in another order it matches no other gene."""
    counts = Counter(names := list(map(str, genes)))
    return distinct_names(n if counts[n] == 1 else f"{n}_{i}" for i, n in enumerate(names, 1))


def open_anndata(adata: Any, options: ReadOptions) -> Reader:
    name, layer = "The AnnData", options.layer or "X"
    layers = ["X", *["raw"] * (adata.raw is not None), *filter(None, adata.layers)]
    _require_layer(name, layer, layers)
    owner = adata.raw if layer == "raw" else adata
    if (matrix := owner.X if layer in ("X", "raw") else adata.layers[layer]) is None:
        _require_layer(name, layer, layers[1:])
    matrix = _by_rows(name, matrix)
    return _reader(name, lambda: nullcontext(matrix), adata.obs, owner.var, options)


def open_h5ad(path: Path, options: ReadOptions) -> Reader:
    """Reads single elements, as `read_h5ad` loads every layer even of a backed file."""
    import h5py
    from anndata.io import read_elem, sparse_dataset

    name, layer = str(path), options.layer or "X"
    with reporting_damage(path), h5py.File(path) as file:
        keys = {own: key for own, key in (("X", "X"), ("raw", "raw/X")) if key in file}
        keys |= {own: f"layers/{own}" for own in file.get("layers", ())}
        is_old = isinstance(file["obs"], h5py.Dataset)
        if layer in keys and not is_old:
            obs, var = (
                read_elem(file["obs"]),
                read_elem(file["raw/var" if layer == "raw" else "var"]),
            )
    if is_old:
        raise ValueError(f"{path} is from before anndata 0.7. Read it with anndata, and save it.")
    _require_layer(name, layer, list(keys))

    @contextmanager
    def on_disk() -> Iterator[Any]:
        with h5py.File(path) as file:
            with reporting_damage(path):
                element = file[keys[layer]]
                matrix = sparse_dataset(element) if isinstance(element, h5py.Group) else element
            yield matrix

    with on_disk() as stored:
        loaded = _by_rows(name, stored)
    opener = on_disk if loaded is stored else lambda: nullcontext(loaded)
    return _reader(name, opener, obs, var, options)


def _reader(name: str, opener: Opener, obs: Any, var: Any, options: ReadOptions) -> Reader:
    used = None
    if options.highly_variable and _VARIABLE in var:
        used = var[_VARIABLE].isin([True, "True"]).to_numpy()
        if not used.any():
            raise ValueError(
                f"{name} marks no gene as {_VARIABLE}. Pass {argument(_VARIABLE, False)}."
            )
    labels = frame_of([(obs.index.name or "cell", obs.index), *obs.items()])
    return CellReader(name, opener, var.index, labels, used)


def _require_layer(name: str, layer: str, layers: list[str]) -> None:
    if layer not in layers:
        raise ValueError(
            f"{name} has no matrix {layer!r}. It has {listed(layers, 20) or 'none'}. Choose one "
            f"with {argument('layer')}."
        )


def _by_rows(name: str, matrix: Any) -> Any:
    """The matrix, or a CSR copy in memory if it is stored by columns."""
    if is_instance(matrix, "anndata.abc.CSCDataset"):
        what = f"The matrix of {name}, which is stored by genes,"
        require_memory(24 * _n_entries(matrix), what, "Save it as CSR.")
        with reporting_damage(name):
            (matrix := matrix.to_memory()).check_format()
    return open_matrix(matrix.tocsr())[0] if is_sparse(matrix) else matrix


def _n_entries(matrix: Any) -> int:
    """0 if it is not known."""
    return len(matrix.group["data"]) if hasattr(matrix, "group") else getattr(matrix, "nnz", 0)


@np.errstate(all="ignore")
def _totals(values: Array) -> Floats:
    """The sum of each row's observed values."""
    if not is_sparse(values):
        return np.nansum(values, axis=1, dtype=np.float64)
    filled, totals = np.flatnonzero(np.diff(values.indptr)), np.zeros(values.shape[0])
    totals[filled] = np.add.reduceat(
        values.data, values.indptr[filled], dtype=precision_of(values.dtype)
    )
    if len(incomplete := np.flatnonzero(np.isnan(totals))):
        totals[incomplete] = _totals(values[incomplete].toarray())
    return totals
