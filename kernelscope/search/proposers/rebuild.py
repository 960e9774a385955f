"""Trials are built with less effort, so the winner is built again with all of it."""

from collections.abc import Iterator

from kernelscope.search import choosing
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.trial import Offer


def propose(problem: Problem, history: History) -> Iterator[Offer]:
    leader = choosing.best(problem, history)
    if leader is None or not problem.limits.rebuilds or leader.offer.is_thorough:
        return
    if not (choosing.has_a_final_build(history) or history.judgement(leader.name)):
        yield Offer(
            stage="build",
            name=history.new_name("final"),
            what=f"{leader.name}, built with full effort",
            scheme=leader.scheme,
            beside=(leader.name,),
            is_thorough=True,
        )
