"""Large jobs under a memory cap, and Ctrl-C in long ones: python -m benchmarks.stress [NAME...]

Each case runs in a process of its own. Linux only.
"""

import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_info

from benchmarks import data
from benchmarks.measure import duration, print_header, print_machine, print_row, relative_error
from eigenspace import PCA, IncrementalPCA, KernelPCA, SparsePCA, load, read

PERIOD = 200
CAP = 1 << 30  # bytes, beyond what the process holds when its input is ready


def periodic(n, d, dtype="float64"):
    """Windows on a periodic series: a view of any size, whose rows and columns repeat."""
    walk = np.random.default_rng(0).standard_normal(PERIOD).cumsum()
    series = (255 * (walk - walk.min()) / np.ptp(walk)).astype(dtype)
    return sliding_window_view(np.resize(series, n + d - 1), d)


def error_of(model, X, scores=None):
    """Against the SVD of one period, for a fit with ddof=0. Of scores, the last rows count."""
    n_columns = min(X.shape[1], PERIOD)
    period = X[:PERIOD, :n_columns].astype(np.float64)
    expected = np.linalg.svdvals(period - period.mean(axis=0)) ** 2 / PERIOD
    expected *= X.shape[1] / n_columns
    found = [model.explained_variance_] + ([] if scores is None else [scores[-PERIOD:].var(axis=0)])
    return max(relative_error(variances, expected) for variances in found)


def view(n, d, k, dtype="float64"):
    X, pca = periodic(n, d, dtype), PCA(k, ddof=0)
    return lambda: error_of(pca, X, pca.fit_transform(X))


def mapped(n, d):
    X, pca = periodic(n, d, "uint8"), PCA(2, ddof=0)
    stored = np.lib.format.open_memmap("rows.npy", "w+", X.dtype, X.shape)
    stored[:] = X
    rows = np.load("rows.npy", mmap_mode="r")
    return lambda: error_of(pca, X, pca.fit_transform(rows))


def write_files(count, X):
    pl.DataFrame(np.ascontiguousarray(X)).write_csv("0.csv")
    for number in range(1, count):
        shutil.copy("0.csv", f"{number}.csv")


def files(count, n, d):
    write_files(count, X := periodic(n, d, "uint8"))
    return lambda: error_of(PCA(8, ddof=0).fit(read("*.csv")), X)


def stream(n, d, batch):
    X, online = periodic(n, d), IncrementalPCA(8, ddof=0)

    def job():
        for start in range(0, n, batch):
            online.partial_fit(X[start : start + batch])
        return error_of(online, X)

    return job


def sparse(n, d, each):
    """Row i has its entries in group i mod g of the columns, so each group is one component."""
    groups, pca = d // each, PCA(8, ddof=0, center=False)
    sizes, group = 1 / np.arange(1, groups + 1), np.arange(n) % groups
    columns = (group[:, None] * each + np.arange(each)).ravel()
    parts = (np.repeat(sizes[group], each), columns, np.arange(n + 1) * each)
    X, expected = scipy.sparse.csr_array(parts, shape=(n, d)), each * sizes**2 / groups

    def job():
        squares = (pca.fit_transform(X)[-groups:] ** 2).mean(axis=0)
        return max(relative_error(found, expected) for found in (pca.explained_variance_, squares))

    return job


def kernel(n, d, **options):
    X, gamma = periodic(n, d), 1e-4 / d
    K = np.exp(-gamma * ((X[:PERIOD, None] - X[:PERIOD]) ** 2).sum(axis=2))
    H = np.eye(PERIOD) - 1 / PERIOD
    expected = np.linalg.eigvalsh(H @ K @ H)[::-1] / PERIOD
    model = KernelPCA(5, kernel="rbf", gamma=gamma, **options)

    def job():
        variances = model.fit_transform(X)[-PERIOD:].var(axis=0)
        return max(relative_error(found, expected) for found in (model.eigenvalues_ / n, variances))

    return job


def variant(n, d, kind):
    """A bootstrap, or an estimator whose variances are those of PCA."""
    X = periodic(n, d)

    def job():
        if kind == "bootstrap":
            low, high = (model := PCA(2, ddof=0).fit(X)).bootstrap(X).explained_variance
            assert np.all((low < model.explained_variance_) & (model.explained_variance_ < high))
        else:
            model = kind.fit(X)
        return error_of(model, X)

    return job


LARGE = {
    "tall": ("20,000,000 × 32, k=2", partial(view, 20_000_000, 32, 2)),
    "wide": ("400 × 655,400, k=50", partial(view, 400, 655_400, 50)),
    "square": ("16,000 × 12,800, k=20", partial(view, 16_000, 12_800, 20)),
    "mapped": ("a memory map of 17,000,000 × 128 uint8, k=2", partial(mapped, 17_000_000, 128)),
    "sparse": ("sparse 1,000,000 × 200,000, 20M entries, k=8", partial(sparse, 10**6, 200_000, 20)),
    "files": ("10 CSV files, 10,000,000 × 32 in all, k=8", partial(files, 10, 1_000_000, 32)),
    "stream": ("a stream of 10,000,000 × 100, k=8", partial(stream, 10_000_000, 100, 1000)),
    "low-rank": ("a low-rank stream of 2,000 × 100,000, k=8", partial(stream, 2000, 100_000, 100)),
    "sparse-pca": (
        "SparsePCA, 10,000,000 × 100, k=4",
        partial(variant, 10**7, 100, SparsePCA(4, alpha=0, ddof=0)),
    ),
    "bootstrap": ("a bootstrap of 10,000,000 × 32, k=2", partial(variant, 10**7, 32, "bootstrap")),
    "kernel": ("exact RBF, 40,000 × 16, k=5", partial(kernel, 40_000, 16)),
    "landmarks": ("200 landmarks, 5,000,000 × 16", partial(kernel, 5_000_000, 16, n_landmarks=200)),
}


