"""`StreamingPCA`, which updates a model with each micro-batch exactly once.

The state is stored with its query id and last batch id before Spark commits that batch. After a
crash Spark replays at most that batch, and the state shows whether it was already applied.
"""

import functools
import json
import os
from collections.abc import Callable
from typing import Any

from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from eigenspace.analysis.limits import Limits, stream_limits
from eigenspace.analysis.run_rule import RunRule
from eigenspace.analysis.verdicts import LEARNING_LEVEL, WARM_UP_ROWS
from eigenspace.grouped.judging import Policy
from eigenspace.models.file import pack_linear, unpack_linear
from eigenspace.online.file import pack_stream, unpack_stream
from eigenspace.online.settings import StreamSettings, changed_in_stream
from eigenspace.online.stream import Stream, StreamState
from eigenspace.parameters import invalid
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.sources.schema import Schema
from eigenspace.sources.source import Block, mapping
from eigenspace.spark.grouped import GroupedPCAModel, Sink, stateful_query
from eigenspace.spark.model import PCAModel, scored_frame
from eigenspace.spark.params import PCAParams, in_spark_terms, param
from eigenspace.spark.results import Judge
from eigenspace.spark.source import FrameSource
from eigenspace.spark.storage import Record, file_names, literal, read_record, write_record
from eigenspace.spark.tasks import summarizer
from eigenspace.summaries.forgetting import Forgetting

_STATEFUL = ("groupCol", "timeCol", "runRule", "lags")  # these need each key's rows in one task


class StreamingPCA(PCAParams):
    """Principal component analysis, updated with each micro-batch of a streaming DataFrame.

    Parameters
    ----------
    halfLife : float or None
        The number of rows after which a row's weight has halved. A batch's rows decay together.
    maxRank : int or None
        The most directions to keep. By default, all are kept for up to 4,096 columns.

    verdictCol, level
        As for `PCA`. A row is judged, as its `errorCol` is, by the model from before its batch.
    learn : {"normal", "all"} or None
        Which rows update the model. By default the normal ones if there is a `verdictCol`.
    minRows : int or None
        How many rows a model learns before it judges any. By default twice its columns.
    groupCol, timeCol : str
        Keys that each have a model; event times, in which `halfLife` and `expireAfter` then count.
    runRule : str
        Such as "3/5": an alarm needs 3 of a key's last 5 rows to be over a limit.
    lags, expireAfter
        As for `eigenspace.GroupedPCA`.
    inputSize, numShards : int
        For any of the five above: the length of arrays, and over how many states keys are spread.

    The others are those of `PCA`, where `solver` has no effect.
    """

    halfLife = param("halfLife", "the rows after which a weight has halved", TypeConverters.toFloat)
    maxRank = param("maxRank", "the most directions to keep", TypeConverters.toInt)
    learn = param("learn", "which rows update the model: normal or all", TypeConverters.toString)
    minRows = param("minRows", "the rows to learn before judging any", TypeConverters.toInt)
    timeCol = param("timeCol", "the event times", TypeConverters.toString)
    runRule = param("runRule", "m of the last n rows, such as 3/5", TypeConverters.toString)
    lags = param("lags", "how many earlier rows to add as columns", TypeConverters.toInt)
    expireAfter = param(
        "expireAfter", "the time after which an idle key is forgotten", TypeConverters.toFloat
    )
    inputSize = param("inputSize", "the length of the arrays in inputCol", TypeConverters.toInt)
    numShards = param("numShards", "over how many states the keys are spread", TypeConverters.toInt)

    def __init__(self, **params: Any):
        super().__init__(**params)
        self._setDefault(halfLife=None, maxRank=None, learn=None, minRows=None, timeCol=None)
        self._setDefault(runRule=None, lags=None, expireAfter=None, inputSize=None, numShards=16)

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

        With keys, times, lags or a run rule, that is `GroupedPCAModel.load(path)`.
        `sink(scored, batch_id)` gets each batch with its results, after the model is updated.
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
        params, policy = self.copy(), self._policy()
        if any(map(self._given, _STATEFUL)):
            results, write = stateful_query(params, stream, path, sink, policy)
            _claim(stream.sparkSession, params, path, checkpoint)
            writer = results.writeStream.outputMode("update").foreachBatch(write)
        else:
            (updater := _Updater(params, path, checkpoint, sink)).resumed(stream.sparkSession)
            writer = stream.writeStream.foreachBatch(updater)
        if trigger:
            writer = writer.trigger(**trigger)
        return writer.start(checkpointLocation=checkpoint, queryName=queryName)

    def _policy(self) -> Policy | None:
        """None if no row needs to be judged."""
        learns = self._given("learn") or ("normal" if self._given("verdictCol") else "all")
        if learns not in ("normal", "all"):
            raise invalid("learn", learns, "'normal' or 'all'")
        policy = Policy(self._level(), RunRule.of(self._given("runRule")), learns)
        return policy if self._given("verdictCol") or learns == "normal" else None


