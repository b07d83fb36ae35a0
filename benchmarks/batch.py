"""Batch fits beside the peers: python -m benchmarks.batch [--all-peers] [NAME...]"""

import argparse
import logging
import re
import statistics
import sys
import warnings
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numkong
import numpy as np
import scipy.sparse
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA as SklearnPCA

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
from eigenspace import PCA

ACCURATE = 1e-3  # a peer counts if its variances are this close
ROUNDS = 3


def fashion_float64():
    """Divided by 255: whole numbers would be multiplied as the bytes are."""
    return data.fashion_mnist() / 255


WORKLOADS = {
    "tiny": ("150 × 4, k=2", lambda: load_iris().data, 2),
    "narrow": ("2,000,000 × 32, k=8", partial(data.synthetic, 2_000_000, 32), 8),
    "tall": ("500,000 × 128, k=16", partial(data.synthetic, 500_000, 128), 16),
    "fashion": ("Fashion-MNIST float64, k=50", fashion_float64, 50),
    "fashion-2": ("the same, k=2", fashion_float64, 2),
    "fashion-bytes": ("the same as uint8, k=50", data.fashion_mnist, 50),
    "embeddings": (
        "100,000 × 1,536 float32, k=256",
        partial(data.synthetic, 100_000, 1536, "float32"),
        256,
    ),
    "wide": ("400 × 65,536, k=50", partial(data.synthetic, 400, 65_536), 50),
    "wide-95": ("the same, 95% of the variance", partial(data.synthetic, 400, 65_536), 0.95),
    "square": ("5,000 × 4,000, k=20", partial(data.synthetic, 5000, 4000), 20),
    "sparse": (
        "sparse 100,000 × 20,000, 7M entries, k=50",
        partial(data.sparse_counts, 100_000, 20_000, 7_000_000),
        50,
    ),
}

# Left out of the mean, which already has these numbers twice.
EXTRA = {
    "fashion-whole": (
        "Fashion-MNIST float64, not divided, k=50",
        lambda: data.fashion_mnist() * 1.0,
        50,
    ),
}


class Run(NamedTuple):
    name: str
    seconds: float
    error: float
    fit: object


def variances_from(estimator, X, k, **options):
    return estimator(k, **options).fit(X).explained_variance_


def faiss_variances(X, k):
    import faiss

    pca = faiss.PCAMatrix(X.shape[1], k)
    pca.max_points_per_d = len(X)  # or it fits a sample
    pca.train(np.ascontiguousarray(X, dtype=np.float32))
    return faiss.vector_to_array(pca.eigenvalues)[:k] / (len(X) - 1)


def peers(X, k):
    """A function of X and k for each peer that can take them, unless it would need minutes."""
    (n, d), sparse, counted = X.shape, scipy.sparse.issparse(X), isinstance(k, int)
    solvers = {
        "covariance_eigh": d <= 5000,
        "arpack": counted and k < min(n, d, 300),
        "randomized": counted and not sparse,
        "full": not sparse and n * d * min(n, d) <= 4e10,
    }
    yield "scikit-learn", partial(variances_from, SklearnPCA)
    for solver in filter(solvers.get, solvers):
        yield solver, partial(variances_from, SklearnPCA, svd_solver=solver)
    if find_spec("sklearnex") and not sparse:
        from sklearnex.decomposition import PCA as IntelPCA

        yield "intelex", partial(variances_from, IntelPCA)
    if find_spec("faiss") and counted and not sparse and min(n, d) <= 2000:
        yield "faiss", faiss_variances


def run(name, fit, expected, to_beat=np.inf):
    """A call that takes three times too long is not repeated."""
    variances, seconds = best_time(fit, patience=min(4, max(0.3, 1.5 * to_beat)))
    return Run(name, seconds, relative_error(variances, expected), fit)


def fastest(runs):
    accurate = (run for run in runs if run.error <= ACCURATE)
    return min(accurate, key=lambda run: run.seconds, default=Run("none", np.inf, np.nan, None))


def rematch(runs):
    """Each in turn again, so that a busy moment of the machine decides nothing."""
    for _ in range(ROUNDS - 1):
        times = [best_time(run.fit, patience=1.5)[1] for run in runs]
        runs = [r._replace(seconds=min(r.seconds, t)) for r, t in zip(runs, times, strict=True)]
    return runs


