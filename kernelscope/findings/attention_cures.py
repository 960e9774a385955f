"""How to get attention fused. That depends on its precision, its shapes, the GPU and the TensorRT release."""

from typing import NamedTuple

from kernelscope.analysis.nodes import nodes_of_type
from kernelscope.analysis.releases import release_of_run
from kernelscope.findings import qdq_edits
from kernelscope.findings.advice import QUANTIZER, fp16_advice, keeps_blocks_in_fp32
from kernelscope.findings.case import Case, is_quantized
from kernelscope.graph.placement import reasons
from kernelscope.model.edits import Edit
from kernelscope.model.results import AttentionSite
from kernelscope.model.vocabulary import FULL_TYPES, UNKNOWN
from kernelscope.toolchain import gpus
from kernelscope.toolchain.facts import Features
from kernelscope.toolchain.versions import NEWEST

_UNRECOGNISED = (
    "Look between its two MatMuls for a step that TensorRT does not fuse, such as a guard against NaN, or for a "
    "head size that it has no kernel for."
)
_ADD_PAIRS = "add Q/DQ pairs to both inputs of both of its MatMuls"
_WHY_NO_PAIRS = "this TensorRT runs attention fast only in a block that has no pairs, or in INT8"


class Cure(NamedTuple):
    advice: str
    edits: list[Edit]


def _limits(case: Case) -> Features:
    release = release_of_run(case.run.analysis)
    return (release if release and not release.before(8) else NEWEST).features


def _heads(limits: Features) -> str:
    *first, last = map(str, limits.int8_attention_heads or (0,))
    return f"{', '.join(first)} or {last}" if first else last


def _too_long(length: int, limits: Features) -> str:
    return f"{length:,} positions, and INT8 attention fuses only up to {limits.int8_attention_length:,}."


def _obstacle_at(site: AttentionSite, limits: Features) -> str:
    if site.length and site.length > limits.int8_attention_length:
        return f"It spans {_too_long(site.length, limits)}"
    if site.head_size and site.head_size not in limits.int8_attention_heads:
        return f"Its head size is {site.head_size}, and INT8 attention fuses only with {_heads(limits)}."
    return ""


def _obstacle(case: Case, steps: list[int]) -> str:
    """Why none of this engine's loose attention can fuse in INT8. Empty where some may."""
    limits = _limits(case)
    if case.quantized != "int8":
        return ""
    if gpus.fuses_int8_attention(case.setup.device) is False:
        return "INT8 attention fuses only from compute capability 7.5."
    if sites := case.run.analysis.attention_sites:
        obstacles = [_obstacle_at(site, limits) for site in sites]
        others_are_fused = case.run.time_in(lambda part: part.role == "attention") and not _model_edits(
            case, "add-pair"
        )
        return max(obstacles) if all(obstacles) or others_are_fused else ""
    layers = [
        case.parts[at] for i in steps if case.parts[i].role == "softmax" and (at := case.run.layer_of(i)) is not None
    ]
    # A softmax's last dimension is the length. Of a whole block, only [batch, tokens, channels] at its end is seen.
    lengths = [
        shape[1] if layer.work else shape[-1]
        for layer in layers
        for shape in (tensor.shape for tensor in layer.outputs[:1])
        if len(shape) == 3 or (shape and not layer.work)
    ]
    if len(lengths) == len(layers) and min(lengths, default=0) > limits.int8_attention_length:
        return f"The tensors around it have {_too_long(min(lengths), limits)}"
    return ""


def _model_edits(case: Case, action: str) -> list[Edit]:
    return [edit for edit in qdq_edits.from_the_model(case, qdq_edits.OF_ATTENTION) or () if edit.action == action]


def _pairs_to_add(case: Case, gemms: list[int]) -> list[Edit]:
    if (known := qdq_edits.from_the_model(case, qdq_edits.OF_ATTENTION)) is not None:
        return known
    nodes = [node for index in gemms for node in nodes_of_type(case.parts[index], ["MatMul"])]
    why = reasons.FLOAT_ATTENTION.why
    return [Edit(action="add-pair", node=node, input=side, why=why) for node in nodes for side in (0, 1)]


