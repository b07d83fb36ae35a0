"""What is particular to PyTorch: gradients, small types, and settings that round products."""

import re
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from homes import HOMES, OnHost, on_cuda
from numpy.testing import assert_allclose
from reference import assert_contract, every_solver, planted

from eigenspace import PCA, IncrementalPCA, KernelPCA

real_devices = pytest.mark.parametrize("device", ["cpu", on_cuda("cuda")])


@real_devices
@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, KernelPCA])
def test_tensors_that_require_gradients(device, kind):
    X = planted(100, 6)
    given = torch.tensor(X, device=device, requires_grad=True)
    scores = kind(2).fit(given * 1).transform(given)
    assert not scores.requires_grad
    assert_allclose(scores.cpu(), kind(2).fit_transform(X), atol=1e-9)


@real_devices
def test_weights_that_require_gradients(device):
    X, weights = planted(100, 6), torch.full((100,), 2.0, device=device, requires_grad=True)
    pca = PCA().fit(torch.tensor(X, device=device), sample_weight=weights)
    assert_contract(OnHost(pca, HOMES[f"torch-{device}"]()), X, np.full(100, 2.0))


@real_devices
@every_solver
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
def test_small_types_are_fitted_as_stored(device, solver, dtype):
    given = torch.tensor(planted(500, 300) * 9 + 1, device=device).to(dtype)
    pca = PCA(8, svd_solver=solver).fit(given)
    assert_contract(OnHost(pca, HOMES[f"torch-{device}"]()), given.float().cpu().numpy())
    assert pca.transform(given).dtype == torch.float32


@real_devices
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.uint16])
@pytest.mark.parametrize(
    "fit",
    [
        lambda X: IncrementalPCA(2).partial_fit(X),
        lambda X: PCA(2, missing="drop").fit(X),
        lambda X: KernelPCA(2, kernel="rbf", gamma="median").fit(X),
        lambda X: KernelPCA(2, kernel="rbf", gamma="median", n_landmarks=30).fit(X),
    ],
)
def test_small_types_elsewhere(device, dtype, fit):
    given = torch.tensor(planted(400, 6) * 9 + 40, device=device).to(dtype)
    expected = fit(given.double().cpu().numpy()).explained_variance_
    assert_allclose(fit(given).explained_variance_.cpu(), expected, rtol=1e-4)


@contextmanager
def lowered_products(device):
    torch.set_float32_matmul_precision("medium")
    try:
        yield
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@real_devices
@every_solver
@pytest.mark.parametrize("setting", [lowered_products, torch.autocast])
@pytest.mark.parametrize(("n", "d"), [(900, 520), (100, 900)])
def test_the_users_settings_cost_no_accuracy(device, solver, setting, n, d, monkeypatch):
    monkeypatch.setattr(
        "eigenspace.sources.device.numpy_view", lambda x: None
    )  # PyTorch multiplies
    X = (planted(n, d) + 0.1).astype("f4")
    found = OnHost(PCA(20, svd_solver=solver), HOMES[f"torch-{device}"]())
    expected = PCA(20).fit(X.astype("f8"))
    with setting(device):
        scores = found.fit_transform(X)
        rows = found.inverse_transform(scores)
    assert_contract(found, X)
    assert (abs(scores - expected.transform(X)) < 1e-3 * scores.std(axis=0)).all()
    assert_allclose(rows, expected.inverse_transform(scores.astype("f8")), atol=1e-5)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, KernelPCA])
def test_a_cpu_tensor_is_fitted_exactly_as_its_numpy_array(kind):
    X = planted(3000, 100).astype("f4")
    given = torch.tensor(X)
    scores = kind(3).fit(given).transform(given)
    assert type(scores) is torch.Tensor
    assert (scores.numpy() == kind(3).fit(X).transform(X)).all()
    assert given.resize_(6000, 100).shape == (6000, 100)


def test_a_tensor_whose_sign_is_only_noted():
    X = planted(50, 4) + 3
    given = torch.tensor(1j * X).conj().imag
    assert given.is_neg()
    assert_allclose(PCA().fit(given).mean_, -X.mean(axis=0))


@pytest.mark.parametrize("name", ["torch-cpu", "torch-pretend", on_cuda("torch-cuda")])
@pytest.mark.parametrize(
    "make",
    [PCA, partial(PCA, svd_solver="krylov"), IncrementalPCA, partial(KernelPCA, kernel="rbf")],
)
def test_the_default_device_and_type_play_no_part(name, make):
    X, home = planted(200, 9), HOMES[name]()
    given = home.put(X)
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.device("meta"):
            scores = make(2).fit(given).transform(given)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_allclose(home.get(scores), make(2).fit_transform(X), atol=1e-9)


def test_views_and_inference_mode():
    X = planted(300, 40)
    with torch.inference_mode():
        view = torch.tensor(X.T.copy()).T[::2, 1::3]
        assert_contract(OnHost(PCA().fit(view), HOMES["torch-cpu"]()), X[::2, 1::3])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.ones(5, 3, device="meta"), "meta device has no values"),
        (lambda: torch.eye(5).to_sparse(), "tensor is sparse"),
        (lambda: torch.ones(5, 3, dtype=torch.complex64), "Complex data"),
        (lambda: torch.ones(5), r"got 1D with shape \(5,\)"),
    ],
)
def test_tensors_that_are_no_table(make, cause):
    with pytest.raises(ValueError, match=cause):
        PCA().fit(make())


@pytest.mark.parametrize("device", ["pretend", on_cuda("cuda")])
def test_the_manual(device, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    code, names = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {}
    exec(code.replace('"cuda"', repr(device)), names)
    assert names["scores"].device.type == device
    assert type(names["host_scores"]) is np.ndarray
