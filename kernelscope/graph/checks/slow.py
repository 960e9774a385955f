"""The slow placements of a graph, grouped by kind and ranked by what is at stake."""

from collections import defaultdict
from collections.abc import Sequence

from kernelscope.graph import wording
from kernelscope.graph.net import operators
from kernelscope.graph.net.index import Net, Op
from kernelscope.graph.net.patterns import Patterns
from kernelscope.graph.placement import planning, reasons, suitability
from kernelscope.graph.placement.planning import PlannedEdit
from kernelscope.model.edits import Edit
from kernelscope.model.lint import Fault, Severity
from kernelscope.support.text import count, size

EXTRA_BYTES_PER_VALUE = 3
"""A tensor that leaves INT8 is written as FP16 and read again: four bytes a value, where one would do."""
OPERATIONS_PER_BYTE = 200
"""Roughly what a GPU with tensor cores computes in the time that it moves a byte. It weighs the two for the ranking."""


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


def can_be_placed(net: Net) -> bool:
    """The placement rules are about INT8. A type that shape inference left open is taken for that."""
    return bool(net.quantized_types) and net.quantized_types <= {"int8", "uint8", "int32", "unknown"}


def placement_faults(net: Net, patterns: Patterns) -> list[Fault]:
    if not can_be_placed(net):
        return []
    plan = planning.plan(net, patterns)
    by_kind: dict[str, list[PlannedEdit]] = defaultdict(list)
    for step in plan.steps:
        by_kind[step.reason.id].append(step)
    faults = [_fault(net, steps, "slow") for steps in by_kind.values()]
    faults.sort(key=lambda fault: -fault.bytes - fault.operations / OPERATIONS_PER_BYTE)
    return faults + ([_fault(net, narrow, "note")] if (narrow := _narrow(net, plan.int8, patterns)) else [])
