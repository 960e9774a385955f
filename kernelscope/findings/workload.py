"""Causes in the model or its input: shapes that INT8 does not suit, too little to quantize, too little work."""

from kernelscope.analysis.ceiling import channels
from kernelscope.analysis.nodes import main_node
from kernelscope.analysis.reformats import converts
from kernelscope.findings import qdq_edits
from kernelscope.findings.advice import QUANTIZER, costliest_nodes
from kernelscope.findings.case import Case, is_quantized
from kernelscope.graph.placement import reasons
from kernelscope.graph.placement.suitability import HOPELESS_STRIDE
from kernelscope.model import commands
from kernelscope.model.edits import Edit
from kernelscope.model.results import Finding, Layer
from kernelscope.model.vocabulary import MOST_UNSEEN, MOSTLY, MULTIPLY_ROLES, QUANTIZED_TYPES, UNKNOWN
from kernelscope.support.text import count, ms, percent
from kernelscope.toolchain.gpus import IMAGE_CHANNELS, INT8_CHANNELS

WORTHWHILE_SPEEDUP = 1.25
"""A smaller gain seldom pays for calibrating a model and checking its accuracy."""
SMALL_LAYER_MS = 0.015
"""A kernel this short is mostly start-up and tail, whatever its precision."""
LITTLE_GAIN = 0.85
"""Of the twin's time, where quantizing should reach a half."""
LARGE_PART = 0.4
"""Of the time: enough to decide whether an engine gains, though it be less than half."""
PADDED_STEM_LOSS = 0.7
"""Of its time, with its reformats. In a ViT and in a YOLOv5, FP16 needed the other 30%."""
PADDING_SHARE_ALONE = 0.10
"""Healthy mobile networks lose a few percent to padding, so without a twin less is not worth a finding."""


def is_stem(layer: Layer) -> bool:
    sizes = channels(layer)
    return bool(sizes and sizes[0] <= IMAGE_CHANNELS)


def _embeds_patches(layer: Layer) -> bool:
    shrinks = is_stem(layer) and layer.inputs[0].shape[-1] >= HOPELESS_STRIDE * layer.outputs[0].shape[-1] > 0
    return shrinks and layer.precision in QUANTIZED_TYPES


def _pads_its_image(layer: Layer) -> bool:
    is_padded = (
        is_stem(layer) and layer.precision in QUANTIZED_TYPES and layer.inputs[0].layout == f"chw{INT8_CHANNELS}"
    )
    return is_padded or _embeds_patches(layer)


def padded_stems(case: Case) -> list[int]:
    """A quantized first convolution that pads the image and does not beat its twin, with the reformats before it."""
    found = [i for i in case.where(_pads_its_image) if case.run.part_ms[i] >= case.twin_ms.get(i, 0)]
    for index in found:
        found += [source for source in case.parts[index].producers if converts(case.parts[source])]
    return list(dict.fromkeys(found))


def _padded_stem(case: Case, layers: list[int]) -> Finding | None:
    convolutions = [index for index in layers if not converts(case.parts[index])]
    embeds = any(_embeds_patches(case.parts[index]) for index in convolutions)
    why = (reasons.PATCH_EMBEDDING if embeds else reasons.IMAGE_WINDOW).why
    edits = qdq_edits.from_the_model(case, qdq_edits.OF_SHAPES) or [
        Edit(action="remove-pair", node=main_node(case.parts[index]), input=side, why=why)
        for index in convolutions
        for side in (0, 1)
        if case.has_qdq
    ]
    return case.finding(
        "shape-unfriendly",
        f"The {'patch embedding' if embeds else 'first convolution'} does not suit {case.word}",
        case.excess(layers, fallback=PADDED_STEM_LOSS),
        [
            f"In {case.word} its few input channels are padded to {INT8_CHANNELS}. It takes "
            f"{case.own_time(convolutions)}, and the reformats before it "
            f"{case.own_time(set(layers) - set(convolutions))}."
        ],
        "Leave it in float.",
        layers,
        upper_bound=not case.twin_ms,
        note=lambda index: _awkwardness(case.parts[index]),
        edits=edits,
    )


def is_grouped(layer: Layer) -> bool:
    return (layer.groups or 1) > 1 or "depthwise" in f"{layer.type} {layer.tactic} {layer.kernels}".lower()


def _awkwardness(layer: Layer) -> str:
    sizes = channels(layer)
    if is_grouped(layer):
        return "grouped or depthwise"
    if "deconv" in (layer.type or "").lower():
        return "a deconvolution"
    if _embeds_patches(layer):
        return "a patch embedding"
    if _pads_its_image(layer):
        return f"an image, padded to {INT8_CHANNELS} channels"
    if sizes and len(layer.inputs[0].shape) > 4:
        return "three-dimensional"
    if sizes and not is_stem(layer) and any(size % INT8_CHANNELS for size in sizes):
        return f"{sizes[0]} to {sizes[1]} channels"
    return ""


def awkward_shapes(case: Case) -> list[int]:
    """INT8 multiplies whose shape does not suit it, and that do not beat their twin."""
    return [
        index
        for index in case.multiplies
        if case.parts[index].precision in QUANTIZED_TYPES and _awkwardness(case.parts[index])
        if index not in case.twin_ms
        or (case.has_a_float_twin(index) and case.run.part_ms[index] >= case.twin_ms[index])
    ]


