"""`StreamingPCA`, which updates a model with each micro-batch exactly once.

The state is stored with its query id and last batch id before Spark commits that batch. After a
crash Spark replays at most that batch, and the state shows whether it was already applied.
"""

import json
import os
from collections.abc import Callable
from typing import Any

from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming.query import StreamingQuery

from eigenspace.online.file import pack_stream, unpack_stream
from eigenspace.online.settings import StreamSettings
from eigenspace.online.stream import Stream, StreamState
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.sources.schema import Schema
from eigenspace.sources.source import mapping
from eigenspace.spark.model import PCAModel, with_scores
from eigenspace.spark.params import PCAParams, in_spark_terms, param
from eigenspace.spark.rows import SCORED
from eigenspace.spark.source import FrameSource
from eigenspace.spark.storage import Record, file_names, literal, read_record, write_record
from eigenspace.spark.tasks import summarizer
from eigenspace.summaries.forgetting import Forgetting

Sink = Callable[[DataFrame, int], None]


class StreamingPCA(PCAParams):
    """Principal component analysis, updated with each micro-batch of a streaming DataFrame.

    Parameters
    ----------
    halfLife : float or None
        The number of rows after which a row's weight has halved. A batch's rows decay together.
    maxRank : int or None
        The most directions to keep. By default, all are kept for up to 4,096 columns.

    The others are those of `PCA`, where `solver` has no effect.
    """

    halfLife = param("halfLife", "the rows after which a weight has halved", TypeConverters.toFloat)
    maxRank = param("maxRank", "the most directions to keep", TypeConverters.toInt)

    def __init__(self, **params: Any):
        super().__init__(**params)
        self._setDefault(halfLife=None, maxRank=None)

    @in_spark_terms()
    def start(
        self,
        stream: DataFrame,
        path: str | os.PathLike[str],
        *,
        sink: Sink | None = None,
        checkpointLocation: str | os.PathLike[str] | None = None,
        trigger: dict[str, Any] | None = None,
        queryName: str | None = None,
    ) -> StreamingQuery:
        """Start the query, or resume it. `PCAModel.load(path)` gives its latest model at any time.

        `sink(scored, batch_id)` gets each batch with its scores, after the model is updated.
        `checkpointLocation` is `path`/checkpoint by default. `trigger` holds the keywords of
        `DataStreamWriter.trigger`.
        """
        if not stream.isStreaming:
            raise ValueError("This DataFrame is not a stream. Use spark.readStream, or PCA.fit.")
        path = os.fspath(path)
        checkpoint = os.fspath(checkpointLocation or f"{path}/checkpoint")
        self._request().require_columns(stream)
        if sink:
            self._require_free_outputs(stream)
        updater = _Learner(self.copy(), path, checkpoint, sink)
        updater.resumed(stream.sparkSession)
        writer = stream.writeStream.foreachBatch(updater)
        if trigger:
            writer = writer.trigger(**trigger)
        return writer.start(checkpointLocation=checkpoint, queryName=queryName)


