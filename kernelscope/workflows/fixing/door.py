"""The one way out. Whatever made a model, its file is verified here before it gets the user's name."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kernelscope.graph import loading
from kernelscope.graph.ir import files
from kernelscope.graph.ir.document import Document
from kernelscope.graph.ir.runtime import CannotRun, Feed
from kernelscope.graph.passes import editing, verifying
from kernelscope.model.lint import Fault
from kernelscope.quantize import places, watching
from kernelscope.quantize.data.chunks import Chunk, InMemory
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.evaluator import Run
from kernelscope.quantize.metrics.metric import Cosine
from kernelscope.support import progress
from kernelscope.support.errors import InternalError, KernelscopeError
from kernelscope.support.files import copy_atomically
from kernelscope.workflows import linting
from kernelscope.workflows.fixing.task import Task

SLACK = 0.05
"""Two models that differ only in their rounding are within twice the error of one, and this."""


@dataclass
class Verified:
    remaining: list[Fault]
    given_error: float | None
    warnings: list[str]


def _resized(feed: Feed, task: Task) -> Iterator[Feed]:
    """With every dynamic axis shorter, or else longer. A model may refuse some sizes, so the batch alone comes last."""
    axes = {
        entry.name: [at for at, size in enumerate(entry.shape or ()) if size < 0] for entry in task.reference.inputs
    }
    for last in (None, 1) if any(axes.values()) else ():
        for longer in (False, True):
            other = dict(feed)
            for name in feed:
                for axis in (axis for axis in axes[name] if last is None or axis < last):
                    size = feed[name].shape[axis]
                    wanted = (
                        2 * size if longer or size == 1 else size - 32 if size % 32 == 0 < size - 32 else -(-size // 2)
                    )
                    other[name] = other[name].take(np.arange(wanted) % size, axis)
            if any(other[name].shape != feed[name].shape for name in feed):
                yield other


class Door:
    def __init__(self, task: Task, file: Path) -> None:
        self._task, self._file = task, file
        self._written = loading.load(file, task.shapes)
        self._feed = next(task.split.steering.batches()).feed
        self._steady = watching.of_steady_shape(task.reference.document)

    def _refuse(self, flaw: str) -> KernelscopeError:
        return InternalError(f"Nothing was written. The model made from {self._task.model.path} is wrong: {flaw}.")

    def _error(self, mine: Run, theirs: Run, feed: Feed) -> float:
        task = self._task
        assert task.evaluator is not None
        chunk = Chunk("a batch", {name: InMemory(values) for name, values in feed.items()})
        batch, expected = Dataset.of(chunk.name, [chunk], task.reference.inputs, "whole"), theirs(feed)
        try:
            found = mine(feed)
        except CannotRun as error:
            raise self._refuse(f"it does not run where the model does ({error.reason})") from None
        for name in self._steady & found.keys() & expected.keys():
            if found[name].shape != expected[name].shape:
                raise self._refuse(f"its output {name} has another shape than the model's")
        return replace(task.evaluator, metric=Cosine()).tally(batch, [found], against=[expected]).error or 0.0

    def _agrees_on_quiet_noise(self, run: Run, clipping: Run, allowed: float) -> bool:
        """Noise need not fit the model's scales. A lost Relu shows at any loudness."""
        quiet = {name: values / 4 if values.dtype.kind == "f" else values for name, values in self._feed.items()}
        if self._task.has_data or self._error(run, clipping, quiet) > allowed:
            return False
        self._task.warnings.append(
            "On loud noise, the model's pairs clip what the repair lets through. Give real samples with --calib, to "
            "check that they stood for no clamp."
        )
        return True

    def _against_the_given(self, run: Run, plain: Run) -> float | None:
        """Our reading of a quantized model could be wrong, so that reading is not the only witness."""
        task, given = self._task, self._task.normalized.given
        error = self._error(run, plain, self._feed)
        if task.is_its_own_reference:
            return error
        try:
            apart = self._error(run, watching.watch(given), self._feed)
            if apart > (
                allowed := max(2 * error + SLACK, task.asked.max_error or 0)
            ):  # the model's own rounding may be to blame
                with files.handling(given.path):
                    unrounded = places.unrounded(given)
                clipping = watching.watch(unrounded)
                gap = self._error(run, clipping, self._feed)
                if gap > allowed and not self._agrees_on_quiet_noise(run, clipping, allowed):
                    raise KernelscopeError(
                        f"Nothing was written. The repair of {given.path} is {gap:.0%} from the model as it was given, "
                        "because some of its pairs clip what the repair lets through. Either they stand for a clamp "
                        "that kernelscope does not recognise, or their scales do not fit this data.\n"
                        "Give the float model, or the data that it was calibrated on."
                    )
        except CannotRun:  # what TensorRT refuses can be beyond ONNX Runtime too
            return None
        return apart

    def _at_another_size(self, run: Run, plain: Run) -> list[str]:
        """Without its pairs, since samples of another size need not fit the scales."""
        sizes = list(_resized(self._feed, self._task))
        stripped: Document = self._written.copy()
        editing.strip(stripped)
        bare = watching.watch(stripped) if sizes else run
        for feed in sizes:
            with suppress(CannotRun):
                self._error(run, plain, feed)
                if (error := self._error(bare, plain, feed)) > 2 * (self._error(bare, plain, self._feed) + SLACK):
                    raise self._refuse(f"at another size of its inputs, its outputs are {error:.0%} off")
                return []
        return [
            "The model has dynamic axes, but runs at no other size that was tried, so only one was checked."
        ] * bool(sizes)

    def verify(self, *, placed_on_purpose: bool) -> Verified:
        """Raises unless the file is sound. A placement that was measured, or asked for, may go against `lint`."""
        task = self._task
        progress.step("verifying the file")
        if flaw := next(verifying.flaws(task.normalized.given, self._written), None):
            raise self._refuse(flaw)
        found = linting.examine(self._written, task.release)[0].findings
        remaining = [fault for fault in found if fault.severity != "note"]
        for fault in remaining:
            if fault.id not in task.own_faults and (fault.severity == "refused" or not placed_on_purpose):
                raise self._refuse(f"`lint` finds a new fault in it, {fault.id}")
        if task.evaluator is None or (plain := task.reference.run) is None:
            return Verified(remaining, None, [])
        try:
            run = watching.watch(self._written)
        except CannotRun as error:
            raise self._refuse(f"ONNX Runtime does not load it ({error.reason})") from None
        return Verified(remaining, self._against_the_given(run, plain), self._at_another_size(run, plain))

    def release(self) -> None:
        """The very bytes that were verified, the weights first."""
        output = self._task.asked.output
        for file in (*self._written.weight_files, self._file):
            copy_atomically(file, output if file is self._file else files.weights_path(output))
