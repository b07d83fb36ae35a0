"""`StreamingPCA`, and the examples of the manual."""

import re
import runpy
import shutil
import threading

import numpy as np
import pyarrow as pa
import pytest
from reference import planted, reference
from spark_helpers import (
    ROOT,
    arrive,
    assert_same,
    classic_session,
    files_stream,
    kill,
    learn,
    marks,
    scores,
    submitted,
    table,
    wait_until,
)

# isort: split
from pyspark.errors import StreamingQueryException

import eigenspace
from eigenspace.spark import PCAModel, StreamingPCA

pytestmark = marks
X = planted(240, 5) + 1e3
BATCHES = np.split(X, [1, 60, 100, 150, 200])
PLAIN = StreamingPCA(k=2, inputCol="x", outputCol="y")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with classic_session(tmp_path_factory.mktemp("spark")) as spark:
        yield spark


def nothing():
    return table(X)[:0]


def test_a_stream_preprocesses_its_rows(spark, tmp_path):
    arrive(tmp_path / "in", *BATCHES[1:3])
    streaming = StreamingPCA(k=2, inputCol="x", outputCol="y", preprocess=["log"])
    learn(streaming, files_stream(spark, tmp_path / "in"), tmp_path / "model")
    assert_same(PCAModel.load(tmp_path / "model"), eigenspace.PCA(2).fit(np.log(X[1:100])))


def test_each_batch_is_learned_and_scored(spark, tmp_path):
    batches = [nothing(), BATCHES[0], BATCHES[1], nothing(), BATCHES[2]]
    arrive(tmp_path / "in", *batches)
    seen = []
    sink = lambda scored, batch_id: seen.append((batch_id, scores(scored)))  # noqa: E731
    learn(PLAIN, files_stream(spark, tmp_path / "in"), tmp_path / "model", sink=sink)
    assert [(i, len(found)) for i, found in seen] == [(0, 0), (1, 1), (2, 59), (3, 0), (4, 40)]
    for batch_id, start, stop in (2, 1, 60), (4, 60, 100):
        expected = eigenspace.PCA(2).fit(X[:stop]).transform(X[start:stop])
        np.testing.assert_allclose(seen[batch_id][1], expected, atol=1e-9)
    model = PCAModel.load(tmp_path / "model")
    assert_same(model, eigenspace.PCA(2).fit(X[:100]))
    assert_same(
        PCAModel.from_local(model.to_local().partial_fit(X[100:])), eigenspace.PCA(2).fit(X)
    )


def test_a_killed_driver_counts_every_row_once(spark, tmp_path):
    """Once after the state is stored and before Spark's commit, and once before both."""
    arrive(tmp_path / "in", *BATCHES)
    script = (ROOT / "tests" / "spark_driver.py", tmp_path)
    for master, moment, batch_id, n_rows in (
        ("local-cluster[2,1,1024]", "stored", 1, 60),
        ("local[2]", "learned", 3, 100),
    ):
        with submitted(tmp_path, "--master", master, *script, moment, batch_id) as driver:
            wait_until((tmp_path / moment).exists, driver, tmp_path)
            assert PCAModel.load(tmp_path / "model").numRows == n_rows  # from another process
            kill(driver)
        assert not (tmp_path / "model" / "checkpoint" / "commits" / str(batch_id)).exists()
    learn(PLAIN, files_stream(spark, tmp_path / "in"), tmp_path / "model")
    for name in ("model", "batch"):  # the batch fit ran on the cluster
        model = PCAModel.load(tmp_path / name)
        assert model.numRows == 240
        assert_same(model, eigenspace.PCA(2).fit(X))


def test_a_repeated_batch_passes_through_a_stateful_operator(spark, tmp_path):
    arrive(tmp_path / "in", table(X)[:100], table(X)[50:])
    stream, path = files_stream(spark, tmp_path / "in").dropDuplicates(["id"]), tmp_path / "model"

    def failing(scored, batch_id):
        raise OSError("the sink is down")

    with pytest.raises(StreamingQueryException, match="the sink is down"):
        learn(PLAIN, stream, path, sink=failing)
    learn(PLAIN, stream, path)
    assert_same(PCAModel.load(path), eigenspace.PCA(2).fit(X))


def test_what_does_not_belong_together_is_refused(spark, tmp_path):
    stream, path = files_stream(spark, arrive(tmp_path / "in", X[:50])), tmp_path / "model"
    learn(PLAIN, stream, path)
    shutil.copytree(path, tmp_path / "old")
    learn(PLAIN, stream, tmp_path / "other")
    arrive(tmp_path / "in", X[50:])
    learn(PLAIN, stream, path)
    for state, checkpoint, reason in (
        ("model", "fresh", "another query"),
        ("model", "other", "another query"),
        ("model", "old", "finished 1 batches, and the state has learned 2"),
        ("old", "model", "finished 2 batches, and the state has learned 1"),
        ("fresh", "model", "finished 2 batches, and the state has learned 0"),
    ):
        with pytest.raises(ValueError, match=f"does not belong to the state.*{reason}"):
            PLAIN.start(
                stream, tmp_path / state, checkpointLocation=tmp_path / checkpoint / "checkpoint"
            )
    with pytest.raises(ValueError, match="halfLife cannot change"):
        PLAIN.copy().setHalfLife(10).start(stream, path)
    with pytest.raises(ValueError, match="holds the state of a stream"):
        PCAModel.load(path).write().overwrite().save(path)
    PCAModel.load(path).save(tmp_path / "saved")
    with pytest.raises(ValueError, match="holds a saved model"):
        PLAIN.start(stream, tmp_path / "saved")
    learn(PLAIN.copy().setK(3), files_stream(spark, arrive(tmp_path / "in", nothing())), path)
    assert_same(PCAModel.load(path), eigenspace.PCA(3).fit(X))


