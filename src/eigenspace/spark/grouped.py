"""`GroupedPCAModel`, and the queries that fit a model for each key, in batch and in a stream.

In a stream the summaries are in Spark's state store. Each batch also writes the shards that it has
changed under `path`, where any process can read them. A shard alternates between two folders, so
one is always whole.
"""

import functools
import os
import zlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

from pyspark.ml import Model
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType, StructField, StructType

from eigenspace.analysis.run_rule import RunRule
from eigenspace.grouped.file import pack_groups, unpack_groups
from eigenspace.grouped.groups import Groups
from eigenspace.grouped.judging import Policy
from eigenspace.grouped.settings import GroupSettings
from eigenspace.models.file import Archive, open_archive
from eigenspace.spark import shards
from eigenspace.spark.columns import named
from eigenspace.spark.model import with_scores
from eigenspace.spark.params import PCAParams
from eigenspace.spark.saving import Saveable
from eigenspace.spark.shards import Work
from eigenspace.spark.source import plain_errors
from eigenspace.spark.storage import Record, load_files
from eigenspace.spark.udf import map_arrow

if TYPE_CHECKING:
    from eigenspace.estimators.base import Estimator

Sink = Callable[[DataFrame, int], None]
_BATCH_SHARDS = 16


class GroupedPCAModel(Saveable, Model):
    """A model for each key, from `PCA(groupCol=...).fit`, `load` or `from_local`.

    `transform` is that of `PCAModel`. A row whose key has no model gets null scores.

    Attributes
    ----------
    keys : list
    numRows, skippedRows : the rows fitted under all keys, and the invalid ones skipped
    """

    def __init__(self, groups: Groups):
        self._groups = groups
        super().__init__()

    @classmethod
    def from_local(cls, model: "Estimator | str | os.PathLike[str]", **params: Any) -> Self:
        """Wrap a fitted `GroupedPCA` or its file. Its names are the default columns."""
        if isinstance(model, str | os.PathLike):
            with open_archive(model) as archive:
                groups = unpack_groups(archive)
        else:
            groups = unpack_groups(archive := model._archive())
        names = None if params.get("inputCol") else groups.schema.names
        own = {"k": groups.count, "inputCols": names, "groupCol": archive.header.get("by")}
        return cls(groups).setParams(**own | params)

    def to_local(self) -> "Estimator":
        """The same models as a fitted `eigenspace.GroupedPCA`."""
        from eigenspace.estimators.loading import estimator_of  # which imports scikit-learn

        return estimator_of(self._archive)

    @property
    def keys(self) -> list[Any]:
        return list(self._groups.keys)

    @property
    def numRows(self) -> int:
        return int(self._groups.records["sums"]["n_rows"].sum())

    @property
    def skippedRows(self) -> int:
        return self._groups.n_dropped

    @property
    def _archive(self) -> Archive:
        return pack_groups(self._groups, by=self._given("groupCol"), time=None)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        groups, outputs = self._groups, self._outputs()
        if groups.settings.lags:
            raise ValueError(
                "The rows of a DataFrame have no order, which a model with lags needs."
            )
        if groups.is_keyed and not self._given("groupCol"):
            raise ValueError("This model has a model for each key. Name their column in groupCol.")
        features, layout = (
            self._request().ordered_as(groups.schema.names).select(dataset, groups.schema.n_columns)
        )
        policy = Policy(self._level(groups.level), RunRule()) if outputs.verdicts else None
        work, archive = Work(groups.settings, layout, 1, False, policy, outputs), self._archive
        archive.arrays["sums_scatter"][:] = 0  # scoring has no use for it, and zeros compress
        content = zlib.compress(shards.to_bytes(archive), 1)

        def score(rows: Any, keys: Any = None) -> Any:
            return work.score(shards.unpacked(content), rows, keys)

        columns = [features, *_key_column(self, dataset)]
        skips = self._given("handleInvalid") == "skip"
        results = map_arrow(score, dataset, columns, outputs.schema, is_filtered=skips)
        return with_scores(self, dataset, results, groups.count)

    def _contents(self, spark: SparkSession) -> tuple[dict[str, Any], Archive]:
        return self._note(spark, GroupedPCAModel), self._archive

    @classmethod
    def _from_record(cls, record: Record, path: str) -> Self:
        if record.archive:
            return cls(unpack_groups(record.archive))
        if not (contents := _latest_shards(SparkSession.active(), path)):
            raise FileNotFoundError(
                f"The stream in {path} has no model, as it has seen no row yet."
            )
        return cls(_joined(contents))


