"""Relu and Clip nodes that ONNX Runtime's quantizer deletes come back, and none is made up."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from kernelscope.graph import loading
from kernelscope.graph.checks import refusals
from kernelscope.graph.ir import files
from kernelscope.graph.passes import editing
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.toolchain.versions import NEWEST
from tests.networks import Net
from tests.onnx_checks import error_between, feeders, noise_for

FORMS = {
    "int8": {},
    "uint8": {"activation_type": QuantType.QUInt8, "per_channel": True},
    "int16": {"activation_type": QuantType.QInt16, "extra_options": {"UseQDQContribOps": True}},
    "operators": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
}


def quantized(ends, form, *, at_the_output=False, named=False):
    net = Net(17)
    skip = net.op("Relu", net.conv(net.input("x", [2, 16, 8, 8]), 16, 16))
    branch = net.op("Conv", skip, net.noise((16, 16, 1, 1), 0.3))
    if ends:
        branch = net.op("Clip", branch, *("" if end is None else net.constant(end) for end in ends))
        if not named:
            branch = net.nodes[-1].output[0] = "tensor"
    net.save("float.onnx", {branch if at_the_output else net.conv(net.op("Add", branch, skip), 16, 16): 4})
    feeds = (noise_for("float.onnx", seed) for seed in range(3))
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantization.quantize_static("float.onnx", "model.onnx", reader, **FORMS[form])
    return Path("model.onnx")


def reference_of(path):
    files.save(Normalized(loading.load(path), NEWEST).reference, Path("reference.onnx"))
    onnx.checker.check_model("reference.onnx", full_check=True)
    return "reference.onnx"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("ends", [(-1, 1), (0, 1), (0, 6), (-0.5, 2.25), (-3, 0), (0, None)], ids=str)
def test_the_model_without_pairs_keeps_the_clamps(ends, form):
    reference = reference_of(quantized(ends, form))
    assert error_between("float.onnx", reference) < 0.03


@pytest.mark.parametrize("ends", [(None, 2), (-1, None), (-1.234, 100)], ids=str)
def test_a_clip_of_which_the_data_reached_one_end_is_known_by_its_name(ends):
    reference = reference_of(quantized(ends, "int8", named=True))
    assert error_between("float.onnx", reference) < 0.03


@pytest.mark.parametrize("ends", [(0, 1), (-1, 1), (None, 2)], ids=str)
def test_a_clamp_on_an_output_is_kept(ends):
    reference = reference_of(quantized(ends, "int8", at_the_output=True))
    assert error_between("float.onnx", reference) < 0.03


@pytest.mark.parametrize("form", FORMS)
def test_no_clamp_is_made_up(form):
    reference = reference_of(quantized((), form))
    assert (len(feeders(reference, "Relu")), len(feeders(reference, "Clip"))) == (1, 0)


@pytest.mark.parametrize("form", FORMS)
def test_finding_changes_nothing_and_the_edits_do_the_mending(form):
    document = loading.load(quantized((0, 6), form))
    files.save(document, before := Path("before.onnx"))
    found = refusals.find(document, NEWEST)
    files.save(document, after := Path("after.onnx"))
    assert found and before.read_bytes() == after.read_bytes()
    editing.apply(document, [refusal.edit for refusal in found])
    assert not {refusal.edit for refusal in found} & {refusal.edit for refusal in refusals.find(document, NEWEST)}
    files.save(document, after)
    assert np.isclose(error_between("model.onnx", after), 0, atol=0.05)