def _make_it_fp16(case: Case) -> str:
    if "fp16" in (case.setup.precisions or ()):
        return (
            "the build allows FP16, so remove any Cast to FP32 around it, or build strongly typed from an FP16 model."
        )
    return fp16_advice(case.setup)


def _without_int8(case: Case, obstacle: str, *, has_pairs: bool) -> Cure:
    analysis = case.run.analysis
    if keeps_blocks_in_fp32(analysis):
        every = [*analysis.matrix_multiplies, *(one for site in analysis.attention_sites for one in site.multiplies)]
        edits = [
            Edit(action="remove-pair", node=one.node, input=side, tensor=operand.tensor, why=_WHY_NO_PAIRS)
            for one in every
            for side, operand in enumerate(one.operands)
            if operand.quantized
        ]
        return Cure(
            f"{obstacle} This TensorRT runs all between a block's INT8 multiplies in FP32, despite --fp16. So keep "
            "the whole transformer in FP16, or move to TensorRT 10.9 or later, which fuses FP16 attention there.",
            edits,
        )
    if has_pairs:
        remove = f"remove the Q/DQ pairs from its two MatMuls (`{QUANTIZER} --disable_mha_qdq`)"
        return Cure(f"{obstacle} Keep attention in FP16: {remove}.".strip(), _model_edits(case, "remove-pair"))
    return Cure(f"{obstacle} Let attention be FP16: {_make_it_fp16(case)}", [])


def _condition(case: Case) -> str:
    """For advice to quantize, where the shapes are not known."""
    sites, limits = case.run.analysis.attention_sites, _limits(case)
    if case.quantized != "int8" or (sites and all(site.length and site.head_size for site in sites)):
        return ""
    return f"It then fuses up to {limits.int8_attention_length:,} positions, with a head size of {_heads(limits)}."


def cure(case: Case, steps: list[int]) -> Cure:
    """It goes both ways, so it depends on what the two GEMMs ran in."""
    if not case.is_tensorrt:
        return Cure("Use the framework's fused attention, such as PyTorch's scaled_dot_product_attention.", [])
    gemms = [index for index in steps if case.parts[index].role == "gemm"]
    precisions, obstacle = {case.parts[index].precision for index in gemms}, _obstacle(case, steps)
    is_old = keeps_blocks_in_fp32(case.run.analysis)
    if any(is_quantized(case.parts[index]) for index in gemms):
        if obstacle:
            return _without_int8(case, obstacle, has_pairs=True)
        if case.twin and case.baseline.loose_attention:
            return Cure(_UNRECOGNISED, [])
        edits = qdq_edits.from_the_model(case, qdq_edits.OF_ATTENTION) or []
        if is_old:  # without its pairs it would be TF32, and slower still
            return Cure(f"{_UNRECOGNISED} {_condition(case)}".strip(), edits)
        keep = _without_int8(case, "", has_pairs=True).advice
        return Cure(keep if case.twin else f"{keep} That may not be enough. {_UNRECOGNISED}", edits)
    if not precisions or UNKNOWN in precisions:
        instead = obstacle or f"In a Q/DQ model you can instead {_ADD_PAIRS}. {_condition(case)}"
        return Cure(f"If its MatMuls run in FP32, {fp16_advice(case.setup)} {instead}".strip(), [])
    if not precisions & FULL_TYPES:
        return Cure(_UNRECOGNISED, [])
    if not (case.quantized and case.has_qdq):
        return Cure(f"TensorRT fuses attention in FP16, but not in FP32: {fp16_advice(case.setup)}", [])
    if obstacle:
        return _without_int8(case, obstacle, has_pairs=False)
    edits = _pairs_to_add(case, gemms)
    quantize = "" if edits else f"{_ADD_PAIRS[0].upper()}{_ADD_PAIRS[1:]}, as `kernelscope fix` does."
    in_half = "" if is_old else f"Or let them be FP16: {_make_it_fp16(case)}"
    return Cure(" ".join(filter(None, (quantize, _condition(case), in_half))), edits)
