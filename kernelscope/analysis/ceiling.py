"""The best that INT8 could do for an engine. Generous on purpose: if even this is little, keep FP16."""

from math import prod

from kernelscope.analysis.blocks import compiled_blocks
from kernelscope.analysis.reformats import converts, places
from kernelscope.model.results import Analysis, Ceiling, Layer
from kernelscope.model.vocabulary import (
    CONVERSION_ROLES,
    HALF_TYPES,
    MOST_UNSEEN,
    MOSTLY,
    MULTIPLY_ROLES,
    QUANTIZED_TYPES,
    UNKNOWN,
)
from kernelscope.toolchain import gpus
from kernelscope.toolchain.gpus import FP16_CHANNELS, IMAGE_CHANNELS, INT8_CHANNELS

SHORTEST_KERNEL_MS = 0.001
"""No kernel starts and ends in less, whatever its precision."""
MOST_DOUBT = 0.03
"""With more of the time than this in multiplies of unknown precision, no remainder is stated."""
INT8_RATES = {"fp16": 2, "bf16": 2, "tf32": 4, "fp32": 32}
"""How many times as fast a GPU multiplies in INT8, at its peak. FP32 runs without tensor cores."""


def channels(layer: Layer) -> tuple[int, int] | None:
    """A convolution's input and output channels."""
    if layer.role == "conv" and layer.inputs and layer.outputs:
        shapes = layer.inputs[0].shape, layer.outputs[0].shape
        if min(map(len, shapes)) >= 4 and min(shapes[0][1], shapes[1][1]) > 0:
            return shapes[0][1], shapes[1][1]
    return None


def _padding(size: int) -> float:
    """How much more INT8 pads a channel count than FP16 does. Images have kernels of their own."""
    if size <= IMAGE_CHANNELS:
        return 1.0
    return -(-size // INT8_CHANNELS) * INT8_CHANNELS / (-(-size // FP16_CHANNELS) * FP16_CHANNELS)


def _time_ratio(layer: Layer, operations_per_byte: float | None) -> float:
    """INT8 time over FP16 time on a roofline: twice the arithmetic, half the bytes, and padded channels."""
    if not (sizes := channels(layer)):
        return 0.5
    pad_in, pad_out = map(_padding, sizes)
    values_in, values_out = (abs(prod(tensors[0].shape)) for tensors in (layer.inputs, layer.outputs))
    weights = layer.weights or 0
    bytes_fp16 = 2 * (values_in + values_out + weights)
    bytes_int8 = values_in * pad_in + values_out * pad_out + weights
    if not bytes_fp16:
        return 0.5
    if not (weights and operations_per_byte):
        return min(1.0, bytes_int8 / bytes_fp16)
    operations = 2 * weights * values_out / sizes[1] / operations_per_byte
    padded = operations * (pad_in if (layer.groups or 1) > 1 else pad_in * pad_out) / 2
    return min(1.0, max(padded, bytes_int8) / max(operations, bytes_fp16))


def _with_gaps(analysis: Analysis, work: float) -> float:
    """Launching takes as long in INT8, so a trace's gaps stay. A layer profile has them spread over its rows."""
    return max(work, analysis.timing.median_ms) if analysis.basis == "trace" and analysis.timing else work


def _of_the_remainder(analysis: Analysis, work: float) -> Ceiling | None:
    """For an INT8 engine: what quantizing its other multiplies could win."""
    multiplies = [cost for cost in analysis.costs if cost.role in (*MULTIPLY_ROLES, UNKNOWN)]
    untyped = sum(cost.time_ms for cost in multiplies if cost.precision == UNKNOWN)
    in_int8 = any(cost.precision == "int8" for cost in multiplies)
    if not in_int8 or untyped > MOST_DOUBT * work or gpus.has_fast_int8(analysis.setup.device) is False:
        return None
    saved = sum(cost.time_ms * (1 - 1 / INT8_RATES.get(cost.precision, 1)) for cost in multiplies)
    if saved > MOST_DOUBT * work:  # attention may then fuse, and the conversions around the floats go
        saved += sum(cost.time_ms for cost in analysis.costs if cost.role in ("softmax", *CONVERSION_ROLES))
    speedup = (whole := _with_gaps(analysis, work)) / (whole - saved)
    best_ms = analysis.timing.median_ms / speedup if analysis.timing else None
    return Ceiling(speedup=speedup, best_ms=best_ms, method="float remainder")


def ceiling(analysis: Analysis) -> Ceiling | None:
    work = sum(cost.time_ms for cost in analysis.costs)
    if work and any(cost.class_ in QUANTIZED_TYPES or cost.weight_type for cost in analysis.costs):
        return _of_the_remainder(analysis, work)
    multiply = sum(cost.time_ms for cost in analysis.costs if cost.role in MULTIPLY_ROLES)
    in_half = sum(
        cost.time_ms for cost in analysis.costs if cost.role in MULTIPLY_ROLES and cost.precision in HALF_TYPES
    )
    unclassified = sum(cost.time_ms for cost in analysis.costs if cost.role == UNKNOWN)
    # The ratios are INT8's over FP16, so they hold for no other starting point.
    if not work or in_half < MOSTLY * multiply or not in_half or unclassified > MOST_UNSEEN * work:
        return None
    latency = analysis.timing.median_ms if analysis.timing else None
    if gpus.has_fast_int8(analysis.setup.device) is False:
        return Ceiling(speedup=1.0, best_ms=latency, method="no fast INT8")
    layers = analysis.layers
    shaped = any(channels(layer) and layer.time_ms for layer in layers)
    if shaped and any(cost.layer_index is not None for cost in analysis.costs):
        balance = gpus.fp16_operations_per_byte(analysis.setup.device)
        opened = compiled_blocks(analysis)
        saved = sum(c.time_ms for c in analysis.costs if c.layer_index in opened and c.role in MULTIPLY_ROLES) / 2
        for index, (layer, place) in enumerate(zip(layers, places(layers), strict=True)):
            stays_float = layer.role in ("softmax", "norm", "reduce") or (converts(layer) and place != "interior")
            if not stays_float and index not in opened:
                saved += max(0.0, (layer.time_ms or 0) - SHORTEST_KERNEL_MS) * (1 - _time_ratio(layer, balance))
    else:
        shaped, saved = False, multiply / 2
    whole = _with_gaps(analysis, work)
    speedup = whole / (whole - saved)
    return Ceiling(
        speedup=speedup,
        best_ms=latency / speedup if latency else None,
        method="operations and bytes" if shaped else "multiply share",
    )
