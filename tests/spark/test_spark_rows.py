"""From Arrow columns to valid rows, as a worker does it."""

import numpy as np
import pyarrow as pa
import pytest
import spark_helpers  # noqa: F401, which skips without Spark

from eigenspace.backend.arrays import to_host
from eigenspace.spark.rows import Layout

STRICT = Layout("x", None, 2, "float64", "w", skip=False)
VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def dense(*values):
    return {"type": 1, "values": values}


def sparse(size, index, value):
    return {"type": 0, "size": size, "indices": [index], "values": [value]}


def lists(row):
    return pa.array([[9.0, 9], [1, 2], row, [0, 4]])[1:]  # a slice has an offset


def vectors(row):
    return pa.array([dense(9, 9), dense(1, 2), row, sparse(2, 1, 4)], VECTOR)[1:]


@pytest.mark.parametrize(
    ("features", "weights", "message"),
    [
        (lists(None), None, "'x' has a null row"),
        (lists([]), None, "'x' has an empty row"),
        (lists([1, 2, 3]), None, "'x' has a row of 3 values, where 2 belong"),
        (lists([1, None]), None, "'x' has a null or NaN at index 1"),
        (lists([-np.inf, 1]), None, "'x' has an infinity at index 0"),
        (lists([1, -1e200]), None, r"'x' has a value too large to be squared \(-1e\+200\) at"),
        (pa.array([[1, 2], [3, None], [0, 4]]), None, "'x' has a null or NaN at index 1"),
        (vectors(None), None, "'x' has a null row"),
        (vectors(dense(1)), None, "'x' has a row of 1 values"),
        (vectors(sparse(5, 0, 1)), None, "'x' has a row of 5 values"),
        (vectors(sparse(2, 1, np.nan)), None, "'x' has a null or NaN at index 1"),
        (lists([1, 1]), [1, None, 2], "'w' has a null or NaN"),
        (vectors(dense(1, 1)), [1, -1, 2], "'w' has the weight -1"),
        (lists(None), [1, None, 2], "'x' has a null row"),
    ],
)
def test_an_invalid_row_is_named_or_left_out(features, weights, message):
    weights = weights and pa.array(weights)
    with pytest.raises(ValueError, match=f"Column {message}.*handleInvalid='skip'"):
        STRICT.block(features, weights)
    block, valid = STRICT._replace(skip=True).block(features, weights)
    assert valid.tolist() == [True, False, True]
    assert to_host(block.values).tolist() == [[1, 2], [0, 4]]
    assert weights is None or block.weights.tolist() == [1, 2]


def test_a_scalar_column_is_named():
    layout = STRICT._replace(column=None, names=("a", "b"))
    for features in (lists([1, None]), pa.record_batch({"a": [1, 2], "b": [1.0, None]})):
        with pytest.raises(ValueError, match=r"Column 'b' has a null or NaN\."):
            layout.block(features)


@pytest.mark.parametrize("features", [lists(None)[:0], lists(None)[1:2], lists([np.nan, 1])[1:2]])
def test_a_batch_without_valid_rows(features):
    block, valid = STRICT._replace(skip=True).block(features, pa.array([1.0] * len(features)))
    assert block is None
    assert not valid.any()
