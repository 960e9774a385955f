"""Where the scale of a new pair may come from. None is ever made up."""

from collections.abc import Mapping
from math import isfinite
from typing import NamedTuple

from kernelscope.graph.net import operators
from kernelscope.graph.net.index import Net, Op
from kernelscope.graph.net.patterns import averages
from kernelscope.graph.placement.grids import Grid
from kernelscope.model.edits import ScaleSource


class Scale(NamedTuple):
    value: float
    source: ScaleSource


def _widest(scales: list[Scale | None]) -> Scale | None:
    known = [scale for scale in scales if scale]
    return max(known) if known and len(known) == len(scales) else None


def _from_the_model(net: Net) -> dict[str, Scale]:
    """A tensor's own pair, or that of a neighbour which holds the same values."""
    scales = {
        tensor: Scale(widest, "model")
        for tensor, edges in net.readers.items()
        if (widest := max((edge.pairs[0].scale for edge in edges if edge.pairs), default=0))
    }
    for op in reversed(net.ops):
        before = net.producer.get(op.inputs[0].tensor) if op.inputs else None
        keeps_the_largest = "MaxPool" in op.type and before is not None and before.type in ("Relu", "Sigmoid")
        covers = op.commutes and (op.type in operators.REARRANGING or op.type == "Split" or keeps_the_largest)
        if covers and (scale := _widest([scales.get(name) for name in op.node.outputs])):
            scales.update({edge.tensor: scale for edge in op.moved if edge.tensor not in scales})
    for op in net.ops:
        if (op.commutes or op.type == "Relu") and (scale := _widest([scales.get(edge.tensor) for edge in op.moved])):
            scales.update({name: scale for name in op.node.outputs if name not in scales})
    return scales


def _bound(net: Net, op: Op, scales: Mapping[str, Scale], grid: Grid) -> float | None:
    """The scale that no output can exceed."""
    if op.type in operators.UP_TO_ONE:
        return 1 / grid.largest
    inputs = [scales[edge.tensor].value if edge.tensor in scales else None for edge in op.activations]
    known = [value for value in inputs if value]
    if op.node.limit:
        return min(op.node.limit / grid.largest, *known) if known else op.node.limit / grid.largest
    if not known or len(known) < len(inputs):
        return None
    gated = op.type == "Mul" and len(known) == 2 and min(known) <= 1 / grid.largest
    return max(known) if gated or op.commutes or op.type in operators.SHRINKING or averages(net, op) else None


def measured_scales(ranges: Mapping[str, float], grid: Grid) -> dict[str, Scale]:
    return {name: Scale(size / grid.largest, "data") for name, size in ranges.items() if size > 0 and isfinite(size)}


def sound_scales(net: Net, measured: Mapping[str, Scale], grid: Grid, *, recalibrate: bool) -> dict[str, Scale]:
    """The model's scales come first, since they may be trained, unless they are to be replaced."""
    scales = {**_from_the_model(net), **measured} if recalibrate else {**measured, **_from_the_model(net)}
    for op in net.ops:
        if op.output not in scales and (bound := _bound(net, op, scales, grid)):
            scales.update(dict.fromkeys(op.node.outputs, Scale(bound, "bound")))
    return scales
