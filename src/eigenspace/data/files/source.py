"""CSV and `.npy` files as one source of rows."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from eigenspace.data.inputs import as_source
from eigenspace.data.matrix import MatrixSource
from eigenspace.data.source import Block
from eigenspace.linalg.arrays import Array
from eigenspace.linalg.tiles import runs, tile_height


class Files(MatrixSource):
    def __init__(self, paths: list[Path], matrix: Array, labels: pl.DataFrame):
        opened = as_source(matrix)
        assert isinstance(opened, MatrixSource)
        super().__init__(opened.matrix, opened.precision, opened.names)
        self.paths, self._labels = paths, labels
        self.set_aside = dict.fromkeys(labels.columns, "text")

    def batches(self) -> Iterator[tuple[Block, pl.DataFrame]]:
        """Each block, with the columns that were set aside."""
        for rows in runs(self.n_rows, tile_height(self.n_columns)):
            yield self.block(rows), self._labels[rows]


def read(*paths: str | os.PathLike[str], columns: Sequence[str] | None = None) -> Files:
    """The numeric columns of the files, or those named."""
    files = [Path(path) for path in paths]
    if files[0].suffix == ".npy":
        arrays = [np.load(file, mmap_mode="r") for file in files]
        return Files(files, arrays[0] if len(arrays) == 1 else np.vstack(arrays), pl.DataFrame())
    try:
        table = pl.concat(pl.read_csv(f.read_bytes(), infer_schema_length=None) for f in files)
        numbers = table.select(columns or pl.selectors.numeric())
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"Cannot read {files[0]}: {str(error).splitlines()[0]}") from None
    return Files(files, numbers, table.drop(numbers.columns))
