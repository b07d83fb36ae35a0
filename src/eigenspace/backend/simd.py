"""Compiled products of a matrix with a few vectors, for the extra `fast`.

The vectors are the lanes of SIMD values, so each entry of the matrix costs one multiply-add. The
matrix is prefetched, so reading it overlaps with the arithmetic. Every kernel adds to `out`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from eigenspace.backend.jit import Function, Index, has_wide_registers

_FLOAT64 = np.dtype(np.float64)
_LINE = 64  # bytes in a cache line, and in a SIMD value
_AHEAD = 256  # stored entries, which cover the latency of memory
_PANEL = 1024  # columns. Their vectors stay in cache, and float32 sums stay short.


@functools.cache
def sparse_product(
    gather: bool, values: np.dtype, index: np.dtype, width: int
) -> Callable[..., None]:
    """f(n, indptr, indices, data, V, out): X V for a CSR matrix of n rows if `gather`, else XᵀV.

    V and `out` are float64 and `width` columns wide, which is 4 or a multiple of 8. The operations
    and their order are SciPy's, so the results have the same bits.
    """
    f = Function(1, index, index, values, _FLOAT64, _FLOAT64, fused=_scipy_fuses())
    (n,), (indptr, indices, data, vectors, out) = f.integers, f.arrays
    shape = simd, _ = f.simd(_FLOAT64, min(width, 8)), max(1, width // 8)
    held = f.registers(_FLOAT64, width)
    with f.loop(0, n) as i:
        held.store((out if gather else vectors).offset(i * width).load(*shape))
        with f.loop(indptr.integer(i), indptr.integer(i + 1)) as entry:
            data.prefetch(entry + _AHEAD)
            indices.prefetch(entry + _AHEAD)
            x, j = data.broadcast(entry, simd), indices.integer(entry) * width
            total, factor = (held, vectors.offset(j)) if gather else (out.offset(j), held)
            total.store(f.add_products(total.load(*shape), x, factor.load(*shape)))
        if gather:
            out.offset(i * width).store(held.load(*shape))
    return f.compiled()


@functools.cache
def half_gram(index: np.dtype) -> Callable[..., None]:
    """f(n, d, indptr, indices, data, out): H with XᵀX = H + Hᵀ, for a float64 CSR matrix."""
    f = Function(2, index, index, _FLOAT64, _FLOAT64)
    (n, d), (indptr, indices, data, out) = f.integers, f.arrays
    scalar = f.simd(_FLOAT64, 1)
    with f.loop(0, n) as i, f.loop(indptr.integer(i), stop := indptr.integer(i + 1)) as first:
        x, row = data.broadcast(first, scalar), out.offset(indices.integer(first) * d)

        def add(entry: Index, value: Any) -> None:
            total = row.offset(indices.integer(entry))
            total.store(f.add_products(total.load(scalar, 1), x, [value]))

        add(first, *f.add_products([scalar(0)], scalar(0.5), [x]))
        with f.loop(first + 1, stop) as second:
            add(second, data.broadcast(second, scalar))
    return f.compiled()


@functools.cache
def dense_product(gather: bool, dtype: np.dtype, width: int) -> Callable[..., None]:
    """f(n, d, stride, X, V, out): X V for n × d row-major values if `gather`, else XᵀV.

    V and `out` are `width` columns wide, which fill whole cache lines.
    """
    f = Function(3, dtype, dtype, dtype)
    (n, d, stride), (matrix, vectors, out) = f.integers, f.arrays
    shape = simd, _ = f.simd(dtype, _LINE // dtype.itemsize), width * dtype.itemsize // _LINE

    def strip(i: Index, height: int, start: Index) -> None:
        """A few rows, which each have their total or their factor in registers."""
        rows = [matrix.offset((i + r) * stride) for r in range(height)]
        own = [(out if gather else vectors).offset((i + r) * width) for r in range(height)]
        held = [f.registers(dtype, width) for _ in rows]
        for registers, row in zip(held, own, strict=True):
            registers.store([simd(None)] * shape[1] if gather else row.load(*shape))
        with f.loop(start, (start + _PANEL).at_most(d)) as j:
            matrix.prefetch((i + height + (j & height - 1)) * stride + j)  # in the next strip
            shared = (vectors if gather else out).offset(j * width).load(*shape)
            for registers, row in zip(held, rows, strict=True):
                x, mine = row.broadcast(j, simd), registers.load(*shape)
                if gather:
                    registers.store(f.add_products(mine, x, shared))
                else:
                    shared = f.add_products(shared, x, mine)
            if not gather:
                out.offset(j * width).store(shared)
        for registers, row in zip(held, own, strict=True) if gather else ():
            row.store(f.add_products(row.load(*shape), simd(1), registers.load(*shape)))

    height = 8 if has_wide_registers() else 4
    with f.loop(0, d, _PANEL) as start:
        with f.loop(0, n & -height, height) as i:
            strip(i, height, start)
        with f.loop(n & -height, n) as i:
            strip(i, 1, start)
    return f.compiled()


def _scipy_fuses() -> bool:
    """Whether SciPy's build rounds a multiply-add once, as those for Arm do."""
    x = 1 + 2.0**-30
    return bool((csr_array([[1, x]]) @ np.repeat([[-x * x], [x]], 8, axis=1)).any())
