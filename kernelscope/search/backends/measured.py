"""Trials on a GPU. An engine's own outputs say how accurate it is."""

import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from pathlib import Path

import numpy as np
from msgspec import structs

from kernelscope.analysis import statistics
from kernelscope.capture import deviations, engines, plan, resizing, runs
from kernelscope.capture import model as models
from kernelscope.capture.across_shapes import AcrossShapes
from kernelscope.capture.engines import Built
from kernelscope.capture.failures import BuildError, RunError
from kernelscope.capture.machine import Machine
from kernelscope.capture.on_data import EngineOutputs
from kernelscope.capture.plan import Planned
from kernelscope.capture.runner import EngineRunner
from kernelscope.graph import loading
from kernelscope.graph.ir.runtime import Feed
from kernelscope.graph.passes import editing
from kernelscope.model import runfolder
from kernelscope.model.runfolder import EngineRecord
from kernelscope.model.variant import Variant
from kernelscope.model.workload import Profile, Shapes
from kernelscope.quantize import watching
from kernelscope.quantize.bound import Bound
from kernelscope.quantize.evaluator import Source
from kernelscope.quantize.metrics.distance import Distance
from kernelscope.quantize.scheme import Scheme
from kernelscope.search.backends.assessing import Assessor, blank_trial
from kernelscope.search.backends.emulated import Emulated
from kernelscope.search.candidates import Candidate
from kernelscope.search.moves import Spent
from kernelscope.search.problem import Problem
from kernelscope.search.trial import (
    EXCERPT,
    FIXED,
    FP16,
    ORIGINAL,
    RIVALS_EXCERPT,
    WRONG_AT_A_SHAPE,
    Failure,
    Offer,
    Seen,
    Timed,
    Trial,
    are_apart,
    role_of,
)
from kernelscope.support import progress
from kernelscope.support.files import shown_path
from kernelscope.support.text import ms, one_line

TRIAL_LEVEL = 2
"""The builder then times only the likeliest tactics. Their engines were within 3% of the default level's."""
TRIAL_DURATION_S = 0.3
"""The medians are then known to well under the 1% that counts as noise."""
POLL_S = 0.2
EXCERPT_SAMPLES = 8
EXTREMES_TIMES, EXTREMES_SLACK = 3, 0.05
"""At a profile's ends, on stretched samples, an engine may have this many times its error on the data, and this."""
TRIALS_FOLDER = "trials"
TraceReader = Callable[[Path, Mapping[str, str], Collection[str]], tuple[list[Spent], list[Seen]]]
"""From an engine's folder, the origins of divided nodes, and the model's nodes."""


@dataclass
class _Engine:
    planned: Planned
    built: Built


def timed(record: EngineRecord) -> Timed:
    timing = statistics.summarize(record.compute_ms)
    return Timed(timing.median_ms, timing.noise_ms or 0)


