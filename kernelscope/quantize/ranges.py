"""The magnitude that a pair's largest integer stands for. A smaller one clips more, and rounds the rest finer."""

from typing import Literal

import numpy as np

from kernelscope.graph.ir.document import Array
from kernelscope.quantize.statistics import Statistics

Method = Literal["max", "least-squares", "entropy", "percentile-99.999", "percentile-99.99", "percentile-99.9"]
STEPS = 127
ENOUGH_VALUES = 20_000
"""New data goes past the largest of n values once in n. With this many, clipping those costs under 1%."""
ONE_SAMPLES_ROOM = 1.5
_SHARES_OF_THE_LARGEST = np.geomspace(1, 1 / 128, 100)
_PARTS_OF_A_STEP = 4


def noise(sizes: Array, counts: Array, limits: Array) -> tuple[Array, Array]:
    """For each limit, the summed squares of the errors of rounding and of clipping."""
    beyond = np.maximum(sizes - limits[:, None], 0)
    rounding = np.minimum(sizes**2, (limits[:, None] / STEPS) ** 2 / 12) * (beyond == 0)
    return rounding @ counts, beyond**2 @ counts


def _divergence(sizes: Array, counts: Array, limit: float) -> float:
    """Kullback and Leibler's, between the clipped values and what the steps keep of those that fit."""
    parts = STEPS * _PARTS_OF_A_STEP
    below = np.interp(np.linspace(0, limit, parts + 1), np.append(0, sizes), np.append(0, counts.cumsum()))
    fitting = np.diff(below)
    clipped, kept = fitting.copy(), fitting.reshape(STEPS, -1).mean(1).repeat(_PARTS_OF_A_STEP)
    clipped[-1] += counts.sum() - below[-1]
    one, other = (np.maximum(shares / max(shares.sum(), 1e-30), 1e-12) for shares in (clipped, kept))
    return float(one @ np.log(one / other))


def limit(statistics: Statistics, method: Method) -> float:
    sizes, counts = statistics.histogram()
    limits = statistics.largest * _SHARES_OF_THE_LARGEST
    if method == "max" or not sizes.size:
        return statistics.largest
    if method == "least-squares":
        return float(limits[np.add(*noise(sizes, counts, limits)).argmin()])
    if method == "entropy":
        usual = sizes[np.searchsorted(counts.cumsum(), 0.99 * counts.sum())]
        candidates = [one for one in limits[::2] if one >= usual]  # below that, a flat distribution looks best clipped
        return float(min(candidates, key=lambda one: _divergence(sizes, counts, one), default=statistics.largest))
    share = float(method.removeprefix("percentile-")) / 100
    return float(sizes[np.searchsorted(counts.cumsum(), share * counts.sum())])


def with_headroom(statistics: Statistics, limit: float, samples: int) -> float:
    """Twice the largest of some 300 values, and less the more there were. One sample says nothing of louder ones."""
    values = int(statistics.counts.sum())
    room = max((ENOUGH_VALUES / max(values, 1)) ** (1 / 6), ONE_SAMPLES_ROOM if samples == 1 else 0)
    return float(statistics.largest * room) if room > 1 else limit
