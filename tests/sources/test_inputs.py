"""Every kind of input gives the model of the plain array; bad input gets a clear error."""

import tracemalloc
from collections import deque

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from reference import assert_contract, every_solver, planted
from threadpoolctl import threadpool_limits

from eigenspace import PCA, IncrementalPCA, KernelPCA


def frame(X):
    return pd.DataFrame(X, columns=[f"c{j}" for j in range(X.shape[1])])


def with_duplicates(X):
    half = scipy.sparse.csr_array(X / 2)
    parts = np.repeat(half.data, 2), np.repeat(half.indices, 2), 2 * half.indptr
    return scipy.sparse.csr_array(parts, shape=X.shape)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "long double": lambda X: X.astype(np.longdouble),
    "integers": lambda X: X.astype(np.int32),
    "masked": np.ma.masked_invalid,
    "csr": scipy.sparse.csr_matrix,
    "csc": scipy.sparse.csc_array,
    "coo": lambda X: scipy.sparse.coo_array(X.astype(int)),
    "csr with duplicates": with_duplicates,
    "pandas": frame,
    "pandas, mixed": lambda X: frame(X).astype({"c0": int, "c1": "f4", "c2": object}),
    "pandas, nullable": lambda X: frame(X).astype({"c0": "Int64", "c1": "double[pyarrow]"}),
    "polars": lambda X: pl.from_pandas(frame(X)).cast({"c0": pl.Int16, "c1": pl.Decimal(9, 2)}),
    "pandas, categories": lambda X: frame(X).astype({"c0": "category", "c1": str}),
    "arrow": lambda X: pa.Table.from_pandas(frame(X).set_axis(np.arange(len(X)) ** 2)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("solver", "n", "d"),
    [("auto", 50, 5), ("covariance_eigh", 30_000, 40), ("krylov", 5500, 200), ("dual", 300, 3600)],
)
def test_every_form_gives_the_same_model(form, solver, n, d):
    X = np.rint(planted(n, d) * 30) + np.arange(d) % 3
    given = FORMS[form](X)
    pca = PCA(3, svd_solver=solver, scale=True).fit(given)
    assert_contract(pca, X, scale=True)
    expected = (X - pca.mean_) / pca.scale_ @ pca.components_.T
    assert_allclose(pca.transform(given), expected, atol=1e-11)


@every_solver
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_a_read_only_memory_map(tmp_path, solver, dtype):
    X = (planted(300, 30) * 20 + 100).astype(dtype)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    pca = PCA(4, svd_solver=solver, scale=True, copy=False).fit(mapped)
    assert_contract(pca, X, scale=True)
    assert type(pca.transform(mapped)) is np.ndarray


@pytest.mark.parametrize(
    "form", [np.asarray, lambda X: X.astype("f2"), scipy.sparse.csr_array, frame, pl.DataFrame]
)
def test_float32_in_gives_float32_out(form):
    X = form(planted(40, 5).astype("f4"))
    pca = PCA(2).fit(X)
    results = [pca.components_, pca.mean_, pca.explained_variance_, pca.get_covariance()]
    results += [pca.transform(X), pca.inverse_transform(pca.transform(X)), pca.score_samples(X)]
    assert {result.dtype for result in results} == {np.dtype("f4")}


@pytest.mark.parametrize(
    ("solver", "n", "d"),
    [("covariance_eigh", 400_000, 40), ("dual", 200, 80_000), ("krylov", 16_000, 1000)],
)
@pytest.mark.parametrize(("dtype", "unit"), [("f8", 100), ("f4", 100), ("f8", 1e8)])
def test_the_data_is_neither_changed_nor_copied(solver, n, d, dtype, unit):
    X = np.random.default_rng(0).random((n, d), dtype=dtype) + 500
    X[:, :2] *= [unit, 100]
    X.flags.writeable = False
    with threadpool_limits(2):
        tracemalloc.start()
        PCA(2, svd_solver=solver).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("shape", [(300_000, 100_000), (50_000, 1_000_000)])
def test_sparse_data_is_never_made_dense(shape):
    widths = 100 / np.arange(1, 20_001)
    cells = (np.arange(40_000), np.repeat(np.arange(20_000), 2))
    X = scipy.sparse.csr_array((np.outer(widths, [1, -1]).ravel(), cells), shape=shape)
    pca = PCA(3, ddof=0).fit(X)
    variances = 2 * widths**2 / shape[0]
    assert_allclose(pca.explained_variance_, variances[:3], rtol=1e-9)
    assert pca.reconstruction_error(X).mean() == pytest.approx(variances[3:].sum())
    expected = np.linalg.norm(variances[:3]) / np.linalg.norm(variances)
    assert pca.information_ratio(X) == pytest.approx(expected)


