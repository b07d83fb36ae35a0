"""The Gram matrix XᵀX of one tile."""

from operator import iadd

import numpy as np

from eigenspace.linalg.arrays import Array, is_sparse, namespace
from eigenspace.linalg.openblas import UNPACKED_TERMS
from eigenspace.linalg.products import dot, is_long, over_slabs, suits_dense_products
from eigenspace.linalg.sparse import row_view
from eigenspace.linalg.tiles import dense, runs, tile_height

_MIRRORED = 128  # columns at a time
_FOREIGN_PANEL = 256  # columns


def gram_height(n_columns: int) -> int:
    """Rows enough that their product outweighs the cost of adding it to a total."""
    height = tile_height(n_columns, at_least=min(4 * n_columns, max(4096, n_columns)))
    return height - height % 256


def gram(tile: Array) -> Array:
    """tileᵀ tile, dense."""
    n_rows, n_columns = tile.shape
    if type(tile) is np.ndarray:
        if n_columns >= 8 and n_rows * n_columns**2 <= UNPACKED_TERMS and tile.flags.f_contiguous:
            return np.dot(tile.T, tile.copy(order="K"))  # a copy keeps it from SYRK
    elif is_sparse(tile):
        if not suits_dense_products(tile):
            return dense(tile.T @ tile)
        tile = tile.tocsr()
        parts = (row_view(tile, rows) for rows in runs(n_rows, gram_height(n_columns)))
        return sum(gram(dense(part)) for part in parts)
    elif min(n_rows, n_columns) >= 2 * _FOREIGN_PANEL:
        return _foreign_triangle(tile)
    return dot(tile.T, tile)


def gram_of_rows(rows: Array) -> Array:
    """rows rowsᵀ. BLAS would share out the small result, and have every thread read all rows."""
    if not is_long(rows):
        return gram(rows.T)
    return over_slabs(rows, lambda columns: gram(rows[:, columns].T), iadd)


def mirrored(upper: Array) -> Array:
    """The matrix with its lower triangle overwritten by its upper one."""
    for part in runs(len(upper), _MIRRORED):
        corner = upper[part, part]
        np.copyto(corner, corner.T, where=np.tri(len(corner), k=-1, dtype=bool))
        upper[part.stop :, part] = upper[part, part.stop :].T
    return upper


def _foreign_triangle(tile: Array) -> Array:
    """These libraries have no SYRK, so the upper triangle is taken in panels, and mirrored."""
    size = tile.shape[1]
    product = namespace(tile).empty((size, size), dtype=tile.dtype, device=tile.device)
    for panel in runs(size, _FOREIGN_PANEL * (1 + size // 4096)):
        rest = slice(panel.start, size)
        part = dot(tile[:, panel].T, tile[:, rest])
        product[panel, rest], product[rest, panel] = part, part.T
    return product
