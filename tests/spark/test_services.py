"""With a real Kafka broker and a real HDFS."""

import json
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import psutil
import pytest
from reference import planted
from spark_helpers import (
    ROOT,
    arrive,
    assert_same,
    classic_session,
    files_stream,
    frame,
    learn,
    marks,
    require,
    scores,
    submitted,
    wait_until,
)

require("Maven", shutil.which("mvn"))
require("confluent-kafka", find_spec("confluent_kafka"))

import services  # noqa: E402
from pyspark.errors import StreamingQueryException  # noqa: E402

import eigenspace  # noqa: E402
from eigenspace.spark import PCA, GroupedPCAModel, PCAModel, StreamingPCA  # noqa: E402

pytestmark = marks
X = planted(1200, 5) + 1e3
KEYS = np.array(["a", "b", "c"])[np.arange(len(X)) % 3]
MALFORMED = [
    b"\xff\x00",
    '{"x": [1, 2,',
    '{"x": [1, 2]}',
    '{"x": [1, 2, null, 4, 5]}',
    '{"x": "text"}',
    "{}",
    None,
]
N_KILLS = 3  # each run of the driver gets a share of the rows, with every malformed message


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with classic_session(tmp_path_factory.mktemp("spark")) as spark:
        yield spark


@pytest.fixture
def broker(tmp_path):
    with services.kafka(tmp_path / "kafka") as broker:
        assert_only_loopback(tmp_path / "kafka")
        yield broker


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory):
    with services.hdfs(folder := tmp_path_factory.mktemp("hdfs")) as url:
        assert_only_loopback(folder)
        yield url


def assert_only_loopback(folder):
    """The service that runs in `folder` listens on no other address."""
    children = psutil.Process().children()
    (service,) = (c for c in children if c.status() != "zombie" and c.cwd() == str(folder))
    listeners = [c.laddr.ip for c in service.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {ip.removeprefix("::ffff:") for ip in listeners} == {"127.0.0.1"}


def messages(rows, rng):
    """These rows of `X` under their keys, with the malformed messages among them under "a"."""
    sent = [(KEYS[row], json.dumps({"x": X[row].tolist()})) for row in rows]
    for value in MALFORMED:
        sent.insert(rng.integers(len(sent)), ("a", value))
    return sent


def learn_through_failures(broker, folder, **params):
    """The path of the state, after all rows have met killed drivers and a restarted broker."""
    rng, path = np.random.default_rng(0), folder / "model"

    def driver(trigger=None):
        options = {"kafka.bootstrap.servers": broker.servers, "maxOffsetsPerTrigger": 100}
        job = {"path": str(path), "options": options, "params": params, "trigger": trigger}
        script = ROOT / "tests" / "kafka_driver.py"
        return submitted(
            folder, "--master=local[2]", "--jars", broker.jars, script, json.dumps(job)
        )

    def commits():
        return {file.name for file in path.glob("checkpoint/commits/[0-9]*")}

    def wait_for_a_batch(process, rows):
        """Send the rows, and return the seconds until the driver has committed another batch."""
        before = commits()
        broker.produce("rows", rows)
        start = time.monotonic()
        wait_until(lambda: commits() - before, process, folder)
        return time.monotonic() - start

    broker.create_topic("rows", partitions=3)
    for run, share in enumerate(np.array_split(np.arange(len(X)), N_KILLS)):
        sent = messages(share, rng)
        with driver() as process:  # which gets SIGKILL at the end of the block
            wait_for_a_batch(process, sent[:100])
            if run == 1:
                broker.restart()
            seconds = wait_for_a_batch(process, sent[100:200])
            wait_for_a_batch(process, sent[200:])
            time.sleep(rng.random() * min(seconds, 1))  # somewhere in the next batch
    with driver({"availableNow": True}) as process:
        assert process.wait(300) == 0, (folder / "log").read_text()[-5000:]
    return path


def test_each_message_is_learned_exactly_once(spark, broker, tmp_path):
    model = PCAModel.load(learn_through_failures(broker, tmp_path))
    assert (model.numRows, model.skippedRows) == (len(X), N_KILLS * len(MALFORMED))
    assert_same(model, eigenspace.PCA(2).fit(X))


def test_each_message_is_learned_exactly_once_for_each_key(spark, broker, tmp_path):
    path = learn_through_failures(broker, tmp_path, groupCol="key", inputSize=5, numShards=4)
    model = GroupedPCAModel.load(path)
    assert (model.numRows, model.skippedRows) == (len(X), N_KILLS * len(MALFORMED))
    for key in "abc":
        own = PCAModel.from_local(model.to_local().models_[key])
        assert_same(own, eigenspace.PCA(2).fit(X[key == KEYS]))


def test_the_state_of_keys_is_on_hdfs(spark, hdfs, tmp_path):
    stream = files_stream(spark, arrive(tmp_path / "in", *np.split(X, 3)))
    pca = StreamingPCA(k=2, inputCol="x", groupCol="unit", inputSize=5, numShards=2)
    learn(pca, stream.selectExpr("x", "id % 2 AS unit"), f"{hdfs}/keys")
    own = GroupedPCAModel.load(f"{hdfs}/keys").to_local().models_[1]
    assert_same(PCAModel.from_local(own), eigenspace.PCA(2).fit(X[1::2]))


def test_a_model_is_saved_on_hdfs(spark, hdfs):
    rows, path, local = frame(spark, X), f"{hdfs}/saved", eigenspace.PCA(2).fit(X)
    PCA(k=1, inputCol="x").fit(rows).save(path)
    model = PCA(k=2, inputCol="x", outputCol="y").fit(rows)
    with pytest.raises(FileExistsError, match="overwrite"):
        model.save(path)
    model.write().overwrite().save(path)
    loaded = PCAModel.load(path)
    assert_same(loaded, local)
    np.testing.assert_allclose(scores(loaded.transform(rows)), local.transform(X), atol=1e-9)
    with pytest.raises(FileNotFoundError, match="No PCAModel has been saved"):
        PCAModel.load(f"{hdfs}/nothing")


def test_a_stream_resumes_from_hdfs(spark, hdfs, tmp_path):
    """It stops between the store of a batch and Spark's commit, so that batch is replayed."""
    stream = files_stream(spark, arrive(tmp_path / "in", *np.split(X, 4)))
    pca, path = StreamingPCA(k=2, inputCol="x"), f"{hdfs}/stream"

    def failing(scored, batch_id):
        if batch_id == 1:
            raise OSError("the sink is down")

    with pytest.raises(StreamingQueryException, match="the sink is down"):
        learn(pca, stream, path, sink=failing)
    assert PCAModel.load(path).numRows == len(X) // 2
    learn(pca, stream, path)
    model = PCAModel.load(path)
    assert model.numRows == len(X)
    assert_same(model, eigenspace.PCA(2).fit(X))
    with pytest.raises(ValueError, match="does not belong"):
        pca.start(stream, path, checkpointLocation=f"{hdfs}/fresh")


def test_the_alarm_example_prints_what_the_manual_shows():
    command = [sys.executable, ROOT / "examples" / "kafka_alarms.py"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed
    assert printed in (ROOT / "docs" / "spark.md").read_text("utf-8")
