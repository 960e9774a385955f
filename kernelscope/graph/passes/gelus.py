"""A GELU that is spelled out with Erf, written with Tanh. The two differ by less than 0.0005."""

from math import isclose, pi, sqrt

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Document, given

_CUBIC = 0.044715
_ROUNDED_WITHIN = 1e-3
"""A constant may have been stored in FP16."""


def _is_number(document: Document, value: ir.Value | None, number: float) -> bool:
    values = document.constant(value) if value and document.is_fixed(value) else None
    if values is None or values.shape not in ((), (1,)):
        return False
    return isclose(float(values.item()), number, rel_tol=_ROUNDED_WITHIN)


def _beside(document: Document, node: ir.Node | None, op_type: str, number: float) -> ir.Value | None:
    """The other operand of a node that has this number as one."""
    if node is None or not pairs.is_op(node, op_type):
        return None
    positions = (1,) if op_type == "Div" else (1, 0)
    return next((node.inputs[1 - at] for at in positions if _is_number(document, node.inputs[at], number)), None)


def _only_reader(node: ir.Node | None) -> ir.Node | None:
    uses = list(node.outputs[0].uses()) if node and not node.outputs[0].is_graph_output() else []
    return uses[0].node if len(uses) == 1 else None


def _ends(document: Document, erf: ir.Node) -> tuple[ir.Value, ir.Node] | None:
    """The input x and the last node of 0.5 * x * (1 + erf(x / sqrt(2))), whose factors come in any order."""
    scaling, add = given(erf, 0).producer(), _only_reader(erf)
    x = _beside(document, scaling, "Div", sqrt(2)) or _beside(document, scaling, "Mul", sqrt(0.5))
    first = _only_reader(add)
    if (
        x is None
        or add is None
        or first is None
        or not (_beside(document, add, "Add", 1) and pairs.is_op(first, "Mul"))
    ):
        return None
    (other,) = (given(first, at) for at in (0, 1) if first.inputs[at] is not add.outputs[0])
    if _beside(document, other.producer(), "Mul", 0.5) is x:
        return x, first
    if (last := _only_reader(first)) is None or not pairs.is_op(last, "Mul"):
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
