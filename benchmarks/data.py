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


def topic_counts(n, d, entries, decay, seed=0):
    """Log counts, as of genes in cells or of words in documents.

    Each row draws half its entries from one of 40 topics, whose sizes fall as 1/i^decay. Without
    decay there are no topics and all columns are equally common, so the spectrum is flat.
    """
    rng, n_topics = np.random.default_rng(seed), 40
    popularity = rng.permutation((np.arange(d) + 30.0) ** -min(decay, 1))
    sizes = np.arange(1.0, n_topics + 1) ** -min(decay, 1.5)
    topics = rng.choice(n_topics, n, p=sizes / sizes.sum())
    lengths = rng.poisson(entries / n * rng.lognormal(-0.08, 0.4 * bool(decay), n))
    rows = np.repeat(np.arange(n, dtype=np.int32), lengths)
    columns = np.empty_like(rows)
    for topic in range(n_topics):
        own = np.flatnonzero(topics[rows] == topic)
        chances = popularity * (1 + rng.gamma(0.1, 10, d) * bool(decay))
        columns[own] = rng.choice(d, len(own), p=chances / chances.sum())
    counts = scipy.sparse.csr_array((rng.geometric(0.5, len(rows)), (rows, columns)), shape=(n, d))
    return counts.log1p()


def fashion_mnist():
    """60,000 × 784 bytes (Xiao, Rasul and Vollgraf, 2017), from Debian's dataset-fashion-mnist."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    pixels = gzip.decompress((folder / "train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784).copy()


def reference_variances(X, k):
    """The leading variances in float64, from data centred twice, by SciPy alone."""
    n, d = X.shape
    if scipy.sparse.issparse(X):
        return sparse_reference(X, k)[0]
    Z = X - X[0].astype(np.float64)
    Z -= Z.mean(axis=0)
    return scipy.linalg.eigvalsh(Z.T @ Z if n >= d else Z @ Z.T)[::-1] / (n - 1)


def sparse_reference(X, count):
    """The leading variances and directions of a sparse matrix, by ARPACK in float64."""
    X = X.astype(np.float64)
    (n, d), mean = X.shape, X.mean(axis=0)
    covariance = scipy.sparse.linalg.LinearOperator(
        (d, d), lambda v: (X.T @ (X @ v) - n * mean * (mean @ v)) / (n - 1), dtype=float
    )
    values, vectors = scipy.sparse.linalg.eigsh(covariance, count, tol=1e-12)
    return values[::-1], vectors.T[::-1]
