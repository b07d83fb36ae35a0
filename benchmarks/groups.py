"""A model for each key, and moving windows, beside a loop over scikit-learn's `PCA`.

python -m benchmarks.groups
"""

import numpy as np
from sklearn import decomposition

from benchmarks.measure import (
    best_time,
    duration,
    print_header,
    print_machine,
    print_row,
    relative_error,
)
from eigenspace import GroupedPCA, rolling_pca

K = 3
SOLVERS = ("auto", "covariance_eigh")


def rows(n, d, power, rng):
    """Variances that fall as 1 / i^power."""
    rotation = np.linalg.qr(rng.standard_normal((d, d)))[0]
    return rng.standard_normal((n, d)) * np.arange(1, d + 1) ** (-power / 2) @ rotation


def compare(name, ours, parts):
    """The loop gets its parts ready-made."""
    found, seconds = best_time(ours)
    cells = [name, duration(seconds)]
    for solver in SOLVERS:
        fit = decomposition.PCA(K, svd_solver=solver).fit
        expected, theirs = best_time(lambda f=fit: [f(X).explained_variance_ for X in parts], 2, 2)
        cells += [duration(theirs), f"{theirs / seconds:.1f}×"]
    print_row(*cells, f"{relative_error(found, np.array(expected)):.0e}")


def grouped(name, sizes, d, rng, shuffled=False):
    X, keys = rows(sizes.sum(), d, 1, rng), np.repeat(np.arange(len(sizes)), sizes)
    parts = np.split(X, sizes.cumsum()[:-1])
    if shuffled:
        order = rng.permutation(len(X))
        X, keys = X[order], keys[order]

    def ours():
        fitted = GroupedPCA(K).fit(X, groups=keys)
        return fitted.explained_variance_[np.argsort(fitted.keys_)]

    compare(name, ours, parts)


def rolling(n, window, d, power, rng):
    X = rows(n, d, power, rng)
    parts = [X[start : start + window] for start in range(n - window + 1)]
    name = f"windows of {window:,} × {d} over {n:,} rows, {'falling' if power else 'flat'} spectrum"
    compare(name, lambda: rolling_pca(X, window, K).explained_variance, parts)


def main():
    rng = np.random.default_rng(1)
    print_machine()
    print_header("Workload", "Time", *(t for s in SOLVERS for t in (s, "Ratio")), "Difference")
    grouped("5,000 groups of 200 × 12", np.full(5000, 200), 12, rng)
    grouped("the same, rows shuffled", np.full(5000, 200), 12, rng, shuffled=True)
    grouped(
        "2,000 groups of 20 to 1,000 × 40, shuffled", rng.integers(20, 1000, 2000), 40, rng, True
    )
    rolling(5000, 250, 100, 1, rng)
    rolling(5000, 250, 100, 0, rng)
    rolling(6000, 1500, 12, 1, rng)
    rolling(3000, 60, 30, 1, rng)


if __name__ == "__main__":
    main()
