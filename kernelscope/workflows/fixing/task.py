"""What a search starts from: the model, its data, the bound, and the first scheme."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import msgspec

from kernelscope.capture import model as models
from kernelscope.capture.machine import Machine
from kernelscope.capture.model import Model
from kernelscope.capture.request import Request, Shapes
from kernelscope.graph import loading
from kernelscope.graph.checks.objections import stop_if_beyond_repair
from kernelscope.graph.ir import describing, runtime
from kernelscope.graph.ir.runtime import CannotRun, Mode
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.graph.placement.choices import DROPPED, Choices, Key
from kernelscope.quantize import scheme as schemes
from kernelscope.quantize.data import opening, sources
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.data.images import ImageOptions
from kernelscope.quantize.evaluator import Evaluator
from kernelscope.quantize.metrics.metric import Cosine
from kernelscope.quantize.padding import Padding
from kernelscope.quantize.quantizer import Quantizer
from kernelscope.quantize.reference import Reference
from kernelscope.quantize.scheme import Scheme
from kernelscope.quantize.statistics import Calibration
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.files import is_same_file
from kernelscope.toolchain.versions import Release
from kernelscope.workflows import linting, on_gpu
from kernelscope.workflows.fixing import paths
from kernelscope.workflows.fixing.bounds import Bound
from kernelscope.workflows.fixing.clock import Clock
from kernelscope.workflows.fixing.request import FixRequest
from kernelscope.workflows.fixing.split import Split, split


@dataclass
class Task:
    """`evaluator` is None where ONNX Runtime cannot run the model, and `reference.failure` then says why."""

    asked: FixRequest
    model: Model
    request: Request
    shapes: Shapes
    normalized: Normalized
    fingerprint: str
    reference: Reference
    padding: Padding
    evaluator: Evaluator | None
    split: Split
    bound: Bound
    quantizer: Quantizer
    start: Scheme
    kept_float: Choices
    mode: Mode
    clock: Clock
    scratch: Path
    warnings: list[str]

    @property
    def release(self) -> Release:
        return self.normalized.release

    @property
    def has_data(self) -> bool:
        return not self.split.steering.is_noise

    @property
    def is_its_own_reference(self) -> bool:
        return _is_plain(self.normalized)

    @property
    def is_refused(self) -> bool:
        return any(refusal.objection.severity == "refused" for refusal in self.normalized.refusals)

    @cached_property
    def own_faults(self) -> set[str]:
        """What `lint` finds in the model as given, and once its refusals are mended."""
        found = linting.examine(self.normalized.given, self.release)[0].findings
        return {fault.id for fault in found if fault.severity != "note"}


def _is_plain(normalized: Normalized) -> bool:
    return not (normalized.refusals or describing.quantized_type(normalized.given))


def read_model(asked: FixRequest) -> Model:
    request = replace(asked.build, calibration=None)
    request.check_files()
    model = models.read(request.model)
    if model.is_engine:
        raise KernelscopeError(f"{request.model} is a built engine, which cannot be edited.\nGive the ONNX model.")
    return model


def _normalized(asked: FixRequest, start: Scheme, release: Release, shapes: Shapes) -> Normalized:
    normalized = Normalized(loading.load(asked.build.model, shapes), release, start.precision)
    stop_if_beyond_repair(asked.build.model, release, normalized.refusals)
    return normalized


def _kept_float(asked: FixRequest, normalized: Normalized) -> Choices:
    net, choices = normalized.net, dict[Key, str]()
    for pattern in asked.keep_float:
        matched = [op for op in net.ops if any(pattern == s or fnmatchcase(s, pattern) for s in (op.name, op.type))]
        if not matched:
            example = next(iter(net.multiplies or net.ops))
            raise KernelscopeError(
                f"{asked.build.model} has no node that matches --keep-float {pattern}.\n"
                f"Patterns match whole names or types, such as {example.name} or {example.type}; use * for any part."
            )
        for op in matched:
            if attention := normalized.patterns.attention_of.get(op):
                choices[Key("attention", attention.scores.name)] = "fp16"
            elif op in net.multiplies:
                choices[Key("precision", op.name)] = "float"
            else:
                choices[Key("edits", op.name)] = DROPPED
    return choices


def _datasets(asked: FixRequest, reference: Reference) -> tuple[Dataset | None, Dataset | None]:
    """For calibration and for evaluation. One file that is given as both is one set."""
    images, first, second = (
        ImageOptions(asked.image_size, asked.image_mean, asked.image_std),
        asked.calibration,
        asked.eval,
    )
    if first is None and second is None:
        second = asked.build.input
    one, other = sources.path_of(first), sources.path_of(second)
    if second is first or (
        one and other and is_same_file(one, other) and Path(str(first)).name == Path(str(second)).name
    ):
        second = None
    calibration, evaluation = (None if data is None else reference.open(data, images) for data in (first, second))
    return calibration, evaluation


def prepare(
    asked: FixRequest, model: Model, release: Release, machine: Machine | None, clock: Clock, scratch: Path
) -> Task:
    start, graph = (
        schemes.read(asked.scheme) if asked.scheme else (Scheme(precision="fp8" if asked.fp8 else "int8"), None)
    )
    normalized = _normalized(asked, start, release, asked.build.shapes)
    paths.check(asked, normalized.given.weight_files)
    fingerprint = schemes.fingerprint(normalized.net)
    if graph and graph != fingerprint:
        raise KernelscopeError(
            f"{asked.scheme} was made for another graph than that of {model.path}.\nLeave out --scheme to search anew."
        )
    mode = runtime.quickest(model.path, asked.build.device) if machine else runtime.QUICK
    reference = Reference(normalized.given if _is_plain(normalized) else normalized.reference, mode, scratch)

    calibration, evaluation = _datasets(asked, reference)
    given, request = [one for one in (calibration, evaluation) if one], asked.build
    if not (given or machine):
        request = replace(
            request,
            shapes={n: list(s) for n, s in opening.noise_for(reference.inputs, request.shapes).shapes[0].items()},
        )
    request, shapes, warnings = on_gpu.fitted(request, model, given, scratch)
    if any(-1 in spec.shape for spec in model.inputs):  # sizes decide what suits INT8
        normalized = _normalized(asked, start, release, shapes)
    kept = _kept_float(asked, normalized)
    normalized = normalized.shortened(spared={key.node for key in (*kept, *start.choices)})
    if machine:
        calibration, evaluation = (one and opening.at_most(one, shapes) for one in (calibration, evaluation))
    noise = opening.noise_for(reference.inputs, shapes)

    padding, evaluator = Padding(), None
    try:
        padding = reference.padding(calibration or evaluation or noise)
        evaluator = reference.evaluator(evaluation or calibration or noise, asked.metric, padding)
    except CannotRun as error:
        if given and not reference.failure:
            raise
        reference.failure = error
    metric = evaluator.metric if evaluator else Cosine()
    parts = split(
        calibration,
        evaluation or (None if calibration else noise),
        needs_labels=metric.needs_labels and not metric.needs_equal_shapes,
    )
    if not given:
        parts = Split(None, noise, (noise,))
    scales = parts.scales or (noise if machine else None)
    quantizer = Quantizer(normalized, Calibration(scales, padding, mode) if scales else None, scratch)

    start = msgspec.structs.replace(
        start.choosing(kept),
        precision=normalized.precision,
        recalibrate=start.recalibrate or (asked.recalibrate and not normalized.is_float),
        floats="fp16" if asked.fp16 and model.floats == "fp32" else start.floats,
    )
    needs_data = start.recalibrate or (normalized.is_float and not machine and normalized.plan(start.choices).steps)
    if needs_data and calibration is None:
        raise KernelscopeError(
            f"{model.path} {'is a float model, and' if normalized.is_float else 'is to be calibrated again, so'} the "
            "scales of its new pairs must come from data.\nGive samples of its input with --calib DATA.npy."
        )
    return Task(
        asked, model, request, shapes, normalized, fingerprint, reference, padding, evaluator, parts,
        Bound.of(asked, metric), quantizer, start, kept, mode, clock, scratch, warnings if machine else [],
    )  # fmt: skip
