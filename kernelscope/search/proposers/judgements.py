"""Whatever could be delivered, or is reported beside it, runs on the samples that were kept back."""

from collections.abc import Iterator

from kernelscope.search import choosing
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.trial import ORIGINAL, Offer


def propose(problem: Problem, history: History) -> Iterator[Offer]:
    finalists = choosing.finalists(problem, history)
    for trial in reversed(finalists.values()):
        yield Offer(stage="judge", parent=trial.name, scheme=trial.offer.scheme, closes=True)
    if not problem.limits.is_measured and choosing.best(problem, history) and not problem.normalized.is_plain:
        yield Offer(stage="judge", parent=ORIGINAL, closes=True)
