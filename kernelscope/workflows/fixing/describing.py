"""The account of a search. It follows from the problem and the history, and changes nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kernelscope.graph.placement import reasons
from kernelscope.graph.placement.choices import Key
from kernelscope.model import commands, options
from kernelscope.model import fix as document
from kernelscope.model.fix import Fix, InFloat, Option, Remedy
from kernelscope.model.requests import FixRequest
from kernelscope.quantize import scheme_file
from kernelscope.quantize.scheme import Scheme
from kernelscope.search import choosing, wrong_builds
from kernelscope.search.choosing import Choice
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.proposers import detours as detouring
from kernelscope.search.trial import FIXED, FP16, ORIGINAL, Timed, Trial

FOR_ACCURACY = "they cost too much accuracy"
MOST_NEAR_MISSES = 3


def grouped(reasons: Iterable[tuple[str, str]]) -> list[InFloat]:
    nodes = defaultdict(list)
    for node, why in reasons:
        nodes[why].append(node)
    return [InFloat(nodes=names, why=why) for why, names in nodes.items()]


def _why_in_float(problem: Problem, history: History, scheme: Scheme) -> Iterator[tuple[str, str]]:
    """The plan has the reason for its own answers. Another answer is the user's, or the search's."""
    normalized, candidate = problem.quantizer.normalized(scheme), problem.candidates.of(scheme)
    quantized = {candidate.origins.get(node, node) for node in candidate.int8_nodes}
    quantized |= {edit.node or "" for edit in candidate.edits if edit.action == "conv-to-matmul" and edit.scale}
    for_speed = {key for trial in history.trials for move in trial.offer.moves for key in move.keys}
    first = next(iter(choosing.placements(problem, history)), None)
    detours = (trial for trial in history.by(detouring.__name__) if trial.offer.stage == "build")
    for_a_fault = {
        key for trial in detours if first for key in trial.scheme.choices.keys() - first.scheme.choices.keys()
    }
    plan = problem.plan(scheme)
    for op in sorted((op for op in plan.decisions if op.name not in quantized), key=lambda op: op.index):
        attention, reason = normalized.patterns.attention_of.get(op), plan.decisions[op].reason
        keys = {Key("precision", op.name), Key("edits", op.name)}
        keys |= {Key("attention", attention.scores.name)} if attention else set()
        if keys & problem.kept_float.keys():
            yield op.name, "--keep-float names them"
        elif op in plan.quantized:
            yield op.name, "no data gave a range for their input"
        elif reason is reasons.STRAY:
            yield op.name, "the multiplies before this attention are in float"
        elif reason is not reasons.CHOSEN:
            yield op.name, reason.why
        elif not problem.limits.searches:
            yield op.name, "the scheme says so"
        elif keys & for_a_fault:
            yield op.name, "TensorRT's engine gave wrong values there"
        else:
            yield op.name, "that measured faster" if keys & for_speed else FOR_ACCURACY


def _note_model(problem: Problem, history: History, trial: Trial, result: Fix) -> None:
    scheme, candidate = trial.offer.scheme, problem.candidates.of(trial.offer.scheme)
    repairs = dict.fromkeys(refusal.edit for refusal in problem.normalized.refusals if refusal.edit)
    result.edits = [*repairs, *candidate.edits] if scheme else []
    result.int8_nodes, result.int8_share = candidate.int8_nodes, candidate.int8_share
    result.in_fp32 = grouped(candidate.in_fp32)
    if scheme:
        plan = problem.plan(scheme)
        result.left_out = [step.edit for step in plan.split()[1]]
        result.dropped = [step.edit for step in plan.dropped]
        result.in_float = grouped(_why_in_float(problem, history, scheme))


def _note_accuracy(problem: Problem, history: History, trial: Trial, result: Fix) -> None:
    judgement, original = history.judgement(trial.name), history.judgement(ORIGINAL)
    if accuracy := (judgement or trial).accuracy:
        result.fixed_error = judgement.error_on_all if judgement else accuracy.error
        result.unchecked = accuracy.unchecked
        result.metric = accuracy.score if problem.has_data and judgement else None
        result.expected_drop = accuracy.expected_drop if result.metric else None
    plain = history.judgement(FP16)
    if plain and plain.accuracy and problem.has_data:
        result.fp16_metric = plain.accuracy.score
    if problem.normalized.is_plain and not problem.limits.is_measured:
        result.original_error = 0.0 if problem.evaluator else None
    elif before := plain if problem.normalized.is_float and problem.limits.is_measured else original:
        result.original_error = before.error_on_all


def _note_race(problem: Problem, history: History, choice: Choice, result: Fix) -> None:
    """Before is the model as given, or for a float model its plain FP16 build."""
    for race in history.at("race"):
        before = race.times.get(FP16 if problem.normalized.is_float else ORIGINAL)
        after = race.times.get(choice.role or FIXED)
        result.fp16_ms = race.times[FP16].latency_ms
        result.original_ms = before.latency_ms if before else None
        if after:
            result.fixed_ms, result.noise_ms = after.latency_ms, after.noise_beside(before or race.times[FP16])


def _time(history: History, trial: Trial) -> Timed:
    """A baseline that was built again keeps the time that it had."""
    return choosing.time_of(history, trial.name) if trial is history.named(trial.name) else trial.times[trial.name]


def engines(history: History, choice: Choice) -> Iterator[document.Trial]:
    winner = choice.winner
    answers = winner.scheme.choices.items() if winner and choice.status == "fixed" else None
    explored_from = next((trial.offer.beside[0] for trial in history.at("build") if trial.offer.moves), None)
    for trial in history.at("build"):
        has_helped = answers is not None and (
            trial.name == explored_from
            or (winner is not None and trial.offer.scheme == winner.scheme)
            or any(move.choices.items() & answers for move in trial.offer.moves)
        )
        yield document.Trial(
            name=trial.name,
            what=trial.offer.what,
            latency_ms=None if trial.failure else _time(history, trial).latency_ms,
            error=trial.error,
            kept=trial is winner or has_helped,
            build_s=trial.build_s,
            reused=trial.reused,
            failure=trial.failure.message if trial.failure else None,
        )


def front(problem: Problem, history: History, choice: Choice) -> list[Trial]:
    """With the baselines, and where no placement won, those that came nearest."""
    placements = choosing.placements(problem, history)
    baselines = [
        trial for trial in history.at("build") if trial not in placements and trial is history.named(trial.name)
    ]
    shown = choosing.front(history, placements + baselines)
    shown += [
        trial for trial in (*baselines, choice.winner) if trial and (trial.name == FP16 or trial is choice.winner)
    ]
    if problem.limits.is_measured and choice.status != "fixed":
        shown += sorted(placements, key=lambda trial: choosing.cost(history, trial))[:MOST_NEAR_MISSES]
    return sorted({trial.name: trial for trial in shown}.values(), key=lambda trial: choosing.cost(history, trial))


def fix_command(asked: FixRequest) -> str:
    """With every option that was given."""
    return commands.spell("fix", asked.model, "-o", asked.output, *options.words_of(asked, FixRequest))


def _option(asked: FixRequest, problem: Problem, history: History, trial: Trial, choice: Choice) -> Option:
    """A model that is past the bound, or that TensorRT may build wrongly, gets no command."""
    accuracy, is_accurate = trial.accuracy, choosing.is_accurate(history, trial)
    saved = scheme_file.path_beside(asked.output)
    other = replace(
        asked,
        output=asked.output.with_stem(f"{asked.output.stem}-{trial.name}"),
        scheme=saved.with_name(f"{saved.name}#{trial.name}"),
        measure=False,
        tensorrt=problem.release.option,
        gpu=problem.release.gpu_option,
        fp8=False,
    )
    is_sound = is_accurate and not wrong_builds.is_in_doubt(history, trial, rebuilds=problem.limits.rebuilds)
    can_be_written = choice.winner and trial is not choice.winner and trial.offer.scheme and is_sound
    return Option(
        name=trial.name,
        latency_ms=choosing.cost(history, trial) if problem.limits.is_measured else None,
        int8_share=trial.int8_share,
        error=accuracy.error if accuracy else None,
        metric=accuracy.score.value if accuracy and problem.has_data else None,
        expected_drop=accuracy.expected_drop if accuracy and problem.has_data else None,
        within_bound=is_accurate,
        delivered=trial is choice.winner,
        command=fix_command(other) if can_be_written else None,
    )


def describe(asked: FixRequest, problem: Problem, history: History, choice: Choice) -> Fix:
    """Where nothing is delivered, it describes the first placement."""
    helpful = choosing.helpful_remedies(history)
    result = Fix(
        model=problem.model.path.name,
        output=asked.output.name if choice.winner else None,
        tensorrt=str(problem.release),
        measured=problem.limits.is_measured,
        status=choice.status,
        max_error=problem.bound.max_error,
        max_drop=problem.bound.max_drop,
        precision=problem.normalized.precision,
        real_data=problem.has_data,
        was_steered=problem.has_data and problem.split.judging is None,
        timing_only=problem.is_for_timing,
        interrupted=history.stopped_by == "user",
        builds=history.builds,
        trials=list(engines(history, choice)),
        remedies=[
            Remedy(name=trial.offer.what, error=trial.accuracy.error, kept=trial in helpful)
            for trial in history.at("compare")
            if trial.accuracy
        ],
        front=[_option(asked, problem, history, trial, choice) for trial in front(problem, history, choice)],
    )
    if not problem.limits.is_measured:
        result.measuring_command = fix_command(replace(asked, measure=True, tensorrt=None))
    if shown := choice.winner or next(iter(choosing.placements(problem, history)), None):
        _note_model(problem, history, shown, result)
        _note_accuracy(problem, history, shown, result)
    _note_race(problem, history, choice, result)
    return result
