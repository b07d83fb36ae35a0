"""On a worker: the scores, errors and verdicts of rows, as one Arrow struct for each."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from eigenspace.backend.arrays import Floats
from eigenspace.models.base import Model
from eigenspace.models.linear import LinearModel
from eigenspace.sources.matrix import MatrixSource
from eigenspace.sources.source import Block
from eigenspace.spark.rows import Flags, Layout, as_lists

VERDICT = {
    **dict.fromkeys(["verdict", "over", "suspects"], "string"),
    **dict.fromkeys(["t2", "t2_limit", "spe", "spe_limit"], "double"),
}


class Outputs(NamedTuple):
    """What is wanted beside the scores."""

    errors: bool
    verdicts: bool

    @property
    def schema(self) -> str:
        fields = {"is_valid": "boolean", "scores": "array<double>", "error": "double"}
        return ", ".join(
            f"`{n}` {kind}" for n, kind in (fields | VERDICT if self.verdicts else fields).items()
        )

    def packed(self, valid: Flags, scores: Floats, errors: Floats | None, verdicts: Any) -> Any:
        """From the results of the `valid` rows, of which `verdicts` is a Polars frame.

        A row that is invalid, or has no model, has nulls.
        """
        places = pa.array(np.cumsum(valid) - 1, mask=~valid)
        is_scored = np.append(~np.isnan(scores).any(axis=1), False)[
            np.where(valid, np.cumsum(valid) - 1, -1)
        ]
        lists = as_lists(scores)
        fields = {
            "is_valid": pa.array(valid),
            "scores": lists
            if is_scored.all()
            else lists.take(pa.array(np.cumsum(valid) - 1, mask=~is_scored)),
            "error": pa.nulls(len(valid), pa.float64())
            if errors is None
            else pa.array(errors, from_pandas=True).take(places),
        }
        for name, kind in VERDICT.items() if self.verdicts else ():
            own = pa.nulls(0) if verdicts is None else verdicts[name].to_arrow()
            fields[name] = own.cast(kind).take(places)
        return pa.StructArray.from_arrays(list(fields.values()), list(fields))


class Judge(NamedTuple):
    """The model that errors and verdicts come from. In a stream, that from before the batch."""

    model: LinearModel | None
    limits: Any = None  # `Limits`, or None while the model has too few rows

    def monitor(self) -> Any:
        from eigenspace.analysis.run_rule import RunRule
        from eigenspace.analysis.verdicts import Monitor

        assert self.model
        return Monitor(self.model, None, self.limits.level, self.limits, RunRule())

    def verdicts(self, block: Block) -> Any:
        from eigenspace.analysis.columns import column_names
        from eigenspace.analysis.judgement import Judgement

        if not (self.model and self.limits):
            return Judgement.without_model(block.values.shape[0]).table(())
        steps = self.model.preprocessor.for_monitoring(lenient=True)
        block = block._replace(values=steps.apply(block, "float64")) if steps else block
        return self.monitor().judge(block).table(block.names or column_names(self.model))


def scored(
    model: Model | None, judge: Judge, layout: Layout, outputs: Outputs, features: Any
) -> Any:
    block, valid = layout.block(features)
    scores, errors, verdicts = np.full((int(valid.sum()), 1), np.nan), None, None
    if block:
        rows = MatrixSource(block.values, "float64", layout.names)
        if model:
            scores = model.preprocessor.applied_to(rows).map(
                lambda b: model.encode(b, layout.precision), model.n_components
            )
        if outputs.errors and (linear := judge.model):
            errors = linear.preprocessor.applied_to(rows).map(
                lambda b: linear.squared_errors(b)[:, None], 1
            )[:, 0]
        verdicts = judge.verdicts(block) if outputs.verdicts else None
    return outputs.packed(valid, scores, errors, verdicts)
