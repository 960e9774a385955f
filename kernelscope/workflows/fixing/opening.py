"""From a request to the problem. What cannot be honoured is refused here, before any search."""

from dataclasses import replace
from pathlib import Path

from msgspec import structs

from kernelscope.capture import model as models
from kernelscope.capture import on_data, plan, resizing, workloads
from kernelscope.capture.machine import Machine
from kernelscope.capture.model import Model
from kernelscope.graph import loading, wording
from kernelscope.graph.checks import hardware
from kernelscope.graph.checks.objections import stop_if_beyond_repair
from kernelscope.graph.ir import runtime
from kernelscope.graph.ir.runtime import CannotRun
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.graph.placement.choices import Choices
from kernelscope.graph.placement.grids import Precision
from kernelscope.model.options import FEWEST_BUILDS
from kernelscope.model.requests import FixRequest, Request
from kernelscope.model.spellings import Shapes
from kernelscope.model.workload import Workload
from kernelscope.quantize import scheme_file
from kernelscope.quantize.bound import Bound
from kernelscope.quantize.data import opening, sources
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.evaluator import Evaluator
from kernelscope.quantize.metrics.metric import Cosine, Metric
from kernelscope.quantize.padding import Padding
from kernelscope.quantize.quantizer import Quantizer
from kernelscope.quantize.reference import Reference, refuse_useless_labels
from kernelscope.quantize.scheme import Scheme
from kernelscope.quantize.scheme_file import SchemeFile
from kernelscope.quantize.split import Split, split
from kernelscope.quantize.statistics import Calibration
from kernelscope.search.backends.measured import TRIAL_LEVEL
from kernelscope.search.candidates import Candidates
from kernelscope.search.problem import Limits, Problem
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.files import is_same_file
from kernelscope.toolchain import versions
from kernelscope.toolchain.versions import Release
from kernelscope.workflows.fixing import keeping, recipes

FURTHEST_SHAPE = 2
"""Times the data's size. Ranges grow with a sequence's length, so the data says nothing of much longer ones."""


def _normalized(asked: FixRequest, saved: SchemeFile | None, release: Release, shapes: Shapes) -> Normalized:
    precision: Precision = "fp8" if asked.fp8 or (saved and saved.scheme.precision == "fp8") else "int8"
    normalized = Normalized(loading.load(asked.model, shapes), release, precision)
    stop_if_beyond_repair(asked.model, release, normalized.refusals)
    if saved and (difference := scheme_file.difference(saved, normalized.net)):
        raise KernelscopeError(
            f"{asked.scheme} was made for another graph than that of {asked.model}: {difference}.\n"
            "Leave out --scheme to search anew."
        )
    return normalized


def _is_same_data(one: sources.Data, other: sources.Data) -> bool:
    first, second = sources.path_of(one), sources.path_of(other)
    is_same_source = first and second and is_same_file(first, second)
    return one is other or bool(is_same_source and Path(str(one)).name == Path(str(other)).name)


def _datasets(asked: FixRequest, reference: Reference) -> list[Dataset | None]:
    """For calibration, for evaluation and for timing. One file that is given as the first two is one set."""
    judged, timed = asked.eval, asked.input
    if asked.calib is None and judged is None:
        judged, timed = timed, None
    wanted = [asked.calib, None if _is_same_data(asked.calib, judged) else judged, timed]
    return [None if data is None else reference.open(data, asked, asked.metric) for data in wanted]


def _refuse_shapes_beyond(datasets: list[Dataset], engines: Request, shapes: Shapes) -> None:
    for name, largest in (shapes | engines.max_shapes).items() if datasets else ():
        seen = [one[name] for dataset in datasets for one in dataset.shapes if name in one]
        for axis, size in list(enumerate(largest))[1:]:
            most = max((shape[axis] for shape in seen if len(shape) > axis), default=size)
            if size > FURTHEST_SHAPE * most:
                raise KernelscopeError(
                    f"The shapes give {name} a size of {size} on axis {axis}, and no sample has more than {most}. "
                    "Scales and accuracy at that size are not known.\n"
                    "Add samples of that size, or ask for smaller shapes."
                )


def _for_an_engine(dataset: Dataset, several: Workload | None, shapes: Shapes) -> Dataset:
    return workloads.in_batches_that_fit(dataset, several) if several else opening.at_most(dataset, shapes)


