"""Without builds, where no placement will do: whether FP16 is accurate, since only then may it be advised.

Its faster form is delivered where INT8 would be slower, and is the last resort when the time is up.
"""

from collections.abc import Iterator

from kernelscope.search import choosing
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.trial import FP16, FP16_COPY, Offer


def propose(problem: Problem, history: History) -> Iterator[Offer]:
    limits = problem.limits
    if limits.is_measured or choosing.best(problem, history):
        return
    would_lose = not all(trial.may_pay for trial in history.at("emulate"))
    is_late = history.stopped_by == "time" and problem.normalized.is_float
    is_wanted = limits.is_draft or is_late or would_lose or bool(problem.miscompiled)
    if is_wanted or (history.at("emulate") and problem.has_data):
        what, plain = "FP16, without Q/DQ", history.named(FP16)
        yield Offer(stage="emulate", name=FP16, what=what, scheme=problem.fp16_in_the_file, closes=is_wanted)
        if is_wanted and plain and plain.holds:
            yield Offer(stage="emulate", name=FP16_COPY, what=what, scheme=problem.fp16_form, closes=True, step=1)
        if history.named(FP16_COPY):
            yield Offer(stage="judge", parent=FP16_COPY, scheme=problem.fp16_form, closes=True)
