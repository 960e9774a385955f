"""Parts of a tensor that are each scaled, shifted or squared and then joined again, as one formula on the whole.

That is how YOLOv5 and its kin decode their boxes. TensorRT 8 copies each part out, and most of them back.
A Where picks the squared parts, though an Add would do, because TensorRT 8 can only compile a Where. It then compiles
the transposition before the formula and the join after it too, and that halves the time of the decoding.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import fixed_sizes
from kernelscope.graph.ir.document import Array, Document, given, input_of
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.placement.grids import Grid
from kernelscope.graph.rewrites import matching
from kernelscope.graph.rewrites.rewrite import Rewrite
from kernelscope.model.edits import Edit

_LONGEST = 8
MOST_VALUES = 1 << 24
"""Of a stored coefficient."""


class _Formula(NamedTuple):
    """`squared * part**2 + linear * part + shift`, where no value has both of the first two terms."""

    part: ir.Value
    squared: Array
    linear: Array
    shift: Array

    def times(self, factor: Array) -> "_Formula":
        return _Formula(self.part, self.squared * factor, self.linear * factor, self.shift * factor)

    def square(self) -> "_Formula | None":
        """Not with a shift, whose terms would cancel in FP16."""
        is_pure = not (self.squared.any() or self.shift.any())
        return self._replace(squared=self.linear**2, linear=np.zeros(())) if is_pure else None

    def step(self, op_type: str, operand: Array, *, comes_first: bool) -> "_Formula | None":
        match op_type:
            case "Add":
                return self._replace(shift=self.shift + operand)
            case "Sub":
                less = self._replace(shift=self.shift - operand)
                return less if comes_first else less.times(np.array(-1.0))
            case "Mul":
                return self.times(operand)
            case "Div" if comes_first and operand.all():
                return self.times(1 / operand)
            case "Pow" if comes_first and operand.size == 1 and operand.item() == 2:
                return self.square()
        return None


def _formula(document: Document, value: ir.Value, depth: int = _LONGEST) -> _Formula | None:
    """Only through tensors that nothing else reads, which then need not be made."""
    node = value.producer()
    if node is None or node.domain or not depth or len(value.consumers()) != 1 or value.is_graph_output():
        return None
    if node.op_type in ("Split", "Slice"):
        return _Formula(value, np.zeros(()), np.ones(()), np.zeros(()))
    if node.op_type not in ("Add", "Sub", "Mul", "Div", "Pow"):
        return None
    for position in (0, 1):
        if (inner := _formula(document, given(node, position), depth - 1)) is None:
            continue
        if (other := given(node, 1 - position)) is given(node, position):
            return inner.square() if node.op_type == "Mul" else None
        if (operand := fixed_sizes.constant(document, other)) is not None and np.isfinite(operand).all():
            return inner.step(node.op_type, operand.astype("f8"), comes_first=position == 0)
    return None


def _start(document: Document, part: ir.Value, axis: int, shape: list[int]) -> int | None:
    """Where the part begins on that axis of its source, if it is cut along no other."""
    node, sizes = part.producer(), document.once(Document.own_facts)
    assert node is not None
    if node.op_type == "Split":
        before = [sizes.get(one.name or "", Fact()).shape for one in node.outputs[: node.outputs.index(part)]]
        is_along = node.attributes.get_int("axis", 0) % len(shape) == axis
        return sum(one[axis] for one in before if one) if is_along and all(before) else None
    start, _, along, step = (matching.index(document, input_of(node, position)) for position in range(1, 5))
    if start is None or along is None or along % len(shape) != axis or (input_of(node, 4) and step != 1):
        return None
    return range(shape[axis])[start:].start


def _unrepeated(values: Array) -> Array:
    """With one value along each axis on which they do not change."""
    for axis in range(values.ndim):
        first = values.take([0], axis)
        if (values == first).all():
            values = first
    return values


def _joined(values: list[Array], widths: list[int], axis: int, rank: int) -> Array:
    """Side by side on the axis, and as small as they can be along the others."""
    values = [_unrepeated(one.reshape((1,) * (rank - one.ndim) + one.shape)) for one in values]
    shape = np.max([one.shape for one in values], axis=0)
    shapes = ([width if at == axis else size for at, size in enumerate(shape)] for width in widths)
    return np.concatenate(list(map(np.broadcast_to, values, shapes)), axis, dtype="f4")


def _whole(document: Document, concat: ir.Node) -> _Formula | None:
    """Of the tensor whose parts this node joins, all of them and in their order. `part` is the first."""
    if concat.op_type != "Concat" or concat.domain or len(concat.inputs) < 2:
        return None
    parts = [formula for value in concat.inputs if value and (formula := _formula(document, value))]
    sources = {given(node, 0) for formula in parts if (node := formula.part.producer())}
    if len(parts) < len(concat.inputs) or len(sources) != 1:
        return None
    source, sizes = sources.pop(), document.once(Document.own_facts)
    whole, *cut = (sizes.get(value.name or "", Fact()) for value in (source, *(one.part for one in parts)))
    if whole.dtype != ir.DataType.FLOAT or not (whole.shape and all(one.shape for one in cut)):
        return None
    shape, rank = whole.shape, len(whole.shape)
    axis = concat.attributes.get_int("axis", 0) % rank
    widths = [one.shape[axis] for one in cut if one.shape]
    starts = [_start(document, one.part, axis, shape) for one in parts]
    if min(widths) < 1 or [*starts, shape[axis]] != [0, *accumulate(widths)]:
        return None
    if [sizes.get(value.name or "") for value in concat.inputs if value] != cut:  # a constant made a part larger
        return None
    joined = [_joined(list(values), widths, axis, rank) for values in zip(*(one[1:] for one in parts), strict=True)]
    return _Formula(parts[0].part, *joined) if max(one.size for one in joined) <= MOST_VALUES else None


def _wholes(document: Document) -> dict[ir.Node, _Formula]:
    return {node: formula for node in document.graph if (formula := _whole(document, node))}


def _apply(document: Document, concat: ir.Node, edit: Edit, grid: Grid) -> None:
    formula = document.once(_wholes)[concat]
    cut = formula.part.producer()
    assert cut is not None
    whole, fact = given(cut, 0), document.fact(concat.outputs[0])

    def step(op_type: str, *operands: ir.Value | Array) -> ir.Value:
        name = f"{concat.name}/{op_type}"
        inputs = [
            one if isinstance(one, ir.Value) else document.add_constant(f"{name}_operand", one) for one in operands
        ]
        return document.insert(concat, op_type, inputs, name, fact)

    slope: ir.Value | Array = formula.linear
    if formula.squared.any():
        slope = step("Where", _unrepeated(formula.squared != 0), step("Mul", whole, formula.squared), formula.linear)
    scaled = step("Mul", whole, slope)
    document.supplant(concat.outputs[0], step("Add", scaled, formula.shift) if formula.shift.any() else scaled)


REWRITE = Rewrite(
    name="join-parts",
    what="Compute the parts in one formula",
    why="TensorRT 8 would copy each part out of its tensor, and back",
    fits=lambda document, node: node in document.once(_wholes),
    apply=_apply,
    pays=lambda node, patterns, release: release.before(9),
)
