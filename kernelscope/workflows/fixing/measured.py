"""`fix` on a GPU: search, then time the very file that is delivered against the original and FP16."""

import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from kernelscope.capture import machine as machines
from kernelscope.capture import model as models
from kernelscope.capture import plan, processes, runs
from kernelscope.capture.machine import Machine
from kernelscope.capture.runner import EngineRunner
from kernelscope.graph.passes import floats
from kernelscope.model.fix import Fix
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.text import ms
from kernelscope.toolchain import trtexec, versions
from kernelscope.workflows.fixing import accuracy, search
from kernelscope.workflows.fixing.job import Job, read_model
from kernelscope.workflows.fixing.lab import GpuLab, timed
from kernelscope.workflows.fixing.request import FEWEST_BUILDS, FixRequest
from kernelscope.workflows.fixing.search import FP16, ORIGINAL, BuildFailed, Search, Timed

FIXED = "fixed"
WITHOUT_A_GPU = "Without a GPU, add --no-measure: it applies the edits, and does not time them."
TIMING_ONLY = "No --calib data was given, so the new scales come from noise: the result is for timing only."
NOISE_ONLY = "Without --calib data the accuracy was checked on noise alone, so the result is for timing only."


def _start(asked: FixRequest) -> tuple[Job, Machine, list[str]]:
    model, request = read_model(asked), asked.build
    runs.refuse_if_taken(request.output)
    if model.quantized not in (None, "int8"):
        raise KernelscopeError(
            f"{model.path} is quantized to {model.quantized}, and `fix` places only INT8.\n"
            "Measure it with `kernelscope profile`."
        )
    machine = machines.require(request.python, request.nsys, request.device, WITHOUT_A_GPU)
    plan.check_level(request, machine.tensorrt)
    shapes, warnings = models.shapes_for(model, request, next(iter(request.batches), None))
    if asked.tensorrt and versions.chosen(asked.tensorrt).major != machine.release.major:
        warnings.append(
            f"--tensorrt {asked.tensorrt} is not used: the model is measured on {machine.release}, which is installed."
        )
    return Job.start(asked, model, shapes, machine.release, may_use_noise=True), machine, warnings


def _last_race(lab: GpuLab, found: Search, machine: Machine, run: runs.Run) -> dict[str, Timed]:
    """A race of its own: the one that picked the winner would favour it."""
    sources = {
        name: trial for name, trial in ((FP16, FP16), (ORIGINAL, ORIGINAL), (FIXED, found.best)) if trial in lab.engines
    }
    planned, built = [], {}
    for name, trial in sources.items():
        lab.spent(trial)
        engine = lab.engines[trial]
        shutil.copytree(lab.runner.folder / trial, run.folder / name)
        against = (FP16, ORIGINAL) if name == FIXED and ORIGINAL in sources else engine.planned.baselines
        planned.append(replace(engine.planned, name=name, baselines=against))
        built[name] = engine.built
    records = EngineRunner(lab.request, machine, run.folder).measure(planned, built)
    for record in records:
        run.add(record)
    return {record.name: timed(record) for record in records}


def _deliver(job: Job, lab: GpuLab, found: Search, result: Fix) -> None:
    delivered = {"fixed": found.best, "unchanged": ORIGINAL, "keep-fp16": FP16}.get(result.status)
    if delivered is None:
        if lab.has_saved:  # it led for a while, and the last race did not bear that out
            job.asked.output.unlink()
        return
    engine, request = lab.engines[delivered], job.request
    if result.status == "fixed":
        lab.save(delivered)
        job.note_edits(result, found.choices[delivered])
        result.left_in_float = accuracy.left_in_float(found.for_accuracy)
    elif result.status == "unchanged" or not (job.model.quantized or lab.is_typed):
        job.deliver_unchanged()
    else:
        plain = job.normalized.reference.copy()
        floats.convert(plain, "fp16" if lab.is_typed else job.model.floats)
        job.deliver(plain)
    job.note_delivery(result)
    dynamic = {spec.name: job.shapes[spec.name] for spec in job.model.inputs if -1 in spec.shape}
    result.build_command = trtexec.build_command(
        job.release,
        job.asked.output.name,
        engine.planned.recipe.flags if engine.planned.recipe else [],
        shapes=(request.min_shapes, dynamic, request.max_shapes),
        plugins=[plugin.name for plugin in request.plugins],
        workspace_mib=request.workspace_mib,
        tactic_sources=request.tactic_sources,
        optimization_level=engine.built.optimization_level,
        dla_core=request.dla_core,
    )


