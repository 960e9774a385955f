"""An If whose branches give tensors that TensorRT cannot take for one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from kernelscope.graph.checks import objections
from kernelscope.graph.checks.objections import Refusal
from kernelscope.graph.ir.document import Array, Document, given, input_of
from kernelscope.model.edits import Edit
from kernelscope.toolchain.facts import Features

BRANCHES = ("then_branch", "else_branch")
DEEPEST_CONDITION = 12
"""PyTorch's `squeeze` tests a size in four nodes."""
_DYNAMIC = np.nan


def _sizes(document: Document, value: ir.Value, depth: int = 0) -> Array | None:
    """A small tensor that follows from constants and shapes. A dynamic size is not a number."""
    node = value.producer()
    if document.is_fixed(value):
        constant = document.constant(value)
        return None if constant is None else constant.astype("f8")
    if node is None or node.domain or depth > DEEPEST_CONDITION:
        return None
    if node.op_type == "Shape":
        shape = document.fact(given(node, 0)).shape
        ends = slice(node.attributes.get_int("start"), node.attributes.get_int("end"))
        return None if shape is None else np.array([size if size >= 0 else _DYNAMIC for size in shape[ends]], "f8")
    if node.op_type not in ("Gather", "Equal", "Identity", "Squeeze", "Unsqueeze"):
        return None
    first = _sizes(document, given(node, 0), depth + 1)
    if first is None or node.op_type not in ("Gather", "Equal"):
        return first
    second = _sizes(document, given(node, 1), depth + 1)
    if second is None or second.size != 1 or np.isnan(second).any():
        return None
    if node.op_type == "Equal":
        return np.where(np.isnan(first), _DYNAMIC, first == second)
    return first[[int(second.item())]] if first.ndim == 1 and -len(first) <= second.item() < len(first) else None


def branch_that_runs(document: Document, node: ir.Node) -> str | None:
    """For any input that the model takes, and not only for the shapes that were asked for."""
    if document.shapes:
        document = replace(document, shapes={})
        document.infer()
    condition = _sizes(document, given(node, 0))
    if condition is None or condition.size != 1 or np.isnan(condition).any():
        return None
    return BRANCHES[not condition.item()]


def _shape(document: Document, value: ir.Value) -> list[int] | None:
    """ONNX's inference does not see a constant of the outer graph from inside a branch, such as a Squeeze's axes."""
    shape, node = document.fact(value).shape, value.producer()
    if shape is not None or node is None or node.op_type != "Squeeze":
        return shape
    before, axes = document.fact(given(node, 0)).shape, document.constant(input_of(node, 1))
    if not before or axes is None:
        return None
    return [size for axis, size in enumerate(before) if axis not in axes % len(before)]


def _difference(document: Document, node: ir.Node, takes: Features) -> str | None:
    graphs = [node.attributes[name].as_graph() for name in BRANCHES if name in node.attributes]
    for outputs in zip(*(graph.outputs for graph in graphs), strict=False) if len(graphs) == 2 else ():
        one, other = (_shape(document, value) for value in outputs)
        if one is None or other is None:
            continue
        if len(one) != len(other):
            return f"{len(one)} and {len(other)} dimensions"
        if not takes.branches_of_two_shapes and any(
            0 <= min(a, b) < max(a, b) for a, b in zip(one, other, strict=True)
        ):
            return f"the shapes {one} and {other}"
    return None


def find(document: Document, takes: Features) -> Iterator[Refusal]:
    for node in document.nodes("If"):
        if not document.is_constant(given(node, 0)) and (difference := _difference(document, node, takes)):
            branch = branch_that_runs(document, node)
            if not (branch and takes.folds_known_conditions):
                objection = objections.UNLIKE_BRANCHES
                edit = Edit(action="keep-branch", node=node.name, attribute=branch, why=objection.why)
                yield Refusal(objection, node.name or "", edit if branch else None, difference)
