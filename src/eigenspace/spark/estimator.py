"""`PCA`, the batch estimator for `pyspark.ml`."""

import os
import warnings
from typing import Any

from pyspark.ml import Estimator
from pyspark.sql import DataFrame, SparkSession

from eigenspace.models.file import pack_linear
from eigenspace.pca.settings import Settings
from eigenspace.spark.fitting import fit_frame
from eigenspace.spark.grouped import GroupedPCAModel, fit_grouped
from eigenspace.spark.model import PCAModel
from eigenspace.spark.params import in_spark_terms
from eigenspace.spark.parquet import parquet_source, require_no_log
from eigenspace.spark.saving import Saveable
from eigenspace.spark.source import FrameSource, count_partitions


class PCA(Saveable, Estimator[Any]):
    """Principal component analysis of a DataFrame, with the same result as `eigenspace.PCA`.

    Parameters
    ----------
    k : int, float, str or None
        As `n_components`: a count, a fraction of the variance to exceed, a rule, or None for all.
    inputCol : str
        A column of Vectors, dense or sparse, or of arrays of numbers.
    inputCols : list of str
        Scalar columns, in place of `inputCol`.
    outputCol, errorCol : str
        Where the model puts the scores and, if wanted, each row's squared reconstruction error.
    verdictCol : str
        Where it puts T², SPE, their limits at `level`, the verdict and its suspects, as a struct.
    groupCol : str
        Keys, each of which gets a model of its own. The result is then a `GroupedPCAModel`.
    weightCol : str
        Frequency weights: how many times each row counts.
    center, scale, whiten, ddof, preprocess, clip, featureWeight
        As for `eigenspace.PCA`.
    handleInvalid : {"error", "skip", "keep"}
        Stop at a null, ragged or non-finite row, or leave it out of the fit and count it. The
        model then drops such rows ("skip"), or gives them null scores ("keep").
    solver : {"auto", "covariance", "krylov", "svd"}
        The algorithm. All give the same model.
    """

    def fit_parquet(self, *paths: str | os.PathLike[str]) -> PCAModel:
        """Fit Parquet files, folders or patterns, which the workers read without the JVM."""
        if self._given("groupCol"):
            raise ValueError("fit_parquet fits one model. For groupCol, pass a DataFrame to fit.")
        settings, request = self._settings(), self._request()
        spark, names = SparkSession.active(), [os.fspath(path) for path in paths]
        require_no_log(spark, files := spark.read.parquet(*names))
        return self._fitted(parquet_source(files, request.rows(files)[1]), settings)

    def _fit(self, dataset: DataFrame) -> PCAModel | GroupedPCAModel:
        if not isinstance(dataset, DataFrame):
            raise TypeError(
                f"fit takes a Spark DataFrame, not a {type(dataset).__name__}. For paths, use "
                "fit_parquet; for local data, eigenspace.PCA."
            )
        if dataset.isStreaming:
            raise ValueError("This DataFrame is a stream. Learn from it with StreamingPCA.")
        if self._given("groupCol"):
            with in_spark_terms():
                return self._copyValues(fit_grouped(self, dataset)._resetUid(self.uid))
        settings, (rows, layout) = self._settings(), self._request().rows(dataset)
        # Few partitions need no tree reduction, but counting them is cheap only if cached.
        n_tasks = count_partitions(dataset) if dataset.storageLevel.useMemory else 0
        return self._fitted(FrameSource(rows, layout, n_tasks), settings)

    @in_spark_terms()
    def _fitted(self, source: FrameSource, settings: Settings) -> PCAModel:
        fitted = fit_frame(source, settings)
        if isinstance(settings.n_components, str) and not fitted.n_components:
            warnings.warn(f"No component was kept ({fitted.diagnostics.reason}).", stacklevel=2)
        archive = pack_linear(fitted, "PCA", settings._asdict())
        model = PCAModel(archive, source.passes, source.counts.n_skipped)
        return self._copyValues(model._resetUid(self.uid))
