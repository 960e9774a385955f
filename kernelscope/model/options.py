"""The options of the commands that take a model. Each is a field here, and is spelled out nowhere else.

A request inherits the groups that it takes. The command line, its help, the Python API's keywords and the commands
that reports print are all made from these fields.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypeVar

from kernelscope.model import commands, spellings
from kernelscope.model.spellings import PATH, SHAPES, SHARE, TEXT, Shapes, Spelling, whole_number
from kernelscope.support.errors import KernelscopeError

Section = Literal["Engines", "Data", "Bound", "Target", "Shapes", "Search", "Builder"]
DATA_FORMS = "A .npy or .npz file, a folder of them, a folder of images, a dataset's YAML, or file.py:function."
FEWEST_BUILDS = 3
"""FP16, the model as given, and its repair."""
_Request = TypeVar("_Request")


@dataclass(frozen=True)
class Option:
    """Without a `spelling` it is a switch, which turns its default round."""

    section: Section
    help: str
    metavar: str = ""
    spelling: Spelling | None = None
    flags: Sequence[str] = ()
    """By default, the field's name with hyphens."""
    repeated: bool = False
    accumulates: bool = False
    """Whether it may be given several times, and its spelling reads all of them as one value."""
    takes_objects: bool = False
    """Whether a Python caller may give arrays or a function in place of a path."""

    def field(self, default: Any = None) -> Any:
        return field(default_factory=lambda: copy(default), metadata={"option": self})

    def flags_for(self, name: str) -> Sequence[str]:
        return self.flags or [f"--{name.replace('_', '-')}"]

    def _is_object(self, value: Any) -> bool:
        return self.takes_objects and not isinstance(value, str | os.PathLike)

    def read(self, name: str, value: Any) -> Any:
        """A Python value is checked by the same rules as text."""
        if self.spelling is None or self._is_object(value):
            return value
        text = os.fspath(value) if isinstance(value, str | os.PathLike) else self.spelling.write(value)
        try:
            return self.spelling.read(text)
        except ValueError as complaint:
            raise KernelscopeError(f"{self.flags_for(name)[0]} {text} {complaint}") from None

    def words(self, name: str, value: Any) -> list[str]:
        flag = self.flags_for(name)[0]
        if self.spelling is None:
            return [flag]
        return [flag, self.metavar if self._is_object(value) else self.spelling.write(value)]


def options_of(group: Any) -> Iterator[tuple[str, Option, Any]]:
    """The name, the description and the default of each."""
    for entry in fields(group):
        if "option" in entry.metadata:
            yield entry.name, entry.metadata["option"], entry.default_factory()  # type: ignore[operator]


def parse(kind: type[_Request], given: Mapping[str, Any], **others: Any) -> _Request:
    """A request from options as they were typed, or as a Python caller gave them. None stands for the default."""
    known = {name: option for name, option, _ in options_of(kind)}
    if unknown := given.keys() - known.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    values = {}
    for name, value in given.items():
        if value is not None and known[name].repeated:
            several = [value] if isinstance(value, str | os.PathLike) else value
            values[name] = tuple(known[name].read(name, one) for one in several)
        elif value is not None:
            values[name] = known[name].read(name, value)
    return kind(**values, **others)


def values_of(request: Any, *groups: type) -> dict[str, Any]:
    return {name: getattr(request, name) for group in groups for name, _, _ in options_of(group)}


def given_in(request: Any, *groups: type) -> Iterator[tuple[str, Option, Any]]:
    """The name, the description and the value of each option that differs from its default."""
    for name, option, default in (entry for group in groups for entry in options_of(group)):
        value = getattr(request, name)
        if value is not default and (default is None or value != default):  # an array cannot be compared with None
            yield name, option, value


def words_of(request: Any, *groups: type) -> list[str]:
    """Those options, as they are typed."""
    words = []
    for name, option, value in given_in(request, *groups):
        for one in value if option.repeated else [value]:
            words += option.words(name, one)
    return words


