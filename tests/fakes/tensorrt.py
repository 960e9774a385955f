"""An "engine" is the JSON of the model and of what the builder was told. Like 8.5's, it has no INT64.

TRT_FAKE_INT8        "out of memory" or "crash" ends INT8 builds so; a path makes them hang, and gets their process ids
TRT_FAKE_FROM        the first build that TRT_FAKE_INT8 touches, counted from 1
TRT_FAKE_NODE        the name of a multiply that has no INT8 kernel
TRT_FAKE_CALIBRATOR  crashes the calibrator
TRT_FAKE_RUN         "out of memory" fails every allocation for an inference
TRT_FAKE_TRACE       a path makes a trace hang, and gets the process ids of the worker and nsys
TRT_FAKE_PAIRS_MS    is added to the time of every engine that has Q/DQ nodes
TRT_FAKE_WRONG       the name of a multiply whose INT8 kernel gives the negative of its result
TRT_FAKE_WRONG_LEVEL limits that to builds at this optimization level
TRT_FAKE_VALUES      makes the time follow the shape and the profile: an input of this many values takes the usual time
TRT_FAKE_WRONG_ROWS  a batch of this many rows gives negated outputs, in any profile but the first
TRT_FAKE_VERSION     is the version
"""

import base64
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import engine_time
import ml_dtypes
import numpy as np
from pycuda import driver

__version__ = os.environ.get("TRT_FAKE_VERSION", "8.5.0")
BuilderFlag = IntEnum("BuilderFlag", "FP16 INT8 TF32 PREFER_PRECISION_CONSTRAINTS GPU_FALLBACK")
DataType = IntEnum("DataType", "FLOAT HALF INT8 INT32 BOOL UINT8 BF16")
_TYPES = {1: "FLOAT", 10: "HALF", 3: "INT8", 6: "INT32", 7: "INT32", 9: "BOOL", 2: "UINT8", 11: "FLOAT", 16: "BF16"}
_STORAGE = {"FLOAT": "f4", "HALF": "f2", "INT8": "i1", "INT32": "i4", "BOOL": "?", "UINT8": "u1"}
_STORAGE["BF16"] = ml_dtypes.bfloat16
_SIZED_BY_DATA = ("NonZero", "NonMaxSuppression")
NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", "EXPLICIT_BATCH", start=0)
ProfilingVerbosity = IntEnum("ProfilingVerbosity", "LAYER_NAMES_ONLY NONE DETAILED")
TensorIOMode = IntEnum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = IntEnum("TensorLocation", "DEVICE HOST")
LayerType = IntEnum("LayerType", "CONVOLUTION MATRIX_MULTIPLY DEQUANTIZE OTHER")
LayerInformationFormat = IntEnum("LayerInformationFormat", "JSON")


class ILogger:
    Severity = IntEnum("Severity", "ERROR INFO VERBOSE")


class Logger:
    ERROR = ILogger.Severity.ERROR

    def __init__(self, severity):
        self.log = lambda severity, message: None


class IInt8EntropyCalibrator2:
    pass


class IOutputAllocator:
    pass


def _tensors(values):
    return {
        value.name: SimpleNamespace(
            name=value.name,
            dtype=DataType[_TYPES[value.type.tensor_type.elem_type]],
            onnx_type=value.type.tensor_type.elem_type,
            shape=tuple(size.dim_value or -1 for size in value.type.tensor_type.shape.dim),
            is_shape_tensor=False,
        )
        for value in values
    }


def _inputs(model):
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = _tensors(value for value in model.graph.input if value.name not in stored)
    for node in model.graph.node:
        if node.op_type in ("Reshape", "Expand") and node.input[1] in inputs:
            inputs[node.input[1]].is_shape_tensor = True
    return inputs


def init_libnvinfer_plugins(logger, namespace):
    return True