@every_solver
@pytest.mark.parametrize("form", [np.asarray, np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_cell_that_is_not_finite_is_named(solver, form, value, word):
    X = planted(700, 400)
    pca = PCA(2, svd_solver=solver).fit(form(X[:20]))
    before = pca.components_.copy()
    X[650, 7] = X[690, 2] = value
    for method in (pca.fit, pca.transform, pca.reconstruction_error, pca.score):
        with pytest.raises(ValueError, match=f"{word}.* row 650, column 7"):
            method(form(X))
    np.testing.assert_array_equal(pca.components_, before)


ROWS = planted(20, 3)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"a": [1.0, 2], "b": pd.array([1, None])}), "NaN.* row 1, column 'b'"),
        (pl.DataFrame({"a": [1.0, 2], "b": [None, 1]}), "NaN.* row 0, column 'b'"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), "NaN.* row 1, column 0"),
        (pd.DataFrame({"a": [1, 2], "b": ["1.5", "y"]}), "row 1, column 'b'.* not a number"),
        (pa.table({"a": [1, 2], "b": ["x", "y"]}), "Column 'b' is not numeric"),
        (pd.DataFrame({"a": [1, 2], "b": [3, "y"]}), "row 1, column 'b'.* not a number"),
        (pd.DataFrame({"t": pd.to_datetime([0, 1])}), "Column 't' is not numeric"),
        ([[1, 2], [3, "four"]], "row 1, column 1.* not a number"),
        ([[1, 2], [3]], "same length"),
        (np.empty((0, 3)), "no rows"),
        ([[1, 2], [3, 10**400]], "row 1, column 1"),
        (ROWS[:1], "1 sample"),
        (ROWS[0], "Reshape your data"),
        (ROWS * 1j, "Complex"),
        (ROWS * [1, 1e200, 1], "column 1 are too large"),
        (ROWS * [0, 0, 1e-170], "column 2 are too small"),
    ],
)
def test_bad_data(X, message):
    with pytest.raises(ValueError, match=message):
        PCA().fit(X)


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"n_components": 4}, None, r"n_components=4 must be between 0 and .*, 3"),
        ({"n_components": -1}, None, "'n_components'"),
        ({"n_components": 1.0}, None, "'n_components'"),
        ({"n_components": "most"}, None, "'n_components'"),
        ({"svd_solver": "fast"}, None, "'svd_solver'"),
        ({"scale": "yes"}, None, "'scale'"),
        ({"ddof": -1}, None, "'ddof'"),
        ({}, np.ones(19), "each of the 20 rows"),
        ({}, 1 - 2 * np.eye(20)[5], "-1.0 at row 5"),
        ({}, np.full(20, 1e307), "largest sample_weight"),
        ({}, np.zeros(20), "zero"),
        ({}, np.full(20, 0.05), "ddof=0"),
    ],
)
def test_bad_arguments(options, weights, message):
    with pytest.raises(ValueError, match=message):
        PCA(**options).fit(ROWS, sample_weight=weights)


def test_mixed_column_names_are_refused():
    with pytest.raises(TypeError, match="Some column names are strings"):
        PCA().fit(pd.DataFrame(ROWS, columns=["a", "b", 0]))


def test_other_columns_than_at_fit():
    pca = PCA(2).fit(frame(ROWS))
    with pytest.raises(ValueError, match="same order"):
        pca.transform(frame(ROWS).iloc[:, ::-1])
    with pytest.raises(ValueError, match=r"yet now missing:\s+- c2"):
        pca.transform(pa.Table.from_pandas(frame(ROWS[:, :2])))
    with pytest.raises(ValueError, match="X has 2 features, but PCA is expecting 3"):
        PCA().fit(ROWS).transform(ROWS[:, :2])
    with pytest.raises(ValueError, match="3 columns of scores, but the model has 2"):
        pca.inverse_transform(ROWS)


@pytest.mark.parametrize("options", [{}, {"n_components": 2, "svd_solver": "covariance_eigh"}])
def test_a_result_that_cannot_fit_in_memory_is_refused(options):
    with pytest.raises(MemoryError, match=r"GiB.*n_components"):
        PCA(**options).fit(scipy.sparse.eye_array(2_000_000))


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.Int32, pl.Int64, pl.Int128, pl.Float32])
def test_a_polars_frame_of_one_type_with_a_null(dtype):
    X = np.rint(planted(60, 4) * 20 + 100)
    table = pl.DataFrame(X).cast(dtype)
    table[7, 2] = None
    found = PCA(missing="drop").fit(table).explained_variance_
    expected = PCA().fit(np.delete(X, 7, axis=0)).explained_variance_
    assert_allclose(found, expected, rtol=1e-4 if dtype == pl.Float32 else 1e-9)
    with pytest.raises(ValueError, match=r"NaN.* row 7, column 'column_2'"):
        PCA().fit(table)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize(("k", "offset"), [(3, 0), (3, 30_000), (40, 0)])