def _padding_share(layer: Layer) -> float:
    return max((1 - size / (-(-size // INT8_CHANNELS) * INT8_CHANNELS) for size in channels(layer) or ()), default=0)


def shape_unfriendly(case: Case) -> Finding | None:
    if stem := _padded_stem(case, padded_stems(case)):
        return stem
    layers = awkward_shapes(case)
    if case.twin_ms:
        cost = case.excess(layers, fallback=0)
    else:
        layers = [index for index in layers if _padding_share(case.parts[index])]
        cost = sum(case.run.part_ms[index] * _padding_share(case.parts[index]) for index in layers)
        if cost < PADDING_SHARE_ALONE * case.run.net_ms:
            return None
    named = costliest_nodes(case, layers)
    way_out = (
        f"remove their Q/DQ pairs (`{QUANTIZER} --nodes_to_exclude`)" if case.has_qdq else "let the builder choose FP16"
    )
    effect = "Nothing is gained over the baseline" if case.twin_ms else "Channels are padded to a multiple of 32"
    return case.finding(
        "shape-unfriendly",
        f"Some shapes do not suit {case.word}",
        cost,
        [f"{effect} in {count(len(layers), f'{case.word} layer')}."],
        f"Make channel counts multiples of 32, or {way_out}: {named}.",
        layers,
        upper_bound=not case.twin_ms,
        note=lambda index: _awkwardness(case.parts[index]),
    )


def little_to_quantize(case: Case) -> Finding | None:
    reference = case.twin or case.run
    whole = sum(reference.part_ms)
    if not case.quantized or not whole or reference.time_in(lambda part: part.role == UNKNOWN) > MOST_UNSEEN * whole:
        return None
    # Without a twin, an INT8 multiply is taken to have needed twice as long in FP16.
    gained = 0 if case.twin else reference.time_in(lambda part: part.role in MULTIPLY_ROLES and is_quantized(part))
    share = (reference.time_in(lambda part: part.role in MULTIPLY_ROLES) + gained) / (whole + gained)
    best = 1 / (1 - share / 2)
    rest = case.where(lambda part: part.role not in MULTIPLY_ROLES and part.class_ != "reformat")
    gains_anyway = case.twin and case.twin.per_inference and case.twin.total_ms > WORTHWHILE_SPEEDUP * case.run.total_ms
    if best > WORTHWHILE_SPEEDUP or gains_anyway or case.time(rest) < LARGE_PART * sum(case.run.part_ms):
        return None
    named = costliest_nodes(case, rest)
    return case.finding(
        "little-to-quantize",
        f"There is little for {case.word} to speed up",
        None,
        [
            f"Convolutions and GEMMs are {percent(share)} of the work in FP16, so halving them gains at most "
            f"{best:.2f}×."
        ],
        f"Keep FP16, or work on what does take the time: {named}.",
        rest,
        always=True,
    )


def too_small(case: Case) -> list[int]:
    """Short INT8 multiplies that hardly beat their twin."""
    return [
        index
        for index in case.multiplies
        if is_quantized(case.parts[index]) and case.run.part_ms[index] < SMALL_LAYER_MS and not case.run.is_inner(index)
        if case.has_a_float_twin(index) and case.run.part_ms[index] > LITTLE_GAIN * case.twin_ms[index] > 0
    ]


def small_workload(case: Case) -> Finding | None:
    sms, costs = case.setup.device.sm_count, case.run.analysis.costs
    if not case.quantized or not case.run.per_inference:
        return None
    if case.twin and case.twin.total_ms > WORTHWHILE_SPEEDUP * case.run.total_ms:
        return None
    layers = too_small(case)
    sparse = [cost for cost in costs if cost.role in MULTIPLY_ROLES and sms and 0 < (cost.blocks or 0) <= sms / 2]
    sparse_ms = case.run.scale * sum(cost.time_ms for cost in sparse)
    evidence, bound = [], 0.0
    if case.time(layers) > LARGE_PART * case.time(case.multiplies):
        evidence.append(
            f"{case.word} hardly beats the baseline in {count(len(layers), 'layer')} of under "
            f"{SMALL_LAYER_MS * 1000:.0f} µs."
        )
        bound = sum(case.run.part_ms[index] - case.twin_ms[index] / 2 for index in layers)
    if sparse_ms > MOSTLY * case.time(case.multiplies):
        evidence.append(f"Multiplies that fill at most half of the GPU's {sms} SMs take {case.amount(sparse_ms)}.")
        bound = max(bound, sparse_ms / 2)
    if evidence and case.larger_batch:
        batch, larger, larger_ms = case.larger_batch
        bound = case.run.total_ms - larger_ms * batch / larger
        evidence.append(
            f"An item takes {ms(case.run.total_ms / batch)} ms here and {ms(larger_ms / larger)} ms at batch {larger}."
        )
    is_fp8 = case.quantized == "fp8"
    sweep = commands.spell("profile", commands.MODEL, int8=not is_fp8, fp8=is_fp8, batch="1,4,32")
    return case.finding(
        "small-workload",
        "The work is too small to fill the GPU",
        bound,
        evidence,
        f"Use a larger batch, or keep FP16. To find the batch from which {case.word} pays: `{sweep}`.",
        layers,
        upper_bound=not case.larger_batch,
    )
