"""The shortcuts of the arithmetic, mostly against products of whole numbers, which are exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, assert_contract

from eigenspace import PCA, IncrementalPCA
from eigenspace.backend import gram as gram_sums
from eigenspace.backend import gram as small_integers
from eigenspace.backend import openblas
from eigenspace.backend.narrow_types import has_vector_code
from eigenspace.backend.tiles import shifted
from eigenspace.eigen.dense import Tridiagonal
from eigenspace.pca.build import leading_signs

with_numkong = pytest.mark.skipif(not has_vector_code(), reason="needs NumKong and SIMD")

ODD_LAYOUTS = LAYOUTS | {
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
}


def whole(shape, low=-9, high=9):
    return np.random.default_rng(0).integers(low, high + 1, shape).astype(float)


@pytest.mark.parametrize("unpacked", [True, False])
@pytest.mark.parametrize("layout", ODD_LAYOUTS)
@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize(
    "shape", [(33_000, 4), (5632, 25), (5000, 49), (2600, 64), (3329, 160), (1601, 300)]
)
def test_a_sum_over_tiles(monkeypatch, unpacked, layout, precision, shape):
    monkeypatch.setattr(gram_sums, "multiplies_unpacked", lambda: unpacked)
    exact = whole(shape)
    rows = ODD_LAYOUTS[layout](exact.astype(precision))
    total = gram_sums.gram_sum(rows, precision)
    for start in range(0, len(rows), total.height):
        total.add(rows[start : start + total.height])
    assert_array_equal(total.result(), exact.T @ exact, strict=True)


def test_float32_products_are_not_added_up_in_float32_for_long():
    tile = np.full((600, 170), 31, "f4")
    total = gram_sums.gram_sum(np.broadcast_to(tile[:1], (10**6, 170)), "float32")
    for _ in range(101):
        total.add(tile[:-1])
    assert_array_equal(total.result(), 101 * 599 * 31**2)


@pytest.mark.skipif(not openblas.adds_in_place(), reason="NumPy has another BLAS")
def test_blas_is_handed_no_total_of_the_wrong_size_or_type():
    for total in (np.zeros((3, 3)), np.zeros((4, 4), "f4"), np.zeros((4, 8))[:, ::2]):
        with pytest.raises(ValueError, match="does not match"):
            openblas.add_upper_gram(total, np.ones((5, 4)))


@pytest.mark.parametrize("d", range(1, 9))
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e9), ("f4", 100)])
def test_short_rows_side_by_side(d, dtype, offset):
    X = np.random.default_rng(d).standard_normal((20_011, d)) * np.arange(1, d + 1)
    X = (X + X[:, :1] + offset).astype(dtype)
    assert_contract(PCA().fit(X), X)


@pytest.mark.parametrize("layout", ODD_LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("u1", 0, 255),
        ("i1", -128, 127),
        ("?", 0, 1),
        ("i8", -128, 127),
        ("f8", 0, 255),
        ("f2", 0, 9),
    ],
)
@with_numkong
def test_bytes_are_multiplied_exactly(layout, dtype, low, high):
    exact = whole((6100, 251), low, high)
    exact[:, :2] = low, high
    first, products = small_integers.byte_products(ODD_LAYOUTS[layout](exact.astype(dtype)))
    assert_array_equal(first, exact.sum(axis=0))
    assert_array_equal(products, exact.T @ exact)


@pytest.mark.parametrize(("dtype", "value"), [("u1", 255), ("i1", -128)])
@with_numkong
def test_long_sums_of_bytes_do_not_overflow(dtype, value):
    _, products = small_integers.byte_products(np.full((200_000, 2), value, dtype))
    assert_array_equal(products, 200_000 * value**2)


@pytest.mark.parametrize(("dtype", "stranger"), [("f8", 0.5), ("f8", 256), ("i4", 256), ("i2", -1)])
@pytest.mark.parametrize("shape", [(6100, 100), (101, 2000)])
def test_one_cell_that_is_no_byte(dtype, stranger, shape):
    X = whole(shape, 0, 3).astype(dtype)
    X[-2, -2] = stranger
    assert_contract(PCA(3).fit(X), X)


@pytest.mark.parametrize(("stranger", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("row", [0, 998])
def test_a_gap_among_bytes_is_named(stranger, word, row):
    X = whole((1000, 100), 0, 3)
    X[row, 7] = stranger
    with pytest.raises(ValueError, match=f"{word} .*row {row}, column 7"):
        PCA(3).fit(X)


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
@pytest.mark.parametrize("shape", [(3000, 40), (120, 3000)])
@pytest.mark.parametrize("low", [0, 254])
def test_bytes_meet_the_contract(options, shape, low):
    X = whole(shape, low, 255).astype("u1")
    X[:, 5] = 201
    assert_contract(PCA(4, **options).fit(X), X, **options)


def test_wide_bytes_whose_first_row_is_far_off_and_has_no_weight():
    X, weights = whole((60, 3000), 254, 255).astype("u1"), np.arange(60.0) % 3
    X[0] = 0
    assert_contract(PCA(20).fit(X, sample_weight=weights), X, weights)


def test_a_constant_column_of_bytes_has_no_variance():
    X = whole((1001, 3), 254, 255).astype("u1")
    X[:, 1] = 253
    for model in (PCA().fit(X), IncrementalPCA().partial_fit(X)):
        assert model.explained_variance_[2] == 0
        assert model.mean_[1] == 253


@pytest.mark.parametrize("count", [1, 5, 40, 200])
@pytest.mark.parametrize("repeated", [False, True])
def test_leading_pairs_by_way_of_the_tridiagonal_form(count, repeated):
    values = np.repeat([3.0, 1.0], 100) if repeated else 1 / np.arange(1, 201)
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((200, 200)))[0]
    matrix = axes * values @ axes.T
    found, vectors = Tridiagonal(matrix.copy()).leading(count)
    assert_allclose(found, values[:count], rtol=1e-12)
    assert_allclose(vectors @ vectors.T, np.eye(count), atol=1e-13)
    assert_allclose(vectors @ matrix, found[:, None] * vectors, atol=1e-13)


@pytest.mark.parametrize("layout", ODD_LAYOUTS)
@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("start", [0, 1])
def test_every_float16_is_widened_exactly(layout, precision, start):
    cells = bytes(start) + np.arange(2**16, dtype="u2").tobytes()  # read-only, and maybe unaligned
    halves = ODD_LAYOUTS[layout](np.frombuffer(cells, "f2", offset=start).reshape(128, 512))
    with np.errstate(invalid="ignore"):
        assert_array_equal(shifted(halves, None, precision), halves.astype(precision), strict=True)


@pytest.mark.parametrize("length", [10, 20_000])
def test_the_first_of_nearly_tied_entries_gives_the_sign(length):
    rows = np.zeros((4, length))
    rows[:, 3], rows[:, 7] = [-0.9995, 0.9995, -0.997, 0.997], [1, -1, 1, -1]
    assert_array_equal(leading_signs(rows), [-1, 1, 1, -1])
    assert_array_equal(leading_signs(rows[2:]), [1, -1])
