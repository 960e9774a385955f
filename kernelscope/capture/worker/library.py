"""Whichever TensorRT is installed, known by its features and not by its version."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import re
from functools import lru_cache
from typing import Any, Sequence

from . import WorkerError
from .jobs import KnownKind, Library

_MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")


@lru_cache(maxsize=None)
def tensorrt() -> Any:
    for name in _MODULES:
        if importlib.util.find_spec(name):
            return importlib.import_module(name)
    raise WorkerError("No module named 'tensorrt'", missing=True)


def describe() -> Library:
    trt = tensorrt()
    return {
        "version": trt.__version__,
        "rtx": "rtx" in trt.__name__,
        "flags": [name.lower() for name in ("FP16", "BF16", "INT8") if hasattr(trt.BuilderFlag, name)],
        "types": [name.lower() for name in ("BF16", "FP8", "INT4", "FP4") if hasattr(trt.DataType, name)],
        "calibrator": hasattr(trt, "IInt8EntropyCalibrator2"),
        "strong_typing": hasattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED")
        or not hasattr(trt.BuilderFlag, "FP16"),
        "named_tensors": hasattr(trt.IExecutionContext, "execute_async_v3"),
        "optimization_levels": hasattr(getattr(trt, "IBuilderConfig", None), "builder_optimization_level"),
    }


errors: list[str] = []
"""What TensorRT has logged as errors during this job."""


@lru_cache(maxsize=None)
def logger() -> Any:
    trt = tensorrt()

    class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            if severity != trt.ILogger.Severity.VERBOSE:
                print(f"[{severity.name[0]}] [TRT] {message}", flush=True)
            if "ERROR" in severity.name:
                errors.append(message.strip())

    return Logger()


def failure(what: str, next_step: str, kind: KnownKind | None = None) -> WorkerError:
    said = " ".join(errors[-3:])[:800] or "TensorRT gave no reason."
    return WorkerError(f"{what}: {said}\n{next_step}", kind=kind)


def parser_reason(text: str) -> str:
    """Many errors are a failed C++ condition, with the reason as a string inside it. `false` has none."""
    quoted = re.search(r'&& "([^"]+)"', text)
    text = quoted[1] if quoted else " ".join(text.split())
    return "not supported" if text in ("false", "Assertion failed: false") else text


@lru_cache(maxsize=None)
def builder() -> Any:
    """This is where a driver that is too old for TensorRT's CUDA first shows."""
    try:
        return tensorrt().Builder(logger())
    except (TypeError, RuntimeError):  # pybind11's words for a factory that returned nothing
        error = failure(
            "TensorRT could not create a builder", "Install a TensorRT for the CUDA that `nvidia-smi` shows."
        )
        error.missing = True
        raise error from None


_loaded: set[str] = set()


def load_plugins(paths: Sequence[str]) -> None:
    trt = tensorrt()
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(logger(), "")
    for path in [path for path in paths if path not in _loaded]:
        _loaded.add(path)
        try:
            library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise WorkerError(f"The plugin did not load: {error}\nBuild it for this TensorRT and CUDA.") from None
        # Older plugins register themselves as they load; newer ones wait to be asked.
        if hasattr(library, "getCreators") or hasattr(library, "getPluginCreators"):
            trt.get_plugin_registry().load_library(path)