def test_scores_of_sparse_columns(dtype, k, offset):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 99, (500, 50)) * (rng.random((500, 50)) < 0.2)
    X[:, 0] += offset
    columns, pca = scipy.sparse.csc_matrix(X.astype(dtype)), PCA(k, whiten=True).fit(X)
    scores = pca.transform(columns)
    expected = (X - X.mean(axis=0)) @ pca.components_.T / pca.explained_variance_**0.5
    assert type(scores) is np.ndarray
    assert scores.dtype == ("f4" if dtype == "f4" else "f8")
    assert_allclose(scores, expected, atol=1e-6 if dtype == "f4" else 1e-11)
    assert (columns.toarray() == X).all()


def test_a_gap_in_sparse_columns_is_named():
    X = np.eye(30, 9)
    pca, X[20, 3] = PCA(2).fit(X), np.nan
    with pytest.raises(ValueError, match="row 20, column 3"):
        pca.transform(scipy.sparse.csc_array(X))


def test_sparse_columns_that_must_be_shifted_are_not_filled_all_at_once():
    pca = PCA(2).fit(np.random.default_rng(0).standard_normal((300, 20)) + 1e7)
    columns = scipy.sparse.eye_array(1_000_000, 20, format="csc")
    tracemalloc.start()
    with threadpool_limits(1):
        pca.transform(columns)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000 * 20 * 8


@pytest.mark.parametrize("container", [list, tuple, deque])
@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_masked_rows_in_a_list_are_missing(container, dtype):
    X = np.rint(planted(20, 3) * 50).astype(dtype)
    X[4, 1] = -9999
    masked, expected = np.ma.masked_equal(X, -9999), PCA().fit(np.delete(X, 4, axis=0))
    with pytest.raises(ValueError, match=r"NaN.* row 4, column 1"):
        PCA().fit(container([X[0], *masked[1:]]))
    online = IncrementalPCA(missing="drop")
    for row in masked:
        online.partial_fit(container([row]))
    assert_allclose(online.explained_variance_, expected.explained_variance_)


@pytest.mark.parametrize("form", [np.ma.asarray, list])
def test_a_masked_weight_is_missing(form):
    weights = np.ma.masked_equal([1, 999, *[1] * 18], 999)
    with pytest.raises(ValueError, match=r"nan at row 1.* weight of 0"):
        PCA().fit(ROWS, sample_weight=form(weights))
    assert PCA().fit(ROWS, sample_weight=weights.filled(0)).n_samples_ == 19


def test_a_masked_label_is_missing():
    label, pca = np.ma.masked_equal([999, *range(19)], 999), PCA(2).fit(ROWS)
    found = pca.report(ROWS, label).tables.supplementary.values[0, 0]
    assert found == pytest.approx(np.corrcoef(label[1:], pca.transform(ROWS)[1:, 0])[0, 1])
    assert label.data[0] == 999


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "f4"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_duplicate_entries_count_as_in_toarray(dtype, form):
    rng = np.random.default_rng(0)
    entries = rng.integers(1, 30_000, 400).astype(dtype)
    parts = entries, rng.integers(0, 20, 400), np.arange(21) * 20
    matrix = (scipy.sparse.csc_array if form == "csc" else scipy.sparse.csr_array)(parts)
    matrix = matrix.tocoo() if form == "coo" else matrix
    X, before = matrix.toarray().astype(float), matrix.data.copy()
    for fit in (
        *(PCA(3, svd_solver=solver).fit for solver in ("auto", "dual", "full", "krylov")),
        lambda rows: IncrementalPCA(3).partial_fit(rows),
        lambda rows: IncrementalPCA(3, max_rank=20).partial_fit(rows),
        KernelPCA(3, kernel="cosine").fit,
        KernelPCA(3, kernel="cosine", n_landmarks=20).fit,
    ):
        expected = fit(X).transform(X)
        assert_allclose(fit(matrix).transform(matrix), expected, atol=1e-5 * expected.max())
    np.testing.assert_array_equal(matrix.data, before)


def test_a_missing_category_beside_integers_is_missing():
    frame = pd.DataFrame({"a": pd.Categorical([1, 2, None, 3]), "b": [1, 5, 2, 7]})
    assert PCA(1, missing="drop").fit(frame).mean_.tolist() == pytest.approx([2, 13 / 3])
