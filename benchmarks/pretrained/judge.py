"""Judging a repaired model. Nothing here comes from kernelscope, so the two cannot share a mistake."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

Samples = dict[str, np.ndarray]
_BUILD = """
import sys, numpy, tensorrt_rtx_bindings as trt
logger, samples = trt.Logger(trt.Logger.ERROR), numpy.load(sys.argv[2])
builder = trt.Builder(logger)
network, config = builder.create_network(0), builder.create_builder_config()
profile = builder.create_optimization_profile()
parser = trt.OnnxParser(network, logger)
if not parser.parse_from_file(sys.argv[1]):
    sys.exit(parser.get_error(0).desc())
for name in samples:
    profile.set_shape(name, *[samples[name].shape] * 3)
config.add_optimization_profile(profile)
sys.exit(builder.build_serialized_network(network, config) is None)
"""


def builds(model: Path, samples: Path) -> bool:
    """In TensorRT-RTX, which needs no GPU for it. A process of its own keeps a crash from ending the benchmark."""
    return subprocess.run([sys.executable, "-c", _BUILD, model, samples]).returncode == 0


def _rounding(file: Path) -> bytes:
    """The CPU provider keeps a chain of FP16 nodes in FP32. Two copies of each result force it to store FP16."""
    model = onnx.shape_inference.infer_shapes(onnx.load(file))
    halves = {one.name for one in model.graph.value_info if one.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    for at, node in reversed(list(enumerate(model.graph.node))):
        if (name := node.output[0]) in halves:
            node.output[0] = f"{name}:computed"
            model.graph.node.insert(at + 1, onnx.helper.make_node("Identity", [f"{name}:stored"], [name]))
            model.graph.node.insert(at + 1, onnx.helper.make_node("Identity", [node.output[0]], [f"{name}:stored"]))
    return model.SerializeToString()


def outputs(model: Path, samples: Samples) -> list[np.ndarray]:
    """Without optimizations, which would replace pairs by the CPU's own integer kernels."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(_rounding(model), options).run(None, samples)


def true_error(original: Path, fixed: Path, samples: Samples) -> float:
    return worst_error(outputs(fixed, samples), outputs(original, samples), samples.get("attention_mask"))


def worst_error(mine: list[np.ndarray], theirs: list[np.ndarray], mask: np.ndarray | None) -> float:
    """The relative L2 error of the worst output. Padded tokens do not count."""
    errors = []
    for found, expected in zip(mine, theirs, strict=True):
        if found.shape != expected.shape:
            raise ValueError(f"an output has the shape {found.shape} instead of {expected.shape}")
        real = mask == 1 if mask is not None and expected.shape[:2] == mask.shape else ...
        errors.append(np.linalg.norm(found[real].astype("f8") - expected[real]) / np.linalg.norm(expected[real]))
    return float(np.max(errors))


def _interface(graph: onnx.GraphProto) -> list[tuple[str, int, list[int]]]:
    """A dynamic axis is 0, however the file spells it."""
    tensors = [(value.name, value.type.tensor_type) for value in (*graph.input, *graph.output)]
    return [(name, one.elem_type, [max(dim.dim_value, 0) for dim in one.shape.dim]) for name, one in tensors]


def flaws(original: Path, fixed: Path) -> Iterator[str]:
    try:
        onnx.checker.check_model(fixed, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        yield f"the checker refuses it: {error}"
    graph = onnx.load(fixed).graph
    if _interface(graph) != _interface(onnx.load(original).graph):
        yield "its inputs or outputs changed"
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for name in {node.input[1] for node in graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")}:
        scale = onnx.numpy_helper.to_array(constants[name]) if name in constants else np.nan
        if not np.all(np.isfinite(scale) & (scale > 0)):
            yield f"the scale {name} is not a positive, finite constant"
