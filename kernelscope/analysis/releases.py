"""The TensorRT release that built an engine."""

from kernelscope.model.results import Analysis
from kernelscope.toolchain import naming
from kernelscope.toolchain.versions import Release, release_of

LAST_WITH_OLD_NAMES = Release(8, 6)
"""Version 9 names its kernels the same way, but was released only for a few language models."""


def release_of_run(analysis: Analysis) -> Release | None:
    """As the input states it, else as the names of its kernels show it."""
    if stated := release_of(analysis.setup.tensorrt, rtx=analysis.setup.tensorrt_rtx):
        return stated
    is_old = any(cost.kernel and naming.is_from_before_10(cost.kernel) for cost in analysis.costs)
    return LAST_WITH_OLD_NAMES if is_old else None
