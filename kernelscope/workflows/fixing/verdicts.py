"""The first lines of `fix`'s answer, and its warnings."""

from collections.abc import Iterator

from kernelscope.graph import wording
from kernelscope.model.fix import Fix
from kernelscope.quantize.bound import Assessment
from kernelscope.quantize.metrics.metric import Agreement
from kernelscope.search import choosing, excerpts, wrong_builds
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.trial import FP16, FP16_COPY, ORIGINAL, Trial
from kernelscope.support.text import count, ms, percent
from kernelscope.workflows import scores

NOT_TIMED = "Its speed was not measured."
STAYS_FP32 = "A strongly typed build runs the other layers of this model in FP32. Add --fp16 to make them FP16."
FP8_NOT_TIMED = "FP8's accuracy was checked on the CPU. No engine was built, and the pairs stand where INT8's would."
NOTABLE_EXCESS = 0.5
"""FP16 that uses this much of the bound is worth a warning."""


def _not_compared(problem: Problem, result: Fix) -> str:
    reference = problem.reference
    if reference.failure and result.fixed_error is None:
        return f"The outputs were not checked, because ONNX Runtime could not run the model: {reference.failure.reason}"
    return scores.unchecked(result.unchecked, reference.run.plugins if reference.run else [])


def _accuracy(problem: Problem, result: Fix) -> str:
    said = [_not_compared(problem, result)]
    if result.int8_share:
        said.append(f"{percent(result.int8_share)} of the operations are in {result.precision.upper()}.")
    if looped := problem.normalized.net.looped:
        said.append(f"Inside a Loop or Scan, {count(len(looped), 'multiply stays', 'multiplies stay')} in float.")
    said += [scores.sentence(result.metric)] if result.metric else []
    metric = problem.bound.metric
    if isinstance(metric, Agreement) and result.max_drop is not None and result.expected_drop is not None:
        expected = metric.amount(result.expected_drop)
        said.append(f"From how far the scores moved, {metric.subject} should drop by {expected}.")
    return " ".join(filter(None, said))


def _miscompilation(problem: Problem, history: History) -> str | None:
    """Why the builder cannot be trusted with any placement."""
    if problem.miscompiled:
        return f"{problem.release} can give wrong values in INT8 {problem.miscompiled}"
    if wrong_builds.are_by_chance(history):
        return f"{problem.release} built the same file with pairs once rightly and once wrongly"
    favourite = choosing.favourite(problem, history)
    if favourite and wrong_builds.is_unconfirmed(history, favourite, rebuilds=problem.limits.rebuilds):
        return f"{problem.release} built one placement wrongly, and the way around it was not built with full effort"
    return None


def _why_fp16_unmeasured(problem: Problem, history: History) -> str:
    if why := _miscompilation(problem, history):
        return why
    first = next(iter(choosing.placements(problem, history)), None)
    if first and not first.may_pay and problem.costs(first.scheme).unfuses(problem.plan(first.scheme).quantized):
        return f"Pairs would keep {problem.release} from fusing this attention, which should cost more than they win"
    if any(not trial.may_pay for trial in history.at("emulate")):
        return (
            f"{problem.release} runs in FP32 whatever a transformer leaves out of INT8, and any placement within the "
            "bound should be slower than FP16"
        )
    return "No placement within the bound was found" + " in time" * bool(history.stopped_by)


def _unmeasured(problem: Problem, history: History, result: Fix) -> str:
    not_timed = "The search was stopped before its speed was measured." if problem.limits.is_draft else NOT_TIMED
    if result.status == "fixed":
        return f"Wrote {result.output}, with {count(len(result.edits), 'edit')}. {not_timed}"
    if result.status == "keep-fp16":
        return f"Keep FP16. {_why_fp16_unmeasured(problem, history)}, so {result.output} has no Q/DQ nodes. {not_timed}"
    if result.left_out:
        why = "no edit can be made without data"
    elif result.remaining:
        why = f"`lint` still finds {', '.join(one.id for one in result.remaining)}, and no edit is within the bound"
    elif problem.normalized.is_float:
        why = "; ".join(
            f"{count(len(one.nodes), 'multiply stays', 'multiplies stay')} in float, because {one.why}"
            for one in result.in_float
        )
    else:
        why = "it needs no edits"
    return f"{result.output} is the model as it was: {why or 'nothing in it suits INT8'}."


