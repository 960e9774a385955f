"""The Python API: results with DataFrames, for programs and notebooks."""

import html
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import msgspec
import pandas as pd

from kernelscope.graph import loading
from kernelscope.model import options
from kernelscope.model.edits import Edit
from kernelscope.model.evaluation import Accuracy, LayerCost
from kernelscope.model.events import OPEN_END, Scope
from kernelscope.model.fix import Fix, Trial
from kernelscope.model.lint import Fault, Lint
from kernelscope.model.requests import EvaluateRequest, FixRequest, LintRequest
from kernelscope.model.results import Analysis, Comparison
from kernelscope.model.structure import Structure
from kernelscope.report import documents, model_outputs, model_phrases, outputs, tables
from kernelscope.report.formats import Request
from kernelscope.support.errors import KernelscopeError
from kernelscope.workflows import analyzing, linting

Document = TypeVar("Document", Analysis, Comparison)
OfAModel = TypeVar("OfAModel", Lint, Fix, Accuracy)
PathLike = str | os.PathLike[str]


def _framed(page: str) -> str:
    """In a frame of its own, the report's styles and the notebook's leave each other alone."""
    style = "width:100%;height:40rem;border:0"
    return f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(page)}" style="{style}"></iframe>'


def _rows_as_frame(rows: Sequence[msgspec.Struct], kind: type[msgspec.Struct]) -> pd.DataFrame:
    return pd.DataFrame(msgspec.to_builtins(rows), columns=list(kind.__struct_fields__))


class _Result(Generic[Document]):
    def __init__(self, document: Document, inputs: list[Path]) -> None:
        self._document: Document = document
        self._inputs = inputs

    def _frame(self, by: str) -> pd.DataFrame:
        table = tables.table(self._document, by)
        return pd.DataFrame(table.rows, columns=list(table.columns))

    @property
    def verdict(self) -> str:
        """The answer in a sentence."""
        return self._document.verdict.text

    @property
    def warnings(self) -> list[str]:
        return list(self._document.warnings)

    @property
    def classes(self) -> pd.DataFrame:
        """Time in each precision, and in reformats."""
        return self._frame("class")

    @property
    def findings(self) -> pd.DataFrame:
        """Causes with their cost, evidence and fix, the most important first."""
        return self._frame("finding")

    @property
    def edits(self) -> pd.DataFrame:
        """Every change to the ONNX model that a finding asks for."""
        return self._frame("edit")

    def to_dict(self) -> dict[str, Any]:
        """The document that `--format json` prints."""
        document: dict[str, Any] = json.loads(documents.as_json(self._document))
        return document

    def save(self, path: PathLike) -> None:
        """Write a report. The suffix picks the format, as with `-o`."""
        outputs.write(self._document, Request(output=Path(path)), self._inputs)

    def __repr__(self) -> str:
        return outputs.as_text(self._document, Request()).rstrip()

    def _repr_html_(self) -> str:
        return _framed(outputs.as_text(self._document, Request(format="html")))


class AnalysisResult(_Result[Analysis]):
    """What `analyze` returns. With several engines, each table has an `engine` column."""

    @property
    def headline(self) -> str:
        return self._document.headline

    @property
    def latency_ms(self) -> float | None:
        """The median GPU time of one inference, where the input gives it."""
        return self._document.totals.latency_ms

    @property
    def layers(self) -> pd.DataFrame:
        return self._frame("layer")

    @property
    def kernels(self) -> pd.DataFrame:
        return self._frame("kernel")

    @property
    def reformats(self) -> pd.DataFrame:
        return self._frame("reformat")

    @property
    def engines(self) -> "list[AnalysisResult]":
        """One result for each engine or run, where the input holds several."""
        return [AnalysisResult(engine, self._inputs) for engine in self._document.engines]


class ComparisonResult(_Result[Comparison]):
    """What `compare` returns."""

    @property
    def delta_ms(self) -> float | None:
        """Candidate minus baseline, per inference."""
        return self._document.delta_ms

    @property
    def causes(self) -> pd.DataFrame:
        """The ledger. Its `delta_ms` column adds up to `delta_ms`."""
        return self._frame("cause")

    @property
    def blocks(self) -> pd.DataFrame:
        return self._frame("block")

    @property
    def baseline(self) -> AnalysisResult:
        return AnalysisResult(self._document.baseline, self._inputs)

    @property
    def candidate(self) -> AnalysisResult:
        return AnalysisResult(self._document.candidate, self._inputs)


