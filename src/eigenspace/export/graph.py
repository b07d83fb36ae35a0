"""An encoder as ONNX operators, which exist in every operator set from 13 on."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from eigenspace.backend.arrays import Precision
from eigenspace.backend.precision import SCORE_CANCELLATION
from eigenspace.export.encoder import Encoder
from eigenspace.preprocess.steps import STEPS, TOTAL


def tensor_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """The nodes and constants that take the tensor `rows` to `scores`, both of `precision`."""

    def __init__(self, encoder: Encoder, precision: Precision, rows: str, scores: str):
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.n_columns: int = encoder.model.n_columns
        is_single = precision == "float32" and _suits_float32(encoder)
        self.precision: Precision = "float32" if is_single else "float64"
        self._names = (f"{scores}_{number}" for number in itertools.count())
        self._known: dict[tuple[Any, ...], str] = {}
        result = _scores(Tensor(self, rows).cast(), encoder)
        self.nodes.append(
            helper.make_node("Cast", [result.name], [scores], to=tensor_type(precision))
        )

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> "Tensor":
        """The inputs are tensors, arrays or numbers."""
        names = [x.name if isinstance(x, Tensor) else self._constant(x) for x in inputs]
        self.nodes.append(
            helper.make_node(operator, names, [name := next(self._names)], **attributes)
        )
        return Tensor(self, name)

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array if array.dtype == bool else array.astype(self.precision)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._known:
            self._known[key] = next(self._names)
            self.constants.append(numpy_helper.from_array(array, self._known[key]))
        return self._known[key]


def _binary(operator: str) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda left, right: left.graph.apply(operator, left, right)


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. Arithmetic on it adds nodes."""

    graph: Graph
    name: str

    __add__ = _binary("Add")
    __sub__ = _binary("Sub")
    __mul__ = _binary("Mul")
    __truediv__ = _binary("Div")
    __matmul__ = _binary("MatMul")
    __lt__ = _binary("Less")
    __le__ = _binary("LessOrEqual")
    __gt__ = _binary("Greater")
    __or__ = _binary("Or")
    equals = _binary("Equal")

    def through(self, operator: str) -> "Tensor":
        return self.graph.apply(operator, self)

    def cast(self) -> "Tensor":
        return self.graph.apply("Cast", self, to=tensor_type(self.graph.precision))

    def replaced(self, condition: Any, value: Any) -> "Tensor":
        return self.graph.apply("Where", condition, value, self)

    def filled(self, value: Any) -> "Tensor":
        return self.replaced(self.through("IsNaN"), value)

    def row_sums(self) -> "Tensor":
        """Without NaN. It is a product, as the reductions differ between operator sets."""
        return self.filled(0) @ np.ones((self.graph.n_columns, 1))

    def n_observed(self) -> "Tensor":
        return self.through("IsNaN").through("Not").cast().row_sums()


def _suits_float32(encoder: Encoder) -> bool:
    """Whether float32 arithmetic keeps the accuracy contract. A step would round the rows."""
    axes = encoder.model.linear
    if encoder.preprocessor.steps or not axes.standardizer.suit_float32:
        return False
    (worst,) = axes.cancellations(axes.standardizer.variances)
    return bool(worst <= SCORE_CANCELLATION["float32"])


def _scores(x: Tensor, encoder: Encoder) -> Tensor:
    """A row that `transform` would refuse gets NaN, also if filling or clipping would hide why."""
    model, (steps, fill, bounds, _) = encoder.model, encoder.preprocessor
    refused = x.through("Abs").equals(np.inf) if encoder.preprocessor else None
    for name in steps:
        refuses: Any = STEPS[name].refuses
        refused = refused | refuses(x) if refuses else refused
        x = _STEPS[name](x)
    if model.ignored:
        x = x.replaced(np.isin(np.arange(model.n_columns), model.ignored), 0)
    # The mean is subtracted first and in two parts, so that a large one costs no accuracy.
    origin, remainder = model.standardizer.shift(x.graph.precision)
    x = x - origin if origin.any() else x
    if bounds is not None:
        low, high = bounds - origin
        x = x.replaced(x < low, low).replaced(x > high, high)
    if fill is not None:
        x = x.filled(fill - origin)
    weights = encoder.weights
    scores = x @ weights - remainder @ weights
    return scores.replaced(refused.cast().row_sums() > 0, np.nan) if refused else scores


def _divided(x: Tensor, divisors: Tensor) -> Tensor:
    return x / divisors.replaced(divisors <= 0, 1)


def _log1p(x: Tensor) -> Tensor:
    """ONNX has no such operator. The quotient undoes the rounding of 1 + x (Goldberg, 1991)."""
    rounded = x + 1
    return (rounded.through("Log") * (x / (rounded - 1))).replaced(rounded.equals(1), x)


def _centred(x: Tensor) -> Tensor:
    """Twice, so that a constant row becomes exactly 0."""
    count = x.n_observed()
    x = x - x.row_sums() / count
    return x - x.row_sums() / count


def _snv(x: Tensor) -> Tensor:
    x = _centred(x)
    return _divided(x, _divided((x * x).row_sums(), x.n_observed() - 1).through("Sqrt"))


_STEPS: dict[str, Callable[[Tensor], Tensor]] = {
    "total": lambda x: _divided(x, x.row_sums() / TOTAL),
    "log1p": _log1p,
    "log": lambda x: x.through("Log"),
    "l2": lambda x: _divided(x, (x * x).row_sums().through("Sqrt")),
    "snv": _snv,
    "clr": lambda x: _centred(x.through("Log")),
}
