"""The one way from files to results, which the command line and the Python API share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import asdict

from kernelscope.analysis import clock, single
from kernelscope.analysis.costs import kernel_rows
from kernelscope.classify import rules
from kernelscope.classify.kernels import Classifier
from kernelscope.classify.nodes import operators_of
from kernelscope.findings import catalogue, comparing, next_steps, scales, sweep, verdict
from kernelscope.findings.case import Case
from kernelscope.model.events import Scope
from kernelscope.model.results import Analysis, Comparison, LayerInfo, Outcome, Timing
from kernelscope.model.structure import Structure
from kernelscope.model.trace import Trace
from kernelscope.readers import inputs
from kernelscope.readers.text.source import ReadOptions
from kernelscope.support import progress
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.files import shown_name, shown_path
from kernelscope.support.memory import without_collecting
from kernelscope.support.text import count, without_home_folders
from kernelscope.toolchain import gpus, messages
from kernelscope.workflows import models


@dataclass(frozen=True)
class Options:
    rules: Sequence[Path] = ()
    scope: Scope = field(default_factory=Scope)
    nsys: Path | None = None
    model: Path | None = None
    """The ONNX model that the engines were built from."""
    fix_arguments: Sequence[str] = ()
    """The model and the options with which `fix` would build the same engines."""
    latency_ms: float | None = None
    gpu: str | None = None

    @property
    def for_fix(self) -> Sequence[str]:
        return self.fix_arguments or ([shown_path(self.model)] if self.model else [])


@without_collecting()
def analyze(paths: Sequence[Path], options: Options) -> Analysis:
    if len(paths) == 1 and not paths[0].exists() and (chosen := re.fullmatch(r"(.+)#(\d{1,6})", str(paths[0]))):
        whole = analyze([Path(chosen[1])], options)
        engines = whole.engines or [whole]
        if not 1 <= int(chosen[2]) <= len(engines):
            raise KernelscopeError(f"{chosen[1]} holds {count(len(engines), 'engine')}.\nNumber them from #1.")
        return engines[int(chosen[2]) - 1]
    classifier = Classifier(rules.load(options.rules))
    found = inputs.read(paths, ReadOptions(options.scope, options.nsys, tuple(options.rules)))
    structure = models.structure_of(options.model) if options.model else None
    progress.step("analyzing")
    _check_options(found, options)
    runs = [_completed(run, classifier) for run in found.saved]
    runs += [_analyzed(trace, structure, classifier, options) for trace in found.traces]
    for part in (part for run in runs for part in (run, *run.engines) if not part.rules):
        part.rules = classifier.notes_on(label.rule for label in (*part.kernels, *part.layers))
    result = runs[0] if len(runs) == 1 else _side_by_side(runs)
    result.warnings += found.notes
    if len(runs) == 1:
        return result
    result.name = ", ".join(map(shown_name, paths))
    result.comparisons = _planned_comparisons(found.traces, runs[len(found.saved) :], options)
    sweep.conclude(result)
    return result


def compare(baseline: Analysis, candidate: Analysis, fix_arguments: Sequence[str] = ()) -> Comparison:
    for run in (baseline, candidate):
        if run.engines:
            raise KernelscopeError(
                f"{run.name} holds {len(run.engines)} engines or runs ({', '.join(e.name for e in run.engines[:4])}), "
                "and a comparison needs one on each side.\n"
                "Give one engine's folder or files, or add its number to the path, as in PATH#2."
            )
        if not run.costs and not run.timing:
            why = " ".join([f"{run.headline}.", *(f"{message.title}." for message in run.messages[:1])])
            raise KernelscopeError(f"{run.name} has no times to compare. {why}\n{run.next_step or ''}".strip())
    outcome = comparing.compare(baseline, candidate, fix_arguments=fix_arguments)
    return Comparison(
        **asdict(outcome), baseline=next_steps.in_a_pair(baseline), candidate=next_steps.in_a_pair(candidate)
    )


def _check_options(found: inputs.Inputs, options: Options) -> None:
    """No option may be ignored in silence."""
    if options.latency_ms and len(found.traces) + len(found.saved) > 1:
        raise KernelscopeError("--latency is the time of one engine, and the input holds several.\nGive one of them.")
    for run in found.saved:
        if options.scope != Scope() or options.latency_ms:
            raise KernelscopeError(
                f"{run.name} is a saved analysis, which cannot be narrowed or timed anew.\n"
                "Drop that option, or give the files that it was made from."
            )
        given = {"--rules": options.rules, "--gpu": options.gpu, "--model": options.model}
        if ignored := [option for option, value in given.items() if value]:
            run.warnings.append(f"This is a saved analysis, so {' and '.join(ignored)} had no effect on it.")


def _add_what_the_user_knows(trace: Trace, options: Options) -> None:
    if options.latency_ms:
        trace.samples, trace.timing = None, Timing(mean_ms=options.latency_ms, median_ms=options.latency_ms)
    if options.gpu:
        device, own = gpus.named(options.gpu), trace.setup.device
        if device.compute_capability is None:
            raise KernelscopeError(
                f"--gpu {options.gpu} is no GPU that kernelscope knows.\nGive its compute capability, as in 7.0."
            )
        if gpus.differ(device, own):
            raise KernelscopeError(
                f"{trace.name} comes from {own.name or 'another GPU'}, not --gpu {options.gpu}.\nDrop that option."
            )
        own.name, own.compute_capability = own.name or device.name, device.compute_capability


def _completed(saved: Analysis, classifier: Classifier) -> Analysis:
    """With what the release that saved it did not yet work out."""
    for layer in (layer for run in (saved, *saved.engines) for layer in run.layers if not layer.operators):
        layer.operators = operators_of(LayerInfo(name=layer.name, onnx_nodes=layer.onnx_nodes), classifier, {})
    if single.bring_up_to_date(saved, classifier):
        for run in (run for run in (saved, *saved.engines) if run.costs):
            run.headline = verdict.headline(_alone(run))
    for run in (run for run in (saved, *saved.engines) if run.next_command is None):
        _add_next_steps(run, _alone(run), Options())
    sweep.conclude(saved)
    return saved


def _analyzed(trace: Trace, given: Structure | None, classifier: Classifier, options: Options) -> Analysis:
    if own := trace.structure:
        shapes = {name: own.values[name].shape if name in own.values else None for name in own.outputs}
        trace.setup.output_shapes = {name: [-1] if shape is None else shape for name, shape in shapes.items()}
    trace.structure = trace.structure or given  # a run folder knows the very graph that was built
    _add_what_the_user_knows(trace, options)
    analysis = single.analyze(trace, classifier, options.scope)
    if trace.scales:
        analysis.messages = messages.ranked([*analysis.messages, *scales.faults(trace.scales, trace.structure)])
    if trace.structure:
        models.attach(analysis, trace.structure, options.model if trace.structure is given else None, options.rules)
    return _judged(analysis, options)


def _alone(run: Analysis) -> Case:
    return Case(clock.on_clock(run, clock.bases(run)[0]))


def _add_next_steps(run: Analysis, case: Case, options: Options) -> None:
    run.unknowns = list(next_steps.unknowns(case))
    run.next_command = next_steps.next_command(case, run.findings, options.for_fix)


def _judged(analysis: Analysis, options: Options) -> Analysis:
    for part in (*analysis.engines, analysis):
        case = _alone(part)
        part.findings = catalogue.find(case)
        part.headline, part.verdict = verdict.headline(case), verdict.of_run(case, part.findings)
        part.opportunities *= case.is_tensorrt and catalogue.sees_the_engine(case, part.findings)
        part.next_step = next_steps.next_step(part)
        _add_next_steps(part, case, options)
        part.warnings = [without_home_folders(warning) for warning in part.warnings]
        for row in (row for row in part.ranges if "/" in row.name or "\\" in row.name):
            row.name = without_home_folders(row.name)
    if analysis.engines:
        analysis.verdict.text = f"The trace holds {len(analysis.engines)} engines; each is reported on its own."
    return analysis


def _side_by_side(runs: Sequence[Analysis]) -> Analysis:
    """Separate runs. Only the figures that are defined over the whole input are added up."""
    result = Analysis(engines=[engine for run in runs for engine in _engines_of(run)])
    result.headline = f"{count(len(result.engines), 'engine or run', 'engines or runs')}, each reported on its own"
    for engine in result.engines:
        next_steps.among_several(engine)
    result.sources = [source for run in runs for source in run.sources]
    result.warnings = [f"{run.name}: {warning}" for run in runs if run.engines for warning in run.warnings]
    if any(run.totals.kernel_count is not None for run in runs):
        result.kernels = kernel_rows((row.name, row, row.count, row.time_ns) for run in runs for row in run.kernels)
        result.totals.kernel_count = sum(row.count for row in result.kernels)
        result.totals.kernel_time_ns = sum(row.time_ns for row in result.kernels)
    return result


def _engines_of(run: Analysis) -> list[Analysis]:
    for engine in run.engines:
        engine.name = f"{run.name}, {engine.name}"
    return run.engines or [run]


def _planned_comparisons(traces: Sequence[Trace], runs: Sequence[Analysis], options: Options) -> list[Outcome]:
    """The pairs that a run folder was made to compare."""
    by_name = {run.name: run for run in runs if not run.engines}
    outcomes = []
    for trace, run in zip(traces, runs, strict=True):
        for name in trace.baselines:
            if name in by_name and not run.engines:
                outcomes.append(comparing.compare(by_name[name], run, sweep.larger_batch(run, runs), options.for_fix))
                outcomes[-1].batch = run.variant.batch if run.variant else None
    return outcomes
