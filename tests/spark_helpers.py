"""Spark sessions on loopback, and frames and checks for the tests that use them."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import eigenspace


def require(what, is_present):
    """Skip the module without it, except in CI."""
    if not is_present and os.environ.get("CI"):
        pytest.fail(f"CI must run these tests, and they need {what}", pytrace=False)
    if not is_present:
        pytest.skip(f"these tests need {what}", allow_module_level=True)


require("PySpark", find_spec("pyspark"))
require("Java", shutil.which("java"))

import pyspark  # noqa: E402
from pyspark.sql import SparkSession  # noqa: E402
from pyspark.sql.pandas.types import from_arrow_schema  # noqa: E402

ROOT = Path(__file__).parents[1]
SCALA = "2.12" if pyspark.__version__.startswith("3.") else "2.13"
os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
OPTIONS = {
    "spark.driver.host": "127.0.0.1",
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.shuffle.partitions": "2",
    # Short-lived JVMs start much faster without the optimizing compiler.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}
marks = [
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
    # PySpark 3.5 uses these.
    pytest.mark.filterwarnings("ignore:distutils Version classes", "ignore:is_datetime64tz_dtype"),
    # PySpark leaves the sockets of its results to the garbage collector.
    pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning"),
]


@contextmanager
def classic_session(folder):
    options = OPTIONS | {"spark.sql.warehouse.dir": str(folder), "spark.driver.memory": "2g"}
    spark = SparkSession.builder.master("local[2]").config(map=options).getOrCreate()
    try:
        yield spark
    finally:
        spark.stop()


@contextmanager
def submitted(folder, *arguments, **options):
    """A process of `spark-submit`, whose home is in `folder`, since a cluster writes there."""
    home = folder / "home"
    if not home.exists():
        home.mkdir()
        for name in ("bin", "jars", "python"):
            (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    settings = [f"--conf={name}={value}" for name, value in (OPTIONS | options).items()]
    paths = [Path(eigenspace.__file__).parents[1], ROOT / "tests"]
    variables = {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": SCALA}
    variables["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    with (folder / "log").open("a") as log:
        process = psutil.Popen(
            [home / "bin" / "spark-submit", *settings, *map(str, arguments)],
            cwd=folder,
            env=os.environ | variables,
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    try:
        yield process
    finally:
        kill(process)


def kill(process):
    """SIGKILL, for a process and all that it started."""
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def connect_session(folder):
    """A client of a Connect server with two executor processes."""
    if pyspark.__version__.startswith("3."):
        pytest.skip("PySpark 3.5 comes without the server of Spark Connect")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    server = ("--class", "org.apache.spark.sql.connect.service.SparkConnectServer")
    options = {"spark.connect.grpc.binding.port": port}
    master = ("--master", "local-cluster[2,1,1024]")
    with (
        submitted(folder, *master, *server, **options) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        wait_until(is_listening, process, folder)
        patch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")  # which PySpark would set for good
        spark = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").create()
        try:
            yield spark
        finally:
            spark.stop()


def wait_until(condition, process, folder):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, (folder / "log").read_text()[-5000:]
        assert time.monotonic() < deadline, (folder / "log").read_text()[-5000:]
        time.sleep(0.05)


def table(X, **columns):
    return pa.table({"id": np.arange(len(X)), "x": list(X), **columns})


def from_arrow(spark, rows):
    if pyspark.__version__.startswith("3."):  # which takes no Arrow table
        return spark.createDataFrame(rows.to_pylist(), from_arrow_schema(rows.schema))
    return spark.createDataFrame(rows)


def frame(spark, X, partitions=3, **columns):
    """The rows as the array column `x`, with their numbers as `id`."""
    return from_arrow(spark, table(X, **columns)).repartition(partitions, "id")


def arrive(folder, *batches):
    """Add a Parquet file for each batch. A file source takes them in the order of their times."""
    folder.mkdir(exist_ok=True)
    for batch in batches:
        place = len(list(folder.iterdir()))
        path = folder / f"{place:03}.parquet"
        pq.write_table(batch if isinstance(batch, pa.Table) else table(batch), path)
        os.utime(path, (1.7e9 + place,) * 2)
    return folder


def files_stream(spark, folder, schema="id long, x array<double>"):
    return spark.readStream.schema(schema).option("maxFilesPerTrigger", 1).parquet(str(folder))


def learn(pca, stream, path, **options):
    """Run the query until it has caught up."""
    query = pca.start(stream, path, trigger={"availableNow": True}, **options)
    query.awaitTermination()


def scores(scored, column="y"):
    return np.array([row[column] for row in sorted(scored.select("id", column).collect())])


def assert_same(model, local, atol=1e-9):
    """The same model as a local one, signs included."""
    np.testing.assert_allclose(model.pc.toArray().T, local.components_, atol=atol)
    np.testing.assert_allclose(model.variances, local.explained_variance_, rtol=atol, atol=1e-20)
    np.testing.assert_allclose(model.explainedVariance, local.explained_variance_ratio_, atol=atol)
    np.testing.assert_allclose(model.mean, local.mean_, rtol=atol, atol=atol)
