"""A graph as TensorRT reasons about it: the operators that do work, with Q/DQ pairs as marks on their inputs."""

from collections import defaultdict
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from kernelscope.graph.net import operators
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.model.structure import Node, Structure, Value

FLOAT_DATA = frozenset({"fp32", "fp16", "bf16", "unknown"})
_UNKNOWN = Value()


class Pair(NamedTuple):
    """`scale` is 0 where there is one for each channel. A pair is `fixed` if the integers come from elsewhere."""

    scale: float
    fixed: bool = False


@dataclass(eq=False, slots=True)
class Edge:
    """One use of a float tensor. Without a `reader`, it is an output of the graph."""

    tensor: str
    pairs: tuple[Pair, ...]
    reader: "Op | None" = None
    position: int | None = None


@dataclass(eq=False, slots=True)
class Op:
    index: int
    node: Node
    name: str
    type: str
    inputs: list[Edge] = field(default_factory=list)
    activations: list[Edge] = field(default_factory=list)
    """The inputs that carry floats which depend on the model's input."""

    @property
    def output(self) -> str:
        return self.node.outputs[0] if self.node.outputs else ""

    @property
    def operands(self) -> list[Edge]:
        """What a multiply multiplies."""
        return self.inputs[:2]

    @property
    def commutes(self) -> bool:
        interpolates = self.type in ("Resize", "Upsample") and self.node.attributes.get("mode", "nearest") != "nearest"
        return self.type in operators.COMMUTING and not interpolates

    @property
    def moved(self) -> list[Edge]:
        """The inputs whose values a commuting operator hands on."""
        return self.inputs if self.type == "Concat" else self.inputs[:1]


class Net:
    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.ops: list[Op] = []
        self.producer: dict[str, Op] = {}
        self.readers: dict[str, list[Edge]] = defaultdict(list)
        self.constants = {name for name, value in structure.values.items() if value.constant}
        self.quantized_types: set[str] = set()
        self._static = set(self.constants)  # also what is computed from shapes alone
        self._quantized: dict[str, tuple[str, tuple[Pair, ...]]] = {}
        self._dequantized: dict[str, tuple[str, tuple[Pair, ...]]] = {}
        self.looped: list[Op] = []
        """The multiplies inside a Loop or Scan. They are not among `ops`, and keep their placement."""
        for node in structure.nodes:
            if not node.looped:
                self._add(node)
            elif node.op in operators.MULTIPLIES and len(node.inputs) > 1:
                self.looped.append(Op(-1, node, node.name, node.op, [Edge(name, ()) for name in node.inputs if name]))
        self.outputs = [self._edge(name) for name in structure.outputs]
        self.multiplies = [op for op in self.ops if op.type in operators.MULTIPLIES and self._multiplies_data(op)]

    def _multiplies_data(self, op: Op) -> bool:
        return len(op.inputs) > 1 and any(edge in op.activations for edge in op.operands)

    def _edge(self, name: str, reader: Op | None = None, position: int | None = None) -> Edge:
        edge = Edge(*self._dequantized.get(name, (name, ())), reader, position)
        if reader and position is None:  # what a subgraph reads or gives cannot be edited
            edge.pairs = tuple(pair._replace(fixed=True) for pair in edge.pairs)
        self.readers[edge.tensor].append(edge)
        return edge

    def _add(self, node: Node) -> None:
        first = node.inputs[0] if node.inputs else ""
        if node.op in operators.SHAPE_READERS:
            self._static.update(node.outputs)
        elif node.op == QUANTIZE and node.outputs:
            self._quantized[node.outputs[0]] = self._dequantized.get(first, (first, ()))
        elif node.op in ("Cast", "Identity") and first in self._quantized and node.outputs:
            self._quantized[node.outputs[0]] = self._quantized[first]
        elif node.op == DEQUANTIZE and node.outputs:
            source, earlier = self._quantized.get(first, (first, ()))
            fixed = first not in self._quantized and first not in self.constants
            self._dequantized[node.outputs[0]] = source, (*earlier, Pair(node.scale or 0.0, fixed))
            self.quantized_types.add(self.value(first).dtype + (" blocks" if node.attributes.get("block_size") else ""))
        else:
            self._add_op(node)

    def _add_op(self, node: Node) -> None:
        op = Op(len(self.ops), node, node.name, node.op)
        self.ops.append(op)
        op.inputs = [self._edge(name, op, position) for position, name in enumerate(node.inputs) if name]
        used = op.inputs + [self._edge(name, op) for name in node.captures]
        op.activations = [edge for edge in op.inputs if self.is_activation(edge)]
        self.producer.update(dict.fromkeys(node.outputs, op))
        is_opaque = node.op.startswith("Random") or "::" in node.op or node.op in operators.CONTROL_FLOW
        for known in () if is_opaque else (self.constants, self._static):
            if all(edge.tensor in known for edge in used):
                known.update(node.outputs)

    def is_activation(self, edge: Edge) -> bool:
        return edge.tensor not in self._static and bool(edge.pairs or self.value(edge.tensor).dtype in FLOAT_DATA)

    def names_without_floats(self) -> set[str]:
        """Of the nodes that work on shapes or integers alone, also where a size passes through a float."""
        sizes = self._static - self.constants
        readers = {node.name for node in self.structure.nodes if node.op in operators.SHAPE_READERS}
        return readers | {
            op.name
            for op in self.ops
            if not op.activations and (op.output in sizes or self.value(op.output).dtype not in FLOAT_DATA)
        }

    def value(self, tensor: str) -> Value:
        return self.structure.values.get(tensor, _UNKNOWN)

    def shape(self, tensor: str) -> list[int]:
        """Empty where it is not known."""
        return self.value(tensor).shape or []

    def elements(self, tensor: str) -> int:
        """A dynamic dimension counts as one."""
        return prod(max(1, size) for size in self.shape(tensor))

    def crosses(self, edge: Edge) -> bool:
        """Whether a tensor enters or leaves a subgraph here. TensorRT neither fuses nor moves a pair across that."""
        producer = self.producer.get(edge.tensor)
        return bool(producer and edge.reader and producer.node.scope != edge.reader.node.scope)

    def only_reader(self, tensor: str) -> Edge | None:
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and not self.crosses(readers[0]) else None
