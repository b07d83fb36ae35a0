"""SIMD routines for bytes and float16, which BLAS and NumPy lack. They come from NumKong."""

import functools

import numpy as np

from eigenspace.backend.arrays import Array


@functools.cache
def has_vector_code() -> bool:
    """Whether NumKong is installed, and has AVX2 or Arm's dot products to beat NumPy with."""
    try:
        import numkong
    except ImportError:  # it has no wheel for some platforms
        return False
    capabilities = numkong.get_capabilities()
    return capabilities["haswell"] or capabilities["neonsdot"]


def upper_overlaps(rows: Array) -> Array:
    """rows rowsᵀ for up to 66,000 columns of bytes. Entries below the diagonal are undefined."""
    import numkong

    return np.asarray(numkong.dots_symmetric(rows))


def widened(halves: Array) -> Array:
    """A float16 matrix as float32, fifteen times as fast as NumPy converts it."""
    import numkong

    if halves.strides[0] == 2 != halves.strides[1]:
        return widened(halves.T).T
    singles = np.empty(halves.shape, np.float32)
    packed = np.require(halves, None, ["C", "A"]).view(np.float16)  # NumKong also rejects "<f2"
    numkong.astype(packed, "float32", out=singles)
    return singles
