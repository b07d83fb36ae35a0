"""Learn 200 drifting sensors from a stream by the low-rank update, and find faults as they come.

Run it with `python examples/spark_sensors.py`, or with `spark-submit`.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from scipy.linalg import subspace_angles

from eigenspace.spark import PCAModel, StreamingPCA

N_SENSORS, N_BATCHES, N_ROWS = 200, 8, 1000
FAULTS = [2500, 5123, 5124, 7900]  # the ticks at which one sensor is far off
ALARM = 150  # the squared error of a sound row is about 50
rng = np.random.default_rng(0)
AXES = np.linalg.qr(rng.standard_normal((N_SENSORS, 4)))[0].T


def plane(batch):
    """The two causes behind the readings, which turn by 5° in each batch."""
    angle = np.radians(5 * batch)
    return np.cos(angle) * AXES[:2] + np.sin(angle) * AXES[2:]


def send(batch, inbox):
    ticks = np.arange(N_ROWS) + batch * N_ROWS
    readings = rng.normal(scale=[10, 6], size=(N_ROWS, 2)) @ plane(batch)
    readings += rng.normal(20, 0.5, readings.shape)
    readings[np.isin(ticks, FAULTS), 7] += 15
    pq.write_table(pa.table({"tick": ticks, "readings": list(readings)}), inbox / ".draft")
    (inbox / ".draft").rename(inbox / f"{batch}.parquet")


def main(spark):
    alarms = {}

    def watch(scored, batch_id):
        alarms[batch_id] = sorted(row.tick for row in scored.where(f"error > {ALARM}").collect())

    with tempfile.TemporaryDirectory() as folder:
        inbox, path = Path(folder, "inbox"), Path(folder, "model")
        inbox.mkdir()
        stream = spark.readStream.schema("tick long, readings array<double>").parquet(str(inbox))
        pca = StreamingPCA(k=2, inputCol="readings", errorCol="error", maxRank=8, halfLife=500)
        query = pca.start(stream, path, sink=watch)
        print("rows  drift  model's lag  alarms at")
        for batch in range(N_BATCHES):
            send(batch, inbox)
            query.processAllAvailable()
            model = PCAModel.load(path)
            lag = np.degrees(subspace_angles(model.pc.toArray(), plane(batch).T)[0])
            print(f"{model.numRows:4} {5 * batch:5}° {lag:11.0f}°  {alarms[batch]}")
        query.stop()


if __name__ == "__main__":
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    options = {"spark.log.level": "ERROR", "spark.ui.showConsoleProgress": False}
    main(SparkSession.builder.config(map=options).getOrCreate())
