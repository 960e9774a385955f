"""`fix` on a GPU: race the placements, then time and score the very engine that is delivered."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from kernelscope.capture import machine as machines
from kernelscope.capture import plan, runs
from kernelscope.capture.machine import Machine
from kernelscope.capture.model import Model
from kernelscope.capture.runner import EngineRunner
from kernelscope.graph.passes import floats
from kernelscope.model.fix import Fix
from kernelscope.support import progress
from kernelscope.support.errors import KernelscopeError, MissingRequirement
from kernelscope.support.files import copy_atomically, shown_path
from kernelscope.toolchain import versions
from kernelscope.workflows import scores
from kernelscope.workflows.fixing import delivery, evaluation, journal, paths, racing, verdicts
from kernelscope.workflows.fixing.clock import OutOfTime
from kernelscope.workflows.fixing.evaluation import Candidate
from kernelscope.workflows.fixing.lab import GpuLab, timed
from kernelscope.workflows.fixing.racing import BASELINES, DELIVERED, FIXED, FP16, FP16_COPY, ORIGINAL, Racing, Timed
from kernelscope.workflows.fixing.request import FEWEST_BUILDS, FixRequest
from kernelscope.workflows.fixing.search import Search

WITHOUT_A_GPU = "Without a GPU, add --no-measure: it applies the edits, and does not time them."
TIMING_ONLY = "No --calib data was given, so the new scales come from noise: the result is for timing only."
NOISE_ONLY = "Without --calib data the accuracy was checked on noise alone, so the result is for timing only."
LAST_RACE_S = 30.0
MOST_NEAR_MISSES = 3
NOTABLE_EXCESS = 0.5
"""FP16 that uses this much of the bound is worth a warning."""
APART = 1.5
"""An engine's error and the CPU's differ by less than this factor, past half a percent, unless something is amiss."""


def machine_for(asked: FixRequest, model: Model) -> Machine:
    request = asked.build
    plan.refuse_pairs_on_a_dla(request)
    if not journal.was_stopped(request.output, model):
        runs.refuse_if_taken(request.output)
    if model.quantized not in (None, "int8", "fp8"):
        raise KernelscopeError(
            f"{model.path} is quantized to {model.quantized}, and `fix` places only INT8 and FP8.\n"
            "Measure it with `kernelscope profile`."
        )
    machine = machines.require(request.python, request.nsys, request.device, WITHOUT_A_GPU)
    plan.check_level(request, machine.tensorrt)
    if asked.fp8 or model.quantized == "fp8":
        try:
            plan.recipe_for(request, model, "fp8", machine.gpu, machine.tensorrt)
        except MissingRequirement as error:
            raise MissingRequirement(f"{error} With --no-measure, the model is made and checked on the CPU.") from None
    return machine


@contextmanager
def _building_baselines(search: Search, lab: GpuLab, race: Racing) -> Iterator[None]:
    """Meanwhile the CPU tries the remedies. On the GPU those would disturb the builder, so there they come first."""
    task, names = search.task, [FP16]
    may_be_faster = task.normalized.shortcuts or (task.model.has_attention and task.model.floats == "fp32")
    if lab.is_typed or (may_be_faster and race.max_builds > FEWEST_BUILDS + 2):
        plain = task.normalized.reference.copy()
        with progress.showing("Making an FP16 copy", lasting=True):
            if lab.is_typed:
                kept = task.quantizer.halve(plain, msgspec.structs.replace(task.start, smoothing="none"))
            else:  # measuring every tensor takes minutes, and a copy whose outputs are off just loses the race
                kept = floats.convert(plain, "fp16")
        saved = replace(search.candidates.save(plain), edits=task.normalized.shortcuts, in_fp32=kept)
        lab.baselines[FP16 if lab.is_typed else FP16_COPY] = saved
        names += [] if lab.is_typed else [FP16_COPY]
    names += [] if task.normalized.is_float or task.is_refused else [ORIGINAL]
    if task.mode.gpu is not None:
        yield
        for name in names:
            race.build(name, BASELINES[name], None, thoroughly=True)
        return
    pool = ThreadPoolExecutor(1)
    try:
        builds = [pool.submit(race.build, name, BASELINES[name], None, thoroughly=True) for name in names]
        yield
        for build in builds:
            build.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _last_race(lab: GpuLab, race: Racing, machine: Machine, run: runs.Run) -> dict[str, Timed]:
    """A race of its own: the one that picked the winner would favour it."""
    sources, planned, built = race.finalists, [], {}
    for name, trial in sources.items():
        lab.spent(trial)
        engine = lab.engines[trial]
        shutil.copytree(lab.runner.folder / trial, run.folder / name, dirs_exist_ok=True)
        against = () if name == FP16 else (FP16, ORIGINAL) if name == FIXED and ORIGINAL in sources else (FP16,)
        planned.append(replace(engine.planned, name=name, baselines=against))
        built[name] = engine.built
    records = EngineRunner(lab.request, machine, run.folder).measure(planned, built)
    for record in records:
        run.add(record)
    return {record.name: lab.judged(sources[record.name], timed(record)) for record in records}


def _holds(search: Search, lab: GpuLab, race: Racing) -> bool:
    """Whether the samples that were kept back bear the winner out. If not, they steer too, and all is judged anew."""
    task = search.task
    if race.best is None or lab.is_for_timing or task.split.is_merged:
        return True
    if not task.bound.is_broken(lab.tally(race.best, task.split.every), lab.tally(race.best, task.split.reported)):
        return True
    task.split, leader = task.split.merged(), race.best
    race.times = {name: lab.judged(name, time) for name, time in race.times.items()}
    within = (name for name, time in race.times.items() if race.schemes[name] and time.excess <= 1)
    race.best = min(within, key=lambda name: (name != leader, race.times[name].latency_ms), default=None)
    search.leading = race.scheme(leader)
    return race.best is not None


def _float_model(search: Search, lab: GpuLab, name: str) -> Candidate:
    task = search.task
    if name in lab.baselines:
        return lab.baselines[name]
    if not task.model.quantized:
        return delivery.as_given(task, search.candidates)
    plain = task.normalized.reference.copy()
    floats.convert(plain, task.model.floats)
    return replace(search.candidates.save(plain), edits=task.normalized.shortcuts)


def _note_surprises(search: Search, lab: GpuLab, name: str, result: Fix) -> None:
    task, engine = search.task, lab.engines[name]
    plain = lab.tally(FP16, task.split.every)
    if task.has_data:
        result.fp16_metric = task.bound.metric.score(lab.tally(FP16, task.split.reported))
    if task.has_data and result.fp16_metric and task.bound.excess(plain) > NOTABLE_EXCESS:
        result.warnings.append(f"FP16 alone already loses accuracy. {scores.sentence(result.fp16_metric)}")
    if engine.scheme and engine.candidate and lab.evaluator is task.evaluator and task.has_data:
        some = [task.split.steering]
        low, high = sorted(
            errors := [
                (one.error or 0) for one in (lab.tally(name, some), search.candidates.tally(engine.candidate, some))
            ]
        )
        if high > APART * low + 0.005 + (plain.error or 0):
            result.warnings.append(
                f"The engine's error is {errors[0]:.1%} where the CPU predicted {errors[1]:.1%}. The figures here are "
                "the engine's, so ship the saved engine, or run `kernelscope evaluate --on gpu` after another build."
            )


def _keep(source: Path | None, target: Path) -> str | None:
    if source is None:
        return None
    copy_atomically(source, target)
    return shown_path(target)


def _deliver(search: Search, lab: GpuLab, race: Racing, result: Fix, folder: Path) -> None:
    task = search.task
    name = race.finalists.get(DELIVERED.get(result.status, ""))
    raced = {one: lab.evaluation(one, time) for one, time in race.times.items()}
    nearest = sorted((one for one in raced.values() if one.scheme), key=lambda one: one.cost)
    shown = [*evaluation.front(raced.values()), raced[race.rival], raced[name or FP16]]
    shown += [] if result.status == "fixed" else nearest[:MOST_NEAR_MISSES]
    front = sorted({one.name: one for one in shown}.values(), key=lambda one: one.cost)
    if name and task.bound.is_unchecked(task.asked, reported := lab.tally(name, task.split.reported)):
        name, result.status, result.verdict = None, "not-written", verdicts.unchecked_bound(task, reported)
    if name:
        engine = lab.engines[name]
        if engine.scheme and engine.candidate:
            staged = engine.candidate
            delivery.note_scheme(
                task, result, engine.scheme, staged, (key for one in race.tested.values() for key in one)
            )
        else:
            staged = delivery.as_given(task, search.candidates) if name == ORIGINAL else _float_model(search, lab, name)
            result.edits = staged.edits
        delivery.note_accuracy(task, result, lab.tally(name, task.split.every), lab.tally(name, task.split.reported))
        _note_surprises(search, lab, name, result)
        delivery.deliver(task, result, staged, engine.scheme, front)
        result.engine = _keep(engine.built.engine, folder / paths.ENGINE)
        result.timing_cache = _keep(engine.built.timing_cache, folder / paths.TIMING_CACHE)
        timings = folder / paths.TIMING_CACHE if result.timing_cache else None
        delivery.note_build_command(task, result, engine.built.optimization_level, timings)
    delivery.note_front(task, result, front, raced[name] if name else None)


def _note_times(search: Search, lab: GpuLab, result: Fix, times: dict[str, Timed]) -> None:
    name = FP16 if search.task.normalized.is_float else ORIGINAL
    original, delivered = times.get(name), times.get(DELIVERED.get(result.status, FIXED))
    result.fp16_ms = times[FP16].latency_ms
    if original:
        result.original_ms, result.original_error = original.latency_ms, lab.tally(name, search.task.split.every).error
    if delivered:
        result.fixed_ms, result.noise_ms = (
            delivered.latency_ms,
            racing.noise_between(delivered, original or times[FP16]),
        )


def _search(search: Search, lab: GpuLab, race: Racing, run: runs.Run) -> None:
    task = search.task
    with _building_baselines(search, lab, race), progress.showing("Trying remedies", lasting=True):
        if remedied := journal.read(run.folder, task):
            search.leading = remedied
        else:
            try:
                search.improve(share_of_the_time=0.4)
                journal.write(run.folder, task, search.leading)
            except OutOfTime:
                progress.say("  Further remedies are left out, to leave time for the builds.")
    task.clock.reserve_s = min(task.clock.reserve_s, LAST_RACE_S) + LAST_RACE_S
    race.run(search.leading, explores=not task.asked.scheme)
    if not _holds(search, lab, race):
        race.retreat_from(next(name for name, scheme in race.schemes.items() if scheme == search.leading))


def finish(search: Search, machine: Machine, result: Fix) -> None:
    task, asked = search.task, search.task.asked
    result.measured, result.gpu = True, machine.gpu["name"]
    if asked.tensorrt and versions.chosen(asked.tensorrt).major != machine.release.major:
        result.warnings.append(
            f"--tensorrt {asked.tensorrt} is not used: the model is measured on {machine.release}, which is installed."
        )
    steps = task.quantizer.plan(task.start).steps if task.split.scales is None else []
    result.timing_only = any(step.edit.scale_from == "data" for step in steps)
    result.warnings += [TIMING_ONLY] if result.timing_only else [] if result.real_data else [NOISE_ONLY]
    with machine.worker, journal.opened(task) as run:
        lab = GpuLab(search, machine, run)
        lab.is_for_timing = result.timing_only and asked.max_error is None and not asked.bounds_the_metric
        if lab.is_typed and task.model.floats == "fp32":
            search.leading = msgspec.structs.replace(search.leading, floats="fp16")
        rebuilds = lab.lowers_the_level and asked.max_builds > FEWEST_BUILDS + 1 and not asked.scheme
        race = Racing(lab, asked.max_builds, rebuilds, task.clock)
        try:
            try:
                _search(search, lab, race, run)
            except OutOfTime as stop:
                result.warnings.append(verdicts.stopped(task, stop))
                _holds(search, lab, race)
            if FP16 not in race.times:
                race.times = lab.race(list(race.schemes))
            times = _last_race(lab, race, machine, run)
        except KeyboardInterrupt as stop:
            if race.best is None:
                progress.say(verdicts.STOPPED)
                raise
            _holds(search, lab, race)
            times = {name: race.times[one] for name, one in race.finalists.items() if one in race.times}
            result.interrupted = True
            result.warnings.append(verdicts.stopped(task, stop))
        if race.best is None and (short := [one for one in race.failures.values() if one.kind == "out-of-memory"]):
            raise short[0]
        result.status = racing.decide(times, FIXED if race.best else None)
        _note_times(search, lab, result, times)
        _deliver(search, lab, race, result, run.folder)
        journal.close(run.folder, is_finished=not result.interrupted)
    race.mark_kept(result.status)
    result.warnings += [
        f"{name} was not tried, because its build ran out of memory."
        for name, one in race.failures.items()
        if one.kind == "out-of-memory"
    ]
    result.trials, result.builds, result.run_folder = race.trials, race.builds, str(run.folder)
    if not result.verdict:
        said = verdicts.measured(
            result, times[FIXED].latency_ms if FIXED in times else None, was_float=task.normalized.is_float
        )
        result.verdict = (
            f"{said} {verdicts.accuracy(task, result, lab.tally(race.best or FP16, task.split.deciding))}".strip()
        )
    result.next_step = result.build_command
