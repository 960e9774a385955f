"""A float model that is run again and again, with a few pairs put in.

It is cut into stages, whose borders are kept. So a probe reruns only what it changed, and what follows.
"""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import runtime
from kernelscope.graph.ir.document import Array, Document, subgraphs
from kernelscope.graph.ir.runtime import Mode, Session
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.quantize import watching
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.places import Place

MOST_STAGES = 12
MOST_KEPT_BYTES = 1 << 30
"""Past this, the borders of further batches are not kept, and those batches run from the start."""


def _reads(node: ir.Node) -> set[ir.Value]:
    """With what its subgraphs read."""
    inner = [value for graph in subgraphs(node) for step in graph for value in _reads(step)]
    results = [value for graph in subgraphs(node) for value in graph.outputs]
    return {value for value in (*node.inputs, *inner, *results) if value}


def _paired(graph: ir.Graph, place: Place, source: ir.Value, name: str) -> ir.Value:
    """The graph is sorted afterwards."""
    factors = [ir.val(f"{name}/{at}", const_value=ir.tensor(one)) for at, one in enumerate((place.scale, place.zero))]
    for factor in factors:
        graph.register_initializer(factor)
    for op_type in (QUANTIZE, DEQUANTIZE):
        graph.append(node := ir.node(op_type, [source, *factors], place.attributes))
        source = node.outputs[0]
        source.name = f"{name}/{op_type}"
    return source


class Probes:
    def __init__(self, document: Document, dataset: Dataset, mode: Mode, scratch: Path) -> None:
        self._folder, self._path, self._mode = Path(tempfile.mkdtemp(dir=scratch)), document.path, mode
        document = document.copy()
        self._outputs = [value.name or "" for value in document.graph.outputs]
        wanted = watching.compared(document)
        self._labels = {label: value.name or "" for label, value in wanted.items()}
        document.graph.outputs.clear()
        document.graph.outputs.extend(dict.fromkeys(wanted.values()))
        document.prune()
        ir.save(document.model, self._folder / "whole.onnx", external_data="weights", size_threshold_bytes=4096)
        self._model = ir.load(self._folder / "whole.onnx")  # every stage then names the one file of weights
        for value in (value for node in self._model.graph for value in node.outputs):
            fact = document.facts.get(value.name or "")
            value.type = ir.TensorType(fact.dtype) if fact and fact.dtype and fact.shape is not None else None
            value.shape = None
        self._cut({value.name or "" for value in document.inputs})
        self._sessions = [self._session(number, ()) for number in range(len(self._stages))]
        self._batches: list[tuple[dict[str, Array], bool]] = []
        self.baseline: list[dict[str, Array]] = []
        kept = 0
        for batch in dataset.batches():
            values = self._run(batch.feed, self._sessions)
            kept += sum(getattr(one, "nbytes", 0) for one in values.values())
            self._batches.append((values, True) if kept <= MOST_KEPT_BYTES else (batch.feed, False))
            self.baseline.append(self._labelled(values))

    def _cut(self, inputs: set[str]) -> None:
        """At even numbers of multiplies, and there where the fewest tensors cross."""
        graph, nodes = self._model.graph, list[ir.Node]()
        varying = {value for value in graph.inputs if value.name in inputs}
        for node in graph:
            if varying & _reads(node) or any(value.is_graph_output() for value in node.outputs):
                varying.update(node.outputs)
                nodes.append(node)
        last_read = {value: at for at, node in enumerate(nodes) for value in _reads(node) & varying}
        crossing, live = [], set[ir.Value]()
        for at, node in enumerate(nodes):
            crossing.append(len(live) if all(value.type for value in live) else np.inf)
            live = {value for value in (*live, *node.outputs) if last_read.get(value, -1) > at}
        multiplies = [at for at, node in enumerate(nodes) if node.op_type in ("Conv", "MatMul", "Gemm")]
        marks = multiplies[:: max(4, -(-len(multiplies) // MOST_STAGES))]
        cuts = [min(range(one + 1, other + 1), key=lambda at: (crossing[at], -at)) for one, other in pairwise(marks)]
        borders = [0, *(at for at in cuts if np.isfinite(crossing[at])), len(nodes)]
        last_read |= dict.fromkeys(graph.outputs, len(nodes))
        self._stages: list[tuple[list[ir.Value], list[ir.Value]]] = []
        self._stage_of: dict[str | None, int] = {}
        for number, (start, end) in enumerate(pairwise(borders)):
            made = [value for node in nodes[start:end] for value in node.outputs]
            read = {value for node in nodes[start:end] for value in _reads(node)} & varying
            handed_on = [value for value in made if last_read.get(value, -1) >= end]
            self._stages.append((sorted(read - set(made), key=lambda value: value.name or ""), handed_on))
            self._stage_of |= dict.fromkeys((node.name for node in nodes[start:end]), number)

    def _session(self, number: int, places: Sequence[Place]) -> Session | None:
        if not self._stages[number][1]:
            return None
        graph = ir.convenience.extract(self._model.graph, *self._stages[number])
        nodes, results = {node.name: node for node in graph}, [value.name for value in graph.outputs]
        readers = ((place, *reader) for place in places for reader in place.readers)
        for count, (place, reader, position) in enumerate(readers):
            if reader in nodes and (source := nodes[reader].inputs[position]):
                nodes[reader].replace_input_with(position, _paired(graph, place, source, f"probe{count}"))
            elif not reader and (name := self._outputs[position]) in results:
                (source := graph.outputs[results.index(name)]).name = f"probe{count}"
                graph.outputs[results.index(name)] = result = _paired(graph, place, source, f"probe{count}")
                result.name = name
        graph.sort()
        functions = list(self._model.functions.values())
        model = ir.Model(graph, ir_version=max(4, self._model.ir_version), functions=functions)
        ir.save(model, file := self._folder / "stage.onnx")
        return Session(file, self._path, self._mode)

    @staticmethod
    def _run(known: runtime.Feed, sessions: Sequence[Session | None]) -> dict[str, Array]:
        values = dict(known)
        for session in filter(None, sessions):
            values |= session.run(values)
        return values

    def _labelled(self, values: dict[str, Array]) -> dict[str, Array]:
        return watching.numbers({label: values[name] for label, name in self._labels.items()})

    def outputs(self, places: Sequence[Place]) -> Iterator[dict[str, Array]]:
        """Of each batch, with these pairs alone."""
        changed = {self._stage_of.get(node) for place in places for node, _ in place.readers}
        ends = {self._outputs[at] for place in places for node, at in place.readers if not node}
        handed_on = [[value.name for value in results] for _, results in self._stages]
        changed |= {number for number, names in enumerate(handed_on) if ends.intersection(names)}
        sessions = [self._session(at, places) if at in changed else one for at, one in enumerate(self._sessions)]
        first = min((number for number in changed if number is not None), default=len(sessions))
        for values, is_kept in self._batches:
            yield self._labelled(self._run(values, sessions[first * is_kept :]))
