"""Whether a model is accurate enough: the bound holds, it is broken, or the samples cannot tell.

`fix` and `evaluate` share it. It limits the drop of the task's metric, and the errors of every output.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, inf, isnan, sqrt
from typing import NamedTuple

from msgspec import Struct

from kernelscope.model.evaluation import Score
from kernelscope.model.options import BoundOptions
from kernelscope.model.spellings import Percent
from kernelscope.quantize.metrics import distance
from kernelscope.quantize.metrics.custom import Custom
from kernelscope.quantize.metrics.intervals import Estimate
from kernelscope.quantize.metrics.metric import Agreement, Cosine, Metric
from kernelscope.quantize.metrics.tally import Tally
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.text import percent

ONE_POINT = 0.01
UNSCORED_ERROR = 0.10
"""For an output that no metric of the task reads. docs/accuracy.md shows what it costs pretrained models."""
SCORED_ERROR = 0.30
"""For an output that one reads. It catches what the metric is blind to, such as scores of half the size."""
SMALL_ERROR, SPREAD_FACTOR = 0.25, 1.75
"""Where the plain error is under this share of its limit, that against the spread may be so many times the limit.

Both come from detectors that were judged by their values. YOLOv5n loses half a point at 1.4% and 16%, and DETR six
at 12% and about 26%.
"""
HARMLESS_ERROR = 0.05
LARGEST_ERROR = 0.70
CHANGED_INDICES = 0.03
"""Where a model gives only labels or indices. About a third of the answers that change are lost."""
DOUBT = 2.0
"""The samples must rule out a loss of this many times the bound."""
AMBIGUOUS_DROP, AMBIGUOUS_ERROR = 0.25, 1.0
"""A bare number this large was most likely meant in points."""
LARGEST_EXCESS = 1e12
_WORDS = {
    "plain": "the output {} is {} from the float model's",
    "spread": "the error of {} is {} of what tells its samples apart",
    "sample": "a sample's {} is {} from the float model's, in the mean",
    "channels": "the channels of {}, each against its own spread, are {} from the float model's",
    "worst-channel": "one channel of {} has a large error against its own spread",
}


class _Check(NamedTuple):
    """The figures are shares of the limit, in a unit in which independent causes add up."""

    excess: float
    upper: float
    tolerated: float
    """What `upper` must stay under."""
    words: str

    @property
    def doubt(self) -> float:
        return self.upper / self.tolerated

    @property
    def growth_needed(self) -> float:
        """Of the number of samples, for `upper` to come down far enough."""
        return ((min(self.upper, 1e3) - self.excess) / max(self.tolerated - self.excess, 1.0)) ** 2


class Assessment(Struct, frozen=True, kw_only=True):
    """What the bound makes of one model on one data set."""

    excess: float
    """The worst estimate, as a share of its limit."""
    doubt: float
    """Above 1 where the samples cannot rule out a loss of twice the bound."""
    worst: str
    """A clause about what comes nearest to its limit."""
    samples_needed: int
    is_complete: bool
    """Whether all that the user asked to bound could be measured."""
    loss: float
    """What to rank schemes by."""
    error: float | None
    score: Score
    expected_drop: float | None
    unchecked: list[str]

    @property
    def is_broken(self) -> bool:
        return self.excess > 1

    @property
    def holds(self) -> bool:
        return max(self.excess, self.doubt) <= 1


def _share(figure: float, limit: float) -> float:
    if isnan(figure):
        return LARGEST_EXCESS
    return 0.0 if figure <= 0 else min(figure / limit if limit else inf, LARGEST_EXCESS)


def refuse_ambiguous(asked: BoundOptions, *, is_built_in: bool) -> None:
    bounds = [("--max-error", asked.max_error, AMBIGUOUS_ERROR)]
    bounds += [("--max-drop", asked.max_drop, AMBIGUOUS_DROP)] if is_built_in else []
    for option, bound, largest in bounds:
        if bound is not None and bound >= largest and not isinstance(bound, Percent):
            raise KernelscopeError(
                f"{option} {bound:g} is ambiguous: as a share it is {bound:.0%}, which would pass a ruined model.\n"
                f"Write it with its sign: {bound:g}% is {bound:g} in 100."
            )


@dataclass(frozen=True)
class Bound:
    asked: BoundOptions
    metric: Metric
    has_data: bool = True
    """False where the samples are noise."""

    @classmethod
    def of(cls, asked: BoundOptions, metric: Metric, *, has_data: bool = True) -> "Bound":
        """--max-drop bounds the metric that is reported, and never an estimate of another."""
        if isinstance(metric, Agreement) and asked.max_drop is not None:
            metric = replace(metric, stands_for_top1=False)
        return cls(asked, metric, has_data)

    @property
    def max_drop(self) -> float | None:
        """None where only the errors are bounded."""
        if self.asked.max_drop is not None:
            return float(self.asked.max_drop)
        is_implied = self.metric.is_the_tasks and (self.metric.needs_labels or self.asked.max_error is None)
        is_implied &= self.has_data or self.metric.needs_labels
        return ONE_POINT if self.asked.metric is not None or is_implied else None

    @property
    def max_error(self) -> float:
        """Of an output that no metric of the task reads. It grows with --max-drop, as a drop does with its square."""
        if self.asked.max_error is not None:
            return float(self.asked.max_error)
        if self.max_drop is None or isinstance(self.metric, Custom):
            return UNSCORED_ERROR
        if isinstance(self.metric, Cosine) and self.asked.metric is not None:
            return min(sqrt(2 * self.max_drop), LARGEST_ERROR)  # the error that such a cosine stands for
        return min(UNSCORED_ERROR * sqrt(max(self.max_drop / ONE_POINT, 1)), LARGEST_ERROR)

    def _points(self, score: Score) -> float:
        """The bound on the drop, in hundredths of the metric."""
        whole = abs(score.reference or 0) if isinstance(self.metric, Custom) else 1.0
        return _share(self.max_drop or 0, ONE_POINT * whole)

    def _error_checks(self, tally: Tally, scored_limit: float, unscored_limit: float) -> Iterator[_Check]:
        has_floats = any(one.is_float for one in tally.distances.values())
        for name, plain in distance.errors(tally.distances, tally.outputs).items():
            limit = scored_limit if name in tally.scored else unscored_limit
            of_the_spread = limit * SPREAD_FACTOR if plain <= SMALL_ERROR * limit else limit
            seen = tally.distances[name]
            if name in tally.scored and (name in tally.selected or not seen.comparable):
                continue  # a selection, which only the metric can judge
            if name in tally.scored and tally.boxes and self.asked.max_error is None:
                continue  # mostly the background's values, and queries that change places
            if self.has_data and not has_floats and seen.comparable:
                changed = seen.differing / seen.values
                excess = _share(changed, CHANGED_INDICES * (limit / UNSCORED_ERROR) ** 2)
                yield _Check(excess, excess, DOUBT, f"{percent(changed)} of the values of {name} changed")
            squared = min(plain, LARGEST_EXCESS) ** 2
            estimates = {"plain": Estimate(squared, squared)} | (tally.errors.get(name, {}) if seen.comparable else {})
            for measure, (mean, upper) in estimates.items():
                words = _WORDS[measure].format(name, percent(sqrt(mean)) if mean < inf else "infinitely far")
                allowed = limit if measure in ("plain", "sample") else of_the_spread
                yield _Check(_share(mean, allowed**2), _share(upper, allowed**2), DOUBT**2, words)

    def _drop_checks(self, tally: Tally, score: Score, limit: float) -> Iterator[_Check]:
        if expected := self.metric.expected_drop(tally):
            words = f"{self.metric.subject} is expected to drop by {self.metric.amount(expected.mean)}"
            is_harmless = not tally.boxes and all(
                check.excess <= 1 for check in self._error_checks(tally, *[self._harmless_error(score)] * 2)
            )
            upper = expected.mean if is_harmless else expected.upper
            yield _Check(_share(expected.mean, limit), _share(upper, limit), DOUBT, words)
        is_counted = isinstance(self.metric, Agreement) and not self.metric.stands_for_top1
        if is_counted and score.drop is not None and score.interval:
            # Counting changed answers is coarse. It overrules the estimate only by more than its own chance.
            chance = (score.interval[1] - score.interval[0]) / 3
            shown = _share(score.drop if chance < limit / 2 else score.drop - chance, limit)
            if shown > 1 + 1e-9:
                yield _Check(shown, shown, DOUBT, f"{self.metric.subject} drops by {self.metric.amount(score.drop)}")

    def _harmless_error(self, score: Score) -> float:
        """With errors this small, a drop that was within the bound needs no further evidence."""
        return min(HARMLESS_ERROR * sqrt(self._points(score)), SCORED_ERROR)

    def assess(self, tally: Tally) -> Assessment:
        score, expected = self.metric.score(tally), self.metric.expected_drop(tally)
        scored_limit = self.max_error
        if self.asked.max_error is None and self.max_drop is not None:
            scored_limit = min(SCORED_ERROR * sqrt(max(self._points(score), 1)), LARGEST_ERROR)
        checks = list(self._error_checks(tally, scored_limit, self.max_error))
        if self.max_drop is not None:
            checks += self._drop_checks(tally, score, self.max_drop)
        if tally.boxes and (ratio := tally.boxes.score_ratio) is not None:
            excess = _share((ratio - 1) ** 2, scored_limit**2)
            checks.append(_Check(excess, excess, DOUBT, f"the boxes' scores are {ratio:.0%} of the float model's"))
        nothing = _Check(0.0, 0.0, DOUBT, "")
        worst = max(checks, key=lambda check: check.excess, default=nothing)
        most_doubtful = max(checks, key=lambda check: check.doubt, default=nothing)
        return Assessment(
            excess=worst.excess,
            doubt=most_doubtful.doubt,
            worst=worst.words if worst.excess > 1 or most_doubtful.doubt <= 1 else most_doubtful.words,
            samples_needed=ceil(tally.samples * min(max(most_doubtful.growth_needed, 2), 32)),
            is_complete=self.can_be_checked(tally),
            loss=sqrt(self.metric.loss(tally) * tally.squared_error),
            error=tally.error,
            score=score,
            expected_drop=expected.mean if expected else None,
            unchecked=tally.unchecked,
        )

    def can_be_checked(self, tally: Tally | None) -> bool:
        """Whether this comparison shows all that the user asked to bound."""
        has_outputs = tally is not None and tally.error is not None and not tally.unchecked
        has_score = tally is not None and bool(tally.value) and (has_outputs or not isinstance(self.metric, Cosine))
        wants_score = self.asked.metric is not None or self.asked.max_drop is not None
        return (has_outputs or self.asked.max_error is None) and (has_score or not wants_score)

    def __str__(self) -> str:
        drop = [] if self.max_drop is None else [f"--max-drop {self.max_drop:g}"]
        is_named = self.max_drop is None or self.asked.max_error is not None
        return " and ".join(drop + [f"--max-error {self.max_error:g}"] * is_named)
