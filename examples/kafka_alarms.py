"""Learn a model for each of three machines from a Kafka topic, and send alarms to another topic.

Run it with `make kafka-demo`. It starts its own broker, and needs Java 17 and Maven.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import services
from pyspark.sql import SparkSession

from eigenspace.spark import StreamingPCA

MACHINES = ["lathe", "press", "pump"]
N_SENSORS, N_BATCHES, N_TICKS = 12, 4, 200
FAULTY, FAULT_TICK = "pump", 795  # from this tick on, one of its sensors drifts away
rng = np.random.default_rng(0)
CAUSES = np.linalg.qr(rng.standard_normal((N_SENSORS, 2)))[0].T  # load and temperature


def readings(batch):
    """A message from each machine at each tick."""
    for tick in range(batch * N_TICKS, (batch + 1) * N_TICKS):
        for number, machine in enumerate(MACHINES, 1):  # each has its own operating point
            row = rng.normal(scale=[10, 6]) @ CAUSES + rng.normal(20 * number, 0.5, N_SENSORS)
            if machine == FAULTY and tick >= FAULT_TICK:
                row[7] += 6 + tick - FAULT_TICK
            yield machine, json.dumps({"tick": tick, "sensors": row.tolist()})


def watch(spark, broker, path):
    """Start the query from the topic `readings` to the topic `alarms`."""
    servers = {"kafka.bootstrap.servers": broker.servers}
    reader = spark.readStream.format("kafka").options(**servers)
    messages = reader.load(subscribe="readings", startingOffsets="earliest")
    rows = messages.selectExpr(
        "string(key) AS machine",
        "from_json(string(value), 'tick long, sensors array<double>') AS reading",
    ).select("machine", "reading.*")

    def send_alarms(scored, batch_id):
        # A batch is sent again after a crash, so a reader should drop repeats of machine and tick.
        alarms = scored.where("check.verdict = 'alarm'")
        alarms = alarms.selectExpr(
            "machine AS key", "to_json(struct(tick, check.suspects)) AS value"
        )
        alarms.write.format("kafka").options(**servers).save(topic="alarms")

    pca = StreamingPCA(k=2, inputCol="sensors", inputSize=N_SENSORS, handleInvalid="skip")
    pca.setParams(groupCol="machine", verdictCol="check", runRule="4/5")
    return pca.start(rows, path, sink=send_alarms)


def main(folder):
    with services.kafka(folder / "kafka") as broker:
        broker.create_topic("readings")
        broker.create_topic("alarms")
        options = {"spark.jars": broker.jars, "spark.log.level": "ERROR", "spark.ui.enabled": False}
        options |= {"spark.ui.showConsoleProgress": False, "spark.sql.shuffle.partitions": 2}
        with SparkSession.builder.master("local[2]").config(map=options).getOrCreate() as spark:
            query = watch(spark, broker, folder / "model")
            for batch in range(N_BATCHES):
                broker.produce("readings", readings(batch))
                query.processAllAvailable()
            query.stop()
        for machine, value in broker.consume("alarms"):
            print("alarm:", machine.decode(), value.decode())


if __name__ == "__main__":
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
