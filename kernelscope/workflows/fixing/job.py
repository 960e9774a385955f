"""What both kinds of `fix` start from, and how a result reaches the user's file."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelscope.capture import model as models
from kernelscope.capture.model import Model
from kernelscope.capture.request import Request, Shapes
from kernelscope.capture.worker import data
from kernelscope.graph import loading
from kernelscope.graph.checks.objections import stop_if_beyond_repair
from kernelscope.graph.ir import files
from kernelscope.graph.ir.document import Document
from kernelscope.graph.passes import calibrating, floats
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.graph.placement.choices import Choices
from kernelscope.graph.placement.planning import Plan
from kernelscope.model.edits import Edit
from kernelscope.model.fix import Fix
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.files import atomic_path, is_same_file
from kernelscope.toolchain.versions import Release
from kernelscope.workflows import linting
from kernelscope.workflows.fixing.request import FixRequest

MOST_COMPARED_SAMPLES = 32
"""The error is an average over thousands of values for each sample, so more would only cost time."""


def read_model(asked: FixRequest) -> Model:
    request = asked.build
    request.check_files()
    if request.calibration and not request.samples:
        raise KernelscopeError(
            f"{request.calibration} is a calibration cache, which has no samples.\nGive .npy or .npz data."
        )
    if asked.output.is_dir() or asked.output.suffix.lower() != ".onnx":
        raise KernelscopeError(f"{asked.output} is to be the repaired model.\nGive -o a file name that ends in .onnx.")
    model = models.read(request.model)
    if model.is_engine:
        raise KernelscopeError(f"{request.model} is a built engine, which cannot be edited.\nGive the ONNX model.")
    return model


def compared_batches(model: Model, shapes: Shapes) -> int:
    batch = next((shapes[spec.name][0] for spec in model.inputs if shapes[spec.name]), 1)
    return max(1, MOST_COMPARED_SAMPLES // batch)


@dataclass
class Job:
    asked: FixRequest
    model: Model
    shapes: Shapes
    release: Release
    normalized: Normalized
    may_use_noise: bool

    @classmethod
    def start(cls, asked: FixRequest, model: Model, shapes: Shapes, release: Release, *, may_use_noise: bool) -> "Job":
        request, document = asked.build, loading.load(model.path, shapes)
        for target in (asked.output, files.weights_path(asked.output)):
            given = (model.path, request.calibration, request.input, *document.weight_files)
            if any(path and is_same_file(path, target) for path in given):
                raise KernelscopeError(f"{target} is one of the inputs, which are never changed.\nChoose another name.")
        normalized = Normalized(document, release)
        stop_if_beyond_repair(model.path, release, normalized.refusals)
        return cls(asked, model, shapes, release, normalized, may_use_noise)

    @cached_property
    def _ranges(self) -> dict[str, float]:
        feeds = data.batches(self.request.samples, models.specs(self.model, self.shapes))
        return calibrating.largest_magnitudes(self.normalized, feeds, timing_only=not self.request.samples)

    def plan(self, choices: Choices | None = None) -> Plan:
        """Calibrates only if a pair needs that."""
        plan = self.normalized.plan(choices)
        calibrates = plan.needs_ranges and (self.may_use_noise or self.request.samples)
        return self.normalized.plan(choices, self._ranges) if calibrates else plan

    def make(self, edits: Sequence[Edit], float_type: str | None = None) -> tuple[Document, dict[str, str]]:
        document, origins = self.normalized.make(edits)
        if float_type:
            with files.handling(document.path):
                floats.convert(document, float_type)
        return document, origins

    @property
    def request(self) -> Request:
        return self.asked.build

    @property
    def is_refused(self) -> bool:
        return any(refusal.objection.severity == "refused" for refusal in self.normalized.refusals)

    def blank_result(self) -> Fix:
        return Fix(
            model=self.model.path.name,
            tensorrt=str(self.release),
            max_error=self.asked.bound,
            real_data=bool(self.request.data_files),
        )

    def note_edits(self, result: Fix, choices: Choices) -> None:
        plan = self.plan(choices)
        ready, waiting = plan.split()
        repairs = dict.fromkeys(refusal.edit for refusal in self.normalized.refusals if refusal.edit)
        result.edits = [*repairs, *(step.edit for step in ready)]
        result.left_out, result.dropped = ([step.edit for step in steps] for steps in (waiting, plan.dropped))

    def deliver(self, source: Document | Path) -> None:
        """A file is copied as it is, with its weights, so that what was measured is what the user gets."""
        output = self.asked.output
        if isinstance(source, Document):
            files.save(source, output)
            return
        for file, target in ((files.weights_path(source), files.weights_path(output)), (source, output)):
            if file.is_file() and (file is source or source.name == output.name):
                with atomic_path(target) as partial_file:
                    shutil.copyfile(file, partial_file)

    def deliver_unchanged(self) -> None:
        self.deliver(self.normalized.given if self.normalized.given.weight_files else self.model.path)

    def note_delivery(self, result: Fix) -> None:
        result.output = self.asked.output.name
        checked, _ = linting.lint(self.asked.output, self.release)
        result.remaining = [fault for fault in checked.findings if fault.severity != "note"]
