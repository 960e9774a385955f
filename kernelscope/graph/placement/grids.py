"""The sets of values that a pair can round to."""

from typing import Literal, NamedTuple

from kernelscope.toolchain.versions import Release

Precision = Literal["int8", "fp8"]


class Grid(NamedTuple):
    """A scale is a tensor's range divided by `largest`. `opset` is the first in which ONNX can write such pairs."""

    dtype: Precision
    largest: float
    opset: int
    deconv_axis: int | None = 1
    """Of the scales of a transposed convolution's weights. None is one scale for all."""


class Target(NamedTuple):
    """What a placement is made for."""

    release: Release
    grid: Grid


INT8 = Grid("int8", 127, 13)
FP8 = Grid("fp8", 448, 19)
GRIDS: dict[str, Grid] = {grid.dtype: grid for grid in (INT8, FP8)}


def grid_for(precision: Precision, release: Release) -> Grid:
    """Where the output channels cannot have a scale each, one for all is right whichever axis TensorRT reads."""
    return GRIDS[precision]._replace(deconv_axis=release.features.deconv_axis or None)
