"""Which nodes of an FP32 model would go wrong in half precision, and why.

A tensor that half precision cannot hold is *wide*, and whatever writes or reads one stays in FP32. A hazard begins at
a constant, a pattern or a measured range, and is carried forward by the operators that leave it a hazard.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Array, Document, input_of, only_use, subgraphs
from kernelscope.graph.net import operators
from kernelscope.graph.passes import retyping
from kernelscope.graph.passes.retyping import LARGEST_FP16

HEADROOM = 4
"""Data that calibration did not see may go this much higher."""
SMALLEST_NORMAL = 2.0**-14
VANISHING = SMALLEST_NORMAL / 8
"""Values of this size are rounded by up to 0.4%, and smaller ones by more."""
SMALLEST_FACTOR = 1e-3
"""What overflows is still far out on a Tanh after this factor."""

MOVING = (operators.COMMUTING | {"Expand", "Tile", "GatherElements", "GatherND", "Trilu"}) - {"Cast"}
KEEPING_SIZE = MOVING | {"Cast", "Relu", "Abs", "Neg", operators.QUANTIZE, operators.DEQUANTIZE}
"""Their output is as large as their input, so it need not be measured."""
_SUMS = frozenset({"ReduceMean", "ReduceSum", "GlobalAveragePool", "AveragePool"})
_LINEAR = frozenset({"Add", "Sub", "Mul", "Div", "Sum", "Min", "Max", "Clip", "Where", "ScatterND", "ScatterElements"})
_ROOTS = frozenset({"Sqrt", "Pow", "Reciprocal"})
_ROUNDING = frozenset({"Floor", "Ceil", "Round", "Mod"})
_NARROW_TYPES = frozenset({"BOOL", "INT8", "UINT8", "INT4", "UINT4", "FLOAT", "FLOAT16", "BFLOAT16"})
_POSITIONS = {"Sin": 0, "Cos": 0, "Tan": 0, "NonMaxSuppression": 0, "GridSample": 1, "RoiAlign": 1, "Resize": 2}
"""The input that holds angles or coordinates, whose absolute error counts."""


class Extent(NamedTuple):
    """A float tensor on the calibration data: its largest magnitude, and its root mean square."""

    largest: float
    rms: float


class _Hazard(NamedTuple):
    """It passes the operators in `through`, and those in `alone` if their other operands are constants or wide."""

    reason: str
    through: frozenset[str] = KEEPING_SIZE
    alone: frozenset[str] = frozenset()


_OVERFLOW = _Hazard("its values on the data come near FP16's limit of 65,504, or overflow it")
_UNDERFLOW = _Hazard("its values on the data are too small for FP16")
_HUGE = _Hazard("a constant beyond FP16's limit of 65,504, such as a mask's, reaches it", KEEPING_SIZE | _LINEAR)
_TINY = _Hazard("a constant too small for FP16, such as an epsilon, reaches it", alone=_LINEAR | _ROOTS)
_NORM = _Hazard("it is part of a norm, whose squares overflow or vanish in FP16", alone=_LINEAR | _ROOTS | _SUMS)
_COUNT = _Hazard("it works on whole numbers, which FP16 holds only up to 2,048", alone=_LINEAR | _ROUNDING | _SUMS)
_POSITION = _Hazard("it works on angles, coordinates or indices, which FP16 rounds too coarsely", frozenset())
_SIZES = "it calculates with shapes"
_IN_A_LOOP = "it is inside a loop, where rounding adds up and ranges are not measured"
_NO_FORM = "it has no FP16 form, or the types of its tensors are not known"


def _operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value]


def _origins(value: ir.Value) -> Iterator[ir.Value]:
    """The tensor, and those that it is only a rearrangement of."""
    waiting, seen = [value], {value}
    for current in waiting:
        yield current
        if (node := current.producer()) and node.op_type in MOVING | {"Cast"} | _ROUNDING:
            sources = set(_operands(node) if node.op_type == "Concat" else _operands(node)[:1]) - seen
            waiting += sources
            seen |= sources


def _guards_a_division(value: ir.Value) -> bool:
    """This tells an epsilon from a bias that happens to be tiny, whose loss changes nothing."""
    waiting, seen = [value], {value}
    for current in waiting:
        for reader, position in current.uses():
            if reader.op_type in _ROOTS | {"Log"} or (reader.op_type, position) == ("Div", 1):
                return True
            if reader.op_type in KEEPING_SIZE | {"Mul", "Max", "Clip"} and reader.outputs[0] not in seen:
                seen.add(reader.outputs[0])
                waiting.append(reader.outputs[0])
    return False


class _Survey:
    def __init__(self, document: Document, ranges: Mapping[str, Extent], *, is_narrow: bool) -> None:
        self._document, self._ranges, self._is_narrow = document, ranges, is_narrow
        self._wide: dict[ir.Value, _Hazard] = {}
        self._harmless: set[ir.Value] = set()
        self._magnitudes = cache(self._read_magnitudes)
        self.kept: dict[ir.Node, str] = {}

    def _floats(self, *values: ir.Value | None) -> list[ir.Value]:
        return [value for value in values if value and self._document.fact(value).dtype == ir.DataType.FLOAT]

    def _mark(self, hazard: _Hazard, *values: ir.Value | None) -> None:
        for value in self._floats(*values):
            if value not in self._wide or hazard.through > self._wide[value].through:
                self._wide[value] = hazard

    def _stored(self, value: ir.Value) -> Array | None:
        node = value.producer()
        if node and node.op_type == "ConstantOfShape" and "value" in node.attributes:
            return node.attributes["value"].as_tensor().numpy()
        if node is None or node.op_type == "Constant":
            return self._document.constant(value)
        return self._stored(node.inputs[0]) if node.op_type in ("Identity", "Cast") and node.inputs[0] else None

    def _read_magnitudes(self, value: ir.Value) -> tuple[float, float, int]:
        """A constant's smallest and largest magnitude, of those that are finite and not zero, and their number."""
        if (values := self._stored(value)) is None:
            return 1, 1, 0
        values = np.abs(values.astype("f4", copy=False))
        if not (usable := np.isfinite(values) & (values > 0)).any():
            return 1, 1, 0
        return float(values.min(where=usable, initial=np.inf)), float(values.max(where=usable, initial=0)), values.size

    def _fills_for_a_softmax(self, node: ir.Node) -> bool:
        """Scores that are replaced by -65,504 get no share, just as with -3e38."""
        fills = [value for value in self._floats(*node.inputs) if self._stored(value) is not None]
        readers = {reader.op_type for reader in node.outputs[0].consumers()}
        is_filler = node.op_type == "Where" and len(fills) == 1 and not node.outputs[0].is_graph_output()
        return is_filler and readers == {"Softmax"} and bool(np.all(np.less_equal(self._stored(fills[0]), 0)))  # type: ignore[arg-type]

    def _check_constants(self, node: ir.Node) -> None:
        kind = node.op_type
        if self._fills_for_a_softmax(node):
            self._harmless.add(node.outputs[0])
            return
        for position, value in enumerate(node.inputs):
            if not (value and self._floats(value)):
                continue
            smallest, largest, size = self._magnitudes(value)
            divides = (kind, position) in (("Div", 1), ("Sqrt", 0), ("Reciprocal", 0), ("Log", 0))
            if largest > LARGEST_FP16 and kind not in ("Clip", "Min", "Max"):  # as a bound it is as good as 65,504
                self.kept.setdefault(node, _HUGE.reason)
                if divides:
                    self._mark(_HUGE._replace(through=frozenset()), node.inputs[0])
                elif kind in _HUGE.through:
                    self._mark(_HUGE, *node.outputs)
            elif kind in (operators.QUANTIZE, operators.DEQUANTIZE):
                if largest < VANISHING / 8:
                    self.kept.setdefault(node, "its scale is too small for FP16")
            elif smallest < SMALLEST_NORMAL and kind in _LINEAR and _guards_a_division(node.outputs[0]):
                self._mark(_TINY, *node.outputs)
            elif (smallest if divides else largest) < SMALLEST_NORMAL:
                if divides or (size == 1 and kind in MOVING):
                    self._mark(_TINY, *node.outputs)
                elif kind == "Mul" or (kind in operators.MULTIPLIES and position < 2):  # a tiny bias changes nothing
                    self.kept.setdefault(node, _TINY.reason)

    def _squared(self, value: ir.Value) -> ir.Value | None:
        if (node := value.producer()) is None:
            return None
        is_power = node.op_type == "Pow" and self._magnitudes(node.inputs[1])[0] >= 2
        return node.inputs[0] if is_power or (node.op_type == "Mul" and len(set(node.inputs)) == 1) else None

    def _check_norm(self, node: ir.Node) -> None:
        if node.op_type in ("ReduceSumSquare", "ReduceL2"):
            self._mark(_NORM, *node.outputs)
        for value in _origins(_operands(node)[0]) if node.op_type in _SUMS else ():
            if base := self._squared(value):
                self._mark(_NORM, value)
                # TensorRT recognises a layer norm only if the centring has the type of the rest.
                centring = next((v.producer() for v in _origins(base) if pairs.is_op(v.producer(), "Sub")), None)
                mean = centring and _operands(centring)[1].producer()
                if centring and mean and mean.op_type in _SUMS:
                    self.kept |= dict.fromkeys((mean, centring), _NORM.reason)

    def _check_exactness(self, node: ir.Node) -> None:
        kind, position = node.op_type, _POSITIONS.get(node.op_type)
        if kind == "Cast":
            before, after = (self._document.fact(side[0]).dtype.name for side in (_operands(node), node.outputs))
            if before not in _NARROW_TYPES:
                self._mark(_COUNT, *node.outputs)
            position = 0 if after not in _NARROW_TYPES else None
        elif kind in ("Range", "CumSum"):
            self._mark(_COUNT, *node.outputs)
        if position is not None and (value := input_of(node, position)):
            self._mark(_POSITION, *(origin for origin in _origins(value) if self._stored(origin) is None))

    def _check_ranges(self, *values: ir.Value | None) -> None:
        for value in self._floats(*values):
            if (extent := self._ranges.get(value.name or "")) and value not in self._harmless:
                if not extent.largest < LARGEST_FP16 / HEADROOM:
                    self._mark(_OVERFLOW, value)
                elif 0 < extent.rms < VANISHING:
                    self._mark(_UNDERFLOW, value)

    def _carry(self, node: ir.Node) -> None:
        operands = self._floats(*node.inputs)
        for value in (value for value in operands if value in self._wide):
            hazard = self._wide[value]
            is_alone = node.op_type in hazard.alone and all(
                other in self._wide or self._document.is_constant(other) for other in operands
            )
            if is_alone or node.op_type in hazard.through:
                self._mark(hazard, *node.outputs)
        for graph in subgraphs(node):
            for inner, outer in zip(reversed(graph.outputs), reversed(node.outputs), strict=False):
                if inner in self._wide:
                    self._mark(self._wide[inner], outer)

    def _walk(self, graph: ir.Graph, *, in_a_loop: bool) -> None:
        for node in graph:
            for inner in subgraphs(node):
                self._walk(inner, in_a_loop=in_a_loop or node.op_type != "If")
            self._carry(node)
            if in_a_loop and node.op_type not in operators.MULTIPLIES | {operators.QUANTIZE, operators.DEQUANTIZE}:
                self.kept.setdefault(node, _IN_A_LOOP)

    def _keep_sizes(self) -> None:
        found: set[ir.Node] = set()
        for node in self._document.nodes():
            operands = _operands(node)
            counts = node.op_type != "ConstantOfShape" and any(value.producer() in found for value in operands)
            if node.op_type in operators.SHAPE_READERS or (
                counts and all(value.producer() in found or self._document.is_constant(value) for value in operands)
            ):
                found.add(node)
                self.kept.setdefault(node, _SIZES)

    def _keep_pairs_with_their_multiplies(self) -> None:
        """A Cast between them would take the multiply out of INT8, and two scales that differ would shift it."""
        waiting = list(self.kept)
        for node in waiting:
            others: list[ir.Node | None] = []
            if node.op_type in operators.MULTIPLIES:
                sources = (origin.producer() for value in _operands(node) for origin in _origins(value))
                others = [source for source in sources if pairs.is_op(source, operators.DEQUANTIZE)]
            elif node.op_type in (operators.QUANTIZE, operators.DEQUANTIZE):
                wanted = operators.MULTIPLIES | {operators.DEQUANTIZE}
                others = [reader for reader in node.outputs[0].consumers() if reader.op_type in wanted]
                others.append(pairs.quantizer_of(node) if node.op_type == operators.DEQUANTIZE else None)
            for other in others:
                if other and other not in self.kept:
                    self.kept[other] = self.kept[node]
                    waiting.append(other)

    def _keep_what_only_feeds_kept_nodes(self, nodes: list[ir.Node]) -> None:
        """Values that are merely moved to an FP32 node would be rounded for nothing."""
        for node in reversed(nodes):
            readers = [reader for value in node.outputs for reader in value.consumers()]
            if node.op_type in MOVING | {"Cast"} and readers and all(reader in self.kept for reader in readers):
                self.kept.setdefault(node, self.kept[readers[0]])

    def is_measured_beyond(self, value: ir.Value) -> bool:
        hazard = self._wide.get(value)
        return value.name in self._ranges and hazard is not None and hazard.reason != _HUGE.reason

    def run(self, asked: Mapping[ir.Node, str]) -> dict[ir.Node, str]:
        nodes = [node for node in self._document.nodes() if node.op_type != "Constant"]
        self.kept |= asked
        self._keep_sizes()
        for node in nodes:
            if not node.domain:
                self._check_norm(node)
                self._check_exactness(node)
            if self._is_narrow:
                self._check_constants(node)
                self._check_ranges(*node.inputs, *node.outputs)
            if retyping.signature(self._document, node) is None and not subgraphs(node):
                self.kept.setdefault(node, _NO_FORM)
        self._walk(self._document.graph, in_a_loop=False)
        for node in nodes:
            if hazard := next((self._wide[v] for v in (*node.outputs, *node.inputs) if v and v in self._wide), None):
                self.kept.setdefault(node, hazard.reason)
        self._keep_pairs_with_their_multiplies()
        self._keep_what_only_feeds_kept_nodes(nodes)
        return {
            node: self.kept[node]
            for node in nodes
            if node in self.kept and node.op_type not in operators.SHAPE_READERS and not subgraphs(node)
            if self._floats(*node.inputs, *node.outputs)
        }


