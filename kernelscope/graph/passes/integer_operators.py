"""Writing operators that work on integers as float operators between Q/DQ pairs, which is all that TensorRT takes."""

from collections.abc import Collection, Sequence
from typing import Any

import onnx_ir as ir

from kernelscope.graph.ir import integers, pairs
from kernelscope.graph.ir.document import Document, given, input_of
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.net import operators
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE

_BIAS_POSITIONS = {"QLinearConv": 8, "QGemm": 6}
_OWN_ATTRIBUTES = ("channels_last", "opset")
_FLOAT = Fact(ir.DataType.FLOAT)


def _dequantized(
    document: Document, before: ir.Node, triple: Sequence[ir.Value | None], axis: int | None = None
) -> ir.Value:
    stored, scale = triple[0], triple[1]
    assert stored is not None and scale is not None
    per_channel = any(size > 1 for size in document.fact(scale).shape or ())
    attributes = {"axis": axis} if per_channel and axis is not None else {}
    fact = Fact(ir.DataType.FLOAT, document.fact(stored).shape)
    return document.insert(before, DEQUANTIZE, triple, f"{stored.name}_{DEQUANTIZE}", fact, **attributes)


def _weight_axis(op_type: str, node: ir.Node) -> int:
    return 0 if op_type == "Conv" or node.attributes.get_int("transB", 0) == 1 else 1


def _stand_in(document: Document, node: ir.Node, op_type: str, inputs: Sequence[ir.Value | None]) -> ir.Value:
    """A float node that takes the old one's name."""
    attributes: dict[str, Any] = {name: value for name, value in node.attributes.items() if name not in _OWN_ATTRIBUTES}
    name, node.name = node.name or op_type, document.fresh(f"{node.name}_replaced")
    value = document.insert(node, op_type, inputs, name, _FLOAT, **attributes)
    if made := value.producer():
        made.name = name
    return value


def _requantize(
    document: Document, node: ir.Node, value: ir.Value, scale: ir.Value | None, zero: ir.Value | None
) -> None:
    if scale is not None:
        fact = Fact(document.fact(zero).dtype if zero else ir.DataType.UINT8)
        value = document.insert(node, QUANTIZE, [value, scale, zero], f"{value.name}_{QUANTIZE}", fact)
    document.supplant(node.outputs[0], value)


def _replace_static(document: Document, node: ir.Node) -> None:
    if node.op_type == "QLinearConcat":
        op_type, starts, result = "Concat", tuple(range(2, len(node.inputs), 3)), 0
    else:
        op_type, starts, result = integers.LAYOUTS[node.op_type]
    inputs = [_dequantized(document, node, node.inputs[at : at + 3], _weight_axis(op_type, node)) for at in starts]
    if bias := input_of(node, _BIAS_POSITIONS.get(node.op_type, len(node.inputs))):
        values, *scales = (document.later(value)() for value in (bias, given(node, 1), given(node, 4)))
        factor = scales[0] * scales[1] * node.attributes.get_float("alpha", 1.0)
        inputs.append(document.add_constant(f"{bias.name}_float", (values * factor).astype("f4")))
    _requantize(
        document, node, _stand_in(document, node, op_type, inputs), input_of(node, result), input_of(node, result + 1)
    )


def _replace_dynamic(document: Document, node: ir.Node, parts: integers.Dynamic) -> None:
    """The activations stay in float."""
    op_type = integers.DYNAMIC[node.op_type]
    triple = [given(node, 1), parts.weight_scale, input_of(node, 3)]
    restored = _dequantized(document, node, triple, _weight_axis(op_type, node))
    document.supplant(parts.result, _stand_in(document, node, op_type, [parts.source, restored]))


def _lift(document: Document, node: ir.Node) -> None:
    """A MaxPool or Reshape of integers becomes one of floats, with the same pair on both sides."""
    quantizer = given(node, 0).producer()
    if (
        quantizer is None
        or not pairs.is_op(quantizer, QUANTIZE)
        or node.op_type in ("Cast", "Identity", "Concat", "Pad")
    ):
        return
    scale, zero = given(quantizer, 1), input_of(quantizer, 2)
    node.replace_input_with(0, _dequantized(document, node, [node.inputs[0], scale, zero]))
    assert node.graph is not None
    for output in node.outputs[: None if node.op_type == "Split" else 1]:
        readers, fact = list(output.uses()), document.fact(quantizer.outputs[0])
        again = document.insert(node, QUANTIZE, [output, scale, zero], f"{output.name}_{QUANTIZE}", Fact(fact.dtype))
        if made := again.producer():
            node.graph.insert_after(node, made)
        for reader, position in readers:
            reader.replace_input_with(position, again)
        output.type, document.facts[output.name or ""] = None, _FLOAT


def replace(document: Document, chosen: Collection[ir.Node]) -> None:
    """The nodes that only move integers between them get float forms too."""
    for node in document.nodes():
        if node not in chosen:
            if node.op_type in operators.COMMUTING and not node.outputs[0].is_graph_output():
                _lift(document, node)
        elif node.op_type in integers.DYNAMIC and (parts := integers.dynamic(document, node)):
            _replace_dynamic(document, node, parts)
        else:
            _replace_static(document, node)
