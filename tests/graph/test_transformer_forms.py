"""The rewrites for transformers compute what the model did, at every size, and stay away where they would not."""

import numpy as np
import onnx
import pytest

import kernelscope
from tests import transformers
from tests.networks import Net
from tests.onnx_checks import evaluator, feeders, findings, fixed, fused_attentions, rewrites
from tests.transformers import encoder, feed, integers


def test_a_padding_mask_loses_its_guard_and_a_sample_without_tokens_stays_finite():
    feeds = [feed(4, 12, True), feed(1, 1, True), feed(3, 5, True)]
    feeds[2]["mask"] = feeds[2]["mask"][:, ::-1].copy()
    found = rewrites(encoder("model.onnx", mask="padding", key_bias=False), feeds)
    assert found == {"drop-nan-guard": 2, "fold-factor": 6, "add-bias": 2, "flatten-tokens": 1}
    (output,) = evaluator("made.onnx").run(None, feeds[0] | {"mask": 0 * feeds[0]["mask"]})
    assert not feeders("made.onnx", "IsNaN") and np.isfinite(output).all()


def test_a_causal_mask_keeps_its_guard_since_padding_on_the_left_hides_whole_rows():
    inputs = feed(4, 5, True)
    inputs["mask"] = inputs["mask"][:, ::-1].copy()
    assert "drop-nan-guard" not in rewrites(encoder("model.onnx", tokens=5, mask="causal"), [inputs])


def test_shapes_are_folded_only_where_nothing_but_the_batch_varies():
    assert rewrites(encoder("model.onnx", tokens=12), [feed(2, 12), feed(1, 12), feed(7, 12)], "11")["fold-shapes"]
    assert not feeders("made.onnx", "Shape")
    assert "fold-shapes" not in rewrites(encoder("model.onnx"), [feed(2, 12), feed(3, 5)], "11")


@pytest.mark.parametrize(("step", "number"), [("Greater", 40), ("Mod", 2), ("Min", 2)])
def test_what_depends_on_the_batch_at_some_size_is_not_folded(step, number):
    net = Net(opset=17)
    x = transformers.block(net, net.input("x", ["batch", 6, 32]), 1, 32)
    batch = net.op("Slice", net.op("Shape", x), integers(net, 0), integers(net, 1))
    net.save("model.onnx", {net.op("Add", x, net.op("Cast", net.op(step, batch, integers(net, number)), to=1)): 3})
    assert rewrites("model.onnx", [feed(batch, 6) for batch in (4, 1, 3, 41)])["fold-shapes"]


@pytest.mark.parametrize("reshapes", [False, True])
def test_a_mask_for_each_window_becomes_one_stored_bias(reshapes):
    assert rewrites(transformers.windows("model.onnx", reshapes=reshapes), [feed(n, 36) for n in (2, 1, 5)])[
        "store-mask"
    ]
    assert [1, 8, 9, 9] in [list(one.dims) for one in onnx.load("made.onnx").graph.initializer]
    assert feeders("made.onnx", "Softmax") == [["Add"]] and not feeders("made.onnx", "Expand")


def test_a_mask_of_zeros_goes():
    rewrites(transformers.windows("model.onnx", reshapes=False, mask=np.zeros_like), [feed(3, 36)])
    assert feeders("made.onnx", "Softmax") == [["Mul"]]


@pytest.mark.parametrize(("is_shared", "runs"), [(False, 1), (True, 0)])
def test_convolutions_of_one_dimension_stay_in_one_layout(is_shared, runs):
    net = Net(opset=17)
    x = first = net.silu(net.op("Conv", net.input("x", ["batch", 12, 32]), net.noise((8, 12, 3), 36), pads=[2, 0]))
    x = net.op("Conv", x, net.noise((8, 8, 3), 24), net.noise(8, 1), strides=[2], dilations=[2], kernel_shape=[3])
    net.save("model.onnx", {x: 3} | ({first: 3} if is_shared else {}))
    assert rewrites("model.onnx", [feed(2, 12)])["conv-to-2d"] == runs


