"""Making, reading and bypassing single Q/DQ pairs."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir.describing import operator
from kernelscope.graph.ir.document import Array, Document, given, input_of
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.graph.placement.grids import INT8, Grid

HALF_SCALE_OPSET = 19
"""From here on a scale may be FP16, and the quantized type FP8."""
_STORED_TYPES = {"int8": ir.DataType.INT8, "fp8": ir.DataType.FLOAT8E4M3FN}


def is_op(node: ir.Node | None, kind: str) -> bool:
    return node is not None and operator(node) == kind


def quantizer_of(dequantize: ir.Node) -> ir.Node | None:
    """None for any node but the DQ of a pair."""
    node = given(dequantize, 0).producer() if is_op(dequantize, DEQUANTIZE) else None
    while node is not None and node.op_type in ("Cast", "Identity"):  # PyTorch's exporter puts a Cast between
        node = given(node, 0).producer()
    return node if is_op(node, QUANTIZE) else None


def float_type(document: Document, *values: ir.Value) -> ir.DataType:
    """The first of the values' types that is known and is a float."""
    types = (document.fact(value).dtype for value in values)
    return next(
        (dtype for dtype in types if dtype and dtype.is_floating_point() and dtype.bitwidth > 8), ir.DataType.FLOAT
    )


def output_type(document: Document, dequantize: ir.Node) -> ir.DataType:
    """That of the scale, unless the DQ names another. Before opset 19 it is the tensor's own."""
    said, quantizer = dequantize.attributes.get_int("output_dtype", 0), quantizer_of(dequantize)
    if quantizer and (document.opset < HALF_SCALE_OPSET or dequantize.op_type != DEQUANTIZE):
        return float_type(document, given(quantizer, 0), given(dequantize, 1))
    return ir.DataType(said) if said else float_type(document, given(dequantize, 1), dequantize.outputs[0])


