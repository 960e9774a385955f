"""Running a model in ONNX Runtime."""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from kernelscope.graph.ir import files, pairs
from kernelscope.graph.ir.document import Array, Document, subgraphs
from kernelscope.graph.ir.inference import Fact
from kernelscope.support.errors import KernelscopeError, MissingRequirement

Feed = Mapping[str, Array]
_FATAL_ONLY = 4
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class CannotRun(KernelscopeError):
    """ONNX Runtime refused the model or its data. `reason` is what it said."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} could not be run by ONNX Runtime: {reason}\nCheck the data's shapes and values.")
        self.reason = reason


@dataclass(frozen=True)
class Mode:
    """As written, every node runs on the CPU, one by one. A quick run folds constants, and may use a GPU."""

    quick: bool = False
    gpu: int | None = None


AS_WRITTEN, QUICK = Mode(), Mode(quick=True)


def _onnxruntime(path: Path) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise MissingRequirement(
            f"Running {path} needs ONNX Runtime.\nRun `pip install onnxruntime`, or onnxruntime-gpu."
        ) from None
    return onnxruntime


def quickest(path: Path, gpu: int) -> Mode:
    """On that GPU, if ONNX Runtime has a provider for it that works."""
    onnxruntime = _onnxruntime(path)
    if _CUDA not in onnxruntime.get_available_providers():
        return QUICK
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    with redirect_stdout(sys.stderr):  # it prints its failures, and standard output may be JSON
        getattr(onnxruntime, "preload_dlls", list)()  # finds the CUDA libraries that pip installed
    # The provider starts without cuDNN and cuBLAS, so a convolution and a matrix multiply have to run.
    helper, ones = onnx.helper, np.ones((1, 1, 2, 2), "f4")
    x, w, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ones.shape) for name in "xwy")
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"]),
        helper.make_node("Conv", ["h", "w"], ["y"], pads=[0, 0, 1, 1]),
    ]
    graph = helper.make_graph(nodes, "test", [x, w], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    try:
        session = Session(model.SerializeToString(), path, Mode(True, gpu))
        session.run({"x": ones, "w": ones})
    except CannotRun:
        return QUICK
    return Mode(True, gpu) if session.uses_a_gpu else QUICK


class Session:
    """`path` is the user's model, which errors name."""

    def __init__(self, file: Path | bytes, path: Path, mode: Mode = AS_WRITTEN) -> None:
        onnxruntime, self._file, self._path = _onnxruntime(path), file, path
        options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_ENABLE_ALL if mode.quick else levels.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        # Pairs must stay plain arithmetic, and idle threads must leave the cores to NumPy and to other sessions.
        settings = {"disable_quant_qdq": "1", "disable_double_qdq_remover": "1", "intra_op.allow_spinning": "0"}
        for key, value in settings.items():
            options.add_session_config_entry(f"session.{key}", value)
        on_gpu = {"device_id": mode.gpu, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
        providers = [_CPU] if mode.gpu is None else [(_CUDA, on_gpu), _CPU]
        with self._refusing():
            source = file if isinstance(file, bytes) else str(file)
            self._session = onnxruntime.InferenceSession(source, options, providers=providers, enable_fallback=False)
        inputs = (*self._session.get_inputs(), *self._session.get_overridable_initializers())
        self.inputs: list[str] = [entry.name for entry in inputs]
        self.outputs: list[str] = [entry.name for entry in self._session.get_outputs()]

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # it has a class for each status, with no common base
            said = str(error).replace(str(self._file), "it") if isinstance(self._file, Path) else str(error)
            raise CannotRun(self._path, " ".join(said.split())[:400]) from None

    @property
    def uses_a_gpu(self) -> bool:
        return _CUDA in self._session.get_providers()

    def run(self, feed: Feed) -> dict[str, Array]:
        with self._refusing():
            values = self._session.run(None, {name: feed[name] for name in self.inputs if name in feed})
        return dict(zip(self.outputs, values, strict=True))


class Tap:
    """A model that gives the tensors `wanted`, by those names. It changes the document."""

    def __init__(self, document: Document, wanted: Mapping[str, ir.Value], mode: Mode = AS_WRITTEN) -> None:
        document.graph.outputs.clear()
        document.graph.outputs.extend(dict.fromkeys(wanted.values()))
        document.prune()
        self._names = {label: value.name or "" for label, value in wanted.items()}
        self._folder = tempfile.TemporaryDirectory(prefix="kernelscope-")  # ONNX Runtime maps external weights
        files.save(document, file := Path(self._folder.name, "model.onnx"))
        self._session = Session(file, document.path, mode)
        file.unlink()

    def __call__(self, feed: Feed) -> dict[str, Array]:
        values = self._session.run(feed)
        return {label: values[name] for label, name in self._names.items()}

    def __del__(self) -> None:
        self.__dict__.pop("_session", None)
        if folder := self.__dict__.get("_folder"):
            folder.cleanup()


def plugins(document: Document) -> list[ir.Node]:
    """The nodes that only TensorRT can run."""

    def is_plugin(node: ir.Node) -> bool:
        known = node.domain == "com.microsoft" or node.op_identifier() in document.model.functions
        inner = (step for graph in subgraphs(node) for step in graph)
        return not (known or onnx.defs.has(node.op_type, node.domain)) or any(map(is_plugin, inner))

    return list(filter(is_plugin, document.graph))


def beyond(document: Document, nodes: Iterable[ir.Node]) -> set[ir.Node]:
    """These nodes, and all that depend on them."""
    found = set(nodes)
    for node in document.graph if found else ():
        steps = (node, *(step for graph in subgraphs(node) for step in graph.all_nodes()))
        if any(value and value.producer() in found for step in steps for value in step.inputs):
            found.add(node)
    return found


def _out_of_its_branch(document: Document, value: ir.Value) -> ir.Value | None:
    """A tensor inside an If leaves as a further output, which is empty where the other branch ran."""
    while (graph := value.graph) is not document.graph:
        owner = next((node for node in document.nodes("If") if graph in subgraphs(node)), None)
        if owner is None or graph is None:
            return None
        dtype = pairs.float_type(document, value)
        for branch in subgraphs(owner):
            empty = ir.tensor([], dtype)
            node = ir.node("Identity", [value]) if branch is graph else ir.node("Constant", [], {"value": empty})
            node.outputs[0].name, node.outputs[0].type = document.fresh(f"{value.name}_tap"), ir.TensorType(dtype)
            branch.append(node)
            branch.outputs.append(node.outputs[0])
        owner.resize_outputs(len(owner.outputs) + 1)
        value = owner.outputs[-1]
        value.name = document.fresh(f"{owner.name}_tap")
        document.facts[value.name] = Fact(dtype)
    return value


def tap(document: Document, tensors: Iterable[str], mode: Mode = AS_WRITTEN) -> Tap | None:
    """Tensors that a plugin leads to are left out. None if that leaves none."""
    document = document.copy()
    values = {value.name: value for node in document.nodes() for value in node.outputs}
    values |= {value.name: value for value in document.graph.inputs}
    found = {name: _out_of_its_branch(document, values[name]) for name in tensors if name in values}
    unreachable = beyond(document, plugins(document))
    wanted = {name: value for name, value in found.items() if value and value.producer() not in unreachable}
    return Tap(document, wanted, mode) if wanted else None
