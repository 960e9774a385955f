"""Running, building and inspecting ONNX files, for the tests of `lint`, `fix` and `profile`."""

import json
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnxruntime

import kernelscope
from kernelscope.graph import loading
from kernelscope.graph.ir import files, runtime
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.toolchain import versions
from tests.conftest import skip_or_fail

_BUILD = """
import json, sys, tensorrt_rtx_bindings as trt
logger, faults = trt.Logger(trt.Logger.ERROR), {}
for path in sys.argv[1:]:
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser, config = trt.OnnxParser(network, logger), builder.create_builder_config()
    if not parser.parse_from_file(path):
        faults[path] = parser.get_error(0).desc()
        continue
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        profile.set_shape(tensor.name, *[[size if size > 0 else 8 for size in tensor.shape]] * 3)
    config.add_optimization_profile(profile)
    if (plan := builder.build_serialized_network(network, config)) is None:
        faults[path] = "no engine"
    else:
        print(bytes(plan).count(b"_gemm_mha"))
print(json.dumps(faults))
"""


def _built(paths):
    if not find_spec("tensorrt_rtx_bindings"):
        skip_or_fail("TensorRT-RTX is not installed")
    done = subprocess.run([sys.executable, "-c", _BUILD, *map(str, paths)], capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def build_faults(*paths):
    """What TensorRT-RTX, which needs no GPU, says of each file that it cannot build."""
    return json.loads(_built(paths)[-1])


def fused_attentions(path):
    """How often the engine of TensorRT-RTX names the fused kernel."""
    return int(_built([path])[-2])


def evaluator(path):
    # The last ONNX Runtime for Python 3.10, 1.23, truncates where it should round when it quantizes FP16.
    if onnxruntime.__version__.startswith("1.23.") and onnx.load(path).opset_import[0].version >= 19:
        return onnx.reference.ReferenceEvaluator(onnx.load(path))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(path), options)


def noise_for(path, seed=0):
    graph, random = onnx.load(path, load_external_data=False).graph, np.random.default_rng(seed)
    feed = {}
    for value in (value for value in graph.input if value.name not in {tensor.name for tensor in graph.initializer}):
        shape = [dim.dim_value or 2 for dim in value.type.tensor_type.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        feed[value.name] = (random.standard_normal(shape) if dtype.kind == "f" else np.ones(shape)).astype(dtype)
    return feed


def samples_for(path, name="calib.npz"):
    np.savez(name, **noise_for(path, seed=1))
    return Path(name)


def error_between(reference, path):
    theirs, mine = (evaluator(file).run(None, noise_for(reference)) for file in (reference, path))
    return max(
        np.linalg.norm(a.astype("f8") - b) / np.linalg.norm(b.astype("f8")) for a, b in zip(mine, theirs, strict=True)
    )


def findings(path, **options):
    return {fault["id"]: fault for fault in kernelscope.lint(path, **options).to_dict()["findings"]}


def faults(path, tensorrt="10"):
    found = kernelscope.lint(path, tensorrt=tensorrt, parser=False).to_dict()["findings"]
    return {fault["id"]: fault for fault in found if fault["severity"] != "note"}


def fixed(path, output="fixed.onnx", tensorrt="10", **options):
    return kernelscope.fix(path, output, measure=False, tensorrt=tensorrt, **options).to_dict()


def feeders(path, kind):
    graph = onnx.load(path).graph
    producer = {name: node.op_type for node in graph.node for name in node.output}
    return [[producer.get(name) for name in node.input] for node in graph.node if node.op_type == kind]


def left_for_accuracy(result):
    return [node for group in result["in_float"] if "cost too much accuracy" in group["why"] for node in group["nodes"]]


def largest_magnitudes(normalized, feed):
    found = runtime.tap(normalized.reference, normalized.tensors_to_calibrate())(feed)
    return {name: float(np.abs(values).max(initial=0)) for name, values in found.items()}


def rewrites(path, feeds, release="8.6"):
    """The numbers of the faster form's edits, once it has given the model's outputs on each feed."""
    shapes = {name: list(values.shape) for name, values in feeds[0].items()}
    made = Normalized(loading.load(Path(path), shapes), versions.chosen(release)).fastest
    files.save(made.base, Path("made.onnx"))
    onnx.checker.check_model("made.onnx", full_check=True)
    for inputs in feeds:
        mine, theirs = (evaluator(file).run(None, inputs) for file in ("made.onnx", path))
        for one, other in zip(mine, theirs, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-4)
    return Counter(edit.action for edit in made.rewrites)
