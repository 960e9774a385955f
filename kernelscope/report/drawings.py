"""Geometry for the HTML report's pictures. The page draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelscope.model.results import Outcome
from kernelscope.report import phrases
from kernelscope.support.text import ms

MOST_LANES = 14
"""More would leave a phone no room for the names. The last lane takes whatever is left."""


@dataclass
class WaterfallBar:
    """`left` and `width` are percentages."""

    name: str
    title: str
    figure: str
    left: float
    width: float
    kind: str


def waterfall(outcome: Outcome) -> list[WaterfallBar]:
    if outcome.baseline_ms is None or outcome.candidate_ms is None:
        return []
    level = outcome.baseline_ms
    spans = [(outcome.baseline_name, "baseline", ms(level), 0.0, level, "total")]
    # Gains first: the picture then shows what INT8 won, and what took it back.
    for cause in sorted(outcome.causes, key=lambda cause: (cause.delta_ms > 0, -abs(cause.delta_ms))):
        if abs(cause.delta_ms) >= phrases.SMALLEST_SHOWN_MS:
            kind = "loss" if cause.delta_ms > 0 else "gain"
            spans.append(
                (
                    cause.id,
                    cause.title,
                    ms(cause.delta_ms, "+"),
                    min(level, level + cause.delta_ms),
                    abs(cause.delta_ms),
                    kind,
                )
            )
        level += cause.delta_ms
    spans.append((outcome.candidate_name, "candidate", ms(outcome.candidate_ms), 0.0, outcome.candidate_ms, "total"))
    low = min(span[3] for span in spans)
    scale = 100 / ((max(span[3] + span[4] for span in spans) - low) or 1)
    return [
        WaterfallBar(name, title, figure, (left - low) * scale, width * scale, kind)
        for name, title, figure, left, width, kind in spans
    ]


def lanes_of(producers: Mapping[int, Sequence[int]]) -> dict[int, int]:
    """For rows in running order, as in a commit graph: a row's output keeps its lane until its last reader."""
    row_of = {index: row for row, index in enumerate(producers)}
    last_reader = {source: row_of[index] for index, sources in producers.items() for source in sources}
    busy_until = [-1] * MOST_LANES
    lanes = {}
    for index, row in row_of.items():
        lanes[index] = next((lane for lane, until in enumerate(busy_until) if until <= row), MOST_LANES - 1)
        busy_until[lanes[index]] = max(busy_until[lanes[index]], last_reader.get(index, row))
    return lanes