def _why_fp16(problem: Problem, history: History, result: Fix) -> str:
    """By the trace of the best placement, or else of the first."""
    precision, without = result.precision.upper(), f"so {result.output} has no Q/DQ nodes."
    trial = choosing.best(problem, history) or next(iter(choosing.placements(problem, history)), None)
    if why := _miscompilation(problem, history):
        return f"{why}, {without}"
    if trial is None:
        return f"No {precision} placement was built{' in time' * bool(history.stopped_by)}, {without}"
    taken_ms = choosing.cost(history, trial)
    if taken_ms < (result.fixed_ms or 0) and not choosing.is_accurate(history, trial):
        worst = getattr(_last_word_on(history, trial), "worst", "")
        return f"{precision} took {ms(taken_ms)} ms, but {worst}, and all that are safer are too slow, {without}"
    causes = [f" {one.title}, which costs {ms(one.cost_ms)} ms." for one in trial.findings[:1]]
    return f"The best {precision} placement took {ms(taken_ms)} ms, {without}{''.join(causes)}"


def _measured(problem: Problem, history: History, result: Fix) -> str:
    times = history.at("race")[-1].times
    fp16, original, fixed = result.fp16_ms or 0, result.original_ms, result.fixed_ms or 0
    if result.status == "unchanged":
        return f"{result.output} is the model as it was: no placement beat its {ms(fixed)} ms by more than the noise."
    if result.status == "keep-fp16":
        plain = f", {fp16 / fixed:.2f}× as fast as the plain build's {ms(fp16)} ms" if fixed != fp16 else ""
        if (accuracy := _plain_fp16(history)) and accuracy.is_broken:
            plain += ", which is past the bound"
        return f"Keep FP16, at {ms(fixed)} ms{plain}. {_why_fp16(problem, history, result)}"
    against_fp16 = f"{fp16 / fixed:.2f}× as fast as FP16"
    copy = f" A faster FP16 form of the model took {ms(times[FP16_COPY].latency_ms)} ms." if FP16_COPY in times else ""
    if problem.normalized.is_float or original is None:
        return f"Wrote {result.output}. It is {against_fp16}: {ms(fp16)} → {ms(fixed)} ms.{copy}"
    gains = original - fixed > (result.noise_ms or 0)
    change = f"{original / fixed:.2f}× as fast as before" if gains else "as fast as before, and more accurate"
    return f"Wrote {result.output}. It is {change}: {ms(original)} → {ms(fixed)} ms, and {against_fp16}.{copy}"


def _last_word_on(history: History, trial: Trial | None) -> Assessment | None:
    return (history.judgement(trial.name) or trial).accuracy if trial else None


def _plain_fp16(history: History) -> Assessment | None:
    return _last_word_on(history, history.named(FP16))


def _about_fp16(problem: Problem, history: History) -> str:
    if not problem.has_data:
        return "Give real samples with --calib."
    plain = _plain_fp16(history)
    if plain and plain.is_broken:
        return f"FP16 is past the bound too: {plain.worst}. Stay with FP32, or raise the bound."
    return (
        "Keep FP16, which is within the bound, or raise the bound." if plain else "Raise the bound, or stay in float."
    )


def _past_the_bound(problem: Problem, history: History, result: Fix, first: Assessment) -> str:
    judged = [trial.accuracy for trial in choosing.failed_judgements(history) if trial.accuracy]
    if doubts := [accuracy for accuracy in judged if not accuracy.is_broken]:
        needed = problem.split.to_give(min(accuracy.samples_needed for accuracy in doubts))
        return (
            f"Nothing was written: the samples are too few to tell whether a model is within {problem.bound}. On the "
            f"{count(doubts[0].score.samples, 'sample')} that judge, {doubts[0].worst}, but the loss could be "
            f"twice the bound. Give about {needed}."
        )
    if not problem.limits.searches:
        return f"Nothing was written. With this scheme, {first.worst}, past {problem.bound}. Leave out --scheme."
    precision, advice = result.precision.upper(), _about_fp16(problem, history)
    if first.unchecked:
        advice = f"The length of {first.unchecked[0]} changes, so judge it with --metric file.py:function. {advice}"
    return (
        f"Nothing was written: {precision} is not worth having on this model. With the edits, {first.worst}, and no "
        f"placement that was tried and keeps any {precision} comes within the bound, {problem.bound}. {advice}"
    )


