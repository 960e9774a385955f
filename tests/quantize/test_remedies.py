from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelscope.graph import loading
from kernelscope.graph.ir import files, runtime
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.graph.placement.choices import Key
from kernelscope.model.options import ImageOptions
from kernelscope.quantize import ranges, watching
from kernelscope.quantize.padding import Padding
from kernelscope.quantize.quantizer import Quantizer
from kernelscope.quantize.reference import Reference
from kernelscope.quantize.scheme import Scheme
from kernelscope.quantize.statistics import Calibration, Statistics
from kernelscope.support import progress
from kernelscope.toolchain import versions
from tests import networks
from tests.quantize import models


def quantizer(data, precision="int8"):
    document = loading.load(Path("model.onnx"))
    dataset = Reference(document, runtime.QUICK, Path()).open(data, ImageOptions())
    return Quantizer(Normalized(document, versions.chosen("10"), precision), Calibration(dataset, Padding()), Path())


def errors(data, other, *schemes):
    made, found = quantizer(data), []
    for scheme in schemes:
        files.save(made.make(scheme).document, Path("made.onnx"))
        found.append(models.error("made.onnx", other))
    return found


@pytest.mark.parametrize(
    "make",
    [
        models.uneven_convolutions,
        lambda: models.uneven_convolutions(group=4),
        lambda: models.uneven_convolutions(group=32),
        models.normed_tokens,
        lambda: models.normed_tokens(spelled_out=True),
    ],
    ids=["plain", "grouped", "depthwise", "norm", "spelled-out norm"],
)
def test_evening_out_channels_halves_the_error_and_adds_no_node(make):
    make()
    before, after = errors(data := models.samples(), data, Scheme(), Scheme(smoothing="free"))
    counts = [len(quantizer(data).make(Scheme(smoothing=level)).document.graph) for level in ("none", "free")]
    assert after < before / 2 and counts[0] == counts[1]


def test_a_norm_that_something_else_reads_needs_a_mul():
    models.normed_tokens(skip=True)
    plain, free, paid = errors(data := models.samples(), data, *(Scheme(smoothing=s) for s in ("none", "free", "paid")))
    assert plain == free > 2 * paid


STEPS = [
    "conv",
    "grouped",
    "Relu",
    "LeakyRelu",
    "Sigmoid",
    "silu",
    "pool",
    "skip",
    "gate",
    "scale",
    "shift",
    "norm",
    "tokens",
]


def step(net, x, kind):
    loud = lambda: net.constant(np.exp(net.random.normal(0, 1.5, (32, 1, 1))))  # noqa: E731
    if kind in ("conv", "grouped"):
        return net.conv(x, 32, 32, group=8 if kind == "grouped" else 1)
    if kind in ("skip", "gate"):
        other = net.conv(x, 32, 32, 1)
        return net.op("Add", x, other) if kind == "skip" else net.op("Mul", x, net.op("Sigmoid", other))
    if kind == "tokens":
        tokens = net.linear(net.norm(net.op("Transpose", x, perm=[0, 2, 3, 1]), 32), 32, 32)
        return net.op("Transpose", tokens, perm=[0, 3, 1, 2])
    return {
        "silu": lambda: net.silu(x),
        "pool": lambda: net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
        "scale": lambda: net.op("Mul", x, loud()),
        "shift": lambda: net.op("Sub", loud(), x),
        "norm": lambda: net.op(
            "BatchNormalization", x, *(net.constant(net.random.uniform(0.1, 9, 32)) for _ in range(4))
        ),
    }.get(kind, lambda: net.op(kind, x))()


@settings(max_examples=30)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=7), st.sampled_from(["free", "paid"]))
def test_a_transform_leaves_the_float_outputs_as_they_were(kinds, level):
    net = networks.Net(17)
    x = step(net, net.conv(net.input("x", ["batch", 32, 4, 4]), 32, 32), "scale")
    for kind in kinds:
        x = step(net, x, kind)
    net.save("model.onnx", {net.conv(x, 32, 32): 4})
    files.save(quantizer(models.samples(count=4)).normalized(Scheme(smoothing=level)).base, Path("smooth.onnx"))
    assert models.error("smooth.onnx", models.samples(count=4, seed=1)) < 1e-4


