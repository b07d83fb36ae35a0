"""A driver for `spark-submit` that learns from the topic `rows`. Its argument is a JSON object."""

import json
import sys

from pyspark.sql import SparkSession

from eigenspace.spark import StreamingPCA

job = json.loads(sys.argv[1])
reader = SparkSession.builder.getOrCreate().readStream.format("kafka")
messages = reader.options(**job["options"]).load(subscribe="rows", startingOffsets="earliest")
rows = messages.selectExpr(
    "string(key) AS key", "from_json(string(value), 'x array<double>').x AS x"
)
pca = StreamingPCA(k=2, inputCol="x", handleInvalid="skip", **job["params"])
pca.start(rows, job["path"], trigger=job["trigger"]).awaitTermination()
