"""How much accuracy a model may lose."""

from dataclasses import dataclass
from math import inf, isnan

from kernelscope.quantize.metrics.metric import Cosine, Metric, Top1
from kernelscope.quantize.metrics.tally import Tally
from kernelscope.workflows.fixing.request import FixRequest
from kernelscope.workflows.scores import ONE_POINT

DEFAULT_MAX_ERROR = 0.10
"""Good placements of deep models with random weights reach 8% on noise."""
FEWEST_ALLOWED_MISSES = 3
"""Where the bound allows fewer wrong answers than this, the drop that was seen says too little."""


def _ratio(figure: float | None, bound: float | None) -> float:
    return 0.0 if figure is None or bound is None or figure <= 0 else figure / bound if bound else inf


@dataclass(frozen=True)
class Bound:
    max_error: float | None
    max_drop: float | None
    metric: Metric

    @classmethod
    def of(cls, asked: FixRequest, metric: Metric) -> "Bound":
        if asked.bounds_the_metric or isinstance(metric, Top1):
            return cls(asked.max_error, ONE_POINT if asked.max_drop is None else asked.max_drop, metric)
        return cls(DEFAULT_MAX_ERROR if asked.max_error is None else asked.max_error, None, metric)

    def of_error(self, tally: Tally) -> float:
        return min(_ratio(tally.error, self.max_error), 1e6) ** 2

    def of_seen_drop(self, tally: Tally) -> float:
        """Counting right answers is too coarse on a few samples, where other metrics are not."""
        is_coarse = tally.decisions and tally.samples * (self.max_drop or 0) < FEWEST_ALLOWED_MISSES
        return 0.0 if is_coarse else _ratio(tally.drop, self.max_drop) - 1e-9

    def excess(self, tally: Tally) -> float:
        """1 is at the bound. It grows about as the squared error does, in which independent causes add up."""
        if tally.drop is not None and isnan(tally.drop):
            return inf
        return max(self.of_error(tally), _ratio(self.metric.expected_drop(tally), self.max_drop))

    def is_broken(self, every: Tally, reported: Tally) -> bool:
        return max(self.of_error(every), self.of_seen_drop(reported)) > 1

    def is_unchecked(self, asked: FixRequest, tally: Tally | None) -> bool:
        """Whether the user gave a bound that this comparison cannot show."""
        lacks_outputs = tally is None or bool(tally.unchecked) or tally.error is None
        lacks_score = tally is None or not tally.value or (isinstance(self.metric, Cosine) and lacks_outputs)
        return (asked.max_error is not None and lacks_outputs) or (asked.bounds_the_metric and lacks_score)

    def __str__(self) -> str:
        bounds = {"--max-drop": self.max_drop, "--max-error": self.max_error}
        return " and ".join(f"{option} {bound:g}" for option, bound in bounds.items() if bound is not None)
