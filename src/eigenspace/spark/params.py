"""The parameters of the estimators and of their model, under MLlib's names."""

from functools import partial
from typing import Any, Self

from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasInputCol, HasInputCols, HasOutputCol, HasWeightCol
from pyspark.sql import DataFrame, SparkSession

from eigenspace.analysis.limits import DEFAULT_LEVEL, checked_level
from eigenspace.parameters import invalid, renamed
from eigenspace.pca.settings import SOLVERS, Settings, is_count, is_fraction, is_in
from eigenspace.spark.columns import Request
from eigenspace.spark.results import Outputs

_HANDLINGS = ("error", "skip", "keep")
_TERMS = {
    "n_components": "k",
    "svd_solver": "solver",
    "half_life": "halfLife",
    "max_rank": "maxRank",
    "expire_after": "expireAfter",
    "min_rows": "minRows",
    "rule": "runRule",
    "time": "timeCol",
    "feature_weight": "featureWeight",
}


def param(name: str, doc: str, convert: Any = None) -> Param[Any]:
    """None stands for a parameter that is not given."""
    converter = convert and (lambda value: None if value is None else convert(value))
    return Param(Params._dummy(), name, doc, converter)


in_spark_terms = partial(renamed, _TERMS)


@in_spark_terms()
def _to_k(k: Any) -> int | float | str:
    """Validate `k`, and convert it to a type that JSON can store."""
    Settings(k).checked()
    return int(k) if is_count(k) else float(k) if is_fraction(k) else str(k)


@in_spark_terms()
def _checked(name: str, value: Any) -> Any:
    """Validate a setting, and convert it to a type that JSON can store."""
    value = getattr(Settings()._replace(**{name: value}).checked(), name)
    return list(value) if isinstance(value, tuple) else value


class PCAParams(HasInputCol, HasInputCols, HasOutputCol, HasWeightCol):
    """Each parameter `name` has the methods `getName` and `setName`."""

    k = param(
        "k", "a count, a fraction of the variance, the name of a rule, or None for all", _to_k
    )
    center = param("center", "subtract the column means", TypeConverters.toBoolean)
    scale = param(
        "scale", "True, pareto, binomial, or a divisor for each column", partial(_checked, "scale")
    )
    preprocess = param(
        "preprocess", "steps applied to each row first", partial(_checked, "preprocess")
    )
    clip = param("clip", "hold standardized values within ± this", partial(_checked, "clip"))
    featureWeight = param(
        "featureWeight", "how many times each column counts", partial(_checked, "feature_weight")
    )
    whiten = param(
        "whiten", "divide each score by its standard deviation", TypeConverters.toBoolean
    )
    ddof = param("ddof", "variances divide by n − ddof", TypeConverters.toFloat)
    solver = param("solver", "auto, covariance, krylov or svd", TypeConverters.toString)
    errorCol = param("errorCol", "a column for reconstruction errors", TypeConverters.toString)
    verdictCol = param(
        "verdictCol",
        "a struct column for T², SPE, their limits and the verdict",
        TypeConverters.toString,
    )
    level = param(
        "level", "the fraction of normal rows that each limit lets pass", TypeConverters.toFloat
    )
    groupCol = param(
        "groupCol", "the keys, each of which has its own model", TypeConverters.toString
    )
    handleInvalid = param(
        "handleInvalid",
        "null, ragged and non-finite rows: error; skip; or keep, which gives them null scores",
        TypeConverters.toString,
    )

    def __init__(self, **params: Any):
        super().__init__()
        self._setDefault(k=None, center=True, scale=False, whiten=False, ddof=1, solver="auto")
        self._setDefault(
            errorCol=None, verdictCol=None, level=None, groupCol=None, handleInvalid="error"
        )
        self._setDefault(preprocess=None, clip=None, featureWeight=None)
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        for name, value in params.items():
            if not isinstance(getattr(type(self), name, None), Param):
                known = ", ".join(param.name for param in self.params)
                raise TypeError(f"{type(self).__name__} has no parameter {name!r}. It has {known}.")
            if value is None:
                self.clear(self.getParam(name))
            else:
                self._set(**{name: value})
        return self

    def __getattr__(self, method: str) -> Any:
        verb, name = method[:3], method[3:4].lower() + method[4:]
        if verb not in ("get", "set") or not isinstance(getattr(type(self), name, None), Param):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {method!r}")
        if verb == "get":
            return lambda: self.getOrDefault(name)
        return lambda value: self.setParams(**{name: value})

    def _given(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None

    def _settings(self) -> Settings:
        if not is_in(solver := self._given("solver"), SOLVERS) or SOLVERS[solver] == "dual":
            raise invalid("solver", solver, "'auto', 'covariance', 'krylov' or 'svd'")
        given = {
            name: self._given(name)
            for name in ("center", "scale", "whiten", "ddof", "preprocess", "clip")
        }
        given["feature_weight"] = self._given("featureWeight")
        return Settings(self._given("k"), svd_solver=solver, **given).checked()

    def _request(self) -> Request:
        column, names, handling = map(self._given, ("inputCol", "inputCols", "handleInvalid"))
        if bool(column) == bool(names):
            raise ValueError(
                "Set either inputCol, to a column of Vectors or arrays, or inputCols, to scalar "
                "columns."
            )
        if handling not in _HANDLINGS:
            raise invalid("handleInvalid", handling, "one of " + ", ".join(map(repr, _HANDLINGS)))
        weight = self._given("weightCol") or None
        return Request(column, tuple(names) if names else None, weight, handling != "error")

    def _outputs(self) -> Outputs:
        return Outputs(bool(self._given("errorCol")), bool(self._given("verdictCol")))

    def _level(self, calibrated: float | None = None) -> float:
        given = self._given("level")
        return checked_level(calibrated or DEFAULT_LEVEL if given is None else given)

    def _require_free_outputs(self, frame: DataFrame) -> None:
        taken = [name.lower() for name in frame.columns]
        for parameter in filter(self._given, ("outputCol", "errorCol", "verdictCol")):
            if (name := self._given(parameter)).lower() in taken:
                raise ValueError(f"Column {name!r} exists already. Choose another {parameter}.")
            taken.append(name.lower())

    def _note(self, spark: SparkSession, kind: type["PCAParams"]) -> dict[str, Any]:
        """The metadata from which `pyspark.ml` restores a `kind` with these parameters."""
        given = {param.name: value for param, value in self._paramMap.items()}
        return {
            "class": f"eigenspace.spark.{kind.__name__}",
            "sparkVersion": spark.version,
            "uid": self.uid,
            "paramMap": {name: value for name, value in given.items() if hasattr(kind, name)},
            "defaultParamMap": {"outputCol": self._defaultParamMap[self.outputCol]},
        }
