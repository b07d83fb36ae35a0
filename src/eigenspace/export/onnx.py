"""An encoder as an ONNX model of its own, or as a step of a pipeline that skl2onnx converts."""

import json
from typing import Any

from eigenspace import __version__
from eigenspace.backend.arrays import Precision
from eigenspace.export.encoder import Encoder
from eigenspace.io.extras import requiring

with requiring("onnx", "An export to ONNX"):
    from onnx import ModelProto, TensorProto, helper

    from eigenspace.export.graph import Graph, tensor_type

_OPERATOR_SET = 13  # from 2020, so that old runtimes open the model too


def to_onnx(encoder: Encoder, precision: Precision) -> ModelProto:
    """It maps `X` to `scores`. The names of the columns are in its metadata."""
    model, kind = encoder.model, tensor_type(precision)
    graph = Graph(encoder, precision, "X", "scores")
    rows = helper.make_tensor_value_info("X", kind, ["rows", model.n_columns])
    scores = helper.make_tensor_value_info("scores", kind, ["rows", model.n_components])
    exported = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "eigenspace", [rows], [scores], graph.constants),
        opset_imports=[helper.make_opsetid("", _OPERATOR_SET)],
        producer_name="eigenspace",
        producer_version=__version__,
    )
    if model.names:
        helper.set_model_props(exported, {"columns": json.dumps(model.names)})
    return exported


def declare_scores(encoder: Encoder, operator: Any) -> None:
    """skl2onnx's shape calculator. Rows of any type but float64 give float32 scores."""
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

    widths = [rows.type.shape[-1] for rows in operator.inputs]
    if widths not in ([None], [encoder.model.n_columns]):
        raise ValueError(
            f"The model takes one tensor of {encoder.model.n_columns} columns, and is given "
            f"widths of {widths}. Correct the initial types."
        )
    rows = operator.inputs[0]
    kind = DoubleTensorType if isinstance(rows.type, DoubleTensorType) else FloatTensorType
    operator.outputs[0].type = kind([rows.get_first_dimension(), encoder.model.n_components])


def add_to_container(encoder: Encoder, scope: Any, operator: Any, container: Any) -> None:
    """skl2onnx's converter."""
    if container.target_opset < _OPERATOR_SET:
        raise ValueError(f"This step needs a target_opset of {_OPERATOR_SET} or more.")
    (rows,), (scores,) = operator.inputs, operator.outputs
    is_double = scores.type._get_element_onnx_type() == TensorProto.DOUBLE
    precision: Precision = "float64" if is_double else "float32"
    graph = Graph(encoder, precision, rows.full_name, scores.full_name)
    for constant in graph.constants:
        container.add_initializer(constant.name, None, None, constant)
    for node in graph.nodes:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        name = scope.get_unique_operator_name(node.op_type)
        container.add_node(node.op_type, [*node.input], [*node.output], name=name, **attributes)
