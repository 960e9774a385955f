"""`lint` and `fix` for a GPU that is not here, and for releases that are reported to miscompile a placement."""

import onnx
import pytest

import kernelscope
from kernelscope.support.errors import KernelscopeError
from kernelscope.toolchain import gpus
from tests import networks
from tests.networks import Net
from tests.onnx_checks import faults, feeders, fixed, samples_for


def lint(path, **options):
    return kernelscope.lint(path, parser=False, **{"tensorrt": "10.3", **options}).to_dict()


def severities(path, **options):
    return {fault["id"]: fault["severity"] for fault in lint(path, **options)["findings"]}


def attention(width=64, length=64, *, quantized=False):
    """Its MatMuls are the query, key and value, the two of attention, and the output projection."""
    net = Net(17, quantized=quantized)

    def mark(tensor, kind="input"):
        return net.qdq(tensor) if quantized and kind != "scores" else tensor

    mixed = net.attention(net.input("x", [1, length, width]), width, mark)
    return net.save("model.onnx", {net.linear(mark(mixed), width, width): 3})


def in_int8(path="fixed.onnx"):
    return [inputs == ["DequantizeLinear"] * 2 for inputs in feeders(path, "MatMul")]


@pytest.mark.parametrize("name", ["laptop", "", "9.9"])
def test_an_unknown_gpu_is_refused_with_the_known_ones(name):
    with pytest.raises(KernelscopeError, match=r"--gpu"):
        lint(attention(), gpu=name)
    with pytest.raises(KernelscopeError, match=r"no GPU that kernelscope knows.\n.*Orin.*T4"):
        fixed("model.onnx", gpu=name or "?")
    assert all(gpus.chosen(example).compute_capability for example in gpus.EXAMPLES)


@pytest.mark.parametrize(("gpu", "best"), [("Nano", "FP16"), ("V100", "FP16"), ("GTX 1660", "FP16"), ("B300", "FP8")])
def test_without_fast_int8_no_placement_is_advised(gpu, best):
    result = lint(networks.inputs_only("paired.onnx"), gpu=gpu)
    assert not result["passed"] and f"{gpu} has no fast INT8" in result["verdict"] and best in result["verdict"]
    assert [fault["id"] for fault in result["findings"]] == ["no-fast-int8"]
    assert result["next_step"] == "kernelscope profile paired.onnx --fp16"
    assert severities(attention(), gpu=gpu) == {"no-fast-int8": "note"}
    assert "has no fast INT8" in fixed("paired.onnx", gpu=gpu, max_error="100%")["warnings"][0]


@pytest.mark.parametrize("gpu", ["Orin", "8.7"])
def test_the_next_steps_keep_the_gpu(gpu):
    result = lint(path := networks.inputs_only("paired.onnx"), gpu=gpu)
    assert result["findings"] == lint(path)["findings"]
    assert f"--gpu {gpu}" in result["next_step"] and f"--gpu {gpu}" in result["measuring_command"]
    assert f"--gpu {gpu}" in fixed(path, gpu=gpu, max_error="100%")["measuring_command"]


@pytest.mark.parametrize(
    ("gpu", "found"),
    [("T4", {}), ("Xavier", {"gpu-attention": "slow"}), ("Thor", {"attention-fusion-unknown": "note"})],
)
def test_int8_attention_goes_by_the_gpu(gpu, found):
    assert severities(attention(quantized=True), gpu=gpu) == found
    fixed(path := attention(), tensorrt="10.3", gpu=gpu, calib=samples_for(path), max_error="100%")
    assert in_int8() == [True] * 3 + [gpu != "Xavier"] * 2 + [True]


def test_fp8_needs_a_gpu_that_has_it():
    path = networks.residual("model.onnx")
    with pytest.raises(KernelscopeError, match="Orin has no FP8"):
        fixed(path, fp8=True, gpu="Orin", calib=samples_for(path))
    fixed(path, fp8=True, gpu="L4", calib=samples_for(path), max_error="100%")
    assert "refuse this model. T4 has no FP8" in lint("fixed.onnx", gpu="T4")["verdict"]
    assert lint("fixed.onnx", gpu="L4")["passed"]


def test_a_measured_fix_refuses_another_gpu(run, fake_gpu):
    ran = run("fix", networks.inputs_only("paired.onnx"), "-o", "fixed.onnx", "--gpu", "Xavier")
    assert ran.status == 2 and "is to be made for --gpu Xavier" in ran.err and "--no-measure" in ran.err


@pytest.mark.parametrize(("tensorrt", "is_projected_in_int8"), [("10.9", True), ("11.3", False)])
@pytest.mark.parametrize("quantized", [False, True])
def test_no_pair_is_left_behind_attention_that_goes_to_float(tensorrt, is_projected_in_int8, quantized):
    path = attention(80, quantized=quantized)
    assert set(faults(path, tensorrt)) == ({"attention-head-size"} if quantized else set())
    fixed(path, tensorrt=tensorrt, calib=samples_for(path), max_error="100%")
    assert in_int8() == [True] * 3 + [False] * 2 + [is_projected_in_int8]
    assert "pair-behind-attention" not in severities("fixed.onnx", tensorrt=tensorrt)
    assert not faults("fixed.onnx", tensorrt)


@pytest.mark.parametrize(("tensorrt", "first"), [("10.9", True), ("10.16", False)])
def test_an_mlps_first_multiply_follows_its_second_into_float(tensorrt, first):
    net = Net(20)
    x = net.linear(net.input("x", [1, 64, 64]), 64, 64)
    path = net.save("model.onnx", {net.linear(net.op("Gelu", net.linear(x, 64, 64)), 64, 64): 3})
    last = [node.name for node in onnx.load(path).graph.node if node.op_type == "MatMul"][-1]
    result = fixed(path, tensorrt=tensorrt, calib=samples_for(path), keep_float=last, max_error="100%")
    assert in_int8() == [True, first, False]
    assert any("NaN" in group["why"] for group in result["in_float"]) != first