class _ModelResult(Generic[OfAModel]):
    def __init__(self, document: OfAModel, structure: Structure, inputs: Sequence[Path | None]) -> None:
        self._document: OfAModel = document
        self._structure, self._inputs = structure, inputs

    @property
    def verdict(self) -> str:
        """The answer in a sentence."""
        return self._document.verdict

    def to_dict(self) -> dict[str, Any]:
        """The document that `--format json` prints."""
        document: dict[str, Any] = json.loads(documents.as_json(self._document))
        return document

    def save(self, path: PathLike) -> None:
        """Write a report. The suffix picks the format: .html, .json, .md or .txt."""
        model_outputs.check(request := Request(output=Path(path)), self._inputs)
        model_outputs.write(self._document, self._structure, request)

    def __repr__(self) -> str:
        return model_outputs.as_text(self._document, self._structure, Request()).rstrip()

    def _repr_html_(self) -> str:
        return _framed(model_outputs.as_text(self._document, self._structure, Request(format="html")))


class LintResult(_ModelResult[Lint]):
    """What `lint` returns."""

    @property
    def edits(self) -> pd.DataFrame:
        return _rows_as_frame(model_phrases.edits_of(self._document), Edit)

    @property
    def passed(self) -> bool:
        """False if TensorRT is expected to refuse the model, or to run it slowly."""
        return self._document.passed

    @property
    def findings(self) -> pd.DataFrame:
        return _rows_as_frame(self._document.findings, Fault)

    @property
    def float_writers(self) -> list[str]:
        """The Conv and Gemm nodes that are expected to read INT8 and write floats."""
        return list(self._document.float_writers)


class FixResult(_ModelResult[Fix]):
    """What `fix` returns. `to_dict` has the times, the errors and the metric."""

    @property
    def edits(self) -> pd.DataFrame:
        return _rows_as_frame(self._document.edits, Edit)

    @property
    def written(self) -> bool:
        return self._document.output is not None

    @property
    def warnings(self) -> list[str]:
        return list(self._document.warnings)

    @property
    def trials(self) -> pd.DataFrame:
        return _rows_as_frame(self._document.trials, Trial)


class EvaluateResult(_ModelResult[Accuracy]):
    """What `evaluate` returns."""

    @property
    def metric(self) -> dict[str, Any]:
        """Its name, reference, value, drop and interval."""
        return dict(msgspec.to_builtins(self._document.metric))

    @property
    def passed(self) -> bool | None:
        """Whether the drop is within `max_drop`. None without one."""
        return self._document.passed

    @property
    def warnings(self) -> list[str]:
        return list(self._document.warnings)

    @property
    def layers(self) -> pd.DataFrame:
        return _rows_as_frame(self._document.layers, LayerCost)


def _is_pytorch(model: Any) -> bool:
    """Whoever has a module has imported torch, so this need not."""
    kinds = (("torch.nn", "Module"), ("torch.export", "ExportedProgram"))
    return any(isinstance(model, getattr(sys.modules.get(package), kind, ())) for package, kind in kinds)


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="kernelscope-") as folder:
        yield Path(folder)


def _file(model: Any, spare: Path, export: PathLike | None = None) -> Path:
    """Where the model is, or where a module will be exported to. Weights are read from a file as they are needed."""
    if _is_pytorch(model):
        loading.require(target := _path(export) or spare)
        return target
    if export is not None:
        raise KernelscopeError("export= is for a PyTorch module, and none was given.\nLeave it out.")
    if hasattr(model, "SerializeToString"):
        spare.write_bytes(model.SerializeToString())
        return spare
    if not isinstance(model, str | os.PathLike):
        raise KernelscopeError(
            f"The {spare.stem} is a {type(model).__name__}.\n"
            "Give the path of an ONNX file, a ModelProto, a torch.nn.Module or an ExportedProgram."
        )
    return Path(model).expanduser()


def _as_path(given: PathLike) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise KernelscopeError(f"A {type(given).__name__} was given in place of a file's name.\nGive a str or a Path.")
    return Path(given).expanduser()


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else _as_path(given)


