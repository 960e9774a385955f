"""A BatchNorm, folded into the transposed convolution before it."""

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Document, given
from kernelscope.graph.placement import reasons
from kernelscope.graph.placement.grids import Grid
from kernelscope.graph.rewrites.convolutions import set_weights, weights_of
from kernelscope.graph.rewrites.rewrite import Rewrite
from kernelscope.model.edits import Edit


def _fits(document: Document, node: ir.Node) -> bool:
    return node.op_type == "BatchNormalization" and pairs.is_op(given(node, 0).producer(), "ConvTranspose")


def _apply(document: Document, norm: ir.Node, edit: Edit, grid: Grid) -> None:
    """Each channel's scale is multiplied as its weights are, so that they round to the same integers."""
    convolution = given(norm, 0).producer()
    assert convolution is not None
    gain, shift, mean, variance = (document.later(given(norm, position))().astype("f4") for position in range(1, 5))
    factor = gain / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
    weights, bias, scales = weights_of(document, convolution, len(factor))
    folded = (weights * factor.reshape(-1, *[1] * (weights.ndim - 2))).astype(weights.dtype)
    new_scales = scales * np.abs(factor) if scales is not None and grid.deconv_axis else None
    set_weights(document, convolution, folded, (bias - mean) * factor + shift, new_scales, grid)
    document.supplant(norm.outputs[0], convolution.outputs[0])


REWRITE = Rewrite(
    name="fold-batchnorm",
    what="Fold the BatchNorm into the weights",
    why=reasons.DECONV_BATCHNORM.why,
    fits=_fits,
    apply=_apply,
)
