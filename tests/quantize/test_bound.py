"""The bound passes what is well within it, and nothing that is twice past it."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import kernelscope
from benchmarks import bound as simulation
from tests import networks
from tests.onnx_checks import fixed

STEADY = [harm for harm in simulation.HARMS if "rare" not in harm.name]


@pytest.mark.parametrize("harm", STEADY, ids=lambda harm: harm.name)
def test_a_quarter_of_the_bound_passes_and_twice_does_not(harm, monkeypatch):
    monkeypatch.setattr(simulation, "MANY", 40_000)
    assert simulation.share_passed(harm.name, 0.25, 128, 4) >= 0.75 and not simulation.share_passed(harm.name, 2, 32, 4)


def test_a_group_that_the_samples_show_to_be_ruined_fails_the_model():
    random = np.random.default_rng(0)
    assert not any(simulation.passes(simulation.HARMS[-1], 0.1, 128, random) for _ in range(4))


def test_an_output_that_the_users_metric_does_not_read_keeps_the_tight_bound():
    def save(name, factor):
        net = networks.Net()
        x = net.input("x", ["batch", 32])
        net.save(name, {net.op("Relu", x): 2, net.op("Mul", x, net.constant(factor)): 2})

    def passes(output):
        def metric(outputs, reference):
            return (outputs[output].argmax(1) == reference[output].argmax(1)) * 1.0

        data = np.random.default_rng(0).standard_normal((400, 32), "f4")
        return kernelscope.evaluate("off.onnx", data, reference="float.onnx", metric=metric, max_drop=0.01).to_dict()

    save("float.onnx", 1.0)
    save("off.onnx", 1.2)
    assert passes("y1")["passed"] and not passes("y0")["passed"]


@pytest.mark.parametrize(
    ("channels", "usual", "small", "passes"),
    [(256, 0.03, 2e-8, True), (256, 0.03, 2e-5, False), (256, 1e4, 0.1, False), (6, 0.03, 2e-8, False)],
    ids=["dead-in-an-embedding", "only-quiet", "a-score-beside-boxes", "another-unit-among-few"],
)
def test_only_a_dead_channel_may_be_lost(channels, usual, small, passes):
    for name, first in (("float.onnx", small), ("lost.onnx", 0)):
        net = networks.Net()
        sizes = net.constant([first, *[usual] * (channels - 1)])
        net.save(name, {net.op("Mul", net.input("x", ["batch", channels]), sizes): 2})
    data = np.random.default_rng(0).standard_normal((200, channels), "f4")
    found = kernelscope.evaluate("lost.onnx", data, reference="float.onnx", metric="cosine", max_error=0.1)
    assert found.to_dict()["passed"] == passes


def test_pixels_are_scaled_as_the_metadata_or_the_user_says_and_never_by_a_guess():
    net = networks.Net()
    net.save("model.onnx", {net.conv(net.input("x", [1, 3, 8, 8]), 3, 32): 4})
    Path("images").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), "u1")):
        Image.fromarray(pixels).save(f"images/{number}.png")
    with pytest.raises(kernelscope.KernelscopeError, match="--image-std 1/255"):
        fixed("model.onnx", calib="images")
    fixed("model.onnx", "told.onnx", calib="images", image_mean="127.5/255", image_std="0.25")
    onnx.helper.set_model_props(
        model := onnx.load("model.onnx"), {"image_mean": "[0.5, 0.5, 0.5]", "image_std": "0.25"}
    )
    onnx.save(model, "model.onnx")
    fixed("model.onnx", calib="images")
    assert onnx.load("fixed.onnx").graph == onnx.load("told.onnx").graph
