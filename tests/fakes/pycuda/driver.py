import itertools
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

now_ms = 0.0
uploads = 0
memory = {}
"""The bytes at each address of the device."""
_addresses = itertools.count(4096, 4096)


def _nothing(*arguments):
    return None


def start_profiler():
    if path := os.environ.get("TRT_FAKE_TRACE"):
        Path(path).write_text(f"{os.getpid()} {os.getppid()}")
        time.sleep(60)


init = stop_profiler = _nothing
pagelocked_zeros = np.zeros


def Device(index):
    context = SimpleNamespace(push=_nothing, pop=_nothing)
    return SimpleNamespace(name=lambda: "Test GPU", retain_primary_context=lambda: context)


def Stream():
    return SimpleNamespace(handle=1, synchronize=_nothing)


class DeviceAllocation:
    def __init__(self, size):
        self.address = next(_addresses)
        memory[self.address] = np.zeros(size, "u1")

    def __int__(self):
        return self.address

    def __del__(self, memory=memory):
        del memory[self.address]


def mem_alloc(size):
    if os.environ.get("TRT_FAKE_RUN") == "out of memory":
        raise MemoryError("cuMemAlloc failed: out of memory")
    return DeviceAllocation(size)


def to_device(content):
    return DeviceAllocation(len(content))


def memcpy_htod_async(device, host, stream):
    global uploads
    uploads += 1
    memory[int(device)][: host.nbytes] = host.reshape(-1).view("u1")


def memcpy_dtoh_async(host, device, stream=None):
    host.reshape(-1).view("u1")[:] = memory[int(device)][: host.nbytes]


memcpy_dtoh = memcpy_dtoh_async


class Event:
    def record(self, stream):
        self.at = now_ms

    synchronize = _nothing

    def time_since(self, other):
        return self.at - other.at
