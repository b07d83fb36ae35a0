"""The compiled kernels of the extra `fast`, against SciPy and NumPy."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_contract, planted

from eigenspace import PCA
from eigenspace.backend import fast, simd


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    for name in ("_SPARSE_TERMS", "_GRAM_TERMS", "DENSE_CELLS", "_LEAST_ENTRIES"):
        monkeypatch.setattr(fast, name, 0)


def counts(n=300, d=90, dtype="f8", density=0.05):
    rng = np.random.default_rng(0)
    X = (rng.random((n, d)) < density) * rng.uniform(1, 200, (n, d)) / np.linspace(1, 3, d)
    X[[0, 7, -1]] = 0
    return scipy.sparse.csr_array(X.astype(dtype))


def calls(kernel):
    return sum(kernel.cache_info()[:2])


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(
    ("dtype", "index", "width"),
    [
        ("f8", "i4", 8),
        ("f8", "i8", 2),
        ("f4", "i4", 50),
        ("f4", "i8", 16),
        ("i8", "i4", 5),
        ("i1", "i4", 8),
        ("u1", "i4", 8),
        ("?", "i4", 8),
    ],
)
def test_sparse_products_have_the_bits_of_scipy(form, dtype, index, width):
    X, before = counts(dtype=dtype).asformat(form), calls(simd.sparse_product)
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    V = np.random.default_rng(1).standard_normal((90, width))
    assert_array_equal(fast.sparse_dot(X, V), X @ V)
    assert calls(simd.sparse_product) == before + 1


def test_unsorted_and_repeated_entries_in_strided_arrays():
    data = np.array([1.0, 0, 2, 0, 3, 0, 4, 0, 5, 0])[::2]
    X = scipy.sparse.csr_array((data, [2, 0, 2, 1, 1], [0, 3, 3, 5]), shape=(3, 3))
    dense = np.array([[2.0, 0, 4], [0, 0, 0], [0, 9, 0]])
    assert_array_equal(fast.sparse_dot(X, np.eye(3)), dense)
    assert_array_equal(fast.sparse_gram(X), dense.T @ dense)


def test_vectors_of_the_wrong_length_are_refused():
    with pytest.raises(ValueError, match="mismatch"):
        fast.sparse_dot(counts(), np.ones((89, 8)))


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_the_sparse_gram_matrix(form):
    X, before = counts(), calls(simd.half_gram)
    assert_allclose(fast.sparse_gram(X.asformat(form)), X.toarray().T @ X.toarray(), rtol=1e-14)
    assert calls(simd.half_gram) == before + 1


@pytest.mark.parametrize("is_wide", [True, False])
@pytest.mark.parametrize(("dtype", "width"), [("f8", 8), ("f8", 11), ("f4", 16), ("f4", 20)])
def test_dense_products_of_any_shape_and_order(monkeypatch, dtype, width, is_wide):
    monkeypatch.setattr(simd, "has_wide_registers", lambda: is_wide)
    monkeypatch.setattr(fast, "_TILE_BYTES", 0)
    simd.dense_product.cache_clear()
    rng = np.random.default_rng(0)
    for n, d in [(1, 3), (7, 2051), (1030, 9), (130, 1024)]:
        whole = rng.standard_normal((n + 2, d + 3)).astype(dtype)
        V, bias, weights = rng.random((d, width), dtype), rng.random(width, dtype), rng.random(n)
        for X in (whole[1:-1, 2:-1], np.asfortranarray(whole)[1:-1, 2:-1]):
            scores = (X.astype(float) @ V - bias) * weights[:, None]
            found = fast.scores_and_mixture(X, V, bias, weights)
            for part, expected in zip(found, (scores, scores.T @ X), strict=True):
                assert_allclose(part, expected, atol=30 * np.finfo(dtype).eps * abs(expected).max())


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(("n", "d"), [(1500, 800), (500, 1300)])
def test_dense_fits(n, d, dtype, order):
    X, weights = (planted(n, d) + 0.01).astype(dtype, order), np.resize([1.0, 2.0, 0.0], n)
    before = calls(simd.dense_product)
    assert_contract(PCA(5, svd_solver="krylov").fit(X, sample_weight=weights), X, weights)
    assert calls(simd.dense_product) > before


@pytest.mark.parametrize("solver", ["krylov", "covariance", "dual"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
def test_sparse_fits_are_the_same_without_the_extra(monkeypatch, solver, dtype):
    X = counts(900, 400, dtype, 0.03)
    scores = (pca := PCA(6, svd_solver=solver)).fit_transform(X)
    assert_contract(pca, X.toarray())
    monkeypatch.setattr(fast, "_suits", lambda matrix: False)
    assert_allclose(PCA(6, svd_solver=solver).fit_transform(X), scores, atol=1e-9)


@pytest.mark.parametrize("version", ["0.44.0", "0.50.0"])
def test_an_old_or_broken_llvmlite_is_left_alone(tmp_path, version):
    (tmp_path / "llvmlite.py").write_text(f"__version__ = {version!r}")
    script = (
        "import numpy, scipy.sparse; from eigenspace.backend import fast;"
        "X = scipy.sparse.csr_array(numpy.ones((200, 300)));"
        "print(fast.is_installed(), fast.sparse_gram(X).mean())"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"False" if version < "0.45" else b"True", b"200.0"]
