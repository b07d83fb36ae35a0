"""Rows of results, written a batch at a time."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from eigenspace.data.atomic import atomic_write
from eigenspace.linalg.arrays import Array

Part = tuple[pl.DataFrame, Array]  # the labels of some rows, and their numbers


def write_table(path: Path | None, names: Sequence[str], parts: Iterable[Part]) -> None:
    """Write in the format that the extension names, or as CSV to standard output."""
    if path is None:
        _write_csv(sys.stdout.buffer, names, parts)
        return
    with atomic_write(path) as file:
        if path.suffix.lower() == ".npy":
            _write_npy(file, parts)
        else:
            _write_csv(file, names, parts)


def _write_csv(file: BinaryIO, names: Sequence[str], parts: Iterable[Part]) -> None:
    for i, (labels, values) in enumerate(parts):
        frame = pl.DataFrame([*labels, *pl.DataFrame(values, schema=names, orient="row")])
        file.write(frame.write_csv(include_header=i == 0).encode())


def _write_npy(file: BinaryIO, parts: Iterable[Part]) -> None:
    """NumPy pads its header so that the number of rows can be filled in afterwards."""
    n_rows = 0
    for _, values in parts:
        n_rows += len(values)
        header = {"descr": values.dtype.str, "fortran_order": False}
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {**header, "shape": (n_rows, values.shape[1])})
        file.seek(0, 2)
        file.write(np.ascontiguousarray(values).data)
