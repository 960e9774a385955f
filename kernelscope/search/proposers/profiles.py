"""Narrower optimization profiles, or padded buckets, for the fastest FP16 engine and the best placement.

A profile takes as long to build as a whole engine. So two blocks first show what it is worth to fix each axis, and
only the layouts that should then win are built.
"""

from collections.abc import Iterator, Sequence
from itertools import count

from kernelscope.model.workload import Profile, size_of
from kernelscope.quantize.scheme import Scheme
from kernelscope.search import choosing, excerpts, layouts
from kernelscope.search.history import History
from kernelscope.search.layouts import Estimate, Fixed
from kernelscope.search.problem import Problem
from kernelscope.search.trial import EXCERPT, FP16, FP16_COPY, RIVALS_EXCERPT, Offer, Trial
from kernelscope.support import text

MOST_BUILDS = 4
WORTH_A_BUILD = 0.03
"""Of the favourite's time."""
_FIXED = {
    Fixed(True, True): "one shape",
    Fixed(length=True): "a fixed length",
    Fixed(rows=True): "a fixed batch",
    Fixed(): "a narrower range",
}
_PADDED = {Fixed(True, True): "rows and length", Fixed(length=True): "length", Fixed(rows=True): "rows"}


def _shares(problem: Problem, history: History) -> dict[Fixed, float]:
    return {
        layouts.fixed_in(problem.workload, trial.offer.profiles[0]): trial.times[EXCERPT].latency_ms
        / trial.times[RIVALS_EXCERPT].latency_ms
        for trial in history.at("probe")
        if trial.times and trial.offer.profiles
    }


def _candidates(problem: Problem, estimate: Estimate) -> Iterator[tuple[int, Fixed, tuple[Profile, ...]]]:
    """Each has a number, which stays the same when the estimate changes."""
    most = problem.limits.profiles
    for kind, padded in enumerate(layouts.paddings(problem.workload)):
        for step, profiles in zip(count(kind * most), layouts.layouts(estimate, padded, most)):
            yield step, padded, profiles


def _probes(problem: Problem, history: History, leader: Trial, estimate: Estimate) -> Iterator[Offer]:
    """One profile of each kind from the finest layouts: the one nearest to the usual shape in size."""
    workload, cut = problem.workload, excerpts.after_the_first_blocks(problem.net(leader.scheme))
    finest = {padded: profiles for _, padded, profiles in _candidates(problem, estimate)}
    if cut is None or len(finest) < 2:  # there is nothing to choose between
        return
    narrow = [profile for profiles in finest.values() for profile in profiles if profile != workload.wide]
    narrow.sort(key=lambda profile: abs(size_of(profile.opt) - size_of(workload.usual)))
    done = {trial.offer.step for trial in history.at("probe")}
    for step, (fixed, what) in enumerate(_FIXED.items()):
        alike = tuple(profile for profile in narrow if layouts.fixed_in(workload, profile) == fixed)
        if alike and step not in done:
            yield Offer(stage="probe", what=what, scheme=leader.scheme, cut=cut.name, profiles=alike[:1], step=step)


def _scheme_for(problem: Problem, history: History, rival: Trial, profiles: Sequence[Profile]) -> Scheme | None:
    """A form that the wide profile rules out gets its chance where each profile fixes an axis."""
    if not problem.varies_two_axes:
        return rival.offer.scheme
    tried = (trial for trial in history.at("build") if trial.offer.scheme == problem.fastest_form)
    has_failed = any(trial.failure or not choosing.is_accurate(history, trial) for trial in tried)
    is_safe = all(any(layouts.fixed_in(problem.workload, profile)) for profile in profiles)
    return problem.fastest_form if is_safe and not has_failed else problem.fp16_form


def _builds(problem: Problem, history: History, rival: Trial, estimate: Estimate) -> Iterator[Offer]:
    """One of each kind of padding, since a second would differ from it by less than the estimate's error."""
    workload, favourite = problem.workload, choosing.favourite(problem, history) or rival
    built = (trial.offer for trial in history.at("build"))
    kinds = {(one.scheme, layouts.padded_axes(workload, one.profiles)) for one in built if one.profiles}
    unit_ms = choosing.cost(history, rival) / estimate.priced(rival.offer.profiles or [workload.wide])
    for step, _, profiles in _candidates(problem, estimate):
        scheme, padded = _scheme_for(problem, history, rival, profiles), layouts.padded_axes(workload, profiles)
        gain_ms = choosing.cost(history, favourite) - unit_ms * estimate.priced(profiles)
        if (scheme, padded) not in kinds and gain_ms > WORTH_A_BUILD * choosing.cost(history, favourite):
            how = f", with the {_PADDED[padded]} padded" if any(padded) else ""
            layout = text.count(len(profiles), "profile") + how
            other = "the faster form" if scheme and scheme.rewrites else FP16
            yield Offer(
                stage="build",
                name=history.new_name(FP16_COPY if rival.is_baseline else "profiles"),
                what=f"{rival.name if scheme == rival.offer.scheme else other} in {layout}",
                scheme=scheme,
                profiles=profiles,
                gain_ms=gain_ms,
                step=step,
            )


def propose(problem: Problem, history: History) -> Iterator[Offer]:
    plain, leader = history.named(FP16), choosing.favourite(problem, history)
    if not (problem.workload.has_several and problem.limits.is_measured and plain and leader) or history.at("judge"):
        return
    if sum(trial.offer.stage == "build" for trial in history.by(__name__)) >= MOST_BUILDS:
        return
    estimate = Estimate.fitted(problem.workload, plain.by_shape[FP16], _shares(problem, history))
    if probes := list(_probes(problem, history, leader, estimate)):
        yield from probes
        return
    for rival in filter(None, (choosing.fastest_fp16(history), choosing.best(problem, history))):
        yield from _builds(problem, history, rival, estimate)


def propose_first(problem: Problem, history: History) -> Iterator[Offer]:
    """Before any placement is built, where the draft shows that INT8 will win less than profiles can."""
    drafted = choosing.best(problem.draft, history.draft) if history.draft else None
    is_first = not any(trial.offer.stage == "build" for trial in history.by(__name__))
    if history.draft and is_first and (drafted is None or drafted.estimate is not None):
        yield from propose(problem, history)
