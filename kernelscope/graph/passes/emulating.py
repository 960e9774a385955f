"""Half precision as a GPU computes it.

ONNX Runtime's CPU provider runs a chain of FP16 operators in FP32 from end to end, so nothing is rounded and nothing
overflows. Here each operator computes in FP32, as a kernel accumulates, and its result is cast to its own type.
"""

import onnx_ir as ir

from kernelscope.graph.ir.document import Document
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.net import operators
from kernelscope.graph.passes import retyping

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_WIDE = ir.DataType.FLOAT


def _round_after(document: Document, node: ir.Node, value: ir.Value) -> None:
    """The rounded tensor takes the name, the readers and the place among the outputs."""
    assert node.graph is not None
    name, fact = value.name or "", document.fact(value)
    cast = ir.node("Cast", [None], {"to": int(fact.dtype)}, name=document.fresh(f"{name}_rounding"))
    node.graph.insert_after(node, cast)
    rounded = cast.outputs[0]
    value.name, rounded.name = document.fresh(f"{name}_unrounded"), name
    rounded.type, rounded.shape, value.type, value.shape = value.type, value.shape, None, None
    value.replace_all_uses_with(rounded, replace_graph_outputs=True)
    cast.replace_input_with(0, value)
    document.facts[value.name] = Fact(_WIDE, fact.shape)


def emulate(document: Document) -> Document:
    """A copy whose tensors keep their names and types, or the document itself if it has no half precision."""
    if not any(fact.dtype in _HALVES for fact in document.facts.values()):
        return document
    document = document.copy()
    retyping.inline_functions(document)
    widened: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}
    for node in document.nodes():
        if node.op_type in ("Cast", *operators.SHAPE_READERS) or retyping.signature(document, node) is None:
            continue
        halves = {at: value for at, value in enumerate(node.inputs) if value and document.fact(value).dtype in _HALVES}
        for position, value in halves.items():
            if (key := (value, node.graph)) not in widened:
                fact = Fact(_WIDE, document.fact(value).shape)
                widened[key] = document.insert(node, "Cast", [value], f"{value.name}_widening", fact, to=int(_WIDE))
            node.replace_input_with(position, widened[key])
        for value in node.outputs if halves else ():
            if document.fact(value).dtype in _HALVES:
                if node.op_type == operators.DEQUANTIZE:
                    node.attributes.pop("output_dtype", None)
                _round_after(document, node, value)
    return document
