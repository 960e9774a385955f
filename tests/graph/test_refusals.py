"""What TensorRT refuses: found by version, and repaired so that the outputs stay."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import kernelscope
from tests import networks
from tests.networks import Net
from tests.onnx_checks import build_faults, error_between, faults, feeders, fixed, noise_for, samples_for


def small_net(path="float.onnx"):
    net = Net(17)
    x = net.op("Relu", net.conv(net.input("x", [2, 3, 16, 16]), 3, 32))
    x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.op("Relu", net.op("Add", net.conv(x, 32, 32), x))
    large = net.op("Conv", x, net.noise((32, 32, 1, 1), 0.5))
    x = net.op("Concat", net.op("Clip", large, net.constant(0), net.constant(6)), net.silu(net.conv(x, 32, 32)), axis=1)
    pooled = net.op("Flatten", net.op("GlobalAveragePool", net.op("Relu", net.conv(x, 64, 32, 1))))
    return net.save(path, {net.op("Gemm", pooled, net.noise((32, 32), 32), net.noise(32, 100), transB=1): 2})


def quantized_by_onnx_runtime(**options):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([noise_for(small_net(), seed) for seed in range(4)])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static("float.onnx", "model.onnx", Reader(), **options)
    return "model.onnx"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"zero-point", "int32-bias", "hidden-activation"}),
        ({"per_channel": True, "activation_type": QuantType.QUInt8}, {"uint8", "int32-bias"}),
        ({"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}, {"uint8", "zero-point"}),
        ({"activation_type": QuantType.QInt16, "extra_options": {"UseQDQContribOps": True}}, {"uint8"}),
        ({"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8}, {"integer-operator"}),
    ],
    ids=["default", "uint8 per channel", "uint8 weights", "16 bits", "operators"],
)
def test_onnx_runtimes_exports_are_made_buildable(options, expected):
    path = quantized_by_onnx_runtime(**options)
    assert expected <= {kind for kind, fault in faults(path).items() if fault["severity"] == "refused"}
    result = fixed(path, tensorrt="8.6")
    onnx.checker.check_model("fixed.onnx", full_check=True)
    assert not faults("fixed.onnx", "8.6") and not build_faults("fixed.onnx")
    assert error_between("float.onnx", "fixed.onnx") < 0.03 and result["fixed_error"] < 0.03
    assert (len(feeders("fixed.onnx", "Relu")), len(feeders("fixed.onnx", "Clip"))) == (3, 1)


def test_dynamic_quantization_becomes_static_with_data():
    quantization.quantize_dynamic(networks.mixed_inputs("float.onnx"), "model.onnx")
    assert faults("model.onnx")["integer-operator"]["severity"] == "refused"
    assert fixed("model.onnx")["left_out"] and not build_faults("fixed.onnx")
    fixed("model.onnx", calib=samples_for("model.onnx"))
    assert not faults("fixed.onnx") and error_between("float.onnx", "fixed.onnx") < 0.05


def one_convolution(change, opset=17):
    net = Net(opset)
    x, weights = net.input("x", [2, 32, 8, 8]), net.noise((64, 32, 1, 1), 32)

    def pair(tensor, scale, zero=True, **attributes):
        inputs = [net.constant(scale), *([net.constant(np.zeros(np.shape(scale)), "i1")] if zero else [])]
        return net.op(
            "DequantizeLinear", net.op("QuantizeLinear", tensor, *inputs, **attributes), *inputs, **attributes
        )

    parts = {"x": lambda: pair(x, 0.04), "weights": lambda: pair(weights, [0.006] * 64, axis=0)} | change(
        pair, x, weights, net
    )
    return net.save("model.onnx", {net.op("Conv", parts["x"](), parts["weights"]()): 4})


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("per-channel-activation", lambda pair, x, w, net: {"x": lambda: pair(x, np.linspace(0.03, 0.04, 32), axis=1)}),
        ("bad-scale", lambda pair, x, w, net: {"weights": lambda: pair(w, [0] + [0.006] * 63, axis=0)}),
        ("scale-axis", lambda pair, x, w, net: {"weights": lambda: pair(w, [0.006] * 32, axis=1)}),
        ("scale-axis", lambda pair, x, w, net: {"weights": lambda: pair(w, [0.006] * 7, axis=0)}),
        (
            "scalar-input",
            lambda pair, x, w, net: {"x": lambda: pair(net.op("Mul", x, pair(net.constant(1), 0.01)), 0.04)},
        ),
    ],
)
def test_scales_that_tensorrt_cannot_take_are_corrected(kind, change):
    path = one_convolution(change)
    assert faults(path, "8.5")[kind]["severity"] == "refused"
    assert fixed(path, tensorrt="8.5")["fixed_error"] < 0.03 and not faults("fixed.onnx", "8.5")
    assert not build_faults("fixed.onnx")


def test_an_omitted_zero_point_is_refused_only_by_8():
    path = one_convolution(lambda pair, x, w, net: {"x": lambda: pair(net.op("Relu", x), 0.02, zero=False)})
    assert "no-zero-point" in faults(path, "8.6") and not faults(path, "9")
    assert fixed(path, tensorrt="8.5")["fixed_error"] < 0.03 and not faults("fixed.onnx", "8.5")


def test_an_omitted_kernel_shape_is_refused_only_by_8():
    path = one_convolution(lambda *_: {})
    assert list(faults(path, "8.6")) == ["no-kernel-shape"] and not faults(path, "rtx")
    fixed(path, tensorrt="8.6")
    assert not faults("fixed.onnx", "8.6") and error_between(path, "fixed.onnx") == 0


@pytest.mark.parametrize(("tensorrt", "branch"), [("8.6", "DequantizeLinear"), ("10", "Conv")])
def test_a_depthwise_convolution_takes_no_add_on_8(tensorrt, branch):
    net = Net(17)
    x = net.op("Relu", net.conv(net.input("x", [2, 32, 8, 8]), 32, 32))
    x = net.op("Relu", net.op("Add", net.conv(x, 32, 32, group=32), x))
    fixed(path := net.save("model.onnx", {net.conv(x, 32, 32): 4}), tensorrt=tensorrt, calib=samples_for(path))
    assert feeders("fixed.onnx", "Add") == [[branch, "DequantizeLinear"]] and not faults("fixed.onnx", tensorrt)


def test_fp16_scales_are_refused_only_by_8():
    fixed(networks.inputs_only("model.onnx"), "half.onnx", fp16=True)
    assert list(faults("half.onnx", "8.6")) == ["fp16-scale"] and not faults("half.onnx", "11")
    fixed("half.onnx", tensorrt="8.6")
    assert not faults("fixed.onnx", "8.6") and error_between("model.onnx", "fixed.onnx") < 0.04


def test_an_fp16_scale_on_fp32_is_refused_when_strongly_typed():
    net = Net(19, quantized=True)
    inputs = net.constant(0.04, "f2"), net.constant(0, "i1")
    half = net.op("DequantizeLinear", net.op("QuantizeLinear", net.input("x", [2, 32, 8, 8]), *inputs), *inputs)
    net.save("model.onnx", {net.conv(net.op("Cast", half, to=1), 32, 32): 4})
    assert faults("model.onnx", "11")["scale-type"]["severity"] == "refused"
    fixed("model.onnx", tensorrt="11")
    assert not faults("fixed.onnx", "11") and not build_faults("fixed.onnx")


def test_what_has_no_repair_is_said_and_nothing_is_written(run, tmp_path):
    net = Net(17, quantized=True)
    scale, zero = net.input("scale", []), net.constant(0, "i1")
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", net.input("x", [2, 32, 8, 8]), scale, zero), scale, zero)
    net.save("model.onnx", {net.conv(x, 32, 32): 4})
    assert "There is no repair" in faults("model.onnx")["variable-scale"]["fix"]
    ran = run("fix", "model.onnx", "-o", "fixed.onnx", "--no-measure")
    assert ran.status == 2 and "cannot be repaired" in ran.err and not (tmp_path / "fixed.onnx").exists()


def test_profile_stops_at_once_on_a_refused_model(run):
    ran = run("profile", quantized_by_onnx_runtime(), "--int8")
    assert ran.status == 2 and "zero points" in ran.err and "kernelscope fix model.onnx" in ran.err


def test_the_version_is_the_one_asked_for():
    networks.inputs_only("model.onnx")
    named = [
        kernelscope.lint("model.onnx", tensorrt=text).to_dict()["tensorrt"] for text in ("8.6.1", "v10", "RTX 1.7")
    ]
    assert named == ["TensorRT 8.6", "TensorRT 10", "TensorRT-RTX"]
    with pytest.raises(kernelscope.KernelscopeError, match="no version"):
        kernelscope.lint("model.onnx", tensorrt="newest")
