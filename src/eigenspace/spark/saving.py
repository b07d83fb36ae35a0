"""`pyspark.ml` persistence (`save` and `load`) that works on classic Spark and Spark Connect."""

import json
import os
import re
from typing import Any, Self

from pyspark.ml.util import DefaultParamsReader, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from eigenspace.models.file import Archive
from eigenspace.spark.params import PCAParams
from eigenspace.spark.storage import Record, file_names, read_record, write_record


class Saveable(PCAParams, MLReadable[Any], MLWritable):
    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)

    def _contents(self, spark: SparkSession) -> tuple[dict[str, Any], Archive | None]:
        return self._note(spark, type(self)), None

    @classmethod
    def _from_record(cls, record: Record, path: str) -> Self:
        """Create the instance. The caller sets its parameters."""
        return cls()


class _Writer(MLWriter):
    """Spark's own writer deletes the old model first, and cannot overwrite under Connect."""

    def __init__(self, instance: Saveable):
        super().__init__()
        self._instance = instance

    def save(self, path: str | os.PathLike[str]) -> None:
        spark, path, last = self.sparkSession, os.fspath(path), None
        if (names := file_names(spark, path)) is not None:
            if not self.shouldOverwrite:
                raise FileExistsError(f"{path} exists. Use write().overwrite().save(path).")
            if (last := read_record(spark, path)) and "query" in last.note:
                raise ValueError(f"{path} holds the state of a stream. Save to another path.")
            if last is None:
                _require_a_model(spark, path, names)
        note, archive = self._instance._contents(spark)
        write_record(spark, path, Record(last.version + 1 if last else 0, note, archive))
        metadata = spark.range(0, 1, 1, 1).select(F.lit(json.dumps(note)))
        metadata.write.mode("overwrite").text(f"{path}/metadata")


def _require_a_model(spark: SparkSession, path: str, names: list[str]) -> None:
    """Allow overwriting only a saved `pyspark.ml` object, or the remains of an interrupted save."""
    metadata = file_names(spark, f"{path}/metadata") or []
    others = set(names) - set(file_names(spark, f"{path}/records") or [])
    is_saved = metadata and all(re.fullmatch(r"part-\d+(-.*\.txt)?", name) for name in metadata)
    if others and not is_saved:
        raise FileExistsError(f"{path} holds files that are not a model. Save to another path.")


class _Reader(MLReader[Any]):
    def __init__(self, kind: type[Saveable]):
        super().__init__()
        self._kind = kind

    def load(self, path: str | os.PathLike[str]) -> Any:
        path, name = os.fspath(path), self._kind.__name__
        if (record := read_record(self.sparkSession, path)) is None:
            raise FileNotFoundError(
                f"No {name} has been saved in {path}. For a model file, use PCAModel.from_local."
            )
        if (found := record.note["class"].rpartition(".")[2]) != name:
            raise ValueError(f"{path} holds a {found}, not a {name}. Use {found}.load.")
        instance = self._kind._from_record(record, path)._resetUid(record.note["uid"])
        DefaultParamsReader.getAndSetParams(instance, record.note)
        return instance
