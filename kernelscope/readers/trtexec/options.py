"""What trtexec's command line and its "Key: value" lines say about a run."""

import re
from collections.abc import Mapping

from kernelscope.model.results import Device, Setup
from kernelscope.readers.rows import capability
from kernelscope.readers.text.numbers import parse_alone
from kernelscope.toolchain import gpus
from kernelscope.toolchain.versions import release_of

KEYS = frozenset(
    {
        "Precision", "Load engine", "CUDA Graph", "Data transfers", "Streams", "Inference Streams", "Idle time",
        "DLACore", "Workspace", "Memory Pools", "Builder Optimization Level", "TensorRT version",
        "TensorRT-RTX version", "Selected Device", "Compute Capability", "SMs", "Compute Clock Rate",
        "Application Compute Clock Rate", "Memory Bus Width", "Memory Clock Rate", "Application Memory Clock Rate",
        "Calibration", "LayerPrecisions", "Input inference shape", "BuilderOptimizationLevel", "Profile",
        "Separate profiling", "Model", "Batch",
    }
)  # fmt: skip
DEFAULT_LEVEL = "3"


def _figure(text: str | None) -> float | None:
    return parse_alone(text.split()[0]) if text and text.strip() else None


def _switch(text: str | None) -> bool | None:
    return {"Enabled": True, "Disabled": False}.get(text or "")


def _version(banner: str) -> str | None:
    """ "v8201" is 8.2.1 and "v101601" is 10.16.1."""
    if found := re.search(r"\[TensorRT v(?:(\d)(\d)|(\d\d)(\d\d))(\d\d)\]", banner):
        return ".".join(str(int(part)) for part in found.groups() if part is not None)
    return None


def _device(options: Mapping[str, str]) -> Device:
    bus_bits = _figure(options.get("Memory Bus Width"))
    memory_ghz = _figure(options.get("Memory Clock Rate") or options.get("Application Memory Clock Rate"))
    clock_ghz = _figure(options.get("Compute Clock Rate") or options.get("Application Compute Clock Rate"))
    capable = capability(options.get("Compute Capability", ""))
    # A Jetson gives its GPU's clock in place of its memory's, or one a hundred times too low.
    is_memory_clock = memory_ghz and memory_ghz != clock_ghz and capable not in gpus.JETSONS
    return Device(
        name=options.get("Selected Device"),
        compute_capability=capable,
        sm_count=int(_figure(options.get("SMs")) or 0) or None,
        clock_ghz=clock_ghz,
        bandwidth_gb_s=bus_bits / 4 * memory_ghz if bus_bits and memory_ghz and is_memory_clock else None,
    )


def _flags(command: str) -> dict[str, str]:
    return dict(re.findall(r"--(\w+)(?:[= ](?!-)(\S+))?", command))


def _file_name(path: str | None) -> str | None:
    return re.split(r"[/\\]", path or "")[-1].strip("\"'") or None


def engine_files(command: str) -> tuple[str | None, str | None]:
    """The names of the engine that a run saves, and of the one that it loads."""
    return _file_name(_flags(command).get("saveEngine")), _file_name(_flags(command).get("loadEngine"))


def _shapes(options: Mapping[str, str], flags: Mapping[str, str]) -> dict[str, list[int]]:
    sizes = r"(\d{1,9}(?:x\d{1,9})*)"
    shapes = re.findall(rf"(?<!\S)(\S+)={sizes}", options.get("Input inference shape", ""))
    shapes = shapes or re.findall(rf"([^,]+):{sizes}", flags.get("shapes") or flags.get("optShapes", ""))
    return {name.strip("\"'\\"): [int(size) for size in shape.split("x")] for name, shape in shapes}


def profiles_while_timing(options: Mapping[str, str], command: str, setup: Setup) -> bool:
    flags, release = _flags(command), release_of(setup.tensorrt, rtx=setup.tensorrt_rtx)
    profiles = options.get("Profile") == "Enabled" or bool(flags.keys() & {"dumpProfile", "exportProfile"})
    apart = options.get("Separate profiling") == "Enabled" or "separateProfileRun" in flags
    return profiles and not apart and not (release and not release.before(11))


def setup_from(options: Mapping[str, str], command: str = "") -> Setup:
    flags = _flags(command)
    level = options.get("BuilderOptimizationLevel") or options.get("Builder Optimization Level")
    level = level or flags.get("builderOptimizationLevel")
    version = options.get("TensorRT version") or options.get("TensorRT-RTX version") or _version(command)
    precision = options.get("Precision", "")
    is_rtx = "TensorRT-RTX version" in options or "tensorrt_rtx" in command
    release = release_of(version, rtx=is_rtx)
    typed = "Strongly Typed" in precision or "stronglyTyped" in flags or (release and release.always_strongly_typed)
    precisions = None
    # For a loaded engine the Precision line only echoes the command line.
    loads = options.get("Load engine") or "loadEngine" in flags
    if not (typed or loads) and (precision or command):
        asked = precision.lower() or " ".join(["fp32", *flags]).replace("best", "fp16 int8")
        precisions = list(dict.fromkeys(re.findall(r"\b(?:fp32|fp16|bf16|int8|fp8|int4)\b", asked)))
    core = options.get("DLACore") or flags.get("useDLACore", "")
    workspace = options.get("Workspace") or re.sub(r"workspace:? ?|,.*", "", options.get("Memory Pools", ""))
    model, batch = _file_name(options.get("Model") or flags.get("onnx")), options.get("Batch") or flags.get("batch")
    return Setup(
        device=_device(options),
        tensorrt=version,
        tensorrt_rtx=is_rtx or None,
        strongly_typed=True if typed else False if precisions else None,
        precisions=precisions,
        timing_only=options.get("Calibration") == "Dynamic" or None,
        pinned_layers=[pin.rpartition(":")[0] for pin in options.get("LayerPrecisions", "").split(",") if pin] or None,
        shapes=_shapes(options, flags) or None,
        cuda_graph=_switch(options.get("CUDA Graph")) if "CUDA Graph" in options else "useCudaGraph" in flags or None,
        transfers=_switch(options.get("Data transfers")),
        streams=int(_figure(options.get("Streams") or options.get("Inference Streams")) or 0) or None,
        paced=not options.get("Idle time", "0").startswith("0") or None,
        uses_dla=core[:1].isdigit() or None,
        workspace=workspace or None,
        optimization_level=None if loads else DEFAULT_LEVEL if level == "-1" else level,
        model=model if model and model.lower().endswith(".onnx") else None,
        engine_file=_file_name(options.get("Load engine") or flags.get("loadEngine")),
        implicit_batch=int(_figure(batch) or 0) or None,
    )
