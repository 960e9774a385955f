"""What TensorRT's parser refuses, and the repair of each. `lint` makes the repairs in memory, to see what is left."""

import numpy as np
import onnx_ir as ir

from kernelscope.graph.checks import clamps, objections
from kernelscope.graph.checks.objections import Objection, Refusal
from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.describing import type_name
from kernelscope.graph.ir.document import Array, Document, given, input_of
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.net import operators
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.graph.passes import floats, integer_operators
from kernelscope.graph.placement.grids import INT8
from kernelscope.model.edits import Action, Edit
from kernelscope.toolchain.versions import Release

_INTEGERS = frozenset({ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16})
_FIRST_WITH_TYPE = {"fp8": 9, "int4": 9, "fp4": 10}


class _Pair:
    """A DQ, with its Q if it has one."""

    def __init__(self, document: Document, node: ir.Node) -> None:
        self.node, self.quantizer = node, pairs.quantizer_of(node)
        self.source = given(self.quantizer or node, 0)
        self.is_constant = document.is_constant(self.source)
        self.shape = document.fact(self.source).shape
        self.scale, self.zero = (document.constant(input_of(node, position)) for position in (1, 2))
        stored = document.fact(input_of(node, 2) or given(node, 0)).dtype
        unsaid = self.quantizer and self.zero is None and "output_dtype" not in self.quantizer.attributes
        self.dtype = ir.DataType.UINT8 if unsaid else stored
        self.lacks_zero = input_of(node, 2) is None and bool(unsaid or self.dtype == ir.DataType.INT8)
        self.axis, self.lacks_axis = node.attributes.get_int("axis", 1), "axis" not in node.attributes
        count = 1 if self.scale is None else self.scale.size
        if self.lacks_axis and count > 1 and self.shape and self.shape[0] == count and self.shape[1:2] != [count]:
            self.axis = 0  # the only reading that fits
            node.attributes["axis"] = ir.AttrInt64("axis", 0)

    @property
    def readers(self) -> list[tuple[ir.Node, int]]:
        return [(use.node, use.idx) for use in self.node.outputs[0].uses()]

    def ends(self) -> tuple[float, float]:
        """The least and the greatest value that the pair can hold."""
        assert self.scale is not None
        zero = 0.0 if self.zero is None else self.zero.astype("f8")
        low, high = ((end - zero) * self.scale.astype("f8") for end in (self.dtype.min, self.dtype.max))
        return float(low.min()), float(high.max())


