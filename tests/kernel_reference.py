"""Kernel PCA as the textbook has it, and data for it."""

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

DEFINITE = ["linear", "rbf", "poly", "cosine", "laplacian"]
NAMED = [*DEFINITE, "sigmoid"]


def kernel_matrix(name, A, B, gamma=None, degree=3, coef0=1):
    A, B = np.asarray(A, dtype=float), np.asarray(B, dtype=float)
    gamma = 1 / A.shape[1] if gamma is None else gamma
    match name:
        case "linear":
            return A @ B.T
        case "rbf":
            return np.exp(-gamma * cdist(A, B, "sqeuclidean"))
        case "laplacian":
            return np.exp(-gamma * cdist(A, B, "cityblock"))
        case "poly":
            return (gamma * A @ B.T + coef0) ** degree
        case "sigmoid":
            return np.tanh(gamma * A @ B.T + coef0)
    lengths = np.outer(np.linalg.norm(A, axis=1), np.linalg.norm(B, axis=1))
    return A @ B.T / np.where(lengths > 0, lengths, 1)


class Reference:
    def __init__(self, name, X, **parameters):
        self.kernel = lambda rows: kernel_matrix(name, rows, X, **parameters)
        self.K, self.H = self.kernel(X), np.eye(len(X)) - 1 / len(X)
        values, vectors = np.linalg.eigh(self.H @ self.K @ self.H)
        self.values, self.vectors = values[::-1], vectors[:, ::-1]
        self.ratios = self.values / self.values[self.values > 0].sum()

    def scores(self, rows, k):
        centred = (self.kernel(rows) - self.K.mean(axis=0)) @ self.H
        return centred @ self.vectors[:, :k] / np.sqrt(self.values[:k])


def assert_same_scores(found, expected, tolerance=1e-7):
    """Up to sign, and relative to the largest score of each component."""
    signs, sizes = np.sign((found * expected).sum(axis=0)), np.abs(expected).max(axis=0)
    np.testing.assert_allclose(found * signs / sizes, expected / sizes, rtol=0, atol=tolerance)


def cloud(n, d=6, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d)) * np.linspace(1.5, 0.5, d) + 0.3


def sparse_cloud(n, d=200, seed=0):
    """About 2% full, with a column that is full and a row that is nearly empty."""
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 2, (n, d)) * (rng.random((n, d)) < 0.08 / np.arange(1, d + 1) ** 0.4)
    X[3] = 0
    X[:, 7] = rng.normal(5, 1, n)
    return scipy.sparse.csr_array(X)


def unequal_clusters(n, seed=0):
    """Nine rows in ten lie in one tight cluster, and the rest in 40 small ones."""
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random(n) < 0.9, 0, rng.integers(1, 41, n))
    return rng.normal(0, 3, (41, 8))[labels] + rng.normal(0, 0.05, (n, 8))