class IExecutionContext:
    def __init__(self, engine):
        self.engine, self.addresses, self.allocators, self.computed_at = engine, {}, {}, None
        self.profile = 0
        self.shapes = {name: engine.get_tensor_shape(name) for name in engine.inputs}
        self.set_tensor_address, self.set_output_allocator = self.addresses.__setitem__, self.allocators.__setitem__

    def set_optimization_profile_async(self, index, stream):
        self.profile = index
        return index < self.engine.num_optimization_profiles

    def set_input_shape(self, name, shape):
        least, _, most = self.engine.plan["profiles"][self.profile][name]
        self.shapes[name] = tuple(shape)
        return all(low <= size <= high for low, size, high in zip(least, shape, most, strict=True))

    def _outputs(self):
        feeds = {}
        for name, shape in self.shapes.items():
            tensor, address = self.engine.inputs[name], self.addresses[name]
            if tensor.is_shape_tensor:
                values = np.frombuffer(ctypes.string_at(address, 4 * int(np.prod(shape))), "i4")
            else:
                values = driver.memory[address].view(_STORAGE[tensor.dtype.name])
            feeds[name] = values[: int(np.prod(shape))].reshape(shape)
        outputs, rows = self.engine.compute(feeds), str(next(iter(self.shapes.values()), ())[:1])
        is_wrong = self.profile and rows == f"({os.environ.get('TRT_FAKE_WRONG_ROWS')},)"
        return {name: -values for name, values in outputs.items()} if is_wrong else outputs

    def get_tensor_shape(self, name):
        shape = self._outputs()[name].shape
        return (-1,) * len(shape) if self.engine.is_sized_by_data else shape

    def execute_async_v3(self, stream):
        assert self.nvtx_verbosity != ProfilingVerbosity.DETAILED
        profile = self.engine.plan["profiles"][self.profile]
        driver.now_ms += engine_time.at_a_shape(self.engine.milliseconds, self.shapes, profile) + self.engine.pairs_ms
        if self.computed_at != driver.uploads:  # a timing runs the same inputs thousands of times
            self.computed_at = driver.uploads
            for name, values in self._outputs().items():
                if allocator := self.allocators.get(name):
                    self.addresses[name] = allocator.reallocate_output(name, None, values.nbytes, 256)
                    allocator.notify_shape(name, values.shape)
                driver.memory[self.addresses[name]][: values.nbytes] = values.reshape(-1).view("u1")
        return True


class OnnxParser:
    def __init__(self, network, logger):
        self.network, self.errors = network, []
        self.get_error = self.errors.__getitem__

    @property
    def num_errors(self):
        return len(self.errors)

    def parse_from_file(self, path):
        import onnx

        network = self.network
        model = network.model = onnx.load(path)
        for index, node in enumerate(model.graph.node):
            if not onnx.defs.has(node.op_type):
                self.errors.append(SimpleNamespace(desc=lambda: "Plugin not found", node=lambda index=index: index))
        inputs = list(_inputs(model).values())
        kinds = {"Conv": "CONVOLUTION", "MatMul": "MATRIX_MULTIPLY", "Gemm": "MATRIX_MULTIPLY"}
        kinds["DequantizeLinear"] = "DEQUANTIZE"
        layers = [
            SimpleNamespace(name=node.name, type=LayerType[kinds.get(node.op_type, "OTHER")], precision=None)
            for node in model.graph.node
        ]
        network.num_inputs, network.get_input = len(inputs), inputs.__getitem__
        network.num_layers, network.get_layer = len(layers), layers.__getitem__
        return not self.errors


class _Config:
    int8_calibrator, tf32 = None, True

    def __init__(self):
        self.flags = set()
        self.set_flag = self.flags.add
        self.clear_flag = lambda flag: setattr(self, flag.name.lower(), False)
        self.profiles = []
        self.set_calibration_profile = lambda profile: None
        self.create_timing_cache = bytearray

    def add_optimization_profile(self, profile):
        ordered = (
            low <= usual <= high for ends in profile.shapes.values() for low, usual, high in zip(*ends, strict=True)
        )
        self.profiles.append(profile.shapes)
        return len(self.profiles) - 1 if all(ordered) else -1

    def set_timing_cache(self, timings, ignore_mismatch):
        assert not timings.strip(b"+"), "a damaged timing cache reached TensorRT"
        timings += b"+"  # one for each build that the cache serves
        self.get_timing_cache = lambda: SimpleNamespace(serialize=lambda: bytes(timings))
        return True


IBuilderConfig = SimpleNamespace(**({} if __version__ == "8.5.0" else {"builder_optimization_level": 3}))


