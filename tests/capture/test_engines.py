"""Building engines and running them on data, with the stand-in GPU."""

import errno
import os
import time
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from kernelscope.capture import engines, failures, plan
from kernelscope.capture import machine as machines
from kernelscope.capture import model as models
from kernelscope.capture.failures import BuildError, RunError
from kernelscope.capture.runner import EngineRunner
from kernelscope.capture.worker import data
from kernelscope.model.requests import Request
from tests import networks
from tests.onnx_checks import evaluator


@pytest.fixture
def machine(fake_gpu):
    found = machines.require(Request(Path()))
    with found.worker:
        yield found


def build(machine, path, **asked):
    request, model = Request(Path(path), duration=0.1, **asked), models.read(Path(path))
    planned = plan.engines(request, model, machine.gpu, machine.tensorrt, None)
    built = {
        engine.name: engines.obtain(request, model, engine.recipe, engine.shapes, machine, engine.name, Path("log"))
        for engine in planned
    }
    return EngineRunner(request, machine, Path("run")), planned, built


def infer(machine, path, batches, **asked):
    runner, planned, built = build(machine, path, **asked)
    for number, batch in enumerate(batches):
        data.save(Path("feeds", f"{number:06}.npz"), batch)
    runner.infer(planned, built, Path("feeds"), Path("out"))
    return {name: [dict(np.load(file)) for file in sorted(Path("out", name).iterdir())] for name in built}


def text_model():
    net = networks.Net()
    tokens = net.op("Gather", net.noise((16, 32), 1), net.input("ids", ["batch", "length"], TensorProto.INT64))
    return net.save("model.onnx", {net.op("MatMul", tokens, net.noise((32, 32), 32)): 3})


TEXT_SHAPES = {"shapes": {"ids": [4, 8]}, "min_shapes": {"ids": [4, 2]}, "max_shapes": {"ids": [6, 8]}}


def test_each_batch_gets_its_own_outputs_in_their_true_shape(machine):
    random = np.random.default_rng(0)
    batches = [{"ids": random.integers(0, 16, shape)} for shape in [(4, 8), (6, 3), (6, 3), (3, 5), (1, 2)]]
    found = infer(machine, text_model(), batches, quantize="qdq", **TEXT_SHAPES)
    for batch, fp16, int8 in zip(batches, found["fp16"], found["int8"], strict=True):
        (expected,) = evaluator("model.onnx").run(None, batch)
        assert fp16["y0"].shape == int8["y0"].shape == expected.shape
        np.testing.assert_allclose(fp16["y0"], expected, atol=1e-5)
        assert np.abs(int8["y0"] - expected).max() > 1e-3


@pytest.mark.parametrize("shape", [(7, 8), (4, 9), (4, 1), (4,)])
def test_a_shape_outside_the_profile_is_known_as_that(machine, shape):
    with pytest.raises(RunError, match="input ids, but the engine takes 4x2 to 6x8") as caught:
        infer(machine, text_model(), [{"ids": np.ones(shape, "i8")}], precisions=["fp16"], **TEXT_SHAPES)
    assert caught.value.kind == "shape-outside-profile"


def test_an_output_may_be_sized_by_the_data(machine):
    net = networks.Net()
    net.save("model.onnx", {net.op("NonZero", net.input("file", [4])): (2, TensorProto.INT64)})
    batches = [{"file": np.array(values, "f4")} for values in ([0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 0])]
    found = infer(machine, "model.onnx", batches, precisions=["fp16"])["fp16"]
    assert [batch["y0"].tolist() for batch in found] == [[[1, 3]], [[]], [[0, 1, 2]]]


def test_timing_gives_the_real_distance_from_the_baseline(machine):
    runner, planned, built = build(machine, networks.residual("model.onnx"), quantize="qdq")
    fp16, int8 = runner.measure(planned, built)
    assert not fp16.deviations and 1e-4 < int8.deviations[0].relative_error < 0.04
    assert max(int8.compute_ms) < min(fp16.compute_ms)