def test_a_restart_finds_its_state_and_its_columns(spark, tmp_path):
    """In a path that looks like a pattern, and with the names in another order."""
    whole, path = pa.table(dict(zip("abcde", X.T, strict=True))), tmp_path / "run[1]"
    schema = ", ".join(f"{name} double" for name in "abcde")
    for part, names in (whole[:100], "abcde"), (whole[100:], "edcba"):
        stream = files_stream(spark, arrive(tmp_path / "in", part), schema)
        learn(StreamingPCA(k="kaiser", inputCols=list(names)), stream, path)
    assert_same(PCAModel.load(path), eigenspace.PCA("kaiser").fit(X))


def test_the_rows_of_a_batch_share_one_age(spark, tmp_path):
    parts, weights = np.split(np.arange(240), [100, 180]), 1.0 + np.arange(240) % 2
    arrive(tmp_path / "in", *(table(X[part], w=weights[part]) for part in parts))
    stream = files_stream(spark, tmp_path / "in", "x array<double>, w double")
    learn(PLAIN.copy().setParams(halfLife=90, weightCol="w"), stream, tmp_path / "model")
    decays = np.repeat(2 ** (-np.array([210, 90, 0]) / 90), [100, 80, 60])
    ddof = (weights * decays**2).sum() / (weights * decays).sum()
    values, directions = reference(X, weights * decays, ddof=ddof)
    model = PCAModel.load(tmp_path / "model")
    np.testing.assert_allclose(model.variances, values[:2], rtol=1e-9)
    np.testing.assert_allclose(abs(directions[:2] @ model.pc.toArray()), np.eye(2), atol=1e-9)


@pytest.mark.parametrize(("n", "d", "rank"), [(3000, 40, 6), (400, 5000, None)])
def test_low_rank_updates_keep_their_bound(spark, tmp_path, n, d, rank):
    rows = planted(n, d)
    stream = files_stream(spark, arrive(tmp_path / "in", *np.split(rows, 2)))
    learn(PLAIN.copy().setMaxRank(rank), stream.repartition(2), tmp_path / "model")
    model = PCAModel.load(tmp_path / "model")
    assert (model.diagnostics.solver, model.numRows) == ("low-rank", n)
    shortfall = [1, 1 / 2] - model.variances.toArray()
    assert (shortfall > -1e-12).all()
    assert (shortfall <= min(model.diagnostics.error_bound, 0.01)).all()


def test_invalid_rows_stop_the_query_or_are_counted(spark, tmp_path):
    kind = pa.list_(pa.float64())
    nulls = pa.table({"x": pa.array([None, None], kind)})
    arrive(tmp_path / "in", nulls, X[:100], pa.table({"x": [[1.0], *X[100:].tolist()]}))
    stream, path = files_stream(spark, tmp_path / "in"), tmp_path / "model"
    with pytest.raises(StreamingQueryException, match="Column 'x' has a null row"):
        learn(PLAIN, stream, path)
    learn(PLAIN.copy().setHandleInvalid("skip"), stream, path)
    model = PCAModel.load(path)
    assert (model.numRows, model.skippedRows) == (240, 3)
    assert_same(model, eigenspace.PCA(2).fit(X))


def test_a_reader_sees_whole_models_and_the_state_stays_small(spark, tmp_path):
    stream = files_stream(spark, arrive(tmp_path / "in", X[:20]))
    learn(PLAIN, stream, path := tmp_path / "model")
    arrive(tmp_path / "in", *np.split(X[20:], 11))
    writer, counts = threading.Thread(target=learn, args=(PLAIN, stream, path)), []
    writer.start()
    while writer.is_alive():
        model = PCAModel.load(path)
        assert_same(model, eigenspace.PCA(2).fit(X[: model.numRows]))
        counts.append(model.numRows)
    assert len(set(counts)) > 1
    assert len(list(path.glob("records/*/[!.]*"))) == 2


def test_mistakes_are_named_before_the_query_starts(spark, tmp_path):
    stream = files_stream(spark, arrive(tmp_path / "in"))
    with pytest.raises(ValueError, match="not a stream"):
        PLAIN.start(spark.range(1), tmp_path)
    with pytest.raises(ValueError, match="no column 'z'"):
        StreamingPCA(inputCol="z").start(stream, tmp_path)
    with pytest.raises(ValueError, match="'id' exists already"):
        StreamingPCA(inputCol="x", outputCol="id").start(stream, tmp_path, sink=print)
    with pytest.raises(ValueError, match="'halfLife' parameter must be a positive number"):
        StreamingPCA(inputCol="x", halfLife=0).start(stream, tmp_path)


def test_the_manual(spark, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "spark.md").read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    runnable = [example for example in examples if "kafka" not in example]
    assert len(runnable) == len(examples) - 1
    exec("\n".join(runnable), {"folder": str(tmp_path)})


def test_the_sensor_example_prints_what_the_manual_shows(spark, capsys):
    runpy.run_path(ROOT / "examples" / "spark_sensors.py")["main"](spark)
    printed = capsys.readouterr().out
    assert printed
    assert printed in (ROOT / "docs" / "spark.md").read_text("utf-8")
