"""`fix` keeps the bound, leaves the user in charge, and lets no wrong file out."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import kernelscope
from kernelscope.quantize import rounding
from kernelscope.quantize.quantizer import Quantizer
from kernelscope.quantize.split import split
from kernelscope.search.budget import Budget
from kernelscope.search.proposers import remedies
from tests import networks
from tests.onnx_checks import faults, fixed, left_for_accuracy
from tests.quantize import models


@pytest.fixture
def hard():
    models.classifier(factors=models.spread(factor=400, loud=1), layers=5)
    np.savez("data.npz", **(data := models.samples(count=160, labelled=True)))
    return data


def test_only_the_costly_layer_stays_in_float_and_the_first_lines_say_so(run, hard):
    asked = ["fix", "model.onnx", "-o", "fixed.onnx", "--calib", "data.npz", "--no-measure", "--max-drop", "4%"]
    result = run(*asked, "--format", "json").json
    assert len(left_for_accuracy(result)) == 1 and result["int8_share"] > 0.9 and not faults("fixed.onnx")
    assert (result["metric"]["name"], result["metric"]["samples"], result["hopeful"]) == ("top1", 64, False)
    assert result["fixed_error"] == pytest.approx(models.error("fixed.onnx", hard), 1e-3)
    fresh = models.samples(count=1000, seed=5, labelled=True)
    assert (models.outputs("fixed.onnx", fresh).argmax(1) == fresh["labels"]).mean() > 0.96
    first = " ".join(run(*asked).out.splitlines()[:9])
    assert "Top-1 is" in first and "in INT8" in first and "Left in float, because they cost too much accuracy" in first
    assert [one["command"] for one in result["front"] if not one["within_bound"]] == [None]


def test_a_transformers_add_loses_its_pair_before_any_multiply_does():
    models.residual_tokens()
    result = fixed("model.onnx", calib=models.samples())
    assert result["int8_share"] == 1 and result["fixed_error"] < 0.01 < 0.2 < result["remedies"][0]["error"]
    assert not any("Mul nodes" in remedy["name"] for remedy in result["remedies"])


def test_the_page_plots_the_front_and_colours_the_graph(hard, opened):
    asked = ["fix", "model.onnx", "-o", "fixed.onnx", "--calib", "data.npz", "--no-measure", "--max-drop", "4%"]
    page = opened(*asked, option="--report")
    assert page.locator("svg.front circle").count() >= 2 and page.locator(".graph .c-int8").count() >= 4
    assert "cost too much accuracy" in page.locator(".graph").inner_text()


def test_the_samples_that_judge_do_nothing_else():
    class Rows(list):
        has_labels = True
        shuffled = lambda self: self  # noqa: E731
        part = lambda self, start, stop=None: Rows(self[start:stop])  # noqa: E731

    for size in (2, 8, 32, 125, 2000):
        parts = split(Rows(range(size)), None, needs_labels=False)
        assert sorted(row for part in parts.every for row in part) == list(range(size))
        assert set(parts.judging).isdisjoint([*parts.scales, *parts.steering, *parts.deciding])


def test_defaults_without_labels_and_with_few_samples():
    models.classifier()
    result = fixed("model.onnx", calib=models.samples(count=8))
    assert (result["max_error"], result["max_drop"], result["metric"]["name"]) == (0.1, None, "agreement")
    assert result["output"] and not result["hopeful"] and not result["warnings"]


def test_a_single_sample_gets_ranges_with_room_for_louder_ones():
    models.classifier()
    data = models.samples(count=1)
    result = fixed("model.onnx", calib=data)
    assert result["hopeful"] and "one sample" in result["warnings"][0]
    assert models.error("fixed.onnx", {"x": 1.5 * models.samples(seed=3)["x"]}) < 0.1


def test_a_given_error_bound_holds_beside_the_metric_or_nothing_is_written(hard):
    result = fixed("model.onnx", calib=hard, max_error=1e-4, max_drop=0.2)
    assert "not worth having" in result["verdict"] and [path.name for path in Path().glob("fixed*")] == []


def test_a_metric_may_be_a_function(hard):
    def closeness(outputs, labels, reference):
        return 1 - np.abs(outputs["y0"] - reference["y0"]).mean() / np.abs(reference["y0"]).mean()

    result = fixed(
        "model.onnx", calib=hard["x"], eval=models.samples(count=20, seed=1), metric=closeness, max_drop=0.06
    )
    assert left_for_accuracy(result) and result["metric"]["interval"][0] < result["metric"]["drop"] < 0.06


def test_a_scheme_gives_the_same_file_and_fits_a_retrained_model():
    models.uneven_convolutions()
    result = fixed("model.onnx", calib=(data := models.samples()))
    assert json.loads(Path(result["scheme"]).read_text())["scheme"]["smoothing"] == "free"
    again = fixed("model.onnx", "again.onnx", calib=data, scheme="fixed.scheme.json")
    assert Path("again.onnx").read_bytes() == Path("fixed.onnx").read_bytes() and not again["remedies"]
    models.uneven_convolutions(factors=models.spread(seed=3))
    assert fixed("model.onnx", "retrained.onnx", calib=data, scheme="fixed.scheme.json")["fixed_error"] < 0.05
    with pytest.raises(kernelscope.KernelscopeError, match="another graph"):
        fixed(models.classifier(), "other.onnx", calib=models.samples(), scheme="fixed.scheme.json")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "is not a scheme"),
        ("{}", "is not a scheme"),
        ('{"format": "kernelscope-scheme", "version": 3}', "Upgrade"),
    ],
)
def test_a_bad_scheme_is_named(content, words):
    Path("bad.json").write_text(content)
    with pytest.raises(kernelscope.KernelscopeError, match=words):
        fixed(networks.inputs_only("model.onnx"), scheme="bad.json")


def test_a_scheme_of_version_1_is_applied():
    models.classifier()
    result = fixed("model.onnx", calib=models.samples(), scheme=Path(__file__).parents[1] / "data/scheme-1.json")
    assert result["in_float"][0] == {"nodes": ["/n2/Conv"], "why": "the scheme says so", "modules": ["n2"]}


@pytest.mark.parametrize("version", [1, 2])
def test_a_first_convolution_of_an_odd_window_stays_in_float_unless_a_saved_scheme_has_it_in_int8(version):
    net = networks.Net()
    stem = net.op("Relu", net.conv(net.input("x", ["batch", 3, 16, 16]), 3, 32, size=6, stride=2))
    net.save("model.onnx", {net.conv(stem, 32, 32): 4})
    options = {"calib": np.random.default_rng(0).random((64, 3, 16, 16), "f4"), "max_error": 0.3}
    (spared,) = fixed("model.onnx", **options)["in_float"]
    assert spared["nodes"] == ["/n0/Conv"] and "window" in spared["why"]
    saved = json.loads(Path("fixed.scheme.json").read_text())
    saved["multiplies"]["/n0/Conv"] = "int8"
    Path("saved.json").write_text(json.dumps(saved | {"version": version}))
    assert "/n0/Conv" in fixed("model.onnx", scheme="saved.json", **options)["int8_nodes"]


def test_keep_float_takes_names_and_types():
    models.classifier()
    result = fixed("model.onnx", calib=(data := models.samples(count=8)), keep_float="/n2/*")
    assert result["int8_nodes"] == ["/n0/Conv", "/n4/Conv"] and "--keep-float" in result["in_float"][0]["why"]
    assert fixed("model.onnx", calib=data, keep_float=["Conv"])["status"] == "unchanged"
    with pytest.raises(kernelscope.KernelscopeError, match="no node that matches"):
        fixed("model.onnx", calib=data, keep_float="Nothing*")


def test_a_model_with_pairs_keeps_its_scales_and_weights_unless_asked():
    networks.inputs_only("model.onnx")
    data = models.samples(count=4)["x"] / 8

    def constants(path):
        return {tensor.raw_data for tensor in onnx.load(path).graph.initializer}

    fixed("model.onnx", calib=data, max_error=0.5)
    assert constants("model.onnx") <= constants("fixed.onnx")
    anew = fixed("model.onnx", calib=data, recalibrate=True)
    assert not constants("model.onnx") <= constants("fixed.onnx") and anew["fixed_error"] < anew["original_error"]


def test_ctrl_c_and_the_time_limit_deliver_the_best_so_far(run, monkeypatch):
    models.uneven_convolutions()
    np.savez("data.npz", **models.samples())
    asked = ["fix", "model.onnx", "-o", "fixed.onnx", "--calib", "data.npz", "--no-measure", "--format", "json"]
    late = run(*asked, "--time-limit", "0.001s")
    assert late.json["status"] == "keep-fp16" and "in time" in late.json["verdict"] and not late.json["int8_nodes"]
    Path("fixed.onnx").unlink()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(remedies, "REMEDIES", [*remedies.REMEDIES[:-1], interrupt])
    ran = run(*asked)
    assert ran.status == 130 and ran.json["fixed_error"] < 0.1 and Path("fixed.onnx").exists()


def test_the_time_limit_stops_a_remedy_that_has_begun(monkeypatch):
    models.uneven_convolutions()
    nudged, done = rounding._nudged, []

    def slowly(*arguments):
        done.append(monkeypatch.setattr(Budget, "elapsed_s", 1e9))
        return nudged(*arguments)

    monkeypatch.setattr(rounding, "_nudged", slowly)
    result = fixed("model.onnx", calib=models.samples(), time_limit=1000)
    assert done and not any("rounded" in remedy["name"] for remedy in result["remedies"])
    assert result["status"] == "fixed" and "stopped early" in result["warnings"][0]


@pytest.mark.parametrize("harm", ["scale", "name", "size"])
def test_a_wrong_file_is_not_written_and_the_fault_is_called_ours(run, monkeypatch, harm):
    net, make = networks.Net(), Quantizer.make
    hidden = net.conv(net.input("x", [1, 32, "h", "w"]), 32, 32)
    net.save("model.onnx", {net.op("Reshape", hidden, net.constant([1, 32, 0, -1], "i8")): 4})
    np.save("data.npy", np.random.default_rng(0).standard_normal((2, 32, 8, 8), "f4"))

    def harmed(self, scheme):
        document = (made := make(self, scheme)).document
        if harm == "name":
            document.graph.inputs[0].shape = type(document.graph.inputs[0].shape)([1, 32, 8, 8])
        for node in document.nodes("QuantizeLinear", "DequantizeLinear") if harm == "scale" else ():
            node.replace_input_with(1, document.add_constant("scale", -document.constant(node.inputs[1])))
        for node in document.nodes("Reshape") if harm == "size" else ():
            node.replace_input_with(1, document.add_constant("shape", np.array([1, -1, 8, 8])))
        return made

    monkeypatch.setattr(Quantizer, "make", harmed)
    ran = run("fix", "model.onnx", "-o", "fixed.onnx", "--calib", "data.npy", "--no-measure", "--tensorrt", "10")
    assert ran.status == 2 and "fault in kernelscope" in ran.err and not Path("fixed.onnx").exists()


def test_a_bound_that_cannot_be_checked_is_not_met():
    net = networks.Net()
    hidden = net.conv(net.input("x", [1, 32, 8, 8]), 32, 32)
    net.save("model.onnx", {net.op("Mystery", net.conv(hidden, 32, 32), domain="trt.plugins"): 4})
    data = models.samples(count=4)
    assert "could not be checked" in fixed("model.onnx", calib=data, max_error=0.5)["verdict"]
    result = fixed("model.onnx", calib=data)
    assert result["output"] and result["unchecked"] == ["y0"] and "y0 was not checked" in result["verdict"]


def test_on_a_gpu_the_engine_is_the_judge(run, hard, fake_gpu):
    asked = ["fix", "model.onnx", "-o", "fixed.onnx", "--calib", "data.npz", "--max-drop", "4%", "--batch", "8"]
    result = run(*asked, "--duration", "0.1", "--format", "json").json
    assert result["status"] == "fixed" and len(left_for_accuracy(result)) == 1 and result["fp16_metric"]["drop"] < 0.03
    first = result["trials"][1]  # the draft's retreat, so no build is spent on a placement that is past the bound
    assert first["kept"] and "float for the layers" in first["what"] and Path(result["engine"]).is_file()
    assert [one["name"] for one in result["front"] if one["delivered"] or one["name"] == "fp16"] == ["repair", "fp16"]


def test_fp8_is_placed_and_said_not_to_be_timed():
    models.normed_tokens()
    result = fixed("model.onnx", calib=models.samples(), fp8=True, tensorrt="rtx")
    assert "are in FP8" in result["verdict"] and "No engine was built" in result["warnings"][0]
    assert result["fixed_error"] == pytest.approx(models.error("fixed.onnx", models.samples()), 0.01)
