"""A float model that is run again and again, with a few pairs put in.

It is cut into stages, whose borders are kept. So a probe reruns only what it changed, and what follows.
"""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import NodeProto, helper, numpy_helper

from kernelscope.graph.ir import runtime
from kernelscope.graph.ir.document import Array, Document
from kernelscope.graph.ir.runtime import Mode, Session
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.quantize import watching
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.places import Place

MOST_STAGES = 12
MOST_KEPT_BYTES = 1 << 30
"""Past this, the borders of further batches are not kept, and those batches run from the start."""


def _reads(node: NodeProto) -> set[str]:
    """With what its subgraphs read."""
    graphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    inner = {name for graph in graphs for step in graph.node for name in _reads(step)}
    return {*node.input, *inner, *(value.name for graph in graphs for value in graph.output)} - {""}


class Probes:
    def __init__(self, document: Document, dataset: Dataset, mode: Mode, scratch: Path) -> None:
        self._folder, self._path, self._mode = Path(tempfile.mkdtemp(dir=scratch)), document.path, mode
        document = document.copy()
        outputs = [value.name or "" for value in document.graph.outputs]
        wanted = watching.compared(document)
        self._labels = {label: value.name or "" for label, value in wanted.items()}
        self._outputs = dict(enumerate(outputs))
        document.graph.outputs.clear()
        document.graph.outputs.extend(dict.fromkeys(wanted.values()))
        document.prune()
        ir.save(document.model, self._folder / "whole.onnx", external_data="weights", size_threshold_bytes=4096)
        self._model = onnx.load(self._folder / "whole.onnx", load_external_data=False)
        self._types = {name: int(fact.dtype) for name, fact in document.facts.items() if fact.shape is not None}
        self._types |= {value.name: value.type.tensor_type.elem_type for value in self._model.graph.input}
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
        varying, nodes, self._makers = set(inputs), list[NodeProto](), dict[str, NodeProto]()
        for node in self._model.graph.node:
            if varying & _reads(node) or set(node.output) & set(self._labels.values()):
                varying.update(node.output)
                nodes.append(node)
            else:
                self._makers |= dict.fromkeys(node.output, node)
        last_read = {name: at for at, node in enumerate(nodes) for name in _reads(node) & varying}
        crossing, live = [], set[str]()
        for at, node in enumerate(nodes):
            crossing.append(len(live) if all(self._types.get(name) for name in live) else np.inf)
            live = {name for name in (*live, *node.output) if last_read.get(name, -1) > at}
        multiplies = [at for at, node in enumerate(nodes) if node.op_type in ("Conv", "MatMul", "Gemm")]
        marks = multiplies[:: max(4, -(-len(multiplies) // MOST_STAGES))]
        cuts = [min(range(one + 1, other + 1), key=lambda at: (crossing[at], -at)) for one, other in pairwise(marks)]
        borders = [0, *(at for at in cuts if np.isfinite(crossing[at])), len(nodes)]
        self._stages = [nodes[start:end] for start, end in pairwise(borders)]
        last_read |= dict.fromkeys(self._labels.values(), len(nodes))
        self._handed_on = [
            [name for node in nodes[start:end] for name in node.output if last_read.get(name, -1) >= end]
            for start, end in pairwise(borders)
        ]
        self._stage_of = {node.name: number for number, stage in enumerate(self._stages) for node in stage}
        self._varying = varying

    def _with_pairs(self, number: int, places: Sequence[Place]) -> tuple[list[NodeProto], list[onnx.TensorProto]]:
        at_reader = {reader: place for place in places for reader in place.readers}
        nodes, constants = list[NodeProto](), list[onnx.TensorProto]()

        def pair(place: Place, source: str, target: str) -> None:
            names = [f"{target}/{part}" for part in ("scale", "zero", "integers")]
            constants.extend(map(numpy_helper.from_array, (place.scale, place.zero), names))
            nodes.append(helper.make_node(QUANTIZE, [source, *names[:2]], names[2:], **place.attributes))  # type: ignore[arg-type]
            nodes.append(helper.make_node(DEQUANTIZE, [names[2], *names[:2]], [target], **place.attributes))  # type: ignore[arg-type]

        at_output = {self._outputs[at]: place for (reader, at), place in at_reader.items() if not reader}
        for original in self._stages[number]:
            (node := NodeProto()).CopyFrom(original)
            for position, name in enumerate(original.input):
                if node.name and (place := at_reader.get((node.name, position))):
                    node.input[position] = f"{name}/probe{len(nodes)}"
                    pair(place, name, node.input[position])
            nodes.append(node)
            for position, name in enumerate(original.output):
                if name in at_output:
                    node.output[position] = f"{name}/probe"
                    pair(at_output[name], node.output[position], name)
        return nodes, constants

    def _session(self, number: int, places: Sequence[Place]) -> Session | None:
        if not self._handed_on[number]:
            return None
        nodes, constants = self._with_pairs(number, places)
        read = {name for node in nodes for name in _reads(node)}
        waiting, makers = list(read), set[str]()
        for name in waiting:
            if name in self._makers and (maker := self._makers[name]).output[0] not in makers:
                makers.add(maker.output[0])
                waiting += _reads(maker)
        whole, needed = self._model.graph, set(waiting)
        inputs = sorted((read & self._varying) - {name for node in nodes for name in node.output})
        graph = helper.make_graph(
            [*(node for node in whole.node if node.output[0] in makers), *nodes],
            "stage",
            [helper.make_tensor_value_info(name, self._types[name], None) for name in inputs],
            [onnx.ValueInfoProto(name=name) for name in self._handed_on[number]],
            [*(tensor for tensor in whole.initializer if tensor.name in needed), *constants],
        )
        model = helper.make_model(
            graph,
            opset_imports=self._model.opset_import,
            ir_version=max(4, self._model.ir_version),
            functions=self._model.functions,
        )
        (file := self._folder / "stage.onnx").write_bytes(model.SerializeToString())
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
        changed |= {number for number, names in enumerate(self._handed_on) if ends.intersection(names)}
        sessions = [self._session(at, places) if at in changed else one for at, one in enumerate(self._sessions)]
        first = min((number for number in changed if number is not None), default=len(sessions))
        for values, is_kept in self._batches:
            yield self._labelled(self._run(values, sessions[first * is_kept :]))
