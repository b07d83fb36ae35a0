"""Inputs for the sweep, drawn from a seed."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import scipy.linalg
import scipy.sparse

from benchmarks import data

DECAYS = {"flat": 0.0, "slow": 0.5, "1/i": 1.0, "steep": 3.0}
DTYPES = ["float64"] * 5 + ["float32"] * 4 + ["float16", "uint8", "int16", "int32", "int64", "bool"]
FORMS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
    "CSR": scipy.sparse.csr_array,
    "CSC": scipy.sparse.csc_array,
}
_MOST_WORK = 4e10  # n d min(n, d), so that a reference takes seconds


class Case(NamedTuple):
    seed: int
    n: int
    d: int
    k: int | float | None
    dtype: str
    form: str
    spectrum: str
    density: float
    scale: bool
    weighted: bool

    @classmethod
    def drawn(cls, seed, most_cells, forms=tuple(FORMS)):
        rng = np.random.default_rng(seed)

        def between(low, high):
            return float(np.exp(rng.uniform(np.log(low), np.log(high))))

        n = d = 0
        while min(n, d) < 2 or n < 8 or n * d * min(n, d) > _MOST_WORK:
            cells, aspect = between(200, most_cells) ** 0.5 * most_cells**0.5, between(3e-3, 1e5)
            cells = between(200, 1e5) if rng.random() < 0.2 else cells
            n, d = round((cells * aspect) ** 0.5), round((cells / aspect) ** 0.5)
        form = str(rng.choice(["C", "C", *forms]))
        sparse = form.startswith("CS")
        k = [round(between(1, min(n - 1, d - sparse)))] * 4 + [0.9, None]
        return cls(
            seed,
            n,
            d,
            k[rng.integers(4 if sparse else 6)],  # no peer takes the others with sparse data
            str(rng.choice(DTYPES[:9] if sparse else DTYPES)),
            form,
            str(rng.choice(list(DECAYS))),
            between(max(1e-3, 5 / min(n, d)), 0.3 + 5 / min(n, d)) if sparse else 1.0,
            scale=bool(rng.random() < 0.25),
            weighted=bool(rng.random() < 0.15),
        )

    def __str__(self):
        parts = [f"{self.n:,} × {self.d:,}", f"k={self.k}", self.dtype, self.form, self.spectrum]
        parts += [f"{self.density:.1%} full"] * (self.density < 1)
        parts += ["scaled"] * self.scale + ["weighted"] * self.weighted
        return ", ".join(parts)

    def values(self):
        """The table as a dense array, and its weights."""
        rng = np.random.default_rng([self.seed, 1])
        X = data.synthetic(self.n, self.d, seed=self.seed, decay=DECAYS[self.spectrum])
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


def reference(X, weights, scale):
    """Every variance and direction, from the SVD of the data centred twice in float64."""
    weights = np.ones(len(X)) if weights is None else weights
    Z = X - X[0].astype(np.float64)
    Z -= np.average(Z, axis=0, weights=weights)
    Z *= np.sqrt(weights / (weights.sum() - 1))[:, None]
    if scale:
        lengths = np.linalg.norm(Z, axis=0)
        Z /= np.where(lengths > 0, lengths, 1)
    if len(Z) > 2 * Z.shape[1]:
        Z = np.linalg.qr(Z, mode="r")
    _, singular_values, directions = scipy.linalg.svd(Z, full_matrices=False)
    return singular_values**2, directions


def share_of_contract(variances, components, expected, single):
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
