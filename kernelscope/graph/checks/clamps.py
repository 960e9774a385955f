"""Activations that a quantizer deleted, because a pair whose range starts at zero clamps as a Relu does."""

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.describing import operator
from kernelscope.graph.ir.document import Document, given, input_of
from kernelscope.graph.net import operators

RELU6_LIMIT = 6
_NEVER_NEGATIVE = frozenset({"Relu", "Sigmoid", "HardSigmoid", "Softmax", "Softplus", "Exp", "Abs", "Sqrt"})
_KEEP_THE_SIGN = (
    operators.COMMUTING | operators.AVERAGING | {"Add", "Sum", "Mul", "Div", operators.QUANTIZE, operators.DEQUANTIZE}
)


class Signs:
    """Which tensors are never negative, by the nodes that make them."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._known: dict[ir.Value, bool] = {}
        self._clamped: dict[ir.Value, ir.Value] = {}

    def carry_over(self, old: ir.Value, new: ir.Value, *, never_negative: bool) -> None:
        self._known[old] = self._known[new] = never_negative

    def is_never_negative(self, value: ir.Value) -> bool:
        """A model's input counts too: its range comes from the data, not from a deleted node."""
        return value.producer() is None or self._sign(value)

    def _sign(self, value: ir.Value) -> bool:
        waiting = [value]
        while waiting:  # a loop, since a graph can be deeper than Python's stack
            if waiting[-1] in self._known:
                waiting.pop()
            elif isinstance(depends := self._depends_on(waiting[-1]), bool):
                self._known[waiting[-1]] = depends
            elif unknown := [operand for operand in depends if operand not in self._known]:
                waiting += unknown
            else:
                self._known[waiting[-1]] = all(self._known[operand] for operand in depends)
        return self._known[value]

    def _number(self, value: ir.Value | None) -> float | None:
        """A small constant's least value, seen through its pair."""
        if (
            value is None
            or np.prod(self._document.fact(value).shape or [1]) > 1
            or not self._document.is_constant(value)
        ):
            return None
        return float(self._document.later(pairs.unquantized(self._document, value))().min())

    def _depends_on(self, value: ir.Value) -> bool | list[ir.Value]:
        node, number = value.producer(), self._number(value)
        if node is None or number is not None:
            return number is not None and number >= 0
        kind = operator(node)
        if kind == "Clip":
            least = self._number(input_of(node, 1))
            return (node.attributes.get_float("min", -1.0) if least is None else least) >= 0
        if kind == "Pow":
            return self._number(input_of(node, 1)) == 2
        if kind == "Add" and self._lifts_a_sigmoid(node):
            return True
        if kind in _KEEP_THE_SIGN:
            every = kind in ("Add", "Sum", "Mul", "Div", "Concat")
            return [operand for operand in node.inputs[: None if every else 1] if operand]
        return kind in _NEVER_NEGATIVE

    def _lifts_a_sigmoid(self, add: ir.Node) -> bool:
        """GELU's 1 + erf(x), or 1 + tanh(x)."""
        for curve, lift in ((given(add, 0), given(add, 1)), (given(add, 1), given(add, 0))):
            if (self._number(lift) or 0) > 0.99 and (node := pairs.unquantized(self._document, curve).producer()):
                return node.op_type in ("Erf", "Tanh")
        return False

    def clamped(self, value: ir.Value, high: float, before: ir.Node) -> ir.Value:
        document, producer = self._document, value.producer()
        if value not in self._clamped and producer:
            fact = document.fact(value)
            if np.isclose(high, RELU6_LIMIT, rtol=1e-3):
                dtype = pairs.float_type(document, value).numpy()
                ends = [
                    document.add_constant(f"{producer.name}/Clip_end", np.array(end, dtype)) for end in (0, RELU6_LIMIT)
                ]
                self._clamped[value] = document.insert(before, "Clip", [value, *ends], f"{producer.name}/Clip", fact)
            else:
                self._clamped[value] = document.insert(before, "Relu", [value], f"{producer.name}/Relu", fact)
        return self._clamped[value]
