import numpy as np
import pytest

import kernelscope
from kernelscope.quantize.metrics import intervals
from tests import networks
from tests.onnx_checks import fixed
from tests.quantize import models


@pytest.fixture
def spoiled():
    """One planted channel ruins the second layer's input."""
    models.classifier(factors=models.spread(factor=400, loud=1))
    np.savez("data.npz", **(data := models.samples(count=200, labelled=True)))
    fixed("model.onnx", "int8.onnx", calib={"x": data["x"][:8]}, max_error="100000%")
    return data


def test_it_agrees_with_onnx_runtime_to_the_sample_and_is_a_gate(run, spoiled):
    ran = run(
        "evaluate",
        "int8.onnx",
        "--data",
        "data.npz",
        "--reference",
        "model.onnx",
        "--max-drop",
        "1%",
        "--format",
        "json",
    )
    right, metric = (models.outputs("int8.onnx", spoiled).argmax(1) == spoiled["labels"]).mean(), ran.json["metric"]
    assert ran.status == 1 and (metric["name"], metric["reference"], metric["value"]) == ("top1", 1, right)
    assert metric["interval"][0] < metric["drop"] == pytest.approx(1 - right) and ran.json["conclusive"]
    assert ran.json["error"] == pytest.approx(models.error("int8.onnx", spoiled), 1e-3)
    assert run("evaluate", "int8.onnx", "--data", "data.npz", "--max-drop", "90%", "--max-error", "900%").status == 0
    assert "ambiguous" in run("evaluate", "int8.onnx", "--data", "data.npz", "--max-drop", "0.9").err


def test_a_planted_outlier_channel_comes_first_and_is_drawn(spoiled, opened):
    first, second = kernelscope.evaluate("int8.onnx", "data.npz", by="layer").to_dict()["layers"][:2]
    assert "Neg" in first["tensor"] and first["cause"] == "outlier-channels" and first["error"] > 2 * second["error"]
    page = opened("evaluate", "int8.onnx", "--data", "data.npz", "--by", "layer")
    assert first["tensor"] in page.locator(".distribution").first.inner_text()
    assert page.locator(".distribution").first.locator("rect").count() > 5


@pytest.mark.parametrize(("scale", "rare", "cause"), [(0.005, 1, "clipping"), (0.5, 60, "rare-values")])
def test_the_cause_is_told(scale, rare, cause):
    net = networks.Net(quantized=True)
    net.save("model.onnx", {net.conv(net.qdq(net.input("x", ["batch", 32, 16, 16]), scale), 32, 32): 4})
    data = models.samples(count=16)
    data["x"][0, :, 0, 0] = rare
    layers = kernelscope.evaluate("model.onnx", data, by="layer").layers
    assert list(layers["cause"]) == [cause, "weights"]


def test_few_samples_are_said_to_be_too_few(run):
    net = networks.Net(quantized=True)
    net.save("model.onnx", {net.op("ReduceMean", net.conv(net.input("x", [1, 32, 8, 8]), 32, 32), axes=[1, 2, 3]): 4})
    np.save("data.npy", models.samples(count=2)["x"])
    error = kernelscope.evaluate("model.onnx", "data.npy").to_dict()["error"]
    ran = run("evaluate", "model.onnx", "--data", "data.npy", "--max-error", f"{300 * error}%")
    assert ran.status == 1 and "2 samples cannot tell" in " ".join(ran.out.split()) and "Give about" in ran.out
    assert "has no labels" in run("evaluate", "model.onnx", "--data", "data.npy", "--metric", "top1").err


def test_on_a_gpu_the_engines_outputs_are_scored(run, spoiled, fake_gpu):
    asked = ["evaluate", "int8.onnx", "--data", "data.npz", "--format", "json"]
    on_cpu, on_gpu = run(*asked).json, run(*asked, "--on", "gpu").json
    assert on_gpu["gpu"] and on_gpu["metric"]["value"] == pytest.approx(on_cpu["metric"]["value"], abs=0.03)


def test_the_interval_holds_the_true_drop_in_19_of_20():
    random, held = np.random.default_rng(0), []
    for _ in range(400):
        outcome = random.choice(3, 200, p=[0.03, 0.01, 0.96])
        low, high = intervals.paired(np.float64(outcome != 1), np.float64(outcome != 0), can_gain=True)
        held.append(low <= 0.02 <= high)
    assert 0.93 < np.mean(held) < 1
