"""The second half of a placement: the pairs that keep the tensors between INT8 multiplies in INT8.

A convolution writes INT8 only if every reader of its output takes INT8, at one scale. So adds, gates and pools between
convolutions need pairs, and whatever a convolution can absorb must have none before it. Transformers are compiled as
a whole, and need pairs on their multiplies alone.
"""

from collections.abc import Iterable

from kernelscope.graph.net import operators
from kernelscope.graph.net.index import Edge, Net, Op
from kernelscope.graph.net.patterns import Chain, Patterns, averages
from kernelscope.graph.placement import reasons
from kernelscope.graph.placement.choices import Chooser
from kernelscope.graph.placement.grids import Target
from kernelscope.graph.placement.multiplies import Multiplies, Want
from kernelscope.graph.placement.reasons import Reason


class Placement:
    def __init__(self, net: Net, patterns: Patterns, chooser: Chooser, target: Target, *, quantize: bool) -> None:
        self._net, self._patterns, self._chooser, self._quantize = net, patterns, chooser, quantize
        self._target = target
        self.multiplies = Multiplies(net, patterns, chooser, target, quantize=quantize)
        self.quantized, self.wants = self.multiplies.quantized, dict(self.multiplies.wants)
        self.from_conv: set[str] = set()
        """The tensors that stem from an INT8 convolution, through layers that can stay in INT8."""
        self.tokens: set[str] = set()
        """The tensors that stem from a MatMul, with no convolution since."""
        self.wanted: set[str] = set()
        """The tensors that some reader takes in INT8, directly or through layers that a Q moves across."""
        self._layer_ends: set[str] = set()  # written by an INT8 convolution, with all that it absorbs, or by a pool
        self._relied_on: set[str] = set()  # INT8 for a reader that has no pair of its own
        self._absorbing: dict[Op, Edge] = {}
        self._depth: dict[str, int] = {}
        self._operands = {edge.tensor for op in self.quantized for edge in op.operands}
        for op in net.ops:
            self._trace_origin(op)
        self.wanted.update(edge.tensor for edge in net.outputs if edge.pairs and edge.tensor in self._layer_ends)
        for op in reversed(net.ops):
            self._place(op)
        self._forbid_strays()

    def _is_conv(self, op: Op) -> bool:
        """Outside a transformer, TensorRT runs a Gemm as a convolution."""
        return op.type in operators.CONVOLUTIONS or (op.type == "Gemm" and not self._patterns.has_attention)

    def _takes_adds(self, convolution: Op) -> bool:
        """Where it cannot, the add stands alone, and a pair on both of its inputs keeps TensorRT from trying."""
        weights = self._net.shape(convolution.inputs[1].tensor)
        is_depthwise = convolution.node.attributes.get("group", 1) != 1 and weights[1:2] == [1]
        return not is_depthwise or self._target.release.features.depthwise_add

    def _trace_origin(self, op: Op) -> None:
        inputs, outputs = {edge.tensor for edge in op.activations}, op.node.outputs
        multiplies, chain = op.type in operators.MULTIPLIES, self._patterns.chain_of.get(op)
        depth = max((self._depth.get(name, 0) for name in inputs), default=0) + multiplies
        self._depth.update(dict.fromkeys(outputs, depth))
        if branches := {edge: by for edge, by in self._patterns.residual_branches(op).items() if self._takes_adds(by)}:
            # An author's choice of the branch stands. Else the longer branch takes the add.
            self._absorbing[op] = max(
                branches, key=lambda edge: (not edge.pairs, branches[edge] in self.quantized, self._depth[edge.tensor])
            )
        if multiplies:
            from_conv = ends_layer = op in self.quantized and self._is_conv(op)
            is_token = not self._is_conv(op)
        else:
            is_join, is_pool = self._patterns.is_join(op), averages(self._net, op)
            stays_int8 = op.commutes or is_pool or is_join or bool(chain and not chain.is_norm)
            # A gate that MatMuls compute scales a convolution's output, and does not make tokens of it.
            is_token = bool(inputs & self.tokens) and not (op.type == "Mul" and inputs & self.from_conv)
            from_conv = stays_int8 and bool(inputs & self.from_conv) and not is_token
            if chain:
                ends_layer = chain.private and chain.root in self._layer_ends
            else:
                ends_layer = is_pool or (op in self._absorbing and self._absorbing[op].tensor in self._layer_ends)
        self.tokens.update(outputs if is_token else ())
        self.from_conv.update(outputs if from_conv else ())
        self._layer_ends.update(outputs if from_conv and ends_layer else ())

    def _want(self, edges: Iterable[Edge], paired: bool, reason: Reason, site: Op) -> None:
        if paired and site in self._chooser.in_float:
            paired, reason = False, reasons.CHOSEN
        for edge in edges:
            self.wants.setdefault(edge, Want(paired, reason, site))

    def _leave(self, edges: Iterable[Edge]) -> None:
        for edge in edges:
            self.wants.setdefault(edge, None)

    def _place(self, op: Op) -> None:
        patterns, wanted = self._patterns, not self.wanted.isdisjoint(op.node.outputs)
        chain, edges, hands_on = patterns.chain_of.get(op), op.inputs, []
        if op in patterns.attention_of or op.type in operators.MULTIPLIES:
            pass
        elif chain:
            if op is not chain.ops[-1]:
                return
            edges = [edge for step in chain.ops for edge in step.inputs]
            hands_on = self._place_chain(chain, wanted)
        elif op.commutes:
            hands_on = op.moved
            if not self._relied_on.isdisjoint(op.node.outputs):
                self._leave(op.moved)
                self._relied_on.update(edge.tensor for edge in op.moved if not edge.pairs)
        elif op.type in operators.LAYER_NORMS:
            self._place_norm(op, op.activations[:1])
        elif averages(self._net, op):
            self._place_pool(op, wanted)
        elif op in self._absorbing and op.output not in self.tokens:
            self._place_residual(op, wanted)
        elif patterns.is_join(op):
            self._place_token_add(op) if op.output in self.tokens else self._place_join(op, wanted)
        for edge in edges:
            if self._net.crosses(edge):
                continue
            want = self.wants.get(edge)
            if want and want.paired and not edge.pairs:
                self._relied_on.add(edge.tensor)
            kept = edge.pairs and (edge in self.wants or edge.tensor in self._layer_ends)
            if (want.paired if want else kept) or (wanted and edge in hands_on):
                self.wanted.add(edge.tensor)

    def _place_chain(self, chain: Chain, wanted: bool) -> list[Edge]:
        """Returns the inputs that can be INT8 without a pair of their own."""
        first, producer = chain.ops[0], self._net.producer.get(chain.root)
        in_a_row = not chain.is_norm  # until a SiLU or GELU begins
        for op in chain.ops:
            in_a_row &= len(op.activations) == 1 and op.type != "Erf"
            inner = [edge for edge in op.activations if edge not in chain.entries]
            self._want(inner, False, reasons.BEFORE_ACTIVATION if in_a_row else reasons.INSIDE_PATTERN, first)
        absorbs = producer and producer.type in operators.MULTIPLIES | operators.JOINS | operators.POINTWISE
        if chain.is_norm:
            self._place_norm(first, chain.entries)
        elif absorbs and chain.private:
            self._want(chain.entries, False, reasons.BEFORE_ACTIVATION, first)
            return chain.entries
        elif [op.type for op in chain.ops] == ["Relu"]:
            return chain.entries
        elif wanted and chain.root in self.from_conv:
            chosen = self._chooser.choose("pointwise", chain.ops, "int8")
            self._want(chain.entries, chosen == "int8", reasons.FLOAT_POINTWISE, first)
        return []

    def _place_norm(self, op: Op, edges: list[Edge]) -> None:
        producer = self._net.producer.get(edges[0].tensor) if edges else None
        while producer and producer.commutes and producer.type != "Concat" and producer.activations:
            producer = self._net.producer.get(producer.activations[0].tensor)
        if producer and producer.output in self._layer_ends and producer.type not in {"Gemm", *operators.AVERAGING}:
            self._want(edges, True, reasons.INTO_NORM, op)

    def _is_shared(self, edge: Edge) -> bool:
        """Whether this reader alone would make an INT8 convolution write floats."""
        return edge.tensor in self.from_conv and edge.tensor in self._operands

    def _place_pool(self, op: Op, wanted: bool) -> None:
        for edge in op.activations[:1]:
            readers = [reader for reader in self._net.readers[op.output] if reader.position is not None]
            if edge.tensor in self.tokens or not (edge.pairs or edge.tensor in self.from_conv):
                return
            if op in self._chooser.in_float:
                self._want([edge], False, reasons.CHOSEN, op)
            elif not wanted and readers and (edge.pairs or self._is_shared(edge)):
                for reader in readers:
                    if not self.wants.get(reader):
                        self.wants[reader] = Want(True, reasons.FLOAT_POOL, op)
                        wanted = True
                self.wanted.update([op.output] if wanted else [])
            if wanted:
                self._want([edge], True, reasons.FLOAT_POOL, op)

    def _place_residual(self, op: Op, wanted: bool) -> None:
        branch = self._absorbing[op]
        (skip,) = (edge for edge in op.activations if edge is not branch)
        self._want([branch], False, reasons.BEFORE_ADD, op)
        if (wanted and branch.tensor in self.from_conv) or self._is_shared(skip):
            self._want([skip], True, reasons.FLOAT_SKIP, op)
        elif branch.tensor in self.from_conv:
            self._leave([skip])

    def _place_join(self, op: Op, wanted: bool) -> None:
        if not wanted or not (op.output in self.from_conv or any(edge.pairs for edge in op.activations)):
            return
        branches = [
            edge
            for edge in op.activations
            if (source := self._patterns.source_of(edge)[0]) and source in self.quantized
        ]
        if op.type == "Add" and branches and self._chooser.choose("join", [op], "both") == "skip":
            self._want(branches[:1], False, reasons.CHOSEN, op)
        self._want(op.activations, True, reasons.FLOAT_GATE if op.type == "Mul" else reasons.FLOAT_ADD, op)

    def _place_token_add(self, op: Op) -> None:
        """After a layer norm, the skip input is quantized for the next multiply anyway. Sharing that spares a copy."""
        skips = [edge for edge in op.activations if edge.tensor in self._operands]
        if op.type != "Add" or len(skips) != 1:
            return
        given = "both" if all(edge.pairs for edge in op.activations) else "skip" if skips[0].pairs else "none"
        default = "skip" if self._quantize and skips[0].tensor in self._net.producer else given
        chosen = self._chooser.choose("residual", [op], default)
        reason = reasons.CHOSEN if chosen != default else reasons.TOKEN_SKIP if self._quantize else reasons.STRAY
        self._want(skips, chosen != "none", reason, op)
        self._want(op.activations, chosen == "both", reason, op)

    def _forbid_strays(self) -> None:
        for edge in (*(edge for op in self._net.ops for edge in op.inputs), *self._net.outputs):
            needed = edge.tensor in self.wanted and edge.tensor not in self.tokens and self._net.is_activation(edge)
            if edge.pairs and not needed:
                self.wants.setdefault(edge, Want(False, reasons.STRAY, edge.reader))