def coarse_weights(convolution):
    """One huge weight of each output sets its scale. It reads a channel that is always zero."""
    net = networks.Net()
    weights = net.random.standard_normal((32, 32)) / 6
    weights[:, 0] = 8
    if convolution:
        y = net.op(
            "Conv", net.input("x", ["batch", 32, 4, 4]), net.constant(weights[..., None, None]), net.noise(32, 1)
        )
    else:
        y = net.op(
            "Add", net.op("MatMul", net.input("x", ["batch", 16, 32]), net.constant(weights.T)), net.noise(32, 1)
        )
    net.save("model.onnx", {y: 4 if convolution else 3})

    def data(seed, mean, rank):
        mixed = np.random.default_rng(seed).standard_normal((32, 16, rank)) @ np.random.default_rng(9).random(
            (rank, 32)
        )
        values = ((mixed / rank**0.5 + mean) * (np.arange(32) > 0)).astype("f4")
        return {"x": values.transpose(0, 2, 1).reshape(32, 32, 4, 4) if convolution else values}

    return data


@pytest.mark.parametrize("convolution", [True, False])
@pytest.mark.parametrize(("remedy", "mean", "rank"), [("rounding", 0, 3), ("bias_correction", 4, 32)])
def test_weights_that_round_badly_are_made_up_for(convolution, remedy, mean, rank):
    data = coarse_weights(convolution)
    before, after = errors(data(0, mean, rank), data(1, mean, rank), Scheme(), Scheme(**{remedy: True}))
    assert after < 0.7 * before


def test_each_method_but_the_maximum_ignores_a_rare_value():
    values = np.random.default_rng(0).standard_normal(4_000_000, "f4")
    values[0], seen = 30, Statistics()
    for part in np.split(values, 4):
        seen.add(part, 0, None)
    assert ranges.limit(seen, "max") == 30 and seen.rms == pytest.approx(1, 0.01)
    assert ranges.limit(seen, "percentile-99.9") == pytest.approx(np.percentile(abs(values), 99.9), 0.02)
    assert 2.5 < ranges.limit(seen, "entropy") < 8 and 2.5 < ranges.limit(seen, "least-squares") < 15


@pytest.mark.parametrize("remedy", ["rounding", "bias_correction"])
def test_weights_are_tuned_beside_a_float_layer_whose_own_come_from_a_constant_node(remedy):
    models.uneven_convolutions()
    model = onnx.load("model.onnx")
    constants = [onnx.helper.make_node("Constant", [], [one.name], value=one) for one in model.graph.initializer]
    for node in constants:
        model.graph.node.insert(0, node)
    model.graph.ClearField("initializer")
    onnx.save(model, "model.onnx")
    first = quantizer(data := models.samples()).normalized(Scheme()).net.multiplies[0]
    in_float = {Key("precision", first.name): "float"}
    plain, tuned = errors(data, data, Scheme().choosing(in_float), Scheme(**{remedy: True}).choosing(in_float))
    assert plain != tuned < 1.1 * plain


def test_an_input_with_a_default_keeps_its_effect():
    net = networks.Net()
    hidden = net.linear(net.input("x", ["batch", 8, 32]), 32, 32)
    hidden = net.op("Mul", hidden, net.input(net.constant(models.spread()), [32]))
    net.save("model.onnx", {net.linear(hidden, 32, 32): 3})
    base = quantizer(models.samples()).normalized(Scheme(smoothing="free")).base
    assert all(value.uses() for value in base.graph.inputs)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("make", [models.uneven_convolutions, models.normed_tokens])
def test_weights_that_are_rounded_beforehand_give_the_same_bits(make, precision):
    make()
    data = models.samples()
    document = quantizer(data, precision).make(Scheme(precision=precision)).document
    as_written = runtime.tap(document, ["y0"])(data)["y0"]
    assert np.array_equal(watching.watch(document)(data)["y0"], as_written)


def test_statistics_that_were_interrupted_are_gathered_again():
    models.uneven_convolutions()
    made = quantizer(data := models.samples())

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress.checking(interrupt):
        made.ranges(Scheme())
    assert made.ranges(Scheme()) == quantizer(data).ranges(Scheme()) != {}
