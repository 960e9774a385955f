"""Faults in a calibration cache's scales."""

import math
import re
from collections.abc import Iterator, Mapping

from kernelscope.graph.net.index import Net
from kernelscope.graph.net.patterns import Patterns
from kernelscope.model.results import Message
from kernelscope.model.structure import Structure
from kernelscope.support.text import count

HUGE_SCALE = 1e4
"""It stands for values of over a million. A mask's -10,000 and a box's pixels stay far below."""
FEWEST_EQUAL = 4
"""A tensor hands its scale on through a pooling or a reshape, so a few can be equal by right."""
NEARLY_ALL = 0.95
_ADDED_CONSTANT = re.compile(r"\(Unnamed Layer\* \d+\) \[(?:Constant|Shuffle|Shape)\]|/Constant(?:_\d+)?_output_0$")


def _fault(id: str, title: str, remedy: str, names: list[str]) -> Message:
    return Message(
        id=id, outcome="warning", whose="calibration", title=title, remedy=remedy, count=len(names) or 1, names=names
    )


def _needed(structure: Structure) -> list[str]:
    """What the multiplies read, and what they write after the steps that fuse into them."""
    net = Net(structure)
    patterns, needed = Patterns(net), []
    for op in net.multiplies:
        needed += [edge.tensor for edge in op.operands if edge in op.activations]
        chain = patterns.fused_after(op.output)
        written = chain.output if chain else op.output
        if op.type != "MatMul" and not any(
            edge.reader and patterns.is_join(edge.reader) for edge in net.readers[written]
        ):
            needed.append(written)
    return [name for name in dict.fromkeys(needed) if name not in structure.outputs]


def _against_the_model(scales: Mapping[str, float], structure: Structure) -> Iterator[Message]:
    needed = _needed(structure)
    missing = [name for name in needed if name not in scales]
    if len(missing) > 1 and set(needed) - set(missing) <= set(structure.inputs):
        title = "The cache names none of the model's inner tensors, so it is of another model or another export"
        yield _fault("cache-of-another-model", title, "Calibrate this very ONNX file.", [])
    elif missing:
        title = f"The scale is missing for {count(len(missing), 'tensor')}, so the layers there cannot run in INT8"
        yield _fault("cache-missing-scales", title, "Calibrate again with this very ONNX file.", missing)


def faults(scales: Mapping[str, float], structure: Structure | None) -> Iterator[Message]:
    measured = {name: scale for name, scale in scales.items() if not _ADDED_CONSTANT.search(name)}
    if zero := [name for name, scale in measured.items() if scale <= 0]:
        yield _fault(
            "cache-zero-scale",
            f"The scale is zero or less for {count(len(zero), 'tensor')}, which can stop the build",
            "Such a tensor was 0 for every sample. Calibrate with data that reaches it, or give it a small positive "
            "scale.",
            zero,
        )
    if huge := [name for name, scale in measured.items() if math.isnan(scale) or scale > HUGE_SCALE]:
        yield _fault(
            "cache-huge-scale",
            f"The scale is huge or not finite for {count(len(huge), 'tensor')}, whose real values then round to 0",
            "Check the calibration data's preprocessing, and the model for an overflow or a mask of infinity. Keep "
            "such layers in float.",
            sorted(huge, key=lambda name: math.isfinite(measured[name])),
        )
    values = sorted(scale for scale in measured.values() if 0 < scale <= HUGE_SCALE)
    if len(values) >= FEWEST_EQUAL and (same := values.count(values[len(values) // 2])) >= NEARLY_ALL * len(values):
        yield _fault(
            "cache-equal-scales",
            f"{same:,} of the {len(scales):,} tensors have the same scale, so it was not measured on data",
            "An engine from this cache is good for timing only. Calibrate with real samples.",
            [],
        )
    if structure:
        yield from _against_the_model(scales, structure)
