"""A GELU that is spelled out with Erf, written with Tanh. The two differ by less than 0.0005."""

from math import isclose, pi, sqrt

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Document, given, only_use

_CUBIC = 0.044715
_ROUNDED_WITHIN = 1e-3
"""A constant may have been stored in FP16."""


def _is_number(document: Document, value: ir.Value | None, number: float) -> bool:
    values = document.single(value) if value and document.is_fixed(value) else None
    return values is not None and values.ndim <= 1 and isclose(float(values.item()), number, rel_tol=_ROUNDED_WITHIN)


def _beside(document: Document, node: ir.Node | None, op_type: str, number: float) -> ir.Value | None:
    """The other operand of a node that has this number as one."""
    if node is None or not pairs.is_op(node, op_type):
        return None
    positions = (1,) if op_type == "Div" else (1, 0)
    return next((node.inputs[1 - at] for at in positions if _is_number(document, node.inputs[at], number)), None)


def _ends(document: Document, erf: ir.Node) -> tuple[ir.Value, ir.Node] | None:
    """The input x and the last node of 0.5 * x * (1 + erf(x / sqrt(2))), whose factors come in any order."""
    scaling = given(erf, 0).producer()
    x = _beside(document, scaling, "Div", sqrt(2)) or _beside(document, scaling, "Mul", sqrt(0.5))
    if x is None or (adding := only_use(erf)) is None or not _beside(document, adding[0], "Add", 1):
        return None
    if (gating := only_use(adding[0])) is None or not pairs.is_op(gating[0], "Mul"):
        return None
    first, other = gating[0], given(gating[0], 1 - gating[1])
    if _beside(document, other.producer(), "Mul", 0.5) is x:
        return x, first
    if (ending := only_use(first)) is None or not pairs.is_op(last := ending[0], "Mul"):
        return None
    halves_last = other is x and _beside(document, last, "Mul", 0.5)
    return (x, last) if halves_last or (_is_number(document, other, 0.5) and x in last.inputs) else None


def is_gelu(document: Document, node: ir.Node) -> bool:
    is_plain = pairs.is_op(node, "Erf") and document.fact(given(node, 0)).dtype == ir.DataType.FLOAT
    return is_plain and _ends(document, node) is not None


def write_with_tanh(document: Document, erf: ir.Node) -> None:
    """In the order that TensorRT recognises. The last node stays, so that its output keeps its name."""
    ends = _ends(document, erf)
    assert ends is not None
    x, last = ends

    def step(op_type: str, *operands: ir.Value | float) -> ir.Value:
        name = f"{erf.name}/{op_type}"
        inputs = [
            one if isinstance(one, ir.Value) else document.add_constant(f"{name}_operand", np.array(one, "f4"))
            for one in operands
        ]
        return document.insert(last, op_type, inputs, name, document.fact(x))

    inner = step("Mul", step("Add", x, step("Mul", step("Pow", x, 3), _CUBIC)), sqrt(2 / pi))
    for position, factor in enumerate((step("Mul", x, 0.5), step("Add", step("Tanh", inner), 1))):
        last.replace_input_with(position, factor)
