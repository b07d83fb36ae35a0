"""Row-wise preprocessing steps. Each may overwrite its argument, which is dense or CSR.

A missing value is NaN and stays so. Sums over a row take only its other values.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eigenspace.backend.arrays import Array, Floats, is_sparse

TOTAL = 10_000


def cells_of(rows: Array) -> Array:
    """The stored values, as a view."""
    return rows.data if is_sparse(rows) else rows


def _row_sums(rows: Array, cells: Array) -> Floats:
    """For each row, the sum of `cells`, which correspond to the stored values of `rows`."""
    cells = np.where(np.isnan(cells), 0, cells).astype(np.float64, copy=False)
    if is_sparse(rows):
        return type(rows)((cells, rows.indices, rows.indptr), rows.shape) @ np.ones(rows.shape[1])
    return cells.sum(axis=1)


def _divided(rows: Array, divisors: Floats) -> Array:
    """A row whose divisor is 0 holds only zeros, and keeps them."""
    divisors = np.where(divisors > 0, divisors, 1)
    cells = cells_of(rows)
    cells /= np.repeat(divisors, np.diff(rows.indptr)) if is_sparse(rows) else divisors[:, None]
    return rows


def _lengths(rows: Array) -> Floats:
    return np.sqrt(_row_sums(rows, np.square(cells_of(rows), dtype=np.float64)))


def _n_observed(rows: Array) -> Floats:
    return np.maximum(np.count_nonzero(~np.isnan(rows), axis=1), 1)


def of_total(rows: Array, totals: Floats) -> Array:
    return _divided(rows, totals / TOTAL)


def _total(rows: Array) -> Array:
    return of_total(rows, _row_sums(rows, cells_of(rows)))


def _log1p(rows: Array) -> Array:
    np.log1p(cells_of(rows), out=cells_of(rows))
    return rows


def _l2(rows: Array) -> Array:
    return _divided(rows, _lengths(rows))


def _centred(rows: Array) -> Array:
    rows -= np.fmax.reduce(rows, axis=1, keepdims=True)  # so that a constant row becomes exactly 0
    rows -= (_row_sums(rows, rows) / _n_observed(rows))[:, None]
    return rows


def _snv(rows: Array) -> Array:
    """The standard normal variate (Barnes, Dhanoa and Lister, 1989)."""
    rows = _centred(rows)
    return _divided(rows, _lengths(rows) / np.sqrt(np.maximum(_n_observed(rows) - 1, 1)))


def _clr(rows: Array) -> Array:
    """The centred log-ratio (Aitchison, 1986)."""
    return _centred(np.log(rows, out=rows))


class Step(NamedTuple):
    apply: Callable[[Array], Array]
    keeps_zeros: bool
    refuses: Callable[[Array], Array] | None = None  # marks the values outside its domain
    domain: str = ""
    inverse: str | None = None  # the name of an array API function


STEPS = {
    "total": Step(_total, True, lambda x: x < 0, "values that are not negative"),
    "log1p": Step(_log1p, True, lambda x: x <= -1, "values above -1", "expm1"),
    "log": Step(np.log, False, lambda x: x <= 0, "positive values", "exp"),
    "l2": Step(_l2, True),
    "snv": Step(_snv, False),
    "clr": Step(_clr, False, lambda x: x <= 0, "positive values"),
}
