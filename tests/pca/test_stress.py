"""Sizes, magnitudes, threads, forks and Ctrl-C. The heavy cases are in benchmarks/stress.py."""

import itertools
import multiprocessing
import re
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from command import WINE
from numpy.testing import assert_allclose, assert_array_equal
from reference import box, planted
from threadpoolctl import threadpool_info, threadpool_limits

from eigenspace import PCA, IncrementalPCA, KernelPCA, load
from eigenspace.backend import blas_limit, threads
from eigenspace.backend.threads import prefetch
from eigenspace.kernels.functions import Gaussian

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
forking = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

SMALL = planted(120, 6) + 1
SMALL /= 1.1 * np.abs(SMALL).max()
TALL = planted(40_000, 30) + 3
HUGE, TINY = 2.0**498, 2.0**-492  # 8e149 and 8e-149, which scale without rounding


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr


def test_more_cells_than_int32_counts():
    """Rows 0, 1, 2, 3 mod 4 have one entry each, in four columns far apart."""
    n, d, rows = 20_000, 200_000, np.arange(20_000)
    X = scipy.sparse.csr_array((rows % 4 + 1.0, (rows, rows % 4 * 66_666)), shape=(n, d))
    assert X.indices.dtype == np.int64
    expected = np.linalg.eigvalsh(np.cov(np.diag([1.0, 2, 3, 4]), rowvar=False, ddof=0))[:1:-1]
    pca = PCA(2, ddof=0)
    assert_allclose(pca.fit_transform(X)[-4:].var(axis=0), expected, rtol=1e-9)
    assert_allclose(pca.explained_variance_, expected, rtol=1e-9)


@on_linux
def test_an_exact_kernel_fit_keeps_under_ulimit():
    """All tiles would take 1.3 GB."""
    python("""
import resource, numpy as np, psutil
from threadpoolctl import threadpool_limits
from eigenspace import KernelPCA
threadpool_limits(2)
X = np.tile([[0.0], [1.0]], (9000, 1))
cap = psutil.Process().memory_info().data * 3 // 2 + (700 << 20)
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
model = KernelPCA(1, kernel="poly", degree=1, gamma=1).fit(X)
np.testing.assert_allclose(model.eigenvalues_, len(X) / 4)
""")


@pytest.mark.parametrize(
    "model",
    [KernelPCA(1, n_landmarks=16, missing="drop"), IncrementalPCA(1, missing="drop")],
    ids=["landmarks", "stream"],
)
def test_a_large_batch_with_gaps_is_not_copied_whole(model):
    series = np.resize([1.0, -1.0], 500_063)
    series[0] = np.nan
    X = np.lib.stride_tricks.sliding_window_view(series, 64)
    tracemalloc.start()
    try:
        with threadpool_limits(1):
            model.partial_fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert_allclose(model.explained_variance_, 64, rtol=1e-5)


def streamed(estimator, X):
    for rows in np.array_split(X, 9):
        estimator.partial_fit(rows)
    return estimator


def page_of(model, X):
    """The report, without its code and images."""
    html = model.report(X, np.arange(len(X)) % 3).html
    return re.sub(r'(?s)<script.*?</script>|base64,[^"]*', "", html)


@pytest.mark.parametrize("size", [HUGE, TINY])
@pytest.mark.parametrize(
    "learn",
    [
        lambda X: PCA(2).fit(X),
        lambda X: streamed(IncrementalPCA(2, half_life=500), X),
        lambda X: streamed(IncrementalPCA(2, max_rank=4), X),
    ],
)
def test_linear_methods_at_extreme_magnitudes(learn, size, tmp_path):
    learn(SMALL * size).save(tmp_path / "model.npz")
    plain, extreme = learn(SMALL), load(tmp_path / "model.npz")
    for power, method in [
        (2, lambda m, X: m.explained_variance_),
        (2, lambda m, X: m.diagnostics_.error_bound),
        (1, lambda m, X: m.inverse_transform(m.transform(X))),
        (2, lambda m, X: m.reconstruction_error(X)),
        (0, lambda m, X: m.t2(X)),
        (2, lambda m, X: m.spe(X)),
        (2, lambda m, X: m.limits().spe),
        (2, lambda m, X: m.limits(0.8, normal=X).spe),
        (0, lambda m, X: m.shares(X)),
        (0, lambda m, X: m.information_ratio(X)),
        (-2, lambda m, X: m.get_precision()),
    ]:
        assert_allclose(method(extreme, SMALL * size) / size**power, method(plain, SMALL), 1e-8)
    assert not re.search(r"\b(nan|inf)\b", page_of(extreme, SMALL * size), re.IGNORECASE)


@pytest.mark.parametrize("size", [HUGE, TINY])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("n_landmarks", [None, 20])
def test_kernels_at_extreme_magnitudes(kernel, n_landmarks, size):
    def learn(X):
        model = KernelPCA(2, kernel=kernel, gamma="median", n_landmarks=n_landmarks)
        return streamed(model, X) if n_landmarks else model.fit(X)

    plain, extreme = learn(SMALL), learn(SMALL * size)
    scores = extreme.transform(SMALL * size)
    assert_allclose(scores, plain.transform(SMALL), atol=1e-9)
    assert_allclose(extreme.inverse_transform(scores) / size, plain.inverse_transform(scores), 1e-6)


