"""The products in panels, which only some kernels of OpenBLAS would otherwise ever take."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_contract

from eigenspace import PCA
from eigenspace.linalg import products, thin

FORMS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "some columns": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "some rows": lambda X: np.asfortranarray(np.vstack([X, X]))[: len(X)],
}


@pytest.fixture(autouse=True)
def unpacked(monkeypatch):
    for module in (products, thin):
        monkeypatch.setattr(module, "multiplies_unpacked", lambda: True)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(("n", "d", "k"), [(48, 3001, 8), (47, 2048, 24), (512, 2053, 1)])
def test_thin_products_are_exact_on_whole_numbers(form, dtype, n, d, k):
    rng = np.random.default_rng(0)
    rows, matrix, factors = (rng.integers(-9, 9, shape) for shape in [(n, d), (d, k), (n, k)])
    tile = FORMS[form](rows.astype(dtype))
    assert thin._panels(tile, k) is not None
    assert (thin.thin_dot(tile, matrix.astype(dtype)) == rows @ matrix).all()
    assert (thin.thin_mixture(factors.astype(dtype), tile) == factors.T @ rows).all()


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("d", [4, 9, 24, 25, 48, 49, 160])
def test_a_gram_matrix_in_panels(dtype, d):
    rows = np.random.default_rng(0).integers(-9, 9, (1300, d))
    assert_allclose(products.gram(rows.astype(dtype)), rows.T @ rows, rtol=0)


@pytest.mark.parametrize("form", ["rows", "columns"])
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e6), ("f8", 1), ("f4", 1)])
def test_the_krylov_route_in_panels(form, dtype, offset):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((130, 20)) / np.arange(1, 21) @ rng.standard_normal((20, 2711))
    X, weights = FORMS[form]((X + offset).astype(dtype)), np.resize([1.0, 2.0, 0.0], 130)
    assert_contract(PCA(3, svd_solver="krylov").fit(X, sample_weight=weights), X, weights)
