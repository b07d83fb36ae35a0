"""Exact products of whole numbers that fit in a byte: pixels, genotypes, ratings, flags.

A processor multiplies them several times as fast as floats, but BLAS has no routine for them.
"""

import numpy as np

from eigenspace.linalg.arrays import Array, Floats, is_by_columns
from eigenspace.linalg.gram import mirrored
from eigenspace.linalg.narrow_types import has_vector_code, upper_overlaps
from eigenspace.linalg.tiles import runs, tile_height

# Sums of up to 66,000 products fit in 32 bits. A power of two would crowd a few sets of the cache.
_HEIGHTS = (6016, 30_016)
_SAMPLE_ROWS = 16
_LEAST_CHECKED = 100  # columns, from which float64 products outweigh the check of a wider type


def byte_products(rows: Array) -> tuple[Floats, Floats] | None:
    """Σ x and Σ x xᵀ without any rounding, or None if the rows do not suit."""
    if (byte := _byte_type(rows)) is None:
        return None
    n_rows, size = rows.shape
    height = min(n_rows, int(np.clip(2 * tile_height(size), *_HEIGHTS)))
    vectors, total = np.ones((size + 1, height), byte), np.zeros((size + 1, size + 1))
    turned = height if is_by_columns(rows) else tile_height(2 * size, 256)
    for run in runs(n_rows, height):
        tile = rows[run]
        for part in runs(len(tile), turned):
            if (narrowed := _narrowed(tile[part], byte)) is None:
                return None
            vectors[:size, part] = narrowed.T
        total += upper_overlaps(vectors[:, : len(tile)])
    return total[:size, size].copy(), mirrored(total[:size, :size].copy())


def _byte_type(rows: Array) -> str | None:
    """The type that would hold the rows, going by a few of them."""
    if type(rows) is not np.ndarray:
        return None
    if rows.itemsize == 1:
        byte = "int8" if rows.dtype.kind == "i" else "uint8"
    elif rows.shape[1] < _LEAST_CHECKED * (2.5 if rows.dtype.char in "ef" else 1):
        return None
    else:
        sample = rows[:: 1 + len(rows) // _SAMPLE_ROWS]
        byte = "int8" if sample.min() < 0 else "uint8"
        if _narrowed(sample, byte) is None:
            return None
    return byte if has_vector_code() else None


@np.errstate(invalid="ignore")
def _narrowed(rows: Array, byte: str) -> Array:
    narrowed = rows.astype(byte, copy=False)
    return narrowed if rows.itemsize == 1 or (narrowed == rows).all() else None