def under_the_cap(name):
    job, process = LARGE[name][1](), psutil.Process()

    def held():  # without the pages of mapped files, which the system may drop
        memory = process.memory_info()
        return memory.rss - memory.shared

    def watch():
        while not done.wait(0.002):
            samples.append(held())

    samples, done = [held()], threading.Event()
    threading.Thread(target=watch, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_DATA, (process.memory_info().data + CAP,) * 2)
    started = time.perf_counter()
    error = job()
    seconds = time.perf_counter() - started
    done.set()
    return duration(seconds), f"{(max(samples) - samples[0]) / 1e6:,.0f} MB", f"{error:.0e}"


def noise(n, d):
    """Windows on white noise. Its flat spectrum keeps any route busy."""
    return sliding_window_view(np.random.default_rng(0).standard_normal(n + d - 1), d)


RBF = partial(KernelPCA, 5, kernel="rbf")
LONG = {
    "covariance": (PCA(5, svd_solver="covariance_eigh"), "fit", partial(noise, 10**6, 2000)),
    "dual": (PCA(5, svd_solver="dual"), "fit", partial(noise, 2000, 10**6)),
    "krylov": (PCA(5, svd_solver="krylov"), "fit", partial(noise, 10**6, 20_000)),
    "svd": (PCA(5, svd_solver="full"), "fit", partial(noise, 10**6, 500)),
    "sparse-krylov": (PCA(300), "fit", partial(data.sparse_counts, 100_000, 50_000, 5_000_000)),
    "exact-stream": (IncrementalPCA(5), "partial_fit", partial(noise, 10**6, 2000)),
    "low-rank-stream": (IncrementalPCA(5, max_rank=99), "partial_fit", partial(noise, 10**5, 9999)),
    "exact-kernel": (RBF(), "fit", partial(noise, 40_000, 784)),
    "landmark-kernel": (RBF(n_landmarks=2000), "fit", partial(noise, 10**7, 16)),
    "dense-eigensolver": (PCA(), "fit", partial(noise, 4000, 4000)),
}
DELAYS = (0.5, 1.5, 2.5)


def interrupted(name):
    """The longest wait for Ctrl-C. The thread limits and the earlier model must be as they were."""
    estimator, method, make = LONG[name]
    X, waits = make(), []
    earlier = estimator.fit(X[:400]).transform(X[:5])
    limits = threadpool_info()
    signal.signal(signal.SIGALRM, signal.default_int_handler)  # an alarm acts as Ctrl-C does
    for delay in DELAYS:
        started = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, delay)
        try:
            getattr(estimator, method)(X)
        except KeyboardInterrupt:
            waits.append(time.perf_counter() - started - delay)
        else:
            raise AssertionError(f"{name} ended before it was interrupted")
        assert threadpool_info() == limits
        np.testing.assert_array_equal(estimator.transform(X[:5]), earlier)
    return max(waits)


COMMANDS = {
    "command-csv": ["-k5", "--scores=scores.csv", "*.csv"],
    "command-landmarks": ["-k5", "--kernel=rbf", "--landmarks=2000", "0.csv"],
}


def interrupted_command(name):
    """The longest wait for the process to end. It leaves no file but a whole model."""
    write_files(16, noise(200_000, 32))
    model, waits = Path("model.npz"), []
    PCA(1).fit(noise(9, 9)).save(model)
    earlier, contents = model.read_bytes(), set(Path().iterdir())
    command = [sys.executable, "-m", "eigenspace", "fit", "-o", model, *COMMANDS[name]]
    for delay in DELAYS:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        time.sleep(delay)
        started = time.perf_counter()
        process.send_signal(signal.SIGINT)
        assert process.wait() in (130, -signal.SIGINT)
        waits.append(time.perf_counter() - started)
        # The model is saved before the scores are written, so it may be the new one.
        assert model.read_bytes() == earlier or load(model).n_components_ == 5
        assert set(Path().iterdir()) == contents
    return max(waits)


def apart(function, name):
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, spawn, os.chdir, (folder,)) as pool,
    ):
        return pool.submit(function, name).result()


def main(names):
    print_machine()
    print_header("Job", "Time", "Memory", "Error")
    for name in filter(LARGE.__contains__, names):
        print_row(LARGE[name][0], *apart(under_the_cap, name))
    print()
    print_header("Ctrl-C in", "Longest wait")
    for name in filter(LONG.__contains__, names):
        print_row(name, f"{apart(interrupted, name):.2f} s")
    for name in filter(COMMANDS.__contains__, names):
        print_row(name, f"{apart(interrupted_command, name):.2f} s")


if __name__ == "__main__":
    main(sys.argv[1:] or [*LARGE, *LONG, *COMMANDS])
