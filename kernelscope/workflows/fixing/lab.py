"""The search's experiments, on a real GPU. An engine's own outputs say how accurate it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kernelscope.analysis import statistics
from kernelscope.capture import engines, plan, runs
from kernelscope.capture import model as models
from kernelscope.capture.engines import Built
from kernelscope.capture.failures import BuildError
from kernelscope.capture.machine import Machine
from kernelscope.capture.plan import Planned
from kernelscope.capture.runner import EngineRunner
from kernelscope.graph.net.index import Net
from kernelscope.graph.placement import suitability
from kernelscope.graph.placement.choices import Key, Site
from kernelscope.model import runfolder
from kernelscope.model.fix import Trial
from kernelscope.model.runfolder import EngineRecord
from kernelscope.model.variant import Variant
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.evaluator import Evaluator
from kernelscope.quantize.metrics.tally import Tally, total
from kernelscope.quantize.recordings import Recording
from kernelscope.quantize.scheme import Scheme
from kernelscope.workflows import analyzing, block_steps, on_gpu
from kernelscope.workflows.fixing import moves
from kernelscope.workflows.fixing.bounds import Bound
from kernelscope.workflows.fixing.evaluation import Candidate, Evaluation, quantized, weighted_operations
from kernelscope.workflows.fixing.moves import Spent, time_in
from kernelscope.workflows.fixing.racing import FP16, FP16_COPY, ORIGINAL, Timed
from kernelscope.workflows.fixing.retreat import Prices
from kernelscope.workflows.fixing.search import Search

TRIAL_LEVEL = 2
"""The builder then times only the likeliest tactics. Their engines were within 3% of the default level's."""
TRIAL_DURATION_S = 0.3
"""The medians are then known to well under the 1% that counts as noise."""
TRIALS_FOLDER = "trials"
LEAST_WORTH = 0.3
"""Of what a multiply's share of the operations suggests. Neighbours can hide what INT8 wins in one layer."""


@dataclass
class _Engine:
    planned: Planned
    built: Built
    scheme: Scheme | None
    candidate: Candidate | None
    tallies: dict[Dataset, Tally]
    spent: list[Spent] | None = None


def timed(record: EngineRecord) -> Timed:
    timing = statistics.summarize(record.compute_ms)
    return Timed(timing.median_ms, timing.noise_ms or 0)


