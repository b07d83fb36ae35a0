"""Inputs for the sweep, drawn from a seed, and their reference results."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import scipy.linalg
import scipy.sparse

from benchmarks import data

DECAYS = {"flat": 0.0, "slow": 0.5, "1/i": 1.0, "steep": 3.0}
FLOATS = ["float64", "float32"]
DTYPES = FLOATS * 4 + ["float64", "float16", "uint8", "int16", "int32", "int64", "bool"]
PLAIN = ["C", "C", "Fortran", "pandas", "Polars"]


def _with_long_indices(X):
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


FORMS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
    "CSR": scipy.sparse.csr_array,
    "CSR, 64-bit": lambda X: _with_long_indices(scipy.sparse.csr_array(X)),
    "CSC": scipy.sparse.csc_array,
}


class Case(NamedTuple):
    seed: int
    n: int
    d: int
    k: int | float | None
    dtype: str
    form: str
    spectrum: str
    density: float = 1.0
    scale: bool = False
    weighted: bool = False
    counts: bool = False  # whether it is a large sparse matrix of log counts

    def __str__(self):
        parts = [f"{self.n:,} × {self.d:,}", f"k={self.k}", self.dtype, self.form, self.spectrum]
        parts += [f"{self.density:.1%} full"] * (self.density < 1)
        parts += ["scaled"] * self.scale + ["weighted"] * self.weighted
        return ", ".join(parts)

    def values(self):
        """The table, which is dense unless it holds counts, and its weights."""
        rng, decay = np.random.default_rng([self.seed, 1]), DECAYS[self.spectrum]
        if self.counts:
            X = data.topic_counts(self.n, self.d, self.density * self.n * self.d, decay, self.seed)
            return X.astype(self.dtype), None
        X = data.synthetic(self.n, self.d, seed=self.seed, decay=decay)
        if self.spectrum == "flat":
            X += rng.standard_normal(X.shape)
        if self.density < 1:
            X *= rng.random(X.shape) < self.density
        if self.dtype == "bool":
            X = np.median(X, axis=0) < X
        elif np.dtype(self.dtype).kind != "f":
            X = np.rint((X - X.min()) * (255 / np.ptp(X)))
        weights = rng.integers(1, 4, self.n).astype(float) if self.weighted else None
        return X.astype(self.dtype), weights


class Draw:
    """Sizes are drawn evenly on a logarithmic scale."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def between(self, low, high):
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def one_of(self, choices):
        return list(choices)[self.rng.integers(len(choices))]

    def shape(self, cells, aspects, least, most_work):
        """`most_work` limits n d min(n, d), so that a reference takes seconds."""
        n = d = 0
        while min(n, d) < least or n < 8 or n * d * min(n, d) > most_work:
            size, aspect = self.between(*cells), self.between(*aspects)
            n, d = round((size * aspect) ** 0.5), round((size / aspect) ** 0.5)
        return n, d


def large(seed):
    draw = Draw(seed)
    n, d = draw.shape((1e7, 1e8), (1e-2, 1e4), 16, 2e11)
    k = round(draw.between(2, min(256, min(n, d) / 2)))
    return Case(seed, n, d, k, *map(draw.one_of, (FLOATS, PLAIN, DECAYS)))


def sparse(seed):
    draw, forms = Draw(seed), ("CSR", "CSR", "CSR, 64-bit", "CSC")
    n, d, k, entries = 1, 1, round(draw.between(10, 100)), draw.between(2e6, 2.5e7)
    while not 1e-3 < entries / (n * d) < 0.2:
        n, d = round(draw.between(5e3, 2e5)), round(draw.between(1e3, 3e4))
    kinds = map(draw.one_of, (FLOATS, forms, DECAYS))
    return Case(seed, n, d, k, *kinds, density=entries / (n * d), counts=True)


def small(seed):
    draw = Draw(seed)
    n, d = draw.shape((3e3, 8e6), (0.1, 1e3), 4, np.inf)
    k = round(draw.between(1, min(n, d) / 2))
    return Case(seed, n, d, k, *map(draw.one_of, (FLOATS, PLAIN, DECAYS)))


def mixed(seed, most_cells=1e7, forms=tuple(FORMS)):
    """Any type, form and k, with scaling and weights: a test of the contract more than of speed."""
    draw = Draw(seed)
    cells = (200, 1e5) if draw.rng.random() < 0.2 else ((200 * most_cells) ** 0.5, most_cells)
    (n, d), form = draw.shape(cells, (3e-3, 1e5), 2, 4e10), draw.one_of(["C", "C", *forms])
    is_sparse, least = form.startswith("CS"), 5 / min(n, d)
    k = round(draw.between(1, min(n - 1, d - is_sparse)))
    if is_sparse:  # no peer takes other values of k with sparse data
        dtype, density = draw.one_of(FLOATS), draw.between(max(1e-3, least), 0.3 + least)
    else:
        k, dtype, density = draw.one_of([k] * 4 + [0.9, None]), draw.one_of(DTYPES), 1.0
    scale, weighted = (draw.rng.random(2) < [0.25, 0.15]).tolist()
    return Case(seed, n, d, k, dtype, form, draw.one_of(DECAYS), density, scale, weighted)


CLASSES = {"large": large, "sparse": sparse, "small": small, "mixed": mixed}


def reference(X, weights, scale, count=None):
    """Variances and directions from data centred twice in float64: all, or more than `count`."""
    if scipy.sparse.issparse(X):
        return data.sparse_reference(X, count + 1)
    weights = np.ones(len(X)) if weights is None else weights
    Z = X - X[0].astype(np.float64)
    Z -= np.average(Z, axis=0, weights=weights)
    Z *= np.sqrt(weights / (weights.sum() - 1))[:, None]
    if scale:
        lengths = np.linalg.norm(Z, axis=0)
        Z /= np.where(lengths > 0, lengths, 1)
    if count and Z.size > 2e6 and (found := _squared_reference(Z, count + 1)):
        return found
    if len(Z) > 2 * Z.shape[1]:
        Z = np.linalg.qr(Z, mode="r")
    _, singular_values, directions = scipy.linalg.svd(Z, full_matrices=False)
    return singular_values**2, directions


def _squared_reference(Z, count):
    """Quicker than the SVD, and exact enough if the variances span at most five decades."""
    is_tall, side = len(Z) >= Z.shape[1], min(Z.shape)
    values, vectors = scipy.linalg.eigh(
        Z.T @ Z if is_tall else Z @ Z.T, subset_by_index=(max(0, side - count), side - 1)
    )
    if values[0] < 1e-5 * values[-1]:
        return None
    return values[::-1], (vectors.T if is_tall else (vectors / np.sqrt(values)).T @ Z)[::-1]


def fraction_of_contract(variances, components, expected, single):
    """The worst error over what the contract allows. Up to 1 is within it."""
    relative, floor, angle = (1e-4, 1e-6, 1e-2) if single else (1e-9, 1e-10, 1e-6)
    values, directions = expected
    count = min(len(variances), int(np.count_nonzero(values >= floor * values[0])))
    worst = np.abs(np.asarray(variances[:count], float) / values[:count] - 1).max() / relative
    if components is None:
        return worst
    steps = -np.diff(values, prepend=np.inf, append=0)
    apart = np.flatnonzero((np.minimum(steps[:-1], steps[1:]) >= 1e-2 * values)[:count])
    found, true = np.asarray(components, float)[apart], directions[apart]
    errors = np.linalg.norm(found - true * np.sign(np.vecdot(found, true))[:, None], axis=1)
    return max(worst, errors.max(initial=0) / angle)
