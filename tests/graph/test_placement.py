"""Each slow placement: `lint` finds it at its node, and `fix` mends it without changing what the model computes."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import kernelscope
from kernelscope.graph import loading
from kernelscope.graph.ir import files
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.graph.placement.choices import Key
from kernelscope.toolchain.versions import NEWEST
from tests.networks import Net
from tests.onnx_checks import (
    build_faults,
    error_between,
    faults,
    feeders,
    fixed,
    largest_magnitudes,
    noise_for,
    samples_for,
)


def image(net, channels=32):
    return net.input("x", [2, channels, 16, 16])


def conv(net, x, before=32, after=32, scale=0.04, **options):
    return net.conv(net.qdq(x, scale), before, after, **options)


def stem(net):
    return net.op("Relu", conv(net, image(net)))


def batchnorm(net, x):
    return net.op("BatchNormalization", x, *(net.constant(net.random.uniform(0.5, 1.5, 32)) for _ in range(4)))


def float_skip(net):
    x = stem(net)
    return conv(net, net.op("Add", conv(net, x), x)), "Add"


def pair_before_add(net):
    x = net.qdq(stem(net))
    return conv(net, net.op("Add", net.qdq(net.conv(x, 32, 32)), x)), "Add"


def two_branches(net):
    x = net.qdq(stem(net))
    longer = conv(net, net.op("Relu", net.conv(x, 32, 32)))
    return conv(net, net.op("Add", net.qdq(net.conv(x, 32, 32, 1)), net.qdq(longer))), "Add"


def pair_before_batchnorm(net):
    return conv(net, net.op("Relu", batchnorm(net, net.qdq(conv(net, image(net))))), scale=0.06), "BatchNormalization"


def pair_only_before_relu(net):
    return net.conv(net.op("Relu", net.qdq(conv(net, image(net)))), 32, 32), "Relu"


def pair_inside_silu(net):
    x = conv(net, image(net))
    return conv(net, net.op("Mul", x, net.qdq(net.op("Sigmoid", x), 1 / 127))), "Mul"


def float_weights(net):
    x = net.qdq(stem(net))
    net.quantized = False
    return net.conv(x, 32, 32), "Conv"


def float_activations(net):
    return net.conv(stem(net), 32, 32), "Conv"


def concat_scales(net):
    x = stem(net)
    joined = net.op("Concat", net.qdq(conv(net, x), 0.03), net.qdq(conv(net, x), 0.05), axis=1)
    return conv(net, joined, 64, scale=0.05), "Concat"


def reader_scales(net):
    x = stem(net)
    return net.op(
        "Concat", conv(net, x, scale=0.04), conv(net, net.op("MaxPool", x, kernel_shape=[1, 1]), scale=0.05), axis=1
    ), "Conv"


def float_pool(net):
    return conv(net, net.op("AveragePool", stem(net), kernel_shape=[2, 2])), "AveragePool"


def silu_then_add(net):
    x = net.qdq(stem(net))
    return conv(net, net.op("Add", net.silu(net.conv(x, 32, 32)), x), scale=0.06), "Add"


def deconv_batchnorm(net):
    spread = net.op("ConvTranspose", net.qdq(stem(net)), net.weights_of(net.noise((32, 32, 2, 2), 32)), strides=[2, 2])
    return conv(net, net.op("Relu", batchnorm(net, spread)), scale=0.06), "BatchNormalization"


def conv_into_norm(net):
    return net.norm(net.op("Transpose", conv(net, image(net)), perm=[0, 2, 3, 1]), 32), "LayerNormalization"


def patch_embedding(net):
    return conv(net, net.op("Relu", conv(net, image(net, 3), 3, size=8, stride=8)), size=1), "Conv"


def image_window(net):
    return conv(net, net.op("Relu", conv(net, image(net, 3), 3, size=6, stride=2)), size=1), "Conv"


def float_gate(net):
    x = net.qdq(stem(net))
    gate = net.op("Sigmoid", conv(net, net.op("GlobalAveragePool", x), size=1, scale=0.01))
    return conv(net, net.op("Mul", x, gate)), "Mul"


def lone_batchnorm(net):
    joined = net.op("MaxPool", stem(net), kernel_shape=[1, 1])
    return conv(net, net.op("Relu", batchnorm(net, joined)), scale=0.06), "BatchNormalization"


def attention(net, marked, length=32):
    x = net.input("x", [2, length, 32])
    mixed = net.attention(x, 32, lambda tensor, what: net.qdq(tensor, 0.03) if what in marked else tensor)
    return net.linear(net.qdq(mixed, 0.02), 32, 32)


def float_attention(net):
    return attention(net, ["input"]), "MatMul"


def pair_on_the_mask_add(net):
    return attention(net, ["input", "operand", "scores"]), "Add"


def long_attention(net):
    return attention(net, ["input", "operand"], 520), "MatMul"


def pair_inside_gelu(net):
    x = net.linear(net.qdq(net.input("x", [2, 8, 32])), 32, 32)
    curve = net.op("Add", net.qdq(net.op("Erf", net.op("Div", x, net.constant(2**0.5))), 1 / 127), net.constant(1))
    return net.linear(net.qdq(net.op("Mul", net.op("Mul", x, curve), net.constant(0.5))), 32, 32), "Add"


def pair_inside_norm(net):
    x = net.input("x", [2, 8, 32])
    centred = net.qdq(net.op("Sub", x, net.op("ReduceMean", x, axes=[-1])))
    spread = net.op("Sqrt", net.op("ReduceMean", net.op("Pow", centred, net.constant(2)), axes=[-1]))
    return net.linear(net.qdq(net.op("Div", centred, spread)), 32, 32), "Div"


def stray(net):
    return net.op(
        "Softmax", net.qdq(net.op("Transpose", net.linear(net.qdq(net.input("x", [2, 8, 32])), 32, 32)))
    ), "Softmax"


CASES = [
    (float_skip, "float-skip", "add-pair"),
    (pair_before_add, "pair-before-add", "remove-pair"),
    (two_branches, "pair-before-add", "remove-pair"),
    (pair_before_batchnorm, "pair-before-activation", "remove-pair"),
    (pair_only_before_relu, "pair-before-activation", "remove-pair"),
    (pair_inside_silu, "pair-inside-activation", "remove-pair"),
    (float_weights, "half-quantized", "add-pair"),
    (float_activations, "half-quantized", "add-pair"),
    (concat_scales, "scale-mismatch", "share-scale"),
    (reader_scales, "scale-mismatch", "share-scale"),
    (float_pool, "float-pool", "add-pair"),
    (silu_then_add, "float-add", "add-pair"),
    (deconv_batchnorm, "deconv-batchnorm", "fold-batchnorm"),
    (conv_into_norm, "conv-into-norm", "add-pair"),
    (patch_embedding, "patch-embedding", "remove-pair"),
    (image_window, "image-window", "remove-pair"),
    (float_gate, "float-gate", "add-pair"),
    (lone_batchnorm, "float-pointwise", "add-pair"),
    (float_attention, "unfused-attention", "add-pair"),
    (pair_on_the_mask_add, "pair-inside-attention", "remove-pair"),
    (long_attention, "long-attention", "remove-pair"),
    (pair_inside_gelu, "pair-inside-activation", "remove-pair"),
    (pair_inside_norm, "pair-inside-activation", "remove-pair"),
    (stray, "stray-pair", "remove-pair"),
]


def saved(network, path="model.onnx"):
    net = Net(17, quantized=True)
    output, node_type = network(net)
    return net.save(path, {output: 3 if len(net.inputs[0].type.tensor_type.shape.dim) == 3 else 4}), node_type


def without_pairs(path):
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type.endswith("uantizeLinear"):
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output))
    onnx.save(model, "plain.onnx")
    return "plain.onnx"


@pytest.mark.parametrize(("network", "kind", "action"), CASES, ids=[case[0].__name__ for case in CASES])
def test_a_fault_is_found_at_its_node_and_mended(network, kind, action):
    path, node_type = saved(network)
    fault = faults(path)[kind]
    assert fault["severity"] == "slow" and fault["bytes"] > 0
    assert any(edit["action"] == action and edit["node"].endswith(f"/{node_type}") for edit in fault["edits"])
    result = fixed(path, calib=samples_for(path), max_error="100%")
    onnx.checker.check_model("fixed.onnx", full_check=True)
    assert not faults("fixed.onnx") and not result["remaining"]
    plain = without_pairs(path)
    assert error_between(plain, "fixed.onnx") < max(0.05, 1.5 * error_between(plain, path))
    assert fixed("fixed.onnx", "again.onnx", calib="calib.npz", max_error="100%")["edits"] == []


def test_tensorrt_rtx_builds_every_mended_model():
    for network, *_ in CASES:
        path, _ = saved(network)
        fixed(path, f"{network.__name__}.onnx", calib=samples_for(path), max_error="100%")
    assert build_faults(*(f"{case[0].__name__}.onnx" for case in CASES)) == {}


def test_of_two_branches_the_shorter_keeps_its_pair():
    fixed(saved(two_branches)[0])
    assert feeders("fixed.onnx", "Add") == [["DequantizeLinear", "Conv"]]


@pytest.mark.parametrize("between", ["MaxPool", "Resize", "Split", "Relu"])
def test_a_q_moves_across_what_only_picks_values(between):
    net = Net(17, quantized=True)
    x = net.op("MaxPool", stem(net), kernel_shape=[2, 2])
    x = {
        "MaxPool": lambda: x,
        "Resize": lambda: net.op("Resize", x, "", net.constant([1, 1, 2, 2])),
        "Split": lambda: net.op("Split", x, axis=1),
        "Relu": lambda: net.op("Relu", x),
    }[between]()
    net.save("model.onnx", {conv(net, x): 4})
    result = kernelscope.lint("model.onnx")
    assert result.passed and result.float_writers == [net.nodes[-1].name]


def test_a_narrow_multiply_is_a_note_and_keeps_its_pairs():
    net = Net(17, quantized=True)
    net.save("model.onnx", {net.linear(net.qdq(net.input("x", [4, 32])), 32, 8): 2})
    result = kernelscope.lint("model.onnx", tensorrt="10")
    assert result.passed and list(result.findings.id) == ["narrow-multiply"]
    assert fixed("model.onnx")["status"] == "unchanged"


def test_a_new_pair_takes_its_neighbours_scale_and_none_is_invented():
    (edit,) = fixed(saved(float_skip)[0])["edits"]
    assert (edit["scale"], edit["scale_from"]) == (pytest.approx(0.04), "model")
    (edit,) = fixed(saved(float_gate)[0])["edits"]
    assert (edit["scale"], edit["scale_from"]) == (pytest.approx(1 / 127), "bound")
    result = fixed(saved(float_attention)[0])
    assert (result["edits"], len(result["left_out"]), result["status"]) == ([], 4, "unchanged")
    assert [fault["id"] for fault in result["remaining"]] == ["unfused-attention"]


def test_findings_are_ranked_by_what_is_at_stake():
    net = Net(17, quantized=True)
    x = net.op("AveragePool", stem(net), kernel_shape=[8, 8], strides=[8, 8])
    net.save("model.onnx", {conv(net, net.op("Relu", net.qdq(conv(net, x)))): 4})
    assert list(faults("model.onnx")) == ["float-pool", "pair-before-activation"]


def test_a_float_model_is_told_what_int8_can_reach(run):
    net = Net(17)
    patches = net.op("Reshape", net.conv(image(net, 3), 3, 32, 4, stride=4), net.constant([2, 16, 32], "i8"))
    net.save("model.onnx", {net.attention(patches, 32): 3})
    ran = run("lint", "model.onnx", "--tensorrt", "8.6", "--format", "json")
    reach, transformer = ran.json["findings"]
    assert ran.status == 0 and len(reach["onnx_nodes"]) == 5 and "faster in float: /n0/Conv" in reach["evidence"]
    assert "Calibration passes transformers over" in transformer["evidence"]
    np.save("samples.npy", np.random.default_rng(0).standard_normal((8, 3, 16, 16)))
    assert "--calib" in run("fix", "model.onnx", "-o", "fixed.onnx", "--no-measure").err
    assert fixed("model.onnx", calib="samples.npy")["fixed_error"] < 0.05 and not faults("fixed.onnx")
    assert feeders("fixed.onnx", "Conv") == [[None, None, None]]


@pytest.mark.parametrize("batch", [2, "batch"])
def test_a_patch_embedding_can_become_a_matmul(batch):
    net = Net(17)
    patches = net.conv(net.input("x", [batch, 3, 32, 16]), 3, 32, size=8, stride=8)
    tokens = net.op("Transpose", net.op("Reshape", patches, net.constant([0, 32, -1], "i8")), perm=[0, 2, 1])
    path = net.save("model.onnx", {net.attention(tokens, 32): 3})
    normalized = Normalized(loading.load(Path(path)), NEWEST)
    ranges = largest_magnitudes(normalized, noise_for(path))
    ready, waiting = normalized.plan({Key("patches", "/n0/Conv"): "matmul"}, ranges).split()
    files.save(normalized.make([step.edit for step in ready])[0], Path("tried.onnx"))
    assert not waiting and not feeders("tried.onnx", "Conv") and error_between(path, "tried.onnx") < 0.04
    assert not faults("tried.onnx") and not build_faults("tried.onnx")


@pytest.mark.parametrize("upsampled_scale", [0.01, 0.09])
@pytest.mark.parametrize(("pooled_scale", "found"), [(0.04, set()), (0.02, {"scale-mismatch"})])
def test_scales_may_differ_where_a_concat_copies_anyway(upsampled_scale, pooled_scale, found):
    """A U-Net as Model Optimizer writes it. Only readers that disagree make its first convolution write floats."""
    net = Net(17, quantized=True)
    skip = stem(net)
    pooled = net.op("MaxPool", net.qdq(skip, pooled_scale), kernel_shape=[2, 2], strides=[2, 2])
    deep = net.qdq(net.op("Relu", conv(net, pooled, scale=pooled_scale)), upsampled_scale)
    joined = net.op("Concat", net.qdq(skip), net.op("Resize", deep, "", net.constant([1, 1, 2, 2])), axis=1)
    seen = faults(net.save("model.onnx", {conv(net, joined, 64): 4}))
    assert set(seen) == found
    assert not [edit for fault in seen.values() for edit in fault["edits"] if edit["node"].endswith("Resize")]