def _paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [_as_path(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]


def _nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(min(max(0.0, seconds) * 1e9, OPEN_END // 2))


def analyze(
    path: PathLike,
    *more: PathLike,
    rules: PathLike | Iterable[PathLike] = (),
    model: PathLike | None = None,
    from_s: float | None = None,
    to_s: float | None = None,
    nvtx_range: str | None = None,
    device: int | None = None,
    process: int | None = None,
    inference_range: str | None = None,
    latency_ms: float | None = None,
    gpu: str | None = None,
    nsys: PathLike | None = None,
) -> AnalysisResult:
    """Analyze files or folders, as `kernelscope analyze` does. Raises `KernelscopeError` on bad input."""
    if from_s is not None and to_s is not None and not from_s < to_s:
        raise KernelscopeError(f"from_s={from_s} is not before to_s={to_s}.\nSwap them.")
    if latency_ms is not None and not 0 < latency_ms < math.inf:
        raise KernelscopeError(f"latency_ms={latency_ms} is not a time.\nGive the milliseconds of one inference.")
    paths = _paths([path, *more])
    scope = Scope(_nanoseconds(from_s), _nanoseconds(to_s), device, process, nvtx_range, inference_range)
    asked = analyzing.Options(_paths(rules), scope, _path(nsys), _path(model), latency_ms=latency_ms, gpu=gpu)
    return AnalysisResult(analyzing.analyze(paths, asked), paths)


def compare(
    baseline: PathLike | AnalysisResult,
    candidate: PathLike | AnalysisResult,
    *,
    rules: PathLike | Iterable[PathLike] = (),
    model: PathLike | None = None,
    gpu: str | None = None,
) -> ComparisonResult:
    """Split the difference between two runs into causes. To narrow a side, give its result from `analyze`."""
    files = _paths(rules)
    first, second = (
        run if isinstance(run, AnalysisResult) else analyze(run, rules=files, model=model, gpu=gpu)
        for run in (baseline, candidate)
    )
    return ComparisonResult(analyzing.compare(first._document, second._document), first._inputs + second._inputs)


def lint(
    model: Any,
    data: Any = None,
    *,
    calib: Any = None,
    export: PathLike | None = None,
    rules: Sequence[PathLike] = (),
    parser: bool = True,
    **given: Any,
) -> LintResult:
    """Find what TensorRT will refuse or run slowly, as `kernelscope lint` does, with its options as keywords.

    A PyTorch module needs `data`, or `calib` as in `fix`, to be exported with. `export` keeps that file.
    """
    data = calib if data is None else data
    with _scratch() as scratch:
        source = _file(model, scratch / "model.onnx", export)
        request = options.parse(LintRequest, given, model=source, rules=_paths(rules), ask_parser=parser)
        if _is_pytorch(model):
            from kernelscope.workflows import modules

            request = modules.for_lint(model, data, request, scratch)
        elif data is not None:
            raise KernelscopeError("`lint` needs data only to export a PyTorch module.\nLeave it out, or give shapes=.")
        result, structure = linting.answer(request)
        if _is_pytorch(model) and export is None:  # they would name a file that is gone
            result.next_step = result.measuring_command = None
        return LintResult(result, structure, [source])


def fix(
    model: Any, output: PathLike, *, export: PathLike | None = None, run: PathLike | None = None, **given: Any
) -> FixResult:
    """Repair or quantize a model, as `kernelscope fix` does, with its options as keywords.

    The model is a path, a ModelProto, a torch.nn.Module or an ExportedProgram. The last two are exported to `export`,
    by default OUTPUT.float.onnx. `calib` and `eval` are data, as in `evaluate`. The bounds are fractions, and
    `time_limit` is in seconds.
    """
    began, target = time.monotonic(), _as_path(output)
    if _is_pytorch(model) and export is None:
        export = target.parent / f"{target.stem}.float.onnx"
    with _scratch() as scratch:
        source = _file(model, scratch / "model.onnx", export)
        request = options.parse(FixRequest, given, model=source, output=target, run_folder=run and _as_path(run))
        loading.require(source)
        from kernelscope.workflows.fixing import paths, running

        if _is_pytorch(model):
            from kernelscope.workflows import modules

            request = modules.for_fix(model, request, scratch)
        return FixResult(*running.fix(request, began), [*paths.inputs(request), request.output])


def evaluate(
    model: Any,
    data: Any,
    *,
    reference: Any = None,
    by: Literal["layer"] | None = None,
    on: Literal["cpu", "gpu"] = "cpu",
    **given: Any,
) -> EvaluateResult:
    """Say what quantizing cost a model, as `kernelscope evaluate` does, with its options as keywords.

    The model and the reference are as in `fix`. `data` is a path, an array or a tensor, several by name or in order,
    an iterable of those such as a DataLoader, or one of ONNX Runtime's data readers.
    """
    if by not in (None, "layer") or on not in ("cpu", "gpu"):
        raise KernelscopeError(f'by={by!r} or on={on!r} is not known.\nChoose by="layer", and on="cpu" or "gpu".')
    with _scratch() as scratch:
        source = _file(model, scratch / "model.onnx")
        plain = None if reference is None else _file(reference, scratch / "reference.onnx")
        request = options.parse(
            EvaluateRequest, given, model=source, data=data, reference=plain, by_layer=bool(by), on_gpu=on == "gpu"
        )
        loading.require(source)
        from kernelscope.workflows import evaluating

        mine, theirs = (one if _is_pytorch(one) else None for one in (model, reference))
        if has_a_module := mine is not None or theirs is not None:
            from kernelscope.workflows import modules

            request = modules.for_evaluate(mine, theirs, request, scratch)
        result = evaluating.evaluate(request)
        if has_a_module:  # it would name a file that is gone
            result.next_step = None
        return EvaluateResult(result, Structure(), evaluating.inputs(request))
