"""What this machine has, and how to mend what it lacks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from kernelscope.capture import workers
from kernelscope.capture.worker.jobs import Gpu, Library, ProbeJob
from kernelscope.model.options import MachineOptions
from kernelscope.model.results import Device
from kernelscope.support.errors import MissingRequirement
from kernelscope.toolchain import nsys, versions
from kernelscope.toolchain.versions import Release

TRTEXEC_ADVICE = (
    "On an older Jetson, or wherever only trtexec works, run this once with --fp16 and once with --fp16 --int8, "
    "and give the two logs to `kernelscope compare` on any machine:"
)
TRTEXEC_COMMAND = (
    "/usr/src/tensorrt/bin/trtexec --onnx=model.onnx --fp16 --verbose --dumpProfile "
    "--separateProfileRun > fp16.log 2>&1"
)
_INSTALL = 'In the kernelscope checkout, run `pip install ".[gpu]"`, or name a Python that has it with --python.'
_MENDING = {
    "driver": "Install NVIDIA's driver, until `nvidia-smi` works. Start a container with `--gpus all`.",
    "gpu": "Use a machine with an NVIDIA GPU, and check --device and CUDA_VISIBLE_DEVICES. `analyze` needs no GPU.",
    "tensorrt": "Install the TensorRT that you deploy, for the CUDA that your driver has, as in `pip install "
    "tensorrt-cu12==10.7.0`. Or name a Python that has it with --python: on a Jetson, /usr/bin/python3.",
    "numpy": f"Install numpy. {_INSTALL}",
    "pycuda": f"Install pycuda, which needs the CUDA toolkit's nvcc on PATH to compile. {_INSTALL}",
    "nvtx": f"Install nvtx. {_INSTALL}",
}


class Check(Struct):
    name: str
    ok: bool
    detail: str
    fix: str = ""


@dataclass
class Machine:
    python: str
    gpu: Gpu
    tensorrt: Library
    nsys: Path

    @cached_property
    def worker(self) -> workers.Worker:
        """It builds, times and infers. Where the GPU has room, it stays between jobs: whoever uses it must close it."""
        return workers.Worker(self.python, stays=self.gpu["takes_two"])

    @property
    def release(self) -> Release:
        """On this machine's GPU."""
        release = versions.release_of(self.tensorrt["version"], rtx=self.tensorrt["rtx"]) or versions.NEWEST
        major, minor = self.gpu["compute_capability"]
        return release.on(Device(name=self.gpu["name"], compute_capability=(major, minor)))


def _check(name: str, part: dict[str, Any]) -> Check:
    if "error" in part:
        reason, _, cure = part["error"].strip().partition("\n")
        return Check(name, False, reason[:400], cure if name == "tensorrt" and cure else _MENDING[name])
    if name == "tensorrt" and not part["named_tensors"]:
        return Check(name, False, f"{part['version']} is older than 8.5", "Use trtexec, as `kernelscope doctor` shows.")
    detail = part.get("name") or part["version"] or "installed"
    return Check(name, True, f"{detail} (TensorRT-RTX)" if part.get("rtx") else detail)


def _missing(name: str, error: MissingRequirement, cure: str) -> Check:
    return Check(name, False, str(error).partition("\n")[0].rstrip("."), cure)


def examine(options: MachineOptions, *, thoroughly: bool = False) -> tuple[list[Check], Machine | None]:
    """The machine is None unless every check is met. `thoroughly` also creates a builder, which takes seconds."""
    interpreter, profiler, found = "", Path(), {}
    try:
        interpreter = workers.interpreter(options.python)
        probe = ProbeJob(task="probe", device=options.device, create_builder=thoroughly)
        found = workers.Worker(interpreter).call(probe)
        checks = [_check(name, part) for name, part in found.items()]
    except MissingRequirement as error:
        checks = [_missing("python", error, "Name a working Python, 3.8 or later, with --python.")]
    try:
        profiler = nsys.find(options.nsys)
        version = nsys.ask(profiler, "--version").strip().partition("\n")[0]
        works = "Nsight Systems" in version
        checks.append(Check("nsys", works, version[:200], "" if works else nsys.INSTALL_HINT))
    except MissingRequirement as error:
        checks.append(_missing("nsys", error, nsys.INSTALL_HINT))
    whole = all(check.ok for check in checks)
    return checks, Machine(interpreter, found["gpu"], found["tensorrt"], profiler) if whole else None


def require(options: MachineOptions, way_out: str = "") -> Machine:
    checks, machine = examine(options)
    if machine is None:
        lines = [f"  {check.name}: {check.detail}. {check.fix}" for check in checks if not check.ok]
        raise MissingRequirement("\n".join(["This machine lacks what measuring needs:", *lines, way_out]).strip())
    return machine
