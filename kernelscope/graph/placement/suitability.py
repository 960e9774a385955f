"""Which multiplies suit INT8, by their shapes, and how much work each is."""

from math import prod

from kernelscope.graph.net import operators
from kernelscope.graph.net.index import Net, Op
from kernelscope.graph.net.patterns import Attention
from kernelscope.graph.placement.grids import Target
from kernelscope.toolchain.gpus import IMAGE_CHANNELS, fuses_int8_attention

PATCH_STRIDE = 4
"""TensorRT's INT8 kernels for images have strides of 1 and 2. Past those it pads three channels to 32."""
HOPELESS_STRIDE = 8
"""With patches this large, INT8 loses by so much that no trial is spent on it."""
NARROWEST = 16
"""A tensor core multiplies INT8 in tiles of at least this width."""


def _integer(op: Op, name: str, default: int) -> int:
    value = op.node.attributes.get(name, default)
    return value if isinstance(value, int) else default


def sizes(net: Net, op: Op) -> tuple[int, int] | None:
    """Input and output channels, or a matrix multiply's K and N."""
    weights = net.shape(op.operands[1].tensor)
    if len(weights) < 2 or min(weights[:2] if op.type != "MatMul" else weights[-2:]) < 0:
        return None
    if op.type == "Conv":
        return weights[1] * _integer(op, "group", 1), weights[0]
    if op.type == "ConvTranspose":
        return weights[0], weights[1] * _integer(op, "group", 1)
    return (weights[1], weights[0]) if _integer(op, "transB", 0) else (weights[-2], weights[-1])


def operations(net: Net, op: Op) -> int:
    if op.type in operators.CONVOLUTIONS:
        moving = op.output if op.type == "Conv" else op.inputs[0].tensor
        return 2 * net.elements(moving) * prod(max(1, size) for size in net.shape(op.operands[1].tensor)[1:])
    return 2 * net.elements(op.output) * (sizes(net, op) or (1, 1))[0]


def _reads_an_image(net: Net, op: Op) -> bool:
    channels = sizes(net, op)
    return bool(op.type == "Conv" and channels and channels[0] <= IMAGE_CHANNELS)


def is_patch_embedding(net: Net, op: Op, stride: int = PATCH_STRIDE) -> bool:
    strides = op.node.attributes.get("strides")
    return isinstance(strides, list) and len(strides) > 1 and max(strides) >= stride and _reads_an_image(net, op)


def pads_its_image(net: Net, op: Op, target: Target) -> bool:
    """Whether it reads an image through a window that INT8's kernels for images do not have."""
    window = list(net.shape(op.operands[1].tensor)[2:])
    is_odd = len(window) == 2 and window not in ([size, size] for size in target.release.features.int8_image_windows)
    return is_odd and target.grid.dtype == "int8" and _reads_an_image(net, op)


def tiles_its_input(net: Net, op: Op) -> bool:
    """Whether a convolution reads each pixel exactly once, which makes it one matrix multiply."""
    attributes, image, weights = op.node.attributes, net.shape(op.inputs[0].tensor), net.shape(op.inputs[1].tensor)
    plain = {"strides": weights[2:], "pads": [0] * 4, "dilations": [1, 1], "group": 1}
    if len(image) != 4 or len(weights) != 4 or min(image[1:]) < 0 or not op.node.fixed_size:
        return False
    fits = all(size % patch == 0 for size, patch in zip(image[2:], weights[2:], strict=True))
    return fits and all(attributes.get(name, value) == value for name, value in plain.items())


def is_narrow(net: Net, op: Op) -> bool:
    """Too few channels, or too few rows, to fill a tensor core's tile. An image's own channels have special kernels."""
    channels = sizes(net, op)
    if op.type in operators.CONVOLUTIONS:
        return bool(channels and (IMAGE_CHANNELS < channels[0] < NARROWEST or channels[1] < NARROWEST))
    output = net.shape(op.output)
    is_vector = len(net.shape(op.operands[1].tensor)) == 1 or (bool(output) and set(output[:-1]) <= {1})
    return is_vector or bool(channels and min(channels) < NARROWEST)


def is_long(net: Net, attention: Attention, target: Target) -> bool:
    """Too long to be fused. That limit, like the one on heads, is INT8's alone."""
    length = max(net.shape(attention.scores.output)[-2:], default=0)
    return target.grid.dtype == "int8" and length > target.release.features.int8_attention_length


def head_size(net: Net, attention: Attention) -> int | None:
    known = [*net.shape(attention.scores.operands[0].tensor)[-1:], *net.shape(attention.weighted.output)[-1:]]
    return next((size for size in known if size > 0), None)


def has_odd_heads(net: Net, attention: Attention, target: Target) -> bool:
    fused = (None, *target.release.features.int8_attention_heads)
    return target.grid.dtype == "int8" and head_size(net, attention) not in fused


def never_fuses_attention(target: Target) -> bool:
    return target.grid.dtype == "int8" and fuses_int8_attention(target.release.device) is False


def lacks_a_kernel(net: Net, op: Op, target: Target) -> bool:
    weights, takes = net.shape(op.operands[1].tensor), target.release.features
    if op.type not in operators.CONVOLUTIONS or len(weights) < 3:
        return False
    if target.grid.dtype == "fp8":
        return any(size % takes.fp8_conv_channels for size in weights[:2]) or prod(weights[2:]) > takes.fp8_conv_window
    return op.type == "ConvTranspose" and _integer(op, "group", 1) > 1 and weights[1] < takes.deconv_group_channels


def has_known_size(net: Net, op: Op) -> bool:
    """Whether its operations can be counted. An unknown batch scales all multiplies alike."""
    shape = net.shape(op.inputs[0].tensor if op.type == "ConvTranspose" else op.output)
    return bool(shape) and min(shape[1:], default=0) >= 0 and sizes(net, op) is not None


def _weighs_bins(net: Net, op: Op) -> bool:
    """Whether it turns a Softmax over distances into one distance, as from YOLOv8 on. That is part of the decoding."""
    source = net.producer.get(op.inputs[0].tensor)
    while source and source.commutes:
        source = net.producer.get(source.inputs[0].tensor)
    return bool(op.type == "Conv" and source and source.type == "Softmax" and (sizes(net, op) or (0, 0))[1] == 1)


def detection_heads(net: Net) -> set[Op]:
    """The last convolutions of a model that has several, and any that decodes their boxes.

    Nothing behind them needs a pair, so boxes and scores never share a scale.
    """
    decoding = {op for op in net.multiplies if _weighs_bins(net, op)}
    multiplies, feeding = set(net.multiplies) - decoding, set[str]()
    for op in reversed(net.ops):
        if op in multiplies or feeding.intersection(op.node.outputs):
            feeding.update((edge.tensor for edge in op.inputs), op.node.captures)
    last = {op for op in multiplies if op.type == "Conv" and op.output not in feeding}
    ends = {edge.reader for op in last for edge in net.readers[op.output]}
    # Two branches of one residual add, or of one If, are not two heads.
    several = len(last) > len({op.node.scope for op in last})
    return (
        last | decoding if several and not any(end and end.type in operators.JOINS - {"Mul"} for end in ends) else set()
    )
