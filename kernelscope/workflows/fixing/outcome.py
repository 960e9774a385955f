"""From a request to a delivered model, or to the reason why there is none."""

import tempfile
from pathlib import Path

from kernelscope.capture import processes
from kernelscope.model import commands
from kernelscope.model.fix import Fix
from kernelscope.model.structure import Structure
from kernelscope.quantize.metrics.tally import Tally
from kernelscope.support import progress
from kernelscope.toolchain import versions
from kernelscope.workflows.fixing import delivery, evaluation, measured, verdicts
from kernelscope.workflows.fixing.clock import Clock, OutOfTime
from kernelscope.workflows.fixing.evaluation import Candidates, Evaluation
from kernelscope.workflows.fixing.request import FixRequest
from kernelscope.workflows.fixing.search import Search
from kernelscope.workflows.fixing.task import Task, prepare, read_model

STAYS_FP32 = "A strongly typed build runs the other layers of this model in FP32. Add --fp16 to make them FP16."
FP8_NOT_TIMED = "FP8's accuracy was checked on the CPU, with the pairs' arithmetic as written. No engine was built."


def _has_changes(task: Task) -> bool:
    normalized, start = task.normalized, task.start
    return bool(normalized.refusals or normalized.shortcuts or start.floats or task.quantizer.plan(start).split()[0])


def _every(search: Search, one: Evaluation) -> Tally | None:
    assert one.scheme is not None
    return search.candidates.tally(search.candidates.stage(one.scheme), search.task.split.every) if one.tally else None


def _confirmed(search: Search) -> Evaluation | None:
    """The best model, unless the samples that were kept back fail it. Those then steer too."""
    task, best = search.task, search.best
    if best and best.scheme and (every := _every(search, best)) and not task.split.is_merged:
        reported = search.candidates.tally(search.candidates.stage(best.scheme), task.split.reported)
        if task.bound.is_broken(every, reported):
            task.split = task.split.merged()
            search.judge_again()
            return None
    return best


def _found(search: Search, result: Fix) -> Evaluation | None:
    try:
        search.improve()
        search.settle()
        if _confirmed(search) is None and search.task.split.is_merged:
            search.settle()
    except (KeyboardInterrupt, OutOfTime) as stop:
        result.interrupted = isinstance(stop, KeyboardInterrupt)
        result.warnings.append(verdicts.stopped(search.task, stop))
        if search.best is None and search.leading not in search.evaluations and search.is_promising:
            progress.say("Checking the best model so far. Press Ctrl-C to give up.")
            search.evaluate(search.leading)
        if search.best is None:
            result.verdict = verdicts.STOPPED
    return _confirmed(search) or search.best


def _without_a_gpu(search: Search, result: Fix) -> None:
    task, candidates = search.task, search.candidates
    # Noise alone is no reason to take the pairs out of a model that needs no edits.
    best = _found(search, result) if task.has_data or _has_changes(task) else search.evaluate(task.start)
    result.warnings += [delivery.NOISE_ONLY] * (not task.has_data and task.evaluator is not None)
    result.warnings += [FP8_NOT_TIMED] * (task.normalized.precision == "fp8")
    front = evaluation.front(filter(search.is_worthwhile, search.evaluations.values()))
    if best is None or best.scheme is None:
        if first := search.evaluations.get(search.leading):
            delivery.note_scheme(task, result, search.leading, candidates.stage(search.leading))
            result.fixed_error = first.tally.error if first.tally else None
            result.verdict = result.verdict or verdicts.past_the_bound(task, first)
        delivery.note_front(task, result, front, None)
        return
    staged, every = candidates.stage(best.scheme), _every(search, best)
    reported = every and candidates.tally(staged, task.split.reported)
    delivery.note_scheme(task, result, best.scheme, staged)
    if every and reported:
        delivery.note_accuracy(task, result, every, reported)
    if task.bound.is_unchecked(task.asked, reported):
        result.verdict = verdicts.unchecked_bound(task, reported)
        return
    result.status = "fixed" if result.edits or best.scheme.floats else "unchanged"
    result.original_error = result.fixed_error if result.status == "unchanged" else candidates.original_error()
    delivery.deliver(
        task, result, staged if result.status == "fixed" else delivery.as_given(task, candidates), best.scheme, front
    )
    delivery.note_front(task, result, front, best)
    delivery.note_build_command(task, result)
    if (task.release.always_strongly_typed or task.request.strongly_typed) and (
        best.scheme.floats or task.model.floats
    ) == "fp32":
        result.warnings.append(STAYS_FP32)
    result.verdict = f"{verdicts.unmeasured(task, result)} {verdicts.accuracy(task, result, every)}".strip()
    result.next_step = commands.spell("profile", task.asked.output)


def reach(asked: FixRequest, clock: Clock) -> tuple[Fix, Structure]:
    release, model = versions.chosen(asked.tensorrt), read_model(asked)
    machine = measured.machine_for(asked, model) if asked.measure else None
    with processes.interruptible(), tempfile.TemporaryDirectory(prefix="kernelscope-") as scratch:
        with progress.showing("Reading the model and its data", lasting=True):
            task = prepare(asked, model, machine.release if machine else release, machine, clock, Path(scratch))
        search = Search(task, Candidates(task), task.start)
        result = Fix(model=model.path.name, tensorrt=str(task.release), real_data=task.has_data, warnings=task.warnings)
        result.precision = task.normalized.precision
        if machine:
            measured.finish(search, machine, result)
        else:
            with progress.showing("Repairing", lasting=True):
                _without_a_gpu(search, result)
    result.max_error, result.max_drop, result.remedies = task.bound.max_error, task.bound.max_drop, search.remedies
    result.minutes = round(clock.elapsed_s / 60, 2) if machine else None
    return result, task.normalized.net.structure
