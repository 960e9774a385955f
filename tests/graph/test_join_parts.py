"""`join-parts` computes what the model did, and stays away where the parts do not make up their tensor."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.networks import Net
from tests.onnx_checks import feeders, rewrites
from tests.transformers import integers

SHAPE = ["batch", 3, 4, 5, 9]
FEEDS = [{"x": np.random.default_rng(batch).random((batch, *SHAPE[1:]), "f4")} for batch in (2, 1, 3)]


def split(net, x, widths=(2, 2, 5), axis=-1):
    outputs = [f"part{len(net.nodes)}_{at}" for at in range(len(widths))]
    net.nodes.append(helper.make_node("Split", [x, integers(net, *widths)], outputs, axis=axis))
    return outputs


def sliced(net, x, cuts=((0, 2), (2, 4), (-5, 1 << 62)), axis=4, step=1):
    return [net.op("Slice", x, *(integers(net, one) for one in (*cut, axis, step))) for cut in cuts]


def decoded(net, centres, sizes, scores):
    grid = np.broadcast_to(np.stack(np.meshgrid(range(5), range(4)), -1) - 0.5, (1, 3, 4, 5, 2))
    anchors = np.broadcast_to(np.arange(1, 7).reshape(1, 3, 1, 1, 2), grid.shape)
    centres = net.op("Mul", net.op("Add", net.op("Mul", centres, net.constant(2)), net.constant(grid)), net.constant(8))
    sizes = net.op("Mul", net.op("Pow", net.op("Mul", sizes, net.constant(2)), net.constant(2)), net.constant(anchors))
    return net.op("Concat", centres, sizes, scores, axis=4)


def joins(net, *outputs, release="8.6"):
    return rewrites(net.save("model.onnx", dict.fromkeys(outputs, 5)), FEEDS, release)["join-parts"]


@pytest.mark.parametrize("cut", [split, sliced])
def test_a_head_is_decoded_without_copies_and_with_small_constants(cut):
    net = Net(opset=17)
    assert joins(net, decoded(net, *cut(net, net.op("Sigmoid", net.input("x", SHAPE))))) == 1
    assert not any(feeders("made.onnx", kind) for kind in ("Split", "Slice", "Concat"))
    stored = sorted(list(one.dims) for one in onnx.load("made.onnx").graph.initializer)
    assert len(feeders("made.onnx", "Where")) == 1  # which makes TensorRT 8 compile the whole head
    assert stored == [[1, 1, 1, 1, 9], [1, 1, 1, 1, 9], [1, 1, 4, 5, 9], [1, 3, 1, 1, 9]]


def test_later_releases_keep_the_head():
    net = Net(opset=17)
    assert not joins(net, decoded(net, *split(net, net.input("x", SHAPE))), release="10.9")


@pytest.mark.parametrize("seed", range(20))
def test_any_arithmetic_on_the_parts_keeps_its_values_also_twice_in_a_row(seed):
    net, random = Net(opset=17), np.random.default_rng(seed)
    x = net.input("x", SHAPE)
    for axis in random.integers(1, 5, 2).tolist():
        parts = []
        for part, width in zip(split(net, x, widths := (1, SHAPE[axis] - 1), axis), widths, strict=True):
            part = net.op("Mul", part, part) if random.random() < 0.3 else part
            for kind in random.choice(["Add", "Sub", "Mul", "Div"], random.integers(4)):
                sizes = np.where(random.random(4) < 0.5, 1, [*SHAPE[1:axis], width, *SHAPE[axis + 1 :]])
                operands = [part, net.constant(1 + random.random(sizes[random.integers(5) :]) / 4)]
                part = net.op(kind, *(operands if kind == "Div" else random.permutation(operands).tolist()))
            parts.append(part)
        x = net.op("Concat", *parts, axis=axis)
    assert joins(net, x) == 2


def _joined(net, *parts):
    return [net.op("Concat", *parts, axis=4)]


LEFT_ALONE = {
    "in another order": lambda net, x: _joined(net, *reversed(split(net, x))),
    "one is left out": lambda net, x: _joined(net, *split(net, x)[:2]),
    "they overlap": lambda net, x: _joined(net, *sliced(net, x, ((0, 5), (3, 7)))),
    "with a step": lambda net, x: _joined(net, *sliced(net, x, ((0, 9), (5, 9), (7, 9), (8, 9)), step=2)),
    "along another axis": lambda net, x: _joined(net, *split(net, x, (2, 2), 2)),
    "of two tensors": lambda net, x: _joined(net, split(net, x)[0], *split(net, net.op("Relu", x))[1:]),
    "one is needed elsewhere": lambda net, x: [*_joined(net, *(parts := split(net, x))), net.op("Neg", parts[0])],
    "one is widened": lambda net, x: _joined(
        net, net.op("Add", (parts := split(net, x, (1, 8)))[0], net.constant([1, 2])), parts[1]
    ),
    "one divides": lambda net, x: _joined(net, net.op("Div", net.constant(1), (parts := split(net, x))[0]), *parts[1:]),
    "a square would cancel": lambda net, x: _joined(
        net, net.op("Pow", net.op("Sub", (parts := split(net, x))[0], net.constant(3)), net.constant(2)), *parts[1:]
    ),
}


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_other_parts_are_left_alone(case):
    net = Net(opset=17)
    assert not joins(net, *LEFT_ALONE[case](net, net.input("x", SHAPE)))