def _not_written(problem: Problem, history: History, result: Fix) -> str:
    leader, placements = choosing.best(problem, history), choosing.placements(problem, history)
    if problem.is_for_timing and result.fp16_ms:
        took = f"With pairs it took {ms(result.fixed_ms)} ms" if result.fixed_ms else "No placement built"
        return (
            f"Nothing was written, because the new scales came from noise: this run is for timing only. "
            f"{took}, against {ms(result.fp16_ms)} ms in FP16. Give samples with --calib to get the model."
        )
    winner = choosing.choose(problem, history).winner or leader
    if winner and history.judgement(winner.name) and not is_checked(problem, history, winner):
        return (
            f"Nothing was written, because {problem.bound} could not be checked. {_not_compared(problem, result)} "
            "Leave out the bound, or give a metric of your own with --metric file.py:function."
        )
    original, plain = _last_word_on(history, history.named(ORIGINAL)), _plain_fp16(history)
    if history.at("race") and original and not original.holds and (leader or (plain and plain.holds)):
        return (
            f"Nothing was written. In the model as given, {original.worst}, which is past {problem.bound}, and "
            f"all that is within the bound is slower. {_about_fp16(problem, history)}"
        )
    if plain and not plain.holds and (why := _miscompilation(problem, history)):
        return f"Nothing was written. {why}. {_about_fp16(problem, history)}"
    first = _last_word_on(history, placements[0]) if placements else plain
    if first is None or first.holds or (history.stopped_by and not history.at("race")):
        return "Nothing was written: the search was stopped before it had a model within the bound."
    return _past_the_bound(problem, history, result, first)


def is_checked(problem: Problem, history: History, trial: Trial) -> bool:
    """Whether all that the user asked to bound was measured."""
    accuracy = _last_word_on(history, trial)
    return accuracy.is_complete if accuracy else problem.bound.can_be_checked(None)


def verdict(problem: Problem, history: History, result: Fix) -> str:
    if result.output is None:
        return _not_written(problem, history, result)
    said = _measured(problem, history, result) if result.measured else _unmeasured(problem, history, result)
    return f"{said} {_accuracy(problem, result)}".strip()


def _surprises(problem: Problem, history: History, result: Fix) -> Iterator[str]:
    plain = _plain_fp16(history)
    if plain and result.fp16_metric and plain.excess > NOTABLE_EXCESS:
        yield f"FP16 alone already loses accuracy: {plain.worst}."
    baseline = history.named(FP16)
    if baseline and problem.limits.rebuilds and not baseline.offer.is_thorough and result.fixed_ms != result.fp16_ms:
        yield "Plain FP16 was built only with a trial's effort. Yours may be faster, and the gain then smaller."
    for trial in (one for one in history.at("build") if wrong_builds.parts_from_the_cpu(history, one)):
        error, expected = trial.error, wrong_builds.predicted_error(history, trial)
        is_steady = not wrong_builds.are_by_chance(history)  # or the excerpts were right by chance too
        place = excerpts.parting(problem, history, trial) if is_steady else []
        said = [f"The error of the engine {trial.name} is {error:.1%} where the CPU predicted {expected:.1%}."]
        said += [f"They first part at {wording.some([op.name for op in place])}."] if place else []
        if result.int8_nodes:
            said.append("Ship the engine that was saved with the model, or check your build with `evaluate --on gpu`.")
        yield " ".join(said)
        return


def measured_meanwhile(history: History, result: Fix) -> Iterator[str]:
    """What a model with pairs, which there was no time to build, has to beat."""
    if result.int8_nodes and (fastest := choosing.fastest_fp16(history)):
        plain_ms, least_ms = (ms(choosing.time_of(history, name).latency_ms) for name in (FP16, fastest.name))
        form = f", and its faster form {least_ms} ms" if fastest.name != FP16 else ""
        yield f"Plain FP16 took {plain_ms} ms{form}. {result.output} is worth having only if it takes less."


def warnings(problem: Problem, history: History, result: Fix) -> Iterator[str]:
    if history.stopped_by == "user":
        can_go_on = result.measured or problem.limits.is_draft
        yield "The search was stopped." + " Run the same command again to go on from the cached engines." * can_go_on
    elif history.stopped_by:
        limit = "10 minutes" if problem.limits.time_s is None else "--time-limit"
        yield f"The search stopped early, to keep to {limit}. A longer --time-limit may find a better model."
    for trial in history.trials:
        if trial.failure and trial.failure.kind == "out-of-memory":
            yield f"{trial.name} was not tried, because its build ran out of memory."
    if result.output and not problem.bound.has_data and result.fixed_error is not None:
        yield scores.NOISE_ONLY
    if result.output and result.was_steered:
        yield "There was one sample, which set the scales and also judged them. Give about 64 to bound the accuracy."
    if result.measured:
        yield from _surprises(problem, history, result) if problem.has_data else ()
    elif result.output:
        yield from [FP8_NOT_TIMED] * (result.precision == "fp8")
        yield from [STAYS_FP32] * (
            problem.is_strongly_typed and (problem.start.floats or problem.model.floats) == "fp32"
        )
