"""The first lines of `fix`'s answer."""

from kernelscope.model.fix import Fix
from kernelscope.quantize.metrics.tally import Tally
from kernelscope.support.text import count, ms, percent
from kernelscope.workflows import scores
from kernelscope.workflows.fixing.evaluation import Evaluation
from kernelscope.workflows.fixing.task import Task

STOPPED = "Nothing was written: the search was stopped before it had a model within the bound."


def _not_compared(task: Task, tally: Tally | None) -> str:
    if tally is None:
        reason = task.reference.failure.reason if task.reference.failure else ""
        return f"The outputs were not checked, because ONNX Runtime could not run the model: {reason}"
    return scores.unchecked(tally, task.reference.run.plugins if task.reference.run else [])


def accuracy(task: Task, result: Fix, tally: Tally | None) -> str:
    said = [_not_compared(task, tally)]
    if result.int8_share and result.status != "keep-fp16":
        said.append(f"{percent(result.int8_share)} of the operations are in {task.normalized.precision.upper()}.")
    if looped := task.normalized.net.looped:
        said.append(f"Inside a Loop or Scan, {count(len(looped), 'multiply stays', 'multiplies stay')} in float.")
    if result.metric:
        said.append(scores.sentence(result.metric))
        if result.max_drop is None and result.metric.value is not None:
            said.append(f"That is not bounded; --metric {result.metric.name} --max-drop X would bound it.")
    return " ".join(filter(None, said))


def unchecked_bound(task: Task, tally: Tally | None) -> str:
    return (
        f"Nothing was written, because {task.bound} could not be checked. {_not_compared(task, tally)} "
        "Leave out the bound, or give a metric of your own with --metric file.py:function."
    )


def past_the_bound(task: Task, nearest: Evaluation) -> str:
    tally, metric, precision = nearest.tally, task.bound.metric, task.normalized.precision.upper()
    assert tally is not None
    loses = f"the outputs are {percent(tally.error or 0)} from those of the model without Q/DQ"
    if task.bound.max_drop is not None and (drop := metric.expected_drop(tally)) is not None:
        loses += f", and {metric.name} is expected to drop by {scores.amount(metric.score(tally), drop)}"
    if task.asked.scheme:
        return f"Nothing was written. With this scheme, {loses}, which is past {task.bound}. Leave out --scheme."
    advice = "Keep FP16, or raise the bound." if task.has_data else "Give real samples with --calib."
    if tally.unchecked:
        advice = f"The length of {tally.unchecked[0]} changes, so judge it with --metric file.py:function. {advice}"
    return (
        f"Nothing was written: {precision} is not worth having on this model. With the edits, {loses}, and no "
        f"placement that keeps any {precision} comes within {task.bound}. {advice}"
    )


def unmeasured(task: Task, result: Fix) -> str:
    if result.status == "fixed":
        return f"Wrote {result.output}, with {count(len(result.edits), 'edit')}. Its speed was not measured."
    if result.left_out:
        why = "no edit can be made without data"
    elif result.remaining:
        why = f"`lint` still finds {', '.join(one.id for one in result.remaining)}, and no edit is within the bound"
    elif task.normalized.is_float:
        why = "; ".join(
            f"{count(len(one.nodes), 'multiply stays', 'multiplies stay')} in float, because {one.why}"
            for one in result.in_float
        )
    else:
        why = "it needs no edits"
    return f"{result.output} is the model as it was: {why or 'nothing in it suits INT8'}."


def measured(result: Fix, nearest_ms: float | None, *, was_float: bool) -> str:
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
        best = "No INT8 placement built and was accurate enough"
        best = best if nearest_ms is None else f"The best INT8 placement within the bound took {ms(nearest_ms)} ms"
        return f"Keep FP16, at {ms(fp16)} ms. {best}, so {result.output} has no Q/DQ nodes."
    return (
        f"Nothing was written. The model as given is {percent(result.original_error or 0)} from the float model's "
        "outputs, which is past --max-error or --max-drop, and every placement within the bound is slower. Raise the "
        "bound, or keep FP16."
    )


def stopped(task: Task, stop: BaseException) -> str:
    if isinstance(stop, KeyboardInterrupt):
        return (
            "The search was stopped."
            + " Run the same command again to go on from the cached engines." * task.asked.measure
        )
    limit = "10 minutes" if task.clock.limit_s is None else "--time-limit"
    return f"The search stopped early, to keep to {limit}. A longer --time-limit may find a better model."
