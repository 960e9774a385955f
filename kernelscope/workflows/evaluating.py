"""`kernelscope evaluate`: what quantizing cost a model in accuracy."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelscope.capture import engines, plan, processes
from kernelscope.capture import machine as machines
from kernelscope.capture import model as models
from kernelscope.capture.plan import Planned
from kernelscope.capture.request import Request
from kernelscope.capture.runner import EngineRunner
from kernelscope.graph import loading
from kernelscope.graph.ir import describing, files, runtime
from kernelscope.graph.ir.document import Document
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.model import commands, runfolder
from kernelscope.model.evaluation import Accuracy, Score
from kernelscope.model.variant import Variant
from kernelscope.quantize import evaluator, watching
from kernelscope.quantize.data import opening, sources
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.data.images import ImageOptions
from kernelscope.quantize.evaluator import Evaluator, Source
from kernelscope.quantize.metrics.choosing import Asked
from kernelscope.quantize.metrics.tally import Tally
from kernelscope.quantize.reference import Reference
from kernelscope.quantize.sensitivity import Sensitivity
from kernelscope.quantize.statistics import Calibration
from kernelscope.support.errors import KernelscopeError
from kernelscope.toolchain import versions
from kernelscope.workflows import on_gpu, scores

LAYER_SAMPLES = 16
"""Each place reruns the model, and the error of one sample is already an average over many values."""


@dataclass(frozen=True)
class EvaluateRequest:
    """`build` has the model, and the options of its engines."""

    build: Request
    data: sources.Data
    reference: Path | None = None
    metric: Asked = None
    max_drop: float | None = None
    by_layer: bool = False
    on_gpu: bool = False
    images: ImageOptions = field(default_factory=ImageOptions)

    @property
    def files(self) -> list[Path | None]:
        return [self.build.model, self.reference, sources.path_of(self.data), sources.path_of(self.metric)]


def _reference_of(asked: EvaluateRequest, model: Document) -> Document:
    if asked.reference is None:
        return Normalized(model, versions.NEWEST).reference if describing.quantized_type(model) else model
    reference = loading.load(asked.reference)
    for side in ("inputs", "outputs"):
        mine, theirs = (
            sorted(value.name or "" for value in (one.inputs if side == "inputs" else one.graph.outputs))
            for one in (model, reference)
        )
        if mine != theirs:
            raise KernelscopeError(
                f"{asked.reference} has the {side} {', '.join(theirs)}, and {model.path} has {', '.join(mine)}.\n"
                "Give --reference the float model that this one was made from."
            )
    return reference


@contextmanager
def _engines(asked: EvaluateRequest, dataset: Dataset, result: Accuracy, scratch: Path) -> Iterator[list[Source]]:
    """The outputs of the model's engine, and of the reference's FP16 engine."""
    request = asked.build
    machine = machines.require(request.python, request.nsys, request.device, "Without a GPU, leave out --on gpu.")
    model = models.read(request.model)
    request = replace(request, timing_cache=request.timing_cache or engines.shared_timing_cache(machine))
    request, shapes, _ = on_gpu.fitted(request, model, [dataset], scratch)
    outputs, result.gpu = on_gpu.EngineOutputs(EngineRunner(request, machine, scratch), scratch), machine.gpu["name"]

    def source(name: str, one: models.Model, precision: str) -> Source:
        recipe = plan.recipe_for(request, one, precision, machine.gpu, machine.tensorrt)
        built = engines.obtain(request, one, recipe, shapes, machine, name, scratch / name / runfolder.BUILD_LOG)
        planned = Planned(name, Variant(precision=precision), recipe, shapes)
        return lambda some: outputs.of(planned, built, some)

    with processes.interruptible(), machine.worker:
        plain = models.read(asked.reference) if asked.reference else model
        yield [source("model", model, model.quantized or "fp16"), source("fp16", plain, "fp16")]


def _by_layer(model: Document, dataset: Dataset, judge: Evaluator, result: Accuracy, scratch: Path) -> None:
    some, mended = dataset.shuffled().part(0, LAYER_SAMPLES), Normalized(model, versions.NEWEST).base
    sensitivity = Sensitivity(mended, some, judge, runtime.QUICK, scratch)
    result.layers, result.layer_samples = sensitivity.explained(Calibration(some, judge.padding)), len(some)
    if not result.layers:
        result.warnings.append(f"{result.model} has no Q/DQ pairs outside its subgraphs, so no place is listed.")


def _conclude(asked: EvaluateRequest, result: Accuracy, tally: Tally, plugins: list[str]) -> None:
    score, bound = result.metric, scores.ONE_POINT if asked.max_drop is None else asked.max_drop
    result.conclusive = scores.is_conclusive(score, bound)
    said = [scores.sentence(score), scores.unchecked(tally, plugins)]
    if asked.max_drop is not None:
        is_known = score.drop is not None and not (score.name == "cosine" and tally.unchecked)
        result.passed = is_known and (score.drop or 0) <= bound + 1e-12
        outcome = "is within" if result.passed else "is past" if is_known else "could not be checked against"
        said.insert(1, f"That {outcome} --max-drop.")
    said += [scores.too_few(score, bound)] if score.drop is not None and not result.conclusive else []
    result.verdict, result.warnings = " ".join(filter(None, said)), result.warnings + scores.doubts(score)
    data = sources.path_of(asked.data) and sources.name_of(asked.data)
    if data and (score.drop or 0) > bound:
        result.next_step = (
            commands.spell(
                "fix",
                asked.reference or asked.build.model,
                output="fixed.onnx",
                calib=data,
                recalibrate=not asked.reference,
                no_measure=True,
            )
            if asked.by_layer
            else commands.spell("evaluate", asked.build.model, data=data, reference=asked.reference, by="layer")
        )


def evaluate(asked: EvaluateRequest) -> Accuracy:
    model = loading.load(asked.build.model)
    with files.handling(model.path), ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelscope-")))
        reference = Reference(_reference_of(asked, model), runtime.AS_WRITTEN, scratch)
        if reference.failure and not asked.on_gpu:
            raise reference.failure
        dataset = reference.open(asked.data, asked.images)
        result = Accuracy(
            model=model.path.name,
            reference=asked.reference.name if asked.reference else None,
            on="gpu" if asked.on_gpu else "cpu",
            samples=len(dataset),
            metric=Score(name=""),
            max_drop=asked.max_drop,
        )
        if reference.document is model:
            result.warnings.append(f"{result.model} has no Q/DQ nodes. Give the model to compare with as --reference.")
        hidden, plugins = reference.padding(dataset), list[str]()
        if asked.on_gpu:
            rows = next(iter(asked.build.batches), None) or min(len(dataset), dataset.most_rows)
            if dataset.stacks and not (dataset.fixed_rows or asked.build.shapes):
                asked = replace(asked, build=replace(asked.build, batches=[rows]))
            dataset = opening.at_most(dataset, on_gpu.usual_shapes(dataset, asked.build))
            mine, theirs = stack.enter_context(_engines(asked, dataset, result, scratch))
            judge, outputs = reference.evaluator(dataset, asked.metric, hidden, theirs), mine(dataset)
        else:
            judge, run = reference.evaluator(dataset, asked.metric, hidden), watching.watch(model)
            outputs, plugins = evaluator.outputs_of(run, dataset, f"running {result.model}"), run.plugins
        if judge.metric.needs_labels and not dataset.has_labels:
            raise KernelscopeError(
                f"{dataset.name} has no labels, which {judge.metric.name} needs.\nSave them as an array named labels."
            )
        tally = judge.tally(dataset, outputs, with_interval=True)
        result.metric, result.error, result.unchecked = judge.metric.score(tally), tally.error, tally.unchecked
        if asked.by_layer:
            _by_layer(model, dataset, judge, result, scratch)
    _conclude(asked, result, tally, plugins)
    return result
