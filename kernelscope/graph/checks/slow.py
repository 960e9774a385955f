"""The slow placements of a graph, grouped by kind and ranked by what is at stake."""

from collections import defaultdict
from collections.abc import Sequence

from kernelscope.graph import wording
from kernelscope.graph.net import operators
from kernelscope.graph.net.index import Net, Op
from kernelscope.graph.net.patterns import Patterns
from kernelscope.graph.placement import planning, reasons, suitability
from kernelscope.graph.placement.grids import Precision
from kernelscope.graph.placement.planning import PlannedEdit
from kernelscope.model.edits import Edit
from kernelscope.model.lint import Fault, Severity
from kernelscope.support.text import count, size
from kernelscope.toolchain.versions import NEWEST, Release

EXTRA_BYTES_PER_VALUE = 3
"""A tensor that leaves INT8 is written as FP16 and read again: four bytes a value, where one would do."""
OPERATIONS_PER_BYTE = 200
"""Roughly what a GPU with tensor cores computes in the time that it moves a byte. It weighs the two for the ranking."""
SMALL_SHARE = 0.02
LAUNCHES_PER_MULTIPLY = 2
"""A multiply takes at least as long as two of the smallest kernels."""
_OF_ANY_COST = frozenset(
    reason.id
    for reason in (
        reasons.INSIDE_PATTERN, reasons.INSIDE_ATTENTION, reasons.FLOAT_ATTENTION, reasons.LONG_ATTENTION,
        reasons.HEAD_SIZE, reasons.GPU_ATTENTION, reasons.PATCH_EMBEDDING,
    )
)  # fmt: skip
"""These change how TensorRT compiles a whole block, so the tensors at hand do not bound their cost."""


def _fault(net: Net, steps: Sequence[PlannedEdit], severity: Severity) -> Fault:
    reason, edits = steps[0].reason, [step.edit for step in steps]
    sites = {step.site for step in steps if step.site}
    moved = EXTRA_BYTES_PER_VALUE * sum(map(net.elements, {edit.tensor for edit in edits if edit.tensor}))
    nodes = list(dict.fromkeys(edit.node for edit in edits if edit.node))
    work = sum(suitability.operations(net, op) for op in sites if op.type in operators.MULTIPLIES)
    places = count(len(sites) or len(edits), "place")
    return Fault(
        id=reason.id,
        severity=severity,
        title=reason.title,
        evidence=f"{reason.effect} Found in {places}, with about {size(moved)} of memory traffic at stake.",
        fix=wording.advice(edits),
        onnx_nodes=nodes,
        edits=edits,
        bytes=moved,
        operations=work,
    )


def _narrow(net: Net, int8: set[Op], patterns: Patterns) -> list[PlannedEdit]:
    why = reasons.NARROW.why
    return [
        PlannedEdit(
            Edit(action="remove-pair", node=op.name, input=edge.position, tensor=edge.tensor, why=why),
            reasons.NARROW,
            op,
        )
        for op in net.multiplies
        if op in int8 and op not in patterns.attention_of and suitability.is_narrow(net, op)
        for edge in op.operands
        if edge.pairs
    ]


def precision_of(net: Net) -> Precision | None:
    """That of the model's pairs, if the rules of placement hold for it. A type that is not known is taken for INT8."""
    types = net.quantized_types - {"int32", "unknown"}
    if types == {"fp8"}:
        return "fp8"
    return "int8" if net.quantized_types and types <= {"int8", "uint8"} else None


def can_be_placed(net: Net) -> bool:
    return precision_of(net) is not None


def _stake(fault: Fault) -> float:
    return fault.bytes + fault.operations / OPERATIONS_PER_BYTE


def _excuse_the_small(net: Net, faults: Sequence[Fault]) -> None:
    """Makes notes of the least faults, while together they can cost only a percent or two."""
    weighted = [op for op in net.multiplies if op.operands[1].tensor in net.constants]
    if not weighted or not all(suitability.has_known_size(net, op) for op in weighted):
        return
    moved = sum(net.elements(op.operands[0].tensor) + net.elements(op.output) for op in net.multiplies)
    whole = moved + sum(suitability.operations(net, op) for op in net.multiplies) / OPERATIONS_PER_BYTE
    spent = 0.0
    for fault in sorted((fault for fault in faults if fault.id not in _OF_ANY_COST), key=_stake):
        # In a small engine, a further kernel costs its launch, however little it moves.
        launches = len({edit.tensor for edit in fault.edits}) / (LAUNCHES_PER_MULTIPLY * len(net.multiplies))
        stake = _stake(fault) if fault.id in (reasons.HALF_QUANTIZED.id, reasons.NO_KERNEL.id) else fault.bytes
        spent += max(stake / whole, launches)
        if spent <= SMALL_SHARE:
            fault.severity = "note"
            fault.evidence += f" That is estimated at under {SMALL_SHARE:.0%} of the model's time."


def placement_faults(net: Net, patterns: Patterns, release: Release = NEWEST) -> list[Fault]:
    if (precision := precision_of(net)) is None:
        return []
    plan = planning.plan(net, patterns, release=release, precision=precision)
    by_kind: dict[str, list[PlannedEdit]] = defaultdict(list)
    for step in plan.steps:
        by_kind[step.reason.id].append(step)
    faults = sorted((_fault(net, steps, "slow") for steps in by_kind.values()), key=lambda fault: -_stake(fault))
    _excuse_the_small(net, faults)
    faults += [_fault(net, narrow, "note")] if (narrow := _narrow(net, plan.quantized, patterns)) else []
    for fault in faults if precision == "fp8" else ():
        fault.title, fault.evidence, fault.fix = (
            text.replace("INT8", "FP8") for text in (fault.title, fault.evidence, fault.fix)
        )
        fault.evidence += " This follows the rules for INT8; no FP8 engine was measured."
    return faults
