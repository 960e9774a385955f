"""The sizes that ONNX's inference leaves open, found by doing the model's arithmetic on shapes."""

from contextlib import suppress
from math import prod

import numpy as np
import onnx
import onnx_ir as ir

from kernelscope.graph.ir.describing import operator
from kernelscope.graph.ir.document import Array, Document, given, subgraphs
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.net import operators
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE

MOST_VALUES = 32
"""A shape, or a Pad's or Resize's operand, has fewer."""


def _is_whole(fact: Fact) -> bool:
    return fact.shape is not None and min(fact.shape, default=0) >= 0


def _is_small(fact: Fact) -> bool:
    return _is_whole(fact) and prod(fact.shape or ()) <= MOST_VALUES


def _infer(document: Document, node: ir.Node, known: dict[str, Array]) -> None:
    facts = {value.name or "": document.fact(value) for value in node.inputs if value}
    types = {
        name: onnx.helper.make_tensor_type_proto(dtype, shape and [size if size >= 0 else None for size in shape])
        for name, (dtype, shape) in facts.items()
    }
    data = {name: onnx.numpy_helper.from_array(known[name]) for name in facts if name in known}
    schema, proto = onnx.defs.get_schema(node.op_type, document.opset), ir.serde.serialize_node(node)
    opsets = [onnx.helper.make_opsetid("", document.opset)]
    for name, found in onnx.shape_inference.infer_node_outputs(schema, proto, types, data, None, opsets).items():
        tensor = found.tensor_type
        if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
            document.facts[name] = Fact(ir.DataType(tensor.elem_type), [dim.dim_value for dim in tensor.shape.dim])


def _evaluate(document: Document, node: ir.Node, known: dict[str, Array]) -> None:
    from onnx.reference import ReferenceEvaluator

    names = [value.name or "" for value in node.outputs]
    if node.op_type == "Shape" and _is_whole(fact := document.fact(given(node, 0))):
        span = slice(node.attributes.get_int("start", 0), node.attributes.get_int("end"))
        known[names[0]] = np.array((fact.shape or [])[span], "i8")
    elif all(value.name in known for value in node.inputs if value) and _is_small(document.fact(node.outputs[0])):
        feed = {value.name or "": known[value.name or ""] for value in node.inputs if value}
        evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": document.opset})
        known.update(zip(names, map(np.asarray, evaluator.run(None, feed)), strict=True))


def settle(document: Document) -> None:
    """Adds to the document's facts, if the inputs' sizes are known and those of a multiply are not."""
    results = (node.outputs[0] for node in document.graph if node.op_type in operators.MULTIPLIES)
    if all(_is_whole(document.fact(value)) for value in results):
        return
    if not all(_is_whole(document.fact(value)) for value in document.inputs):
        return
    stored = document.graph.initializers.items()
    known = {name: document.later(value)() for name, value in stored if _is_small(document.fact(value))}
    for node in document.graph:
        if operator(node) in (QUANTIZE, DEQUANTIZE) and (shape := document.fact(given(node, 0)).shape):
            document.facts[node.outputs[0].name or ""] = document.fact(node.outputs[0])._replace(shape=shape)
            continue
        if node.domain or subgraphs(node) or node.op_type.startswith("Random"):
            continue
        with suppress(Exception):  # ONNX's errors have no common base. The size then stays unknown
            if not all(_is_whole(document.fact(value)) for value in node.outputs):
                _infer(document, node, known)
            _evaluate(document, node, known)
