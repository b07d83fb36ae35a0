"""`PCAModel`, which scores DataFrames."""

import functools
import os
from typing import TYPE_CHECKING, Any, Self

from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from eigenspace.analysis.limits import Limits, saved_limits, stream_limits, theoretical_limits
from eigenspace.models.base import Diagnostics
from eigenspace.models.base import Model as Fitted
from eigenspace.models.file import Archive, open_archive, unpack_provenance
from eigenspace.models.registry import unpack_model
from eigenspace.online.file import unpack_stream
from eigenspace.spark.params import PCAParams
from eigenspace.spark.results import VERDICT, Judge, scored
from eigenspace.spark.saving import Saveable
from eigenspace.spark.storage import Record
from eigenspace.spark.udf import map_arrow

if TYPE_CHECKING:
    from eigenspace.estimators.base import Estimator


class PCAModel(Saveable, Model):
    """A fitted model, from `PCA.fit`, `PCAModel.load` or `PCAModel.from_local`.

    `transform` adds the centred scores as a Vector column. Of the parameters, only `inputCol`,
    `inputCols`, `outputCol`, `errorCol`, `verdictCol`, `level` and `handleInvalid` still have an
    effect.

    Attributes
    ----------
    pc : DenseMatrix, d × k, with a unit direction in each column
    explainedVariance : DenseVector, each component's fraction of the variance, as in MLlib
    variances, mean : DenseVector
    numRows, skippedRows : the number of rows fitted, and of invalid rows skipped
    passes : how many times the fit read the rows
    diagnostics : `.solver`, `.reason`, `.error_bound` and `.missing`
    """

    def __init__(self, archive: Archive, passes: int = 0, skippedRows: int = 0):
        self._archive, self.passes, self.skippedRows = archive, passes, skippedRows
        self._model = unpack_model(archive)
        super().__init__()

    @classmethod
    def from_local(cls, model: "Estimator | str | os.PathLike[str]", **params: Any) -> Self:
        """Wrap a fitted estimator or model file. Its column names are the default `inputCols`."""
        if isinstance(model, str | os.PathLike):
            with open_archive(model) as archive:
                found = cls(archive)
        else:
            found = cls(model._archive())
        names = None if params.get("inputCol") else found._model.names
        return found.setParams(**{"k": found._model.n_components, "inputCols": names} | params)

    def to_local(self) -> "Estimator":
        """The same model as a fitted `eigenspace.PCA`, or `IncrementalPCA` if from a stream."""
        from eigenspace.estimators.loading import estimator_of  # which imports scikit-learn

        return estimator_of(self._archive)

    @property
    def pc(self) -> DenseMatrix:
        if (directions := (model := self._model).directions) is None:
            raise ValueError("A kernel model has no pc: its components are not directions.")
        return DenseMatrix(model.n_columns, model.n_components, directions.flatten())

    @property
    def explainedVariance(self) -> DenseVector:
        return DenseVector(self._model.ratios.copy())

    @property
    def variances(self) -> DenseVector:
        return DenseVector(self._model.variances.copy())

    @property
    def mean(self) -> DenseVector:
        return DenseVector(self._model.mean.copy())

    @property
    def numRows(self) -> int:
        return self._model.n_rows

    @property
    def diagnostics(self) -> Diagnostics:
        return self._model.diagnostics

    def _transform(self, dataset: DataFrame) -> DataFrame:
        outputs, linear = self._outputs(), self._model.linear
        if any(outputs) and linear is None:
            raise ValueError(
                "A kernel model gives no reconstruction error or verdict here. Unset errorCol and "
                "verdictCol."
            )
        return scored_frame(
            self, dataset, self._model, Judge(linear, self._limits() if outputs.verdicts else None)
        )

    def _limits(self) -> Limits:
        """As `eigenspace monitor` has them."""
        linear = self._model.linear
        assert linear
        if saved := saved_limits(unpack_provenance(self._archive), linear, self._given("level")):
            return saved
        if "stream" in self._archive.header:
            return stream_limits(unpack_stream(self._archive), self._level())
        return theoretical_limits(linear, self._level())

    def _contents(self, spark: SparkSession) -> tuple[dict[str, Any], Archive]:
        counts = {"passes": self.passes, "skippedRows": self.skippedRows}
        return self._note(spark, PCAModel) | counts, self._archive

    @classmethod
    def _from_record(cls, record: Record, path: str) -> Self:
        if record.archive is None:
            raise FileNotFoundError(
                f"The stream in {path} has no model, as it has seen no row yet."
            )
        return cls(record.archive, record.note["passes"], record.note["skippedRows"])


def scored_frame(
    params: PCAParams, frame: DataFrame, model: Fitted | None, judge: Judge, count: int = 0
) -> DataFrame:
    """`frame` with the output columns. Without a `model` yet, its `count` scores are null."""
    request, outputs = (
        params._request().ordered_as(model.names if model else None),
        params._outputs(),
    )
    features, layout = request.select(frame, model.n_columns if model else 0)
    layout = layout._replace(ignored=model.ignored if model else ())
    score, skips = (
        functools.partial(scored, model, judge, layout, outputs),
        params._given("handleInvalid") == "skip",
    )
    results = map_arrow(score, frame, [features], outputs.schema, is_filtered=skips)
    return with_scores(params, frame, results, model.n_components if model else count)


def with_scores(params: PCAParams, frame: DataFrame, results: Column, count: int) -> DataFrame:
    """`frame` with the output columns, from a column of the type `Outputs.schema`."""
    params._require_free_outputs(frame)
    held = F.col(f"{params.uid}_scored")
    frame = frame.select("*", results.alias(f"{params.uid}_scored"))
    if params._given("handleInvalid") == "skip":
        frame = frame.where(held["is_valid"])
    vectors = F.when(held["scores"].isNotNull(), array_to_vector(held["scores"]))
    added = [vectors.alias(params.getOutputCol(), metadata={"ml_attr": {"num_attrs": count}})]
    if errors := params._given("errorCol"):
        added.append(held["error"].alias(errors))
    if verdicts := params._given("verdictCol"):
        fields = F.struct(*(held[name].alias(name) for name in VERDICT))
        added.append(F.when(held["is_valid"], fields).alias(verdicts))
    return frame.select("*", *added).drop(f"{params.uid}_scored")
