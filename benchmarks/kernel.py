"""Kernel PCA beside scikit-learn: python -m benchmarks.kernel [NAME...]"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA as SklearnPCA
from sklearn.decomposition import KernelPCA as SklearnKernelPCA
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

from benchmarks import data
from benchmarks.measure import (
    best_time,
    duration,
    peak_megabytes,
    print_header,
    print_machine,
    print_row,
    relative_error,
)
from eigenspace import KernelPCA

ACCURATE = 1e-3  # a peer counts if its eigenvalues are this close
timed = partial(best_time, repeats=12, patience=6)  # the cost of fresh memory varies widely


def fashion(n):
    return data.fashion_mnist()[:n] / 255


def exact(title, X, k, kernel="rbf", solvers=("auto", "arpack", "randomized"), **options):
    """ARPACK, run to rounding, is the reference. scikit-learn's default is slow on many rows."""
    ours = KernelPCA(k, kernel=kernel, **options)
    seconds = timed(partial(ours.fit, X))[1]
    peers = {}
    for solver in solvers:
        peer = SklearnKernelPCA(k, kernel=kernel, eigen_solver=solver, random_state=0, **options)
        peers[solver] = timed(partial(peer.fit, X))
    expected = peers.get("arpack", peers[solvers[0]])[0].eigenvalues_.astype(float)
    expected = expected[expected > 1e-6 * expected[0]]

    def error(model):
        return relative_error(model.eigenvalues_[: len(expected)], expected)

    accurate = {solver: run for solver, run in peers.items() if error(run[0]) <= ACCURATE}
    best = min(accurate, key=lambda solver: accurate[solver][1])
    peer, peer_seconds = accurate[best]
    default = peers.get("auto")
    print_row(
        title,
        f"{duration(seconds)}, {error(ours):.0e}, {peak_megabytes(partial(ours.fit, X)):.0f} MB",
        f"{best}: {duration(peer_seconds)}, {peak_megabytes(partial(peer.fit, X)):.0f} MB",
        f"**{peer_seconds / seconds:.1f}×**",
        f"{duration(default[1])}, {default[1] / seconds:.1f}×" if default else "",
    )


def exact_header():
    print_header(
        "Exact fit",
        "eigenspace: time, error, memory",
        "Fastest accurate solver",
        "Ratio",
        "Default",
    )


def targets():
    exact_header()
    exact("RBF, 4,000 × 784, k=10", fashion(4000), 10)
    quick = ("arpack", "randomized")
    exact("RBF, 10,000 × 784, k=10", fashion(10_000), 10, solvers=quick)
    exact("RBF, 10,000 × 16, k=10", data.synthetic(10_000, 16), 10, solvers=quick)


def others():
    exact_header()
    narrow = data.synthetic(4000, 16)
    sparse = scipy.sparse.csr_matrix(data.sparse_counts(4000, 20_000, 280_000))
    exact("RBF, 150 × 4, k=2", data.synthetic(150, 4), 2)
    exact("RBF, 1,000 × 16, k=2", narrow[:1000], 2)
    exact("RBF, 1,000 × 16, all", narrow[:1000], None, solvers=("auto",))
    exact("RBF, 3,000 × 16, k=100", narrow[:3000], 100)
    exact("RBF, 400 × 65,536, k=5", data.synthetic(400, 65_536), 5)
    exact("RBF, 4,000 × 784 float32, k=5", fashion(4000).astype("f4"), 5)
    exact("RBF, sparse 4,000 × 20,000, k=5", sparse, 5, gamma=0.01)
    for kernel in ("poly", "sigmoid", "cosine"):
        exact(f"{kernel}, 4,000 × 16, k=5", narrow, 5, kernel, solvers=("auto", "arpack"))
    exact("linear, 500 × 784, all", fashion(500), None, "linear", solvers=("auto",))
    exact("precomputed, 4,000, k=5", rbf_kernel(narrow), 5, "precomputed")


def transform():
    print_header(
        "`transform`, RBF, 4,000 training rows, k=10", "eigenspace", "scikit-learn", "Ratio"
    )
    pixels, narrow = fashion(24_000), data.synthetic(24_000, 16)
    sparse = scipy.sparse.csr_matrix(data.sparse_counts(24_000, 20_000, 1_680_000))
    for X, count in [
        (pixels, 20_000),
        (narrow, 20_000),
        (sparse, 20_000),
        (pixels, 1),
        (narrow, 1),
    ]:
        cells, times = [], []
        for kind in (KernelPCA, SklearnKernelPCA):
            model = kind(10, kernel="rbf", eigen_solver="arpack").fit(X[:4000])
            call = partial(model.transform, X[4000 : 4000 + count])
            times.append(timed(call)[1])
            cells.append(f"{duration(times[-1])}, {peak_megabytes(call):.0f} MB")
        title = f"{'sparse ' * (X is sparse)}{count:,} × {X.shape[1]:,}"
        print_row(title, *cells, f"**{times[1] / times[0]:.1f}×**")


