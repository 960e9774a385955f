"""The remedies that cost no time: they change numbers, and never which kernels run. One stays only if it helped."""

from collections.abc import Callable, Iterator
from dataclasses import replace as changed
from typing import get_args

import numpy as np
from msgspec.structs import replace

from kernelscope.quantize import places
from kernelscope.quantize.ranges import STEPS, Method
from kernelscope.quantize.scheme import Scheme
from kernelscope.workflows.fixing.evaluation import Candidates
from kernelscope.workflows.fixing.task import Task

MOST_RETUNED = 8
"""The costliest tensors, for which every method is tried on its own."""
LEAST_GAIN = 0.9
"""Of a tensor's cost. A probe has few samples, so a smaller gain may be chance."""
Proposal = tuple[str, Scheme]


def _own_ranges(task: Task, candidates: Candidates, scheme: Scheme) -> Scheme:
    """Tensors that share a scale change together."""
    quantizer, sensitivity = task.quantizer, candidates.sensitivity(scheme)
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
    return scheme.ranging(own)


def proposals(task: Task, candidates: Candidates, best: Callable[[], Scheme]) -> Iterator[Proposal]:
    """Each builds on the best scheme so far."""
    is_float, quantizer = task.normalized.is_float, task.quantizer
    # FP8's steps grow with the value, so a narrower range wins nothing.
    has_ranges = best().precision == "int8" and any(s.edit.scale_from == "data" for s in quantizer.plan(best()).steps)

    def ranged(method: Method) -> Proposal:
        return f"ranges by {method.replace('-', ' ')}", replace(best(), ranges=method)

    if has_ranges:
        yield ranged("least-squares")
    if is_float and quantizer.smoothed("free"):
        yield "channels evened out", replace(best(), smoothing="free")
    if not has_ranges:
        return
    yield ranged("percentile-99.99")
    yield ranged("percentile-99.9" if best().ranges == "percentile-99.99" else "percentile-99.999")
    if is_float:
        yield "weights rounded by their layer's output", replace(best(), rounding=True)
        yield "biases corrected", replace(best(), bias_correction=True)
    if candidates.probes_are_cheap:
        yield "a range of its own for each costly tensor", _own_ranges(task, candidates, best())