class _Repairer:
    def __init__(self, document: Document, release: Release) -> None:
        self._document, self._release = document, release
        self.refusals: list[Refusal] = []
        self._signs = clamps.Signs(document)

    def _note(self, objection: Objection, pair: _Pair, action: Action | None, scale: float | None = None) -> None:
        name = pair.node.name or ""
        edit = action and Edit(
            action=action, node=name, input=0, tensor=pair.source.name, why=objection.why, scale=scale,
            scale_from="model" if scale else None,
        )  # fmt: skip
        self.refusals.append(Refusal(objection, name, edit))

    def _about_the_integers(self, pair: _Pair) -> list[Objection]:
        found = [objections.ZERO_POINT] if pair.zero is not None and pair.zero.any() else []
        if pair.lacks_zero and self._release.before(8, 6):
            return [objections.NO_ZERO_POINT]
        if pair.dtype != ir.DataType.INT8:
            return [*found, objections.AMBIGUOUS_TYPE if pair.lacks_zero else objections.UNSIGNED]
        is_plain = pair.quantizer in (None, given(pair.node, 0).producer()) and not pair.node.domain
        return found if is_plain else [*found, objections.FOREIGN_PAIR]

    def _about_the_scale(self, pair: _Pair, scale: Array) -> list[Objection]:
        if not (np.isfinite(scale.astype("f4")) & (scale > 0)).all():
            return [objections.BAD_SCALE]
        if pair.shape == []:
            return [objections.SCALAR]
        if scale.size > 1 and not pair.is_constant:
            return [objections.PER_CHANNEL]
        if scale.size > 1 and pair.shape:
            wanted = {pairs.channel_axis(*reader, len(pair.shape)) for reader in pair.readers} - {None}
            if not self._fits_its_axis(pair) or wanted - {pair.axis % len(pair.shape)}:
                return [objections.SCALE_AXIS]
            if pair.lacks_axis:
                return [objections.NO_AXIS if pair.axis else objections.AXIS_ZERO]
        sides = (pair.source, given(pair.node, 1))
        types = {self._document.fact(value).dtype for value in sides} - {ir.DataType.UNDEFINED}
        mixed = pair.quantizer and len(types) > 1 and (self._release.always_strongly_typed or scale.dtype != "f4")
        return [objections.SCALE_TYPE] if mixed else []

    @staticmethod
    def _fits_its_axis(pair: _Pair) -> bool:
        shape, count = pair.shape or [], 1 if pair.scale is None else pair.scale.size
        return count == 1 or (-len(shape) <= pair.axis < len(shape) and shape[pair.axis] == count)

    def check(self, node: ir.Node) -> None:
        pair = _Pair(self._document, node)
        kind = "fp8" if "FP8" in node.op_type else type_name(pair.dtype)
        if self._release.before(_FIRST_WITH_TYPE.get(kind, 0)):
            self._note(objections.NEWER_TYPE, pair, None)
        elif pair.dtype == ir.DataType.INT32:
            self._fold(pair, objections.INT32_BIAS)
        elif pair.dtype in _INTEGERS and kind != "fp8" and "block_size" not in node.attributes:
            if pair.scale is None:
                self._note(objections.VARIABLE_SCALE, pair, None)
            elif found := self._about_the_integers(pair) + self._about_the_scale(pair, pair.scale):
                (self._repair_weights if pair.is_constant else self._repair_activation)(pair, found)

    def _fold(self, pair: _Pair, objection: Objection) -> None:
        output = pair.node.outputs[0]
        if (source := pairs.unquantized(self._document, output)) is output:
            source = self._spelled_out(pair)
        self._note(objection, pair, "fold-constant" if pair.is_constant else "remove-pair")
        self._document.supplant(output, source)

    def _spelled_out(self, pair: _Pair) -> ir.Value:
        """A DQ of integers from outside the model, as plain arithmetic."""
        document, node = self._document, pair.node
        fact = Fact(pairs.float_type(document, given(node, 1)), pair.shape)
        value = document.insert(node, "Cast", [pair.source], f"{node.name}/Cast", fact, to=int(fact.dtype))
        for op_type, factor in (("Sub", pair.zero), ("Mul", pair.scale)):
            if factor is not None:
                spread = factor.reshape([-1] + [1] * (len(pair.shape or ()) - 1 - pair.axis) if factor.size > 1 else ())
                constant = document.add_constant(f"{node.name}/{op_type}_operand", spread.astype(fact.dtype.numpy()))
                value = document.insert(node, op_type, [value, constant], f"{node.name}/{op_type}", fact)
        return value

    def _repair_weights(self, pair: _Pair, found: list[Objection]) -> None:
        document, output, readers = self._document, pair.node.outputs[0], pair.readers
        if not pair.quantizer and not self._fits_its_axis(pair):
            self._note(objections.SCALE_AXIS, pair, None)  # nothing tells what the integers stand for
            return
        for objection in found:
            self._note(objection, pair, objection.action)
        # Integers that lie evenly around their zero point keep their scales.
        centred = pair.zero is None or (pair.zero == (pair.dtype.min + pair.dtype.max + 1) // 2).all()
        keeps = centred and pair.dtype.bitwidth == 8 and not {objections.BAD_SCALE, objections.SCALE_AXIS} & set(found)
        keeps = keeps and (pair.zero is not None or pair.dtype == ir.DataType.INT8)
        document.supplant(output, pairs.unquantized(document, output))
        for reader, position in readers:
            if reader.op_type in operators.MULTIPLIES and position < 2 and pair.shape:
                axis, scale = pairs.channel_axis(reader, position, len(pair.shape)), pair.scale
                fits = keeps and scale is not None and (scale.size == 1 or axis is not None)
                size = () if axis is None else pair.shape[axis]
                kept = np.broadcast_to(np.squeeze(scale), size) if fits and scale is not None else None
                pairs.quantize_weights(document, reader, position, INT8, None if kept is None else kept.copy)

    def _repair_activation(self, pair: _Pair, found: list[Objection]) -> None:
        document, node = self._document, pair.node
        if hopeless := [objection for objection in found if objection in (objections.BAD_SCALE, objections.SCALAR)]:
            self._fold(pair, hopeless[0])
            return
        assert pair.scale is not None
        low, high = pair.ends()
        is_centred = (
            pair.dtype.bitwidth == 8
            and pair.scale.size == 1
            and np.isclose(low / high if high else 0, -128 / INT8.largest)
        )
        scale = float(pair.scale.max()) if is_centred else max(-low, high) / INT8.largest
        for objection in found:
            self._note(objection, pair, objection.action, scale)
        source = pair.source if pair.quantizer else self._spelled_out(pair)
        hidden = (
            low >= 0
            and pair.quantizer
            and not all(reader.op_type == "Relu" for reader, _ in pair.readers or [(node, 0)])
        )
        if hidden and not self._signs.is_never_negative(source):
            self._note(objections.HIDDEN_RELU, pair, "restore-activation")
            source = self._signs.clamped(source, high, pair.quantizer or node)
        replacement = pairs.activation_pair(document, node, source, scale, INT8)
        self._signs.carry_over(node.outputs[0], replacement, never_negative=low >= 0)
        document.supplant(node.outputs[0], replacement)

    def check_outputs(self) -> None:
        for node in self._document.nodes(QUANTIZE):
            output, zero = node.outputs[0], self._document.constant(input_of(node, 2))
            if output.is_graph_output() and zero is not None and (zero.any() or zero.dtype == "u1"):
                self.refusals.append(
                    Refusal(objections.ZERO_POINT if zero.any() else objections.UNSIGNED, node.name or "")
                )


def _widen(document: Document) -> list[Refusal]:
    """Casts around each pair would split TensorRT's fusions, so all of the model's FP16 goes."""
    halves = [node for node in document.nodes(DEQUANTIZE) if document.fact(given(node, 1)).dtype == ir.DataType.FLOAT16]
    if halves:
        floats.retype(document, ir.DataType.FLOAT16, ir.DataType.FLOAT, lambda _: True)
    edit = Edit(action="widen-floats", why=objections.HALF_SCALES.why)
    return [
        Refusal(objections.HALF_SCALES, node.name or "", edit if node.graph in (None, document.graph) else None)
        for node in halves
    ]


def repair(document: Document, release: Release) -> list[Refusal]:
    """Changes the document. A refusal without an edit could not be repaired."""
    document.prune()  # TensorRT ignores what leads to no output
    refusals = integer_operators.replace(document)
    repairer = _Repairer(document, release)
    for node in document.nodes():
        if pairs.is_op(node, DEQUANTIZE) and (node.outputs[0].uses() or node.outputs[0].is_graph_output()):
            repairer.check(node)
    repairer.check_outputs()
    refusals += repairer.refusals
    if refusals:
        document.prune()
        document.infer()
    return refusals + (_widen(document) if release.before(9) else [])