def nodes_to_keep(
    document: Document, target: ir.DataType, ranges: Mapping[str, Extent], asked: Mapping[ir.Node, str]
) -> dict[ir.Node, str]:
    """With the reason for each, in the graph's order. BF16 has FP32's range, so only its rounding is a hazard."""
    return _Survey(document, ranges, is_narrow=target == ir.DataType.FLOAT16).run(asked)


def _cube_into_a_tanh(document: Document, cube: ir.Node) -> list[ir.Node]:
    """A GELU's x + c * x**3, and its scaling. An infinity there has the right sign, and the Tanh makes 1 of it."""
    base, power = _operands(cube)
    if document.single(power) != 3:
        return []
    steps, factor = [cube], 1.0
    while (use := only_use(steps[-1])) and factor >= SMALLEST_FACTOR:
        node, other = use[0], input_of(use[0], 1 - use[1])
        if node.op_type == "Tanh":
            return steps
        if node.op_type == "Mul" and (number := document.single(other)) is not None:
            factor *= float(number.item())
        elif node.op_type != "Add" or other is not base:
            break
        steps.append(node)
    return []


def overflowing(document: Document, ranges: Mapping[str, Extent]) -> list[ir.Node]:
    """The writers of the tensors in `ranges`, but for those that only a huge constant makes so large, and a GELU's."""
    survey = _Survey(document, ranges, is_narrow=True)
    survey.run({})
    saturating = {step for node in document.nodes("Pow") for step in _cube_into_a_tanh(document, node)}
    beyond = (node for node in document.nodes() if any(map(survey.is_measured_beyond, node.outputs)))
    return [node for node in beyond if node not in saturating]