def group_settings(params: PCAParams) -> GroupSettings:
    def given(name: str) -> Any:
        return params._given(name) if params.hasParam(name) else None

    plain = params._settings()
    others = {"center=False": not plain.center, "maxRank": given("maxRank")}
    if setting := plain.batch_only or next((name for name, own in others.items() if own), None):
        raise ValueError(f"{setting} is not available with a model for each key.")
    if given("expireAfter") and not given("timeCol"):
        raise ValueError("expireAfter counts in event time. Set timeCol.")
    shared = map(given, ("k", "scale", "whiten", "ddof"))
    own = given("lags") or 0, *map(given, ("halfLife", "expireAfter", "minRows"))
    return GroupSettings._make([*shared, "error", plain.preprocess, *own]).checked()


def fit_grouped(params: PCAParams, frame: DataFrame) -> GroupedPCAModel:
    rows, layout = params._request().rows(frame, others=_key_column(params, frame))
    work = Work(group_settings(params), layout, _BATCH_SHARDS)
    pieces = rows.mapInArrow(work.split, shards.PIECES).groupBy("shard")
    with plain_errors():
        found = pieces.applyInPandas(
            lambda key, own: work.merge(key, own), shards.RESULTS
        ).collect()
    groups = _joined(row["content"] for row in sorted(found)) if found else work.empty()
    if not groups.records["sums"]["n_rows"].any():
        raise ValueError("The data has no valid rows: 0 samples. Pass some.")
    return GroupedPCAModel(groups)


def stateful_query(
    params: PCAParams, stream: DataFrame, path: str, sink: Sink | None, policy: Policy | None
) -> tuple[DataFrame, Sink]:
    """The stream of the shards' results, and the function that writes each batch of it."""
    fields, time = stream.schema.fields if sink else [], params._given("timeCol")
    # Columns go by position, as `mapInArrow` misreads some names.
    carried = [named(stream, field.name).alias(f"c{i}") for i, field in enumerate(fields)]
    others = [
        *_key_column(params, stream),
        *([named(stream, time).alias("time")] if time else ()),
        *carried,
    ]
    rows, layout = params._request().rows(stream, params._given("inputSize") or 0, others)
    outputs = params._outputs() if sink else None
    work = Work(
        group_settings(params), layout, params._given("numShards"), bool(time), policy, outputs
    )
    count = work.empty().count
    pieces = rows.mapInArrow(work.split, shards.PIECES).groupBy("shard")
    results = pieces.applyInPandasWithState(
        work.update, shards.RESULTS, shards.STATE, "update", "NoTimeout"
    )
    return results, functools.partial(_write_batch, params, fields, count, path, sink)


def _write_batch(
    params: PCAParams,
    fields: list[StructField],
    count: int,
    path: str,
    sink: Sink | None,
    batch: DataFrame,
    batch_id: int,
) -> None:
    if sink:
        batch.persist()
    try:
        slot = (2 * F.col("shard") + F.col("version") % 2).alias("slot")
        models = batch.where("is_model").select("shard", "version", "content", slot)
        writer = models.write.partitionBy("slot").option("partitionOverwriteMode", "dynamic")
        writer.option("parquet.enable.dictionary", False).option(
            "parquet.column.statistics.enabled", False
        )
        writer.parquet(f"{path}/shards", "overwrite", compression="none")
        if sink:
            own = ", ".join([f"results struct<{params._outputs().schema}>"])
            kinds = [StructField(f"c{i}", field.dataType) for i, field in enumerate(fields)]
            schema = StructType([*kinds, *batch.sparkSession.createDataFrame([], own).schema])
            rows = (
                batch.where("NOT is_model").select("content").mapInArrow(shards.scored_rows, schema)
            )
            held = f"{params.uid}_results"
            restored = (
                F.col(f"c{i}").alias(f.name, metadata=f.metadata) for i, f in enumerate(fields)
            )
            rows = rows.select(*restored, F.col("results").alias(held))
            sink(with_scores(params, rows, F.col(held), count).drop(held), batch_id)
    finally:
        if sink:
            batch.unpersist()


def _latest_shards(spark: SparkSession, path: str) -> list[bytes]:
    files = load_files(
        spark, f"{path}/shards", "parquet", "shard int, version long, content binary"
    )
    rows = sorted(files.collect(), key=lambda row: row[:2]) if files else []
    return list({row["shard"]: row["content"] for row in rows}.values())


def _joined(contents: Iterable[bytes]) -> Groups:
    """Shards have no key in common. One that has had no row since a restart has older settings."""
    parts = list(map(shards.groups_of, contents))
    groups = max(parts, key=lambda part: part.clock).emptied()
    for part in parts:
        groups.merge(part, later=False)
    return groups


def _key_column(params: PCAParams, frame: DataFrame) -> list[Column]:
    if not (name := params._given("groupCol")):
        return []
    column = named(frame, name)
    is_whole = isinstance(frame.schema[name].dataType, IntegralType)
    return [column.cast("long" if is_whole else "string").alias("key")]
