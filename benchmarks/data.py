"""Seeded inputs for the benchmarks, and their reference spectra."""

import gzip
import os
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg


def synthetic(n, d, dtype="float64", seed=0, decay=1.0):
    """Variances that fall as 1/i^decay in random directions, noise, and a mean of 3 deviations."""
    rng, rank = np.random.default_rng(seed), min(n, d, 512)
    directions = np.linalg.qr(rng.standard_normal((d, rank)))[0].T
    mixing = (directions * np.arange(1, rank + 1)[:, None] ** (-decay / 2)).astype(dtype)
    mean = (3 * np.linalg.norm(mixing, axis=0) * rng.standard_normal(d)).astype(dtype)
    X, step = np.empty((n, d), dtype), max(1, 2**22 // d)
    for start in range(0, n, step):
        rows = X[start : start + step]
        rows[:] = rng.standard_normal((len(rows), rank), dtype=dtype) @ mixing + mean
        rows += rng.standard_normal(rows.shape, dtype=dtype) * (0.1 / d) ** 0.5
    return X


def sparse_counts(n, d, entries, seed=0):
    """Like a document-term matrix: column j is used in proportion to 1/(j + 10)."""
    rng, popularity = np.random.default_rng(seed), 1 / (np.arange(d) + 10.0)
    draws = int(entries * 1.08)  # some draws hit a cell twice
    columns = rng.permutation(d)[rng.choice(d, draws, p=popularity / popularity.sum())]
    cells = (rng.integers(0, n, draws).astype(np.int32), columns.astype(np.int32))
    return scipy.sparse.csr_array((rng.exponential(size=draws), cells), shape=(n, d))


def fashion_mnist():
    """60,000 × 784 bytes (Xiao, Rasul and Vollgraf, 2017), from Debian's dataset-fashion-mnist."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    pixels = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784).copy()


def reference_variances(X, k):
    """The leading variances in float64, from data centred twice, by SciPy alone."""
    n, d = X.shape
    if scipy.sparse.issparse(X):
        X = X.astype(np.float64)
        mean = X.mean(axis=0)
        covariance = scipy.sparse.linalg.LinearOperator(
            (d, d), lambda v: (X.T @ (X @ v) - n * mean * (mean @ v)) / (n - 1), dtype=float
        )
        return scipy.sparse.linalg.eigsh(covariance, k, tol=1e-13, return_eigenvectors=False)[::-1]
    Z = X - X[0].astype(np.float64)
    Z -= Z.mean(axis=0)
    return scipy.linalg.eigvalsh(Z.T @ Z if n >= d else Z @ Z.T)[::-1] / (n - 1)