def _claim(spark: SparkSession, params: StreamingPCA, path: str, checkpoint: str) -> None:
    """Note under `path` that it is a stateful query's, or check that it is this one's."""
    note = params._note(spark, GroupedPCAModel)
    shaping = ("groupCol", "numShards", "lags", "halfLife", "preprocess", "inputCols", "inputSize")
    fixed = {name: params._given(name) for name in shaping} | {
        "timeCol": bool(params._given("timeCol"))
    }
    query, planned, _ = _progress(spark, checkpoint)
    last, has_shards = read_record(spark, path), bool(file_names(spark, f"{path}/shards"))
    if last and "fixed" not in last.note:
        raise ValueError(f"{path} holds another kind of model. Give the stream another path.")
    is_foreign = last.note["query"] not in (None, query) if last else planned >= 0
    if is_foreign or (has_shards and planned < 0):
        raise ValueError(
            f"The checkpoint {checkpoint} does not belong to the models in {path}. Pass the path "
            "and the checkpointLocation that were used together, or new ones for both."
        )
    for name in fixed if last and planned >= 0 else ():
        if last and fixed[name] != last.note["fixed"][name]:
            raise changed_in_stream(name)
    write_record(
        spark,
        path,
        Record(last.version + 1 if last else 0, note | {"query": query, "fixed": fixed}, None),
    )


class _Updater:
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
        if "query" not in record.note or "fixed" in record.note:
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
        policy, outputs = self._params._policy(), self._params._outputs()
        judge = self._judge(stream, policy and policy.level)
        is_selective = policy and policy.learns == "normal" and judge.limits
        screen = (
            self._judge(stream, max(policy.level, LEARNING_LEVEL))
            if policy and is_selective
            else None
        )
        new = self._stream_of(source, screen)
        self._n_tasks = source.n_tasks
        if stream and new:
            stream.merge(new, later=True)
        stream, skipped = stream or new, last.note["skippedRows"] + source.counts.n_skipped
        note = self._params._note(batch.sparkSession, PCAModel)
        note |= {"query": last.note["query"], "passes": 1, "skippedRows": skipped}
        if stream:
            stream.n_incomplete = skipped
        archive = pack_stream(stream) if stream else None
        if archive and judge.model and any(outputs):  # a replayed batch is judged as it was
            before = pack_linear(judge.model, "PCA", {})
            before.header["limits"] = judge.limits
            archive = archive.with_part("before", before)
        return Record(batch_id, note, archive), stream

    def _judge(self, stream: Stream | None, level: float | None) -> Judge:
        """The current model, with its limits at `level` if it has learned enough rows."""
        if stream is None:
            return Judge(None)
        model, fewest = stream.model(), self._params._given("minRows")
        fewest = WARM_UP_ROWS * model.n_columns if fewest is None else fewest
        is_ready = level and stream.seen >= fewest and model.sample_size >= model.rank + 3
        return Judge(model, stream_limits(stream, level) if level and is_ready else None)

    def _stream_of(self, source: FrameSource, screen: Judge | None) -> Stream | None:
        """The stream state of one batch, without decay inside it, or None if its weight is 0.

        With a `screen`, only the rows that are normal by it count.
        """
        if not source.n_columns:  # a pass counts the invalid rows, or stops at one
            return source.reduce_any(lambda _: None, lambda *_: None)
        empty = Stream.for_source(source, self._settings, self._options)
        summarize, merge, min_rows = summarizer(empty.flushed().summary)
        if screen:
            summarize = functools.partial(_of_normal_rows, screen, summarize)
        if steps := self._settings.preprocess:
            summarize = mapping(Preprocessor(steps).function(source), summarize)
        summary = source.reduce_any(summarize, merge, min_rows)
        if summary is None or not (weight := summary.statistics.weight):
            return None
        state = StreamState(summary, Forgetting(self._options.half_life, weight, weight))
        return Stream(self._settings, self._options, source.schema, state)

    def _scored(self, batch: DataFrame, record: Record) -> DataFrame:
        archive, judge = record.archive, Judge(None)
        if archive and "before" in archive.header:
            limits = (before := archive.part("before")).header["limits"]
            judge = Judge(unpack_linear(before), limits and Limits._make(limits))
        model = unpack_linear(archive) if archive else None
        return scored_frame(self._params, batch, model, judge, self._settings.fixed_count or 0)

    def _mismatch(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self._checkpoint} does not belong to the state in {self._path}: "
            f"{reason}. Rows would be lost or counted twice. Pass the path and the "
            "checkpointLocation that were used together, or new ones for both."
        )


def _of_normal_rows(screen: Judge, summarize: Callable[[Block], Any], block: Block) -> Any:
    is_normal = screen.monitor().screen(block)[1].astype(float)
    return summarize(
        block._replace(weights=is_normal if block.weights is None else is_normal * block.weights)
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