def _note_times(result: Fix, times: dict[str, Timed], best: str | None, *, was_float: bool) -> None:
    original = times.get(FP16 if was_float else ORIGINAL)
    delivered = times.get({"unchanged": ORIGINAL, "keep-fp16": FP16}.get(result.status, best or ""))
    result.fp16_ms = times[FP16].latency_ms
    if original:
        result.original_ms, result.original_error = original.latency_ms, original.error or 0.0
    if delivered:
        result.fixed_ms, result.fixed_error = delivered.latency_ms, delivered.error or 0.0
        result.noise_ms = search.noise_between(delivered, original or times[FP16])


def _verdict(result: Fix, candidate: Timed | None, *, was_float: bool) -> str:
    fp16, original, fixed = result.fp16_ms or 0, result.original_ms, result.fixed_ms or 0
    if result.status == "fixed":
        against_fp16 = f"{fp16 / fixed:.2f}× as fast as FP16"
        if was_float or original is None:
            return f"Wrote {result.output}. It is {against_fp16}: {ms(fp16)} → {ms(fixed)} ms."
        gains = original - fixed > (result.noise_ms or 0)
        change = f"{original / fixed:.2f}× as fast as before" if gains else "as fast as before, and more accurate"
        return f"Wrote {result.output}. It is {change}: {ms(original)} → {ms(fixed)} ms, and {against_fp16}."
    if result.status == "unchanged":
        return f"{result.output} is the model as it was: no placement beat its {ms(fixed)} ms by more than the noise."
    if result.status == "keep-fp16":
        best = (
            f"The best INT8 placement took {ms(candidate.latency_ms)} ms"
            if candidate
            else "No INT8 placement built and was accurate enough"
        )
        return f"Keep FP16, at {ms(fp16)} ms. {best}, so {result.output} has no Q/DQ nodes."
    return (
        f"Nothing was written. The model as given is {result.original_error:.1%} from FP16's outputs, which is past "
        "--max-error, and every placement within that bound is slower. Raise the bound, or keep FP16."
    )


def fix(asked: FixRequest) -> tuple[Fix, Job]:
    began = time.monotonic()
    job, machine, warnings = _start(asked)
    result, was_float = job.blank_result(), job.normalized.is_float
    result.measured, result.gpu, result.warnings = True, machine.gpu["name"], warnings
    result.timing_only = not job.request.samples and any(step.edit.scale_from == "data" for step in job.plan().steps)
    result.warnings += [TIMING_ONLY] if result.timing_only else [] if result.real_data else [NOISE_ONLY]
    bound = None if result.timing_only and asked.max_error is None else asked.bound
    with (
        processes.interruptible(),
        machine.worker,
        runs.new_run(job.request.output, job.model.path.name, job.model.sha256) as run,
        tempfile.TemporaryDirectory(prefix="kernelscope-") as scratch,
    ):
        lab = GpuLab(job, machine, run, Path(scratch))
        rebuilds = lab.lowers_the_level and asked.max_builds > FEWEST_BUILDS + 1
        found, best = Search(lab, asked.max_builds, bound, not (was_float or job.is_refused), rebuilds), None
        try:
            found.run()
            times, best = _last_race(lab, found, machine, run), found.best and FIXED
        except BuildFailed as error:
            raise KernelscopeError(str(error)) from None
        except KeyboardInterrupt:
            if found.best is None:
                raise
            times, best, result.interrupted = found.times, found.best, True
            result.warnings.append(
                "The search was stopped. Run the same command again to go on from the cached engines."
            )
        result.status = search.decide(times, best, bound)
        _note_times(result, times, best, was_float=was_float)
        _deliver(job, lab, found, result)
    found.mark_kept(result.status)
    result.trials, result.builds, result.run_folder = found.trials, found.builds, str(run.folder)
    result.minutes = round((time.monotonic() - began) / 60, 2)
    result.verdict = _verdict(result, times.get(best or ""), was_float=was_float)
    result.next_step = result.build_command
    return result, job
