"""The products in panels, which only some kernels of OpenBLAS would otherwise ever take."""

import numpy as np
import pytest
from reference import LAYOUTS, assert_contract, planted

from eigenspace import PCA
from eigenspace.backend import products as thin


@pytest.fixture(autouse=True)
def unpacked(monkeypatch):
    monkeypatch.setattr(thin, "multiplies_unpacked", lambda: True)


@pytest.mark.parametrize("form", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(("n", "d", "k"), [(48, 3001, 8), (47, 2048, 24), (512, 2053, 1)])
def test_thin_products_are_exact_on_whole_numbers(form, dtype, n, d, k):
    rng = np.random.default_rng(0)
    rows, matrix, factors = (rng.integers(-9, 9, shape) for shape in [(n, d), (d, k), (n, k)])
    tile = LAYOUTS[form](rows.astype(dtype))
    assert thin._panels(tile, k) is not None
    assert (thin.thin_dot(tile, matrix.astype(dtype)) == rows @ matrix).all()
    assert (thin.thin_mixture(factors.astype(dtype), tile) == factors.T @ rows).all()


@pytest.mark.parametrize("form", ["rows", "columns"])
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e6), ("f8", 1), ("f4", 1)])
def test_the_krylov_route_in_panels(form, dtype, offset):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((130, 20)) / np.arange(1, 21) @ rng.standard_normal((20, 2711))
    X, weights = LAYOUTS[form]((X + offset).astype(dtype)), np.resize([1.0, 2.0, 0.0], 130)
    assert_contract(PCA(3, svd_solver="krylov").fit(X, sample_weight=weights), X, weights)


@pytest.mark.parametrize("form", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(("n", "d", "k"), [(26, 4000, 10), (4800, 21, 10), (1001, 200, 200)])
def test_products_in_strips_are_exact_on_whole_numbers(form, dtype, n, d, k):
    rng = np.random.default_rng(0)
    rows, matrix = rng.integers(-9, 9, (n, d)), rng.integers(-9, 9, (d, k))
    product = thin.tall_dot(LAYOUTS[form](rows.astype(dtype)), matrix.astype(dtype))
    assert (product == rows @ matrix).all()


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(("order", "d"), [("F", 5), ("F", 48), ("C", 201), ("C", 320)])
def test_gram_matrices_in_panels(order, d, dtype):
    X = (planted(1101 + 140_000 // d, d) + 3).astype(dtype, order)
    assert_contract(PCA(4, svd_solver="covariance").fit(X), X)
