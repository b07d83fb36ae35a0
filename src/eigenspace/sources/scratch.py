"""Stacks matrices, spilling to a temporary file when they are too large for memory."""

import itertools
import shutil
import tempfile
from collections.abc import Iterable

import numpy as np

from eigenspace.backend.arrays import Array, is_sparse, stack

_MOST_HELD = 1 << 28  # bytes
_SPARE_DISK = 1 << 28


def stacked(parts: Iterable[Array], dtype: np.dtype | None = None) -> Array:
    """Stack the parts vertically. Without a `dtype` they are assumed to fit in memory."""
    parts, held, size = iter(parts), [], 0
    for part in parts:
        held.append(part)
        size += 0 if is_sparse(part) else part.nbytes
        if dtype is not None and size > _MOST_HELD:
            rest, held = itertools.chain(iter(held), parts), []
            return _spooled(rest, dtype, part.shape[1])
    return stack(held)


def _spooled(parts: Iterable[Array], dtype: np.dtype, n_columns: int) -> Array:
    folder = tempfile.gettempdir()
    with tempfile.TemporaryFile() as file:  # anonymous; lasts as long as its memory map
        for part in parts:
            if shutil.disk_usage(folder).free < _SPARE_DISK + part.size * dtype.itemsize:
                raise OSError(
                    f"These rows need a temporary copy, and {folder} is full after "
                    f"{file.tell() / 2**30:,.1f} GiB. Set TMPDIR to a folder with more room."
                )
            file.write(np.ascontiguousarray(part, dtype).data)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+")).reshape(-1, n_columns)
