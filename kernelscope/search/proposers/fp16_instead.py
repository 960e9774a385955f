"""Without a GPU, where no placement is accurate: whether FP16 is, since only then may it be advised."""

from collections.abc import Iterator

from kernelscope.search import choosing
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.trial import FP16, Offer


def propose(problem: Problem, history: History) -> Iterator[Offer]:
    has_failed = history.at("emulate") and choosing.best(problem, history) is None
    if has_failed and problem.has_data and not problem.limits.is_measured:
        yield Offer(stage="emulate", name=FP16, what="FP16, without Q/DQ", scheme=problem.fp16_in_the_file)
