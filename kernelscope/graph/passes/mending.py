"""Carrying out the edits that rewrite one pair, so that TensorRT takes it."""

from math import inf

import numpy as np
import onnx_ir as ir

from kernelscope.graph.checks.clamps import Interval
from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Document, given
from kernelscope.graph.ir.forms import INTEGERS, Form
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.net import operators
from kernelscope.graph.placement.grids import FP8, INT8, Grid


def restore_activation(document: Document, form: Form, clamp: Interval) -> None:
    quantizer, producer = form.quantizer, form.source.producer() or form.source
    assert quantizer
    if given(quantizer, 0) is not form.source:  # another DQ of the same Q has done it
        return
    name, fact, operands = f"{producer.name}/Clip", document.fact(form.source), list[ir.Value | None]()
    if clamp == Interval(0, inf):
        clamped = document.insert(quantizer, "Relu", [form.source], f"{producer.name}/Relu", fact)
    elif document.opset < 11:  # the ends are attributes
        ends = {key: end for key, end in zip(("min", "max"), clamp, strict=True) if np.isfinite(end)}
        clamped = document.insert(quantizer, "Clip", [form.source], name, fact, **ends)
    else:
        dtype = pairs.float_type(document, form.source).numpy()
        for end in clamp:
            operands.append(document.add_constant(f"{name}_end", np.array(end, dtype)) if np.isfinite(end) else None)
        clamped = document.insert(quantizer, "Clip", [form.source, *operands], name, fact)
    quantizer.replace_input_with(0, clamped)


def _spelled_out(document: Document, form: Form) -> ir.Value:
    """A DQ of integers from outside the model, as plain arithmetic."""
    node = form.node
    fact = Fact(pairs.float_type(document, given(node, 1)), form.shape)
    value = document.insert(node, "Cast", [form.source], f"{node.name}/Cast", fact, to=int(fact.dtype))
    for op_type, factor in (("Sub", form.zero), ("Mul", form.scale)):
        if factor is not None:
            rank = len(form.shape or [0])
            spread = factor.reshape([-1] + [1] * (rank - 1 - form.axis % rank) if factor.size > 1 else ())
            constant = document.add_constant(f"{node.name}/{op_type}_operand", spread.astype(fact.dtype.numpy()))
            value = document.insert(node, op_type, [value, constant], f"{node.name}/{op_type}", fact)
    return value


def _floats(document: Document, form: Form) -> ir.Value:
    """What the pair stands for, in the type that the DQ gave."""
    if form.quantizer:
        return pairs.as_type(document, form.node, form.source, pairs.output_type(document, form.node))
    if form.lacks_axis:
        form.node.attributes["axis"] = ir.AttrInt64("axis", form.axis)
    return pairs.dequantized(document, form.node) if form.is_constant else _spelled_out(document, form)


def remove(document: Document, form: Form) -> None:
    document.supplant(form.node.outputs[0], _floats(document, form))


def _rewrite_weights(document: Document, form: Form, grid: Grid) -> None:
    """Integers that lie evenly around their zero point keep their scales."""
    middle = (form.dtype.min + form.dtype.max + 1) // 2 if form.dtype in INTEGERS else 0
    is_centred = np.all((0 if form.zero is None else form.zero.astype("f4")) == middle)
    keeps, readers = is_centred and form.dtype.bitwidth == 8 and form.has_good_scales, form.readers
    remove(document, form)
    for reader, position in readers:
        if reader.op_type in operators.MULTIPLIES and position < 2 and form.shape:
            axis, kept = pairs.channel_axis(reader, position, len(form.shape), grid), None
            if keeps and form.scale is not None and (not form.has_channels or form.is_along(axis)):
                kept = np.broadcast_to(np.squeeze(form.scale), () if axis is None else form.shape[axis]).copy
            pairs.quantize_weights(document, reader, position, grid, kept)


def rewrite(document: Document, form: Form, scale: float | None, grid: Grid) -> None:
    """As ONNX's plain, symmetric pair. One of another type than INT8 and FP8 can only get its scale's type."""
    own = (FP8 if form.dtype == ir.DataType.FLOAT8E4M3FN else INT8)._replace(deconv_axis=grid.deconv_axis)
    if form.is_blocked or not (form.dtype in INTEGERS or own.dtype == "fp8"):
        assert form.quantizer
        form.quantizer.replace_input_with(0, pairs.as_type(document, form.quantizer, form.source, form.scale_type))
    elif form.is_constant:
        _rewrite_weights(document, form, own)
    else:
        assert scale
        pair = pairs.activation_pair(document, form.node, _floats(document, form), scale, own)
        document.supplant(form.node.outputs[0], pair)
