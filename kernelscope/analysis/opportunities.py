"""The largest costs outside the multiplies, each with the remedy that a rule gives it."""

import heapq
from collections import defaultdict
from functools import cache

from kernelscope.analysis.releases import release_of_run
from kernelscope.classify.kernels import Classifier
from kernelscope.model.results import Analysis, Opportunity
from kernelscope.model.vocabulary import MULTIPLY_ROLES, QUANTIZED_TYPES, UNKNOWN, Role
from kernelscope.toolchain import naming

LEAST_SHARE = 0.03
"""Two builds of one model differ by about this much."""
MOST_NAMES = 5


def find(analysis: Analysis, classifier: Classifier) -> list[Opportunity]:
    whole_ms, release = sum(cost.time_ms for cost in analysis.costs), release_of_run(analysis)
    fitting = [rule for rule in classifier.book.remedies if rule.is_for(release)]
    in_a_block = [naming.is_in_a_block(row.name) or naming.is_opaque(row.name, row.type) for row in analysis.layers]
    # A calibrator quantizes only what lies outside the compiled blocks.
    places = {
        None if cost.layer_index is None else in_a_block[cost.layer_index]
        for cost in analysis.costs
        if cost.role in MULTIPLY_ROLES and cost.precision in QUANTIZED_TYPES
    }

    @cache
    def suiting(role: Role, inside: bool) -> list[int]:
        quantized = inside in places or None in places
        return [
            at
            for at, rule in enumerate(fitting)
            if role in rule.roles and rule.compiled in (None, inside) and rule.quantized in (None, quantized)
        ]

    spent: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for cost in analysis.costs:
        if cost.role not in MULTIPLY_ROLES and cost.role != UNKNOWN:
            layer = cost.layer_index
            name = cost.kernel or (analysis.layers[layer].name if layer is not None else "")
            inside = naming.is_generated(name) or (layer is not None and in_a_block[layer])
            for at in suiting(cost.role, inside):
                if classifier.fits(fitting[at], name):
                    spent[at][name] += cost.time_ms
                    break
    found = [
        Opportunity(
            id=fitting[at].id,
            title=fitting[at].title,
            time_ms=time_ms,
            share=time_ms / whole_ms,
            remedy=fitting[at].remedy,
            names=heapq.nlargest(MOST_NAMES, times, key=times.__getitem__),
        )
        for at, times in spent.items()
        if (time_ms := sum(times.values())) > LEAST_SHARE * whole_ms
    ]
    return sorted(found, key=lambda one: -one.time_ms)
