"""Every Rewrite, in the order in which they are made."""

from kernelscope.graph.rewrites import (
    add_bias,
    conv_to_2d,
    conv_to_matmul,
    drop_nan_guard,
    flatten_tokens,
    fold_batchnorm,
    fold_factor,
    fold_shapes,
    gelu_to_tanh,
    join_parts,
    pick_early,
    shrink_squares,
    split_conv,
    store_mask,
)

REWRITES = (
    fold_shapes.REWRITE,
    drop_nan_guard.REWRITE,
    store_mask.REWRITE,
    fold_factor.REWRITE,
    add_bias.REWRITE,
    fold_batchnorm.REWRITE,
    split_conv.REWRITE,
    conv_to_2d.REWRITE,
    join_parts.REWRITE,
    gelu_to_tanh.REWRITE,
    pick_early.REWRITE,
    conv_to_matmul.REWRITE,
    flatten_tokens.REWRITE,
    shrink_squares.REWRITE,
)
BY_NAME = {rewrite.name: rewrite for rewrite in REWRITES}
