"""The simplest calibration: the largest magnitude that each tensor reaches."""

from collections.abc import Iterable

from kernelscope.graph.ir import runtime
from kernelscope.graph.ir.runtime import Feed
from kernelscope.graph.passes.normalizing import Normalized

TIMING_RANGE = 4.0
"""For a tensor that cannot be calibrated, in an engine that is for timing only. Speed does not depend on it."""


def largest_magnitudes(normalized: Normalized, feeds: Iterable[Feed], *, timing_only: bool = False) -> dict[str, float]:
    """With `timing_only` the feeds are noise, and no tensor is left without a range."""
    tensors = normalized.tensors_to_calibrate()
    measured = runtime.ranges(normalized.reference, tensors, feeds)
    if not timing_only:
        return measured
    return {name: size if 0 < (size := measured.get(name, 0)) < float("inf") else TIMING_RANGE for name in tensors}
