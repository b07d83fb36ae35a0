"""From the arguments of `report` to an analysis."""

import dataclasses
import math
import sys
from typing import Any

import numpy as np
import polars as pl

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.history import History
from eigenspace.analysis.judgement import NUMBERS, Judgement
from eigenspace.analysis.rows import Rows
from eigenspace.backend.arrays import to_host
from eigenspace.backend.devices import translate_gpu_oom
from eigenspace.io.reader import series_of
from eigenspace.models.base import Model
from eigenspace.parameters import invalid
from eigenspace.pca.settings import is_count
from eigenspace.sources.grid import Grid


@translate_gpu_oom
def analysis_of(
    model: Model,
    rows: Rows | None,
    count: int | None,
    image_shape: tuple[int, ...] | None,
    grid: Grid | None = None,
) -> Analysis:
    if image_shape is not None:
        shape = tuple(image_shape)
        is_image = len(shape) > 1 and shape[2:] in ((), (1,), (3,)) and all(map(is_count, shape))
        if not is_image or math.prod(shape) != model.n_columns:
            wanted = f"(height, width) or (height, width, 3), of {model.n_columns:,} values in all"
            raise invalid("image_shape", image_shape, wanted)
        model = dataclasses.replace(model, image_shape=shape)
    analysis = Analysis(model, rows, count, grid=grid)
    if rows is not None:
        _ = analysis.row_statistics  # compute now, before the caller can modify the rows
    return analysis


def history_of(estimator: Any, X: Any, **options: Any) -> History:
    """What a monitor would say of the rows `X`. `options` are those of the estimator's `alarms`."""
    if not hasattr(estimator, "alarms"):
        raise TypeError(f"Expected an estimator that has alarms, got {type(estimator)}.")
    if is_keyed := hasattr(estimator, "verdicts"):
        table = estimator.verdicts(X, **options)
        values, limits = (table[NUMBERS[first::2]].to_numpy() for first in (0, 1))
        alarms = (table["verdict"] == "alarm").to_numpy()
    else:
        own = options.pop("limits", None) or estimator.limits()
        alarms = to_host(estimator.alarms(X, own, **options)).astype(bool)
        values = np.column_stack([to_host(estimator.t2(X)), to_host(estimator.spe(X))])
        limits = np.broadcast_to(own[:2], values.shape)
    is_incomplete, index = np.isnan(values[:, 0]), index_of(X)
    found = Judgement.without_model(len(values))._replace(
        values=values, limits=limits, incomplete=is_incomplete, alarms=alarms & ~is_incomplete
    )
    history = History([], "key" if is_keyed else None)
    labels = [] if index is None else [series_of(str(index.name or "time"), index)]
    history.add(found, pl.DataFrame(labels))
    return history


def index_of(data: Any) -> Any:
    """The names that a pandas frame gives its rows."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(data, pandas.DataFrame):
        return None
    index = data.index.to_flat_index()
    return None if index.equals(pandas.RangeIndex(len(index))) else index
