"""Causes in transformers: attention that is not one kernel, and activations that left their GEMMs."""

from kernelscope.findings import attention_cures, precision
from kernelscope.findings.case import Case
from kernelscope.graph import wording
from kernelscope.model import commands
from kernelscope.model.edits import Edit
from kernelscope.model.results import Finding, Layer
from kernelscope.model.vocabulary import UNKNOWN, display
from kernelscope.support.text import count, percent
from kernelscope.toolchain import naming

NOTABLE_ATTENTION = 0.05
"""Of the engine's time. The attention of a convolutional detector stays below it."""
NODES_OF_ONE_ATTENTION = 3


def _is_fused(part: Layer) -> bool:
    return part.role == "attention"


def loose_attention(case: Case) -> list[int]:
    """A kernel table has no order. There only a twin with fused attention shows what a softmax is for."""
    if case.has_layers or case.run.analysis.timeline:
        return case.loose_attention
    lost = case.twin and case.twin.time_in(_is_fused) and not case.run.time_in(_is_fused)
    return case.where(lambda part: part.role == "softmax") if lost else []


def _nodes_in_the_model(case: Case, edits: list[Edit]) -> list[str]:
    """A compiled block's kernels name no nodes. Where some attention is fused, the model does not say which."""
    edited = list(dict.fromkeys(edit.node for edit in edits if edit.node and edit.action == "add-pair"))
    return edited or ([] if case.run.time_in(_is_fused) else case.run.analysis.attention_nodes or [])


def unfused_attention(case: Case) -> Finding | None:
    loose, twin = loose_attention(case), case.twin
    gemms = [index for index in loose if case.parts[index].role == "gemm"]
    softmaxes = [index for index in loose if case.parts[index].role == "softmax"]
    fused_ms = twin.time_in(_is_fused) - case.run.time_in(_is_fused) if twin else 0
    if not loose or not (fused_ms > 0 or (case.is_tensorrt and set(gemms).isdisjoint(precision.in_fp32(case)))):
        return None
    is_notable = case.own_ms(loose) > NOTABLE_ATTENTION * sum(cost.time_ms for cost in case.run.analysis.costs)
    share = percent(case.own_share(softmaxes))
    types = " and ".join(sorted({display(case.parts[index].precision) for index in gemms} - {UNKNOWN}))
    evidence = [
        f"It runs as a GEMM, a softmax and a GEMM{types and ' in '}{types}, which take "
        f"{case.own_time(loose)}. The softmax alone is {share} of the time."
        if gemms
        else f"The softmax alone takes {case.own_time(loose)}."
    ]
    evidence += ["The baseline runs attention as one kernel."] if fused_ms > 0 else []
    # Fused, it took about as long as one of the two GEMMs.
    cost = case.time(loose) - (fused_ms if fused_ms > 0 and gemms else case.time(gemms) / 2)
    advice, edits = attention_cures.cure(case, loose)
    is_nameless = case.is_tensorrt and not any(case.parts[index].onnx_nodes for index in loose)
    nodes = _nodes_in_the_model(case, edits) if is_nameless else []
    if nodes and not any(edit.node in nodes for edit in edits):
        evidence.append(f"Its nodes are {wording.some(nodes, NODES_OF_ONE_ATTENTION)}.")
    elif is_nameless and case.run.analysis.attention_nodes is None:
        advice += f" To have the nodes named, add `{commands.options(model=commands.MODEL)}`."
    found = case.finding(
        "unfused-attention",
        "Attention is not fused",
        max(0.0, cost),
        evidence,
        advice,
        loose,
        upper_bound=fused_ms <= 0,
        always=fused_ms <= 0 and is_notable,
        edits=edits,
    )
    if found and nodes:
        found.onnx_nodes = nodes
    return found


def loose_gelus(case: Case) -> list[int]:
    """The GELUs that are kernels of their own, where the twin's GEMMs absorb theirs."""

    def is_gelu(part: Layer) -> bool:
        return part.role == "pointwise" and naming.is_gelu(part.name)

    return case.where(is_gelu) if case.twin and not case.twin.time_in(is_gelu) else []


def unfused_activation(case: Case) -> Finding | None:
    gelus = loose_gelus(case)
    return case.finding(
        "unfused-activation",
        "GELU has left the GEMMs",
        case.time(gelus),
        [
            f"The baseline applies GELU inside its GEMMs. Here that takes {count(len(gelus), 'step')} of its own "
            f"({case.own_time(gelus)}), and the GEMMs do that much less."
        ],
        "Leave no Q/DQ pair between a GEMM and its GELU, or inside the GELU. If there is none, this TensorRT has no "
        "such kernel for the type: try those GEMMs in FP16.",
        gelus,
    )
