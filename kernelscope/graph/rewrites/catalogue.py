"""Every Rewrite, in the order in which they are made."""

from kernelscope.graph.rewrites import conv_to_matmul, fold_batchnorm, gelu_to_tanh, pick_early, split_conv

REWRITES = (
    fold_batchnorm.REWRITE,
    split_conv.REWRITE,
    gelu_to_tanh.REWRITE,
    pick_early.REWRITE,
    conv_to_matmul.REWRITE,
)
BY_NAME = {rewrite.name: rewrite for rewrite in REWRITES}
