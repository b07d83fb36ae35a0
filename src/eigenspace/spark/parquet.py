"""Parquet files that the workers read themselves, so that no row passes through the JVM."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import pyarrow.fs
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from eigenspace.spark.rows import Layout
from eigenspace.spark.source import FrameSource, count_partitions
from eigenspace.spark.storage import file_names
from eigenspace.spark.tasks import Batches

_SPLITS = 256  # per file. Each row group belongs to one, and a task reads a range of them.
_BATCH_CELLS = 1 << 19


def parquet_source(files: DataFrame, layout: Layout) -> FrameSource:
    """A source for the files behind `files`, which must be a plain Parquet scan."""
    uris = sorted(files.inputFiles())
    splits = files.sparkSession.range(len(uris) * _SPLITS)
    read = functools.partial(_read_splits, uris, layout)
    return FrameSource(splits, layout, count_partitions(splits), read)


def require_no_log(spark: SparkSession, files: DataFrame) -> None:
    """Reject a Delta table, whose folder also holds the files of its earlier versions."""
    folders = {uri.rpartition("/")[0] for uri in files.inputFiles()}
    for table in {re.sub("(/[^/=]+=[^/]*)+$", "", unquote(folder)) for folder in folders}:
        if file_names(spark, f"{table}/_delta_log") is not None:
            raise ValueError(
                f"{table} is a Delta table, whose folder also holds removed rows. Pass "
                "spark.read.format('delta').load(...) to fit instead."
            )


def _read_splits(
    uris: Sequence[str], layout: Layout, batches: Batches
) -> Iterator[tuple[Any, Any]]:
    splits = {split for batch in batches for split in batch.column(0).to_pylist()}
    features = list(layout.names or [str(layout.column)])
    columns = list(dict.fromkeys(features + [layout.weight] * bool(layout.weight)))
    height = max(16, _BATCH_CELLS // max(1, layout.width))
    for index in sorted({split // _SPLITS for split in splits}):
        with _opened(uris[index]) as stream:
            file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            for name in set(columns) - set(file.schema_arrow.names):
                raise ValueError(
                    f"There is no column {name!r} in {uris[index]}. If it comes from the names of "
                    "folders or from other files, pass spark.read.parquet(...) to fit instead."
                )
            count = file.num_row_groups
            groups = [g for g in range(count) if index * _SPLITS + g * _SPLITS // count in splits]
            for batch in file.iter_batches(height, groups, columns, use_threads=False):
                rows = batch.select(features) if layout.names else batch.column(layout.column)
                yield rows, batch.column(layout.weight) if layout.weight else None


def _opened(uri: str) -> Any:
    """Open a Hadoop URI with Arrow, translating the scheme."""
    if path := _local_path(uri):
        return pyarrow.OSFile(path)
    system, path = pyarrow.fs.FileSystem.from_uri(re.sub("^s3a:", "s3:", uri))
    return system.open_input_file(path)


def _local_path(uri: str) -> str | None:
    """Databricks mounts its volumes and DBFS on each worker. Arrow has no other way to them."""
    scheme, _, path, *_ = urlsplit(uri)
    if scheme == "dbfs":
        return unquote(path if path.startswith("/Volumes/") else f"/dbfs{path}")
    return url2pathname(path) if scheme == "file" else None
