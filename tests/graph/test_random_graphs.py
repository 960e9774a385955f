"""On seeded random graphs with random pairs, edits keep a model valid and its outputs close."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest

from kernelscope.graph import loading
from kernelscope.graph.ir import files
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.graph.placement.choices import DROPPED, QUESTIONS, Key
from kernelscope.toolchain.versions import NEWEST
from tests.networks import Net
from tests.onnx_checks import error_between, evaluator, faults, fixed, largest_magnitudes, noise_for, samples_for

WIDTH = 16


def random_graph(seed, mark, *, quantized):
    """Every tensor has one shape, so that any two can meet. `mark` sees each input of each node."""
    chance, net = random.Random(seed), Net(17, quantized)
    tensors = [net.input("x", [2, WIDTH, 8, 8])]

    def pick():
        return mark(net, tensors[-1] if chance.random() < 0.6 else chance.choice(tensors))

    def conv(x, before=WIDTH, after=WIDTH):
        return net.conv(x, before, after, chance.choice([1, 3]))

    def halves():
        first = net.op("Split", mark(net, net.silu(conv(pick(), after=2 * WIDTH))), axis=1)
        net.nodes[-1].output.append(second := f"{first}_second")
        return conv(
            mark(net, net.op("Concat", mark(net, first), mark(net, conv(mark(net, second))), axis=1)), 2 * WIDTH
        )

    def tokens():
        rows = net.op("Reshape", pick(), net.constant([2, 64, WIDTH], "i8"))
        mixed = net.attention(rows, WIDTH, lambda tensor, _: mark(net, tensor))
        summed = net.norm(mark(net, net.op("Add", mark(net, rows), mark(net, mixed))), WIDTH)
        return net.op("Reshape", mark(net, summed), net.constant([2, WIDTH, 8, 8], "i8"))

    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    steps = [
        lambda: conv(pick()),
        lambda: net.op("Relu", mark(net, conv(pick()))),
        lambda: net.op("Add", mark(net, conv(pick())), pick()),
        lambda: net.op("Add", pick(), pick()),
        lambda: net.op("Mul", (x := pick()), mark(net, net.op("Sigmoid", x))),
        lambda: net.op(
            "Mul", pick(), mark(net, net.op("Sigmoid", conv(mark(net, net.op("GlobalAveragePool", pick())))))
        ),
        lambda: net.op("MaxPool", pick(), **window),
        lambda: net.op("AveragePool", pick(), **window),
        lambda: conv(mark(net, net.op("Concat", pick(), pick(), axis=1)), 2 * WIDTH),
        lambda: net.op("Transpose", pick(), perm=[0, 1, 3, 2]),
        halves,
        tokens,
    ]
    tensors.append(steps[0]())
    for _ in range(chance.randint(3, 9)):
        tensors.append(chance.choice(steps)())
    return net, [tensors[-1], *chance.sample(tensors[1:-1], chance.randint(0, 1))]


def pair_of_models(seed):
    marked = []
    net, outputs = random_graph(seed, lambda _, tensor: marked.append(tensor) or tensor, quantized=False)
    net.save("float.onnx", dict.fromkeys(outputs, 4))
    probe = onnx.load("float.onnx")
    names = [{tensor: f"y{number}" for number, tensor in enumerate(outputs)}.get(name, name) for name in marked]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(names) - {"y0", "y1"})
    onnx.save(probe, "probe.onnx")
    largest = iter(float(abs(values).max()) for values in evaluator("probe.onnx").run(names, noise_for("float.onnx")))
    chance = random.Random(f"pairs {seed}")
    share, unsigned = chance.choice([0.3, 0.7, 1]), chance.choice([0, 0.3])

    def mark(net, tensor):
        scale = next(largest) * chance.choice([1, 1, 1.2]) / 127
        if chance.random() > share:
            return tensor
        return net.qdq(tensor, 1.1 * scale, 120, "u1") if chance.random() < unsigned else net.qdq(tensor, scale)

    net, outputs = random_graph(seed, mark, quantized=True)
    return "float.onnx", net.save("model.onnx", dict.fromkeys(outputs, 4))


@pytest.mark.parametrize("seed", range(40))
def test_edits_keep_a_model_valid_and_close(seed):
    plain, quantized = pair_of_models(seed)
    for path in (quantized, plain):
        fixed(path, calib=samples_for(path), max_error="100%")
        onnx.checker.check_model("fixed.onnx", full_check=True)
        assert not faults("fixed.onnx")
        assert error_between(plain, "fixed.onnx") < max(0.1, 2.5 * error_between(plain, quantized))
        fixed("fixed.onnx", "again.onnx", calib="calib.npz", max_error="100%")
        assert Path("again.onnx").read_bytes() == Path("fixed.onnx").read_bytes()


def normalized_with_ranges(path, precision="int8"):
    normalized = Normalized(loading.load(Path(path)), NEWEST, precision)
    return normalized, largest_magnitudes(normalized, noise_for(path))


def written(normalized, plan):
    files.save(normalized.make([step.edit for step in plan.split()[0]])[0], Path("tried.onnx"))
    onnx.checker.check_model("tried.onnx", full_check=True)
    return "tried.onnx"


@pytest.mark.parametrize("seed", range(20))
def test_so_does_any_answer_that_the_search_can_give(seed):
    plain, quantized = pair_of_models(seed)
    chance = random.Random(seed)
    for path in (quantized, plain):
        normalized, ranges = normalized_with_ranges(path)
        sites = normalized.plan({}, ranges).sites
        assert all(set(site.options) <= set(QUESTIONS[site.key.kind].answers) for site in sites)
        tried = written(normalized, normalized.plan({site.key: chance.choice(site.options) for site in sites}, ranges))
        assert error_between(plain, tried) < max(0.1, 2.5 * error_between(plain, quantized))


@pytest.mark.parametrize("seed", range(20))
def test_what_is_left_in_float_leaves_no_stray_pairs(seed):
    chance = random.Random(seed)
    for path in pair_of_models(seed):
        normalized, ranges = normalized_with_ranges(path)
        plan = normalized.plan({}, ranges)
        offers = {site.key: "float" for site in plan.sites if "float" in site.options and site.key.kind != "pointwise"}
        assert {Key("precision", op.name) for op in normalized.net.multiplies} <= set(offers)
        drops = {Key("edits", step.site.name): DROPPED for step in plan.steps if step.site}
        for answers in (offers, drops):
            choices = {key: answer for key, answer in answers.items() if chance.random() < 0.4}
            assert "stray-pair" not in faults(written(normalized, normalized.plan(choices, ranges)))


@pytest.mark.parametrize("seed", range(4))
def test_ranges_can_replace_the_scales_of_the_model(seed):
    normalized, ranges = normalized_with_ranges(pair_of_models(seed)[1])
    wider = {name: 2 * size for name, size in ranges.items()}
    again, _ = normalized_with_ranges(written(normalized, normalized.plan({}, wider, recalibrate=True)))
    scales = [(edge.pairs[0].scale, wider[name]) for name in wider for edge in again.net.readers[name] if edge.pairs]
    assert scales and all(scale >= 0.999 * size / 127 for scale, size in scales)


@pytest.mark.parametrize("seed", range(4))
def test_fp8_pairs_are_written_for_a_float_model_and_for_an_int8_one(seed):
    plain, quantized = pair_of_models(seed)
    for path in (plain, quantized):
        normalized, ranges = normalized_with_ranges(path, "fp8")
        tried = written(normalized, normalized.plan({}, ranges))
        assert Normalized(loading.load(Path(tried)), NEWEST).net.quantized_types == {"fp8"}
        assert error_between(plain, tried) < 0.2


def test_a_transformed_base_takes_the_place_of_the_mended_model():
    normalized, _ = normalized_with_ranges(pair_of_models(0)[0])
    document = normalized.base.copy()
    first = next(document.nodes("Conv"))
    gain = document.add_constant("gain", np.float32(2))
    first.replace_input_with(0, scaled := document.insert(first, "Mul", [first.inputs[0], gain], "gain", Fact()))
    other = normalized.with_base(document)
    assert scaled.name in set(other.tensors_to_calibrate()) - set(normalized.tensors_to_calibrate())
    assert len(other.reference.graph) == len(normalized.reference.graph) + 1
