"""The search's experiments, on a real GPU."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelscope.analysis import statistics
from kernelscope.capture import engines, plan, runs
from kernelscope.capture import model as models
from kernelscope.capture.engines import Built
from kernelscope.capture.machine import Machine
from kernelscope.capture.plan import Planned
from kernelscope.capture.runner import EngineRunner
from kernelscope.graph.ir import files
from kernelscope.graph.ir.runtime import CannotRun
from kernelscope.graph.placement import suitability
from kernelscope.graph.placement.choices import Choices, Key, Site
from kernelscope.model import runfolder
from kernelscope.model.fix import Trial
from kernelscope.model.runfolder import EngineRecord
from kernelscope.model.variant import Variant
from kernelscope.support.errors import KernelscopeError, MissingRequirement
from kernelscope.workflows import analyzing
from kernelscope.workflows.fixing import moves
from kernelscope.workflows.fixing.accuracy import Judge
from kernelscope.workflows.fixing.job import Job, compared_batches
from kernelscope.workflows.fixing.moves import Spent
from kernelscope.workflows.fixing.search import FP16, BuildFailed, Timed

TRIAL_LEVEL = 2
"""The builder then times only the likeliest tactics. Their engines were within 3% of the default level's."""
TRIAL_DURATION_S = 0.3
"""The medians are then known to well under the 1% that counts as noise."""
TRIALS_FOLDER = "trials"


@dataclass
class _Engine:
    planned: Planned
    built: Built
    file: Path
    origins: dict[str, str]
    record: EngineRecord | None = None
    spent: list[Spent] | None = None


def timed(record: EngineRecord) -> Timed:
    timing = statistics.summarize(record.compute_ms)
    errors = [float("inf") if row.relative_error is None else row.relative_error for row in record.deviations]
    return Timed(timing.median_ms, timing.noise_ms or 0, max(errors, default=None))


class GpuLab:
    def __init__(self, job: Job, machine: Machine, run: runs.Run, scratch: Path) -> None:
        self._job, self._machine, self._scratch = job, machine, scratch
        self.net, self.release = job.normalized.net, job.release
        self.request = replace(
            job.request,
            timing_cache=job.request.timing_cache or engines.shared_timing_cache(machine),
            compared_batches=compared_batches(job.model, job.shapes),
        )
        self.runner = EngineRunner(
            replace(self.request, duration_s=min(TRIAL_DURATION_S, self.request.duration_s)),
            machine,
            run.folder / TRIALS_FOLDER,
        )
        self.engines: dict[str, _Engine] = {}
        self.is_typed = plan.recipe_for(self.request, job.model, "fp16", machine.gpu, machine.tensorrt).strongly_typed
        level = self.request.optimization_level
        self.lowers_the_level = machine.tensorrt["optimization_levels"] and (level is None or level > TRIAL_LEVEL)
        self.has_saved = False

    def sites(self, choices: Choices) -> Sequence[Site]:
        return self._job.plan(choices).sites

    def build(self, trial: Trial, choices: Choices | None, *, thoroughly: bool) -> None:
        job, machine, name = self._job, self._machine, trial.name
        model, origins, edits = job.model, dict[str, str](), []
        if choices is not None:
            edits = [step.edit for step in job.plan(choices).split()[0]]
            document, origins = job.make(edits, "fp16" if self.is_typed or job.asked.fp16 else None)
            files.save(document, file := self._scratch / name / job.asked.output.name)
            model = models.read(file)
        precision = "fp16" if name == FP16 or not model.quantized else "int8"
        recipe = plan.recipe_for(self.request, model, precision, machine.gpu, machine.tensorrt)
        if self.is_typed and name != FP16:
            recipe = replace(recipe, floats=model.floats)  # the very file, not a converted copy
        request = self.request if thoroughly else replace(self.request, optimization_level=TRIAL_LEVEL)
        try:
            built = engines.obtain(
                request, model, recipe, job.shapes, machine, name, self.runner.folder / name / runfolder.BUILD_LOG
            )
        except MissingRequirement:
            raise
        except KernelscopeError as error:
            raise BuildFailed(str(error).replace(str(model.path), model.path.name)) from None
        trial.build_s, trial.reused = built.build_s, built.reused
        variant = Variant(precision=precision, cuda_graph=request.cuda_graph, edits=tuple(edits))
        planned = Planned(name, variant, recipe, job.shapes, () if name == FP16 else (FP16,))
        self.engines[name] = _Engine(planned, built, model.path, origins)

    def race(self, names: Sequence[str]) -> dict[str, Timed]:
        chosen = [self.engines[name] for name in names]
        records = self.runner.measure(
            [engine.planned for engine in chosen], {e.planned.name: e.built for e in chosen}, logged=False
        )
        for engine, record in zip(chosen, records, strict=True):
            engine.record = record
            runs.write_record(self.runner.folder, record)
        return {record.name: timed(record) for record in records}

    def spent(self, name: str) -> list[Spent]:
        engine = self.engines[name]
        if engine.spent is None:
            engine.planned = replace(
                engine.planned, warnings=tuple(self.runner.trace(engine.planned, engine.built, logged=False))
            )
            analysis = analyzing.analyze([self.runner.folder / name], analyzing.Options())
            engine.spent = moves.spent_in(analysis, engine.origins, {op.name for op in self.net.ops})
        return engine.spent

    def accurate(self, choices: Choices, error: float, bound: float) -> Choices | None:
        judge = Judge(self._job)
        try:
            # The engine rounds in FP16 as well, so ONNX Runtime must come out better by as much.
            return judge.within(choices, bound * min(1.0, (judge.error(choices) or 0) / error))
        except CannotRun:
            return None

    def buildable(self, choices: Choices, complaint: str) -> Choices | None:
        """TensorRT names the nodes of the layer that has no kernel. Failing that, narrow layers are the likeliest."""
        net, int8 = self.net, self._job.plan(choices).int8
        words = set(re.split(r"[\s,()\[\]{}]+|\.\.\.", complaint.rstrip(".")))
        named = [op for op in net.ops if op.name in words or f"{op.name}." in words]
        near = {*named, *(net.producer.get(edge.tensor) for op in named for edge in op.activations)}
        suspects = int8 & near or {op for op in int8 if suitability.is_narrow(net, op)}
        sites = self.sites(choices)
        alike = {site.signature for site in sites if site.key in {Key("precision", op.name) for op in suspects}}
        answers = {site.key: "float" for site in sites if site.signature in alike}
        return {**choices, **answers} if answers else None

    def save(self, name: str) -> None:
        self._job.deliver(self.engines[name].file)
        self.has_saved = True
