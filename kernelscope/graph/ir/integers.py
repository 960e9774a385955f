"""Recognising the operators that work on integers, as ONNX Runtime's quantizer writes them."""

from typing import NamedTuple

import onnx_ir as ir

from kernelscope.graph.ir.document import Document, given

# The float operator, where each quantized input's (tensor, scale, zero point) starts, and where the output's scale is.
LAYOUTS: dict[str, tuple[str, tuple[int, ...], int]] = {
    "QLinearConv": ("Conv", (0, 3), 6),
    "QLinearMatMul": ("MatMul", (0, 3), 6),
    "QGemm": ("Gemm", (0, 3), 7),
    **{f"QLinear{name}": (name, (0, 3), 6) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": (name, (0,), 3)
        for name in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax")
    },
}
DYNAMIC = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_OTHERS = (
    "QAttention",
    "DynamicQuantizeLinear",
    "DynamicQuantizeMatMul",
    "DynamicQuantizeLSTM",
    "MatMulIntegerToFloat",
)


class Dynamic(NamedTuple):
    source: ir.Value
    weight_scale: ir.Value
    result: ir.Value


def _only_reader(value: ir.Value, op_type: str) -> ir.Node | None:
    readers = value.consumers()
    return readers[0] if len(readers) == 1 and readers[0].op_type == op_type else None


def dynamic(document: Document, node: ir.Node) -> Dynamic | None:
    """The parts of Cast(MatMulInteger(x, w)) * (x's scale * w's scale)."""
    quantizer, cast = given(node, 0).producer(), _only_reader(node.outputs[0], "Cast")
    rescale = _only_reader(cast.outputs[0], "Mul") if cast else None
    if not (quantizer and quantizer.op_type == "DynamicQuantizeLinear" and cast and rescale):
        return None
    scales = next((value.producer() for value in rescale.inputs if value and value is not cast.outputs[0]), None)
    if scales is None or scales.op_type != "Mul" or quantizer.outputs[1] not in scales.inputs:
        return None
    weights, scale = given(node, 1), next(value for value in scales.inputs if value is not quantizer.outputs[1])
    if scale is None or not (document.is_constant(weights) and document.is_constant(scale)):
        return None
    return Dynamic(given(quantizer, 0), scale, rescale.outputs[0])


def is_operator(op_type: str) -> bool:
    return op_type.startswith("QLinear") or op_type in (*LAYOUTS, *DYNAMIC, *_OTHERS)


def has_a_float_form(document: Document, node: ir.Node) -> bool:
    if node.op_type in DYNAMIC:
        return dynamic(document, node) is not None
    return node.op_type in (*LAYOUTS, "QLinearConcat") and not node.attributes.get_int("channels_last", 0)
