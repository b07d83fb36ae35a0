"""Stacks matrices, spilling to a temporary file when they are too large for memory."""

import itertools
import mmap
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from eigenspace.backend.arrays import Array, is_sparse, stack
from eigenspace.backend.tiles import runs
from eigenspace.sources.table import Table

_MOST_HELD = 1 << 28  # bytes
_MOST_MAPPED = 1 << 29
_PIECE = 1 << 26
_SPARE_DISK = 1 << 28


def stacked(parts: Iterable[Array], dtype: np.dtype | None = None, *, lazily: bool = False) -> Any:
    """Stack the parts vertically. Without a `dtype` they are assumed to fit in memory.

    With `lazily`, a very large result is a `Table`, and only the slices in use are resident.
    """
    parts, held, size = iter(parts), [], 0
    for part in parts:
        held.append(part)
        size += 0 if is_sparse(part) else part.nbytes
        if dtype is not None and size > _MOST_HELD:
            rest, held = itertools.chain(iter(held), parts), []
            return _spooled(rest, dtype, part.shape[1], lazily)
    return stack(held)


def _spooled(parts: Iterable[Array], dtype: np.dtype, n_columns: int, lazily: bool) -> Any:
    folder, file = tempfile.gettempdir(), tempfile.TemporaryFile()  # noqa: SIM115

    def mapped() -> Array:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), dtype).reshape(-1, n_columns)

    def read(rows: slice, columns: slice) -> Array:
        """A slab of columns touches the whole file, so it is copied from one piece at a time."""
        if (view := mapped()[rows, columns]).shape[1] == n_columns:
            return view
        out = np.empty(view.shape, dtype)
        for piece in runs(len(out), max(1, _PIECE // (n_columns * dtype.itemsize))):
            out[piece] = mapped()[rows, columns][piece]
        return out

    weakref.finalize(mapped, file.close)  # the file is anonymous, and lasts as long as its maps
    for part in parts:
        if shutil.disk_usage(folder).free < _SPARE_DISK + part.size * dtype.itemsize:
            raise OSError(
                f"These rows need a temporary copy, and {folder} is full after "
                f"{file.tell() / 2**30:,.1f} GiB. Set TMPDIR to a folder with more room."
            )
        file.write(np.ascontiguousarray(part, dtype).data)
    file.flush()
    table = Table((file.tell() // (n_columns * dtype.itemsize), n_columns), read, (1, 1))
    return table if lazily and file.tell() > _MOST_MAPPED else mapped()