class GpuLab:
    def __init__(self, search: Search, machine: Machine, run: runs.Run) -> None:
        task = self._task = search.task
        self._search, self._machine = search, machine
        self.net, self.release = task.normalized.net, task.release
        self.request = replace(
            task.request, timing_cache=task.request.timing_cache or engines.shared_timing_cache(machine)
        )
        quick = replace(self.request, duration_s=min(TRIAL_DURATION_S, self.request.duration_s))
        self.runner = EngineRunner(quick, machine, run.folder / TRIALS_FOLDER)
        self._outputs = on_gpu.EngineOutputs(self.runner, task.scratch)
        self.engines: dict[str, _Engine] = {}
        self.is_typed = plan.recipe_for(self.request, task.model, "fp16", machine.gpu, machine.tensorrt).strongly_typed
        level = self.request.optimization_level
        self.lowers_the_level = machine.tensorrt["optimization_levels"] and (level is None or level > TRIAL_LEVEL)
        self.baselines: dict[str, Candidate] = {}
        self.is_for_timing = False
        self._evaluator: Evaluator | None = None

    def sites(self, scheme: Scheme) -> Sequence[Site]:
        return self._task.quantizer.plan(scheme).sites

    def build(self, trial: Trial, scheme: Scheme | None, *, thoroughly: bool) -> None:
        task, machine, name = self._task, self._machine, trial.name
        candidate = self._search.candidates.stage(scheme) if scheme else self.baselines.get(name)
        model = models.read(candidate.file) if candidate else task.model
        precision = "fp16" if name in (FP16, FP16_COPY) else model.quantized or "fp16"
        recipe = plan.recipe_for(self.request, model, precision, machine.gpu, machine.tensorrt)
        if candidate or (self.is_typed and name != FP16):
            recipe = replace(recipe, floats=model.floats) if self.is_typed else recipe  # the very file, not a copy
        request = self.request if thoroughly else replace(self.request, optimization_level=TRIAL_LEVEL)
        log = self.runner.folder / name / runfolder.BUILD_LOG
        try:
            built = engines.obtain(request, model, recipe, task.shapes, machine, name, log)
        except BuildError as error:
            raise BuildError(str(error).replace(str(model.path), model.path.name), error.kind, error.nodes) from None
        trial.build_s, trial.reused = built.build_s, built.reused
        variant = Variant(
            precision=precision, cuda_graph=request.cuda_graph, edits=tuple(candidate.edits if candidate else ())
        )
        planned = Planned(name, variant, recipe, task.shapes, () if name == FP16 else (FP16,))
        self.engines[name] = _Engine(planned, built, scheme, candidate, {})

    def _run(self, name: str, dataset: Dataset) -> Recording:
        return self._outputs.of(self.engines[name].planned, self.engines[name].built, dataset)

    @property
    def evaluator(self) -> Evaluator:
        """Against the float model, or against the FP16 engine where only TensorRT can run all of it."""
        task = self._task
        if self._evaluator is None:
            self._evaluator = task.evaluator
            if task.evaluator is None or task.reference.run is None or task.reference.run.hidden:
                judged = task.split.held_out or task.split.steering
                self._evaluator = task.reference.evaluator(
                    judged, task.asked.metric, task.padding, lambda some: self._run(FP16, some)
                )
                task.bound = Bound.of(task.asked, self._evaluator.metric)
        assert self._evaluator is not None
        return self._evaluator

    def tally(self, name: str, datasets: Sequence[Dataset]) -> Tally:
        tallies, split = self.engines[name].tallies, self._task.split
        for dataset in (dataset for dataset in datasets if dataset not in tallies):
            is_reported = split.needs_an_interval(dataset)
            tallies[dataset] = self.evaluator.tally(dataset, self._run(name, dataset), with_interval=is_reported)
        return total([tallies[dataset] for dataset in datasets])

    def judged(self, name: str, time: Timed) -> Timed:
        tally = self.tally(name, self._task.split.deciding)
        return time._replace(error=tally.error, excess=0.0 if self.is_for_timing else self._search.excess(tally))

    def evaluation(self, name: str, time: Timed) -> Evaluation:
        engine, tally = self.engines[name], self.tally(name, self._task.split.deciding)
        share = engine.candidate.int8_share if engine.candidate else None
        if name == ORIGINAL:
            share = quantized(self._task.normalized.given)[1]
        return Evaluation(name, engine.scheme, tally, time.excess, share, time.latency_ms)

    def race(self, names: Sequence[str]) -> dict[str, Timed]:
        chosen = [self.engines[name] for name in names]
        built = {engine.planned.name: engine.built for engine in chosen}
        records = self.runner.measure([engine.planned for engine in chosen], built, logged=False)
        for record in records:
            runs.write_record(self.runner.folder, record)
        return {record.name: self.judged(record.name, timed(record)) for record in records}

    def spent(self, name: str) -> list[Spent]:
        engine = self.engines[name]
        if engine.spent is None:
            warnings = self.runner.trace(engine.planned, engine.built, logged=False)
            engine.planned = replace(engine.planned, warnings=tuple(warnings))
            analysis = analyzing.analyze([self.runner.folder / name], analyzing.Options())
            origins = engine.candidate.origins if engine.candidate else {}
            nodes = {op.name for op in self.net.ops}
            engine.spent = moves.spent_in(analysis, origins, nodes)
            if not self.release.before(10):  # on 8.6, few of a block's steps name their nodes
                engine.spent = moves.with_steps(
                    engine.spent, block_steps.steps(self.runner.folder / name, analysis, nodes)
                )
        return engine.spent

    def _prices(self, name: str, net: Net) -> Prices:
        """The milliseconds that INT8 wins at each multiply. In a compiled block, those go by the operations."""
        mine, theirs, sizes = self.spent(name), self.spent(FP16), weighted_operations(net)
        layers = [{node: set(row.nodes) for row in side for node in row.nodes} for side in (mine, theirs)]
        gain_ms = max(sum(row.time_ms for row in theirs) - sum(row.time_ms for row in mine), 1e-6)
        prices = {}
        for op, size in sizes.items():
            usual, nodes = gain_ms * size / sum(sizes.values()), [side.get(op.name) for side in layers]
            block = (nodes[0] or set()) | (nodes[1] or set())
            prices[op] = (
                max(time_in(theirs, block) - time_in(mine, block), LEAST_WORTH * usual) if all(nodes) else usual
            )
        return prices

    def accurate(self, name: str) -> Iterator[tuple[str, Scheme]]:
        search, scheme = self._search, self.engines[name].scheme
        if scheme and self._task.evaluator:
            # The engine rounds in FP16 as well, so ONNX Runtime must come out better by as much.
            seen = search.excess(self.tally(name, self._task.split.deciding))
            allowed = min(1.0, 0.95 * search.evaluate(scheme).excess / seen)
            yield from search.retreats(scheme, allowed, lambda net: self._prices(name, net))

    def buildable(self, scheme: Scheme, failure: BuildError) -> Scheme | None:
        """TensorRT names the nodes of the layer that has no kernel. Failing that, narrow layers are the likeliest."""
        if failure.kind == "out-of-memory" or self._task.asked.scheme:
            return None
        net, int8 = self._task.quantizer.normalized(scheme).net, self._task.quantizer.plan(scheme).int8
        named = [op for op in net.ops if op.name in failure.nodes]
        near = {*named, *(net.producer.get(edge.tensor) for op in named for edge in op.activations)}
        suspects = {
            Key("precision", op.name) for op in int8 & near or (op for op in int8 if suitability.is_narrow(net, op))
        }
        sites = self.sites(scheme)
        alike = {site.signature for site in sites if site.key in suspects}
        answers = {site.key: "float" for site in sites if site.signature in alike}
        return scheme.choosing(answers) if answers else None
