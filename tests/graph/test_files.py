"""`lint` and `fix --no-measure` on files as people have them: what is kept, refused and reported."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import kernelscope
from tests import networks
from tests.conftest import SAMPLES
from tests.networks import Net
from tests.onnx_checks import error_between, faults, feeders, fixed, samples_for

EXTERNAL = {"save_as_external_data": True, "location": "weights.bin"}
FIX = ["fix", "model.onnx", "-o", "fixed.onnx", "--no-measure"]


def spoil(name, keep):
    Path(name).write_bytes(Path(name).read_bytes()[:keep])


@pytest.mark.parametrize("command", [["lint", "model.onnx"], FIX])
@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda: Path("model.onnx").write_text("<html>Not found</html>"), "is not an ONNX model"),
        (lambda: Path("model.onnx").write_bytes(b"PK\x03\x04" + bytes(200)), "is not an ONNX model"),
        (lambda: Path("model.onnx").write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda: spoil("model.onnx", 0), "is empty"),
        (lambda: spoil("model.onnx", 900), "cut short"),
        (lambda: Path("model.onnx").unlink(), "Check the path"),
        (lambda: Path("weights.bin").unlink(), "weights.bin, which is not beside it"),
        (lambda: spoil("weights.bin", 100), "weights.bin, which is cut short"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(run, command, damage, says):
    networks.inputs_only("model.onnx", **EXTERNAL)
    damage()
    ran = run(*command)
    assert ran.status == 2 and "model.onnx" in ran.err and says in ran.err and not Path("fixed.onnx").exists()


def test_names_axes_and_metadata_are_kept_and_the_input_is_not_touched():
    model = onnx.load(networks.inputs_only("model.onnx", "batch"))
    model.doc_string, model.producer_name = "a model", "an exporter"
    helper.set_model_props(model, {"labels": "cat,dog"})
    onnx.save(model, "model.onnx")
    given = Path("model.onnx").read_bytes()
    assert fixed("model.onnx")["edits"]
    result = onnx.load("fixed.onnx")
    for part in ("doc_string", "producer_name", "metadata_props", "opset_import"):
        assert getattr(result, part) == getattr(model, part)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert {node.name for node in model.graph.node if "Linear" not in node.op_type} <= {
        n.name for n in result.graph.node
    }
    fixed("model.onnx", "twice.onnx")
    assert (
        Path("model.onnx").read_bytes() == given and Path("twice.onnx").read_bytes() == Path("fixed.onnx").read_bytes()
    )


def test_an_output_never_replaces_an_input(run):
    networks.inputs_only("model.onnx")
    Path("fixed.onnx").symlink_to("model.onnx")
    ran = run(*FIX)
    assert ran.status == 2 and "never changed" in ran.err


def test_external_weights_go_with_the_result():
    networks.inputs_only("model.onnx", **EXTERNAL)
    fixed("model.onnx", "elsewhere/fixed.onnx")
    assert error_between("model.onnx", "elsewhere/fixed.onnx") < 0.05
    Path("weights.bin").unlink()
    assert not faults("elsewhere/fixed.onnx")


def test_weights_over_2_gib_are_linted_unread_and_quantized():
    net, rows = Net(17), 17 << 20
    with Path("weights.bin").open("wb") as file:
        file.write(np.random.default_rng(0).standard_normal((2, 32), "f4").tobytes())
        file.truncate(rows * 32 * 4)
    table = TensorProto(name="table", dims=[rows, 32], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    table.external_data.add(key="location", value="weights.bin")
    net.weights.append(table)
    net.save(
        "model.onnx", {net.linear(net.op("Gather", "table", net.input("ids", [2, 8], TensorProto.INT64)), 32, 32): 3}
    )
    try:
        result = fixed("model.onnx", calib=samples_for("model.onnx"))
        assert result["status"] == "fixed" and result["fixed_error"] < 0.03
        assert Path("fixed.onnx.data").stat().st_size > 2 << 30 and not faults("fixed.onnx")
    finally:
        Path("fixed.onnx.data").unlink(missing_ok=True)


def with_a_tail(tail):
    net = Net(17, quantized=True)
    x = net.op("Relu", net.conv(net.qdq(net.input("x", [2, 32, 8, 8])), 32, 32))
    x = net.op("Relu", net.op("Add", net.conv(net.qdq(x), 32, 32), x))
    return net.save("model.onnx", {tail(net, net.conv(net.qdq(x), 32, 32)): 4})


def test_subgraphs_are_kept():
    def branching(net, x):
        output = [helper.make_tensor_value_info("picked", TensorProto.FLOAT, None)]
        then, otherwise = (
            helper.make_graph([helper.make_node(op, [x], ["picked"])], op, [], output) for op in ("Abs", "Neg")
        )
        return net.op("If", net.constant(True, "?"), then_branch=then, else_branch=otherwise)

    assert fixed(with_a_tail(branching))["edits"]
    assert feeders("fixed.onnx", "If") and error_between("model.onnx", "fixed.onnx") < 0.05


def test_plugins_are_kept_and_what_was_not_checked_is_said():
    result = fixed(with_a_tail(lambda net, x: net.op("Decode", x, domain="trt.plugins", threshold=0.5)))
    assert (
        result["edits"]
        and result["fixed_error"] < 0.05
        and "was not checked" in result["verdict"]
        and result["unchecked"]
        and "noise" in result["warnings"][0]
    )
    (plugin,) = (node for node in onnx.load("fixed.onnx").graph.node if node.op_type == "Decode")
    assert (plugin.domain, plugin.attribute[0].f) == ("trt.plugins", 0.5)


def test_an_edit_that_costs_too_much_accuracy_is_dropped():
    net = Net(17, quantized=True)
    x = net.op("Relu", net.conv(net.qdq(net.input("x", [2, 32, 8, 8])), 32, 32))
    # The skip would take over a scale that clips most of it.
    x = net.op("Add", net.op("Mul", net.conv(net.qdq(x, 0.002), 32, 32), net.constant(0.001)), x)
    x = net.op("Relu", net.op("Add", net.conv(net.qdq(x), 32, 32), x))
    result = fixed(net.save("model.onnx", {net.conv(net.qdq(x), 32, 32): 4}))
    assert len(result["dropped"]) == len(result["edits"]) == 1 and result["fixed_error"] < 0.1


def test_where_no_int8_keeps_the_bound_nothing_is_written(run):
    ran = run(*FIX, "--calib", samples_for(networks.residual("model.onnx")), "--max-error", "0.001%")
    assert ran.status == 1 and "Nothing was written" in ran.out and not Path("fixed.onnx").exists()


def test_a_float_model_needs_data(run):
    networks.residual("model.onnx")
    assert "--calib" in run(*FIX).err and run("lint", "model.onnx").status == 0
    assert "`kernelscope lint" in run("analyze", "model.onnx").err


def test_the_contract_in_each_format(run):
    networks.inputs_only("model.onnx")
    linted = run("lint", "model.onnx", "--format", "json")
    assert linted.status == 1 and len(linted.json["float_writers"]) == 4
    assert {"id", "severity", "onnx_nodes", "evidence", "fix", "edits"} <= set(first := linted.json["findings"][0])
    assert {"action", "node", "input", "tensor", "why"} <= set(first["edits"][0])
    result = run(*FIX, "--format", "json").json
    assert [result[key] for key in ("measured", "fp16_ms", "original_ms", "fixed_ms", "trials")] == [
        False,
        None,
        None,
        None,
        [],
    ]
    for command in (["lint", "model.onnx"], FIX):
        for form in ("text", "markdown", "html"):
            assert first["edits"][0]["node"] in run(*command, "--format", form).out
    assert "not measured" in run(*FIX).out and run("lint", "fixed.onnx").status == 0


def test_the_api():
    linted = kernelscope.lint(networks.inputs_only("model.onnx"))
    repaired = kernelscope.fix("model.onnx", "fixed.onnx", measure=False)
    assert not linted.passed and repaired.written and list(repaired.edits.node) == list(linted.edits.node)
    repaired.save("report.md")
    assert "fixed.onnx" in Path("report.md").read_text()


def test_the_sample_model_gets_the_edits_that_were_measured():
    runpy.run_path(str(SAMPLES / "make_model.py"))["main"](Path())
    measured = json.loads((SAMPLES / "repair/fix.json").read_text())["edits"]
    assert list(kernelscope.lint("resnet.onnx").edits.node.sort_values()) == sorted(edit["node"] for edit in measured)
