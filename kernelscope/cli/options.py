"""Options that several commands share."""

import re
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from kernelscope.support.errors import KernelscopeError


class Format(str, Enum):
    text = "text"
    json = "json"
    html = "html"
    markdown = "markdown"
    csv = "csv"
    parquet = "parquet"
    perfetto = "perfetto"
    onnx = "onnx"


class PlainFormat(str, Enum):
    text = "text"
    json = "json"


class ModelFormat(str, Enum):
    text = "text"
    json = "json"
    markdown = "markdown"
    html = "html"


class ByEdit(str, Enum):
    edit = "edit"


ModelReportFormat = Annotated[
    ModelFormat | None, typer.Option("--format", help="Default: text, or what the report's suffix says.")
]
EveryEdit = Annotated[ByEdit | None, typer.Option("--by", help="List every edit.")]
Rules = Annotated[
    list[Path] | None, typer.Option("--rules", metavar="FILE", help="A rule file of your own. Repeatable.")
]
Nsys = Annotated[Path | None, typer.Option(metavar="PATH", help="The nsys program, if it is not found by itself.")]
ReportFormat = Annotated[Format | None, typer.Option("--format", help="Default: text, or what the suffix of -o says.")]
TextOrJson = Annotated[PlainFormat, typer.Option("--format", help="What to print.")]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write a .html, .json, .md, .csv, .parquet, .perfetto.json or .onnx file.",
    ),
]
Model = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="The ONNX model that was built. It makes the edits exact, and -o FILE.onnx annotates it."
    ),
]
Baseline = Annotated[
    Path, typer.Argument(metavar="BASELINE", help="A file or folder with one engine, or a saved analyze JSON.")
]
Candidate = Annotated[
    Path, typer.Argument(metavar="CANDIDATE", help="Likewise. PATH#2 picks the second engine of several.")
]
RunFolder = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="RUN", help="A new folder for the run. Default: kernelscope-run[-N]."),
]
Keep = Annotated[
    bool,
    typer.Option("--keep", help="Also put engines and .nsys-rep files in the run folder. These are not fit to share."),
]
Gpu = Annotated[
    str | None, typer.Option(metavar="NAME", help="The GPU, for an input that does not name it: V100, Orin or 7.0.")
]
InferenceRange = Annotated[str | None, typer.Option(metavar="NAME", help="The NVTX range that marks one inference.")]


def nanoseconds(text: str | None, option: str) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) ?(ns|us|µs|ms|s|)", text.strip())
    if not found:
        raise KernelscopeError(f"{option} {text} is not a time.\nWrite seconds, or add a unit: 1.5, 200ms.")
    from decimal import Decimal

    scale = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6}.get(found[2], 10**9)
    return min(round(Decimal(found[1]) * scale), 1 << 61)


def latencies(text: str | None, number: int) -> list[float | None]:
    """In milliseconds."""
    if text is None:
        return [None] * number
    parts = [part.strip() for part in text.split(",")]
    times = [(nanoseconds(part + "ms" * part[-1:].isdigit(), "--latency") or 0) / 1e6 for part in parts]
    if len(times) != number or not all(times):
        example = "as in 1.2 or 850us" if number == 1 else "one for each run, as in 1.2,0.9"
        raise KernelscopeError(
            f"--latency {text} is not what is needed.\nGive milliseconds with a decimal point, {example}."
        )
    return [*times]