def data_option(help: str) -> Any:
    return Option("Data", help, commands.DATA, PATH, takes_objects=True).field()


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    calib: Any = data_option(f"Samples for the new scales. {DATA_FORMS}")
    input: Any = data_option("Samples to time the engines on. Default: those of --calib, or noise.")


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    image_size: tuple[int, int] | None = Option(
        "Data", "For a folder of images. Default: the model's.", "224x224", spellings.IMAGE_SIZE
    ).field()
    image_fit: str | None = Option(
        "Data",
        "crop, stretch, letterbox, or pad at the right and bottom. Default: as is usual for the model.",
        "FIT",
        spellings.one_of("crop", "stretch", "letterbox", "pad"),
    ).field()
    image_channels: str | None = Option(
        "Data", "The order of the colours in the input. Default: rgb.", "rgb|bgr", spellings.one_of("rgb", "bgr")
    ).field()
    image_mean: Sequence[float] | None = Option(
        "Data", "Taken from pixels that run from 0 to 1.", "R,G,B", spellings.COLOUR_VALUES
    ).field()
    image_std: Sequence[float] | None = Option(
        "Data", "What the pixels are then divided by.", "R,G,B", spellings.COLOUR_VALUES
    ).field()


@dataclass(frozen=True, kw_only=True)
class TaskOptions(ImageOptions):
    """How the samples are read, and the outputs scored."""

    labels: Path | None = Option(
        "Data", "A detector's labels: a COCO file, or a folder of YOLO's text files.", "FILE|FOLDER", PATH
    ).field()
    decoder: Any = Option(
        "Bound",
        "The layout of a detector's outputs, or file.py:function. Default: the one that fits.",
        "LAYOUT",
        spellings.NAME_OR_PATH,
        takes_objects=True,
    ).field()
    lower_is_better: bool = Option("Bound", "Your own metric is an error, such as the word error rate.").field(False)

    @property
    def labelled(self) -> Any:
        """The data that `labels` describes."""
        return None


@dataclass(frozen=True, kw_only=True)
class BoundOptions:
    metric: Any = Option(
        "Bound",
        "map, top1, agreement, cosine, neighbours or file.py:function. Default: the first that fits.",
        "METRIC",
        spellings.NAME_OR_PATH,
        takes_objects=True,
    ).field()
    max_drop: float | None = Option("Bound", "How far the metric may drop.", "1%", SHARE).field()
    max_error: float | None = Option(
        "Bound", "How far the outputs may be from the float model's.", "10%", SHARE
    ).field()


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    tensorrt: str | None = Option(
        "Target", "Such as 8.6, 10.3, 11 or rtx. Default: the installed one, else the newest.", "VERSION", TEXT
    ).field()
    gpu: str | None = Option(
        "Target", "The GPU that will run the engine, such as Orin, T4 or 8.7.", commands.GPU, TEXT
    ).field()


@dataclass(frozen=True, kw_only=True)
class InputShapeOptions:
    shapes: Shapes = Option(
        "Shapes",
        "Shapes of dynamic inputs. Repeat it for each shape that is served, with its share as in x:8x128@0.7.",
        "x:1x3x224x224",
        spellings.WORKLOAD,
        ("--shapes", "--optShapes"),
        accumulates=True,
    ).field({})
    min_shapes: Shapes = Option(
        "Shapes", "The smallest that the engine must take.", "SHAPES", SHAPES, ("--min-shapes", "--minShapes")
    ).field({})
    max_shapes: Shapes = Option("Shapes", "The largest.", "SHAPES", SHAPES, ("--max-shapes", "--maxShapes")).field({})


@dataclass(frozen=True, kw_only=True)
class ShapeOptions(InputShapeOptions):
    batch: Sequence[int] = Option(
        "Shapes", "The size of a dynamic batch. `profile` takes several, as in 1,4,32.", "N", spellings.BATCHES
    ).field([])


@dataclass(frozen=True, kw_only=True)
class MachineOptions:
    tactic_sources: dict[str, bool] = Option(
        "Builder", "As in trtexec; bare names are the only sources used.", "-CUDNN,+CUBLAS", spellings.TACTIC_SOURCES
    ).field({})
    device: int = Option("Builder", "The number of the GPU.", "N", whole_number(0)).field(0)
    python: Path | None = Option(
        "Builder",
        "The Python (3.8 or later) that has TensorRT. Default: $KERNELSCOPE_PYTHON, or this one.",
        "PATH",
        PATH,
    ).field()
    nsys: Path | None = Option("Builder", "The nsys program, if it is not found by itself.", "PATH", PATH).field()


