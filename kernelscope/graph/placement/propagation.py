"""What TensorRT makes of the pairs as they stand: it moves each Q earlier and each DQ later, and then fuses."""

from collections.abc import Callable

from kernelscope.graph.net.index import Edge, Net, Op
from kernelscope.graph.net.patterns import Patterns


def supplied_scales(net: Net, scale_on: Callable[[Edge], float | None]) -> dict[str, float]:
    """The tensors that are still INT8 because a DQ moved past their producer."""
    supplied: dict[str, float] = {}
    for op in net.ops:
        if op.commutes:
            scales = {supplied.get(edge.tensor) if (own := scale_on(edge)) is None else own for edge in op.moved}
            if len(scales) == 1 and (scale := scales.pop()) is not None:
                supplied.update(dict.fromkeys(op.node.outputs, scale))
    return supplied


class Propagation:
    def __init__(self, net: Net, patterns: Patterns) -> None:
        self._net, self._patterns = net, patterns
        self._supplied = supplied_scales(net, lambda edge: edge.pairs[-1].scale if edge.pairs else None)
        self._asks: dict[Op | None, float | None] = {}
        for op in reversed(net.ops):
            if op.commutes or op.type == "Relu":
                self._asks[op] = self._demand(*op.node.outputs)

    def _demand(self, *tensors: str) -> float | None:
        """The one scale at which every reader takes these tensors, so that their producer can write INT8."""
        edges = (edge for tensor in tensors for edge in self._net.readers[tensor])
        scales = {
            None if self._net.crosses(edge) else edge.pairs[0].scale if edge.pairs else self._asks.get(edge.reader)
            for edge in edges
        }
        return scales.pop() if len(scales) == 1 else None

    def is_int8(self, edge: Edge) -> bool:
        return bool(edge.pairs) or edge.tensor in self._supplied

    def writes_int8(self, op: Op) -> bool:
        """Follows what the multiply absorbs, up to the first tensor that its readers all quantize."""
        tensor: str | None = op.output
        while tensor is not None and self._demand(tensor) is None:
            tensor = self._absorbed(op, tensor)
        return tensor is not None

    def _absorbed(self, multiply: Op, tensor: str) -> str | None:
        if chain := self._patterns.fused_after(tensor):
            unsettled = {tensor}
            for step in chain.ops:
                if any(edge.pairs for edge in step.activations):
                    return None
                unsettled = {
                    name
                    for name in (*unsettled, step.output)
                    if any(edge.reader is None or edge.reader.index > step.index for edge in self._net.readers[name])
                }
                if unsettled <= {step.output} and self._demand(step.output) is not None:
                    return step.output
            return chain.output
        edge = self._net.only_reader(tensor)
        if (
            edge
            and edge.reader
            and not edge.pairs
            and self._patterns.residual_branches(edge.reader).get(edge) is multiply
        ):
            # The skip input and the output of a convolution have one type.
            skips = [other for other in edge.reader.activations if other is not edge]
            return edge.reader.output if self.is_int8(skips[0]) else None
        return None

    def float_writers(self) -> list[Op]:
        """The convolutions and Gemms that read INT8 and write floats."""
        quantized = (op for op in self._net.multiplies if op.type != "MatMul" and all(map(self.is_int8, op.operands)))
        return [op for op in quantized if not self.writes_int8(op)]
