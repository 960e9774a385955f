"""What a builder's flag for FP16 would ruin, though every run in FP32 looks right."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

import kernelscope
from kernelscope.graph import loading
from kernelscope.graph.passes import editing, floats
from kernelscope.quantize import watching
from tests.networks import Net

DATA = {"x": np.random.default_rng(0).standard_normal((64, 32), "f4")}


def normed(size, square="Pow", total="ReduceMean", mask=0):
    """A root mean square norm, as T5 spells it, on values of about that size."""
    net = Net(opset=17)
    x = net.op("Mul", net.linear(net.input("x", ["batch", 32]), 32, 32), net.constant(size))
    squares = net.op("Pow", x, net.constant(2)) if square == "Pow" else net.op("Mul", x, x)
    mean = (
        net.op(total, squares, axes=[-1]) if total == "ReduceMean" else net.op(total, squares, net.constant([-1], "i8"))
    )
    y = net.linear(net.op("Div", x, net.op("Sqrt", net.op("Add", mean, net.constant(1e-6)))), 32, 32)
    y = net.op("Softmax", net.op("Add", y, net.constant(mask * (np.arange(32) < 4)))) if mask else y
    return net.save("model.onnx", {y: 2})


def fixed(**given):
    options = {"calib": DATA, "measure": False, "batch": 16, "max_error": 0.2, "tensorrt": "8.6"} | given
    return kernelscope.fix("model.onnx", "fixed.onnx", **options).to_dict()


def error_all_in_fp16(path):
    document = loading.load(Path(path))
    editing.strip(document)
    floats.retype(document, ir.DataType.FLOAT, ir.DataType.FLOAT16, lambda _: True)
    (found,), (expected,) = (watching.watch(one)(DATA).values() for one in (document, loading.load(Path("model.onnx"))))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("square", "total"), [("Pow", "ReduceMean"), ("Mul", "ReduceSum")])
def test_a_norm_whose_squares_overflow_is_right_with_every_layer_in_fp16(square, total):
    normed(2000, square, total)
    assert "shrink-squares" in {edit["action"] for edit in fixed()["edits"]}
    assert not error_all_in_fp16("model.onnx") < 0.3 and error_all_in_fp16("fixed.onnx") < 0.03
    written = Path("fixed.onnx").read_bytes()
    fixed(scheme="fixed.scheme.json")
    assert Path("fixed.onnx").read_bytes() == written


@pytest.mark.parametrize(("size", "release"), [(1, "8.6"), (2000, "11")], ids=["small", "strongly-typed"])
def test_a_norm_that_is_in_no_danger_keeps_its_form(size, release):
    normed(size, mask=-1e30)
    assert {edit["action"] for edit in fixed(tensorrt=release)["edits"]} == {"add-pair"}


def test_values_that_fp16_cannot_hold_are_not_left_to_the_builder():
    normed(1e5)
    with pytest.raises(kernelscope.KernelscopeError, match=r"past FP16's limit(?s:.*)Add --fp16"):
        fixed(tensorrt="10.3")
    assert not Path("fixed.onnx").exists() and fixed(tensorrt="10.3", fp16=True)["in_fp32"]


@pytest.mark.parametrize(("last", "is_harmless"), [("Tanh", True), ("Softsign", False)])
def test_a_cube_may_overflow_on_its_way_into_the_tanh_of_a_gelu(last, is_harmless):
    net = Net(opset=17)
    x = net.op("Mul", net.linear(net.input("x", ["batch", 32]), 32, 32), net.constant(60))
    cubic = net.op("Mul", net.op("Pow", x, net.constant(3)), net.constant(0.044715))
    gate = net.op("Add", net.op(last, net.op("Mul", net.constant(0.8), net.op("Add", x, cubic))), net.constant(1))
    net.save("model.onnx", {net.linear(net.op("Mul", x, gate), 32, 32): 2})
    assert (error_all_in_fp16("model.onnx") < 0.01) == is_harmless
    with nullcontext() if is_harmless else pytest.raises(kernelscope.KernelscopeError, match="past FP16's limit"):
        assert fixed()["status"] == "fixed"
