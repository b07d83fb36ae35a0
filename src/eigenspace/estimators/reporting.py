"""From the arguments of `report` to an analysis."""

import dataclasses
import math
import sys
from typing import Any

from eigenspace.analysis.analysis import Analysis
from eigenspace.analysis.rows import Rows
from eigenspace.backend.devices import translate_gpu_oom
from eigenspace.models.base import Model
from eigenspace.parameters import invalid
from eigenspace.pca.settings import is_count


@translate_gpu_oom
def analysis_of(
    model: Model, rows: Rows | None, count: int | None, image_shape: tuple[int, ...] | None
) -> Analysis:
    if image_shape is not None:
        shape = tuple(image_shape)
        is_image = len(shape) > 1 and shape[2:] in ((), (1,), (3,)) and all(map(is_count, shape))
        if not is_image or math.prod(shape) != model.n_columns:
            wanted = f"(height, width) or (height, width, 3), of {model.n_columns:,} values in all"
            raise invalid("image_shape", image_shape, wanted)
        model = dataclasses.replace(model, image_shape=shape)
    analysis = Analysis(model, rows, count)
    if rows is not None:
        _ = analysis.row_statistics  # compute now, before the caller can modify the rows
    return analysis


def index_of(data: Any) -> Any:
    """The names that a pandas frame gives its rows."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(data, pandas.DataFrame):
        return None
    index = data.index.to_flat_index()
    return None if index.equals(pandas.RangeIndex(len(index))) else index
