"""Giving each millisecond of a difference one owner."""

from collections import defaultdict

from kernelscope.analysis.alignment import UNMATCHED
from kernelscope.analysis.clock import Clocked
from kernelscope.analysis.reformats import converts
from kernelscope.findings import precision, qdq, transformers, workload
from kernelscope.findings.case import Case, is_newly_sparse, is_quantized
from kernelscope.model.results import Cause
from kernelscope.model.vocabulary import MULTIPLY_ROLES, UNKNOWN

TITLES = {
    "int8-math": "layers that run faster in {}",
    "qdq-breaks-fusion": "layers that Q/DQ nodes kept apart",
    "reformat-overhead": "reformats",
    "fp32-fallback": "layers that fell back to FP32",
    "no-fast-int8": "INT8 layers on a GPU without fast INT8",
    "unfused-attention": "attention taken apart",
    "shape-unfriendly": "shapes that do not suit {}",
    "tensor-cores-unused": "{} without tensor cores",
    "small-workload": "layers too small to gain",
    "slower-int8-kernels": "other layers that run slower in {}",
    "unfused-activation": "GELUs that left their GEMMs",
    "fused-attention": "attention that only the candidate fuses",
    "sparse-math": "sparse GEMMs and convolutions",
    "inside-blocks": "norms, activations and copies in compiled blocks",
    "profiler-overhead": "what the profiler adds to each layer",
    "precision-change": "layers that changed to another precision",
    "same-precision": "layers in the same precision in both",
    "unknown-precision": "matched layers of unknown precision",
    "dropped-layers": "layers that only the baseline runs",
    "idle-gaps": "gaps between kernels",
    "overlap": "kernels that run side by side",
    "device-copies": "copies and fills on the GPU",
    "unexplained": "not explained",
}


def _owners_of_losses(case: Case) -> dict[int, str]:
    """The first cause to claim a layer owns what that layer lost."""
    int8 = case.where(lambda part: part.precision == "int8" and not converts(part))
    claims = {
        "no-fast-int8": int8 if precision.lacks_fast_int8(case) else [],
        "unfused-attention": transformers.loose_attention(case) if not case.baseline.loose_attention else [],
        "unfused-activation": transformers.loose_gelus(case),
        qdq.ID: qdq.damage(case).parts,
        "fp32-fallback": precision.fallback(case),
        "shape-unfriendly": [*workload.padded_stems(case), *workload.awkward_shapes(case)],
        "tensor-cores-unused": precision.off_tensor_cores(case),
        "small-workload": workload.too_small(case),
    }
    return {index: owner for owner, indices in reversed(claims.items()) for index in indices}


def _has_new_weights(case: Case, index: int) -> bool:
    return case.parts[index].weight_type not in {None, *(twin.weight_type for twin in case.twin_parts[index])}


def _plain_owner(case: Case, index: int, delta_ms: float) -> str:
    part = case.parts[index]
    if converts(part):
        return "reformat-overhead"
    if is_newly_sparse(case, index):
        return "sparse-math"
    if part.role == "attention" and any(twin.role == "softmax" for twin in case.twin_parts[index]):
        return "fused-attention"
    if case.run.is_inner(index) and part.role not in MULTIPLY_ROLES:
        return "inside-blocks"
    before = {twin.precision for twin in case.twin_parts[index] if not converts(twin)}
    if part.precision != UNKNOWN and before == {part.precision} and not _has_new_weights(case, index):
        return "same-precision"
    if is_quantized(part):
        return "int8-math" if delta_ms < 0 else "slower-int8-kernels"
    if UNKNOWN in (part.precision, *before):
        return "unknown-precision"
    return "same-precision" if part.precision in before else "precision-change"


def causes(case: Case, twin: Clocked) -> list[Cause]:
    run = case.run
    deltas: dict[str, float] = defaultdict(float)
    if run.parts and twin.parts:
        owners = _owners_of_losses(case)
        for index, twin_ms in case.twin_ms.items():
            delta = run.part_ms[index] - twin_ms
            deltas[owners[index] if delta > 0 and index in owners else _plain_owner(case, index, delta)] += delta
        deltas["reformat-overhead"] -= case.spared_conversions_ms
        for block in case.blocks:
            for index in block.sides[0] if block.matched_by != UNMATCHED and not block.sides[1] else ():
                dropped = "inside-blocks" if twin.is_inner(index) else "dropped-layers"
                deltas["reformat-overhead" if converts(twin.parts[index]) else dropped] -= twin.part_ms[index]
        deltas["profiler-overhead"] = run.profiler_ms - twin.profiler_ms
        if run.analysis.activity and twin.analysis.activity:
            deltas["idle-gaps"] = run.idle_ms - twin.idle_ms
            deltas["overlap"] = twin.overlap_ms - run.overlap_ms
            deltas["device-copies"] = run.device_copy_ms - twin.device_copy_ms
    owned = sorted(
        ((owner, delta) for owner, delta in deltas.items() if abs(delta) > 1e-9), key=lambda entry: -entry[1]
    )
    rest = run.total_ms - twin.total_ms - sum(delta for _, delta in owned)
    return [
        Cause(id=owner, title=TITLES[owner].format(case.word), delta_ms=delta) for owner, delta in owned
    ] + unexplained(rest)


def unexplained(delta_ms: float) -> list[Cause]:
    return [Cause(id="unexplained", title=TITLES["unexplained"], delta_ms=round(delta_ms, 12) + 0.0)]