class _Learner:
    """The function behind `foreachBatch`. Under Spark Connect, it runs in another process."""

    def __init__(self, params: StreamingPCA, path: str, checkpoint: str, sink: Sink | None):
        self._params, self._path, self._checkpoint, self._sink = params, path, checkpoint, sink
        self._settings = params._settings()._replace(svd_solver="auto")
        self._options = StreamSettings(
            params._given("maxRank"), params._given("halfLife")
        ).checked()
        self._state: tuple[Record, Stream | None] | None = None
        self._n_tasks = 0  # of the last batch

    def __call__(self, batch: DataFrame, batch_id: int) -> None:
        record, stream = self._state or self.resumed(batch.sparkSession)
        if batch_id - record.version not in (0, 1):
            raise self._mismatch(f"batch {batch_id} does not follow batch {record.version}")
        is_read_twice = self._sink is not None or stream is None
        if is_read_twice:
            batch.persist()
        try:
            if batch_id == record.version:  # stateful operators upstream must still see it all
                batch.write.format("noop").mode("overwrite").save()
            else:
                record, stream = self._learned(batch, batch_id, record, stream)
                write_record(batch.sparkSession, self._path, record)
            self._state = record, stream
            if self._sink:
                self._sink(self._scored(batch, record), batch_id)
        finally:
            if is_read_twice:
                batch.unpersist()

    def resumed(self, spark: SparkSession) -> tuple[Record, Stream | None]:
        """The stored state, after checking that it matches the checkpoint."""
        query, planned, committed = _progress(spark, self._checkpoint)
        record = read_record(spark, self._path)
        record = record or Record(-1, {"query": query, "skippedRows": 0}, None)
        if "query" not in record.note:
            raise ValueError(f"{self._path} holds a saved model. Give the stream another path.")
        if record.note["query"] != query:
            raise self._mismatch("that state was learned by another query")
        if not committed <= record.version <= planned:
            raise self._mismatch(
                f"the checkpoint has finished {committed + 1} batches, and the state has learned "
                f"{record.version + 1}"
            )
        stream = record.archive and unpack_stream(record.archive)
        return record, stream.configured(self._settings, self._options) if stream else None

    @in_spark_terms()
    def _learned(
        self, batch: DataFrame, batch_id: int, last: Record, stream: Stream | None
    ) -> tuple[Record, Stream | None]:
        width, names, *_ = stream.schema if stream else Schema(0)
        request = self._params._request().ordered_as(names)
        source = FrameSource(*request.rows(batch, width), self._n_tasks)
        new = self._stream_of(source)
        self._n_tasks = source.n_tasks
        if stream and new:
            stream.merge(new, later=True)
        stream, skipped = stream or new, last.note["skippedRows"] + source.counts.n_skipped
        note = self._params._note(batch.sparkSession, PCAModel)
        note |= {"query": last.note["query"], "passes": 1, "skippedRows": skipped}
        if stream:
            stream.n_incomplete = skipped
        return Record(batch_id, note, pack_stream(stream) if stream else None), stream

    def _stream_of(self, source: FrameSource) -> Stream | None:
        """The stream state of one batch, without decay inside it, or None if its weight is 0."""
        if not source.n_columns:  # a pass counts the invalid rows, or stops at one
            return source.reduce_any(lambda _: None, lambda *_: None)
        empty = Stream.for_source(source, self._settings, self._options)
        summarize, merge, min_rows = summarizer(empty.flushed().summary)
        if steps := self._settings.preprocess:
            summarize = mapping(Preprocessor(steps).function(source), summarize)
        summary = source.reduce_any(summarize, merge, min_rows)
        if summary is None or not (weight := summary.statistics.weight):
            return None
        state = StreamState(summary, Forgetting(self._options.half_life, weight, weight))
        return Stream(self._settings, self._options, source.schema, state)

    def _scored(self, batch: DataFrame, record: Record) -> DataFrame:
        if record.archive is None:
            nothing = F.lit(None).cast(f"struct<{SCORED}>")
            return with_scores(self._params, batch, nothing, self._settings.fixed_count or 0)
        return self._params._copyValues(PCAModel(record.archive)).transform(batch)

    def _mismatch(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self._checkpoint} does not belong to the state in {self._path}: "
            f"{reason}. Rows would be lost or counted twice. Pass the path and the "
            "checkpointLocation that were used together, or new ones for both."
        )


def _progress(spark: SparkSession, checkpoint: str) -> tuple[str | None, int, int]:
    """A checkpoint's query id, its last started batch, and its last committed batch."""

    def last(log: str) -> int:
        names = file_names(spark, f"{checkpoint}/{log}") or []
        return max(map(int, filter(str.isdigit, names)), default=-1)

    if not file_names(spark, f"{checkpoint}/metadata"):
        return None, -1, -1
    (metadata,) = spark.read.text(literal(f"{checkpoint}/metadata"), wholetext=True).collect()
    return json.loads(metadata[0])["id"], last("offsets"), last("commits")
