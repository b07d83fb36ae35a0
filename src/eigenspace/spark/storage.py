"""Stores versioned records on Spark's file system, using only the DataFrame API.

That API can overwrite a folder, but not rename or delete. So records alternate between two folders:
while one is overwritten, the other holds the complete previous record, for readers and recovery.
"""

import functools
import io
import itertools
import json
import re
from typing import Any, NamedTuple

import pyarrow as pa
import pyspark
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from eigenspace.models.file import Archive, dump_archive, open_archive
from eigenspace.spark.partitions import repartition_by_id

_SCHEMA = "version long, piece long, pieces long, note string, content binary"
_PIECE_BYTES = 1 << 23  # each is sent as a task message, which Spark limits to 128 MiB
_ATTEMPTS = 5


class Record(NamedTuple):
    version: int
    note: dict[str, Any]
    archive: Archive | None  # a model file


def write_record(spark: SparkSession, path: str, record: Record) -> None:
    """Write a record, whose version must be the latest version plus one."""
    file = io.BytesIO()
    if record.archive:
        dump_archive(file, record.archive)
    content, note = file.getbuffer(), json.dumps(record.note)
    starts = range(0, max(1, len(content)), _PIECE_BYTES)
    rows = (
        (record.version, piece, len(starts), note, bytes(content[start : start + _PIECE_BYTES]))
        for piece, start in enumerate(starts)
    )
    pieces = (_one_row(spark, row) for row in rows)
    writer = functools.reduce(DataFrame.union, pieces).write.mode("overwrite")
    # Readers can tell whether a record is complete, so the fastest commit protocol is enough.
    writer.option("mapreduce.fileoutputcommitter.marksuccessfuljobs", False)
    writer.option("mapreduce.fileoutputcommitter.algorithm.version", 2)
    writer.parquet(f"{path}/records/{record.version % 2}", compression="none")


def _one_row(spark: SparkSession, row: tuple[Any, ...]) -> DataFrame:
    """Through Arrow where PySpark can, as Python's rows have to pass through a worker process."""
    if pyspark.__version__.startswith("3."):
        return spark.createDataFrame([row], _SCHEMA).coalesce(1)
    names = [field.split()[0] for field in _SCHEMA.split(",")]
    return spark.createDataFrame(pa.table([[cell] for cell in row], names))


def read_record(spark: SparkSession, path: str) -> Record | None:
    """The latest complete record. Retries, as a fast writer may replace both during one attempt."""
    for _ in range(_ATTEMPTS):
        if (files := load_files(spark, f"{path}/records", "parquet", _SCHEMA)) is None:
            return None
        # The first job fetches small records entirely, and finds which large one to fetch.
        rows = _pieces(files.withColumn("content", F.expr("if(pieces = 1, content, null)")))
        if rows and rows[0]["content"] is None:
            wanted = files.where(F.col("version") == rows[0]["version"])
            rows = _pieces(repartition_by_id(wanted, rows[0]["pieces"], "piece"))
        if rows:
            content = b"".join(row["content"] for row in rows)
            return Record(rows[0]["version"], json.loads(rows[0]["note"]), _archive(path, content))
    return None


def _pieces(files: DataFrame) -> list[Row]:
    """The pieces of the latest complete version, in order."""
    try:
        rows = sorted(files.collect(), key=lambda row: (-row["version"], row["piece"]))
    except Exception as error:  # classic Spark and Spark Connect raise unrelated classes
        if "NoSuchFileException" not in str(error):
            raise
        return []  # `ignoreMissingFiles` misses a file deleted while it is being read
    for _, group in itertools.groupby(rows, key=lambda row: row["version"]):
        pieces = list({row["piece"]: row for row in group}.values())
        if len(pieces) == pieces[0]["pieces"]:
            return pieces
    return []


def file_names(spark: SparkSession, path: str) -> list[str] | None:
    """The names of the non-hidden files at or under `path`, or None if it does not exist."""
    files = load_files(spark, path, "text", "value string")
    return None if files is None else [uri.rpartition("/")[2] for uri in files.inputFiles()]


def literal(path: str) -> str:
    """Escape glob characters: Spark writes to a path literally, but reads it as a pattern."""
    return re.sub(r"[][{}*?]", r"\\\g<0>", path)


def load_files(spark: SparkSession, path: str, kind: str, schema: str) -> DataFrame | None:
    reader = spark.read.options(recursiveFileLookup=True, ignoreMissingFiles=True)
    try:
        # Pass the path twice: for a single missing path, Spark would log a stack trace.
        files = reader.load([literal(path)] * 2, kind, schema)
        files.inputFiles()  # Spark Connect resolves the path only here
    except AnalysisException as error:
        if "[PATH_NOT_FOUND]" not in str(error):
            raise
        return None
    return files


def _archive(path: str, content: bytes) -> Archive | None:
    if not content:
        return None
    with open_archive(path, io.BytesIO(content)) as archive:
        return archive
