"""The scores of all rows of a source, in the way that suits how they are stored."""

import dataclasses
import functools
from operator import iadd

import numpy as np

from eigenspace.backend.arrays import Array
from eigenspace.models.base import Model
from eigenspace.models.linear import LinearModel
from eigenspace.models.missing import with_missing_policy
from eigenspace.preprocess.preprocessor import Preprocessor
from eigenspace.preprocess.standardizer import Standardizer
from eigenspace.sources.device import on_device
from eigenspace.sources.source import Source


def scores_of(model: Model, source: Source, missing: str, device: object) -> Array:
    linear = model.linear
    if linear is model and source.by_columns and missing != "impute" and device is None:
        return _by_columns(linear, source, missing)
    encode = functools.partial(model.encode, precision=source.precision)
    rows, is_plain = on_device(source, device), missing == "error" and not model.ignored
    if source.n_stored is not None and is_plain and linear and linear.leaves_rows_sparse:
        return rows.multiply(encode, model.n_components)
    return rows.map(with_missing_policy(encode, model, missing), model.n_components)


def _by_columns(linear: LinearModel, source: Source, missing: str) -> Array:
    """Scores as a sum over slabs of columns, so that rows stored by columns are read once."""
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
