"""Streams beside scikit-learn's IncrementalPCA: python -m benchmarks.stream [NAME...]"""

import copy
import sys
import time
from functools import partial

import numpy as np
from sklearn.decomposition import IncrementalPCA as SklearnIncrementalPCA

from benchmarks import data
from benchmarks.measure import (
    best_time,
    duration,
    print_header,
    print_machine,
    print_row,
    relative_error,
)
from eigenspace import IncrementalPCA


def learn(started, X, size, scored):
    """The variances after learning `X`, a batch at a time, on top of the model `started`."""
    online = copy.deepcopy(started)
    for start in range(0, len(X), size):
        rows = X[start : start + size]
        if scored:
            online.transform(rows)
        online.partial_fit(rows)
    return online.explained_variance_


def compare(title, X, k, size, head=0, scored=False, **options):
    """`head` rows are learned before the clock starts: scikit-learn cannot begin with one."""
    expected, cells, times = data.reference_variances(X, k), [], []
    for online in (IncrementalPCA(k, **options), SklearnIncrementalPCA(k)):
        if head:
            online.partial_fit(X[:head])
        variances, seconds = best_time(partial(learn, online, X[head:], size, scored), 3, 2)
        times.append(seconds / (len(X) - head if size == 1 else 1))
        cells += [duration(times[-1]), f"{relative_error(variances, expected):.1e}"]
    print_row(title, *cells, f"**{times[1] / times[0]:.2f}×**")


def fashion(n_rows=None):
    return data.fashion_mnist()[:n_rows] / 255


def orthonormality():
    """A million updates of one row each. The read after each row empties the buffer."""
    X, online = data.synthetic(1_000_000, 30), IncrementalPCA(5, max_rank=5)
    started, worst = time.perf_counter(), 0
    for row in X:
        components = online.partial_fit(row[None]).components_
        worst = max(worst, np.abs(components @ components.T - np.eye(5)).max())
    seconds = time.perf_counter() - started
    print(f"\n1,000,000 single-row updates in {seconds:.0f} s: orthonormal to {worst:.1e}")


WORKLOADS = {
    "batches": lambda: compare("Fashion-MNIST in batches of 1,000, k=50", fashion(), 50, 1000),
    "wide": lambda: compare(
        "6,000 × 16,384 in batches of 200, k=20", data.synthetic(6000, 16_384), 20, 200
    ),
    "rows": lambda: compare("one row, d=784, k=10; per row", fashion(10_100), 10, 1, head=100),
    "scored": lambda: compare(
        "each row scored, then learned, `max_rank=20`",
        fashion(5100),
        10,
        1,
        head=100,
        scored=True,
        max_rank=20,
    ),
    "scored-exact": lambda: compare(
        "the same, exact, after 10,000 rows", fashion(10_500), 10, 1, head=10_000, scored=True
    ),
    "orthonormality": orthonormality,
}


def main():
    print_machine()
    print_header("Workload", "eigenspace", "Error", "scikit-learn", "Error", "Ratio")
    for name in sys.argv[1:] or WORKLOADS:
        WORKLOADS[name]()


if __name__ == "__main__":
    main()