def test_running_out_of_memory_while_timing_or_inferring_is_known_as_that(machine, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_RUN", "out of memory")
    runner, planned, built = build(machine, networks.residual("model.onnx"), precisions=["fp16"])
    for work in (lambda: runner.measure(planned, built), lambda: runner.infer(planned, built, Path(), Path("out"))):
        with pytest.raises(RunError, match="Memory ran out") as caught:
            work()
        assert caught.value.kind == "out-of-memory"


@pytest.mark.parametrize(
    ("variable", "value", "kind", "nodes"),
    [
        ("TRT_FAKE_INT8", "out of memory", "out-of-memory", []),
        ("TRT_FAKE_INT8", "crash", "crash", []),
        ("TRT_FAKE_NODE", "/n2/Conv", "no-kernel", ["/n2/Conv", "/n3/Relu"]),
    ],
)
def test_a_failed_build_says_its_kind_and_nodes(machine, monkeypatch, variable, value, kind, nodes):
    monkeypatch.setenv(variable, value)
    with pytest.raises(BuildError) as caught:
        build(machine, networks.residual("model.onnx"), quantize="qdq", baseline=False)
    assert (caught.value.kind, list(caught.value.nodes[:2])) == (kind, nodes)


def test_the_parser_names_the_node_that_it_refuses(machine):
    with pytest.raises(BuildError) as caught:
        build(machine, networks.unsupported("model.onnx"), precisions=["fp16"])
    assert (caught.value.kind, caught.value.nodes) == ("refused-by-parser", ("/n1/Frobnicate",))


def test_a_full_disk_is_known_as_that(machine, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("kernelscope.capture.preparing.prepare", full)
    with pytest.raises(BuildError, match="KERNELSCOPE_CACHE") as caught:
        build(machine, networks.residual("model.onnx"))
    assert caught.value.kind == "disk-full"


def test_nodes_are_found_in_the_names_of_fused_layers():
    said = (
        "10: [optimizer.cpp::computeCosts::3869] Error Code 10: Internal Error (Could not find any implementation for "
        "node {ForeignNode[a.1 + PWN(/b/Mul, c d).../e/Add_1]}.)"
    )
    names = ["10", "a", "a.1", "/b/Mul", "Mul", "c d", "/e/Add", "/e/Add_1", ""]
    assert failures.nodes_named(said, names) == ["a.1", "/b/Mul", "c d", "/e/Add_1"]


def test_no_kernel_for_want_of_memory_is_out_of_memory():
    said = "Cuda Runtime (out of memory)\nCould not find any implementation for node a."
    complaint = {"error": "The build failed", "said": said, "missing": False, "node": -1, "kind": None}
    assert failures.from_worker(complaint).kind == "out-of-memory"


def test_an_empty_or_cut_file_in_the_cache_is_rebuilt(machine):
    def obtain():
        return build(machine, "model.onnx", precisions=["fp16"])[2]["fp16"]

    networks.residual("model.onnx")
    home = obtain().engine.parent
    whole = (home / engines.ENGINE).read_bytes()
    for name in (engines.ENGINE, engines.NOTES, "graph.json"):
        for length in (0, 20):
            (home / name).write_bytes((home / name).read_bytes()[:length])
            assert not obtain().reused and (home / engines.ENGINE).read_bytes() == whole
    assert obtain().reused


def test_a_damaged_timing_cache_is_begun_anew(machine):
    timings = engines.shared_timing_cache(machine)
    _, _, built = build(machine, networks.residual("model.onnx"), timing_cache=timings)
    assert built["int8"].timing_cache == timings and timings.read_bytes() == b"++"
    timings.write_bytes(b"+?")
    machine.worker.close()
    build(machine, "model.onnx", timing_cache=timings, rebuild=True, precisions=["fp16"])
    assert timings.read_bytes() == b"+"


@pytest.mark.parametrize(("length", "reused"), [(128, True), (8, False)])
def test_other_samples_need_another_engine_only_if_an_input_could_be_a_shape(machine, length, reused):
    for token in (1, 2):
        np.savez(file := Path(f"{token}.npz"), ids=np.full((4, length), token))
        built = build(machine, text_model(), precisions=["fp16"], shapes={"ids": [4, length]}, input=file)[2]
    assert built["fp16"].reused == reused


def test_the_cache_drops_the_engines_that_were_used_longest_ago(monkeypatch):
    monkeypatch.setenv(engines.LIMIT_VARIABLE, f"{2500 / 2**30:.12f}")
    for name, hours in {"old": 30, "older": 40, "recent": 2, "in-use": 0}.items():
        (home := engines.cache_folder() / name).mkdir(parents=True)
        (home / engines.NOTES).write_bytes(bytes(1000))
        os.utime(home / engines.NOTES, (time.time() - 3600 * hours,) * 2)
    engines.trim_cache()
    assert {home.name for home in engines.cache_folder().iterdir()} == {"recent", "in-use"}
