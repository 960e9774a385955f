"""The files that `fix` reads and writes. No output lands on an input, or on another output."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from kernelscope.graph.ir import files
from kernelscope.quantize import scheme
from kernelscope.quantize.data import sources
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.files import is_same_file
from kernelscope.workflows.fixing.request import FixRequest

ENGINE, TIMING_CACHE = "fixed.engine", "fixed.timing.cache"
"""In the run folder."""


def inputs(asked: FixRequest) -> list[Path]:
    build, named = asked.build, map(sources.path_of, (asked.calibration, asked.eval, asked.metric))
    applied = scheme.file_of(asked.scheme)[0] if asked.scheme else None
    return [path for path in (build.model, build.input, *build.plugins, *named, applied) if path]


def scheme_to_write(asked: FixRequest) -> Path | None:
    """None where that is the very scheme that is applied."""
    target = scheme.path_beside(asked.output)
    return None if asked.scheme and is_same_file(scheme.file_of(asked.scheme)[0], target) else target


def _is_one(path: Path, other: Path) -> bool:
    return is_same_file(path, other) or path.resolve() == other.resolve()


def check(asked: FixRequest, weight_files: Sequence[Path]) -> None:
    if asked.output.is_dir() or asked.output.suffix.lower() != ".onnx":
        raise KernelscopeError(f"{asked.output} is to be the repaired model.\nGive -o a file name that ends in .onnx.")
    written = (asked.output, files.weights_path(asked.output), scheme_to_write(asked), *asked.reports)
    outputs = [path for path in (*written, asked.build.timing_cache, asked.build.output) if path]
    for target in outputs:
        if any(_is_one(path, target) for path in (*inputs(asked), *weight_files)):
            raise KernelscopeError(f"{target} is one of the inputs, which are never changed.\nChoose another name.")
    for one, other in combinations(outputs, 2):
        if _is_one(one, other):
            raise KernelscopeError(f"{other} would be written twice, as two of the outputs.\nChoose another name.")
