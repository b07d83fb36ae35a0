"""A driver for `spark-submit`: a batch fit, and then a stream that may stop to be killed."""

import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession

from eigenspace.spark import PCA, StreamingPCA, streaming

folder, moment, stop_at = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
spark = SparkSession.builder.getOrCreate()
write_record = streaming.write_record


def wait_to_be_killed(now, batch_id):
    if (now, batch_id) == (moment, stop_at):
        (folder / moment).touch()
        time.sleep(300)


def write_slowly(spark, path, record):
    wait_to_be_killed("learned", record.version)
    write_record(spark, path, record)
    wait_to_be_killed("stored", record.version)


streaming.write_record = write_slowly
if moment == "stored":
    PCA(k=2, inputCol="x").fit(spark.read.parquet(str(folder / "in"))).save(folder / "batch")
reader = spark.readStream.schema("id long, x array<double>").option("maxFilesPerTrigger", 1)
stream = reader.parquet(str(folder / "in"))
StreamingPCA(k=2, inputCol="x").start(stream, folder / "model").awaitTermination()
