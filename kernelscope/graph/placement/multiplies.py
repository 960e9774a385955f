"""The first half of a placement: which multiplies run in INT8."""

from typing import NamedTuple

from kernelscope.graph.net import operators
from kernelscope.graph.net.index import Edge, Net, Op
from kernelscope.graph.net.patterns import LONGEST_PATH, Attention, Patterns
from kernelscope.graph.placement import reasons, suitability
from kernelscope.graph.placement.choices import Chooser, Key
from kernelscope.graph.placement.grids import Target
from kernelscope.graph.placement.propagation import Propagation
from kernelscope.graph.placement.reasons import Reason
from kernelscope.model.vocabulary import HALF_TYPES


class Want(NamedTuple):
    """Whether an input must have a pair, or must not. `site` is the node on whose account."""

    paired: bool
    reason: Reason
    site: Op | None


Wants = dict[Edge, Want | None]
"""None leaves an input as it is. An input that is not listed keeps its pair only if something needs that."""


class Multiplies:
    """With `quantize`, all that suit INT8. Without, those that the model's author began to quantize."""

    def __init__(self, net: Net, patterns: Patterns, chooser: Chooser, target: Target, *, quantize: bool) -> None:
        self._net, self._patterns, self._chooser, self._quantize = net, patterns, chooser, quantize
        self._target = target
        self._given = Propagation(net, patterns)
        self._heads = suitability.detection_heads(net) if quantize else set()
        self.int8: set[Op] = set()
        self.wants: Wants = {}
        self.in_fp16: list[Attention] = []
        for op in net.multiplies:
            if op not in patterns.attention_of:
                self._place(op)
        for attention in patterns.attentions:
            self._place_attention(attention)

    def _want(self, ops: list[Op], paired: bool, reason: Reason) -> None:
        if paired and ops[0] in self._chooser.in_float:
            paired, reason = False, reasons.CHOSEN
        self.int8.update(ops if paired else ())
        self.wants.update({edge: Want(paired, reason, ops[0]) for op in ops for edge in op.operands})

    def _begun(self, edge: Edge) -> bool:
        """Whether this input was quantized for this multiply, and not for a neighbour that reads the same tensor."""
        if edge.tensor in self._net.constants:
            return self._given.is_int8(edge)
        return bool(edge.pairs) and sum(bool(other.pairs) for other in self._net.readers[edge.tensor]) == 1

    def _place(self, op: Op) -> None:
        net, whole = self._net, all(map(self._given.is_int8, op.operands))
        poor_matrix = op.type not in operators.CONVOLUTIONS and suitability.is_narrow(net, op)
        if not (self._quantize or whole or (any(map(self._begun, op.operands)) and not poor_matrix)):
            self._chooser.choose("precision", [op], "float", without=["int8"])
            if Key("precision", op.name) in self._chooser.choices:
                self._want([op], False, reasons.CHOSEN)
            else:
                self.wants.update(dict.fromkeys(op.operands))
            return
        lacks_a_kernel = suitability.lacks_a_kernel(net, op, self._target)
        if suitability.is_patch_embedding(net, op):
            default, reason = "float", reasons.PATCH_EMBEDDING
        elif lacks_a_kernel:
            default, reason = "float", reasons.NO_KERNEL
        elif self._quantize:
            default, reason = "float" if poor_matrix or op in self._heads else "int8", reasons.QUANTIZE
        else:
            default, reason = "int8", reasons.HALF_QUANTIZED
        hopeless = lacks_a_kernel or suitability.is_patch_embedding(net, op, suitability.HOPELESS_STRIDE)
        chosen = self._chooser.choose("precision", [op], default, without=["int8"] if hopeless else [])
        self._want([op], chosen == "int8", reason if chosen == default else reasons.CHOSEN)

    def _projected_in_int8(self, attention: Attention) -> bool:
        edges = attention.scores.operands
        for _ in range(LONGEST_PATH):
            producers = {op for edge in edges if (op := self._net.producer.get(edge.tensor))}
            if producers & self.int8:
                return True
            edges = [edge for op in producers if op.type not in operators.MULTIPLIES for edge in op.activations]
        return False

    def _place_attention(self, attention: Attention) -> None:
        begun = any(map(self._given.is_int8, attention.operands))
        in_half = self._net.value(attention.scores.output).dtype in HALF_TYPES
        multiplies = [attention.scores, attention.weighted]
        if not (begun or (self._projected_in_int8(attention) and (self._quantize or not in_half))):
            default, reason = "float", reasons.STRAY
        elif suitability.is_long(self._net, attention, self._target):
            default, reason = "float", reasons.LONG_ATTENTION
        elif suitability.has_odd_heads(self._net, attention, self._target):
            default, reason = "float", reasons.HEAD_SIZE
        else:
            default, reason = "int8", reasons.FLOAT_ATTENTION
        unsound = ["fp16"] if attention.scores.node.scope else []  # the floats of a subgraph keep their type
        chosen = default
        if reason is not reasons.STRAY:
            chosen = self._chooser.choose("attention", attention.ops, default, without=unsound)
        own = "int8" if chosen == "int8" else "float"
        if {self._chooser.choose("precision", [op], own, without=["int8"]) for op in multiplies} != {own}:
            chosen = "float"  # the two are fused only at one precision
        self._want(multiplies, chosen == "int8", reason if chosen == default else reasons.CHOSEN)
        inside = Want(False, reasons.INSIDE_ATTENTION, attention.scores)
        self.wants.update({edge: inside for op in attention.inside for edge in op.inputs})
        if chosen == "fp16" and not in_half:
            self.in_fp16.append(attention)
