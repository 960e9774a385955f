"""The plan's own placement with the remedies that helped, or what the draft chose.

Where it does not build, the suspects stay in float.
"""

from collections.abc import Iterator

from kernelscope.graph.placement import suitability
from kernelscope.graph.placement.choices import Key
from kernelscope.quantize.scheme import Scheme
from kernelscope.search import choosing
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.trial import FP16, Failure, Offer

MOST_ATTEMPTS = 4
WHAT = "the edits that lint gives"


def _buildable(problem: Problem, scheme: Scheme, failure: Failure) -> Scheme | None:
    """TensorRT names the nodes of the layer that has no kernel. Failing that, narrow layers are the likeliest."""
    net, plan = problem.net(scheme), problem.plan(scheme)
    named = [op for op in net.ops if op.name in failure.nodes]
    near = {*named, *(net.producer.get(edge.tensor) for op in named for edge in op.activations)}
    suspects = plan.quantized & near or {op for op in plan.quantized if suitability.is_narrow(net, op)}
    keys = {Key("precision", op.name) for op in suspects}
    alike = {site.signature for site in plan.sites if site.key in keys}
    answers = {site.key: "float" for site in plan.sites if site.signature in alike}
    return scheme.choosing(answers) if answers else None


def propose(problem: Problem, history: History) -> Iterator[Offer]:
    tried = history.by(__name__)
    if problem.miscompiled or (problem.limits.is_measured and not history.named(FP16)):
        return
    if not tried and problem.limits.is_measured:
        drafted = choosing.best(problem.draft, history.draft) if history.draft else None
        scheme = drafted.scheme if drafted else choosing.remedied(problem, history)
        yield Offer(stage="build", name="repair", what=drafted.offer.what if drafted else WHAT, scheme=scheme)
    elif not tried:
        closes = any(trial.excess <= 1 for trial in choosing.helpful_remedies(history))
        scheme = choosing.remedied(problem, history)
        yield Offer(stage="emulate", name="model-1", what=WHAT, scheme=scheme, closes=closes)
    elif (failure := tried[-1].failure) and problem.limits.searches and len(tried) < MOST_ATTEMPTS:
        can_help = problem.limits.is_measured and failure.kind != "out-of-memory"
        if can_help and (other := _buildable(problem, tried[-1].scheme, failure)):
            yield Offer(
                stage="build", name=history.new_name("repair"), what="float where the builder failed", scheme=other
            )
