"""The type and shape of each tensor, as far as ONNX's inference can tell. They are kept beside the model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import onnx
import onnx_ir as ir

MOST_PLUGIN_ROUNDS = 64
"""Each round sees past one more plugin in a row."""


class Fact(NamedTuple):
    dtype: ir.DataType = ir.DataType.UNDEFINED
    shape: list[int] | None = None


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        if node.op_type in ("If", "Loop", "Scan"):
            for attribute in node.attribute:
                yield from _graphs(attribute.g) if attribute.HasField("g") else ()


def _facts(model: onnx.ModelProto) -> dict[str, Fact]:
    facts = {}
    for graph in _graphs(model.graph):
        for value in (*graph.input, *graph.value_info, *graph.output):
            tensor = value.type.tensor_type
            if tensor.elem_type:
                shape = [max(dim.dim_value, -1) if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
                facts[value.name] = Fact(ir.DataType(tensor.elem_type), shape if tensor.HasField("shape") else None)
    return facts


def forget_false_sizes(model: onnx.ModelProto) -> None:
    """Exporters write a dynamic size as -1, or on an input as 0, and inference would calculate with that."""
    for graph in _graphs(model.graph):
        defaults = {tensor.name for tensor in graph.initializer}
        inputs = {value.name for value in graph.input} - defaults
        for value in (*graph.input, *graph.value_info, *graph.output):
            for dim in value.type.tensor_type.shape.dim:
                if dim.HasField("dim_value") and dim.dim_value < (1 if value.name in inputs else 0):
                    dim.ClearField("dim_value")


def infer(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]], *, trust_notes: bool = True) -> dict[str, Fact]:
    """Changes `model`. A plugin that declares no output type is taken to keep the type of its first input."""
    forget_false_sizes(model)
    for entry in model.opset_import:
        if (entry.domain, entry.version) == ("", 13):
            entry.version = 14  # its operators mean the same, and its Reshape follows shapes that are computed
    for graph in () if trust_notes else _graphs(model.graph):
        graph.ClearField("value_info")
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False):
            dim.dim_value = size
    kinds = {(node.op_type, node.domain) for node in model.graph.node}
    foreign = {kind for kind in kinds if not onnx.defs.has(*kind)}
    plugins = [node for node in model.graph.node if (node.op_type, node.domain) in foreign] if foreign else []
    facts: dict[str, Fact] = {}
    for _ in range(MOST_PLUGIN_ROUNDS):
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        facts = _facts(model)
        untyped = [
            onnx.helper.make_tensor_value_info(name, facts[node.input[0]].dtype, None)
            for node in plugins
            for name in node.output
            if name not in facts and node.input and node.input[0] in facts
        ]
        if not untyped:
            break
        names = {value.name for value in untyped}
        known = [value for value in model.graph.value_info if value.name not in names]
        model.graph.ClearField("value_info")
        model.graph.value_info.extend(known + untyped)
    return facts
