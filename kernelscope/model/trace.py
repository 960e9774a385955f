"""What the readers produce: the evidence about one engine, whatever format it came in."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kernelscope.model.events import Events, OpKind
from kernelscope.model.results import Clocks, Deviation, LayerInfo, Message, Served, Setup, Source, Timing
from kernelscope.model.structure import Structure
from kernelscope.model.variant import Variant
from kernelscope.model.vocabulary import Precision


class KernelSum(NamedTuple):
    name: str
    calls: int
    time_ns: int
    range: str | None = None


class LayerTime(NamedTuple):
    name: str
    mean_ms: float


@dataclass
class Samples:
    """Per-inference times taken without a profiler."""

    compute_ms: list[float]
    enqueue_ms: list[float] = field(default_factory=list)
    to_device_ms: list[float] = field(default_factory=list)
    to_host_ms: list[float] = field(default_factory=list)
    clocks: Clocks | None = None


@dataclass
class Counters:
    """For each launch of each kernel, the type of most of its tensor core operations. None where it had none."""

    launches: dict[str, list[Precision | None]] = field(default_factory=dict)
    counted: set[Precision] = field(default_factory=set)


@dataclass
class Trace:
    """Any part may be absent. `missing_*` is the time of rows that were cut from a table."""

    name: str = ""
    sources: list[Source] = field(default_factory=list)
    setup: Setup = field(default_factory=Setup)
    events: Events | None = None
    kernel_sums: list[KernelSum] | None = None
    missing_kernel_ns: int = 0
    layer_sets: list[list[LayerInfo]] = field(default_factory=list)
    """Descriptions of an engine's layers, in running order. The analysis picks the one that fits best."""
    payloads: dict[str, LayerInfo] = field(default_factory=dict)
    """Layers as NVTX ranges describe them, by the range's payload."""
    dla_layers: list[str] = field(default_factory=list)
    layer_times: list[LayerTime] = field(default_factory=list)
    missing_layer_ms: float = 0.0
    missing_is_estimated: bool = False
    counters: Counters | None = None
    host_latency_ms: float | None = None
    saves_engine: str | None = None
    loads_engine: str | None = None
    profiled_inferences: int | None = None
    samples: Samples | None = None
    timing: Timing | None = None
    deviations: list[Deviation] = field(default_factory=list)
    baselines: list[str] = field(default_factory=list)
    """The engines of the same run folder that this one was built to be compared with."""
    variant: Variant | None = None
    structure: Structure | None = None
    messages: list[Message] = field(default_factory=list)
    scales: dict[str, float] = field(default_factory=dict)
    """A calibration cache's, by tensor."""
    served: Served | None = None
    no_kernels_reason: str | None = None
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def operator_types(self) -> dict[str, str]:
        """Each ONNX node's type, by its name."""
        return {node.name: node.op for node in self.structure.nodes} if self.structure else {}


def _kernel_totals(trace: Trace) -> tuple[int, int] | None:
    if trace.events:
        launches = time_ns = 0
        for ops in trace.events.ops.windows(1 << 20):
            kernels = ops["kind"] == OpKind.KERNEL
            launches, time_ns = launches + int(kernels.sum()), time_ns + int((ops["end"] - ops["start"])[kernels].sum())
        return launches, time_ns
    if trace.kernel_sums is not None:
        return sum(row.calls for row in trace.kernel_sums), sum(row.time_ns for row in trace.kernel_sums)
    return None


def same_kernels(one: Trace, other: Trace) -> bool:
    mine, theirs = _kernel_totals(one), _kernel_totals(other)
    return bool(mine and theirs and mine[0] == theirs[0] and abs(mine[1] - theirs[1]) <= mine[1] * 1e-4)
