"""Activations that a quantizer deleted, because a pair's range clamps as the Relu or Clip did."""

import re
from math import inf
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.describing import operator
from kernelscope.graph.ir.document import Document, given, input_of
from kernelscope.graph.ir.forms import INTEGERS, Form
from kernelscope.graph.net import operators
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE


class Interval(NamedTuple):
    low: float = -inf
    high: float = inf


_ANY, _POSITIVE = Interval(), Interval(0)
_FIXED = (
    dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax"), Interval(0, 1))
    | dict.fromkeys(("Tanh", "Erf", "Softsign", "Sin", "Cos"), Interval(-1, 1))
    | dict.fromkeys(("Softplus", "Exp", "Abs", "Sqrt"), _POSITIVE)
)
_KEEPING = operators.COMMUTING | operators.AVERAGING | {QUANTIZE}
_JOINING = frozenset({"Add", "Sum", "Mul", "Div", "Concat"})
_CLIP_NAME = re.compile(r"(?:clip|clamp|hardtanh|relu6)[^/]*$", re.IGNORECASE)


def _is_round(number: float, digits: int, tolerance: float) -> bool:
    return abs(float(f"{number:.{digits}g}") - number) <= tolerance


def _roundest(number: float, tolerance: float) -> float:
    """The number with the fewest digits within reach."""
    if abs(number) <= tolerance:
        return 0.0
    return next((float(f"{number:.{n}g}") for n in range(1, 8) if _is_round(number, n, tolerance)), number)


class Clamps:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._known: dict[ir.Value, Interval] = {}
        self.forms = {node: Form(document, node) for node in document.nodes() if pairs.is_op(node, DEQUANTIZE)}
        # A quantizer deletes activations only if its ranges are free to start and end where they did.
        self._may_hide_clips = any(not form.is_symmetric for form in self.forms.values() if not form.is_constant)

    def _number(self, value: ir.Value | None) -> float | None:
        """A constant of one element, seen through its pair."""
        shape = self._document.fact(value).shape if value else None
        if value is None or shape is None or set(shape) - {1} or not self._document.is_constant(value):
            return None
        return float(self._document.later(value)().reshape(()))

    def _operands(self, value: ir.Value) -> list[ir.Value]:
        node = value.producer()
        kind = operator(node) if node else ""
        if node is None or kind not in _KEEPING | _JOINING | {DEQUANTIZE, "Relu", "Clip"}:
            return []
        return [operand for operand in node.inputs[: None if kind in _JOINING else 1] if operand]

    def _interval(self, value: ir.Value, operands: list[Interval]) -> Interval:
        node, number = value.producer(), self._number(value)
        if node is None or number is not None:
            return _ANY if number is None else Interval(number, number)
        kind, lows, highs = operator(node), [each.low for each in operands], [each.high for each in operands]
        if kind in ("Relu", "Clip", DEQUANTIZE):
            low, high = self._limits(node)
            return Interval(min(max(low, lows[0]), high), max(min(high, highs[0]), low))
        if kind in ("Add", "Sum"):
            return Interval(sum(lows), sum(highs))
        if kind in ("Mul", "Div") and min(lows) >= 0:
            most = highs[0] * highs[1] if kind == "Mul" else highs[0] / lows[1] if lows[1] else inf
            return Interval(0, inf if np.isnan(most) else most)
        if kind in _KEEPING:
            return Interval(min(*lows, 0), max(*highs, 0))  # a Pad adds zeros
        return _POSITIVE if kind == "Pow" and self._number(input_of(node, 1)) == 2 else _FIXED.get(kind, _ANY)

    def _limits(self, node: ir.Node) -> tuple[float, float]:
        if form := self.forms.get(node):
            return form.ends() if form.scale is not None and form.dtype in INTEGERS else _ANY
        if node.op_type == "Relu":
            return _POSITIVE
        low, high = (self._number(input_of(node, position)) for position in (1, 2))
        return (
            node.attributes.get_float("min", -inf) if low is None else low,
            node.attributes.get_float("max", inf) if high is None else high,
        )

    def _bounds(self, value: ir.Value) -> Interval:
        """What the nodes that make a tensor allow it to be."""
        waiting = [value]
        while waiting:  # a loop, since a graph can be deeper than Python's stack
            operands = self._operands(waiting[-1])
            if unknown := [operand for operand in operands if operand not in self._known]:
                waiting += unknown
            elif (current := waiting.pop()) not in self._known:
                self._known[current] = self._interval(current, [self._known[operand] for operand in operands])
        return self._known[value]

    def _chosen_ends(self, form: Form, step: float) -> Interval:
        """The ends of a range that a person chose. Those that data gave have no round numbers."""
        (low, high), reach = form.ends(), 0.51 * step
        precision, digits = (3e-7, 3) if form.scale is not None and form.scale.itemsize > 2 else (1e-3, 1)
        if _is_round(step, 3, 3e-7 * step):  # such as a scale of 0.04, which says nothing about the ends
            return _ANY
        if _is_round(high - low, digits, precision * (high - low)):
            start = _roundest(low, reach)
            return Interval(start, _roundest(start + high - low, precision * (high - low)))
        # The data reached one end at most. The tensor took over the name of the deleted node's output.
        if _CLIP_NAME.search(form.source.name or "") or form.node.outputs[0].is_graph_output():
            low, high = (_roundest(end, reach) if _is_round(end, 1, reach) else end * inf for end in (low, high))
            if _CLIP_NAME.search(form.source.name or "") and (low, high) == _ANY:
                return Interval(*form.ends())
            return Interval(0 if np.isnan(low) else low, high)
        return _ANY

    def _comes_from_an_input(self, value: ir.Value) -> bool:
        """Then the range is that of the data, and no node was deleted."""
        while (node := value.producer()) and node.op_type in operators.REARRANGING - {"Concat"}:
            value = given(node, 0)
        return value.producer() is None

    def hidden_in(self, form: Form) -> Interval | None:
        """The clamp that this pair alone applies."""
        if form.scale is None or form.dtype not in INTEGERS or not form.quantizer or form.is_constant:
            return None
        if not self._may_hide_clips or not (form.scale > 0).all():
            return None
        if self._comes_from_an_input(form.source) and not form.has_implied_type:  # no data chose an implied UINT8
            return None
        (low, high), step, bounds = form.ends(), float(form.scale.max()), self._bounds(form.source)
        chosen = self._chosen_ends(form, step) if form.scale.size == 1 else _ANY
        low, high = 0.0 if low >= 0 else chosen.low, 0.0 if high <= 0 else chosen.high
        before_relus = bool(form.readers) and all(reader.op_type == "Relu" for reader, _ in form.readers)
        cuts_low = bounds.low < low - step and not (before_relus and not form.node.outputs[0].is_graph_output())
        return Interval(low, high) if cuts_low or bounds.high > high + step else None
