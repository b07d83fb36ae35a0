"""Sends rows to chosen partitions."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

_KEYS_PER_PARTITION = 32  # so many that some key hashes to each partition


def repartition_by_id(frame: DataFrame, count: int, number: str) -> DataFrame:
    """Send each of a few rows to the partition `number` modulo `count`. `number` is SQL.

    This is `repartitionById`, which is new in Spark 4.1. `repartition` places a row by the hash of
    its key, so each row gets the first key that hashes to its place.
    """
    keys = f"sequence(0, {_KEYS_PER_PARTITION * count})"
    fits = f"pmod(hash(key), {count}) = pmod({number}, {count})"
    return frame.repartition(count, F.expr(f"filter({keys}, key -> {fits})[0]"))
