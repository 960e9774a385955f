"""Causes that add layers to an engine: reformats, and hand-overs to the DLA."""

from kernelscope.analysis.nodes import main_node
from kernelscope.analysis.reformats import converts, dla_waits, only_copies
from kernelscope.findings import precision, qdq, workload
from kernelscope.findings.advice import by_typing
from kernelscope.findings.case import Case
from kernelscope.graph.wording import some
from kernelscope.model.results import Finding
from kernelscope.support.text import count

INTERIOR_SHARE_ALONE = 0.05
EDGE_SHARE_ALONE = 0.15
"""Without a twin to show what is normal, some reformats are taken for granted, most of all at the engine's edges."""


def reformat_overhead(case: Case) -> Finding | None:
    explained = {
        *qdq.damage(case).parts,
        *dla_waits(case.parts),
        *precision.fallback(case),
        *workload.padded_stems(case),
    }
    reformats = [index for index in case.where(converts) if index not in explained and not case.run.is_inner(index)]
    copies = [index for index in reformats if only_copies(case.parts[index])]
    interior = [index for index in reformats if case.places[index] == "interior" and index not in copies]
    edges = [index for index in reformats if case.places[index] != "interior" and index not in copies]
    if case.twin_ms and case.twin:
        twin = case.twin
        theirs = sum(twin.part_ms[i] for i in case.baseline.where(converts) if not twin.is_inner(i))
        cost = case.time(reformats) - theirs
    else:
        enough = INTERIOR_SHARE_ALONE if case.has_layers else EDGE_SHARE_ALONE
        interior, edges, copies = (
            listed if case.least_share(listed) > share else []
            for listed, share in ((interior, enough), (edges, EDGE_SHARE_ALONE), (copies, EDGE_SHARE_ALONE))
        )
        cost = case.time([*interior, *edges, *copies])
    evidence, fixes = [], []
    if interior:
        what = count(len(interior), "reformat") + " between layers" if case.has_layers else "Reformat kernels"
        evidence.append(f"{what}: {case.own_time(interior)}.")
        near = [
            case.parts[source] for index in case.costliest_first(interior) for source in case.parts[index].producers
        ]
        named = some(main_node(layer) for layer in near if not converts(layer))
        fixes.append("Give neighbouring layers one type and layout" + (f", starting after {named}." if named else "."))
    if copies:
        evidence.append(
            f"{count(len(copies), 'copy', 'copies')} into a Concat or out of a Split, with no change of type or "
            f"layout: {case.own_time(copies)}."
        )
        fixes.append(
            "Such copies go only with the Concat or Split: a convolution for each part of a Split spares some."
        )
    if edges:
        evidence.append(f"Converting the engine's inputs and outputs: {case.own_time(edges)}.")
        fixes.append(
            by_typing(
                case.setup,
                "Hand over narrower data: --inputIOFormats=fp16:chw --outputIOFormats=fp16:chw.",
                "Make the ONNX model's inputs and outputs FP16.",
            )
        )
    if case.twin_ms:
        evidence.append(f"The baseline pays {case.amount(case.time(reformats) - cost)} for reformats.")
    why = {row.layer_index: row.why for row in case.run.analysis.reformats if case.has_layers and not row.in_block}
    return case.finding(
        "reformat-overhead",
        "Reformats take the time",
        cost,
        evidence,
        " ".join(fixes),
        [*interior, *edges, *copies],
        upper_bound=not case.twin_ms,
        note=lambda index: why.get(index, ""),
    )


def dla_fallback(case: Case) -> Finding | None:
    on_dla = case.where(lambda part: part.unit == "dla")
    if not on_dla:
        return _fallback_in_a_trace(case) if case.setup.uses_dla and case.run.analysis.basis == "trace" else None
    waits = dla_waits(case.parts)
    between = [i for i in case.where(lambda part: part.unit != "dla") if i not in waits and on_dla[0] < i < on_dla[-1]]
    unsupported = [
        case.parts[index] for index in between if not converts(case.parts[index]) and case.parts[index].onnx_nodes
    ]
    return case.finding(
        "dla-fallback",
        "Layers fall back from the DLA to the GPU",
        case.time(between),
        [
            f"The model is cut into {count(len(on_dla), 'DLA block')}, with {count(len(between), 'GPU layer')} "
            "between them."
        ],
        "Replace the operations that the DLA cannot run, starting with "
        f"{some(map(main_node, unsupported)) or 'the first'}, "
        "or run the whole model on the GPU.",
        between,
        upper_bound=True,
    )


def _fallback_in_a_trace(case: Case) -> Finding | None:
    on_gpu = case.where(lambda part: not converts(part))
    return case.finding(
        "dla-fallback",
        "Layers fall back from the DLA to the GPU",
        sum(case.run.part_ms) if on_gpu else 0,
        [f"This DLA engine runs {count(len(on_gpu), 'layer')} on the GPU. The hand-overs cost more, unseen."],
        "The build log's list of layers running on the GPU names the operations to replace.",
        on_gpu,
    )


def fallback_in_a_listing(case: Case) -> Finding | None:
    """A build log lists the layers on the DLA and those on the GPU, without times."""
    analysis = case.run.analysis
    blocks = sum(layer.unit == "dla" for layer in analysis.layers)
    on_gpu = [
        layer for layer in analysis.layers if layer.unit != "dla" and layer.role != "other" and not converts(layer)
    ]
    if analysis.basis != "layer-info" or blocks < 2 or not on_gpu:
        return None
    return case.finding(
        "dla-fallback",
        "Layers fall back from the DLA to the GPU",
        None,
        [f"The model is cut into {count(blocks, 'DLA block')}, and the GPU runs {count(len(on_gpu), 'layer')}."],
        f"Replace the operations that the DLA cannot run, starting with {some(map(main_node, on_gpu))}, or run the "
        "whole model on the GPU.",
        always=True,
    )
