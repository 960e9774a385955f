"""Seeded random Q/DQ graphs: a few layers with sound pairs, and up to two oddities that TensorRT may refuse."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper

WIDTH, SIDE = 16, 4
IMAGE = [2, WIDTH, SIDE, SIDE]
ON_ACTIVATIONS = (
    "zero-point", "uint8", "uint8-zero-point", "int16", "no-zero-point", "per-channel", "zero-scale", "negative-scale",
    "input-scale", "cast-inside", "microsoft", "one-element", "two-scales", "twice", "lone-quantize", "fp8", "e5m2",
)  # fmt: skip
ON_WEIGHTS = (
    "stored", "stored-uint8", "stored-zero-point", "stored-no-zero-point", "other-axis", "no-axis", "negative-axis",
    "dead-channel", "per-tensor", "float-weights", "int32-bias", "int8-bias", "weights-zero-point",
)  # fmt: skip
ON_MATRICES = ("int4", "int4-zero-point", "uint4", "blocked-int8", "blocked-uint8")
LAYERS = ("operator", "operator", "operator", "operator", "integer-operator", "scalar")
ODDITIES = ON_ACTIVATIONS + ON_WEIGHTS + ON_MATRICES + LAYERS
_OPSETS = {"int16": 21, "fp8": 19, "e5m2": 19} | dict.fromkeys(ON_MATRICES, 21)
_UNARY = {
    "Hardmax": 13, "Mish": 18, "Gelu": 20, "HardSwish": 14, "Softsign": 13, "Erf": 13, "Celu": 13, "Sign": 13,
    "Shrink": 13, "MeanVarianceNormalization": 13, "LpNormalization": 13, "Swish": 24, "Trilu": 14, "Round": 13,
}  # fmt: skip
_OTHERS = {"Det": 13, "BitwiseNot": 18, "NonZero": 13, "Unique": 13, "SequenceAt": 13, "QuickGelu": 13, "Compress": 13}


class Sketch:
    """Every layer keeps the shape IMAGE, so that any may follow any other."""

    def __init__(self, seed: int) -> None:
        self.chance, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self.oddities = self.chance.sample(ODDITIES, self.chance.choice([0, 1, 1, 1, 2, 2]))
        self._names_kernels = seed % 10 != 9
        self._unused = list(self.oddities)
        self._operator = self.chance.choice(sorted(_UNARY | _OTHERS))
        least = [(_OPSETS | {"operator": (_UNARY | _OTHERS)[self._operator]}).get(name, 0) for name in self.oddities]
        self._opset = max([self.chance.choice([13, 13, 14, 16, 17, 17, 18, 19, 21]), *least])
        plain = not {"operator", "integer-operator"} & set(self.oddities)
        self._floats = T.FLOAT16 if self._opset >= 19 and plain and self.chance.random() < 0.5 else T.FLOAT
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs = [helper.make_tensor_value_info("x", self._floats, IMAGE)]

    def _take(self, among: Sequence[str], likelihood: float = 1) -> str | None:
        name = next((name for name in self._unused if name in among), None)
        if name is None or self.chance.random() > likelihood:
            return None
        self._unused.remove(name)
        return name

    def _constant(self, values: Any, dtype: int | None = None) -> str:
        array = np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(dtype or self._floats))
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def _node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}{len(self._nodes)}"
        if op_type == "Conv" and not self._names_kernels:
            del attributes["kernel_shape"]
        self._nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def _factors(self, scale: Any, dtype: int = T.INT8, zero: int | None = 0) -> list[str]:
        zeros = [] if zero is None else [self._constant(np.full(np.shape(scale), zero), dtype)]
        return [self._constant(scale), *zeros]

    def _pair(self, x: str, factors: Sequence[str], **attributes: Any) -> str:
        quantized = self._node("QuantizeLinear", x, *factors, **attributes)
        return self._node("DequantizeLinear", quantized, *factors, **attributes)

    def _stored(self, shape: Sequence[int], dtype: int, factors: Sequence[str], **attributes: Any) -> str:
        integers = self._constant(self._numbers.integers(0, 8, shape), dtype)
        return self._node("DequantizeLinear", integers, *factors, **attributes)

    def activation(self, x: str, likelihood: float = 0.5) -> str:
        oddity, scale = self._take(ON_ACTIVATIONS, likelihood), 0.04
        forms = {
            "zero-point": (scale, T.INT8, self.chance.choice([-128, -3, 20])), "uint8": (scale, T.UINT8),
            "uint8-zero-point": (scale, T.UINT8, 128), "int16": (scale / 256, T.INT16), "zero-scale": (0,),
            "no-zero-point": (scale, T.INT8, None), "per-channel": (np.linspace(0.03, 0.05, WIDTH),),
            "negative-scale": (-scale,), "one-element": ([scale],), "fp8": (0.01, T.FLOAT8E4M3FN),
            "e5m2": (0.01, T.FLOAT8E5M2),
        }  # fmt: skip
        factors = self._factors(*forms.get(oddity, (scale,)))
        if oddity == "input-scale":
            self._inputs.append(helper.make_tensor_value_info("scale", self._floats, []))
            factors[0] = "scale"
        if oddity in ("cast-inside", "two-scales", "lone-quantize"):
            x = self._node("QuantizeLinear", x, *factors)
            if oddity == "lone-quantize":
                return self._node("Mul", self._node("Cast", x, to=self._floats), factors[0])
            x = self._node("Cast", x, to=T.INT8) if oddity == "cast-inside" else x
            return self._node("DequantizeLinear", x, *(self._factors(0.05) if oddity == "two-scales" else factors))
        attributes = {"per-channel": {"axis": 1}, "microsoft": {"domain": "com.microsoft"}}.get(oddity, {})
        return self._pair(self._pair(x, factors) if oddity == "twice" else x, factors, **attributes)

    def weights(self, shape: Sequence[int], axis: int) -> str:
        oddity = self._take([name for name in ON_WEIGHTS if "bias" not in name], 0.7)
        axis = {"other-axis": 1 - axis, "negative-axis": axis - len(shape)}.get(oddity, axis)
        scales, written = np.full(shape[axis], 0.002), {} if oddity == "no-axis" else {"axis": axis}
        if oddity and oddity.startswith("stored"):
            dtype = T.UINT8 if oddity == "stored-uint8" else T.INT8
            zero = {"stored-zero-point": 3, "stored-no-zero-point": None}.get(oddity, 0)
            return self._stored(shape, dtype, self._factors(scales, dtype, zero), **written)
        values = self._constant(self._numbers.uniform(-0.2, 0.2, shape))
        if oddity == "float-weights":
            return values
        scales[0] *= oddity != "dead-channel"
        zero = 2 if oddity == "weights-zero-point" else 0
        return self._pair(values, self._factors(0.002 if oddity == "per-tensor" else scales, zero=zero), **written)

    def _bias(self, size: int) -> str:
        if oddity := self._take(["int32-bias", "int8-bias"]):
            dtype = T.INT32 if oddity == "int32-bias" else T.INT8
            return self._stored([size], dtype, self._factors(0.001, dtype))
        return self._constant(self._numbers.uniform(-0.1, 0.1, size))

    def conv(self, x: str, likelihood: float = 0.5) -> str:
        size, group = self.chance.choice([(1, 1), (3, 1), (3, WIDTH), (3, 2)])
        operands = self.activation(x, likelihood), self.weights([WIDTH, WIDTH // group, size, size], 0)
        return self._node(
            "Conv", *operands, self._bias(WIDTH), pads=[size // 2] * 4, group=group, kernel_shape=[size] * 2
        )

    def deconv(self, x: str) -> str:
        weights = self.weights([WIDTH, 2 * WIDTH, 2, 2], self.chance.choice([0, 1]))
        larger = self._node("ConvTranspose", self.activation(x), weights, strides=[2, 2])
        return self._node(
            "Conv",
            self.activation(larger),
            self.weights([WIDTH, 2 * WIDTH, 2, 2], 0),
            strides=[2, 2],
            kernel_shape=[2, 2],
        )

    def _reshaped(self, x: str, shape: Sequence[int]) -> str:
        return self._node("Reshape", x, self._constant(shape, T.INT64))

    def _blocked(self, oddity: str, shape: Sequence[int]) -> str:
        dtype = {"uint4": T.UINT4, "blocked-int8": T.INT8, "blocked-uint8": T.UINT8}.get(oddity, T.INT4)
        factors = self._factors(np.full([shape[0] // 32, shape[1]], 0.02), dtype, 2 * (oddity == "int4-zero-point"))
        return self._stored(shape, dtype, factors, axis=0, block_size=32)

    def matmul(self, x: str) -> str:
        blocked, rows = self._take(ON_MATRICES), self._reshaped(x, [2, 4, 64])
        for shape in ([64, 32], [32, 64]):
            weights = self._blocked(blocked, shape) if blocked else self.weights(shape, 1)
            rows, blocked = (
                self._node("MatMul", rows if blocked else self._pair(rows, self._factors(0.04)), weights),
                None,
            )
        return self._reshaped(rows, IMAGE)

    def gemm(self, x: str) -> str:
        rows, turned = self._pair(self._reshaped(x, [32, 16]), self._factors(0.04)), self.chance.choice([0, 1])
        weights = self.weights([16, 16], 1 - turned)
        return self._reshaped(self._node("Gemm", rows, weights, self._bias(16), transB=turned), IMAGE)

    def residual(self, x: str) -> str:
        return self._node("Relu", self._node("Add", self.conv(x), self.activation(x)))

    def pool(self, x: str) -> str:
        kind = self.chance.choice(["MaxPool", "AveragePool"])
        return self._node(kind, self.activation(x), kernel_shape=[3, 3], pads=[1] * 4)

    def _odd_layer(self, x: str, oddity: str) -> str:
        if oddity == "scalar":
            return self._node("Mul", x, self._pair(self._constant(0.5), self._factors(0.01)))
        if oddity == "integer-operator":
            factors, weights = self._factors(0.04), self._numbers.integers(-50, 50, [WIDTH, WIDTH, 1, 1])
            operands = self._node("QuantizeLinear", x, *factors), *factors, self._constant(weights, T.INT8)
            result = self._node("QLinearConv", *operands, *self._factors(0.004), *factors)
            return self._node("DequantizeLinear", result, *factors)
        name = self._operator
        if name in _UNARY or name == "QuickGelu":
            return self._node(name, x, domain="" if name in _UNARY else "com.microsoft")
        if name == "SequenceAt":
            return self._node(name, self._node("SequenceConstruct", x, x), self._constant(1, T.INT64))
        operands = {"BitwiseNot": lambda: [self._node("Cast", x, to=T.INT32)]}.get(name, lambda: [x])()
        made = self._node(name, *operands, *([self._constant([1, 0, 1], T.BOOL)] if name == "Compress" else []))
        return self._node("Add", x, self._node("ReduceMean", self._node("Cast", made, to=self._floats), keepdims=0))

    def model(self) -> onnx.ModelProto:
        x = self.conv("x")
        for _ in range(self.chance.randint(0, 2)):
            x = self.chance.choice([self.conv, self.deconv, self.matmul, self.gemm, self.residual, self.pool])(x)
        x = self.matmul(x) if set(self._unused) & set(ON_MATRICES) else x
        while oddity := self._take(LAYERS):
            x = self._odd_layer(x, oddity)
        result = helper.make_tensor_value_info(self.conv(x, likelihood=1), self._floats, IMAGE)
        graph = helper.make_graph(self._nodes, "random", self._inputs, [result], self._constants)
        opsets = [helper.make_opsetid("", self._opset)]
        version = helper.find_min_ir_version_for(opsets)
        opsets += [helper.make_opsetid(domain, 1) for domain in {node.domain for node in self._nodes} - {""}]
        used = [self._operator if name == "operator" else name for name in self.oddities if name not in self._unused]
        used += [] if self._names_kernels else ["no-kernel-shape"]
        about = " ".join([f"opset-{self._opset}", *(["fp16"] if self._floats == T.FLOAT16 else []), *used])
        return helper.make_model(graph, opset_imports=opsets, ir_version=version, doc_string=about)
