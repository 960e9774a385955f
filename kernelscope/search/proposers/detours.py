"""Where an engine is much worse than the CPU predicted: the first place at which they part, and a way around it.

A builder's fault shows in the first of the repeated blocks, so the excerpts grow from the start. The place is left
in float, and if that is not enough, so are its repeats.
"""

from collections.abc import Iterator

from kernelscope.search import choosing, excerpts, ladder, wrong_builds
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.trial import Offer, Trial


def _next_excerpt(problem: Problem, history: History, engine: Trial) -> Offer:
    cuts, (good, bad) = excerpts.cuts(problem.net(engine.scheme)), excerpts.bracket(problem, history, engine)
    at = min(2 * good + 3, bad - 1) if bad == len(cuts) else (good + bad) // 2
    what = "where the engine parts from the CPU"
    return Offer(stage="excerpt", what=what, scheme=engine.scheme, parent=engine.name, cut=cuts[at].name)


def propose(problem: Problem, history: History) -> Iterator[Offer]:
    made = choosing.placements(problem, history)
    parted = [trial for trial in made if wrong_builds.parts_from_the_cpu(history, trial)]
    if not (parted and problem.limits.searches):
        return
    engine, plan = parted[0], problem.plan(parted[0].scheme)
    good, bad = excerpts.bracket(problem, history, engine)
    if bad - good > 1:
        yield _next_excerpt(problem, history, engine)
        return
    tried = [trial for trial in history.by(__name__) if trial.offer.stage == "build"]
    if any(trial.holds and not wrong_builds.parts_from_the_cpu(history, trial) for trial in tried):
        return
    alone = ladder.in_float(plan, excerpts.parting(problem, history, engine))
    alike = {site.signature: alone[site.key] for site in plan.sites if site.key in alone}
    repeats = {site.key: alike[site.signature] for site in plan.sites if site.signature in alike}
    for choices in (alone, repeats)[len(tried) :][:1] if alone else ():
        scheme, what = engine.scheme.choosing(choices), "float where the engine parts from the CPU"
        if (problem.estimate(scheme) or 0) < 1:
            yield Offer(
                stage="emulate", name=history.new_name("model", numbers_the_first=True), what=what, scheme=scheme
            )
            yield Offer(stage="build", name=history.new_name("detour"), what=what, scheme=scheme)
