"""The first half of a placement: the precision of each multiply."""

from typing import NamedTuple

from kernelscope.graph.net import operators
from kernelscope.graph.net.index import Edge, Net, Op
from kernelscope.graph.net.patterns import LONGEST_PATH, Attention, Patterns
from kernelscope.graph.placement import reasons, suitability
from kernelscope.graph.placement.choices import Chooser, Key
from kernelscope.graph.placement.grids import GRIDS, Target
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


class Decision(NamedTuple):
    """A multiply's precision, which is an answer to the question "precision", and the reason for it."""

    precision: str
    reason: Reason


class Multiplies:
    """With `quantize`, all that suit INT8. Without, those that the model's author began to quantize."""

    def __init__(self, net: Net, patterns: Patterns, chooser: Chooser, target: Target, *, quantize: bool) -> None:
        self._net, self._patterns, self._chooser, self._quantize = net, patterns, chooser, quantize
        self._target, self._own = target, target.grid.dtype
        self._given = Propagation(net, patterns)
        self._heads = suitability.detection_heads(net) if quantize else set()
        self.decisions = dict.fromkeys(net.looped, Decision("float", reasons.IN_A_LOOP))
        self.quantized: set[Op] = set()
        self.wants: Wants = {}
        self.to_cast: list[Op] = []
        """The nodes that must be made FP16."""
        for op in net.multiplies:
            if op not in patterns.attention_of:
                self._place(op)
        for attention in patterns.attentions:
            self._place_attention(attention)
        if not target.release.features.pair_behind_float_attention:
            self._spare_what_follows_float_attention()
        if not target.release.features.int8_gelu_into_float:
            self._spare_gelus_into_floats()

    def _decide(self, ops: list[Op], precision: str, reason: Reason) -> None:
        if precision in GRIDS and ops[0] in self._chooser.in_float:
            precision, reason = "float", reasons.CHOSEN
        paired = precision in GRIDS
        self.quantized.update(ops if paired else ())
        self.decisions |= dict.fromkeys(ops, Decision(precision, reason))
        self.wants.update({edge: Want(paired, reason, ops[0]) for op in ops for edge in op.operands})

    def _unsound(self, op: Op, *, can_be_quantized: bool = True) -> list[str]:
        """The pairs that a model came with keep their type, and so do the floats of a subgraph."""
        grids = [name for name in GRIDS if not can_be_quantized or not (self._quantize or name == self._own)]
        return [*grids, "fp16"] if op.node.scope else grids

    def _cast(self, ops: list[Op]) -> None:
        if self._net.value(ops[0].output).dtype not in HALF_TYPES:
            self.to_cast += ops

    def _begun(self, edge: Edge) -> bool:
        """Whether this input was quantized for this multiply, and not for a neighbour that reads the same tensor."""
        if edge.tensor in self._net.constants:
            return self._given.is_int8(edge)
        return bool(edge.pairs) and sum(bool(other.pairs) for other in self._net.readers[edge.tensor]) == 1

    def _default(self, op: Op) -> Decision:
        net = self._net
        is_whole = self._was_int8(op)
        is_narrow = op.type not in operators.CONVOLUTIONS and suitability.is_narrow(net, op)
        is_begun = any(map(self._begun, op.operands)) and not is_narrow
        if not (self._quantize or is_whole or is_begun):
            return Decision("float", reasons.AUTHORS_CHOICE)
        if suitability.is_patch_embedding(net, op):
            return Decision("float", reasons.PATCH_EMBEDDING)
        if suitability.pads_its_image(net, op, self._target):
            return Decision("float", reasons.IMAGE_WINDOW)
        if suitability.lacks_a_kernel(net, op, self._target):
            return Decision("float", reasons.NO_KERNEL)
        if not self._quantize:
            return Decision(self._own, reasons.HALF_QUANTIZED)
        if is_narrow:
            return Decision("float", reasons.TOO_NARROW)
        return Decision("float", reasons.HEADS) if op in self._heads else Decision(self._own, reasons.QUANTIZE)

    def _place(self, op: Op) -> None:
        default = self._default(op)
        is_hopeless = default.reason in (reasons.AUTHORS_CHOICE, reasons.NO_KERNEL)
        is_hopeless |= suitability.is_patch_embedding(self._net, op, suitability.HOPELESS_STRIDE)
        unsound = self._unsound(op, can_be_quantized=not is_hopeless)
        chosen = self._chooser.choose("precision", [op], default.precision, without=unsound)
        if default.reason is not reasons.AUTHORS_CHOICE:
            self._decide([op], chosen, default.reason if chosen == default.precision else reasons.CHOSEN)
        elif Key("precision", op.name) in self._chooser.choices:
            self._decide([op], chosen, reasons.CHOSEN)
        else:
            self.decisions[op] = default
            self.wants.update(dict.fromkeys(op.operands))
        if chosen == "fp16":
            self._cast([op])

    def _is_projected_with_pairs(self, attention: Attention) -> bool:
        edges = attention.scores.operands
        for _ in range(LONGEST_PATH):
            producers = {op for edge in edges if (op := self._net.producer.get(edge.tensor))}
            if producers & self.quantized:
                return True
            edges = [edge for op in producers if op.type not in operators.MULTIPLIES for edge in op.activations]
        return False

    def _default_of_attention(self, attention: Attention) -> Decision:
        is_begun = any(map(self._given.is_int8, attention.operands))
        is_half = self._net.value(attention.scores.output).dtype in HALF_TYPES
        if not (is_begun or (self._is_projected_with_pairs(attention) and (self._quantize or not is_half))):
            return Decision("float", reasons.STRAY)
        if suitability.never_fuses_attention(self._target):
            return Decision("float", reasons.GPU_ATTENTION)
        if suitability.is_long(self._net, attention, self._target):
            return Decision("float", reasons.LONG_ATTENTION)
        if suitability.has_odd_heads(self._net, attention, self._target):
            return Decision("float", reasons.HEAD_SIZE)
        return Decision(self._own, reasons.FLOAT_ATTENTION)

    def _place_attention(self, attention: Attention) -> None:
        multiplies, default = [attention.scores, attention.weighted], self._default_of_attention(attention)
        chosen = default.precision
        if default.reason is not reasons.STRAY:
            chosen = self._chooser.choose("attention", attention.ops, chosen, without=self._unsound(attention.scores))
        shared = chosen if chosen in GRIDS else "float"
        unsound = self._unsound(attention.scores, can_be_quantized=False)
        if own := {self._chooser.choose("precision", [op], shared, without=unsound) for op in multiplies} - {shared}:
            chosen = min(own)  # the two are fused only at one precision
        self._decide(multiplies, chosen, default.reason if chosen == default.precision else reasons.CHOSEN)
        inside = Want(False, reasons.INSIDE_ATTENTION, attention.scores)
        self.wants.update({edge: inside for op in attention.inside for edge in op.inputs})
        if chosen == "fp16":
            self._cast(attention.ops)

    def _is_int8(self, op: Op) -> bool:
        return op in self.quantized and self.decisions[op].precision == "int8"

    def _was_int8(self, op: Op) -> bool:
        return all(map(self._given.is_int8, op.operands))

    def _spare(self, op: Op, cause: Op, why: str) -> None:
        """Out of INT8, with no choice left. The edits belong to the fault whose repair calls for them."""
        owner = self.decisions.get(cause if self._was_int8(op) else op, self.decisions[op])
        self.quantized.discard(op)
        self._decide([op], "float", owner.reason._replace(why=why))
        self._chooser.sites[:] = [site for site in self._chooser.sites if site.key != Key("precision", op.name)]

    def _spare_what_follows_float_attention(self) -> None:
        """No placement brings this about. Where the model came with it, it stays, and `lint` has a note."""
        patterns = self._patterns
        for last in (*(attention.weighted for attention in patterns.attentions), *patterns.attention_operators):
            was_float = last in patterns.attention_operators or not any(map(self._given.is_int8, last.operands))
            for edge in () if last in self.quantized else self._net.readers_past_copies(last.output):
                op = edge.reader
                came_so = was_float and self._given.is_int8(edge)
                if op and self._is_int8(op) and op not in patterns.attention_of and not came_so:
                    self._spare(op, last, reasons.BEHIND_FLOAT_ATTENTION)

    def _spare_gelus_into_floats(self) -> None:
        """The same holds for this. The last come first, since each can leave another's GELU feeding floats."""
        for op in reversed(self._net.multiplies):
            gelu = self._patterns.gelu_after(op) if self._is_int8(op) else None
            for edge in self._net.readers_past_copies(gelu.output) if gelu else ():
                want, was_paired = self.wants.get(edge), self._given.is_int8(edge)
                is_paired = want.paired if want else was_paired
                if edge.reader and not is_paired and (was_paired or not self._was_int8(op)):
                    self._spare(op, edge.reader, reasons.BEFORE_FLOAT_GELU)
                    break
