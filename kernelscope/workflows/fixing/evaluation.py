"""Making the model of a scheme, and finding how accurate it is. Nothing is measured twice."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import sqrt
from pathlib import Path

from kernelscope.graph import loading
from kernelscope.graph.ir import describing, files
from kernelscope.graph.ir.document import Document
from kernelscope.graph.ir.runtime import CannotRun
from kernelscope.graph.net.index import Net, Op
from kernelscope.graph.net.patterns import Patterns
from kernelscope.graph.passes.floats import Kept
from kernelscope.graph.placement import suitability
from kernelscope.graph.placement.propagation import Propagation
from kernelscope.model.edits import Edit
from kernelscope.quantize import watching
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.metrics.tally import Tally, total
from kernelscope.quantize.scheme import Scheme
from kernelscope.quantize.sensitivity import Sensitivity
from kernelscope.workflows.fixing.task import Task

PROBED_SHARE, FEWEST_PROBED, MOST_PROBED = 25, 2, 8
"""A probe runs on a few of the samples, so that all probes together take a few passes."""
FEWEST_PROBES_A_PASS = 16


def weighted_operations(net: Net) -> dict[Op, int]:
    weighted = (
        op for op in (*net.multiplies, *net.looped) if any(edge.tensor in net.constants for edge in op.operands)
    )
    return {op: suitability.operations(net, op) for op in weighted}


def quantized(document: Document) -> tuple[list[str], float | None]:
    """The multiplies that read two pairs, and their share of the operations of those that have weights."""
    net = Net(describing.structure(document))
    given, sizes = Propagation(net, Patterns(net)), weighted_operations(net)
    ops = [op for op in net.multiplies if all(map(given.is_int8, op.operands))]
    return [op.name for op in ops], sum(sizes.get(op, 0) for op in ops) / sum(sizes.values()) if any(
        sizes.values()
    ) else None


@dataclass
class Candidate:
    """A model in a file of its own, which has the output's name. What is delivered is a copy of that file."""

    file: Path
    edits: list[Edit] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)
    in_fp32: list[Kept] = field(default_factory=list)
    int8_nodes: list[str] = field(default_factory=list)
    int8_share: float | None = None
    tallies: dict[Dataset, Tally] = field(default_factory=dict)


@dataclass
class Evaluation:
    """`tally` is of the samples that decide. The scheme is None for FP16 and for the model as given."""

    name: str
    scheme: Scheme | None
    tally: Tally | None
    excess: float
    int8_share: float | None
    latency_ms: float | None = None

    @property
    def cost(self) -> float:
        return -(self.int8_share or 0) if self.latency_ms is None else self.latency_ms


def front(evaluations: Iterable[Evaluation]) -> list[Evaluation]:
    """Those that no other beats on both counts, the fastest first."""
    kept: list[Evaluation] = []
    for one in sorted(evaluations, key=lambda one: (one.cost, one.excess)):
        if not kept or one.excess < kept[-1].excess:
            kept.append(one)
    return kept


class Candidates:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._staged: dict[Scheme, Candidate] = {}
        self._steered: dict[Scheme, Tally] = {}
        self._sensitivities: dict[object, Sensitivity] = {}
        self._folders = 0
        # On a GPU a pass costs little beside making the model, and more samples steer more steadily.
        self._steering = (task.split.steering,) if task.mode.gpu is None else task.split.deciding

    def steering(self, scheme: Scheme) -> Tally:
        """Quickly, and in FP32: good for comparing two schemes."""
        task = self._task
        if scheme not in self._steered:
            assert task.evaluator is not None
            for dataset in self._steering:
                task.evaluator.recording(dataset)
            run = watching.watch(task.quantizer.unhalved(scheme), task.mode)
            began = time.monotonic()
            self._steered[scheme] = total([task.evaluator.run(run, on, "comparing remedies") for on in self._steering])
            each_s = (time.monotonic() - began) / sum(map(len, self._steering))
            task.clock.reserve_s = max(task.clock.reserve_s, 2 * each_s * sum(map(len, task.split.every)))
        return self._steered[scheme]

    def loss(self, scheme: Scheme) -> float:
        """The metric's own loss rests on the few close decisions, so the error of all outputs steadies it."""
        tally = self.steering(scheme)
        return sqrt(self._task.bound.metric.loss(tally) * tally.squared_error)

    @property
    def _probed(self) -> int:
        return min(MOST_PROBED, max(FEWEST_PROBED, sum(map(len, self._task.split.every)) // PROBED_SHARE))

    @property
    def probes_are_cheap(self) -> bool:
        """Not on a few samples, or where the model's fixed batch holds much of the data."""
        split = self._task.split
        return max(self._probed, split.steering.fixed_rows or 0) * FEWEST_PROBES_A_PASS <= sum(map(len, split.every))

    def sensitivity(self, scheme: Scheme) -> Sensitivity:
        """Schemes with one float model share it."""
        task, key = self._task, scheme.smoothing
        if key not in self._sensitivities:
            assert task.evaluator is not None
            plain, some = task.quantizer.normalized(scheme).base, task.split.steering.part(0, self._probed)
            self._sensitivities[key] = Sensitivity(plain, some, task.evaluator, task.mode, task.scratch)
        return self._sensitivities[key]

    def save(self, document: Document) -> Candidate:
        self._folders += 1
        files.save(document, file := self._task.scratch / f"model-{self._folders}" / self._task.asked.output.name)
        nodes, share = quantized(document)
        return Candidate(file, int8_nodes=nodes, int8_share=share)

    def stage(self, scheme: Scheme) -> Candidate:
        if scheme not in self._staged:
            made = self._task.quantizer.make(scheme)
            staged = self.save(made.document)
            staged.edits, staged.origins, staged.in_fp32 = made.edits, made.origins, made.in_fp32
            self._staged[scheme] = staged
        return self._staged[scheme]

    def tally(self, candidate: Candidate, datasets: Sequence[Dataset]) -> Tally:
        """Of its file, as it is written."""
        task = self._task
        if missing := [dataset for dataset in datasets if dataset not in candidate.tallies]:
            assert task.evaluator is not None
            document = loading.load(candidate.file, task.shapes)
            run = watching.watch(document, task.mode) if task.mode.gpu is not None else watching.watch(document)
            for dataset in missing:
                is_reported = task.split.needs_an_interval(dataset)
                candidate.tallies[dataset] = task.evaluator.run(run, dataset, "checking", with_interval=is_reported)
        return total([candidate.tallies[dataset] for dataset in datasets])

    def original_error(self) -> float | None:
        task = self._task
        if task.evaluator is None or task.is_its_own_reference:
            return None if task.evaluator is None else 0.0
        try:
            return self.tally(Candidate(task.model.path), task.split.every).error
        except CannotRun:  # what TensorRT refuses can be beyond ONNX Runtime too
            return None
