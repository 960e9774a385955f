"""What is kept of a run over a data set: enough for the error, the metric and its interval."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from msgspec import Struct, field

from kernelscope.quantize.metrics import distance
from kernelscope.quantize.metrics.distance import Distance

LARGEST_ERROR = 1e3
"""An output that is not finite must still be ranked."""


class Tally(Struct, kw_only=True):
    """`reference` and `value` have a score for each sample, unless the metric gives only one for them all."""

    outputs: Sequence[str]
    samples: int = 0
    distances: dict[str, Distance] = field(default_factory=dict)
    reference: list[float] = field(default_factory=list)
    value: list[float] = field(default_factory=list)
    interval: tuple[float, float] | None = None
    """Given by a metric that has no score for each sample."""
    decisions: list[tuple[float, float, bool, bool]] = field(default_factory=list)
    """The margins before and after, and whether the reference's top class, or its rival, is the label."""

    @property
    def error(self) -> float | None:
        """The relative L2 error of the worst output."""
        return max(distance.errors(self.distances, self.outputs), default=None)

    @property
    def squared_error(self) -> float:
        """Of all outputs. Independent causes add up in it."""
        return sum(min(error, LARGEST_ERROR) ** 2 for error in distance.errors(self.distances, self.outputs))

    @property
    def unchecked(self) -> list[str]:
        return distance.unchecked(self.distances, self.outputs)

    @property
    def drop(self) -> float | None:
        return (sum(self.reference) - sum(self.value)) / len(self.value) if self.value else None

    def _by_sample(self, scores: list[float]) -> list[float]:
        return scores * self.samples if len(scores) == 1 else scores

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            outputs=self.outputs,
            samples=self.samples + other.samples,
            distances={name: one + other.distances.get(name, Distance()) for name, one in self.distances.items()},
            reference=self._by_sample(self.reference) + other._by_sample(other.reference),
            value=self._by_sample(self.value) + other._by_sample(other.value),
            decisions=self.decisions + other.decisions,
        )


def total(tallies: Sequence[Tally]) -> Tally:
    return reduce(add, tallies)
