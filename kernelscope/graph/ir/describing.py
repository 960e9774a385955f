"""From a model to its structure."""

from collections import Counter

import onnx_ir as ir

from kernelscope.graph.ir.document import Document, given, input_of, subgraphs
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.model.structure import Node, Structure, Value
from kernelscope.model.vocabulary import QUANTIZED_TYPES

_ATTRIBUTES = ("axes", "axis", "dilations", "group", "mode", "pads", "strides", "transB")
_TYPE_NAMES = {
    "FLOAT": "fp32", "FLOAT16": "fp16", "BFLOAT16": "bf16", "DOUBLE": "fp64", "FLOAT8E4M3FN": "fp8",
    "FLOAT8E5M2": "fp8", "FLOAT4E2M1": "fp4", "UINT4": "int4", "UNDEFINED": "unknown",
}  # fmt: skip


def type_name(dtype: ir.DataType) -> str:
    return _TYPE_NAMES.get(dtype.name) or dtype.name.lower()


def operator(node: ir.Node) -> str:
    """ONNX Runtime and TensorRT each have Q/DQ operators in a domain of their own."""
    if node.op_type.endswith((QUANTIZE, DEQUANTIZE)) and not node.op_type.startswith("Dynamic"):
        return DEQUANTIZE if node.op_type.endswith(DEQUANTIZE) else QUANTIZE
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def _scalar(document: Document, value: ir.Value | None) -> float | None:
    if value is None or any(size != 1 for size in document.fact(value).shape or ()):
        return None
    values = document.constant(value)
    return float(values.reshape(())) if values is not None and values.size == 1 else None


def _captures(node: ir.Node) -> list[str]:
    inner = (step for graph in subgraphs(node) for step in graph.all_nodes())
    read = (value for step in inner for value in step.inputs if value and value.graph is node.graph)
    return list(dict.fromkeys(value.name or "" for value in read))


def _node(document: Document, node: ir.Node) -> Node:
    described = Node(
        name=node.name or "",
        op=operator(node),
        inputs=[value.name or "" if value else "" for value in node.inputs],
        outputs=[value.name or "" for value in node.outputs],
    )
    if node.attributes:
        values = {name: node.attributes[name].value for name in _ATTRIBUTES if name in node.attributes}
        described.attributes = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if isinstance(value, int | str | tuple | list)
        }
        described.captures = _captures(node)
    if described.op in (QUANTIZE, DEQUANTIZE):
        described.scale = _scalar(document, input_of(node, 1))
    elif described.op == "Clip":
        ends = [_scalar(document, input_of(node, position)) for position in (1, 2)]
        described.limit = None if None in ends else max(abs(end or 0) for end in ends)
    elif described.op == "ReduceMean" and (axes := document.constant(input_of(node, 1))) is not None:
        described.attributes = {"axes": axes.ravel().tolist()}
    return described


def structure(document: Document) -> Structure:
    graph = document.graph
    result = Structure(
        inputs=[value.name or "" for value in document.inputs], outputs=[value.name or "" for value in graph.outputs]
    )
    constants, others = list(graph.initializers.values()), document.inputs
    for node in graph:
        if node.op_type == "Constant":
            constants += node.outputs
        else:
            result.nodes.append(_node(document, node))
            others += node.outputs
    for values, constant in ((constants, True), (others, False)):
        for value in values:
            dtype, shape = document.fact(value)
            result.values[value.name or ""] = Value(dtype=type_name(dtype), shape=shape, constant=constant)
    for node in graph:
        if node.op_type.startswith("TRT_FP8Q"):  # its tensor is declared as INT8
            result.values[node.outputs[0].name or ""].dtype = "fp8"
    return result


def quantized_type(document: Document) -> str | None:
    """The type that most of the model's DQ nodes take. Operators on integers count as INT8."""
    types = Counter[str]()
    for node in document.nodes():
        if operator(node) == DEQUANTIZE:
            stored = type_name(document.fact(input_of(node, 2) or given(node, 0)).dtype)
            types["fp8" if "FP8" in node.op_type else stored if stored in QUANTIZED_TYPES else "int8"] += 1
        elif node.op_type.startswith(("QLinear", "DynamicQuantize")):
            types["int8"] += 1
    return types.most_common(1)[0][0] if types else None
