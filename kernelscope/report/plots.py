"""The geometry of the pages' two plots, in a box of WIDTH by HEIGHT."""

from collections.abc import Sequence
from math import log10
from typing import NamedTuple

from kernelscope.model.evaluation import LayerCost
from kernelscope.model.fix import Fix
from kernelscope.support.text import ms, percent

WIDTH, HEIGHT, MARGIN = 480, 160, 0.12
DECADES = 8
"""Of a distribution's shares. The rare values are the ones that matter."""


class Point(NamedTuple):
    x: float
    y: float
    name: str
    colour: str
    across: str
    up: str
    delivered: bool


class FrontPlot(NamedTuple):
    across: str
    up: str
    points: list[Point]


def _spread(values: Sequence[float], size: int) -> list[float]:
    low, span = min(values), max(values) - min(values)
    return [round(size * (MARGIN + (1 - 2 * MARGIN) * ((value - low) / span if span else 0.5)), 1) for value in values]


def front(result: Fix) -> FrontPlot | None:
    options = [one for one in result.front if one.error is not None]
    if len(options) < 2:
        return None
    name = result.metric.name if result.metric and all(one.metric is not None for one in options) else None
    across = [(one.latency_ms if result.measured else one.int8_share) or 0 for one in options]
    up = [(one.metric or 0) if name else -min(one.error or 0, 10) for one in options]
    points = [
        Point(
            x,
            round(HEIGHT - y, 1),
            one.name,
            "int8" if one.int8_share else "fp16",
            f"{ms(cost)} ms" if result.measured else percent(cost),
            f"{value:.4g}" if name else percent(-value),
            one.delivered,
        )
        for one, cost, value, x, y in zip(options, across, up, _spread(across, WIDTH), _spread(up, HEIGHT), strict=True)
    ]
    return FrontPlot("latency" if result.measured else "share of operations in INT8", name or "smaller error", points)


class Histogram(NamedTuple):
    """Each bar has its left edge and its height. `edge` is where the range ends."""

    bars: list[tuple[float, float]]
    width: float
    edge: float
    end: float


def histogram(layer: LayerCost) -> Histogram | None:
    if layer.distribution is None or not (end := max(layer.distribution.largest, layer.range or 0)):
        return None
    shares = layer.distribution.shares
    width = WIDTH * layer.distribution.largest / end / len(shares)
    bars = [
        (round(at * width, 2), round(HEIGHT * max(0.02, 1 + log10(share) / DECADES), 1))
        for at, share in enumerate(shares)
        if share
    ]
    return Histogram(bars, round(width, 2), round(WIDTH * (layer.range or end) / end, 1), end)
