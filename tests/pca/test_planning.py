"""The choice of solver, and the threads that solvers run on."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import assert_contract, planted
from threadpoolctl import threadpool_info, threadpool_limits

from eigenspace import PCA
from eigenspace.backend import blas_limit
from eigenspace.backend.threads import thread_budget
from eigenspace.pca.plan import Problem, plan

ALL = ("covariance", "dual", "krylov")


@pytest.mark.parametrize(
    ("problem", "solver"),
    [
        (Problem(1_000_000, 100, 10), "covariance"),
        (Problem(100_000, 2000, 500), "covariance"),
        (Problem(100_000, 2000, 2), "krylov"),
        (Problem(100_000, 2000, 2, rereadable=False), "covariance"),
        (Problem(300, 100_000, 50), "dual"),
        (Problem(300, 100_000, None), "dual"),
        (Problem(300, 100_000, 50, random_access=False), "krylov"),
        (Problem(20_000, 20_000, 10), "krylov"),
        (Problem(10**6, 10**6, 100, n_stored=10**8), "krylov"),
    ],
)
def test_solvers(problem, solver):
    assert plan(problem, 16e9, ALL).solver == solver


def test_memory_rules_a_solver_out():
    problem = Problem(100_000, 3000, 1000)
    assert plan(problem, 16e9, ALL).solver == "covariance"
    assert plan(problem, 3e8, ALL).solver == "krylov"


def test_krylov_gives_way_on_a_flat_spectrum():
    X = np.random.default_rng(0).standard_normal((30_000, 1000))
    pca = PCA(2).fit(X)
    assert pca.diagnostics_.solver == "covariance"
    assert "too flat" in pca.diagnostics_.reason
    expected = np.linalg.eigvalsh(np.cov(X.T))[:-3:-1]
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=1e-9)


def test_float32_with_many_components():
    X = (planted(1500, 640) + 1).astype("f4")
    assert_contract(PCA(120).fit(X), X)


X = planted(40_000, 30) + 3


def variances(_=None):
    return PCA(3).fit(X).explained_variance_


def test_concurrent_fits_agree_and_restore_the_thread_limit():
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(variances, range(16)))
    np.testing.assert_array_equal(results, [variances()] * 16)
    assert threadpool_info() == before


@pytest.mark.skipif(not blas_limit.blas_libraries(), reason="this BLAS has no controller")
def test_the_users_thread_limit_is_the_ceiling():
    with threadpool_limits(1):
        assert thread_budget() == 1
        assert_contract(PCA(3).fit(X), X)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_fit():
    variances()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        with threadpool_limits(pool.apply(thread_budget)):  # with OpenMP a child has one thread
            expected = variances()
        np.testing.assert_array_equal(pool.apply_async(variances).get(60), expected)
