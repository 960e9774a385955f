"""The values of the three axes, and the words that reports use for them."""

from enum import Enum
from typing import Final, Literal, get_args

Precision = Literal["int4", "int8", "fp4", "fp8", "fp16", "bf16", "tf32", "fp32", "fp64", "unknown"]
Role = Literal[
    "conv", "gemm", "attention", "softmax", "pointwise", "norm", "pool", "reduce", "reformat", "quantize", "copy",
    "comm", "other", "unknown",
]  # fmt: skip
Unit = Literal["tensor_core", "cuda_core", "dla", "unknown"]

Work = Literal["projections", "attention", "softmax", "norms", "activations", "quantization", "copies", "other"]
"""What the kernels inside a compiled block do."""

LayerPrecision = Precision | Literal["mixed"]
"""A block that TensorRT compiles as a whole can multiply in several."""
Class = LayerPrecision | Literal["reformat", "no-multiply"]


class Evidence(str, Enum):
    """What decided a label, the strongest first."""

    COUNTERS = "counters"
    KERNEL_NAME = "kernel-name"
    TACTIC = "layer-info: tactic"
    LAYER_TYPE = "layer-info: type"
    TENSOR_TYPES = "layer-info: tensor types"
    MODEL = "model"
    BUILD_FLAGS = "build-flags"
    LAYER_NAME = "layer-name"
    INFERRED = "inferred"


FROM_LAYER_INFO = frozenset(source.value for source in (Evidence.TACTIC, Evidence.LAYER_TYPE, Evidence.TENSOR_TYPES))
UNKNOWN: Final = "unknown"
NO_MULTIPLY: Final = "no-multiply"
PRECISIONS: dict[str, Precision] = {name: name for name in get_args(Precision)}
CLASSES: tuple[Class, ...] = (*get_args(Precision), "reformat", NO_MULTIPLY)
UNTYPED_CLASSES = frozenset({UNKNOWN, NO_MULTIPLY})
MULTIPLY_ROLES = frozenset({"conv", "gemm", "attention"})
CONVERSION_ROLES = frozenset({"reformat", "quantize"})
QUANTIZED_TYPES = ("int8", "fp8", "int4", "fp4")
HALF_TYPES = frozenset({"fp16", "bf16"})
FULL_TYPES = frozenset({"fp32", "tf32"})
FLOAT_TYPES = HALF_TYPES | FULL_TYPES
MOSTLY = 0.5
MOST_UNSEEN = 0.2
"""With more of the time than this hidden or unexplained, the rest could not carry a conclusion."""

ROLE_WORDS = {
    "conv": "a convolution",
    "gemm": "a matrix multiply",
    "attention": "fused attention",
    "pointwise": "an elementwise operation",
    "softmax": "a softmax",
    "norm": "a normalisation",
    "pool": "a pooling",
    "reduce": "a reduction",
    "reformat": "a change of a tensor's type or layout",
    "quantize": "a conversion to or from a quantized type",
    "copy": "a copy, slice, gather or fill",
    "comm": "communication between GPUs",
    "other": "supporting work",
    "unknown": "a kernel of unknown purpose",
}
UNIT_WORDS = {"tensor_core": "tensor cores", "cuda_core": "CUDA cores", "dla": "the DLA"}


def class_of(precision: LayerPrecision, role: Role) -> Class:
    if role in CONVERSION_ROLES:
        return "reformat"
    return NO_MULTIPLY if precision == UNKNOWN and role not in MULTIPLY_ROLES and role != UNKNOWN else precision


def display(name: str) -> str:
    """A precision or class as people write it: INT8, but reformat."""
    return name.upper() if any(character.isdigit() for character in name) else name