def test_lint_names_them():
    (note,) = [one for one in kernelscope.lint(encoder("model.onnx", mask="padding"), tensorrt="11", parser=False)
               .to_dict()["findings"] if one["id"] == "faster-forms"]  # fmt: skip
    assert note["severity"] == "note" and "drop-nan-guard, 2 places" in note["evidence"]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["10.9", "11"])
@pytest.mark.parametrize("keep_float", [[], ["Softmax"], ["/n6/MatMul"]], ids=["int8", "float-attention", "one-float"])
def test_from_tensorrt_10_every_placement_fuses_its_attention(release, keep_float):
    np.savez("calib.npz", **feed(64, 64, True))
    options = {"calib": "calib.npz", "max_error": 0.3, "fp16": True, "keep_float": keep_float}
    result = fixed(encoder("model.onnx", tokens=64, mask="padding"), tensorrt=release, **options)
    assert result["int8_nodes"] and fused_attentions("fixed.onnx")
    assert not {"gelu-into-float", "pair-behind-attention"} & {
        one["id"] for one in kernelscope.lint("fixed.onnx", tensorrt=release, parser=False).to_dict()["findings"]
    }


@pytest.mark.parametrize(
    ("options", "status"),
    [({"size": 64}, "fixed"), ({"size": 32}, "keep-fp16"), ({"size": 64, "tokens": 520}, "keep-fp16")],
    ids=["fused", "masked-heads-of-32", "too-long"],
)
def test_tensorrt_8_gets_no_pairs_around_attention_that_they_would_keep_from_fusing(options, status):
    options = {"tokens": 64, "heads": 1, "blocks": 1} | options
    np.savez("calib.npz", **feed(16, options["tokens"], True))
    result = fixed(encoder("model.onnx", mask="padding", **options), tensorrt="8.6", calib="calib.npz", max_error=0.3)
    assert result["status"] == status and bool(feeders("fixed.onnx", "QuantizeLinear")) == (status == "fixed")
    assert not feeders("fixed.onnx", "IsNaN") and ("from fusing" in result["verdict"]) == (status != "fixed")


def test_tensorrt_8_gets_no_int8_transformer_for_a_profile_that_varies_the_batch_and_the_length():
    np.savez("calib.npz", **feed(16, 64))
    options = {"calib": "calib.npz", "max_error": 0.3, "batch": 8}
    encoder("model.onnx", size=64, heads=1, blocks=1)
    both = fixed("model.onnx", tensorrt="8.6", min_shapes="x:1x8x32", **options)
    assert both["status"] == "keep-fp16" and "both the batch and the length vary" in both["verdict"]
    assert not feeders("fixed.onnx", "QuantizeLinear")
    assert fixed("model.onnx", tensorrt="10.3", min_shapes="x:1x8x32", **options)["status"] == "fixed"
    for least in ("x:1x64x32", "x:8x8x32"):
        one = fixed("model.onnx", tensorrt="8.6", min_shapes=least, **options)
        assert one["status"] == "fixed" and any("one length or one batch size" in said for said in one["warnings"])


@pytest.mark.parametrize(
    ("size", "bias", "is_risky"),
    [(64, (1, 2, 16, 16), True), (64, (1, 1, 16, 16), False), (64, (1, 2, 1, 16), False), (32, (1, 2, 16, 16), False)],
)
def test_tensorrt_8_gets_no_int8_where_a_fused_attention_would_add_a_bias_for_each_head(size, bias, is_risky):
    net = Net(opset=17)
    x = net.linear(net.input("x", ["batch", 16, 32]), 32, 2 * size)
    x = transformers.block(net, x, 2, size, bias=lambda scores: net.op("Add", scores, net.noise(bias, 1)))
    net.save("model.onnx", {net.op("Relu", x): 3})
    np.savez("calib.npz", **feed(32, 16))
    options = {"calib": "calib.npz", "max_error": 0.3, "batch": 8}
    assert ("a bias for each head" in fixed("model.onnx", tensorrt="8.6", **options)["verdict"]) == is_risky
    assert not (is_risky and feeders("fixed.onnx", "QuantizeLinear"))
    assert fixed("model.onnx", tensorrt="10.3", **options)["status"] == "fixed"
    for release, is_noted in (("8.6", is_risky), ("10.3", False)):
        assert ("bias-for-each-head" in findings("fixed.onnx", tensorrt=release, parser=False)) == is_noted
