"""Host data through a GPU, the traffic with the card, and what can go wrong with one."""

import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from command import refusal, run
from homes import HOMES, OnHost, every_gpu, on_cuda
from numpy.testing import assert_allclose
from pretend_gpu import DEVICE, card
from reference import assert_contract, planted

import eigenspace
from eigenspace import PCA, IncrementalPCA, KernelPCA
from eigenspace.pca.plan import Problem, plan

pretend = HOMES["torch-pretend"]()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("eigenspace.sources.device.UPLOAD_CELLS", 20_000)
    monkeypatch.setattr("eigenspace.backend.tiles.GPU_TILE_CELLS", 20_000)


@every_gpu
@pytest.mark.parametrize("solver", ["auto", "covariance", "full", "krylov"])
@pytest.mark.parametrize(("n", "d"), [(3000, 70), (100, 900)])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_host_arrays_come_back_as_host_arrays(small_blocks, device, solver, n, d, dtype):
    X, weights = (planted(n, d, "graded") + 7).astype(dtype), np.resize([1.0, 2.0, 0.0], n)
    pca = PCA(6, svd_solver=solver, device=device)
    scores = pca.fit_transform(X, sample_weight=weights)
    assert_contract(pca, X, weights)
    assert (type(scores), scores.dtype) == (np.ndarray, X.dtype)
    rows = pca.inverse_transform(scores)
    pca.set_params(device=None)
    assert_allclose(scores, pca.transform(X), atol=1e-4)
    assert_allclose(rows, pca.inverse_transform(scores), atol=1e-4)


@every_gpu
@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda X: X[::-1, ::2],
        lambda X: X.astype(">f8"),
        lambda X: (X * 9 + 99).astype("u2"),
        lambda X: (X * 9 + 99).astype("u1"),
        lambda X: np.broadcast_to(X, X.shape),
        pd.DataFrame,
    ],
)
def test_any_form_on_the_host(small_blocks, device, form):
    X = form(planted(3000, 20))
    assert_contract(PCA(4, device=device).fit(X), np.asarray(X))


@every_gpu
@pytest.mark.parametrize(
    "make",
    [
        lambda **device: PCA(3, missing="drop", **device),
        lambda **device: IncrementalPCA(3, missing="drop", half_life=500, **device),
        lambda **device: IncrementalPCA(3, missing="drop", max_rank=5, **device),
        lambda **device: KernelPCA(3, missing="drop", kernel="rbf", **device),
        lambda **device: KernelPCA(3, missing="drop", kernel="rbf", n_landmarks=40, **device),
    ],
)
def test_every_estimator(small_blocks, device, make):
    X = planted(1500, 30)
    X[::50, 1] = np.nan
    assert_allclose(make(device=device).fit_transform(X), make().fit_transform(X), atol=1e-6)


@every_gpu
def test_files_and_batches(device, tmp_path):
    X = planted(900, 9)
    np.save(tmp_path / "rows.npy", X)
    rows = eigenspace.read(tmp_path / "rows.npy")
    assert_allclose(PCA(device=device).fit(rows).transform(rows), PCA().fit_transform(X), atol=1e-9)
    online = IncrementalPCA(device=device)
    for part in np.split(X, [1, 500]):
        online.partial_fit(part)
    online.save(tmp_path / "model.npz")
    assert_contract(loaded := eigenspace.load(tmp_path / "model.npz"), X)
    assert loaded.device is None


@every_gpu
@pytest.mark.parametrize(
    "options", [[], ["--kernel", "rbf"], ["--kernel", "rbf", "--landmarks", 30]]
)
def test_the_commands(device, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = planted(900, 9)
    X[5, 5] = np.nan
    pd.DataFrame(X).add_prefix("x").to_csv("rows.csv", index=False)
    results = []
    for where in ("cpu", device):
        on = ["--device", where]
        run("fit", "rows.csv", "-k", 3, "-o", "model.npz", "--scores", "a.npy", *options, *on)
        if not options:
            run("update", "model.npz", "rows.csv", *on)
        run("transform", "model.npz", "rows.csv", "-o", "b.npy", *on)
        run("reconstruct", "model.npz", "rows.csv", "-o", "c.npy", *on)
        results.append(np.hstack([np.load(f"{name}.npy") for name in "abc"]))
    assert_allclose(*results, atol=1e-6)
    assert card.uploaded > 3 * X.nbytes or device != DEVICE
    assert "--device cuda:99 asks for a GPU" in refusal("fit", "rows.csv", "--device", "cuda:99")


@pytest.mark.parametrize(("n", "d"), [(40_000, 30), (400, 3000)])
def test_data_larger_than_the_card(small_blocks, n, d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 20)) / np.arange(1, 21) @ rng.standard_normal((20, d))
    card.memory = X.nbytes * (0.9 if d > n else 0.1)
    pca = PCA(3, svd_solver="krylov" if d > n else "auto", device=DEVICE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eigenspace.eigen.lanczos.basis_capacity", lambda count, width: 6 * width)
        assert_contract(pca.fit(X), X)
    assert card.uploaded >= X.nbytes


@pytest.mark.parametrize(
    "work",
    [
        lambda X: PCA(5).fit(X),
        lambda X: PCA(5, svd_solver="krylov").fit_transform(X),
        lambda X: IncrementalPCA(5).partial_fit(X).components_,
        lambda X: KernelPCA(3, kernel="rbf", n_landmarks=20).fit(X),
    ],
)
def test_the_rows_stay_on_the_card(work):
    X = pretend.put(np.random.default_rng(0).standard_normal((60_000, 100)) / np.arange(1, 101))
    card.reset()
    work(X)
    assert card.downloaded + card.uploaded < 0.1 * X.nbytes


@pytest.mark.parametrize("method", ["fit", "partial_fit", "fit_transform"])
def test_a_gap_does_not_bring_the_rows_to_the_host(method):
    X = np.random.default_rng(0).standard_normal((20_000, 100))
    X[7, 7] = np.nan
    given = pretend.put(X)
    card.reset()
    getattr(IncrementalPCA(2, missing="drop"), method)(given)
    assert card.downloaded + card.uploaded < 0.1 * X.nbytes


def test_launches_and_waits_do_not_follow_the_tiles_of_a_cache():
    X = pretend.put(np.random.default_rng(0).standard_normal((300_000, 64), dtype="f4"))
    card.reset()
    PCA(5).fit(X)
    assert card.launches < 80
    assert card.waits < 15


@pytest.mark.parametrize(
    ("n", "d", "k", "on_cpu", "on_gpu"),
    [(60_000, 784, 2, "krylov", "covariance"), (10**5, 10**5, 20, "krylov", "krylov")],
)
def test_the_planner_knows_that_products_are_cheap(n, d, k, on_cpu, on_gpu):
    solvers = ("covariance", "dual", "krylov")
    assert plan(Problem(n, d, k), 2**36, solvers).solver == on_cpu
    assert plan(Problem(n, d, k, gpu=True), 2**36, solvers).solver == on_gpu


def test_a_missing_gpu():
    with pytest.raises(ValueError, match=r"device='cuda:99' asks for a GPU, and PyTorch .* finds"):
        PCA(device="cuda:99").fit(planted(9, 3))
    with pytest.raises(ValueError, match="device='gpu' is no device"):
        PCA(device="gpu").fit(planted(9, 3))


def test_a_missing_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match=r"needs PyTorch.*\[gpu\]"):
        PCA(device="cuda").fit(planted(9, 3))


