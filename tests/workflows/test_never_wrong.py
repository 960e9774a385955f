"""On seeded random graphs, `fix` refuses clearly, or writes a model whose error is what it reported."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

import kernelscope
from kernelscope.support.errors import InternalError
from tests.conftest import SHARED
from tests.networks import Net
from tests.onnx_checks import evaluator, fixed

WIDTH = 16


def branch(net, body):
    start, result = len(net.nodes), body()
    graph = helper.make_graph(
        net.nodes[start:], result, [], [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)]
    )
    # Nodes are named by their number, so each that leaves is replaced by one that nothing reads.
    net.nodes[start:] = [helper.make_node("Identity", ["x"], [f"spare{start + at}"]) for at in range(len(graph.node))]
    return graph


def random_model(seed):
    chance = random.Random(seed)
    net = Net(chance.randint(11, 23))
    tensors = [
        net.input("x", [batch := chance.choice([1, "batch"]), WIDTH, *chance.choice([[8, 8], ["height", "width"]])])
    ]

    def conv(x, before=WIDTH):
        return net.conv(x, before, WIDTH, chance.choice([1, 3]))

    def either(x):
        # In a batch, one sample's values must not pick the branch for the others.
        values = (
            net.op("Reshape", "x", net.constant([-1], "i8"))
            if batch == 1
            else net.op("Cast", net.op("Shape", "x"), to=1)
        )
        first = net.op("Gather", values, net.constant([1], "i8"))
        test = net.op("Greater", first, net.constant([0]))
        return net.op(
            "If", test, then_branch=branch(net, lambda: conv(x)), else_branch=branch(net, lambda: net.op("Tanh", x))
        )

    steps = [
        lambda x: net.op("Relu", conv(x)),
        lambda x: net.op("Clip", conv(x), net.constant(0), net.constant(1.5)),
        lambda x: net.silu(conv(x)),
        lambda x: net.op("Add", conv(x), chance.choice(tensors)),
        lambda x: conv(net.op("Concat", x, chance.choice(tensors), axis=1), 2 * WIDTH),
        lambda x: net.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
        lambda x: net.op(
            "Transpose", net.linear(net.op("Transpose", x, perm=[0, 2, 3, 1]), WIDTH, WIDTH), perm=[0, 3, 1, 2]
        ),
        either,
    ]
    tensors.append(steps[0](tensors[0]))
    for _ in range(chance.randint(2, 5)):
        tensors.append(chance.choice(steps)(tensors[-1]))
    net.save("float.onnx", {tensors[-1]: 4})
    model = onnx.load("float.onnx")
    model.ir_version = max(7, helper.find_min_ir_version_for(model.opset_import))
    onnx.save(model, "float.onnx")
    return chance.random() < 0.4


def with_onnx_runtimes_pairs(feeds):
    left = iter(feeds)
    quantization.quantize_static(
        "float.onnx", "pairs.onnx", type("Reader", (), {"get_next": lambda _: next(left, None)})()
    )
    return "pairs.onnx"


def true_error(feeds, mine="fixed.onnx", theirs="float.onnx"):
    sessions = [evaluator(path) for path in (mine, theirs)]
    mine, theirs = (np.concatenate([session.run(None, feed)[0] for feed in feeds]) for session in sessions)
    return np.linalg.norm(mine - theirs) / np.linalg.norm(theirs)


def is_written_in_int8(seed):
    is_quantized, data = random_model(seed), np.random.default_rng(seed).standard_normal((8, WIDTH, 8, 8), "f4")
    feeds = [{"x": sample[None]} for sample in data]
    try:
        result = fixed(with_onnx_runtimes_pairs(feeds) if is_quantized else "float.onnx", calib=data)
    except kernelscope.KernelscopeError as error:
        assert not isinstance(error, InternalError) and "\n" in str(error), (seed, error)
        return False
    if result["output"]:
        onnx.checker.check_model("fixed.onnx", full_check=True)
        if is_quantized:
            dequantize_weights("pairs.onnx", "float.onnx")
        if is_quantized and true_error(feeds, "pairs.onnx") > 0.1:  # the quantizer drops a Relu that a subgraph reads
            assert true_error(feeds, theirs="pairs.onnx") < 0.1, seed
        else:
            assert true_error(feeds) == pytest.approx(result["fixed_error"], 0.1), seed
    return bool(result["output"] and result["int8_nodes"])


def dequantize_weights(quantized, plain):
    """Gives the float model the weights that the quantized one holds."""
    model, source = onnx.load(plain), onnx.load(quantized).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor).astype("f4") for tensor in source.initializer}
    for tensor in model.graph.initializer:
        if f"{tensor.name}_quantized" in stored:
            scale, zero = next(node.input[1:] for node in source.node if node.input[0] == f"{tensor.name}_quantized")
            values = (stored[f"{tensor.name}_quantized"] - stored[zero]) * stored[scale]
            tensor.CopyFrom(onnx.numpy_helper.from_array(values.reshape(tensor.dims), tensor.name))
    onnx.save(model, plain)


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 60), marks=pytest.mark.slow)], ids=["few", "many"])
def test_the_reported_error_is_the_true_one(seeds):
    assert np.mean([is_written_in_int8(seed) for seed in seeds]) >= 0.8


@pytest.mark.slow
def test_the_cases_with_an_independent_check(shared):
    folder = SHARED / "faults" / "models"
    subprocess.run([sys.executable, "-B", folder / "make.py", "cases"], check=True)
    command = [sys.executable, "-B", folder / "check.py", Path(sys.executable).with_name("kernelscope"), "cases"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and json.loads(Path("cases/cases.json").read_text()), done.stdout
