"""A Spark model and a stream's state, which an earlier version wrote, still open and resume."""

import shutil

import numpy as np
import pandas as pd
import pytest
from command import WINE
from spark_helpers import ROOT, assert_same, classic_session, marks

# isort: split
from eigenspace import PCA
from eigenspace.spark import PCAModel, StreamingPCA

pytestmark = marks
MODELS = ROOT / "tests" / "kept"


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with classic_session(tmp_path_factory.mktemp("spark")) as spark:
        yield spark


def test_a_model_opens(spark):
    rows = pd.read_csv(WINE).drop(columns="cultivar")[::6]
    model, local = PCAModel.load(MODELS / "spark-model-v1"), PCA(3, scale=True).fit(rows)
    assert_same(model, local)
    scored = model.transform(spark.createDataFrame(rows)).collect()
    np.testing.assert_allclose([row["y"] for row in scored], local.transform(rows), atol=1e-9)


def test_a_stream_resumes(spark, tmp_path):
    path, value = shutil.copytree(MODELS / "spark-stream-v1", tmp_path / "state"), np.arange(40)
    X = np.column_stack([np.sin(value), np.cos(2 * value), np.sqrt(value)])
    assert_same(PCAModel.load(path), PCA(2).fit(X[:20]))
    counter = spark.readStream.format("rate-micro-batch").load(rowsPerBatch=20)
    rows = counter.selectExpr("array(sin(value), cos(2 * value), sqrt(value)) AS x")
    updater = StreamingPCA(k=2, inputCol="x", outputCol="y")
    updater.start(rows, path, trigger={"once": True}).awaitTermination()
    assert_same(PCAModel.load(path), PCA(2).fit(X))