def test_sparse_data_is_refused():
    with pytest.raises(ValueError, match="this is sparse"):
        PCA(device=DEVICE).fit(scipy.sparse.eye_array(9))


@pytest.mark.parametrize("name", ["torch-pretend", on_cuda("torch-cuda"), on_cuda("cupy")])
def test_mixed_devices(name):
    X, home = planted(50, 4), HOMES[name]()
    online = IncrementalPCA().partial_fit(home.put(X))
    for mix in (
        lambda: online.partial_fit(X),
        lambda: online.partial_fit(torch.tensor(X)),
        lambda: PCA().fit(X, sample_weight=home.put(np.ones(50))),
        lambda: PCA(device="cpu").fit(home.put(X)),
    ):
        with pytest.raises(
            ValueError, match=r"Mixed devices: .* on (cpu|\w+:0), .* on (cpu|\w+:0)"
        ):
            mix()
    assert_contract(OnHost(online, home), X)


@pytest.mark.parametrize(
    "work",
    [
        lambda fitted, X: fitted.fit(X),
        lambda fitted, X: fitted.partial_fit(X),
        lambda fitted, X: fitted.transform(X),
        lambda fitted, X: KernelPCA(2, kernel="rbf").fit(X),
    ],
)
def test_an_exhausted_card_loses_nothing(work):
    X = planted(5000, 20) + 1e6
    given = pretend.put(X)
    fitted = IncrementalPCA().fit(given)
    card.memory = 100_000
    with pytest.raises(MemoryError, match="The GPU is out of memory"):
        work(fitted, given)
    assert_contract(OnHost(fitted, pretend), X)


@pytest.mark.parametrize(
    "work",
    [
        lambda online, X: IncrementalPCA().fit(X),
        lambda online, X: IncrementalPCA().partial_fit(X),
        lambda online, X: online.merge(online),
        lambda online, X: online.var_,
        lambda online, X: online.information_ratio(X),
        lambda online, X: KernelPCA(kernel="rbf", n_landmarks=9).partial_fit(X),
    ],
)
def test_an_exhausted_card_is_named_in_streams(work):
    X = pretend.put(planted(400, 12))
    online = IncrementalPCA().partial_fit(X)
    card.memory = 100
    with pytest.raises(MemoryError, match="The GPU is out of memory"):
        work(online, X)


def test_a_card_too_full_for_one_block():
    card.memory = 1000
    with pytest.raises(MemoryError, match="The GPU is out of memory"):
        IncrementalPCA(device=DEVICE).partial_fit(planted(500, 5))


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
def test_a_card_that_another_process_has_filled(monkeypatch, message):
    def refuse(*arguments, **options):
        raise RuntimeError(message)

    monkeypatch.setattr(torch, "empty", refuse)
    with pytest.raises(MemoryError, match="The GPU is out of memory"):
        PCA(device=DEVICE).fit(planted(9, 3))


def test_all_passes_copy_on_one_stream(monkeypatch):
    streams, make = [], torch.Stream
    monkeypatch.setattr(torch, "Stream", lambda device: streams.append(device) or make(device))
    PCA(2, svd_solver="krylov", device=DEVICE).fit(planted(900, 200))
    assert len(streams) <= 1


@pytest.mark.parametrize("work", [PCA.report, lambda pca, X: pca.components_])
def test_an_exhausted_card_is_named_after_the_fit(work):
    X = pretend.put(planted(400, 12))
    pca = PCA(2).fit(X)
    card.memory = 100
    with pytest.raises(MemoryError, match="The GPU is out of memory"):
        work(pca, X)


def test_labels_on_the_card():
    X, labels = planted(400, 12), np.arange(400) % 3
    pca = PCA(2).fit(X)
    assert str(pca.report(pretend.put(X), pretend.put(labels))) == str(pca.report(X, labels))
