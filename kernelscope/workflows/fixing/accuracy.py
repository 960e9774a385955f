"""How far a placement's outputs are from the model's without Q/DQ, in ONNX Runtime, and how to bring them closer."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from kernelscope.capture import model as models
from kernelscope.capture.deviations import deviation
from kernelscope.capture.worker import data
from kernelscope.graph.ir import runtime
from kernelscope.graph.ir.document import Array, Document
from kernelscope.graph.placement.choices import DROPPED, Choices, Key
from kernelscope.support import progress
from kernelscope.workflows.fixing.blame import blame
from kernelscope.workflows.fixing.job import Job, compared_batches

EDITS_TO_BLAME = 1.5
"""Edits that raise the error by less than this factor only tip it over: the model's own pairs are to blame."""
_SAFER = {"precision": "float", "attention": "fp16", "residual": "none", "scales": "apart", "patches": "conv"}


def _error(outputs: Sequence[dict[str, Array]], reference: Sequence[dict[str, Array]]) -> float | None:
    """Of the worst output. Labels and indices count only where there is nothing else."""
    errors: dict[bool, list[float]] = {True: [], False: []}
    for name in reference[0].keys() & outputs[0].keys():
        mine, theirs = (
            np.concatenate([np.ravel(run[name]).astype("f8") for run in runs]) for runs in (outputs, reference)
        )
        if mine.shape == theirs.shape and (finite := np.isfinite(theirs)).any():
            row = deviation(name, mine[finite], theirs[finite])
            is_float = np.asarray(reference[0][name]).dtype.kind == "f"
            errors[is_float].append(float("inf") if row.relative_error is None else row.relative_error)
    return max(errors[True] or errors[False], default=None)


class Judge:
    """Any method raises `CannotRun` where ONNX Runtime refuses the model."""

    def __init__(self, job: Job, float_type: str | None = None) -> None:
        self._job, self._float_type = job, float_type
        file, specs = next(iter(job.request.data_files), None), models.specs(job.model, job.shapes)
        self._feeds = list(islice(data.batches(file, specs), compared_batches(job.model, job.shapes)))
        self._errors: dict[frozenset[tuple[Key, str]], float | None] = {}

    @cached_property
    def _reference(self) -> list[dict[str, Array]]:
        return runtime.outputs(self._job.normalized.reference, self._feeds)

    def error_of(self, document: Document) -> float | None:
        return _error(runtime.outputs(document, self._feeds), self._reference)

    def error(self, choices: Choices) -> float | None:
        if (key := frozenset(choices.items())) not in self._errors:
            progress.step(f"checking the outputs, run {len(self._errors) + 1}")
            ready, _ = self._job.plan(choices).split()
            self._errors[key] = self.error_of(self._job.make([step.edit for step in ready], self._float_type)[0])
        return self._errors[key]

    def within(self, choices: Choices, bound: float) -> Choices | None:
        """Drops the edits to blame, or else leaves the layers to blame in float. None if no INT8 would be left."""
        job, error = self._job, self.error(choices) or 0
        if error <= bound:
            return choices
        plan = job.plan(choices)

        def error_with(answers: Sequence[tuple[Key, str]]) -> float:
            return self.error({**choices, **dict(answers)}) or 0

        sites = dict.fromkeys(step.site.name for step in plan.steps if step.rounds and step.site)
        units = [] if job.normalized.is_float else [(Key("edits", site), DROPPED) for site in sites]
        if not units or error_with(units) > min(bound, error / EDITS_TO_BLAME):
            position = {op.name: op.index for op in job.normalized.net.ops}
            safer = (site for site in plan.sites if site.chosen != _SAFER.get(site.key.kind) in site.options)
            units = [
                (site.key, _SAFER[site.key.kind]) for site in sorted(safer, key=lambda site: position[site.key.node])
            ]
        given_up = blame(units, error_with, error, bound)
        result = {**choices, **dict(given_up or ())}
        return result if given_up and job.plan(result).int8 else None


def left_in_float(choices: Choices) -> list[str]:
    return [
        key.node
        for key, answer in choices.items()
        if key.kind in ("precision", "attention") and answer == _SAFER[key.kind]
    ]
