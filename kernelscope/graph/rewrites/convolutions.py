"""Reading and replacing the weights of a convolution, which may have a pair."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Array, Document, given, input_of
from kernelscope.graph.net.operators import DEQUANTIZE
from kernelscope.graph.placement.grids import Grid


def weights_of(document: Document, convolution: ir.Node, channels: int) -> tuple[Array, Array, Array | None]:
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


def set_weights(
    document: Document, node: ir.Node, weights: Array, bias: Array, scales: Array | None, grid: Grid
) -> None:
    node.resize_inputs(3)
    node.replace_input_with(1, document.add_constant(f"{node.name}_weight", weights))
    node.replace_input_with(2, document.add_constant(f"{node.name}_bias", bias.astype(weights.dtype)))
    known: Callable[[], Array] | None = None if scales is None else partial(np.asarray, scales)
    pairs.quantize_weights(document, node, 1, grid, known)
