"""Why a pair belongs somewhere, or does not. `lint`, `fix` and the findings all take their words from here."""

from typing import NamedTuple


class Reason(NamedTuple):
    """`why` follows "because" for one edit. `effect` says what TensorRT does without the edits."""

    id: str
    title: str
    why: str
    effect: str = ""


FLOAT_SKIP = Reason(
    "float-skip",
    "Residual adds have a float skip input",
    "a residual add needs its skip input in INT8",
    "A convolution that absorbs an add writes the type of the skip input. So it writes floats, and the next Q runs as "
    "a layer of its own.",
)
BEFORE_ADD = Reason(
    "pair-before-add",
    "Pairs split convolutions from their adds",
    "a convolution can absorb its add only with no pair between them",
    "The add runs as a layer of its own, which reads and writes the whole tensor once more.",
)
BEFORE_ACTIVATION = Reason(
    "pair-before-activation",
    "Pairs split layers from their activations",
    "a layer can absorb its bias, BatchNorm or activation only with no pair between them",
    "The bias, BatchNorm or activation may run as a layer of its own.",
)
INSIDE_PATTERN = Reason(
    "pair-inside-activation",
    "Pairs stand inside activations or norms",
    "an activation or norm is one step only with no pair inside it",
    "TensorRT no longer recognises the SiLU, GELU or layer norm as one step. TensorRT 8.6 can fail to build it.",
)
HALF_QUANTIZED = Reason(
    "half-quantized",
    "Multiplies have only one quantized input",
    "a multiply runs in INT8 only if both of its inputs are quantized",
    "These multiplies run in float, and pay for their one pair as well.",
)
SCALE_MISMATCH = Reason(
    "scale-mismatch",
    "Tensors that share memory have different scales",
    "a tensor's readers, and both sides of a Concat, Split or MaxPool, need one scale",
    "TensorRT can keep such tensors in INT8 only at one scale. It writes floats or converts them instead.",
)
SHARED_PAIR = SCALE_MISMATCH._replace(why="the tensor is quantized for its other readers")
FLOAT_POOL = Reason(
    "float-pool",
    "Average pools are quantized on one side",
    "an average pool or interpolation needs INT8 on both sides",
    "A Q cannot move across an average. The layer before it writes floats, and the pool runs on them.",
)
FLOAT_ADD = Reason(
    "float-add",
    "Adds that stand alone have float inputs",
    "an add that no convolution absorbs needs INT8 on both inputs",
    "With one float input the whole add runs in float, and the convolution before it loses its activation.",
)
FLOAT_GATE = Reason(
    "float-gate",
    "Gates multiply in float",
    "a gate's Mul needs INT8 on both inputs",
    "With one float input the Mul runs in float, and the convolutions before it write floats.",
)
FLOAT_POINTWISE = Reason(
    "float-pointwise",
    "Activations that stand alone read floats",
    "a BatchNorm or activation that no layer absorbs needs INT8 on its input",
    "The convolutions before them write floats for these readers alone.",
)
INTO_NORM = Reason(
    "conv-into-norm",
    "INT8 convolutions write floats into a layer norm",
    "a convolution is faster when it writes INT8 into a layer norm",
    "The kernels that write floats are slower than those that write INT8.",
)
DECONV_BATCHNORM = Reason(
    "deconv-batchnorm",
    "BatchNorms follow transposed convolutions",
    "a transposed convolution cannot absorb it",
    "TensorRT does not fuse the two, so the BatchNorm runs alone, in float.",
)
BATCHNORM_BEFORE_ADD = BEFORE_ADD._replace(why="a convolution can absorb its add only with no BatchNorm between them")
FLOAT_ATTENTION = Reason(
    "unfused-attention",
    "Attention is left in FP32 between INT8 layers",
    "INT8 attention is fused only if both inputs of both MatMuls are quantized",
    "TensorRT runs it as a GEMM, a softmax and a GEMM in TF32, where INT8 or FP16 attention is one kernel. From "
    "TensorRT 10, a weakly typed build with --fp16 can fuse it as it is.",
)
INSIDE_ATTENTION = Reason(
    "pair-inside-attention",
    "Pairs stand inside attention",
    "attention is fused only with no pair on its scores or mask",
    "TensorRT no longer recognises the attention, and may run it as several kernels.",
)
LONG_ATTENTION = Reason(
    "long-attention",
    "Attention over more than 512 positions is quantized",
    "INT8 attention is not fused over more than 512 positions",
    "TensorRT has no fused INT8 attention of that length, and is likely to run it as several kernels.",
)
HEAD_SIZE = Reason(
    "attention-head-size",
    "Attention is quantized at a head size that INT8 does not fuse",
    "INT8 attention is fused only with a head size of 16, 32 or 64",
    "TensorRT runs it as several kernels, where FP16 attention with the same head size is one.",
)
GPU_ATTENTION = Reason(
    "gpu-attention",
    "Attention is quantized for a GPU that does not fuse it in INT8",
    "INT8 attention is fused only from compute capability 7.5",
    "TensorRT runs it as several kernels on this GPU.",
)
NO_KERNEL = Reason(
    "no-kernel",
    "Convolutions are quantized in shapes that have no fast kernel",
    "this convolution has no fast kernel at that precision",
    "FP8 convolutions need channels in multiples of 16 in each group, and a small window. Others pay for their pairs, "
    "and gain nothing.",
)
PATCH_EMBEDDING = Reason(
    "patch-embedding",
    "The patch embedding is quantized",
    "a patch embedding is faster in float",
    "Its three channels are padded to a whole block of 16 or 32, so most of the work is wasted.",
)
IMAGE_WINDOW = Reason(
    "image-window",
    "The first convolution has a window that does not suit INT8",
    "INT8 has no kernel for an image at that window",
    PATCH_EMBEDDING.effect,
)
STRAY = Reason(
    "stray-pair",
    "Pairs lead to no INT8 layer",
    "no INT8 layer needs it",
    "Each rounds a tensor and turns it back into floats, which costs time and accuracy, and can block a fusion.",
)
NARROW = Reason(
    "narrow-multiply",
    "Some multiplies may be too narrow for INT8",
    "so narrow a multiply may be faster in float",
    "With under 16 channels, or a single row, INT8 can lose to FP16. Only a measurement can tell.",
)
QUANTIZE = Reason("quantize", "The model is not quantized", "the multiply suits INT8")
TOKEN_SKIP = Reason("quantize", QUANTIZE.title, "the skip input is quantized for the next multiply anyway")
CHOSEN = Reason("chosen", "Another placement was chosen", "the search or the scheme chose that")
RECALIBRATED = Reason(
    "recalibrated", "Scales were measured again", "the calibration data gives the tensor another range"
)
HALF_ATTENTION = CHOSEN._replace(why="TensorRT can fuse attention in FP16")
SPLIT_CONV = CHOSEN._replace(why="each part can then be written straight into its Concat")

# Why a multiply is left in float. These have no edit, so `why` is about the multiplies.
TOO_NARROW = Reason("narrow", "", "they are too narrow for INT8 to pay")
HEADS = Reason("heads", "", "they are a detector's heads, where INT8 costs most accuracy")
AUTHORS_CHOICE = Reason("author", "", "the model's author left them so")
BEHIND_FLOAT_ATTENTION = "INT8 behind float attention is reported to give wrong values on this TensorRT"
BEFORE_FLOAT_GELU = "INT8 before a GELU that feeds floats is reported to give NaN on this TensorRT"
IN_A_LOOP = Reason("loop", "", "they are inside a Loop or Scan")
