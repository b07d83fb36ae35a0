"""OpenBLAS features that NumPy does not expose: unpacked small products and in-place SYRK."""

import ctypes
import functools
from typing import Any

from eigenspace.backend.arrays import Array
from eigenspace.backend.blas_limit import blas_libraries

# With AVX-512, OpenBLAS skips packing up to this many multiply-adds. Above that, it first packs a
# copy, which costs more than a narrow product itself.
UNPACKED_TERMS = 1_000_000
_UNPACKED_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}
_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED, _UPPER = 101, 111, 112, 121  # from cblas.h


@functools.cache
def multiplies_unpacked() -> bool:
    kernels = {getattr(library, "architecture", None) for library in blas_libraries()}
    return bool(kernels & _UNPACKED_KERNELS)


def adds_in_place() -> bool:
    """Whether `add_upper_gram` is available, as it is with the OpenBLAS in NumPy's wheels."""
    return _syrk(4) is not None and _syrk(8) is not None


def add_upper_gram(total: Array, tile: Array) -> None:
    """Add the upper triangle of tileᵀ tile to `total`, which is C-ordered and of the same type.

    NumPy would make and mirror a new matrix for each tile, and SciPy would hold the GIL.
    """
    n_rows, size = tile.shape
    if total.shape != (size, size) or total.dtype != tile.dtype or not total.flags.c_contiguous:
        raise ValueError("The total does not match the tile.")
    down, across = (stride / tile.itemsize for stride in tile.strides)
    if across == 1 and down >= size and tile.flags.aligned:
        form, pitch = _TRANSPOSED, int(down)
    elif down == 1 and across >= n_rows and tile.flags.aligned:
        form, pitch = _AS_IT_IS, int(across)
    else:
        tile, form, pitch = tile.copy(), _TRANSPOSED, size
    rows, out = tile.ctypes.data, total.ctypes.data
    _syrk(tile.itemsize)(_ROW_MAJOR, _UPPER, form, size, n_rows, 1, rows, pitch, 1, out, size)


@functools.cache
def _syrk(itemsize: int) -> Any:
    """The symbol name guarantees the interface: CBLAS with 64-bit integers."""
    letter, real = ("s", ctypes.c_float) if itemsize == 4 else ("d", ctypes.c_double)
    flag, size, address = ctypes.c_int, ctypes.c_int64, ctypes.c_void_p
    routine = ctypes.CFUNCTYPE(
        None, flag, flag, flag, size, size, real, address, size, real, address, size
    )
    name = f"scipy_cblas_{letter}syrk64_"
    owners = [library.dynlib for library in blas_libraries() if hasattr(library.dynlib, name)]
    return routine((name, owners[0])) if owners else None