@pytest.mark.parametrize(
    "options",
    [{"kernel": "linear", "n_landmarks": 9}, {"kernel": "poly", "degree": 1, "coef0": 0}],
)
def test_kernel_values_without_squares_are_refused(options):
    model, X = KernelPCA(3, gamma=1, **options), box(40)
    for size in (1e-70, 1e70):
        assert_allclose(model.fit(X * size).eigenvalues_ / size**2 / len(X), [9, 4, 1], 1e-9)
    for size, word in [(1e-100, "small"), (1e100, "large")]:
        with pytest.raises(ValueError, match=f"too {word}.*scale=True"):
            model.fit(X * size)


JOBS = [
    lambda: PCA(3).fit_transform(TALL),
    lambda: PCA(3, svd_solver="krylov").fit_transform(TALL),
    lambda: PCA(3).fit_transform(TALL.T),
    lambda: IncrementalPCA(3).partial_fit(TALL).transform(TALL),
    lambda: KernelPCA(3, kernel="rbf").fit_transform(TALL[:1500]),
    lambda: KernelPCA(3, kernel="rbf", n_landmarks=50).fit_transform(TALL),
]


def job(number):
    return JOBS[number % len(JOBS)]()


def assert_all_right(results):
    for found, expected in zip(results, itertools.cycle([run() for run in JOBS])):
        assert_allclose(found, expected, atol=1e-7)


def test_all_routes_at_once():
    before = threadpool_info()
    with ThreadPoolExecutor(6) as pool:
        assert_all_right(list(pool.map(job, range(12))))
    assert threadpool_info() == before


@pytest.mark.skipif(not blas_limit.blas_libraries(), reason="this BLAS has no controller")
def test_any_thread_can_lower_the_thread_limit_and_another_restore_it():
    first, last = threads.blas_threads(1), threads.blas_threads(1)
    with threadpool_limits(2), ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with last:
            other.submit(first.__exit__, None, None, None).result()
            assert threads.spare_threads() == 1
        assert threads.spare_threads() == 2


@on_linux
@forking
def test_all_routes_in_forked_workers():
    job(0)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert_all_right(pool.map_async(job, range(len(JOBS))).get(60))


def test_shares_of_shares_do_not_wait_for_a_full_pool():
    python("""
import os
from operator import add
from eigenspace.backend.threads import map_reduce
n = 4 * os.cpu_count()
total = map_reduce(lambda _: map_reduce(int, range(n), add, n), range(n), add, n)
assert total == n * sum(range(n))
""")


@on_linux
def test_polars_in_a_forked_worker_works_or_is_refused():
    python(f"""
import multiprocessing
from eigenspace import PCA, read

def fit():
    return PCA(1).fit(read({str(WINE)!r})).n_samples_

def forked():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(fit).get(30)

import polars
assert forked() == 178
assert fit() == 178
try:
    forked()
except RuntimeError as error:
    assert "spawn" in str(error)
else:
    raise SystemExit("not refused")
assert fit() == 178
""")


@pytest.mark.parametrize("method", ["fit", "transform"])
def test_ctrl_c_stops_the_other_threads(method, monkeypatch):
    """A share has many tiles. The other thread is held in its first until Ctrl-C has come."""
    X = TALL[:8000, :2]
    model = KernelPCA(2, kernel="rbf").fit(X[:300])
    earlier, shaped, wait, tiles = model.transform(X[:5]), Gaussian._shaped, threads.wait, []
    begun, interrupted = threading.Event(), threading.Event()

    def interrupting(*arguments):
        if threading.current_thread() is not threading.main_thread():
            begun.set()
            tiles.append(interrupted.wait(30))
        elif threads.spare_threads() < threads.thread_budget() and begun.wait(30):
            signal.raise_signal(signal.SIGINT)
        return shaped(*arguments)

    def waiting(futures):
        if begun.is_set():
            interrupted.set()
        wait(futures)

    with threadpool_limits(2), monkeypatch.context() as patch:
        limits = threadpool_info()
        patch.setattr(Gaussian, "_shaped", interrupting)
        patch.setattr(threads, "wait", waiting)
        with pytest.raises(KeyboardInterrupt):
            getattr(model, method)(X)
        assert threadpool_info() == limits
    assert tiles == [True]
    assert_array_equal(model.transform(X[:5]), earlier)


def test_ctrl_c_while_the_thread_limit_is_being_set(monkeypatch):
    set_limit = blas_limit._Limit._set

    def interrupted(limit, settings):
        monkeypatch.undo()
        set_limit(limit, settings)
        raise KeyboardInterrupt

    with threadpool_limits(2):
        limits = threadpool_info()
        monkeypatch.setattr(blas_limit._Limit, "_set", interrupted)
        with pytest.raises(KeyboardInterrupt):
            PCA(2).fit(TALL)
        assert threadpool_info() == limits


def test_reading_ahead_can_be_given_up_by_the_thread_that_reads():
    handed_out, closed = threading.Event(), threading.Event()

    def items():
        yield 1
        handed_out.wait()
        ahead.close()  # as the garbage collector may
        closed.set()

    ahead = prefetch(items())
    assert next(ahead) == 1
    handed_out.set()
    assert closed.wait(10)
