"""Scores of rows that are stored by columns: a sum over slabs of columns, in one pass."""

import dataclasses
from operator import iadd

import numpy as np

from eigenspace.backend.arrays import Array
from eigenspace.models.base import Model
from eigenspace.models.linear import LinearModel
from eigenspace.models.missing import with_missing_policy
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.source import Source


def scores_by_columns(model: Model, source: Source, missing: str) -> Array | None:
    """None if the source is stored by rows, or if a score needs its whole row at once."""
    linear = model.linear
    if linear is None or not source.by_columns or missing == "impute":
        return None
    rows = source.materialize().as_matrix()

    def summarize(columns: slice, slab: Array) -> Array:
        part = _part(linear, columns)
        encode = with_missing_policy(lambda b: part.encode(b, rows.precision), part, missing)
        return encode(rows.column_block(columns, slab)._replace(columns=slice(None))).astype(float)

    return rows.reduce_columns(summarize, iadd, min_columns=1).astype(rows.precision)


def _part(model: LinearModel, columns: slice) -> LinearModel:
    """The model of these columns alone, whose scores are their terms of the whole scores."""
    vectors = (x[columns] if isinstance(x, np.ndarray) else x for x in model.standardizer)
    fill, own = model.preprocessor.fill, range(columns.start, columns.stop)
    return dataclasses.replace(
        model,
        components=model.components[:, columns],
        standardizer=Standardizer._make(vectors),
        preprocessor=Preprocessor(fill=None if fill is None else fill[columns]),
        ignored=tuple(column - own.start for column in model.ignored if column in own),
    )
