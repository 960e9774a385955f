"""Subgraphs, local functions, external constants, dynamic sizes and old opsets."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import kernelscope
from kernelscope.graph import loading
from kernelscope.graph.ir import describing, files
from kernelscope.graph.passes import editing
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.graph.placement.choices import Key
from kernelscope.model.edits import Edit
from kernelscope.toolchain.versions import NEWEST
from tests.networks import Net
from tests.onnx_checks import build_faults, error_between, evaluator, faults, fixed, samples_for

IMAGE = [2, 16, 8, 8]


def info(name, shape=IMAGE, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def body(net, build, inputs=(), outputs=()):
    """With weights of its own, and with the same names as its siblings."""
    inner = Net(net.opset)
    inner.nodes, inner.weights = [onnx.NodeProto()] * 100, [TensorProto()] * 100
    result = build(inner)
    return helper.make_graph(inner.nodes[100:], "body", inputs, [*outputs, info(result)], inner.weights[100:])


def centred(net, x):
    """Its operators change their form between opsets 11 and 19."""
    if net.opset >= 18:
        return net.op("Sub", x, net.op("ReduceMean", x, net.constant([1], "i8")))
    return net.op("Sub", x, net.op("ReduceMean", x, axes=[1]))


def with_branches(opset, condition):
    net = Net(opset)
    x = net.op("Relu", net.conv(net.input("x", IMAGE), 16, 16))
    then = body(net, lambda inner: inner.conv(inner.op("Relu", inner.conv(centred(inner, x), 16, 16)), 16, 16))
    otherwise = body(net, lambda inner: inner.conv(x, 16, 16))
    total = net.op("ReduceSum", x, keepdims=0)
    picked = net.op("If", net.op(condition, total, net.constant(0)), then_branch=then, else_branch=otherwise)
    return net.save("model.onnx", {net.conv(picked, 16, 16): 4})


def int8_convolutions(path):
    document = loading.load(Path(path))
    return sum(
        all(v.producer() and "Dequantize" in v.producer().op_type for v in n.inputs[:2]) for n in document.nodes("Conv")
    )


def notes(path, **options):
    return {fault["id"]: fault for fault in kernelscope.lint(path, tensorrt="10", **options).to_dict()["findings"]}


@pytest.mark.parametrize("opset", [11, 12, 13, 17, 18, 21, 23])
@pytest.mark.parametrize("condition", ["Greater", "Less"])
def test_convolutions_inside_an_if_are_counted_and_quantized(opset, condition):
    path = with_branches(opset, condition)
    assert notes(path)["int8-reach"]["evidence"].startswith("5 of its 5 ")
    normalized = Normalized(loading.load(Path(path)), NEWEST)
    plan = normalized.plan({}, dict.fromkeys(normalized.tensors_to_calibrate(), 4.0))
    document = normalized.make([step.edit for step in plan.steps])[0]
    document.raise_opset(19)
    files.save(document, Path("made.onnx"))
    onnx.checker.check_model("made.onnx", full_check=True)
    assert int8_convolutions("made.onnx") == 5 and error_between(path, "made.onnx") < 0.06 and not faults("made.onnx")
    assert onnx.load("made.onnx").graph.output == onnx.load(path).graph.output
    if (opset, condition) == (17, "Less"):
        assert not build_faults("made.onnx")


def test_convolutions_inside_a_loop_are_counted_and_named():
    net = Net(17)
    carried = [info("turn", [], TensorProto.INT64), info("go", [], TensorProto.BOOL), info("state")]
    step = body(net, lambda inner: inner.conv("state", 16, 16), carried, [info("on", [], TensorProto.BOOL)])
    step.node.append(helper.make_node("Identity", ["go"], ["on"]))
    x = net.conv(net.input("x", IMAGE), 16, 16)
    path = net.save("model.onnx", {net.op("Loop", net.constant(2, "i8"), net.constant(1, "?"), x, body=step): 4})
    found = notes(path)
    assert "1 of its 2 " in found["int8-reach"]["evidence"] and "50% of the" in found["int8-reach"]["evidence"]
    decisions = Normalized(loading.load(Path(path)), NEWEST).plan().decisions
    looped = [op for op, decision in decisions.items() if "inside a Loop" in decision.reason.why]
    assert found["subgraphs"]["onnx_nodes"] == [op.name for op in looped] == ["/n100/Conv"]


def test_a_local_function_is_quantized_and_converted_with_the_model():
    net, inner = Net(12), Net(12)
    result = inner.op("Conv", centred(inner, "image"), "kernel")
    block = helper.make_function(
        "own", "Block", ["image", "kernel"], [result], inner.nodes, [helper.make_opsetid("", 12)]
    )
    x = net.input("x", IMAGE)
    for _ in range(2):
        x = net.op("Relu", net.op("Block", x, net.noise((16, 16, 1, 1), 16), domain="own"))
    model = onnx.load(net.save("model.onnx", {x: 4}))
    model.functions.append(block)
    onnx.save(model, "model.onnx")
    fixed("model.onnx", calib=samples_for("model.onnx"), fp16=True)
    onnx.checker.check_model("fixed.onnx", full_check=True)
    assert int8_convolutions("fixed.onnx") == 2 and error_between("model.onnx", "fixed.onnx") < 0.06


def test_external_data_of_constant_nodes_goes_with_the_result():
    net = Net(12)
    weights = numpy_helper.from_array(net.random.standard_normal((16, 16, 3, 3)).astype("f4"))
    result = net.op("Conv", net.input("x", IMAGE), net.op("Constant", value=weights))
    net.save("model.onnx", {result: 4}, save_as_external_data=True, location="weights.bin", convert_attribute=True)
    fixed("model.onnx", "out/fixed.onnx", calib=samples_for("model.onnx"))
    assert error_between("model.onnx", "out/fixed.onnx") < 0.06
    Path("weights.bin").unlink()
    assert int8_convolutions("out/fixed.onnx") == 1 and evaluator("out/fixed.onnx")
    with pytest.raises(kernelscope.KernelscopeError, match="not beside it"):
        kernelscope.lint("model.onnx")


def test_initializers_that_are_inputs_stay_inputs():
    net = Net(17, quantized=True)
    result = net.conv(net.qdq(net.input("x", IMAGE), 0.04, 128, "u1"), 16, 16)
    net.inputs += [info(tensor.name, tensor.dims, tensor.data_type) for tensor in net.weights]
    assert fixed(net.save("model.onnx", {result: 4}))["edits"] and not faults("fixed.onnx")
    assert onnx.load("fixed.onnx").graph.input == onnx.load("model.onnx").graph.input
    assert not build_faults("fixed.onnx")


def test_an_empty_size_is_zero_and_a_size_of_minus_one_is_dynamic():
    net = Net(13)
    roi = net.op("Constant", value=numpy_helper.from_array(np.zeros(0, "f4")))
    smaller = net.conv(net.input("x", [-1, 16, -1, 8]), 16, 16, stride=2)
    path = net.save("model.onnx", {net.op("Resize", smaller, roi, net.constant([1, 1, 2, 2])): 4})
    values = describing.structure(loading.load(Path(path))).values
    assert (values[roi].shape, values[smaller].shape) == ([0], [-1, 16, -1, 4])


def patches(height):
    net = Net(17)
    x = net.conv(net.input("x", ["batch", 3, height, 16]), 3, 16, size=4, stride=4)
    path = net.save("model.onnx", {net.conv(net.op("Relu", x), 16, 16): 4})
    return Normalized(loading.load(Path(path), {"x": [2, 3, 16, 16]}), NEWEST)


def test_a_patch_embedding_becomes_a_matmul_only_at_a_fixed_size():
    def edits_of(normalized):
        ranges = dict.fromkeys(normalized.tensors_to_calibrate(), 4.0)
        return [step.edit for step in normalized.plan({Key("patches", "/n0/Conv"): "matmul"}, ranges).steps]

    edits = edits_of(steady := patches(16))
    files.save(steady.make(edits)[0], Path("made.onnx"))
    assert "conv-to-matmul" in {edit.action for edit in edits} and error_between("model.onnx", "made.onnx") < 0.06
    dynamic = patches("height")
    assert "conv-to-matmul" not in {edit.action for edit in edits_of(dynamic)}
    with pytest.raises(editing.CannotApply, match="does not have the form"):
        dynamic.make(edits)


def test_operations_are_counted_only_where_the_sizes_are_known(run):
    patches("height")
    assert "--shapes" in (evidence := notes("model.onnx")["int8-reach"]["evidence"]) and "%" not in evidence
    assert "with 75% of the operations" in notes("model.onnx", shapes={"x": [1, 3, 32, 16]})["int8-reach"]["evidence"]
    assert "has no input y" in run("lint", "model.onnx", "--shapes", "y:1x3").err
    assert "does not fit" in run("lint", "model.onnx", "--shapes", "x:1x4x32x16").err


def test_sizes_that_the_model_computes_follow_from_the_shapes_given():
    net = Net(12)
    x = net.conv(net.input("x", [1, 16, "height", 8]), 16, 16, size=1)
    half = net.op("Div", net.op("Gather", net.op("Shape", x), net.constant([2], "i8")), net.constant([2], "i8"))
    rows = net.op("Reshape", x, net.op("Concat", half, net.constant([-1, 16], "i8"), axis=0))
    path = net.save("model.onnx", {net.op("MatMul", rows, net.noise((16, 4), 16)): 3})
    assert "with 80% of the operations" in notes(path, shapes={"x": [1, 16, 6, 8]})["int8-reach"]["evidence"]


@pytest.mark.parametrize("tensorrt", ["8.6", "10"])
def test_a_float_model_in_fp16_gets_scales_that_the_release_takes(tensorrt):
    net = Net(17)
    half = net.op("Cast", net.input("x", IMAGE), to=TensorProto.FLOAT16)
    result = net.op("Conv", half, net.constant(net.random.standard_normal((16, 16, 1, 1)), "f2"))
    path = net.save("model.onnx", {net.op("Cast", result, to=TensorProto.FLOAT): 4})
    fixed(path, tensorrt=tensorrt, calib=samples_for(path))
    onnx.checker.check_model("fixed.onnx", full_check=True)
    assert int8_convolutions("fixed.onnx") == 1 and not faults("fixed.onnx", tensorrt)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (Edit(action="add-pair", node="absent", input=0, scale=1), "no such place"),
        (Edit(action="add-pair", node="/n2/Conv", input=0), "no scale"),
        (Edit(action="remove-pair", node="/n2/Conv", input=7), "no such input"),
        (Edit(action="make-symmetric", node="/n2/Conv"), "no DequantizeLinear"),
        (Edit(action="replace-operator", node="/n2/Conv"), "no float form"),
        (Edit(action="fold-batchnorm", node="/n2/Conv"), "does not have the form"),
        (Edit(action="remove-unused", node="/n2/Conv"), "an output depends"),
    ],
)
def test_an_edit_that_does_not_fit_is_refused_aloud(edit, reason):
    with pytest.raises(editing.CannotApply, match=reason):
        patches(16).make([edit])
