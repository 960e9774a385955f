"""FP16 conversion, judged by running the result with FP16's rounding and overflow."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from kernelscope.graph import loading
from kernelscope.graph.ir import files
from kernelscope.graph.passes import emulating, floats
from tests.onnx_checks import build_faults, evaluator

X = np.random.default_rng(0).standard_normal((4, 8)).astype("f4")
PADDED = X * np.array([[1], [1], [1], [0]], "f4")
SCALAR = "{} = Constant <value = float {{{}}}> ()".format
INTEGERS = "{} = Constant <value = int64[1] {{{}}}> ()".format
BRANCH = "{0} = {0} () => (float[4,8] {0}_y) {{ {0}_t = {1}(h) \n {0}_y = MatMul({0}_t, w) }}".format


def write(*lines, inputs="", functions=""):
    """The lines lead from h, a dense layer of x, to z. Another dense layer follows."""
    body = "\n".join(["h = MatMul(x, w)", *lines, "y = MatMul(z, w)"])
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17, "own" : 1]>'
        f"net (float[4,8] x{inputs}) => (float[4,8] y) {{ {body} }} {functions}"
    )
    weights = np.random.default_rng(1).standard_normal((8, 8)).astype("f4") / 3
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "model.onnx")
    return loading.load(Path("model.onnx"), {})


def emulated(document, feed):
    files.save(emulating.emulate(document), Path("emulated.onnx"))
    return evaluator("emulated.onnx").run(None, feed)[0]


def extents(document, feed):
    model, names = onnx.load(document.path), floats.tensors_to_measure(document)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name != "y")
    onnx.save(model, "tapped.onnx")
    values = (values.astype("f8") for values in evaluator("tapped.onnx").run(names, feed))
    return {name: floats.Extent(abs(v).max(), np.sqrt(np.mean(v**2))) for name, v in zip(names, values, strict=True)}


def converted(document, feed, ranges=None):
    """The outputs of the nodes that were kept. The result must be valid, and compute what the model does."""
    kept = floats.convert(document, "fp16", ranges=ranges or {})
    files.save(document, Path("half.onnx"))
    onnx.checker.check_model("half.onnx", full_check=True)
    half, whole = evaluator("half.onnx"), evaluator("model.onnx")
    for side in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert [(v.name, v.type) for v in getattr(half, side)()] == [(v.name, v.type) for v in getattr(whole, side)()]
    wanted = whole.run(None, feed)[0]
    assert 0 < np.linalg.norm(emulated(document, feed) - wanted) < 0.01 * np.linalg.norm(wanted)
    return {entry.node.removeprefix("node_of_") for entry in kept}


def norm(square, *end):
    return [
        *(SCALAR("gain", 300), SCALAR("two", 2), SCALAR("one", 1), SCALAR("epsilon", "1e-12"), "a = Mul(h, gain)"),
        *("m = ReduceMean <axes = [-1]> (a)", "c = Sub(a, m)", square, "v = ReduceMean <axes = [-1]> (s)"),
        *("e = Add(v, epsilon)", "r = Sqrt(e)", *end),
    ]


WITHOUT_DATA = {
    "plain": (["z = Relu(h)"], ""),
    "layer norm": (norm("s = Pow(c, two)", "z = Div(c, r)"), "m c s v e r z"),
    "reciprocal root": (norm("s = Mul(c, c)", "i = Div(one, r)", "z = Mul(c, i)"), "m c s v e r i z"),
    "epsilon as a bound": (
        [SCALAR("e", "1e-12"), "a = Abs(h)", "n = ReduceMax <axes = [1]> (a)", "c = Clip(n, e)", "z = Div(h, c)"],
        "c z",
    ),
    "tiny bias": ([SCALAR("e", "1e-7"), "z = Add(h, e)"], ""),
    "added mask": (
        [SCALAR("low", "-3e38"), "t = Relu(x)", "s = Sign(t)", "m = Mul(s, low)", "a = Add(h, m)", "z = Softmax(a)"],
        "m a z",
    ),
    "filled mask": ([SCALAR("low", "-3e38"), "b = Less(x, h)", "a = Where(b, h, low)", "z = Softmax(a)"], ""),
    "open bound": ([SCALAR("low", 0), SCALAR("high", "3e38"), "z = Clip(h, low, high)"], ""),
    "large divisor": ([SCALAR("a", "6e4"), SCALAR("b", "1e5"), "m = Mul(h, a)", "z = Div(m, b)"], "m z"),
    "positions": (
        [
            INTEGERS("p", 5001), SCALAR("k", 3), "i = ArgMax <axis = 1> (x)", "j = Add(i, p)",
            "f = Cast <to = 1> (j)", "a = Mul(f, k)", "s = Sin(a)", "z = Add(h, s)",
        ],
        "f a s",
    ),
    "sequence": (["q = SequenceConstruct(h, h)", INTEGERS("a", 0), "p = Squeeze(a)", "z = SequenceAt(q, p)"], "q z"),
    "branches": (
        [
            "b = Constant <value = bool {1}> ()",
            f"z = If <{BRANCH('then_branch', 'Tanh')}, {BRANCH('else_branch', 'Relu')}> (b)",
        ],
        "",
    ),
    "loop": (
        [
            "n = Constant <value = int64 {3}> ()", "b = Constant <value = bool {1}> ()",
            "z = Loop <body = body (int64 i, bool go, float[4,8] s) => (bool on, float[4,8] t) {"
            "on = Identity(go) \n p = MatMul(s, w) \n t = Add(p, h) }> (n, b, h)",
        ],
        "t",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", WITHOUT_DATA)
def test_only_what_fp16_would_spoil_stays_in_fp32(name):
    lines, kept = WITHOUT_DATA[name]
    assert converted(write(*lines), {"x": PADDED}) == set(kept.split())


@pytest.mark.slow
def test_tensorrt_rtx_builds_what_is_converted():
    paths = {Path(f"{name}.onnx"): lines for name, (lines, _) in WITHOUT_DATA.items() if name != "sequence"}
    for path, lines in paths.items():
        floats.convert(document := write(*lines), "fp16")
        files.save(document, path)
    assert not build_faults(*paths)


@pytest.mark.parametrize("factor", [3e3, 1e-4])
def test_measured_ranges_keep_what_would_overflow_or_vanish(factor):
    lines = [SCALAR("k", factor), "a = Mul(h, k)", "b = Mul(a, k)", "r = Relu(b)", "c = Div(r, k)", "z = Div(c, k)"]
    blind = write(*lines)
    floats.convert(blind, "fp16")
    wanted = evaluator("model.onnx").run(None, {"x": X})[0]
    assert not np.allclose(emulated(blind, {"x": X}), wanted, atol=0.1)
    document = write(*lines)
    assert converted(document, {"x": X}, extents(document, {"x": X})) == {"b", "r", "c"}


def test_a_multiply_that_stays_keeps_its_pairs_with_it():
    pair = "{0}q = QuantizeLinear({0}, s, o) \n {0}d = DequantizeLinear({0}q, s, o)".format
    lines = [SCALAR("s", 0.001), "o = Constant <value = int8 {0}> ()", pair("h"), pair("w"), "z = MatMul(hd, wd)"]
    assert converted(write(*lines), {"x": X}, {"z": floats.Extent(1e6, 1)}) == {"hq", "hd", "wq", "wd", "z", "y"}


def test_a_function_is_converted_as_its_nodes():
    function = '<domain: "own", opset_import: ["" : 17]> Unit (a) => (b)'
    function += "{ n = ReduceL2 <axes = [1]> (a) \n b = Div(a, n) }"
    assert len(converted(write("z = own.Unit(h)", functions=function), {"x": X})) == 2


def test_an_input_with_a_default_can_still_be_given():
    document = write("z = Relu(h)", inputs=", float[8,8] w")
    assert not converted(document, {"x": X, "w": np.eye(8, dtype="f4")})


@pytest.mark.parametrize(("float_type", "step"), [("fp16", 2), ("bf16", 16)])
@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_emulation_rounds_after_every_operator_and_keeps_the_names(float_type, step, level):
    document = write(SCALAR("k", 3072), "a = Add(h, k)", "z = Sub(a, k)")
    assert emulating.emulate(document) is document
    floats.convert(document, float_type)
    files.save(emulating.emulate(document), Path("emulated.onnx"))
    model = onnx.load("emulated.onnx")
    model.graph.node.append(onnx.helper.make_node("Cast", ["z"], ["seen"], to=onnx.TensorProto.FLOAT))
    model.graph.output.append(onnx.ValueInfoProto(name="seen"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    (seen,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(["seen"], {"x": 20 * X})
    assert seen.any() and not (seen % step).any()
