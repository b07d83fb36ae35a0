"""Weights, stored state and columns that were set aside, on `local[2]`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_no_row, box, planted
from spark_helpers import arrive, classic_session, files_stream, frame, learn, marks, scores

import eigenspace
from eigenspace.spark import PCA, PCAModel, StreamingPCA

pytestmark = marks
X = planted(60, 5) + 9


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with classic_session(tmp_path_factory.mktemp("spark")) as spark:
        yield spark


def test_weights_that_sum_to_about_one(spark):
    rows, pca = frame(spark, box(), w=np.full(40, 0.0251)), PCA(inputCol="x", weightCol="w")
    with pytest.raises(ValueError, match="ddof=0"):
        pca.fit(rows)
    assert_allclose(pca.setParams(ddof=0).fit(rows).variances, [9, 4, 1])


def test_fractional_weights_count_by_their_effective_size(spark):
    weights = np.linspace(0.1, 90, 60)
    model = PCA(k=2, inputCol="x", weightCol="w").fit(frame(spark, X, w=weights))
    expected = eigenspace.PCA(2).fit(X, sample_weight=weights)
    assert model.to_local().limits().t2 == pytest.approx(expected.limits().t2)


def test_no_stored_array_is_a_row(spark, tmp_path):
    arrive(tmp_path / "in", X)
    learn(StreamingPCA(k=2, inputCol="x"), files_stream(spark, tmp_path / "in"), tmp_path / "state")
    fitted = PCA(k=2, inputCol="x").fit(frame(spark, X))
    for model in (fitted, PCAModel.load(tmp_path / "state")):
        assert_no_row(list(model._archive.arrays.values()), X)


def test_a_column_that_was_set_aside_may_be_missing(spark):
    rows = np.insert(X, 2, np.nan, axis=1)
    local = eigenspace.PCA(2, missing="drop").fit(rows)
    model = PCAModel.from_local(local, inputCol="x", outputCol="y")
    assert_allclose(scores(model.transform(frame(spark, rows))), local.transform(rows), atol=1e-9)
