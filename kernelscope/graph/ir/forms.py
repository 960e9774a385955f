"""How one pair is written: its types, scales, zero points and axis."""

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.describing import type_name
from kernelscope.graph.ir.document import Document, given, input_of
from kernelscope.graph.net.operators import DEQUANTIZE

INTEGERS = frozenset({ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16})
"""The types that symmetric INT8 can stand in for."""
_EXACT_NAMES = {"FLOAT8E5M2": "fp8-e5m2", "UINT4": "uint4"}


class Form:
    """Of a DQ, with its Q if it has one, or of a Q that has no DQ."""

    def __init__(self, document: Document, node: ir.Node) -> None:
        self.node = node
        self.quantizer = pairs.quantizer_of(node) if pairs.is_op(node, DEQUANTIZE) else node
        self.source = given(self.quantizer or node, 0)
        self.is_constant = document.is_constant(self.source)
        self.source_type, self.shape = document.fact(self.source)
        self.scale_type = document.fact(given(node, 1)).dtype
        self.scale, self.zero = (document.constant(input_of(node, position)) for position in (1, 2))
        self.lacks_zero = not all(input_of(each, 2) for each in (node, self.quantizer or node))
        self.is_blocked = bool(node.attributes.get_int("block_size", 0))
        typed = input_of(node, 2) or (input_of(self.quantizer, 2) if self.quantizer else self.source)
        said = self.quantizer.attributes.get_int("output_dtype", 0) if self.quantizer else 0
        self.has_implied_type = typed is None and not said
        self.dtype = document.fact(typed).dtype if typed else ir.DataType(said or ir.DataType.UINT8)
        self.kind = _EXACT_NAMES.get(self.dtype.name) or type_name(self.dtype)
        if node.op_type.startswith("TRT_"):  # these declare their tensors as INT8
            self.dtype, self.kind = ir.DataType.UNDEFINED, "int4" if "INT4" in node.op_type else "fp8"
        self.axis, self.lacks_axis = node.attributes.get_int("axis", 1), "axis" not in node.attributes
        if self.lacks_axis and not self.fits(1) and self.fits(0):
            self.axis = 0  # the only reading that fits

    @property
    def readers(self) -> list[tuple[ir.Node, int]]:
        return [(use.node, use.idx) for use in self.node.outputs[0].uses()]

    @property
    def has_channels(self) -> bool:
        return self.scale is not None and self.scale.size > 1 and not self.is_blocked

    @property
    def has_zero_point(self) -> bool:
        return self.zero is not None and bool(self.zero.astype("f4").any())

    @property
    def is_symmetric(self) -> bool:
        return not self.has_zero_point and self.dtype not in (ir.DataType.UINT8, ir.DataType.UINT16)

    @property
    def has_good_scales(self) -> bool:
        return self.scale is not None and bool((np.isfinite(scale := self.scale.astype("f4")) & (scale > 0)).all())

    def fits(self, axis: int) -> bool:
        """Whether there is one scale for each place along that axis, as far as the shape is known."""
        if self.scale is None or not self.has_channels or self.shape is None:
            return True
        return -len(self.shape) <= axis < len(self.shape) and self.shape[axis] in (self.scale.size, -1)

    def is_along(self, axis: int | None) -> bool:
        return bool(self.shape) and self.fits(self.axis) and self.axis % len(self.shape or [0]) == axis

    def ends(self) -> tuple[float, float]:
        """The least and the greatest value that a pair of integers can hold."""
        assert self.scale is not None
        zero = 0.0 if self.zero is None else self.zero.astype("f8")
        low, high = ((end - zero) * self.scale.astype("f8") for end in (self.dtype.min, self.dtype.max))
        return float(low.min()), float(high.max())
