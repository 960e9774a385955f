"""The table of what each release accepts, users' rows in it, and the second opinion of an installed parser."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

import kernelscope
from kernelscope.graph import loading
from kernelscope.graph.ir import describing
from kernelscope.graph.passes import normalizing
from kernelscope.toolchain import versions
from tests import networks
from tests.conftest import skip_or_fail
from tests.networks import Net
from tests.onnx_checks import faults, findings, fixed


def one_node(op_type, *constants, opset=19, **attributes):
    net = Net(opset)
    x = net.op("Relu", net.input("x", [2, 16, 8, 8]))
    return net.save("model.onnx", {net.op(op_type, x, *map(net.constant, constants), **attributes): 4})


def test_every_release_has_every_feature_and_every_row_a_source():
    for text in ("8.0", "8.4", "8.5", "8.6", "9", "10.0", "10.7", "10.12", "10.13", "10", "11", "12", "rtx"):
        facts = versions.chosen(text).facts
        assert "int8" in facts.features.types and facts.builds("Conv") and all(row.source for row in facts.rows)


@pytest.mark.parametrize(
    ("tensorrt", "is_newer"),
    [("11", False), ("11.4", False), ("11.5", True), ("12", True), ("rtx", False), ("rtx 1.9", True)],
)
def test_a_release_newer_than_the_table_is_said_to_be(tensorrt, is_newer):
    assert ("newer-release" in findings(one_node("Abs"), tensorrt=tensorrt, parser=False)) == is_newer


def test_an_operator_is_judged_by_release_and_by_form():
    assert "Mish" in faults(one_node("Mish"), "8.6")["missing-operator"]["evidence"] and not faults(
        "model.onnx", "10.0"
    )
    found = faults(one_node("MaxPool", kernel_shape=[2, 2], dilations=[2, 2]))["operator-form"]
    assert found["onnx_nodes"] == ["/n1/MaxPool"] and "dilations = [2, 2]" in found["evidence"]
    assert findings(one_node("Decode", domain="acme"), tensorrt="10")["plugin"]["severity"] == "note"


@pytest.mark.parametrize(("k", "expected"), [(3840, []), (3841, ["operator-form"])])
def test_a_top_k_has_a_limit(k, expected):
    net = Net(17)
    largest = net.op("TopK", net.input("x", [1, 8000]), net.constant([k], "i8"))
    net.nodes[-1].output.append("places")
    assert list(faults(net.save("model.onnx", {largest: 2}))) == expected


def test_a_users_fact_comes_first(run):
    one_node("Det")
    with pytest.raises(kernelscope.KernelscopeError, match=r"(?s)cannot be repaired.*Det.*\[\[fact\]\]"):
        fixed("model.onnx", tensorrt="8.6")
    Path("own.toml").write_text('[[fact]]\noperators = ["Det"]\nversions = ["8.5-8.6"]\nvalue = true\nsource = "ours"')
    assert [run("lint", "model.onnx", "--tensorrt", v, "--rules", "own.toml").status for v in ("8.4", "8.6")] == [1, 0]
    Path(".kernelscope/rules").mkdir(parents=True)
    Path("own.toml").rename(".kernelscope/rules/own.toml")
    assert not faults("model.onnx", "8.6") and run("rules", "check").status == 0


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ('feature = "any-axes"\nvalue = true', "Write 'any-axis'"),
        ('feature = "default-axis"\nvalue = "one"', "Expected `int`"),
        ('operators = ["Det"]', "decides nothing"),
        ('operators = ["Det"]\nvalue = true\nversions = [">10"]', "names no versions"),
    ],
)
def test_a_bad_fact_is_named(run, row, says):
    Path("own.toml").write_text(f'[[fact]]\nsource = "ours"\n{row}')
    for ran in (run("lint", one_node("Abs"), "--rules", "own.toml"), run("rules", "check", "own.toml")):
        assert ran.status == 2 and "own.toml, fact number 1" in ran.err and says in ran.err


def test_a_refused_node_that_no_output_needs_is_removed():
    net = Net(17)
    net.op("Det", x := net.input("x", [2, 4, 4]))
    result = fixed(net.save("model.onnx", {net.op("Relu", x): 3}))
    assert [edit["action"] for edit in result["edits"]] == ["remove-unused"] and not faults("fixed.onnx")


def test_the_installed_parser_finds_what_the_table_lacks():
    if not find_spec("tensorrt_rtx_bindings"):
        skip_or_fail("TensorRT-RTX is not installed")
    path = one_node("MaxPool", kernel_shape=[2, 2], dilations=[2, 2])
    assert "parser" not in findings(path, tensorrt="rtx")  # the table has explained it
    Path("wrong.toml").write_text('[[fact]]\noperators = ["MaxPool"]\nvalue = true\nsource = "a mistake"')
    found = findings(path, tensorrt="rtx", rules=["wrong.toml"])["parser"]
    assert (found["severity"], found["onnx_nodes"]) == ("refused", ["/n1/MaxPool"]) and "dilations" in found["evidence"]
    assert kernelscope.lint(path, tensorrt="rtx", rules=["wrong.toml"], parser=False).passed
    assert kernelscope.lint(path, tensorrt="8.4").to_dict()["second_opinion"] is None


def test_a_small_fault_is_a_note_in_a_large_model_and_slow_in_a_small_one():
    def severity(layers):
        net = Net(17, quantized=True)
        x = net.input("x", [2, 64, 8, 8])
        for _ in range(layers):
            x = net.op("Relu", net.conv(net.qdq(x), 64, 64))
        ends = {net.conv(net.qdq(x, scale), 64, 64): 4 for scale in (0.04, 0.05)}
        return findings(net.save("model.onnx", ends), tensorrt="10")["scale-mismatch"]["severity"]

    assert (severity(2), severity(40)) == ("slow", "note")


def test_the_placement_of_fp8_is_judged():
    net, fp8 = Net(19), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
    weights = net.qdq(net.noise((32, 32), 32), 0.002, dtype=fp8)
    net.save("model.onnx", {net.op("MatMul", net.op("Tanh", net.input("x", [16, 32])), weights): 2})
    assert "FP8" in faults("model.onnx")["half-quantized"]["fix"]
    fixed("model.onnx")
    zeros = [tensor for tensor in onnx.load("fixed.onnx").graph.initializer if tensor.data_type > 1]
    assert not faults("fixed.onnx") and [tensor.data_type for tensor in zeros] == [onnx.TensorProto.FLOAT8E4M3FN] * 2


def test_a_failure_is_ours_unless_the_model_is_invalid(run, monkeypatch):
    model = onnx.load(networks.residual("model.onnx"))
    del model.graph.node[0].input[1:]
    onnx.save(model, "invalid.onnx")
    assert "is not a valid ONNX model" in run("lint", "invalid.onnx").err
    monkeypatch.setattr(describing, "structure", lambda _: np.zeros(1)[5])
    said = run("lint", "model.onnx").err
    assert "fault in kernelscope" in said and "IndexError" in said and "not a valid" not in said


def sampler(mode, opset=20):
    net = Net(opset)
    x, grid = net.input("x", [1, 4, 8, 8]), net.input("grid", [1, 8, 8, 2])
    return net.save("model.onnx", {net.op("GridSample", x, grid, mode=mode): 4})


@pytest.mark.parametrize(
    ("mode", "opset", "tensorrt", "is_wrong"),
    [
        ("linear", 20, "10.3", True), ("cubic", 20, "11.1", True), ("nearest", 20, "10.3", False),
        ("bilinear", 16, "10.3", False), ("linear", 20, "rtx", False),
    ],
)  # fmt: skip
def test_a_form_that_is_misread_in_silence_is_a_fault(mode, opset, tensorrt, is_wrong):
    found = findings(sampler(mode, opset), tensorrt=tensorrt, parser=False)
    assert ("samples the nearest pixel" in found.get("misread", {}).get("evidence", "")) == is_wrong


def test_no_model_is_written_whose_engine_would_be_wrong():
    with pytest.raises(kernelscope.KernelscopeError, match=r"(?s)cannot be repaired.*nearest pixel"):
        fixed(sampler("cubic"), tensorrt="10.3")


@pytest.mark.parametrize(
    ("equation", "tensorrt", "expected"),
    [
        ("abcD->abDc", "10.3", ["operator-form"]),
        ("...cd->...dc", "8.6", ["operator-form"]),
        ("...cd->...dc", "10.12", []),
    ],
)
def test_an_attributes_text_can_have_a_limit(equation, tensorrt, expected):
    assert list(faults(one_node("Einsum", equation=equation), tensorrt)) == expected


def squeezer(channels):
    """As PyTorch writes `squeeze(1)`."""
    net = Net(17)
    x, one = net.op("Relu", net.input("x", ["batch", channels, 8])), net.constant([1], "i8")
    branches = {
        f"{side}_branch": onnx.helper.make_graph(
            [onnx.helper.make_node(op, inputs, [side], side)],
            side,
            [],
            [onnx.helper.make_tensor_value_info(side, 1, None)],
        )
        for side, op, inputs in (("then", "Squeeze", [x, one]), ("else", "Identity", [x]))
    }
    is_one = net.op("Equal", net.op("Gather", net.op("Shape", x), one), one)
    return net.save("model.onnx", {net.op("Relu", net.op("If", is_one, **branches)): 2})


@pytest.mark.parametrize(
    ("channels", "tensorrt", "is_refused"), [(1, "10.13", True), (1, "rtx", False), ("channels", "rtx", True)]
)
def test_branches_must_agree_in_rank(channels, tensorrt, is_refused):
    assert ("unlike-branches" in findings(squeezer(channels), tensorrt=tensorrt, parser=False)) == is_refused


def test_an_attribute_that_states_the_default_is_left_out():
    edits = findings(sampler("linear"), tensorrt="10.3", parser=False)["misread"]["edits"]
    assert [(edit["action"], edit["attribute"]) for edit in edits] == [("drop-attribute", "mode")]
    mended, _ = normalizing.mended(loading.load(Path("model.onnx")), versions.chosen("10.3"))
    assert [dict(node.attributes) for node in mended.nodes("GridSample")] == [{}]


@pytest.mark.parametrize(
    ("channels", "shapes", "kept"), [(1, None, "Squeeze"), (3, None, "Identity"), ("c", {"x": [2, 1, 8]}, "If")]
)
def test_the_branch_that_runs_for_every_input_takes_the_place_of_its_if(channels, shapes, kept):
    mended, _ = normalizing.mended(loading.load(Path(squeezer(channels)), shapes), versions.chosen("10.3"))
    assert [node.op_type for node in mended.graph if node.op_type in ("Squeeze", "Identity", "If")] == [kept]


@pytest.mark.parametrize(
    ("paired", "tensorrt", "is_noted"), [(False, "11", True), (True, "11", False), (False, "10.9", False)]
)
def test_a_gelu_between_int8_and_floats_is_noted(paired, tensorrt, is_noted):
    net = Net(20, quantized=True)
    bent = net.op("Gelu", net.linear(net.qdq(net.input("x", [1, 64, 64])), 64, 64))
    net.quantized = paired
    path = net.save("model.onnx", {net.linear(net.qdq(bent) if paired else bent, 64, 64): 3})
    assert ("gelu-into-float" in findings(path, tensorrt=tensorrt, parser=False)) == is_noted


@pytest.mark.parametrize(("paired", "is_noted"), [(("input",), True), (("input", "operand"), False)])
def test_a_pair_behind_float_attention_is_noted(paired, is_noted):
    net = Net(17, quantized=True)
    mixed = net.attention(net.input("x", [1, 64, 80]), 80, lambda t, kind: net.qdq(t) if kind in paired else t)
    path = net.save("model.onnx", {net.linear(net.qdq(mixed), 80, 80): 3})
    assert ("pair-behind-attention" in findings(path, tensorrt="11", parser=False)) == is_noted
