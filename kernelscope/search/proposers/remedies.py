"""Remedies that cost no time: they change numbers, and never which kernels run. Each builds on those that helped."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace as changed
from typing import get_args

import numpy as np
from msgspec.structs import replace

from kernelscope.quantize import places
from kernelscope.quantize.ranges import STEPS, Method
from kernelscope.quantize.scheme import Scheme
from kernelscope.search import choosing
from kernelscope.search.history import History
from kernelscope.search.problem import DRAFTS_SHARE, Problem
from kernelscope.search.trial import Offer

MOST_RETUNED = 8
"""The costliest tensors, for which every method is tried on its own."""
LEAST_GAIN = 0.9
"""Of a tensor's cost. A probe has few samples, so a smaller gain may be chance."""
SHARE_OF_THE_TIME = 0.4
"""The rest is for the builds, or for a retreat."""
HOPELESS = 1.25
"""An INT8 that is estimated at this share of FP16's time needs no better accuracy."""
Remedied = tuple[str, Scheme] | None


def _has_ranges(problem: Problem, scheme: Scheme) -> bool:
    """FP8's steps grow with the value, so a narrower range wins nothing."""
    return scheme.precision == "int8" and any(step.edit.scale_from == "data" for step in problem.plan(scheme).steps)


def _ranged(problem: Problem, scheme: Scheme, method: Method) -> Remedied:
    remedied = f"ranges by {method.replace('-', ' ')}", replace(scheme, ranges=method)
    return remedied if _has_ranges(problem, scheme) else None


def _reformed(problem: Problem, what: str, scheme: Scheme) -> Remedied:
    """A remedy that changes the float model's weights, where it finds a place."""
    return (what, scheme) if problem.normalized.is_float and problem.quantizer.changed(scheme) else None


def _attended(problem: Problem, scheme: Scheme) -> Remedied:
    applies = problem.normalized.is_float and _has_ranges(problem, scheme)
    is_quantized = any(site.key.kind == "attention" and site.chosen == "int8" for site in problem.plan(scheme).sites)
    return ("attention balanced", replace(scheme, attention=True)) if applies and is_quantized else None


def _another_percentile(problem: Problem, scheme: Scheme) -> Remedied:
    return _ranged(problem, scheme, "percentile-99.9" if scheme.ranges == "percentile-99.99" else "percentile-99.999")


def _rounded(problem: Problem, scheme: Scheme) -> Remedied:
    applies = problem.normalized.is_float and _has_ranges(problem, scheme)
    return ("weights rounded by their layer's output", replace(scheme, rounding=True)) if applies else None


def _bias_corrected(problem: Problem, scheme: Scheme) -> Remedied:
    applies = problem.normalized.is_float and _has_ranges(problem, scheme)
    return ("biases corrected", replace(scheme, bias_correction=True)) if applies else None


def _means_corrected(problem: Problem, scheme: Scheme) -> Remedied:
    applies = problem.normalized.is_float and _has_ranges(problem, scheme)
    corrected = replace(scheme, bias_correction=False, mean_correction=True)
    return ("biases corrected for the whole error", corrected) if applies else None


def _own_ranges(problem: Problem, scheme: Scheme) -> Remedied:
    """Tensors that share a scale change together."""
    if not (problem.probes_are_cheap and _has_ranges(problem, scheme)):
        return None
    quantizer, sensitivity = problem.quantizer, problem.sensitivity(scheme)
    tensors = [one for one in places.places_of(quantizer.unhalved(scheme)) if not one[0].is_weights]
    own = dict[str, Method]()
    limits = {method: quantizer.ranges(replace(scheme, ranges=method)) for method in get_args(Method)}
    worst = [one for one, _ in sensitivity.ranked(tensors)[:MOST_RETUNED]]
    for scale in dict.fromkeys(one[0].scale.tobytes() for one in worst):
        group = [place for one in tensors for place in one if place.scale.tobytes() == scale]
        names = [place.tensor for place in group if place.tensor in limits["max"]]
        least = LEAST_GAIN * sensitivity.tally(group).squared_error
        for method, found in limits.items() if names else ():
            other = np.asarray(max(found[name] for name in names) / STEPS, group[0].scale.dtype)
            cost = sensitivity.tally([changed(place, scale=other) for place in group]).squared_error
            if cost < least:
                least, own = cost, own | dict.fromkeys(names, method)
    return "a range of its own for each costly tensor", scheme.ranging(own)


Remedy = Callable[[Problem, Scheme], Remedied]
RANGES: Sequence[Remedy] = (
    lambda problem, scheme: _ranged(problem, scheme, "least-squares"),
    lambda problem, scheme: _ranged(problem, scheme, "percentile-99.99"),
    _another_percentile,
)
"""They need no new statistics, and often help most, so they are tried even when the others have had their time."""
REMEDIES: Sequence[Remedy] = (
    lambda problem, scheme: _reformed(problem, "the residual stream rotated", replace(scheme, rotation=True)),
    _attended,
    lambda problem, scheme: _reformed(problem, "channels evened out", replace(scheme, smoothing="free")),
    *RANGES,
    _rounded,
    _bias_corrected,
    _means_corrected,
    _own_ranges,
)


def _has_had_its_time(problem: Problem, history: History) -> bool:
    limits = problem.limits
    if limits.is_draft:
        return history.elapsed_s > SHARE_OF_THE_TIME / DRAFTS_SHARE * (limits.time_s or limits.patience_s)
    is_late = limits.time_s and history.elapsed_s > SHARE_OF_THE_TIME * limits.time_s
    return bool(is_late and not choosing.is_promising(history))


def propose(problem: Problem, history: History) -> Iterator[Offer]:
    is_possible = problem.limits.searches and problem.evaluator and problem.split.scales and not history.draft
    is_possible = is_possible and not problem.miscompiled
    if not is_possible or history.stopped_by or history.at("emulate", "build"):
        return
    if not (tried := history.by(__name__)):
        if any(step.rounds for step in problem.plan(problem.start).split()[0]):
            yield Offer(stage="compare", what="ranges by the maximum", scheme=problem.start)
        return
    if (problem.estimate(problem.start) or 0) > HOPELESS:
        return
    leader, done = choosing.remedied(problem, history), tried[-1].offer.step
    for step, remedy in enumerate(REMEDIES[done:], done + 1):
        if remedy not in RANGES and _has_had_its_time(problem, history):
            continue
        if (remedied := remedy(problem, leader)) and remedied[1] != leader:
            yield Offer(stage="compare", what=remedied[0], scheme=remedied[1], step=step)
            return
