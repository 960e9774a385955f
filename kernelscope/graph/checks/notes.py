"""What `lint` says that is no fault: what INT8 can reach in a float model, and what was not checked."""

from kernelscope.graph import wording
from kernelscope.graph.checks import slow
from kernelscope.graph.net.index import Net
from kernelscope.graph.net.patterns import Patterns
from kernelscope.graph.placement import planning, suitability
from kernelscope.model.lint import Fault
from kernelscope.model.vocabulary import display
from kernelscope.support.text import count, percent
from kernelscope.toolchain.versions import Release

QUANTIZE_COMMAND = "`kernelscope fix MODEL -o OUT.onnx --calib DATA.npy`"
_CONTROL_FLOW = ("If", "Loop", "Scan")


def _note(id: str, title: str, evidence: str, fix: str, nodes: list[str]) -> Fault:
    return Fault(id=id, severity="note", title=title, evidence=evidence, fix=fix, advice=fix, onnx_nodes=nodes)


def _reach(net: Net, patterns: Patterns) -> Fault:
    int8 = planning.plan(net, patterns, quantize=True).int8
    suited = [op for op in net.multiplies if op in int8]
    if not suited:
        found = f"None of its {count(len(net.multiplies), 'multiply', 'multiplies')} suits INT8."
        return _note(
            "int8-reach",
            "INT8 has nothing to speed up",
            found if net.multiplies else "It has no convolution or matrix multiply.",
            "Keep FP16.",
            [],
        )
    work, whole = (sum(suitability.operations(net, op) for op in ops) for ops in (suited, net.multiplies))
    evidence = (
        f"{len(suited):,} of its {len(net.multiplies):,} convolutions and matrix multiplies suit INT8, "
        f"with {percent(work / whole)} of the operations."
    )
    rest = [op for op in net.multiplies if op not in int8]
    kinds = {
        "as a patch embedding": [op for op in rest if suitability.is_patch_embedding(net, op)],
        "as attention over more than 512 positions": [op for op in rest if op in patterns.attention_of],
        "as too narrow": [op for op in rest if op.type != "Conv" and op not in patterns.attention_of],
        "as output heads, for their accuracy": [
            op for op in rest if op.type == "Conv" and not suitability.is_patch_embedding(net, op)
        ],
    }
    evidence += "".join(
        f" Better left in float {why}: {wording.some(op.name for op in ops)}." for why, ops in kinds.items() if ops
    )
    note = _note(
        "int8-reach",
        "What INT8 can reach",
        evidence,
        f"To quantize them, run {QUANTIZE_COMMAND}.",
        [op.name for op in suited],
    )
    note.operations = work
    return note


def _of_a_float_model(net: Net, patterns: Patterns, release: Release) -> list[Fault]:
    notes = [_reach(net, patterns)]
    if patterns.attentions:
        why = (
            f"Calibration passes transformers over, and {release} has no calibrator at all."
            if release.always_strongly_typed
            else "Calibration passes transformers over: with --int8 alone, these layers stay in FP16."
        )
        evidence = f"The model has {count(len(patterns.attentions), 'attention block')}. {why}"
        nodes = [attention.scores.name for attention in patterns.attentions]
        notes.append(
            _note("needs-qdq", "A transformer needs Q/DQ nodes for INT8", evidence, f"Run {QUANTIZE_COMMAND}.", nodes)
        )
    return notes


def notes(net: Net, patterns: Patterns, release: Release) -> list[Fault]:
    found = [] if net.quantized_types else _of_a_float_model(net, patterns, release)
    if net.quantized_types and not slow.can_be_placed(net):
        types = ", ".join(sorted(map(display, net.quantized_types)))
        evidence = f"The model is quantized to {types}. The rules for placement were measured for INT8 alone."
        found.append(
            _note(
                "not-checked", "The placement was not checked", evidence, "Measure it with `kernelscope profile`.", []
            )
        )
    if (
        net.quantized_types
        and release.always_strongly_typed
        and {net.value(op.output).dtype for op in net.multiplies} == {"fp32"}
    ):
        evidence = f"{release} takes every type from the model, so whatever is not quantized runs in FP32."
        found.append(
            _note("fp32-floats", "The model's floats are FP32", evidence, "Add --fp16 to `kernelscope fix`.", [])
        )
    if inner := [op.name for op in net.ops if op.type in _CONTROL_FLOW]:
        evidence = (
            f"Pairs inside {wording.some(inner)} were checked for what TensorRT refuses, but not for their placement."
        )
        found.append(
            _note(
                "subgraphs",
                "Subgraphs keep their placement",
                evidence,
                "Measure the model with `kernelscope profile`.",
                inner,
            )
        )
    return found


def crashes_the_calibrator(net: Net) -> str | None:
    """Found on TensorRT 8.6.0 by cutting a BERT down to one node. transformers 5 begins its masks this way."""
    for op in net.ops:
        if op.type == "ConstantOfShape" and net.value(op.output).dtype == "bool":
            is_scalar = net.value(op.output).shape == []
            if is_scalar and any(edge.reader and edge.reader.type == "And" for edge in net.readers[op.output]):
                return (
                    f"On TensorRT 8.6 it does so where an And reads a Boolean scalar from a ConstantOfShape, as from "
                    f"{op.name}. Fold that node into a constant, and calibration starts."
                )
    return None
