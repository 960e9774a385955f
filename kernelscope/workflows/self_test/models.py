"""The two small models of the self-test, with seeded random weights and a batch of data each."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_OPSET = 13
_ACTIVATION_RANGE = 6.0


class _Builder:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def constant(self, values: Any, dtype: str = "f4") -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def noise(self, shape: tuple[int, ...], fan_in: int) -> str:
        return self.constant(self._random.standard_normal(shape) / fan_in**0.5)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"/step{len(self._nodes)}/{kind}"
        self._nodes.append(helper.make_node(kind, inputs, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    def pair(self, x: str, largest: float) -> str:
        grid = self.constant(largest / 127), self.constant(0, "i1")
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *grid), *grid)

    def quantized_conv(self, x: str, width: int) -> str:
        fan_in = width * 9
        weights = self.pair(self.noise((width, width, 3, 3), fan_in), 4.5 / fan_in**0.5)
        operands = self.pair(x, _ACTIVATION_RANGE), weights, self.noise((width,), 100)
        return self.op("Conv", *operands, kernel_shape=[3, 3], pads=[1] * 4)

    def linear(self, x: str, before: int, after: int) -> str:
        return self.op("Add", self.op("MatMul", x, self.noise((before, after), before)), self.noise((after,), 100))

    def save(self, path: Path, shape: tuple[int, ...]) -> Path:
        """The last node gives the output, which has the shape of the input."""
        self._nodes[-1].output[0] = "y"
        x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
        graph = helper.make_graph(self._nodes, path.stem, [x], [y], self._constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=8), path)
        np.save(data_of(path), self._random.standard_normal(shape, "f4"))
        return path


def data_of(model: Path) -> Path:
    return model.with_suffix(".npy")


def convolutions(folder: Path) -> Path:
    """Residual blocks with pairs only before each convolution: a slow placement, for `lint` and `fix` to work on."""
    net, width = _Builder(), 64
    x = net.op("Relu", net.quantized_conv("x", width))
    for _ in range(2):
        inner = net.op("Relu", net.quantized_conv(x, width))
        x = net.op("Relu", net.op("Add", net.quantized_conv(inner, width), x))
    return net.save(folder / "convolutions.onnx", (8, width, 56, 56))


def attention(folder: Path) -> Path:
    """One float block, with a head size and a length at which INT8 attention fuses."""
    net, batch, length, heads, size = _Builder(), 8, 128, 4, 64
    width = heads * size

    def projection(*order: int) -> str:
        split = net.op("Reshape", net.linear("x", width, width), net.constant([batch, length, heads, size], "i8"))
        return net.op("Transpose", split, perm=order)

    scores = net.op("Div", net.op("MatMul", projection(0, 2, 1, 3), projection(0, 2, 3, 1)), net.constant(size**0.5))
    mixed = net.op("MatMul", net.op("Softmax", scores, axis=-1), projection(0, 2, 1, 3))
    joined = net.op(
        "Reshape", net.op("Transpose", mixed, perm=[0, 2, 1, 3]), net.constant([batch, length, width], "i8")
    )
    x = net.op("Add", net.linear(joined, width, width), "x")
    net.op("Add", net.linear(net.op("Relu", net.linear(x, width, 4 * width)), 4 * width, width), x)
    return net.save(folder / "attention.onnx", (batch, length, width))
