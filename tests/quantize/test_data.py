"""Data in each form that people have gives the same answer."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import kernelscope
from tests import networks
from tests.onnx_checks import fixed
from tests.quantize import models


@pytest.fixture
def data():
    net = networks.Net()
    hidden = net.op("Relu", net.conv(net.op("Relu", net.conv(net.input("x", ["batch", 3, 8, 8]), 3, 32)), 32, 32))
    net.save("model.onnx", {net.op("Gemm", net.op("Flatten", hidden), net.noise((2048, 2), 2048)): 2})
    pixels = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), "u1")
    for number, image in enumerate(pixels):
        (folder := Path("images", ["cat", "dog"][number // 6])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number:02}.png")
    Path("images/.DS_Store").write_text("")
    found = {"x": (pixels.transpose(0, 3, 1, 2) / np.float32(255) - 0.5) / 0.25, "labels": np.arange(12) // 6}
    fixed("model.onnx", calib=found["x"])
    return found


def test_every_form_gives_the_same_figures(data):
    np.savez_compressed("data.npz", **data)
    Path("parts").mkdir()
    for number, rows in enumerate((slice(5), slice(5, None))):
        np.savez(f"parts/{number}.npz", **{name: values[rows] for name, values in data.items()})
    Path("loader.py").write_text(
        "import numpy as np\ndef load_data():\n    print('noise')\n    d = np.load('data.npz')\n"
        "    for at in range(12):\n        yield {name: d[name][at : at + 1] for name in d}\n"
    )
    rows = [{name: values[at : at + 3] for name, values in data.items()} for at in range(0, 12, 3)]
    left = iter(rows)
    reader = type("Reader", (), {"get_next": lambda _: next(left, None)})()
    forms = ["data.npz", "parts", "loader.py:load_data", "loader.py", iter(rows), reader, (data["x"], data["labels"])]
    expected = kernelscope.evaluate(onnx.load("fixed.onnx"), data).to_dict()
    results = [kernelscope.evaluate("fixed.onnx", form) for form in forms]
    results.append(kernelscope.evaluate("fixed.onnx", "images", image_mean=[0.5], image_std=[0.25]))
    for result in results:
        assert result.metric["value"] == expected["metric"]["value"] and result.metric["samples"] == 12
        assert result.to_dict()["error"] == pytest.approx(expected["error"], 0.02)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda d: d["x"].__setitem__((7, 0, 0, 0), np.nan), "Sample 7 of data.npz has NaN in the input x"),
        (lambda d: d.update(x=d["x"][..., :5]), "12x3x8x5 for input x, which takes ?x3x8x8"),
        (lambda d: d.update(y=d.pop("x"), z=d["labels"]), "no array for the input x"),
        (lambda d: d.update(labels=d["labels"][:5]), "not as many labels"),
    ],
)
def test_bad_data_is_named(run, data, spoil, words):
    spoil(data)
    np.savez("data.npz", **data)
    ran = run("evaluate", "fixed.onnx", "--data", "data.npz")
    assert ran.status == 2 and words in " ".join(ran.err.split())


def test_labels_of_any_form_reach_a_metric_unchanged(data):
    labels, seen = [{"boxes": [[at, at]], "word": "x" * at} for at in range(12)], []

    def mine(outputs, given):
        seen.append(given)
        return outputs["y0"][:, 0]

    result = kernelscope.evaluate("fixed.onnx", {"x": data["x"], "labels": labels}, metric=mine).metric
    assert seen[0] == labels and result["value"] == pytest.approx(models.outputs("fixed.onnx", data)[:, 0].mean(), 1e-3)


def test_samples_may_differ_in_shape():
    net = networks.Net()
    net.save("model.onnx", {net.conv(net.op("Relu", net.conv(net.input("x", [1, 32, "h", "w"]), 32, 32)), 32, 32): 4})
    Path("data").mkdir()
    for size in (4, 6, 9):
        np.save(f"data/{size}.npy", np.random.default_rng(size).standard_normal((1, 32, size, 5), "f4"))
    assert fixed("model.onnx", calib="data")["int8_share"] == 1
    assert kernelscope.evaluate("fixed.onnx", "data").to_dict()["samples"] == 3


def test_what_a_mask_hides_counts_in_no_range_and_no_error():
    net = networks.Net(17)
    x, mask = net.input("x", ["batch", 6, 32]), net.input("mask", ["batch", 6])
    hidden = net.op(
        "Mul", net.op("Sub", net.op("Unsqueeze", mask, net.constant([1], "i8")), net.constant(1)), net.constant(1e9)
    )
    scores = net.op("MatMul", net.linear(x, 32, 32), net.op("Transpose", net.linear(x, 32, 32), perm=[0, 2, 1]))
    mixed = net.op("MatMul", net.op("Softmax", net.op("Add", net.op("Div", scores, net.constant(8)), hidden)), x)
    net.save("model.onnx", {net.linear(mixed, 32, 32): 3})
    values, real = (
        np.random.default_rng(0).standard_normal((8, 6, 32), "f4"),
        np.float32(np.arange(6) < 4 + np.arange(8)[:, None] % 2),
    )
    quiet, loud = (
        fixed("model.onnx", calib={"x": np.where(real[..., None], values, values * size), "mask": real})
        for size in (1, 50)
    )
    assert loud["int8_share"] == 1 and loud["fixed_error"] == pytest.approx(quiet["fixed_error"], 0.05)
