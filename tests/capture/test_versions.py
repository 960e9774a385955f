"""What differs between TensorRT's versions, and between GPUs."""

from dataclasses import replace
from pathlib import Path

import pytest

from kernelscope.capture import model, trtexec_command
from kernelscope.model.requests import Request
from kernelscope.search import moves
from kernelscope.support.errors import KernelscopeError, MissingRequirement
from kernelscope.toolchain import gpus, versions
from kernelscope.workflows import analyzing
from kernelscope.workflows.fixing import traces
from tests import networks
from tests.capture.test_runner import BOTH, TYPED, WEAK, planned
from tests.conftest import ROOT


@pytest.fixture
def path():
    return Path(networks.residual("model.onnx", "batch"))


@pytest.mark.parametrize(("tensorrt", "asked"), [(BOTH, {"strongly_typed": True}), (TYPED, {})])
def test_strongly_typed_engines_say_that_they_are_of_a_copy(path, tensorrt, asked):
    engines = planned(path, tensorrt, **asked)
    assert [(one.recipe.flags, one.recipe.quantization) for one in engines.values()] == [([], None), ([], "qdq")]
    assert all("a copy of model.onnx in FP16" in " ".join(one.warnings) for one in engines.values())
    assert "copy" not in " ".join(planned(path, BOTH)["fp16"].warnings)


@pytest.mark.parametrize(
    ("tensorrt", "asked", "error", "says"),
    [
        (WEAK, {"strongly_typed": True}, MissingRequirement, "no strong typing"),
        (BOTH, {"strongly_typed": True, "quantize": "calibrate"}, KernelscopeError, "cannot be calibrated"),
        (BOTH, {"dla_core": 0, "quantize": "qdq"}, KernelscopeError, "takes no Q/DQ"),
        (TYPED, {"dla_core": 0}, KernelscopeError, "takes no Q/DQ"),
        (BOTH, {"dla_core": 0, "precisions": ["fp32"]}, KernelscopeError, "only in FP16 and INT8"),
        (BOTH, {"dla_core": 0, "max_shapes": {"x": [8, 32, 16, 16]}}, KernelscopeError, "only fixed shapes"),
    ],
)
def test_what_cannot_be_built_as_asked_is_refused(path, tensorrt, asked, error, says):
    with pytest.raises(error, match=says):
        planned(path, tensorrt, **asked)


def test_the_strongly_typed_dla_is_given_pairs_with_a_warning(path):
    int8 = planned(path, {**TYPED, "version": "11.4.1.3"}, dla_core=0)["int8"]
    assert int8.recipe.quantization == "qdq" and "is not known" in int8.warnings[-1]


def test_a_dla_gets_calibrated_engines_only(path):
    assert [one.recipe.quantization for one in planned(path, BOTH, dla_core=0).values()] == [None, "calibrate"]
    with pytest.raises(KernelscopeError, match="takes no Q/DQ"):
        planned(Path(networks.inputs_only("paired.onnx")), BOTH, dla_core=0)


@pytest.mark.parametrize(
    ("release", "quantized", "asked", "flags"),
    [
        ("8.6", "int8", {}, "--fp16 --int8 SHAPES"),
        ("10.7", None, {"cuda_graph": True}, "--fp16 SHAPES --useCudaGraph"),
        ("10.7", None, {"fallback": "fp32"}, "--noTF32 SHAPES"),
        ("10.7", "int8", {"strongly_typed": True}, "--stronglyTyped SHAPES"),
        ("10.7", "fp8", {"optimization_level": 2}, "--stronglyTyped SHAPES --builderOptimizationLevel=2"),
        ("11", "int8", {}, "SHAPES --noCudaGraph"),
        ("11", "int8", {"cuda_graph": True, "tactic_sources": {"CUDNN": False}}, "SHAPES"),
        ("8.5", None, {"plugins": [Path("new.so")]}, "--fp16 SHAPES --plugins=new.so"),
        (
            "10.7",
            None,
            {"plugins": [Path("old.so"), Path("new.so")]},
            "--fp16 SHAPES --staticPlugins=old.so --dynamicPlugins=new.so",
        ),
    ],
)
def test_the_trtexec_command_has_the_flags_of_its_version(path, release, quantized, asked, flags):
    Path("old.so").write_bytes(b"\0initLibNvInferPlugins\0")
    Path("new.so").write_bytes(b"\0getCreators\0")
    read = replace(model.read(path), quantized=quantized)
    command = trtexec_command.spell(Request(path, **asked), versions.chosen(release), read, {"x": [4, 32, 16, 16]})
    flags = flags.replace("SHAPES", "--optShapes=x:4x32x16x16")
    assert command == f"trtexec --onnx=model.onnx {flags} --saveEngine=model.engine"


@pytest.mark.parametrize(
    ("name", "capability"),
    [("NVIDIA GB10", (12, 1)), ("NVIDIA GB200", (10, 0)), ("B300", (10, 3)), ("Jetson T5000", (11, 0))],
)
def test_recent_gpus_are_known_and_have_a_rate(name, capability):
    device = gpus.named(name)
    device.sm_count, device.clock_ghz, device.bandwidth_gb_s = 48, 2, 273
    assert device.compute_capability == capability and gpus.fp16_operations_per_byte(device)


def test_unmarked_steps_share_out_their_blocks_time_and_name_its_nodes():
    folder = ROOT / "tests/data/runs/bert-counters/fp16"
    analysis = analyzing.analyze([folder], analyzing.Options())
    node = "/bert/encoder/layer.0/output/dense/MatMul"
    steps = traces.block_steps(folder, analysis, [node])
    assert sum(step.time_ms for step in steps) == pytest.approx(max(layer.time_ms or 0 for layer in analysis.layers))
    assert [step.kind for step in steps if step.nodes == (node,)] == ["multiply"]
    spent = moves.with_steps(whole := moves.spent_in(analysis, {}, [node]), steps)
    assert moves.time_in(whole, [node]) == 0 < moves.time_in(spent, [node], "multiply")