class Measured:
    def __init__(self, problem: Problem, machine: Machine, run: runs.Run, read_trace: TraceReader) -> None:
        self._problem, self._machine, self._run, self._read_trace = problem, machine, run, read_trace
        timing_cache = problem.engines.timing_cache or engines.shared_timing_cache(machine)
        self._request = replace(problem.engines, timing_cache=timing_cache)
        quick = replace(self._request, duration=min(TRIAL_DURATION_S, self._request.duration))
        self._runner = EngineRunner(quick, machine, run.folder / TRIALS_FOLDER)
        self._outputs = EngineOutputs(self._runner, problem.scratch, problem.workload.filler)
        self._across, self._emulated = AcrossShapes(problem.workload, problem.scratch, self._sample), Emulated(problem)
        self._begun: dict[str, Future[_Engine]] = {}
        self._stop_building: Callable[[], None] = lambda: None
        self._schemes: dict[str, Scheme | None] = {}
        self.engines: dict[str, _Engine] = {}

    @cached_property
    def _assessor(self) -> Assessor:
        """Against the float model, or against the FP16 engine where only TensorRT can run all of it."""
        problem, reference = self._problem, self._problem.reference
        if problem.evaluator and reference.runs_whole:
            return Assessor(problem, problem.evaluator)
        samples, plain = problem.split.reported, self._outputs_of(FP16)
        return Assessor(problem, reference.evaluator(samples, problem.bound.asked.metric, problem.padding, plain))

    @property
    def bound(self) -> Bound:
        return self._assessor.bound if FP16 in self.engines else self._problem.bound

    def _sample(self, shapes: Shapes) -> Feed:
        return resizing.sample_at(self._problem.split.deciding, shapes, self._problem.padding)

    def _outputs_of(self, name: str) -> Source:
        return lambda dataset: self._outputs.of(self.engines[name].planned, self.engines[name].built, dataset)

    def _obtain(
        self, name: str, candidate: Candidate, profiles: tuple[Profile, ...] | None = None, *, thoroughly: bool = False
    ) -> _Engine:
        """Of the very file, with the types that it has."""
        problem, machine, model = self._problem, self._machine, models.read(candidate.file)
        precision = model.quantized or "fp16"
        recipe = plan.recipe_for(self._request, model, precision, machine.gpu, machine.tensorrt)
        recipe = replace(recipe, floats=model.floats) if problem.is_strongly_typed else recipe
        hurries = problem.limits.rebuilds and not thoroughly
        request = replace(self._request, optimization_level=TRIAL_LEVEL) if hurries else self._request
        request = replace(request, profiles=profiles or ())
        log = self._runner.folder / name / runfolder.BUILD_LOG
        try:
            built = engines.obtain(request, model, recipe, problem.shapes, machine, name, log)
        except BuildError as error:
            said = str(error).replace(str(model.path), model.path.name).replace(str(log), shown_path(log))
            raise BuildError(said, error.kind, error.nodes) from None
        variant = Variant(precision=precision, cuda_graph=request.cuda_graph, edits=tuple(candidate.edits))
        baselines = () if name == FP16 else (FP16,)
        planned = Planned(name, variant, recipe, problem.shapes, baselines, profiles=profiles or ())
        is_whole = not profiles or any(profile.has_room_for(problem.shapes) for profile in profiles)
        return _Engine(self._across.running(planned, problem.shapes) if is_whole else planned, built)

    @contextmanager
    def building_ahead(self) -> Iterator[None]:
        """The baselines are built while the draft is made. One that outlasts the search is stopped."""
        pool, ended = ThreadPoolExecutor(1), threading.Event()

        def check() -> None:
            if ended.is_set():
                raise futures.CancelledError

        def obtain(name: str, candidate: Candidate) -> _Engine:
            with progress.checking(check), progress.aside():
                return self._obtain(name, candidate)

        self._stop_building = ended.set
        try:
            for offer in self._problem.baselines:
                self._begun[offer.name] = pool.submit(obtain, offer.name, self._problem.candidates.of(offer.scheme))
            yield
        finally:
            ended.set()
            pool.shutdown(cancel_futures=True)

    @property
    def is_building_ahead(self) -> bool:
        return not all(build.done() for build in self._begun.values())

    def _wait_for_the_baselines(self) -> None:
        """A build would disturb a timing or a trace. When the time is up, they are given up."""
        try:
            while futures.wait(self._begun.values(), POLL_S).not_done:
                progress.step("TensorRT is building the engines to beat")
        except BaseException:
            self._stop_building()
            raise

    def _note_times(self, trial: Trial, records: Sequence[Mapping[str, EngineRecord]]) -> None:
        weights = np.array([one.weight for one in self._problem.workload.timed] if len(records) > 1 else [1.0])
        for name in records[0]:
            latencies, noises = np.array([timed(there[name]) for there in records]).T
            trial.times[name] = Timed(float(weights @ latencies), float(np.linalg.norm(weights * noises)))
            trial.by_shape[name] = latencies.tolist()

    def _time(self, trial: Trial, names: Sequence[str]) -> None:
        """An excerpt is timed at one shape. The last of `names` is the trial's own engine."""
        chosen = {name: self.engines[name] for name in names}
        planned, built = [one.planned for one in chosen.values()], {name: one.built for name, one in chosen.items()}
        if trial.offer.cut:
            alone = [replace(one, baselines=()) for one in planned]
            records = [{record.name: record for record in self._runner.measure(alone, built, logged=False)}]
        else:
            records = self._across.measure(self._runner, planned, built, logged=False)
        for name, record in records[self._usual if len(records) > 1 else 0].items():
            runs.write_record(self._runner.folder, structs.replace(record, name=name))
            layers = self._runner.folder / record.name / runfolder.LAYERS
            layers.replace(self._runner.folder / name / runfolder.LAYERS)
        for there in records if len(records) > 1 else ():
            for record in there.values():
                shutil.rmtree(self._runner.folder / record.name)
        self._note_times(trial, records)
        trial.memory_bytes = records[0][names[-1]].memory_bytes

    @property
    def _usual(self) -> int:
        return [one.shapes for one in self._problem.workload.timed].index(self._problem.shapes)

    def _gap_to_fp16(self, engine: _Engine, profile: int, feeds: Sequence[Feed]) -> list[float]:
        """For each feed, the error of the worst output."""
        plain, first = self.engines[FP16], resizing.shapes_of(feeds[0])
        there = replace(self._across.running(replace(engine.planned, profiles=()), first), profile=profile)
        try:
            expected = self._outputs.on(plain.planned, plain.built, feeds)
        except RunError:  # the model's inputs depend on each other in a way that stretching breaks
            return []
        found = self._outputs.on(there, engine.built, feeds)
        steady = watching.of_steady_shape(self._problem.reference.document)
        errors = (
            [
                deviations.deviation(name, mine[name], values).relative_error
                for name, values in theirs.items()
                if name in steady and values.dtype.kind == "f" and np.isfinite(values).all()
            ]
            for mine, theirs in zip(found, expected, strict=True)
        )
        return [max((inf if error is None else error for error in own), default=0.0) for own in errors]

    def _wrong_extreme(self, trial: Trial) -> Failure | None:
        """Each profile has kernels of its own, and the data need not reach its ends. So it is run there."""
        engine, workload = self.engines[trial.name], self._problem.workload
        allowed = EXTREMES_SLACK + EXTREMES_TIMES * (trial.error or 0)
        gaps: list[tuple[float, Shapes]] = []
        for index, profile in enumerate(engine.planned.profiles or [workload.wide]):
            ends = profile.min, profile.opt, profile.max
            gaps += zip(self._gap_to_fp16(engine, index, list(map(self._sample, ends))), ends, strict=False)
        if not gaps:
            return None
        # Outputs whose order is unsteady, as a detector's, are far apart at every shape.
        allowed = max(allowed, EXTREMES_TIMES * min(gap for gap, _ in gaps))
        gap, shapes = max(gaps, key=lambda entry: entry[0])
        if gap <= allowed and gap < inf:
            return None
        how = "are not finite" if gap == inf else f"are {gap:.0%} from FP16's"
        return Failure(f"At {workload.label(shapes)}, its outputs {how}.", WRONG_AT_A_SHAPE)

    def _trace(self, trial: Trial, candidate: Candidate) -> None:
        """At the usual shape. Its times are scaled to the weighted one, against which gains are counted."""
        offer, engine, problem = trial.offer, self.engines[trial.name], self._problem
        warnings = self._runner.trace(engine.planned, engine.built, logged=False)
        engine.planned = replace(engine.planned, warnings=tuple(warnings))
        net = problem.net(offer.scheme) if offer.scheme else problem.normalized.net
        spent, seen = self._read_trace(self._runner.folder / offer.name, candidate.origins, {op.name for op in net.ops})
        scale = trial.times[trial.name].latency_ms / trial.by_shape[trial.name][self._usual]
        trial.spent = [one._replace(time_ms=scale * one.time_ms) for one in spent]
        trial.findings = [one._replace(cost_ms=scale * one.cost_ms) for one in seen]

    def _run_built(self, trial: Trial, candidate: Candidate) -> Trial:
        name, problem = trial.name, self._problem
        self._time(trial, [FP16, *trial.offer.beside, name])
        trial.accuracy = self._assessor.assess(
            self.engines[name].built.engine, self._outputs_of(name), problem.split.deciding
        )
        if problem.workload.has_several and name != FP16 and (failure := self._wrong_extreme(trial)):
            return structs.replace(trial, failure=failure, times={}, by_shape={})
        self._trace(trial, candidate)
        return trial

    def _build(self, offer: Offer) -> Trial:
        name, candidate = offer.name, self._problem.candidates.of(offer.scheme)
        trial = blank_trial(self._problem, offer)
        self._wait_for_the_baselines()
        try:
            begun = self._begun.pop(name, None)
            engine = (
                begun.result() if begun else self._obtain(name, candidate, offer.profiles, thoroughly=offer.is_thorough)
            )
        except BuildError as error:
            if FP16 not in self.engines or error.kind == "disk-full":
                raise
            trial.failure = Failure(one_line(error), error.kind, tuple(error.nodes))
            progress.say(f"  {name}: did not build. {trial.failure.message[:200]}")
            return trial
        with progress.checking(lambda: None):  # the build is paid for, and the rest takes seconds
            self._schemes[name] = offer.scheme
            self.engines[name], trial.build_s, trial.reused = engine, engine.built.build_s, engine.built.reused
            try:
                trial = self._run_built(trial, candidate)
            except RunError as error:
                if not offer.profiles:
                    raise
                trial = structs.replace(trial, failure=Failure(one_line(error), error.kind), times={}, by_shape={})
        if trial.failure or trial.accuracy is None:
            progress.say(f"  {name}: is of no use. {trial.failure.message[:200] if trial.failure else ''}")
            return trial
        error_said = "" if trial.accuracy.error is None else f", error {trial.accuracy.error:.1%}"
        past = ", past the bound" if trial.accuracy.is_broken else ""
        progress.say(f"  {name}: {ms(trial.times[name].latency_ms)} ms{error_said}{past} ({offer.what})")
        return trial

    def _excerpt_of(
        self, name: str, scheme: Scheme | None, cut: str, profiles: tuple[Profile, ...] | None
    ) -> Path | None:
        """Builds it under that name. None if the scheme's model has no such multiply."""
        if (candidate := self._problem.candidates.before(scheme, cut)) is not None:
            self.engines[name] = self._obtain(name, candidate, profiles)
        return candidate.file if candidate else None

    def _parts(self, file: Path) -> bool:
        """Whether the excerpt's engine is much further from its floats than its file is."""
        some, document = self._problem.split.steering.part(0, EXCERPT_SAMPLES), loading.load(file, self._problem.shapes)
        editing.strip(plain := document.copy())
        runs_on_the_cpu = [watching.watch(one, self._problem.mode) for one in (plain, document)]
        on_the_gpu, on_the_cpu = Distance(), Distance()
        for batch, found in zip(some.batches(), self._outputs_of(EXCERPT)(some), strict=True):
            ((name, expected),), emulated = runs_on_the_cpu[0](batch.feed).items(), runs_on_the_cpu[1](batch.feed)
            on_the_gpu.add(found[name][: len(expected)], expected)  # the engine's batch may have been filled up
            on_the_cpu.add(emulated[name], expected)
        return are_apart(on_the_gpu.relative, on_the_cpu.relative)

    def _excerpt(self, offer: Offer) -> Trial:
        """A guess that cannot be told from its rival here is left for a whole build."""
        trial, rivals = Trial(offer=offer), [self._schemes[name] for name in offer.beside[:1]]
        try:
            file = self._excerpt_of(EXCERPT, offer.scheme, offer.cut, offer.profiles)
            others = [self._excerpt_of(RIVALS_EXCERPT, rival, offer.cut, offer.profiles) for rival in rivals]
        except BuildError as error:
            trial.failure = Failure(one_line(error), error.kind)
            return trial
        if file and not rivals:
            trial.parts = self._parts(file)
        elif file and all(others) and self.engines[EXCERPT].built.engine != self.engines[RIVALS_EXCERPT].built.engine:
            self._time(trial, [RIVALS_EXCERPT, EXCERPT])
            mine, theirs = trial.times[EXCERPT], trial.times[RIVALS_EXCERPT]
            progress.say(f"  two blocks: {ms(theirs.latency_ms)} → {ms(mine.latency_ms)} ms ({offer.what})")
            trial.failure = None if mine.beats(theirs) else Failure("It was no faster on two blocks.")
        return trial

    def _probe(self, offer: Offer) -> Trial:
        assert offer.profiles
        trial = Trial(offer=offer)
        try:
            profiles = {RIVALS_EXCERPT: None, EXCERPT: offer.profiles}
            if all(self._excerpt_of(name, offer.scheme, offer.cut, own) for name, own in profiles.items()):
                for engine in map(self.engines.__getitem__, profiles):
                    engine.planned = self._across.running(engine.planned, offer.profiles[0].opt)
                self._time(trial, list(profiles))
                wide, narrow = (ms(trial.times[name].latency_ms) for name in profiles)
                progress.say(f"  two blocks: {wide} → {narrow} ms ({offer.what})")
        except (BuildError, RunError) as error:
            trial.failure = Failure(one_line(error), error.kind)
        return trial

    def _race(self, offer: Offer) -> Trial:
        """Its engines, under their roles, are those of the run folder."""
        planned, built, trial = [], {}, Trial(offer=offer)
        for name in offer.beside:
            role, engine = role_of(name), self.engines[name]
            traced = self._run.folder / self._across.name(role, self._problem.shapes)
            shutil.copytree(self._runner.folder / name, traced, dirs_exist_ok=True)
            has_two = role == FIXED and ORIGINAL in offer.beside
            against = (FP16, ORIGINAL) if has_two else engine.planned.baselines
            planned.append(replace(engine.planned, name=role, baselines=against))
            built[role] = engine.built
        records = self._across.measure(EngineRunner(self._request, self._machine, self._run.folder), planned, built)
        for record in (record for there in records for record in there.values()):
            self._run.add(record)
        self._note_times(trial, records)
        return trial

    def run(self, offer: Offer) -> Trial:
        match offer.stage:
            case "build":
                return self._build(offer)
            case "excerpt":
                return self._excerpt(offer)
            case "probe":
                return self._probe(offer)
            case "judge":
                name = offer.parent or ""
                return self._assessor.judge(offer, self.engines[name].built.engine, self._outputs_of(name))
            case "race":
                return self._race(offer)
        return self._emulated.run(offer)
