"""What the user asked `profile` to do, and the spelling of its options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelscope.capture.worker import data
from kernelscope.quantize import functions
from kernelscope.support.errors import KernelscopeError

Shapes = dict[str, list[int]]
_CACHE_HEADER = b"TRT-"
PINNABLE = ("fp32", "fp16", "bf16", "int8")
_TACTIC_SOURCES = ("CUBLAS", "CUBLAS_LT", "CUDNN", "EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS")


@dataclass(frozen=True)
class Request:
    model: Path
    precisions: Sequence[str] = ()
    baseline: bool = True
    fallback: str = "fp16"
    quantize: str | None = None
    calibration: Path | None = None
    input: Path | None = None
    image_size: tuple[int, int] | None = None
    image_mean: Sequence[float] | None = None
    image_std: Sequence[float] | None = None
    shapes: Shapes = field(default_factory=dict)
    min_shapes: Shapes = field(default_factory=dict)
    max_shapes: Shapes = field(default_factory=dict)
    batches: Sequence[int] = ()
    strict: bool = False
    strongly_typed: bool = False
    pins: dict[str, str] = field(default_factory=dict)
    cuda_graph: bool = False
    plugins: Sequence[Path] = ()
    workspace_mib: int | None = None
    tactic_sources: dict[str, bool] = field(default_factory=dict)
    timing_cache: Path | None = None
    optimization_level: int | None = None
    counters: bool = False
    lint: bool = True
    compared_batches: int = 1
    device: int = 0
    dla_core: int | None = None
    duration_s: float = 2.0
    inferences: int = 20
    rebuild: bool = False
    keep: bool = False
    python: Path | None = None
    nsys: Path | None = None
    output: Path | None = None

    @property
    def folders_and_functions(self) -> list[Path]:
        """The data that is no single file, which `samples.as_arrays` has to turn into one."""
        given = filter(None, (self.calibration, self.input))
        return [path for path in given if path.is_dir() or functions.parts_of(path)]

    @property
    def samples(self) -> str | None:
        """The calibration data, unless it is a calibration cache."""
        is_data = self.calibration and data.is_array_file(str(self.calibration))
        return str(self.calibration.absolute()) if self.calibration and is_data else None

    @property
    def data_files(self) -> list[str]:
        """The engines run on the first of these."""
        return [file for file in (self.input and str(self.input.absolute()), self.samples) if file]

    def check_files(self) -> None:
        for path in filter(None, (self.model, self.input, self.calibration, *self.plugins)):
            try:
                with path.open("rb") as file:
                    head = file.read(4)
            except OSError as error:
                raise KernelscopeError(f"{path} could not be read: {error.strerror}.\nCheck the path.") from None
            if not head:
                raise KernelscopeError(f"{path} is empty.\nExport or copy it again.")
            if path is self.calibration and head != _CACHE_HEADER and not self.samples:
                raise KernelscopeError(
                    f"{path} is neither .npy or .npz data nor a calibration cache.\nSave samples with numpy.save."
                )


def _entries(text: str | None) -> list[str]:
    return [entry.strip() for entry in (text or "").split(",") if entry.strip()]


def parse_shapes(text: str | None, option: str) -> Shapes:
    """trtexec's spelling: x:1x3x224x224,'mask:0':1x128."""
    shapes = {}
    for entry in _entries(text):
        found = re.fullmatch(r"'?(.+?)'?:([1-9]\d{0,8}(?:x[1-9]\d{0,8})*|scalar)", entry)
        if not found:
            raise KernelscopeError(f"{option} {entry} is not a name and a shape.\nWrite it as input:1x3x224x224.")
        shapes[found[1]] = [] if found[2] == "scalar" else [int(size) for size in found[2].split("x")]
    return shapes


def parse_batches(text: str | None) -> list[int]:
    if not all(re.fullmatch(r"[1-9]\d{0,6}", entry) for entry in _entries(text)):
        raise KernelscopeError(f"--batch {text} is not a list of batch sizes.\nWrite it as 1,4,32.")
    return sorted(set(map(int, _entries(text))))


def parse_pins(entries: Sequence[str]) -> dict[str, str]:
    pins = {}
    for entry in entries:
        pattern, _, precision = entry.rpartition("=")
        if not pattern or precision.lower() not in PINNABLE:
            raise KernelscopeError(
                f"--layer-precision {entry} is not PATTERN=PRECISION.\nChoose from {', '.join(PINNABLE)}."
            )
        pins[pattern] = precision.lower()
    return pins


def parse_tactic_sources(text: str | None) -> dict[str, bool]:
    """As in trtexec, +NAME and -NAME change the default. Bare names are the only sources to use."""
    entries = [entry.upper() for entry in _entries(text)]
    if unknown := [entry for entry in entries if entry.lstrip("+-") not in _TACTIC_SOURCES]:
        raise KernelscopeError(
            f"--tactic-sources does not know {unknown[0]}.\nChoose from {', '.join(_TACTIC_SOURCES)}."
        )
    changes = dict.fromkeys(_TACTIC_SOURCES, False) if any(entry[0] not in "+-" for entry in entries) else {}
    return changes | {entry.lstrip("+-"): entry[0] != "-" for entry in entries}
