"""The times that trtexec sums up at the end of a run, or whichever of those lines were posted."""

import re

from kernelscope.model.results import Timing
from kernelscope.model.trace import Samples, Trace
from kernelscope.readers.text.numbers import parse_alone

KINDS = {
    "GPU Compute Time": "gpu", "GPU Compute": "gpu", "Enqueue Time": "enqueue", "Host Latency": "host",
    "Latency": "host", "H2D Latency": "to_device", "D2H Latency": "to_host",
}  # fmt: skip
FEWEST_QUERIES = 10
"""trtexec never times fewer."""
MEDIAN_ERROR = 1.96 * 1.25
"""Half of a median's 95% interval, in standard deviations, before dividing by the root of the count."""
_DEVIATIONS = {"percentile(90%)": 1.28, "percentile(95%)": 1.64, "percentile(99%)": 2.33}
_FIGURE = r"(\d[\d.,]*?\d(?:e[-+]\d+)?|\d) ?ms"
_NAMED = re.compile(rf"\b(min|max|mean|median|percentile\(\d+%\))(?: ?=|:) ?{_FIGURE}")
_AVERAGE = re.compile(rf"Average on \d+ runs - GPU latency: {_FIGURE}(?:.*enqueue {_FIGURE})?")


class Summary:
    def __init__(self) -> None:
        self.figures: dict[str, dict[str, float]] = {}
        self._kind, self._queries = "", FEWEST_QUERIES
        self._variation: float | None = None
        self._averages = Samples([])

    @property
    def holds_something(self) -> bool:
        return bool(self.figures.keys() & {"gpu", "host"} or self._averages.compute_ms)

    @property
    def was_cut(self) -> bool:
        """trtexec follows its averages with its summary at once."""
        return bool(self._averages.compute_ms) and "gpu" not in self.figures

    def add_line(self, key: str, line: str) -> bool:
        """Whether the line was one of the summary's."""
        if key in KINDS or (key in ("min", "max", "mean", "median") and self._kind):  # version 7 gives each a line
            self._kind = KINDS.get(key, self._kind)
            for name, digits in _NAMED.findall(line):
                if (figure := parse_alone(digits)) is not None:
                    self.figures.setdefault(self._kind, {})[name] = figure
        elif found := _AVERAGE.match(line):
            self._averages.compute_ms += filter(None, [parse_alone(found[1])])
            self._averages.enqueue_ms += filter(None, [parse_alone(found[2] or "")])
        elif found := re.match(r"Timing trace has (\d{1,12}) queries", line):
            self._queries = max(FEWEST_QUERIES, int(found[1]))
        elif found := re.search(r"coefficient of variance = ([\d.,]+)%", line):
            self._variation = (parse_alone(found[1]) or 0) / 100
        else:
            return False
        return True

    def _typical(self, kind: str) -> float | None:
        figures = self.figures.get(kind, {})
        return figures.get("median") or figures.get("mean") or None

    def finish(self, trace: Trace, *, with_enqueue: bool) -> None:
        gpu, median = self.figures.get("gpu", {}), self._typical("gpu")
        if median is None:
            trace.samples = self._averages if self._averages.compute_ms else None
            self._averages.enqueue_ms *= with_enqueue
            trace.host_latency_ms = self._typical("host")
            return
        mean = gpu.get("mean") or median
        spreads = (max(0.0, gpu[name] - median) / width for name, width in _DEVIATIONS.items() if name in gpu)
        trace.timing = Timing(
            mean_ms=mean,
            median_ms=median,
            min_ms=gpu.get("min"),
            noise_ms=MEDIAN_ERROR * next(spreads, abs(mean - median)) / self._queries**0.5,
            variation=self._variation,
            enqueue_ms=self._typical("enqueue") if with_enqueue else None,
            to_device_ms=self._typical("to_device"),
            to_host_ms=self._typical("to_host"),
        )
        if not gpu.get("median"):
            trace.warnings.append("The summary gives no median, so the mean stands for it.")
