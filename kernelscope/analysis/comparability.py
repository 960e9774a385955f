"""What, besides precision, differs between two runs."""

from collections.abc import Iterable

from kernelscope.model.results import Analysis, Mismatch, Setup, TimeBasis

_DECISIVE = frozenset({"gpu", "shape", "model", "streams"})
CLOCK_TOLERANCE = 0.05
"""A boosting GPU drifts by less than this between two runs."""


def decisive(found: Iterable[Mismatch]) -> list[Mismatch]:
    """With one of these, no difference in time can be laid on precision."""
    return [mismatch for mismatch in found if mismatch.kind in _DECISIVE and mismatch.proven]


def shape_text(shape: list[int]) -> str:
    return "x".join("?" if size < 0 else str(size) for size in shape) or "a scalar"


def same_shape(one: list[int], other: list[int]) -> bool:
    """TensorRT pads shapes with ones, and before version 8 leaves the batch out."""
    if len(one) != len(other):
        one, other = ([size for size in shape if size != 1] for shape in (one, other))
    return one == other


def _differing_shapes(one: Setup, other: Setup) -> tuple[str, str] | None:
    if one.implicit_batch and other.implicit_batch and one.implicit_batch != other.implicit_batch:
        return f"batch {one.implicit_batch}", f"batch {other.implicit_batch}"
    mine, theirs = one.shapes or {}, other.shapes or {}
    pairs = [(shape, theirs[name]) for name, shape in mine.items() if name in theirs]
    renamed = [[shape for name, shape in a.items() if name not in b] for a, b in ((mine, theirs), (theirs, mine))]
    if len(mine) == len(theirs):
        pairs += zip(*map(sorted, renamed), strict=True)
    return next(((shape_text(a), shape_text(b)) for a, b in pairs if not same_shape(a, b)), None)


def mismatches(baseline: Analysis, candidate: Analysis, basis: TimeBasis) -> list[Mismatch]:
    one, other = baseline.setup, candidate.setup
    found = []

    def differ(first: object, second: object) -> bool:
        return first is not None and second is not None and first != second

    # Tools spell one GPU with and without its maker's name.
    names = [setup.device.name and setup.device.name.removeprefix("NVIDIA ") for setup in (one, other)]
    if differ(*names) or differ(one.device.compute_capability, other.device.compute_capability):
        gpus = [setup.device.name or "another GPU" for setup in (one, other)]
        found.append(Mismatch(kind="gpu", text=f"The runs used different GPUs: {gpus[0]} and {gpus[1]}."))
    if shapes := _differing_shapes(one, other):
        found.append(Mismatch(kind="shape", text=f"The input shapes differ: {shapes[0]} and {shapes[1]}."))
    if differ(*(setup.tensorrt and setup.tensorrt.split(".")[:3] for setup in (one, other))):
        found.append(Mismatch(kind="version", text=f"TensorRT's versions differ: {one.tensorrt} and {other.tensorrt}."))
    if differ(one.cuda_graph, other.cuda_graph):
        side = "baseline" if one.cuda_graph else "candidate"
        found.append(Mismatch(kind="graphs", text=f"Only one run, the {side}, used a CUDA graph."))
    if differ(one.streams, other.streams):
        found.append(Mismatch(kind="streams", text=f"The runs used {one.streams} and {other.streams} streams."))
    if differ(one.transfers, other.transfers):
        found.append(Mismatch(kind="transfers", text="Only one run copied its inputs and outputs."))
    sampled = [run.timing.clocks.median_mhz for run in (baseline, candidate) if run.timing and run.timing.clocks]
    speeds = sampled if len(sampled) == 2 else [round(1000 * (s.device.clock_ghz or 0)) for s in (one, other)]
    if min(speeds) and max(speeds) / min(speeds) > 1 + CLOCK_TOLERANCE and not any(m.kind == "gpu" for m in found):
        found.append(Mismatch(kind="clock", text=f"The GPU's clock differs: {speeds[0]} and {speeds[1]} MHz."))
    if basis == "none":
        found.append(Mismatch(kind="clock", text="The runs were not timed in a common way. Capture both alike."))
    return found
