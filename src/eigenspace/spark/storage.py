"""Records in Spark's own storage, through the DataFrame API alone.

That API cannot rename or delete, only overwrite a folder. So records take turns in two folders:
while one is overwritten, the other holds the whole record before it, for readers and after a crash.
"""

import functools
import io
import itertools
import json
import re
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from eigenspace.models.file import Archive, dump_archive, open_archive

_SCHEMA = "version long, piece long, pieces long, note string, content binary"
_PIECE_BYTES = 1 << 23  # each is a task's message, of which Spark allows 128 MiB
_ATTEMPTS = 5


class Record(NamedTuple):
    version: int
    note: dict[str, Any]
    archive: Archive | None  # a model file


def write_record(spark: SparkSession, path: str, record: Record) -> None:
    """Its version must be the one after the latest."""
    file = io.BytesIO()
    if record.archive:
        dump_archive(file, record.archive)
    content, note = file.getbuffer(), json.dumps(record.note)
    starts = range(0, max(1, len(content)), _PIECE_BYTES)
    names = [field.split()[0] for field in _SCHEMA.split(",")]
    rows = (
        [[record.version], [piece], [len(starts)], [note], [content[start : start + _PIECE_BYTES]]]
        for piece, start in enumerate(starts)
    )
    pieces = (spark.createDataFrame(pa.table(row, names)) for row in rows)
    writer = functools.reduce(DataFrame.union, pieces).write.mode("overwrite")
    # A record shows by itself whether it is whole, so the quickest commit will do.
    writer.option("mapreduce.fileoutputcommitter.marksuccessfuljobs", False)
    writer.option("mapreduce.fileoutputcommitter.algorithm.version", 2)
    writer.parquet(f"{path}/records/{record.version % 2}", compression="none")


def read_record(spark: SparkSession, path: str) -> Record | None:
    """The latest whole record. A quick writer may replace both during one attempt."""
    for _ in range(_ATTEMPTS):
        if (files := _load(spark, f"{path}/records", "parquet", _SCHEMA)) is None:
            return None
        # The first job brings small records whole, and says which large one is worth fetching.
        rows = _pieces(files.withColumn("content", F.expr("if(pieces = 1, content, null)")))
        if rows and rows[0]["content"] is None:
            wanted = files.where(F.col("version") == rows[0]["version"])
            rows = _pieces(wanted.repartitionById(rows[0]["pieces"], F.col("piece").cast("int")))
        if rows:
            content = b"".join(row["content"] for row in rows)
            return Record(rows[0]["version"], json.loads(rows[0]["note"]), _archive(path, content))
    return None


def _pieces(files: DataFrame) -> list[Row]:
    """Those of the latest version that has them all, in order."""
    try:
        rows = sorted(files.collect(), key=lambda row: (-row["version"], row["piece"]))
    except Exception as error:  # classic Spark and Spark Connect have no class for it in common
        if "NoSuchFileException" not in str(error):
            raise
        return []  # `ignoreMissingFiles` misses a file that goes while it is being read
    for _, group in itertools.groupby(rows, key=lambda row: row["version"]):
        pieces = list({row["piece"]: row for row in group}.values())
        if len(pieces) == pieces[0]["pieces"]:
            return pieces
    return []


def file_names(spark: SparkSession, path: str) -> list[str] | None:
    """Those of the visible files at or under `path`, or None if it does not exist."""
    files = _load(spark, path, "text", "value string")
    return None if files is None else [uri.rpartition("/")[2] for uri in files.inputFiles()]


def literal(path: str) -> str:
    """Spark writes to a path as it is spelled, but reads it as a pattern."""
    return re.sub(r"[][{}*?]", r"\\\g<0>", path)


def _load(spark: SparkSession, path: str, kind: str, schema: str) -> DataFrame | None:
    reader = spark.read.options(recursiveFileLookup=True, ignoreMissingFiles=True)
    try:
        # Of a single path that is not there, Spark would log a stack trace.
        files = reader.load([literal(path)] * 2, kind, schema)
        files.inputFiles()  # Spark Connect looks only now
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND":
            raise
        return None
    return files


def _archive(path: str, content: bytes) -> Archive | None:
    if not content:
        return None
    with open_archive(path, io.BytesIO(content)) as archive:
        return archive
