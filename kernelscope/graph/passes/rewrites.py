"""Edits that change a convolution's weights, and leave its arithmetic as it was."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Array, Document, given, input_of
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.net.operators import DEQUANTIZE
from kernelscope.graph.placement.grids import Grid
from kernelscope.model.edits import Action

_REWRITTEN = {
    "fold-batchnorm": "BatchNormalization",
    "split-conv": "Split",
    "conv-to-matmul": "Conv",
    "name-kernel": "Conv",
}


def obstacle(document: Document, action: Action, node: ir.Node) -> str | None:
    """Why a node cannot be rewritten so."""
    if node.op_type != _REWRITTEN.get(action, node.op_type):
        return f"the node is no {_REWRITTEN[action]}"
    if action == "name-kernel" and min(document.fact(given(node, 1)).shape or [-1]) < 0:
        return "the shape of its weights is not known"
    if action == "conv-to-matmul" and not document.has_fixed_size(given(node, 0)):
        return "the height and width of its input are not fixed"
    return None


def _weights(document: Document, convolution: ir.Node, channels: int) -> tuple[Array, Array, Array | None]:
    """Float weights, the bias, and each output channel's scale if the weights have a pair."""
    stored, bias = given(convolution, 1), input_of(convolution, 2)
    pair = stored.producer()
    scales = document.constant(pair.inputs[1]) if pair and pairs.is_op(pair, DEQUANTIZE) else None
    weights = document.later(pairs.unquantized(document, stored))()
    biases = document.later(bias)() if bias else np.zeros(channels, weights.dtype)
    fits = scales is not None and scales.size in (1, channels)
    return (
        weights,
        biases,
        np.broadcast_to(scales.astype("f4").ravel(), channels) if fits and scales is not None else None,
    )


def _set_weights(
    document: Document, node: ir.Node, weights: Array, bias: Array, scales: Array | None, grid: Grid
) -> None:
    node.resize_inputs(3)
    node.replace_input_with(1, document.add_constant(f"{node.name}_weight", weights))
    node.replace_input_with(2, document.add_constant(f"{node.name}_bias", bias.astype(weights.dtype)))
    known: Callable[[], Array] | None = None if scales is None else partial(np.asarray, scales)
    pairs.quantize_weights(document, node, 1, grid, known)


def fold_batchnorm(document: Document, norm: ir.Node, grid: Grid) -> bool:
    """Each channel's scale is multiplied as its weights are, so that they round to the same integers."""
    convolution = given(norm, 0).producer()
    if convolution is None or convolution.op_type != "ConvTranspose":
        return False
    gain, shift, mean, variance = (document.later(given(norm, position))().astype("f4") for position in range(1, 5))
    factor = gain / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
    weights, bias, scales = _weights(document, convolution, len(factor))
    folded = (weights * factor.reshape(-1, *[1] * (weights.ndim - 2))).astype(weights.dtype)
    _set_weights(
        document,
        convolution,
        folded,
        (bias - mean) * factor + shift,
        scales * np.abs(factor) if scales is not None and grid.deconv_axis else None,
        grid,
    )
    document.supplant(norm.outputs[0], convolution.outputs[0])
    return True


def _steps_before(document: Document, split: ir.Node) -> list[ir.Node]:
    """The convolution and its activation, in running order."""
    found, waiting = set[ir.Node](), [given(split, 0)]
    while waiting:
        node = waiting.pop().producer()
        if node and node not in found:
            found.add(node)
            waiting += [] if node.op_type == "Conv" else [v for v in node.inputs if v and not document.is_constant(v)]
    return [node for node in split.graph or () if node in found]


def split_convolution(document: Document, split: ir.Node, grid: Grid) -> dict[str, str]:
    """Returns the names of the new nodes, with those of the nodes that they stand for."""
    steps, origins, start = _steps_before(document, split), {}, 0
    sizes = [(document.fact(output).shape or [0, 0])[1] for output in split.outputs]
    weights, bias, scales = _weights(document, steps[0], sum(sizes))
    for number, (output, size) in enumerate(zip(split.outputs, sizes, strict=True)):
        part, start = slice(start, start + size), start + size
        copies: dict[ir.Value | None, ir.Value] = {}
        for node in steps:
            inputs = [copies.get(value, value) for value in node.inputs]
            fact = Fact(*document.fact(output))
            copy = document.insert(split, node.op_type, inputs, f"{node.name}_part{number}", fact, **node.attributes)
            copies[node.outputs[0]], made = copy, copy.producer()
            assert made is not None
            origins[made.name or ""] = node.name or ""
            if node is steps[0]:
                _set_weights(document, made, weights[part], bias[part], None if scales is None else scales[part], grid)
        document.supplant(output, copies[steps[-1].outputs[0]])
    return origins


def patches_to_matmul(document: Document, convolution: ir.Node, scale: float | None, grid: Grid) -> None:
    """Each patch becomes a row. The result is laid out as the convolution's was. Without a scale, it is in float."""
    image, name = pairs.unquantized(document, given(convolution, 0)), convolution.name
    _, channels, height, width = document.fact(image).shape or []
    count, _, high, wide = document.fact(given(convolution, 1)).shape or []
    weights, bias, scales = _weights(document, convolution, count)
    rows, columns, fact = height // high, width // wide, Fact(pairs.float_type(document, image))

    def step(op_type: str, *inputs: ir.Value, **attributes: list[int]) -> ir.Value:
        return document.insert(convolution, op_type, inputs, f"{name}/{op_type}", fact, **attributes)

    def reshaped(value: ir.Value, *shape: int) -> ir.Value:
        return step("Reshape", value, document.add_constant(f"{name}_shape", np.array([0, *shape], "i8")))

    tiles = step("Transpose", reshaped(image, channels, rows, high, columns, wide), perm=[0, 2, 4, 1, 3, 5])
    patches = reshaped(tiles, rows * columns, weights[0].size)
    if scale:
        patches = pairs.activation_pair(document, convolution, patches, scale, grid)
    product = step("MatMul", patches, document.add_constant(f"{name}_weight", weights.reshape(count, -1).T))
    if scale and (multiply := product.producer()):
        pairs.quantize_weights(document, multiply, 1, grid, None if scales is None else partial(np.asarray, scales))
    tokens = step("Add", product, document.add_constant(f"{name}_bias", bias.astype(weights.dtype)))
    document.supplant(convolution.outputs[0], reshaped(step("Transpose", tokens, perm=[0, 2, 1]), count, rows, columns))
