"""Picking a token before the layers that treat each token alone, so that the others are never computed.

A classifier reads one token of its last block, and TensorRT computes them all. Only the first and the last token are
picked early, since those stay right whichever operands are broadcast, at any size.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir.document import Document, given, input_of
from kernelscope.graph.placement.grids import Grid
from kernelscope.graph.rewrites import matching, tokens
from kernelscope.graph.rewrites.rewrite import Rewrite
from kernelscope.model.edits import Edit

_END = np.iinfo("i4").max
"""TensorRT 8 reads indices as 32 bits."""


class _Pick(NamedTuple):
    axis: int
    """Counted from the end, as broadcasting does."""
    start: int


def _pick_of(document: Document, node: ir.Node) -> _Pick | None:
    if node.domain or node.op_type not in ("Gather", "Slice") or not (shape := document.fact(given(node, 0)).shape):
        return None
    axis: int | None
    if node.op_type == "Gather":
        axis, start = node.attributes.get_int("axis", 0), matching.index(document, node.inputs[1])
    else:
        start, stop, axis, step = (matching.index(document, input_of(node, position)) for position in range(1, 5))
        takes_one = stop == 1 if start == 0 else (stop or 0) >= _END
        if not takes_one or (input_of(node, 4) and step != 1):
            return None
    if start not in (0, -1) or axis is None or not -len(shape) <= axis < len(shape):
        return None
    axis = axis % len(shape) - len(shape)
    return _Pick(axis, start) if axis < -1 and shape[axis] > 1 else None


def _region(document: Document, picking: ir.Node, pick: _Pick) -> set[ir.Node]:
    """The nodes whose work reaches the rest of the model only through this pick."""
    found, waiting = set[ir.Node](), [given(picking, 0)]
    while waiting:
        node = (value := waiting.pop()).producer()
        if node is None or node in found or node.domain or len(node.outputs) != 1 or value.is_graph_output():
            continue
        is_private = all(reader is picking or reader in found for reader in value.consumers())
        ranks = [tokens.rank(document, one) for one in (value, *(operand for _, operand in tokens.operands(node)))]
        has_tokens = None not in ranks and (ranks[0] or 0) >= -pick.axis and not document.is_constant(value)
        if is_private and has_tokens and tokens.works_on_rows(document, node):
            found.add(node)
            waiting += [operand for _, operand in tokens.operands(node)]
    return found


def _worthwhile(document: Document, node: ir.Node) -> tuple[_Pick, set[ir.Node]] | None:
    pick = _pick_of(document, node) if node.graph is document.graph else None
    region = _region(document, node, pick) if pick else set()
    return (pick, region) if pick and any(one.op_type == "MatMul" for one in region) else None


def _apply(document: Document, picking: ir.Node, edit: Edit, grid: Grid) -> None:
    """The node itself stays, and then picks the only token that there is."""
    document.prune()  # a node that nothing reads would still count as a reader of every token
    if (found := _worthwhile(document, picking)) is None:
        return
    pick, inside = found
    stop, sliced = 1 if pick.start == 0 else _END, dict[ir.Value, ir.Value]()
    for node in [node for node in document.graph if node in inside]:
        node.outputs[0].shape = None
        for position, value in tokens.operands(node):
            shape = (fact := document.fact(value)).shape or []
            is_shared = len(shape) < -pick.axis or (shape[pick.axis] == 1 and document.is_fixed(value))
            if value.producer() in inside or is_shared:
                continue
            if value not in sliced:
                name, numbers = f"{picking.name}_early", (pick.start, stop, len(shape) + pick.axis)
                bounds = [document.add_constant(f"{name}_index", np.array([number], "i8")) for number in numbers]
                sliced[value] = document.insert(node, "Slice", [value, *bounds], name, fact._replace(shape=None))
            node.replace_input_with(position, sliced[value])


REWRITE = Rewrite(
    name="pick-early",
    what="Pick the token earlier",
    why="the layers before it compute tokens that nothing reads",
    fits=lambda document, node: _worthwhile(document, node) is not None,
    apply=_apply,
    pays=lambda node, patterns, release: True,
)