def _evaluating(
    asked: FixRequest, reference: Reference, calibration: Dataset | None, evaluation: Dataset | None, noise: Dataset
) -> tuple[Padding, Evaluator | None]:
    """There is no evaluator where ONNX Runtime cannot run the model, or cannot run it on noise."""
    padding = Padding()
    try:
        padding = reference.padding(calibration or evaluation or noise)
        return padding, reference.evaluator(evaluation or calibration or noise, asked.metric, padding)
    except CannotRun as error:
        if (calibration or evaluation) and not reference.failure:
            raise
        reference.failure = error
        return padding, None


def _refuse_too_few(parts: Split, metric: Metric) -> None:
    if (judging := len(parts.reported)) < metric.fewest_samples:
        raise KernelscopeError(
            f"--metric {metric.name} needs {metric.fewest_samples} samples that judge, and there are {judging}.\n"
            f"Give at least {parts.to_give(metric.fewest_samples)}."
        )


def _start(asked: FixRequest, saved: SchemeFile | None, model: Model, normalized: Normalized, kept: Choices) -> Scheme:
    if asked.fp16 and model.floats == "bf16":
        raise KernelscopeError(f"{model.path} is in BF16, which --fp16 cannot convert.\nGive the FP32 model.")
    if (
        asked.fp16 or (saved and saved.scheme.floats and saved.scheme.has_pairs)
    ) and not normalized.release.features.half_scales:
        raise KernelscopeError(
            f"{normalized.release} takes no FP16 scales, so --fp16 cannot be used for it.\n"
            "Leave it out: that release gets FP16 from the builder's own flag."
        )
    start = saved.scheme if saved else Scheme(rewrites=normalized.paying_rewrites(with_pairs=True), headroom=True)
    return structs.replace(
        start.choosing(kept),
        precision=normalized.precision if start.has_pairs else "fp16",
        spared=tuple(sorted({*start.spared, *(key.node for key in kept)})),
        recalibrate=start.recalibrate or (asked.recalibrate and not normalized.is_float),
        floats="fp16" if asked.fp16 and model.floats == "fp32" else start.floats,
    )


def _limits(asked: FixRequest, machine: Machine | None) -> Limits:
    limits = Limits(time_s=asked.time_limit, searches=asked.scheme is None, profiles=asked.max_profiles)
    if machine is None:
        return limits
    level = asked.optimization_level
    can_hurry = machine.tensorrt["optimization_levels"] and (level is None or level > TRIAL_LEVEL)
    rebuilds = can_hurry and limits.searches and asked.max_builds > FEWEST_BUILDS + 2
    return replace(limits, builds=asked.max_builds, rebuilds=rebuilds)


def _refuse_missing_data(problem: Problem) -> None:
    start, normalized = problem.start, problem.normalized
    if problem.split.scales is not None:
        return
    is_to_be_quantized = normalized.is_float and not problem.limits.is_measured and problem.plan(start).steps
    if start.recalibrate or start.shrunk_squares or is_to_be_quantized:
        why = "is a float model, and" if normalized.is_float else "is to be calibrated again, so"
        raise KernelscopeError(
            f"{problem.model.path} {why} the scales of its new pairs must come from data.\n"
            "Give samples of its input with --calib DATA.npy."
        )


def _about_overflows(problem: Problem) -> list[str]:
    """No engine will show them. A model that has pairs was in that danger before, so its repair goes on."""
    if not problem.overflowing:
        return []
    said = (
        f"On the data, {wording.some(problem.overflowing)} of {problem.model.path} can go past FP16's limit of 65,504. "
        f"With its flag for FP16, {problem.release} may then build an engine that gives wrong values."
    )
    if not problem.normalized.is_float:
        return [f"{said} Check the engine with `evaluate --on gpu`."]
    typed = "Add --fp16, which keeps those nodes in FP32, or leave" if problem.release.features.half_scales else "Leave"
    raise KernelscopeError(f"{said}\n{typed} out --no-measure, so that the engines are checked on a GPU.")


