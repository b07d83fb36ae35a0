"""Maps a function of Arrow arrays over the columns of a DataFrame."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql.pandas import functions as udfs
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import LongType


def map_arrow(
    function: Callable[..., Any],
    frame: DataFrame,
    columns: Sequence[Column],
    schema: str,
    *,
    is_filtered: bool = False,
) -> Column:
    """A struct column: `function(*arrays)` returns a StructArray of `schema` for each batch.

    Before PySpark 4.1 the values pass through pandas, where a NaN becomes a null, and a null struct
    becomes a struct of nulls. So test a field of the result for null, and not the result itself.
    Set `is_filtered` if rows are selected by the result, or Spark would compute it twice.
    """

    def on_arrow(*arrays: pa.Array) -> pa.Array:  # Spark reads these annotations
        return function(*arrays)

    if hasattr(udfs, "arrow_udf"):
        udf = udfs.arrow_udf(on_arrow, schema)  # type: ignore[call-overload]
    else:
        kinds = [field.dataType for field in frame.select(*columns).schema]
        udf = _through_pandas(function, [to_arrow_type(kind) for kind in kinds], schema)
        # Beside a null, pandas would round a long to a float.
        columns = [
            column.cast("string") if kind == LongType() else column
            for column, kind in zip(columns, kinds, strict=True)
        ]
    return (udf.asNondeterministic() if is_filtered else udf)(*columns)


def _through_pandas(function: Callable[..., Any], kinds: list[Any], schema: str) -> Any:
    def on_pandas(*columns: pd.Series) -> pd.DataFrame:
        results = function(*map(_to_arrow, columns, kinds))
        fields = pa.table(results.flatten(), results.type.names)
        return fields.to_pandas(integer_object_nulls=True)

    return udfs.pandas_udf(on_pandas, schema)  # type: ignore[call-overload]


def _to_arrow(values: Any, kind: Any) -> Any:
    if pa.types.is_struct(kind):  # which arrives as a pandas DataFrame
        fields = [_to_arrow(values[field.name], field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, kind.names)
    return pa.array(values).cast(kind)
