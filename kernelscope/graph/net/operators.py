"""ONNX's operators, by how TensorRT treats them beside Q/DQ nodes."""

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
CONVOLUTIONS = frozenset({"Conv", "ConvTranspose"})
MULTIPLIES = CONVOLUTIONS | {"Gemm", "MatMul"}
REARRANGING = frozenset(
    {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Cast", "Concat", "Pad"}
    | {"DepthToSpace", "SpaceToDepth", "Resize", "Upsample"}
)
"""Every value that goes in comes out. A Resize belongs here only when it takes the nearest value."""
COMMUTING = REARRANGING | {"MaxPool", "GlobalMaxPool", "Slice", "Split", "Gather"}
"""These only pick or move values, so TensorRT moves a Q before them and a DQ after them."""
COPIED_INTO_CONCAT = frozenset({"Resize", "Upsample", "Split"})
"""These do not write into a Concat's memory as a convolution does, so a layer copies their output there."""
AVERAGING = frozenset({"AveragePool", "GlobalAveragePool", "ReduceMean", "Resize", "Upsample"})
AFFINE = frozenset({"BatchNormalization", "Add", "Sub", "Mul", "Div"})
"""With constants for the other inputs, these fold into the weights and bias of the convolution before them."""
UP_TO_ONE = frozenset({"Sigmoid", "HardSigmoid", "Tanh", "Erf", "Softsign", "Softmax"})
SHRINKING = frozenset({"Relu", "LeakyRelu", "Clip", "HardSwish", "Gelu", "Mish", "Abs", "Neg"})
"""No output is larger in magnitude than its input."""
POINTWISE = (AFFINE | UP_TO_ONE | SHRINKING) - {"Softmax"} | (
    {"PRelu", "Elu", "Selu", "Celu", "Softplus", "Exp", "Log", "Sqrt", "Reciprocal", "Pow", "Min", "Max"}
)
JOINS = frozenset({"Add", "Sum", "Sub", "Mul"})
"""Of two activations, these run in INT8 if both inputs and the output are quantized."""
LAYER_NORMS = frozenset({"LayerNormalization", "RMSNormalization"})
ATTENTION = frozenset({"Attention", "com.microsoft::MultiHeadAttention", "com.microsoft::GroupQueryAttention"})
"""Attention as one node. Its fused kernel reads floats, so it needs no pairs."""
CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})
SHAPE_READERS = frozenset({"Shape", "Size"})


ACTIVATION = "Activation"
"""Stands for an activation of which a layer file or a name does not give the kind."""
