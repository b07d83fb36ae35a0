"""On the driver: selects a DataFrame's feature columns and prepares them for Arrow transfer."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BooleanType, DataType, FloatType, NumericType, StructField

from eigenspace.sources.frames import precision_of_columns
from eigenspace.spark.rows import Layout

_SAMPLE_ROWS = 64
_ITEMS = {"float": (True, 4), "smallint": (False, 2), "tinyint": (False, 1), "boolean": (False, 1)}


class Request(NamedTuple):
    """The columns that the user named."""

    column: str | None
    names: tuple[str, ...] | None
    weight: str | None
    skip: bool

    def ordered_as(self, learned: tuple[str, ...] | None) -> "Request":
        """Match a model's columns by name, and renamed columns by position."""
        if not (self.names and learned):
            return self
        if sorted(self.names) == sorted(learned):
            return self._replace(names=learned)
        known = set(learned)
        for name, expected in zip(self.names, learned, strict=False):
            if name != expected and name in known and len(self.names) == len(learned):
                raise ValueError(
                    f"inputCols has {name!r} where the model has {expected!r}. Name the columns "
                    "that it was fitted on, or keep renamed ones in their order."
                )
        return self

    def select(self, frame: DataFrame, width: int = 0) -> tuple[Column, Layout]:
        """The features as one column. If `width` is 0, the most common row length is used."""
        if self.names:
            features, layout = self._scalars(frame, self.names)
        else:
            features, layout = self._lists(frame, str(self.column), width)
        if width and layout.width != width:
            where = "inputCols names" if self.names else f"Column {self.column!r} has"
            raise ValueError(
                f"{where} {layout.width:,} features, and the model has {width:,}. "
                "Pass the columns that it was fitted on."
            )
        return features, layout

    def rows(
        self, frame: DataFrame, width: int = 0, others: Sequence[Column] = ()
    ) -> tuple[DataFrame, Layout]:
        """The features, then the weights if there are any, and then the `others`."""
        features, layout = self.select(frame, width)
        if self.weight is None:
            return frame.select(features.alias("features"), *others), layout
        _require_numbers(_fields(frame, (self.weight,)), "weightCol")
        weights = F.col(_quoted(self.weight)).cast("double")
        return frame.select(features.alias("features"), weights.alias("weight"), *others), layout

    def require_columns(self, frame: DataFrame) -> None:
        """Validate the columns against the schema, without reading any data."""
        if self.weight:
            _require_numbers(_fields(frame, (self.weight,)), "weightCol")
        if self.names:
            _require_numbers(_fields(frame, self.names), "inputCols")
        else:
            self._lists(frame, str(self.column), width=1)

    def _scalars(self, frame: DataFrame, names: tuple[str, ...]) -> tuple[Column, Layout]:
        """Pack scalar columns into one array, which Spark transfers far faster."""
        fields = _fields(frame, names)
        _require_numbers(fields, "inputCols")
        kinds = {field.dataType.simpleString() for field in fields}
        single = precision_of_columns({_ITEMS.get(k, (False, 8)) for k in kinds}) == "float32"
        cells = (f"CAST({_quoted(name)} AS {'FLOAT' if single else 'DOUBLE'})" for name in names)
        return F.expr(f"array({', '.join(cells)})"), self._layout(len(names), single)

    def _lists(self, frame: DataFrame, name: str, width: int) -> tuple[Column, Layout]:
        (field,), features = _fields(frame, (name,)), F.col(_quoted(name))
        kind, single = field.dataType, False
        if isinstance(kind, VectorUDT):
            features = F.unwrap_udt(features)
            size = F.coalesce(features["size"], F.array_size(features["values"]))
            # Spark's Arrow writer takes quadratic time over a run of null lists.
            features = features.withField("indices", F.coalesce(features["indices"], F.array()))
            width = field.metadata.get("ml_attr", {}).get("num_attrs") or width
        elif isinstance(kind, ArrayType) and _is_number(kind.elementType):
            size, single = F.array_size(features), isinstance(kind.elementType, FloatType)
        else:
            raise TypeError(
                f"Column {name!r} holds {kind.simpleString()}, and inputCol must hold Vectors or "
                "arrays of numbers. For scalar columns, use inputCols."
            )
        return features, self._layout(width or _usual(frame, size, self.skip), single)

    def _layout(self, width: int, single: bool) -> Layout:
        precision = "float32" if single else "float64"
        return Layout(self.column, self.names, width, precision, self.weight, self.skip)  # type: ignore[arg-type]


def named(frame: DataFrame, name: str) -> Column:
    _fields(frame, (name,))
    return F.col(_quoted(name))


def _usual(frame: DataFrame, size: Column, of_all: bool) -> int:
    """The most common row length. A sample is enough unless rows of other lengths are skipped."""
    if frame.isStreaming:
        raise ValueError("The length of the rows of this stream is not known. Set inputSize.")
    sizes = frame.select(size.alias("size")).where("size > 0")
    if of_all:
        rows = sizes.groupBy("size").count().orderBy(F.desc("count"), "size").take(1)
    else:
        rows = sizes.take(_SAMPLE_ROWS)
    return statistics.mode(row[0] for row in rows) if rows else 0


def _fields(frame: DataFrame, names: tuple[str, ...]) -> list[StructField]:
    known = {field.name: field for field in frame.schema.fields}
    for name in names:
        if name not in known:
            shown = ", ".join(map(repr, list(known)[:20])) + ", …" * (len(known) > 20)
            raise ValueError(f"There is no column {name!r}. The DataFrame has {shown}.")
    return [known[name] for name in names]


def _require_numbers(fields: list[StructField], parameter: str) -> None:
    for field in fields:
        if not _is_number(field.dataType):
            raise TypeError(
                f"Column {field.name!r} holds {field.dataType.simpleString()}, and {parameter} "
                "takes only scalar numbers. Cast it, or leave it out."
            )


def _is_number(kind: DataType) -> bool:
    return isinstance(kind, NumericType | BooleanType)


def _quoted(name: str) -> str:
    """Quote a name, so that a dot in it is not read as access to a struct field."""
    return "`" + name.replace("`", "``") + "`"
