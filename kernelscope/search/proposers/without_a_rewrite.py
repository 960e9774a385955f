"""A rewrite is expected to pay, and only a measurement shows it. So the winner is tried without each."""

from collections.abc import Iterator

from msgspec.structs import replace

from kernelscope.search import choosing
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.trial import Offer


def propose(problem: Problem, history: History) -> Iterator[Offer]:
    leader = choosing.best(problem, history)
    if leader is None or not (problem.limits.is_measured and problem.limits.searches) or history.at("judge"):
        return
    done = {trial.offer.step for trial in history.by(__name__)}
    for step, name in enumerate(problem.start.rewrites):
        if step not in done:
            yield Offer(
                stage="build",
                name=history.new_name("plainer"),
                what=f"{leader.name}, without {name}",
                scheme=replace(leader.scheme, rewrites=tuple(one for one in leader.scheme.rewrites if one != name)),
                beside=(leader.name,),
                is_thorough=leader.offer.is_thorough,
                step=step,
            )