class Builder:
    def __init__(self, logger):
        self.logger = logger
        logger.log(ILogger.Severity.INFO, "loading the builder")

    def create_network(self, flags):
        return SimpleNamespace()

    create_builder_config = _Config

    def create_optimization_profile(self):
        shapes = {}

        def record(name, *ends):
            shapes[name] = ends

        return SimpleNamespace(shapes=shapes, set_shape=record, set_shape_input=record)

    def build_serialized_network(self, network, config):
        self.logger.log(ILogger.Severity.INFO, f"building in {Path.home()}/work")
        trouble = os.environ.get("TRT_FAKE_INT8") if BuilderFlag.INT8 in config.flags else None
        if trouble and (first := os.environ.get("TRT_FAKE_FROM")):
            earlier = list(Path(os.environ["KERNELSCOPE_CACHE"]).glob("*/model.engine"))
            trouble = trouble if len(earlier) + 1 >= int(first) else None
        if trouble == "crash" or (config.int8_calibrator and os.environ.get("TRT_FAKE_CALIBRATOR")):
            os.kill(os.getpid(), signal.SIGSEGV)
        if trouble == "out of memory":
            self.logger.log(ILogger.Severity.ERROR, "Cuda Runtime (out of memory)")
            return None
        if trouble:
            detached = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True)
            Path(trouble).write_text(f"{os.getpid()} {detached.pid}")
            time.sleep(60)
        costs = engine_time.Costs(network.model.graph)
        for node in costs.nodes:
            if node.name == os.environ.get("TRT_FAKE_NODE") and costs.is_int8(node):
                layer = " + ".join(part.name for part in [node, *costs.fused_with(node)])
                self.logger.log(
                    ILogger.Severity.ERROR,
                    "10: [optimizer.cpp::computeCosts::3869] Error Code 10: Internal Error "
                    f"(Could not find any implementation for node {layer}.)",
                )
                return None
        batches = 0
        while config.int8_calibrator and config.int8_calibrator.get_batch(list(_inputs(network.model))):
            batches += 1
        precision = network.get_layer(0).precision
        plan = {
            "flags": sorted(flag.name for flag in config.flags),
            "level": str(getattr(config, "builder_optimization_level", 3)),
            "profiles": config.profiles,
            "batches": batches,
            "tf32": config.tf32,
            "first_layer": precision and precision.name,
            "model": base64.b64encode(network.model.SerializeToString()).decode(),
        }
        return json.dumps(plan).encode()


class _Engine:
    profiling_verbosity = ProfilingVerbosity.DETAILED

    def __init__(self, plan):
        import onnx
        import onnxruntime

        self.plan, stored = plan, base64.b64decode(plan["model"])
        model = onnx.load_from_string(stored)
        self.inputs, self.outputs = _inputs(model), _tensors(model.graph.output)
        self._tensors = self.inputs | self.outputs
        self.num_io_tensors, self.get_tensor_name = len(self._tensors), list(self._tensors).__getitem__
        self._numpy_type = onnx.helper.tensor_dtype_to_np_dtype
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        for value in model.graph.input:  # ONNX Runtime takes no BF16 array
            if value.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16:
                value.type.tensor_type.elem_type = self.inputs[value.name].onnx_type = onnx.TensorProto.FLOAT
        costs = engine_time.Costs(model.graph)
        is_faulty = os.environ.get("TRT_FAKE_WRONG_LEVEL") in (None, plan["level"])
        for at, node in enumerate(costs.nodes):
            if is_faulty and node.name == os.environ.get("TRT_FAKE_WRONG") and costs.is_int8(node):
                result, node.output[0] = node.output[0], "right"
                model.graph.node.insert(at + 1, onnx.helper.make_node("Neg", ["right"], [result]))
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        kinds = {node.op_type for node in model.graph.node}
        self.is_sized_by_data = not kinds.isdisjoint(_SIZED_BY_DATA)
        self.milliseconds, self.pairs_ms = costs.milliseconds(), 0.0
        self.num_optimization_profiles, self.device_memory_size = len(plan["profiles"]), 1 << 12
        if "DequantizeLinear" in kinds:
            self.pairs_ms = float(os.environ.get("TRT_FAKE_PAIRS_MS", 0))
        elif "INT8" in plan["flags"]:
            self.milliseconds *= engine_time.INT8

    def compute(self, feeds):
        feeds = {name: values.astype(self._numpy_type(self.inputs[name].onnx_type)) for name, values in feeds.items()}
        results = zip(self.outputs.values(), self._session.run(list(self.outputs), feeds), strict=True)
        return {tensor.name: np.array(values, _STORAGE[tensor.dtype.name]) for tensor, values in results}

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self.inputs else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self._tensors[name].dtype

    def get_tensor_shape(self, name):
        """As in TensorRT 8, a size that the first profile fixes shows as fixed."""
        tensor, ends = self._tensors[name], self.plan["profiles"][0].get(name)
        if tensor.is_shape_tensor or not ends:
            return tensor.shape
        return tuple(low if low == high else -1 for low, _, high in zip(*ends, strict=True))

    def get_tensor_profile_shape(self, name, index):
        return self.plan["profiles"][index][name]

    def is_shape_inference_io(self, name):
        return self._tensors[name].is_shape_tensor

    def get_tensor_vectorized_dim(self, name):
        return -1

    def get_tensor_location(self, name):
        return TensorLocation.HOST if self.is_shape_inference_io(name) else TensorLocation.DEVICE

    def create_execution_context(self):
        return IExecutionContext(self)

    def create_engine_inspector(self):
        return SimpleNamespace(get_engine_information=lambda kind: '{"Layers": []}')


class Runtime:
    engine_host_code_allowed = False

    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, stored):
        plan = json.loads(stored)
        return None if plan.get("host_code") and not self.engine_host_code_allowed else _Engine(plan)