def nystroem(X, k, m):
    return make_pipeline(Nystroem(n_components=m, random_state=0), SklearnPCA(k)).fit(X)


def missed_share(X, steps):
    """The share of the trace of an RBF kernel matrix that a Nystroem map misses."""
    return 1 - sum((steps.transform(part) ** 2).sum() for part in np.array_split(X, 20)) / len(X)


def landmarks():
    print_header("Landmarks, k=10", "eigenspace", "`Nystroem`, then `PCA`", "Ratio")
    narrow = data.synthetic(200_000, 8)
    for X, m in [(fashion(60_000), 1000), (narrow, 300), (narrow[:2000], 100)]:
        ours = KernelPCA(10, kernel="rbf", n_landmarks=m)
        fits = partial(ours.fit, X), partial(nystroem, X, 10, m)
        times = [timed(fit)[1] for fit in fits]
        cells = (
            f"{duration(seconds)}, {peak_megabytes(fit):.0f} MB"
            for seconds, fit in zip(times, fits, strict=True)
        )
        print_row(f"{m:,} of {len(X):,} × {X.shape[1]}", *cells, f"**{times[1] / times[0]:.1f}×**")


def large():
    """One run each, as nothing is left to warm up."""
    print_header("Large fit, RBF, k=10", "Time", "Memory beyond the data", "Solver")
    X = data.synthetic(1_000_000, 32)
    fits = {
        "1,000,000 × 32, 1,000 landmarks": (X, {"n_landmarks": 1000}),
        "the same with `gamma=0.001`": (X, {"n_landmarks": 1000, "gamma": 0.001}),
        "60,000 × 32, exact": (X[:60_000], {}),
    }
    for title, (rows, options) in fits.items():
        model, started = KernelPCA(10, kernel="rbf", **options), time.perf_counter()
        memory = peak_megabytes(partial(model.fit, rows))
        seconds = time.perf_counter() - started
        print_row(title, duration(seconds), f"{memory:,.0f} MB", model.diagnostics_.reason)


def approximation():
    print_header(
        "Landmarks of 10,000 × 784, k=10", "Worst eigenvalue", "Largest error", "Estimate", "Bound"
    )
    X = fashion(10_000)
    truth = KernelPCA(10, kernel="rbf", gamma="median").fit(X)
    for m in (100, 300, 1000):
        model = KernelPCA(10, kernel="rbf", gamma=truth.gamma_, n_landmarks=m).fit(X)
        worst = relative_error(model.eigenvalues_, truth.eigenvalues_)
        largest = (truth.eigenvalues_ - model.eigenvalues_).max()
        errors = (largest, model.diagnostics_.error_estimate, model.diagnostics_.error_bound)
        print_row(f"{m:,}", f"{worst:.2%} low", *(f"{error:,.1f}" for error in errors))


def clusters():
    """Nine rows in ten lie in one cluster, and the rest in 40 small ones."""
    print_header("Trace missed on unequal clusters", "eigenspace", "Uniform landmarks", "Ratio")
    rng, n = np.random.default_rng(0), 50_000
    labels = np.where(rng.random(n) < 0.9, 0, rng.integers(1, 41, n))
    X = rng.normal(0, 3, (41, 8))[labels] + rng.normal(0, 0.2, (n, 8))
    for m in (50, 100, 400):
        models = (KernelPCA(2, kernel="rbf", n_landmarks=m, random_state=s) for s in range(5))
        ours = np.mean([model.fit(X).diagnostics_.error_bound / n for model in models])
        maps = (Nystroem(n_components=m, random_state=s).fit(X) for s in range(5))
        uniform = np.mean([missed_share(X, steps) for steps in maps])
        print_row(f"{m} landmarks", f"{ours:.2%}", f"{uniform:.2%}", f"**{ours / uniform:.2f}**")


TABLES = {
    t.__name__: t for t in (targets, others, transform, landmarks, approximation, clusters, large)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TABLES))
    names = parser.parse_args().names
    warnings.simplefilter("ignore")
    print_machine()
    for name in names or TABLES:
        TABLES[name]()
        print()


if __name__ == "__main__":
    main()
