"""Small models that are each built to need one remedy."""

import numpy as np
import onnx

from tests import networks
from tests.onnx_checks import evaluator

WIDTH = 32


def spread(seed=0, factor=30, loud=3):
    """A few channels are far larger than the rest."""
    factors = np.ones(WIDTH)
    factors[np.random.default_rng(seed).choice(WIDTH, loud, replace=False)] = factor
    return factors


def uneven_convolutions(path="model.onnx", group=1, factors=None, between="Relu"):
    """The second layer undoes the first one's factors, so the quiet channels matter as much as the loud ones."""
    net, factors = networks.Net(), spread() if factors is None else factors
    x = net.input("x", ["batch", WIDTH, 6, 6])
    first = net.random.standard_normal((WIDTH, WIDTH, 1, 1)) / WIDTH**0.5 * factors[:, None, None, None]
    hidden = net.op(between, net.op("Conv", x, net.constant(first), net.constant(0.1 * factors)))
    second = net.random.standard_normal((group, WIDTH // group, WIDTH // group, 3, 3)) / factors.reshape(
        group, 1, -1, 1, 1
    )
    weights = net.constant(second.reshape(WIDTH, -1, 3, 3) / 10)
    y = net.op("Conv", hidden, weights, net.noise(WIDTH, 100), group=group, pads=[1] * 4)
    return net.save(path, {y: 4})


def normed_tokens(path="model.onnx", spelled_out=False, skip=False, seed=0):
    """A layer norm whose gain and bias stand out in a few channels."""
    net, factors = networks.Net(17), spread(seed)
    x, gain, bias = net.input("x", ["batch", 8, WIDTH]), net.constant(factors), net.constant(2 * (factors - 1))
    if spelled_out:
        centred = net.op("Sub", x, net.op("ReduceMean", x, axes=[-1]))
        variance = net.op("ReduceMean", net.op("Pow", centred, net.constant(2)), axes=[-1])
        unit = net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, net.constant(1e-5))))
        normed = net.op("Add", net.op("Mul", unit, gain), bias)
    else:
        normed = net.op("LayerNormalization", x, gain, bias)
    weights = net.constant(net.random.standard_normal((WIDTH, WIDTH)) / WIDTH**0.5 / factors[:, None])
    y = net.op("Add", net.op("MatMul", normed, weights), net.noise(WIDTH, 100))
    return net.save(
        path, {net.op("Add", y, net.op("Mul", net.op("Tanh", normed), net.constant(0.01))) if skip else y: 3}
    )


def residual_tokens(path="model.onnx"):
    """A block with its norm in front, as in BERT. Its branch is faint, so the skip input carries the signal."""
    net = networks.Net(17)
    gain, bias = net.constant(np.ones(WIDTH)), net.constant(spread(factor=200, loud=1) - 1)
    normed = net.op("LayerNormalization", net.input("x", ["batch", 8, WIDTH]), gain, bias)
    branch = net.op("MatMul", normed, net.noise((WIDTH, WIDTH), 1e7))
    return net.save(path, {net.op("Sub", net.op("Add", branch, normed), bias): 3})


def classifier(path="model.onnx", factors=None, layers=3):
    """With a Tanh before it, nothing can even out the loud channels of the second layer's input."""
    net = networks.Net()
    x = net.input("x", ["batch", WIDTH, 4, 4])
    for layer in range(layers):
        if layer == 1 and factors is not None:
            loud = net.op("Neg", net.op("Mul", x, net.constant(-factors[:, None, None])))
            weights = net.random.standard_normal((WIDTH, WIDTH, 1, 1)) / WIDTH**0.5 / factors[:, None, None]
            x = net.op("Tanh", net.op("Conv", loud, net.constant(weights)))
        else:
            x = net.op("Tanh", net.conv(x, WIDTH, WIDTH))
    scores = net.op("Gemm", net.op("Flatten", x), net.noise((WIDTH * 16, 4), 16))
    return net.save(path, {scores: 2})


def samples(path="model.onnx", count=64, seed=0, labelled=False):
    shape = [dim.dim_value for dim in onnx.load(path).graph.input[0].type.tensor_type.shape.dim[1:]]
    data = {"x": np.random.default_rng(seed).standard_normal((count, *shape), "f4")}
    return data | ({"labels": outputs(path, data).argmax(1)} if labelled else {})


def outputs(path, data):
    return evaluator(path).run(None, {"x": data["x"]})[0]


def error(path, data, reference="model.onnx"):
    mine, theirs = outputs(path, data), outputs(reference, data)
    return float(np.linalg.norm(mine - theirs) / np.linalg.norm(theirs))
