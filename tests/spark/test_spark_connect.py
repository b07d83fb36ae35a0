"""Through Spark Connect, on a cluster whose executors are processes of their own."""

import numpy as np
import pytest
from reference import planted
from spark_helpers import (
    arrive,
    assert_same,
    connect_session,
    files_stream,
    frame,
    learn,
    marks,
    scores,
)

# isort: split
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F

import eigenspace
from eigenspace.spark import PCA, PCAModel, StreamingPCA

pytestmark = marks
X = planted(200, 5) + 1e3
LOCAL = eigenspace.PCA(2).fit(X)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with connect_session(tmp_path_factory.mktemp("connect")) as spark:
        yield spark


@pytest.mark.parametrize(
    "columns", [{"inputCol": "x"}, {"inputCol": "v"}, {"inputCols": list("abcde")}], ids=str
)
def test_fits_and_scores(spark, columns):
    rows = frame(spark, X, **dict(zip("abcde", X.T, strict=True)))
    rows = rows.withColumn("v", array_to_vector(F.col("x")))
    model = PCA(k=2, outputCol="y", **columns).fit(rows)
    assert_same(model, LOCAL)
    np.testing.assert_allclose(scores(model.transform(rows)), LOCAL.transform(X), atol=1e-9)


def test_parquet_paths(spark, tmp_path):
    assert_same(PCA(k=2, inputCol="x").fit_parquet(arrive(tmp_path, X[:70], X[70:])), LOCAL)


def test_the_krylov_route(spark):
    wide = planted(60, 2500)
    model = PCA(k=2, inputCol="x", solver="krylov").fit(frame(spark, wide, partitions=2))
    assert_same(model, eigenspace.PCA(2).fit(wide), atol=1e-7)


def test_an_invalid_row_is_named(spark):
    with pytest.raises(ValueError, match=r"^Column 'x' has an infinity at index 1\."):
        PCA(inputCol="x").fit(frame(spark, np.array([[1, 2], [3, np.inf]]), partitions=1))


def test_saving_and_overwriting(spark, tmp_path):
    rows, path = frame(spark, X), str(tmp_path / "pipeline")
    pipeline = Pipeline(stages=[PCA(k=2, inputCol="x", outputCol="y")]).fit(rows)
    pipeline.save(path)
    assert_same(PipelineModel.load(path).stages[0], LOCAL)
    PCAModel.from_local(eigenspace.PCA(1).fit(X)).save(tmp_path / "model")
    pipeline.stages[0].write().overwrite().save(tmp_path / "model")
    assert_same(PCAModel.load(tmp_path / "model"), LOCAL)


def test_a_stream_resumes_and_scores(spark, tmp_path):
    pca, path = StreamingPCA(k=2, inputCol="x", outputCol="y"), tmp_path / "model"
    stream, out = files_stream(spark, arrive(tmp_path / "in", X[:50], X[50:120])), tmp_path / "out"
    learn(pca, stream, path)
    arrive(tmp_path / "in", X[120:])
    learn(pca, stream, path, sink=lambda scored, _: scored.write.parquet(str(out)))
    assert_same(PCAModel.load(path), LOCAL)
    found = scores(spark.read.parquet(str(out)))
    np.testing.assert_allclose(found, LOCAL.transform(X[120:]), atol=1e-9)
    with pytest.raises(ValueError, match="does not belong"):
        pca.start(stream, path, checkpointLocation=tmp_path / "fresh")
