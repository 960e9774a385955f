"""A saved scheme is the whole recipe, and what cannot be honoured is refused."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import kernelscope
from tests import networks
from tests.onnx_checks import build_faults, fixed
from tests.quantize import models


def replayed(output="again.onnx", **options):
    return kernelscope.fix("model.onnx", output, measure=False, scheme="fixed.scheme.json", **options).to_dict()


def edit(**precisions):
    saved = json.loads(Path("fixed.scheme.json").read_text())
    saved["multiplies"] |= {f"/{name}/Conv": precision for name, precision in precisions.items()}
    Path("fixed.scheme.json").write_text(json.dumps(saved))


@pytest.fixture
def data():
    models.classifier()
    return models.samples(count=16)


def test_the_release_the_bound_and_the_shapes_apply_unless_they_are_overridden(data):
    first = fixed("model.onnx", tensorrt="8.6", calib=data, metric="cosine", max_drop="0.5%", batch=4)
    again = replayed(calib=data)
    assert (again["tensorrt"], again["metric"]["name"], again["max_drop"]) == ("TensorRT 8.6", "cosine", 0.005)
    assert again["build_command"] == first["build_command"].replace("fixed", "again")
    assert Path("again.onnx").read_bytes() == Path("fixed.onnx").read_bytes()
    strict = replayed("strict.onnx", calib=data, tensorrt="10", max_drop=1e-9)
    assert strict["tensorrt"] != again["tensorrt"] and strict["output"] is None


def test_a_metrics_file_is_found_from_another_folder_and_a_function_is_asked_for_again(data, monkeypatch):
    Path("mine.py").write_text("def near(mine, reference):\n    return -abs(mine['y0'] - reference['y0']).mean(1)\n")
    fixed("model.onnx", calib=data, metric="mine.py:near", max_drop=0.5)
    Path("ci").mkdir()
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("ci")
        result = kernelscope.fix(
            "../model.onnx", "again.onnx", calib=data, measure=False, scheme="../fixed.scheme.json"
        )
    assert result.to_dict()["metric"]["name"] == "mine.py:near"
    fixed("model.onnx", calib=data, metric=lambda outputs, reference: 0 * outputs["y0"].sum(1))
    with pytest.raises(kernelscope.KernelscopeError, match="bounded by a Python function"):
        replayed(calib=data)


def test_each_multiply_can_have_its_own_precision(data):
    fixed("model.onnx", tensorrt="rtx", calib=data, max_error=0.3)
    edit(n0="fp16", n2="fp8")
    assert replayed(calib=data)["int8_nodes"] == ["/n2/Conv", "/n4/Conv"]
    graph = onnx.shape_inference.infer_shapes(onnx.load("again.onnx")).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    made_by = {node.output[0]: node for node in graph.node}
    first, second, third = (node.input[0] for node in graph.node if node.op_type == "Conv")
    found = [types[first], *(types[made_by[name].input[0]] for name in (second, third))]
    assert found == [onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT8E4M3FN, onnx.TensorProto.INT8]
    assert not build_faults("again.onnx")


def test_what_cannot_be_honoured_is_refused(data):
    fixed("model.onnx", calib=data)
    for options, words in [({"fp8": True}, "--fp8 contradicts"), ({"image_mean": [0.5]}, "only to a folder of images")]:
        with pytest.raises(kernelscope.KernelscopeError, match=words):
            replayed(calib=data, **options)
    edit(n99="float")
    with pytest.raises(kernelscope.KernelscopeError, match="/n99/Conv, which is no node"):
        replayed(calib=data)


def test_another_graph_is_named_by_its_difference():
    def save(channels):
        net = networks.Net()
        net.save("model.onnx", {net.conv(net.input("x", ["batch", 32, 8, 8]), 32, channels): 4})

    save(32)
    fixed("model.onnx", calib=(data := models.samples(count=8)))
    save(64)
    with pytest.raises(kernelscope.KernelscopeError, match="/n0/Conv was a Conv 32x32x3x3, and is now a Conv 64x32"):
        replayed(calib=data)


def test_shapes_far_beyond_the_data_are_refused():
    net = networks.Net()
    net.save("model.onnx", {net.conv(net.input("x", [1, 32, "h", 8]), 32, 32): 4})
    data = np.random.default_rng(0).standard_normal((8, 32, 8, 8), "f4")
    assert fixed("model.onnx", calib=data, max_shapes="x:1x32x16x8")["output"]
    with pytest.raises(kernelscope.KernelscopeError, match="64 on axis 2, and no sample has more than 8"):
        fixed("model.onnx", calib=data, max_shapes="x:1x32x64x8")


@pytest.mark.parametrize("axis", [1, -1])
def test_an_rms_norm_survives_fp16(axis):
    net = networks.Net()
    hidden = net.conv(net.input("x", ["batch", 32, 8, 8]), 32, 32)
    power = net.op("ReduceMean", net.op("Pow", hidden, net.constant(2.0)), axes=[axis])
    normed = net.op("Div", hidden, net.op("Sqrt", net.op("Add", power, net.constant(1e-6))))
    gain = net.constant(np.linspace(0.5, 2, 32).reshape(32, 1, 1))
    net.save("model.onnx", {net.conv(net.op("Mul", normed, gain), 32, 32): 4})
    result = fixed("model.onnx", tensorrt="11", calib=models.samples(count=8), fp16=True)
    assert result["int8_share"] == 1 and result["fixed_error"] < 0.05 and not build_faults("fixed.onnx")
    with pytest.raises(kernelscope.KernelscopeError, match="takes no FP16 scales"):
        fixed("model.onnx", tensorrt="8.6", calib=models.samples(count=8), fp16=True)


def test_an_unchanged_model_is_what_its_scheme_gives_again(run, fake_gpu, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_INT8", "crash")
    monkeypatch.setenv("TRT_FAKE_FROM", "3")
    asked = ["fix", networks.inputs_only("model.onnx"), "-o", "fixed.onnx", "--duration", "0.1", "--format", "json"]
    assert run(*asked).json["status"] == "unchanged"
    assert replayed()["status"] == "unchanged" and Path("again.onnx").read_bytes() == Path("model.onnx").read_bytes()
