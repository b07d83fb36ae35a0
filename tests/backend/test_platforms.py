"""Other builds of BLAS, containers, Windows and GPUs. What this machine lacks is simulated."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from operator import add
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from command import WINE
from reference import planted
from threadpoolctl import threadpool_info, threadpool_limits

from eigenspace import PCA
from eigenspace.backend import blas_limit, devices, memory, threads
from eigenspace.io import atomic


class FakeMkl(threading.local):
    """As MKL_Set_Num_Threads_Local: 0 follows the global limit, and the old setting is returned."""

    internal_api, everywhere, local = "mkl", 8, 0

    @property
    def num_threads(self):
        return self.local or self.everywhere

    def set_num_threads(self, limit):
        before, self.local = self.local, limit
        return before


@pytest.fixture
def libraries(monkeypatch):
    found = []
    monkeypatch.setattr(blas_limit, "blas_libraries", lambda: found)
    monkeypatch.setattr(blas_limit, "_of_process", {})
    monkeypatch.setattr(blas_limit, "_of_thread", threading.local())
    return found


def seen_by_two_workers():
    both = threading.Barrier(2, timeout=30)

    def look(_):
        both.wait()
        return [(threads.spare_threads(), threads.thread_budget())]

    return threads.map_reduce(look, range(2), add, 2)


def test_workers_share_a_limit_that_belongs_to_the_calling_thread(libraries):
    libraries.append(mkl := FakeMkl())
    mkl.set_num_threads(4)
    assert seen_by_two_workers() == [(2, 4), (2, 4)]
    assert next(threads.prefetch(threads.thread_budget() for _ in "x")) == 4
    assert mkl.local == 4


def test_each_thread_gets_its_own_setting_back(libraries):
    libraries.append(mkl := FakeMkl())
    later = threads.blas_threads(1)
    with ThreadPoolExecutor(1) as other:
        with threads.blas_threads(1):
            other.submit(later.__enter__).result()
            assert other.submit(threads.spare_threads).result() == 1
        assert mkl.local == 0
        other.submit(later.__exit__, None, None, None).result()
        assert other.submit(lambda: mkl.local).result() == 0


@pytest.mark.skipif(not blas_limit.blas_libraries(), reason="this BLAS has no controller")
def test_overlapping_fits_leave_the_limits_of_this_blas_as_they_were():
    X, together = planted(40_000, 30), threading.Barrier(3, timeout=30)

    def is_unchanged(_):
        together.wait()
        before = threadpool_info()
        together.wait()
        for _ in range(4):
            PCA(3).fit_transform(X)
        together.wait()
        return threadpool_info() == before

    with threadpool_limits(2), ThreadPoolExecutor(2) as pool:
        assert seen_by_two_workers() == [(1, 2), (1, 2)]
        others = pool.map(is_unchanged, range(2))
        assert [is_unchanged(None), *others] == [True] * 3


@pytest.mark.parametrize(
    ("veclib", "openmp", "budget"), [("", "", 16), ("", "4,2", 4), ("2", "4", 2), ("0", "x", 16)]
)
def test_without_a_controller_the_environment_is_the_ceiling(
    libraries, monkeypatch, veclib, openmp, budget
):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", veclib)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert seen_by_two_workers() == [(budget // 2, budget)] * 2
    assert threads.spare_threads() == budget


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/", {"memory.max": 1000}),
        ("0::/job/step", {"job/memory.max": 1000, "job/step/memory.max": "max"}),
        ("5:cpu:/a\n4:memory:/docker/1f", {"memory/memory.limit_in_bytes": 1000}),
        (
            "4:memory:/job\n0::/",
            {"memory/memory.limit_in_bytes": 2**63, "memory/job/memory.limit_in_bytes": 1000},
        ),
    ],
)
def test_the_limit_of_a_control_group(tmp_path, monkeypatch, memberships, files):
    for name, content in {"cgroup": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.memory_limit.__wrapped__() == 1000


@pytest.fixture
def refusals(monkeypatch):
    """The rules of Windows. For each item of this list, a reader has the target open once."""
    left, replace = [], Path.replace

    def as_on_windows(draft, target):
        if target.is_dir() or (left and left.pop()):
            raise PermissionError("Access is denied")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(atomic, "_ON_WINDOWS", True)
    monkeypatch.setattr(atomic, "_WAITS", [0] * 3)
    return left


def test_windows_waits_for_a_reader(tmp_path, refusals):
    def write(content):
        with atomic.atomic_write(tmp_path / "file") as file:
            file.write(content)

    refusals += [True] * 2
    write(b"first")
    refusals += [True] * 3
    with pytest.raises(PermissionError, match="has it open"):
        write(b"second")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]


def test_windows_fills_an_empty_folder(tmp_path, refusals):
    (tmp_path / "out").mkdir()
    with atomic.atomic_folder(tmp_path / "out") as draft:
        (draft / "file").write_bytes(b"1")
    assert (tmp_path / "out" / "file").read_bytes() == b"1"


def test_the_main_job_without_numkong(tmp_path):
    code = f"""
import sys
sys.modules["numkong"] = None
import numpy as np
from eigenspace import PCA, read

pixels = np.random.default_rng(0).integers(0, 256, (3000, 600))
expected = np.linalg.eigvalsh(np.cov(pixels.T))[:-4:-1]
for dtype in ("uint8", "float16", "float64"):
    found = PCA(3, svd_solver="covariance_eigh").fit(pixels.astype(dtype)).explained_variance_
    np.testing.assert_allclose(found, expected, rtol=1e-4 if dtype == "float16" else 1e-9)
assert PCA(3, scale=True).fit_transform(read({str(WINE)!r})).shape == (178, 3)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_cupy_is_told_to_raise(monkeypatch):
    mode = {"linalg": "ignore"}

    @contextmanager
    def errstate(**settings):
        with monkeypatch.context() as patch:
            patch.setitem(mode, "linalg", settings["linalg"])
            yield

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=list))
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(errstate=errstate))
    xp = SimpleNamespace(linalg=SimpleNamespace(eigh=lambda matrix: mode["linalg"]))
    assert devices.decompose(xp, "eigh", []) == "raise"
    assert devices.decompose(xp, "eigh", np.eye(2)) == "ignore"


@pytest.mark.parametrize(("is_cuda", "options"), [(True, {"driver": "gesvd"}), (False, {})])
def test_the_svd_driver_is_named_only_on_cuda(monkeypatch, is_cuda, options):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=SimpleNamespace))
    xp = SimpleNamespace(linalg=SimpleNamespace(svd=lambda matrix, **given: given))
    assert devices.decompose(xp, "svd", SimpleNamespace(is_cuda=is_cuda)) == options


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("dbfs:/mnt/a%20b/0.parquet", "/dbfs/mnt/a b/0.parquet"),
        ("dbfs:/Volumes/main/0.parquet", "/Volumes/main/0.parquet"),
        ("file:///C:/a%20b/0.parquet", r"C:\a b\0.parquet"),
        ("file:/C:/0.parquet", r"C:\0.parquet"),
        ("hdfs://name/0.parquet", None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*nturl2path:DeprecationWarning")
def test_the_paths_of_databricks_and_windows(monkeypatch, uri, path):
    pytest.importorskip("pyspark")
    from eigenspace.spark import parquet

    monkeypatch.setattr(parquet, "url2pathname", pytest.importorskip("nturl2path").url2pathname)
    assert parquet._local_path(uri) == path
