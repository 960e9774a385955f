"""Writing operators that work on integers as float operators between Q/DQ pairs, which is all that TensorRT takes."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from kernelscope.graph.checks import objections
from kernelscope.graph.checks.objections import Refusal
from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Document, given, input_of
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.net import operators
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.model.edits import Edit

# The float operator, where each quantized input's (tensor, scale, zero point) starts, and where the output's scale is.
_LAYOUTS: dict[str, tuple[str, tuple[int, ...], int]] = {
    "QLinearConv": ("Conv", (0, 3), 6),
    "QLinearMatMul": ("MatMul", (0, 3), 6),
    "QGemm": ("Gemm", (0, 3), 7),
    **{f"QLinear{name}": (name, (0, 3), 6) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": (name, (0,), 3)
        for name in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax")
    },
}
_BIAS_POSITIONS = {"QLinearConv": 8, "QGemm": 6}
_DYNAMIC = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_OWN_ATTRIBUTES = ("channels_last", "opset")
_OTHERS = (
    "QAttention",
    "DynamicQuantizeLinear",
    "DynamicQuantizeMatMul",
    "DynamicQuantizeLSTM",
    "MatMulIntegerToFloat",
)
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


def _replace_static(document: Document, node: ir.Node) -> bool:
    if node.attributes.get_int("channels_last", 0):
        return False
    if node.op_type == "QLinearConcat":
        op_type, starts, result = "Concat", tuple(range(2, len(node.inputs), 3)), 0
    else:
        op_type, starts, result = _LAYOUTS[node.op_type]
    inputs = [_dequantized(document, node, node.inputs[at : at + 3], _weight_axis(op_type, node)) for at in starts]
    if bias := input_of(node, _BIAS_POSITIONS.get(node.op_type, len(node.inputs))):
        values, *scales = (document.later(value)() for value in (bias, given(node, 1), given(node, 4)))
        factor = scales[0] * scales[1] * node.attributes.get_float("alpha", 1.0)
        inputs.append(document.add_constant(f"{bias.name}_float", (values * factor).astype("f4")))
    _requantize(
        document, node, _stand_in(document, node, op_type, inputs), input_of(node, result), input_of(node, result + 1)
    )
    return True


def _only_reader(value: ir.Value, op_type: str) -> ir.Node | None:
    readers = value.consumers()
    return readers[0] if len(readers) == 1 and readers[0].op_type == op_type else None


def _replace_dynamic(document: Document, node: ir.Node) -> bool:
    """ONNX Runtime writes Cast(MatMulInteger(x, w)) * (x's scale * w's scale). The activations stay in float."""
    quantizer, cast = given(node, 0).producer(), _only_reader(node.outputs[0], "Cast")
    rescale = _only_reader(cast.outputs[0], "Mul") if cast else None
    if not (quantizer and quantizer.op_type == "DynamicQuantizeLinear" and cast and rescale):
        return False
    scales = next((value.producer() for value in rescale.inputs if value and value is not cast.outputs[0]), None)
    if scales is None or scales.op_type != "Mul" or quantizer.outputs[1] not in scales.inputs:
        return False
    weights, scale = given(node, 1), next(value for value in scales.inputs if value is not quantizer.outputs[1])
    if scale is None or not (document.is_constant(weights) and document.is_constant(scale)):
        return False
    op_type = _DYNAMIC[node.op_type]
    restored = _dequantized(document, node, [weights, scale, input_of(node, 3)], _weight_axis(op_type, node))
    document.supplant(rescale.outputs[0], _stand_in(document, node, op_type, [quantizer.inputs[0], restored]))
    return True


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


def is_integer_operator(op_type: str) -> bool:
    return op_type.startswith("QLinear") or op_type in (*_LAYOUTS, *_DYNAMIC, *_OTHERS)


def replace(document: Document) -> list[Refusal]:
    if not any(is_integer_operator(node.op_type) for node in document.nodes()):
        return []
    refusals = []
    for node in document.nodes():
        name, objection = node.name or "", objections.INTEGER_OPERATOR
        edit = Edit(
            action="replace-operator",
            node=name,
            input=0,
            tensor=node.inputs[0].name if node.inputs and node.inputs[0] else None,
            why=objection.why,
        )
        if node.op_type in (*_LAYOUTS, "QLinearConcat", *_DYNAMIC):
            if (_replace_dynamic if node.op_type in _DYNAMIC else _replace_static)(document, node):
                refusals.append(Refusal(objection, name, edit))
        elif node.op_type in operators.COMMUTING and not node.outputs[0].is_graph_output():
            _lift(document, node)
    document.prune()
    document.infer()
    left = [node for node in document.nodes() if is_integer_operator(node.op_type)]
    return refusals + [Refusal(objections.INTEGER_OPERATOR, node.name or "") for node in left]
