"""A column of vectors is the same matrix in any frame or file."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from command import cells
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_contract, planted

from eigenspace import PCA, ReadWarning, read
from eigenspace.sources.inputs import as_source

X = planted(300, 6).astype(np.float32)
FIXED = pa.FixedSizeListArray.from_arrays(X.ravel(), 6)
LISTS = FIXED.cast(pa.list_(pa.float32()))
SPARK = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def table(column):
    rows = range(len(column))
    return pa.table({"id": list(rows), "text": [f"doc {i}" for i in rows], "v": column})


def tensors(stack):
    return pa.FixedShapeTensorArray.from_numpy_ndarray(stack)


def spark_vector(row, is_dense):
    if is_dense:
        return {"type": 1, "values": row.tolist()}
    stored = np.flatnonzero(row)
    return {"type": 0, "size": len(row), "indices": stored.tolist(), "values": row[stored].tolist()}


FRAMES = {
    "fixed": lambda: table(FIXED),
    "list": lambda: table(LISTS),
    "large list": lambda: table(FIXED.cast(pa.large_list(pa.float32()))),
    "tensor": lambda: table(tensors(X.reshape(-1, 2, 3))),
    "chunks": lambda: table(pa.chunked_array([LISTS[:7], LISTS[7:]])),
    "batch": lambda: table(FIXED).to_batches()[0],
    "polars array": lambda: pl.DataFrame(table(FIXED)),
    "polars list": lambda: pl.DataFrame(table(LISTS)),
    "polars series": lambda: pl.Series("v", X),
    "pandas arrays": lambda: table(LISTS).to_pandas(),
    "pandas arrow": lambda: table(LISTS).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas series": lambda: pd.Series(list(X), name="v"),
}


@pytest.mark.parametrize("form", FRAMES)
def test_a_model_of_a_frame_takes_the_file_and_the_reverse(tmp_path, form):
    pq.write_table(table(LISTS), path := tmp_path / "t.parquet")
    frame = FRAMES[form]()
    with warnings.catch_warnings(action="error"):
        pca = PCA(3).fit(frame)
    assert_contract(pca, X)
    assert pca.feature_names_in_.tolist() == [f"v[{i}]" for i in range(6)]
    scores = PCA(3).fit(read(path)).transform(frame)
    assert scores.dtype == np.float32
    assert_allclose(pca.transform(read(path)), scores, atol=1e-4)


@pytest.mark.parametrize(
    "column", [FIXED, pa.chunked_array([LISTS[:7], LISTS[7:]]), pd.Series(X.tolist())]
)
def test_a_column_without_a_name_is_a_plain_matrix(column):
    assert_array_equal(cells(source := as_source(column)), X)
    assert source.names is None


@pytest.mark.parametrize(
    "form", ["fixed", "list", "tensor", "batch", "polars array", "pandas arrow"]
)
def test_the_values_are_not_copied(form):
    assert np.shares_memory(as_source(FRAMES[form]()).matrix, X)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 2, 1)])
def test_tensors_in_a_file_are_flattened_in_their_logical_order(tmp_path, order):
    column = tensors(planted(50, 24).reshape(-1, 2, 3, 4).transpose(order))
    pq.write_table(table(column), tmp_path / "t.parquet")
    expected = column.to_numpy_ndarray().reshape(50, -1)
    assert_array_equal(cells(read(tmp_path / "t.parquet")), expected)


@pytest.mark.parametrize("frame", [pa.table, pl.DataFrame, pd.DataFrame])
def test_other_columns_and_bad_rows(frame):
    rows = [[1.0, 2], [3.0, 5], [4.0, 4]]
    with pytest.warns(ReadWarning, match="without 'price'"):
        assert PCA().fit(frame({"v": rows, "price": [1.5, 2, 3]})).n_features_in_ == 2
    with pytest.raises(ValueError, match="several columns of vectors: 'v', 'w'"):
        PCA().fit(frame({"v": rows, "w": rows}))
    with pytest.raises(ValueError, match=r"Row 4, column 'v' has 1 values, .* have 2"):
        PCA().fit(frame({"v": [None, *rows, [1.0]]}))
    found = cells(as_source(frame({"v": [None, *rows, [1.0, None]]})))
    assert_array_equal(found, [[np.nan, np.nan], *rows, [1, np.nan]])


@pytest.mark.parametrize("width", [8, 262_144])
def test_vectors_of_spark(tmp_path, width):
    rng = np.random.default_rng(0)
    used = np.sort(rng.choice(width, 8, replace=False))
    narrow = planted(40, 8) * (rng.random((40, 8)) < 0.5)
    matrix = scipy.sparse.csr_array(narrow) @ scipy.sparse.eye_array(width, format="csr")[used]
    rows = [spark_vector(matrix[[i]].toarray()[0], i in (0, 17)) for i in range(40)]
    frame = table(pa.array(rows, SPARK))
    pq.write_table(frame[:0], tmp_path / "part-0.parquet")
    pq.write_table(frame, tmp_path / "part-1.parquet")
    expected = np.linalg.eigvalsh(np.cov(narrow.T))[::-1][:3]
    for data in (read(tmp_path), frame, pl.DataFrame(frame)):
        assert (as_source(data).n_stored is not None) == (width > 8)
        assert_allclose(PCA(3).fit(data).explained_variance_, expected, rtol=1e-6)


@pytest.mark.parametrize("width", [3, 5000])
def test_null_and_invalid_vectors_of_spark(width):
    row = {"type": 0, "size": width, "indices": [1], "values": [2.0]}
    expected = np.zeros((3, width))
    expected[:, 1], expected[1] = 2, np.nan
    assert_array_equal(cells(as_source(pa.array([row, None, row], SPARK))), expected)
    with pytest.raises(ValueError, match="indices do not fit"):
        as_source(pa.array([row, row | {"indices": [width]}], SPARK))
