"""On a worker: the scores of a batch of rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from eigenspace.data.matrix import MatrixSource
from eigenspace.spark.rows import Layout, as_lists

SCORED = "scores array<double>, error double"


def scored(model: Any, layout: Layout, with_errors: bool, features: Any) -> Any:
    """The scores and the squared reconstruction error of each row, or null for an invalid one."""
    block, valid = layout.block(features)
    scores, errors = np.zeros((len(valid), model.n_components)), np.zeros(len(valid))
    if block:
        rows = MatrixSource(block.values, "float64", layout.names)
        scores[valid] = rows.map(lambda b: model.encode(b, layout.precision), model.n_components)
        if with_errors:
            errors[valid] = rows.map(lambda b: model.squared_errors(b)[:, None], 1)[:, 0]
    fields = [as_lists(scores), pa.array(errors)]
    return pa.StructArray.from_arrays(fields, ["scores", "error"], mask=pa.array(~valid))
