"""The CUDA driver: the device, its context, and graphs, for which pycuda has no API."""

from __future__ import annotations

import ctypes
import gc
import sys
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Callable, Iterator

from . import WorkerError
from .jobs import Gpu

_SMS, _CLOCK_KHZ, _MEMORY_KHZ, _BUS_BITS, _MAJOR, _MINOR = 16, 13, 36, 37, 75, 76
_INTEGRATED, _EXCLUSIVE = 18, 20
_CAPTURE_THREAD_LOCAL = 1
_graphs: list[tuple[ctypes.c_void_p, ctypes.c_void_p]] = []
"""Those of the present job, each with its executable form."""


def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
    library = _library()
    status = getattr(library, function)(*arguments)
    if status:
        name = ctypes.c_char_p()
        library.cuGetErrorName(status, ctypes.byref(name))
        raise WorkerError(f"{function} gave {(name.value or b'').decode() or status}")


def _integer(function: str, *arguments: Any) -> int:
    value = ctypes.c_int()
    _call(function, ctypes.byref(value), *arguments)
    return value.value


def describe() -> dict[str, Any]:
    version = _integer("cuDriverGetVersion")
    return {"version": f"CUDA {version // 1000}.{version % 1000 // 10}"}


def describe_gpu(index: int) -> Gpu:
    _call("cuInit", 0)
    present = _integer("cuDeviceGetCount")
    if index >= present:
        raise WorkerError(f"there is no GPU {index}: this machine has {present}")
    device = _integer("cuDeviceGet", index)
    name, bus = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    _call("cuDeviceGetName", name, len(name), device)
    _call("cuDeviceGetPCIBusId", bus, len(bus), device)

    def attribute(number: int) -> int:
        return _integer("cuDeviceGetAttribute", number, device)

    return {
        "name": name.value.decode(),
        "bus": bus.value.decode(),
        "compute_capability": [attribute(_MAJOR), attribute(_MINOR)],
        "sm_count": attribute(_SMS),
        "clock_ghz": attribute(_CLOCK_KHZ) / 1e6,
        "bandwidth_gb_s": attribute(_MEMORY_KHZ) * attribute(_BUS_BITS) / 4e6,
        "takes_two": not (attribute(_INTEGRATED) or attribute(_EXCLUSIVE)),
    }


@lru_cache(maxsize=None)
def _primary_context(index: int) -> Any:
    """TensorRT's own runtime calls use it too. It lasts from one job to the next."""
    import pycuda.driver as cuda

    cuda.init()
    return cuda.Device(index).retain_primary_context()


@contextmanager
def context(index: int) -> Iterator[None]:
    primary = _primary_context(index)
    primary.push()
    try:
        yield
    finally:
        while _graphs:
            graph, executable = _graphs.pop()
            _library().cuGraphExecDestroy(executable)
            _library().cuGraphDestroy(graph)
        gc.collect()  # engines must go before their context does
        primary.pop()


def as_graph(stream: Any, enqueue: Callable[[], None]) -> Callable[[], None]:
    """Capture `enqueue` in a CUDA graph, and return what launches that."""
    handle, graph, executable = ctypes.c_void_p(stream.handle), ctypes.c_void_p(), ctypes.c_void_p()
    try:
        _call("cuStreamBeginCapture_v2", handle, _CAPTURE_THREAD_LOCAL)
        try:
            enqueue()
        finally:
            _call("cuStreamEndCapture", handle, ctypes.byref(graph))
        _call("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, ctypes.c_ulonglong(0))
        _graphs.append((graph, executable))
    except WorkerError as error:
        raise WorkerError(
            f"The engine cannot be captured in a CUDA graph ({error}), as when an output's size depends on the data.\n"
            "Run without --cuda-graph."
        ) from None
    launch = _library().cuGraphLaunch

    def run() -> None:
        if launch(executable, handle):
            raise WorkerError("cuGraphLaunch failed.\nRun without --cuda-graph.")

    return run
