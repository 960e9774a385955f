"""Nodes that treat each token alone."""

import onnx_ir as ir

from kernelscope.graph.ir.document import Document, given, input_of
from kernelscope.graph.net import operators
from kernelscope.graph.rewrites import matching

_ELEMENTWISE = (operators.POINTWISE - {"BatchNormalization"}) | {"Identity", "Cast", "Sum"}


def rank(document: Document, value: ir.Value) -> int | None:
    shape = document.fact(value).shape
    return None if shape is None else len(shape)


def works_on_rows(document: Document, node: ir.Node) -> bool:
    """Whether a row of its output, along the last axis, depends on only that row of its inputs."""
    attributes, last = node.attributes, (-1, (rank(document, node.outputs[0]) or 0) - 1)
    if node.op_type == "MatMul":
        return document.is_constant(given(node, 1)) and rank(document, given(node, 1)) == 2
    if node.op_type in operators.LAYER_NORMS:
        return attributes.get_int("axis", -1) in last
    if node.op_type == "ReduceMean":
        axes = attributes.get_ints("axes") or ()
        axis = axes[0] if len(axes) == 1 else matching.index(document, input_of(node, 1))
        return axis in last and attributes.get_int("keepdims", 1) == 1
    return node.op_type in _ELEMENTWISE


def operands(node: ir.Node) -> list[tuple[int, ir.Value]]:
    """Those that may have tokens."""
    inputs = node.inputs[:1] if node.op_type == "MatMul" else node.inputs
    return [(position, value) for position, value in enumerate(inputs) if value]