@dataclass(frozen=True, kw_only=True)
class BuilderOptions(MachineOptions):
    strongly_typed: bool = Option("Target", "On TensorRT 10, take the types from the model, as 11 does.").field(False)
    plugins: Sequence[Path] = Option(
        "Builder", "A plugin library to load. Repeatable.", "LIBRARY", PATH, ("--plugin",), repeated=True
    ).field(())
    workspace: int | None = Option("Builder", "The builder's workspace.", "MIB", whole_number(0)).field()
    timing_cache: Path | None = Option("Builder", "A timing cache to use and update.", "FILE", PATH).field()
    optimization_level: int | None = Option(
        "Builder", "The builder's effort. TensorRT's default is 3.", "0-5", whole_number(0, 5)
    ).field()
    dla_core: int | None = Option("Builder", "Run on this DLA core, with GPU fallback.", "N", whole_number(0)).field()
    tf32: bool = Option("Builder", "Keep FP32 layers from multiplying in TF32.", flags=("--no-tf32", "--noTF32")).field(
        True
    )
    rebuild: bool = Option("Builder", "Build even if the engine is in the cache.").field(False)


@dataclass(frozen=True, kw_only=True)
class TimingOptions:
    cuda_graph: bool = Option("Builder", "Time each engine as a CUDA graph. `profile` times it both ways.").field(False)
    duration: float = Option("Builder", "How long to time each engine.", "SECONDS", spellings.SECONDS).field(2.0)


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """Which engines `profile` builds, and what it records of them."""

    baseline: bool = Option("Engines", "Do not add the FP16 engine.", flags=("--no-baseline",)).field(True)
    fallback: str = Option(
        "Engines", "The type of layers that are not quantized.", "fp16|fp32", spellings.one_of("fp16", "fp32")
    ).field("fp16")
    quantize: str | None = Option(
        "Engines", "Default: calibrate where TensorRT can.", "qdq|calibrate", spellings.one_of("qdq", "calibrate")
    ).field()
    strict: bool = Option("Engines", "Also build with INT8 forced, to measure what that costs.").field(False)
    layer_precision: Sequence[tuple[str, str]] = Option(
        "Engines", "Also build with these ONNX nodes pinned. Repeatable.", "PATTERN=fp16", spellings.PIN, repeated=True
    ).field(())
    inferences: int = Option("Engines", "How many inferences to trace.", "N", whole_number(1)).field(20)
    counters: bool = Option("Engines", "Also ask Nsight Compute what each kernel multiplied.").field(False)
    lint: bool = Option("Engines", "Build even a model that `lint` expects to be refused.", flags=("--no-lint",)).field(
        True
    )
    allow_host_code: bool = Option(
        "Engines", "Load an engine that holds host code, as a version-compatible one does. That code is run."
    ).field(False)
    keep: bool = Option(
        "Engines", "Also put engines and .nsys-rep files in the run folder. These are not fit to share."
    ).field(False)


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """What `fix` may change, and how long it may search."""

    eval: Any = data_option("Samples to judge the result on. Default: a part of --calib.")
    fp16: bool = Option("Target", "Also make the model's floats FP16, for a strongly typed build.").field(False)
    fp8: bool = Option("Target", "Quantize to FP8 instead of INT8.").field(False)
    measure: bool = Option(
        "Search", "Apply the edits without timing them. Needs no GPU.", flags=("--no-measure",)
    ).field(True)
    time_limit: float | None = Option(
        "Search", "Deliver the best model that was found in this time.", "10m", spellings.SECONDS
    ).field()
    max_builds: int = Option("Search", "How many engines may be built.", "N", whole_number(FEWEST_BUILDS)).field(12)
    max_profiles: int = Option(
        "Shapes", "How many optimization profiles the engine may have.", "N", whole_number(1, 16)
    ).field(4)
    padding: bool = Option(
        "Shapes", "Choose no profile that the caller would have to pad for.", flags=("--no-padding",)
    ).field(True)
    keep_float: Sequence[str] = Option(
        "Search", "Nodes, operator types or modules to leave in float. Repeatable.", "GLOB", TEXT, repeated=True
    ).field(())
    scheme: Path | None = Option("Search", "Apply a saved scheme, with no search.", "FILE", PATH).field()
    recalibrate: bool = Option("Search", "Replace the model's own scales by ones from --calib.").field(False)