def open_problem(
    asked: FixRequest, saved: SchemeFile | None, model: Model, machine: Machine | None, scratch: Path
) -> tuple[Problem, list[str]]:
    """With the warnings about its shapes."""
    release = machine.release if machine else versions.chosen(asked.tensorrt, gpu=asked.gpu)
    normalized = _normalized(asked, saved, release, models.without_values(model, asked.shapes))
    of_the_gpu = [] if machine else hardware.warnings_for(asked.model, normalized.precision, release)
    mode = runtime.quickest(model.path, asked.device) if machine else runtime.QUICK
    reference = Reference(normalized.given if normalized.is_plain else normalized.reference, mode, scratch)

    calibration, evaluation, timing = _datasets(asked, reference)
    given = [one for one in (calibration, evaluation) if one]
    engines, several = workloads.described(asked.engines, model, [timing] if timing else given, given)
    if not (given or machine):
        noise_shapes = opening.noise_for(reference.inputs, engines.shapes).shapes[0]
        engines = replace(engines, shapes={name: list(shape) for name, shape in noise_shapes.items()})
    engines, shapes, warnings = on_data.fitted(engines, model, [timing, *given] if timing else given, scratch)
    _refuse_shapes_beyond(given, engines, shapes)
    bounds = (models.without_values(model, bound) for bound in (engines.min_shapes, engines.max_shapes))
    workload = several or Workload.of_one(shapes, *bounds)
    if any(-1 in spec.shape for spec in model.inputs):  # sizes decide what suits INT8
        normalized = _normalized(asked, saved, release, shapes)
    if machine:
        calibration, evaluation = (one and _for_an_engine(one, several, shapes) for one in (calibration, evaluation))
    noise = opening.noise_for(reference.inputs, shapes)

    padding, evaluator = _evaluating(asked, reference, calibration, evaluation, noise)
    metric = evaluator.metric if evaluator else Cosine()
    steering_needs_labels = metric.needs_labels and not metric.needs_equal_shapes
    parts = split(calibration, evaluation, needs_labels=steering_needs_labels) if given else Split(None, noise, noise)
    if evaluator:
        _refuse_too_few(parts, metric)
        refuse_useless_labels(evaluator, parts.judging if parts.judging and evaluation else parts.deciding)

    if several and machine and given and asked.padding and reference.run and reference.runs_whole:
        workload = replace(several, filler=resizing.harmless_padding(reference.run, given[0], several))

    scales = parts.scales or (noise if machine else None)
    quantizer = Quantizer(normalized, Calibration(scales, padding, mode) if scales else None, scratch)
    kept = keeping.kept_float(asked, normalized)
    start = _start(asked, saved, model, normalized, kept)
    is_typed = release.always_strongly_typed or asked.strongly_typed
    if machine:
        is_typed = plan.recipe_for(engines, model, "fp16", machine.gpu, machine.tensorrt).strongly_typed
        start = structs.replace(start, floats="fp16") if is_typed and model.floats == "fp32" else start
    if not (saved or is_typed or start.floats):
        shrunk = structs.replace(start, shrunk_squares=True)
        start = shrunk if quantizer.changed(shrunk) else start
    if saved and asked.scheme and (scales or not normalized.is_float):
        start = recipes.with_edits(asked.scheme, saved, quantizer, start).choosing(kept)

    steps = [] if parts.scales else quantizer.plan(start).split()[0]
    is_for_timing = any(step.edit.scale_from == "data" for step in steps)
    has_changes = bool(steps or normalized.refusals or start.rewrites or start.shrunk_squares or start.floats)
    problem = Problem(
        model=model,
        normalized=normalized,
        engines=engines,
        workload=workload,
        is_strongly_typed=is_typed,
        split=parts,
        bound=Bound.of(asked, metric, has_data=not parts.reported.looks_like_noise),
        enforces_the_bound=not is_for_timing and bool(given or has_changes or asked.max_error is not None),
        is_for_timing=is_for_timing,
        limits=_limits(asked, machine),
        start=start,
        kept_float=kept,
        reference=reference,
        padding=padding,
        evaluator=evaluator,
        quantizer=quantizer,
        candidates=Candidates(normalized, quantizer, scratch, asked.output.name),
        mode=mode,
        scratch=scratch,
    )
    _refuse_missing_data(problem)
    return problem, warnings if machine else [*of_the_gpu, *_about_overflows(problem)]
