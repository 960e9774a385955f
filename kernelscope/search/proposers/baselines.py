"""The engines to beat: the plain FP16 build, a faster FP16 copy, and the model as given."""

from collections.abc import Iterator

from msgspec.structs import replace

from kernelscope.model.options import FEWEST_BUILDS
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.trial import FP16, FP16_COPY, ORIGINAL, Offer

FEWEST_BUILDS_FOR_A_COPY = FEWEST_BUILDS + 3


def propose(problem: Problem, history: History) -> Iterator[Offer]:
    if not problem.limits.is_measured:
        return
    plain, copy = problem.plain_fp16, replace(problem.fp16_in_the_file, rewrites=problem.start.rewrites)
    yield Offer(stage="build", name=FP16, what="the model without Q/DQ", scheme=plain, is_thorough=True, closes=True)
    may_be_faster = copy != plain and (copy.rewrites or problem.model.has_attention)
    if may_be_faster and problem.limits.builds >= FEWEST_BUILDS_FOR_A_COPY:
        what = "the same, with FP16 in the file"
        yield Offer(stage="build", name=FP16_COPY, what=what, scheme=copy, is_thorough=True, builds_after=1)
    if problem.has_pairs_that_build:
        yield Offer(stage="build", name=ORIGINAL, what="the model as given", is_thorough=True, closes=True)