def ceilings():
    """The operations a second of GEMM in each type, and the bytes a second that all cores read."""
    rates = {}
    for dtype in ("float64", "float32"):
        square = np.ones((3000, 3000), dtype)
        rates[dtype] = 2 * 3000**3 / best_time(partial(np.dot, square, square))[1]
    square = np.ones((3000, 3000), "uint8")
    multiply = partial(
        numkong.dots_packed, square, numkong.dots_pack(square, dtype="uint8"), threads=0
    )
    rates["uint8"] = 2 * 3000**3 / best_time(multiply)[1]
    cells = np.ones(2**26)
    return rates, cells.nbytes / best_time(partial(np.dot, cells, cells))[1]


def fraction_of_ceiling(X, pca, seconds, rates, bandwidth):
    """What the route's products alone need, at the GEMM rate or the bandwidth, over the time."""
    if scipy.sparse.issparse(X):
        return "-"
    is_bytes = (X[::97] == X[::97].astype("uint8")).all()
    rate, diagnostics = rates["uint8" if is_bytes else X.dtype.name], pca.diagnostics_
    if diagnostics.solver == "krylov":  # a pass for the means, and one for each step of 8 vectors
        steps = int(re.search(r"(\d+) steps", diagnostics.reason)[1])
        least = X.nbytes / bandwidth + steps * max(X.nbytes / bandwidth, 32 * X.size / rate)
    else:
        lift = 2 * pca.n_components_ * (diagnostics.solver == "dual")
        least = max(X.size * (min(X.shape) + lift) / rate, X.nbytes / bandwidth)
    return f"{least / seconds:.0%}"


def _leaders(runs):
    """The fastest accurate peer, and the fastest accurate solver of scikit-learn."""
    return fastest(runs), fastest(run for run in runs if run.name not in ("faiss", "intelex"))


def compare(title, X, k, show_all, limits):
    """Prints one row. Returns our speed over the fastest accurate peer's, and scikit-learn's."""
    expected = data.reference_variances(X, k)
    ours, others = run("eigenspace", partial(variances_from, PCA, X, k), expected), []
    for name, fit in peers(X, k):
        try:
            others.append(run(name, partial(fit, X, k), expected, fastest(others).seconds))
        except RuntimeError as error:
            print(f"{name} failed on {title}: {error}", file=sys.stderr)
    leaders = {leader.name: leader for leader in _leaders(others) if leader.fit}
    ours, *again = rematch([ours, *leaders.values()])
    others = list(({peer.name: peer for peer in others + again}).values())
    best, best_of_sklearn = _leaders(others)
    ratios = best.seconds / ours.seconds, best_of_sklearn.seconds / ours.seconds

    def figures(run):
        return f"{duration(run.seconds)}, {run.error:.0e}"

    print_row(
        title,
        (pca := PCA(k).fit(X)).diagnostics_.solver,
        f"{figures(ours)}, {peak_megabytes(ours.fit):.0f} MB",
        fraction_of_ceiling(X, pca, ours.seconds, *limits),
        f"{best.name}: {figures(best)}, {peak_megabytes(best.fit):.0f} MB",
        f"**{ratios[0]:.2f}×**",
        f"{ratios[1]:.2f}×",
        "; ".join(f"{peer.name}: {figures(peer)}" for peer in others)
        if show_all
        else figures(others[0]),
    )
    return ratios


def main():
    parser, workloads = argparse.ArgumentParser(description=__doc__), WORKLOADS | EXTRA
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(workloads))
    parser.add_argument("--all-peers", action="store_true", help="show every peer's figures")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print_machine()
    rates, bandwidth = limits = ceilings()
    print(*(f"GEMM in {name}: {rate / 1e9:.0f} Gop/s," for name, rate in rates.items()), end=" ")
    print(f"reading: {bandwidth / 1e9:.0f} GB/s\n")
    print_header(
        "Workload",
        "Solver",
        "eigenspace: time, error, memory",
        "Fraction of the ceiling",
        "Fastest accurate peer",
        "Ratio",
        "Over scikit-learn's fastest accurate solver",
        "All peers" if arguments.all_peers else "scikit-learn's default",
    )
    ratios = {}
    for name in arguments.names or workloads:
        title, make, k = workloads[name]
        ratios[name] = compare(title, make(), k, arguments.all_peers, limits)
    if counted := [pair for name, pair in ratios.items() if name in WORKLOADS]:
        over_all, over_sklearn = map(statistics.geometric_mean, zip(*counted, strict=True))
        print(f"\nGeometric means: {over_all:.2f}× all peers, {over_sklearn:.2f}× scikit-learn")


if __name__ == "__main__":
    main()
