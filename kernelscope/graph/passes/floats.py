"""A model in another float type. What would overflow or vanish in it stays in FP32."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Document, given
from kernelscope.graph.net import operators
from kernelscope.graph.passes import float_hazards, retyping
from kernelscope.graph.passes.float_hazards import Extent
from kernelscope.graph.passes.retyping import retype

__all__ = ["Extent", "Kept", "chief_type", "convert", "retype", "tensors_to_measure"]

_TYPES = {"fp32": ir.DataType.FLOAT, "fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}


class Kept(NamedTuple):
    """A node that was left in FP32. The reason is a clause that can follow "because"."""

    node: str
    reason: str


def chief_type(document: Document) -> str:
    """That of the multiplies with weights, or else of all nodes. One half-precision layer shows an author's choice."""
    weighted = [node for node in document.nodes(*operators.MULTIPLIES) if document.is_constant(given(node, 1))]
    types = {document.fact(node.outputs[0]).dtype for node in weighted or document.graph if node.outputs}
    return next((name for name in ("bf16", "fp16") if _TYPES[name] in types), "fp32")


def tensors_to_measure(document: Document) -> list[str]:
    """Those whose extents `convert` wants. The rest are as large as one of these, or cannot be reached."""
    computed = [
        value
        for node in document.nodes()
        if node.op_type not in float_hazards.KEEPING_SIZE | {"Constant", "ConstantOfShape"}
        for value in node.outputs
        if value.uses() or value.is_graph_output()
    ]
    values = (*document.inputs, *computed)
    return [value.name for value in values if value.name and document.fact(value).dtype == ir.DataType.FLOAT]


def convert(
    document: Document,
    float_type: str,
    keep: Collection[str] = (),
    ranges: Mapping[str, Extent] = MappingProxyType({}),
) -> list[Kept]:
    """Nodes in `keep` stay as they are. So does a model whose author has already chosen that type for it."""
    if (present := chief_type(document)) == float_type:
        return []
    retyping.inline_functions(document)
    if float_type != "fp32" and any(document.nodes(operators.DEQUANTIZE)):
        document.raise_opset(pairs.HALF_SCALE_OPSET)
    document.graph.sort()
    kept = {node: "that was asked for" for node in document.nodes() if node.name in keep}
    if present == "fp32":
        kept = float_hazards.nodes_to_keep(document, _TYPES[float_type], ranges, kept)
    report = [Kept(node.name or f"node_of_{node.outputs[0].name}", reason) for node, reason in kept.items()]
    retype(document, _TYPES[present], _TYPES[float_type], lambda node: node not in kept)
    return report if present == "fp32" else []
