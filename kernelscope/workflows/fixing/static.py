"""`fix --no-measure`: the edits that `lint` gives, checked for accuracy but not for speed."""

import shlex
from contextlib import suppress
from dataclasses import replace

from kernelscope.capture import model as models
from kernelscope.graph import wording
from kernelscope.graph.ir import runtime
from kernelscope.graph.ir.runtime import CannotRun
from kernelscope.graph.placement.choices import Choices, Key
from kernelscope.model.fix import Fix
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.files import shown_path
from kernelscope.support.text import count
from kernelscope.toolchain import versions
from kernelscope.workflows.fixing import accuracy
from kernelscope.workflows.fixing.accuracy import Judge
from kernelscope.workflows.fixing.job import Job, read_model
from kernelscope.workflows.fixing.request import FixRequest

UNKNOWN_SIZE = 64
"""For a dynamic dimension that nothing gives. Most image models need a multiple of 32."""
NOISE_ONLY = "The outputs were compared on noise. Give real samples with --calib before you rely on the accuracy."


def _start(asked: FixRequest) -> Job:
    release, model, request = versions.chosen(asked.tensorrt), read_model(asked), asked.build
    if not request.data_files:
        guessed = {
            spec.name: [size if size > 0 else UNKNOWN_SIZE if axis else 1 for axis, size in enumerate(spec.shape)]
            for spec in model.inputs
        }
        request = replace(request, shapes=guessed | request.shapes)
    shapes, _ = models.shapes_for(model, request, next(iter(request.batches), None))
    job = Job.start(asked, model, shapes, release, may_use_noise=False)
    if job.normalized.is_float and not request.samples and job.plan().steps:
        raise KernelscopeError(
            f"{model.path} is a float model, and the scales of its new pairs must come from data.\n"
            "Give samples of its input with --calib DATA.npy."
        )
    return job


def _checked_choices(job: Job, result: Fix, float_type: str | None) -> Choices | None:
    """None where no placement keeps within the bound."""
    judge, choices = Judge(job, float_type), dict[Key, str]()
    changes = bool(result.edits or float_type)
    try:
        result.fixed_error = judge.error(choices)
        with suppress(CannotRun):  # what TensorRT refuses can be beyond ONNX Runtime too
            result.original_error = judge.error_of(job.normalized.given) if changes else result.fixed_error
        # Noise alone is no reason to take the pairs out of a model that needs no edits.
        kept = judge.within(choices, result.max_error) if changes or result.real_data else choices
        result.fixed_error = result.fixed_error if kept is None else judge.error(kept)
    except CannotRun as error:
        result.warnings.append(
            f"The outputs were not checked, because ONNX Runtime could not run the model: {error.reason}"
        )
        return choices
    if plugins := runtime.plugins(job.normalized.given):
        result.warnings.append(
            f"ONNX Runtime cannot run {wording.some(node.name or node.op_type for node in plugins)}. The errors are "
            "those of the tensors before; what comes after was not checked."
        )
    result.warnings += [] if result.real_data else [NOISE_ONLY]
    return kept


def _verdict(result: Fix, *, was_float: bool) -> str:
    if result.status == "unchanged":
        why = (
            "no edit can be made without data"
            if result.left_out
            else "nothing in it suits INT8"
            if was_float
            else "it needs no edits"
        )
        return f"{result.output} is the model as it was: {why}."
    return f"Wrote {result.output}, with {count(len(result.edits), 'edit')}. Its speed was not measured."


def fix(asked: FixRequest) -> tuple[Fix, Job]:
    job = _start(asked)
    result, float_type = job.blank_result(), "fp16" if asked.fp16 and job.model.floats == "fp32" else None
    job.note_edits(result, {})
    choices = _checked_choices(job, result, float_type)
    if choices is None:
        result.verdict = (
            f"Nothing was written. With the edits, the outputs are {result.fixed_error:.1%} from those of the model "
            f"without Q/DQ, and no placement that keeps any INT8 comes within {100 * result.max_error:g}%."
        )
        result.verdict += (
            " Keep FP16, or raise --max-error." if result.real_data else " Give real samples with --calib."
        )
        return result, job
    job.note_edits(result, choices)
    result.left_in_float = accuracy.left_in_float(choices)
    result.status = "fixed" if result.edits or float_type else "unchanged"
    if result.status == "fixed":
        job.deliver(job.make([step.edit for step in job.plan(choices).split()[0]], float_type)[0])
    else:
        job.deliver_unchanged()
    job.note_delivery(result)
    result.verdict = _verdict(result, was_float=job.normalized.is_float)
    result.next_step = shlex.join(["kernelscope", "profile", shown_path(asked.output)])
    return result, job