def as_type(document: Document, before: ir.Node, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    own, shape = document.fact(value)
    name = f"{value.name}_{dtype.name.lower()}"
    if own in (dtype, ir.DataType.UNDEFINED):
        return value
    if value.is_initializer() and shape is not None:
        return document.add_lazily(name, dtype, shape, document.later(value))
    return document.insert(before, "Cast", [value], name, Fact(dtype, shape), to=int(dtype))


def _spread(factor: Array, values: Array, node: ir.Node) -> Array:
    """A scale or zero point of this Q or DQ, over the values that it applies to."""
    axis, block = node.attributes.get_int("axis", 1), node.attributes.get_int("block_size", 0)
    if block:
        return np.repeat(factor, block, axis).take(range(values.shape[axis]), axis).astype("f4")
    along = [-1 if dim == min(axis, values.ndim - 1) % max(1, values.ndim) else 1 for dim in range(values.ndim)]
    return factor.reshape(along if factor.size > 1 else ()).astype("f4")


def quantized(document: Document, quantize: ir.Node) -> ir.Value | None:
    """What a Q makes of stored weights, as a new constant. None unless it is of the plain kind that `fix` writes."""
    tensors = [value.const_value for value in quantize.inputs if value and not value.is_graph_input()]
    if quantize.domain or len(tensors) != 3 or quantize.attributes.keys() - {"axis"}:
        return None
    weights, scale, zero = tensors
    if weights is None or scale is None or zero is None or zero.dtype not in _STORED_TYPES.values():
        return None
    along = weights.shape.numpy()[quantize.attributes.get_int("axis", 1) :][:1]
    if scale.shape.numpy() not in ((), along) or zero.shape != scale.shape or zero.numpy().astype("f4").any():
        return None

    def stored() -> Array:
        values = np.asarray(weights.numpy(), "f4")
        with np.errstate(all="ignore"):
            steps = values / _spread(scale.numpy(), values, quantize)
            steps = np.rint(steps) if zero.dtype.is_integer() else steps
            return np.asarray(np.clip(steps, float(zero.dtype.min), float(zero.dtype.max)), zero.dtype.numpy())

    return document.add_lazily(f"{weights.name}_stored", zero.dtype, weights.shape.numpy(), stored)


def dequantized(document: Document, dequantize: ir.Node) -> ir.Value:
    """The floats that a DQ makes of a constant, as a new constant."""
    stored = given(dequantize, 0)
    integers, scale = document.later(stored), document.later(given(dequantize, 1))
    zero = document.later(value) if (value := input_of(dequantize, 2)) else lambda: np.zeros(())

    def floats() -> Array:
        values = integers()
        shift, step = (_spread(factor(), values, dequantize) for factor in (zero, scale))
        result: Array = (values.astype("f4") - shift) * step
        return result

    shape = document.fact(stored).shape or integers().shape
    return document.add_lazily(f"{stored.name}_float", output_type(document, dequantize), shape, floats)


def unquantized(document: Document, value: ir.Value) -> ir.Value:
    """The float tensor that the pairs before `value` stand for."""
    while (node := value.producer()) and is_op(node, DEQUANTIZE):
        if quantizer := quantizer_of(node):
            value = as_type(document, node, given(quantizer, 0), output_type(document, node))
        else:
            constant = all(document.is_constant(operand) for operand in node.inputs if operand)
            return dequantized(document, node) if constant else value
    return value


def _pair(
    document: Document, before: ir.Node | None, source: ir.Value, scale: ir.Value, grid: Grid, **attributes: int
) -> ir.Value:
    name, fact, stored = source.name, document.fact(source), _STORED_TYPES[grid.dtype]
    zero = document.add_constant(f"{name}_zero_point", np.zeros(document.fact(scale).shape or (), stored.numpy()))
    integers = Fact(stored, fact.shape)
    quantized = document.insert(before, QUANTIZE, [source, scale, zero], f"{name}_{QUANTIZE}", integers, **attributes)
    return document.insert(before, DEQUANTIZE, [quantized, scale, zero], f"{name}_{DEQUANTIZE}", fact, **attributes)


def _positive(scale: Array | float, dtype: ir.DataType) -> Array:
    """A scale that rounds to zero in FP16, or is that of a dead channel, would be refused."""
    return np.asarray(
        np.maximum(scale, np.finfo("f2").smallest_subnormal if dtype == ir.DataType.FLOAT16 else 1e-12), dtype.numpy()
    )


def scale_constant(document: Document, source: ir.Value, scale: float, dtype: ir.DataType) -> ir.Value:
    return document.add_constant(f"{source.name}_scale", _positive(scale, dtype))


def activation_pair(document: Document, before: ir.Node | None, source: ir.Value, scale: float, grid: Grid) -> ir.Value:
    return _pair(document, before, source, scale_constant(document, source, scale, float_type(document, source)), grid)


def channel_axis(reader: ir.Node, position: int, rank: int, grid: Grid = INT8) -> int | None:
    """The axis of a multiply's constant along which the output channels lie. None where one scale has to do."""
    if position != 1 or rank < 2:
        return None
    if reader.op_type == "MatMul":
        return 1 if rank == 2 else None
    grouped = reader.attributes.get_int("group", 1) > 1
    deconv = None if grouped else grid.deconv_axis
    axes = {"Conv": 0, "ConvTranspose": deconv, "Gemm": 1 - reader.attributes.get_int("transB", 0)}
    return axes.get(reader.op_type)


def name_kernel(convolution: ir.Node, weights: Sequence[int]) -> None:
    """TensorRT 8 does not take the shape from weights that have a pair."""
    if "kernel_shape" not in convolution.attributes:
        convolution.attributes["kernel_shape"] = ir.AttrInt64s("kernel_shape", weights[2:])


def quantize_weights(
    document: Document, reader: ir.Node, position: int, grid: Grid, scales: Callable[[], Array] | None = None
) -> None:
    """A pair of this reader's own, on a plain initializer: TensorRT folds that into the layer."""
    weights = given(reader, position)
    values, dtype = document.later(weights), float_type(document, weights)
    shape = document.fact(weights).shape or list(values().shape)
    if (reader.op_type, position) == ("Conv", 1):
        name_kernel(reader, shape)
    if not weights.is_initializer() or len(weights.uses()) > 1:
        weights = document.add_lazily(f"{weights.name}_own", dtype, shape, values)
    axis = channel_axis(reader, position, len(shape), grid)
    others = tuple(dim for dim in range(len(shape)) if dim != axis)

    def from_the_weights() -> Array:
        return np.asarray(np.abs(values().astype("f4")).max(others, initial=0) / grid.largest)

    size = [] if axis is None else [shape[axis]]
    scale = document.add_lazily(
        f"{weights.name}_scale", dtype, size, lambda: _positive((scales or from_the_weights)(), dtype)
    )
    reader.replace_input_with(
        position, _pair(document, reader, weights, scale, grid, **({} if axis is None else {"axis": axis}))
    )
