"""What some samples say about all others of their kind."""

from math import inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np
from scipy import stats

from kernelscope.quantize.data.chunks import Array

CONFIDENCE = 0.95
FEWEST_SAMPLES = 5
PRIOR_SAMPLES = 8
"""The usual variation of a loss counts as this many samples, so that a few that agree do not pass for certainty."""


class Estimate(NamedTuple):
    """A mean over other samples of the same kind. With 95% confidence, it is under `upper`."""

    mean: float
    upper: float


def mean_loss(losses: Array, usual_variation: float) -> Estimate:
    """Losses are never negative and have a long tail, so their mean is taken to have a gamma distribution.

    A variation is the variance over the squared mean.
    """
    mean, count = float(losses.mean()), len(losses)
    if not isfinite(mean):
        return Estimate(inf, inf)
    if mean == 0:
        return Estimate(0.0, 0.0)
    seen = float((losses / mean).var())
    variation = (count * seen + PRIOR_SAMPLES * usual_variation) / (count + PRIOR_SAMPLES)
    shape = count / variation
    return Estimate(mean, mean * shape / max(float(stats.gamma.ppf(1 - CONFIDENCE, shape)), 1e-12))


def rare_loss(losses: Array) -> Estimate:
    """Of a loss that only a few samples have. Their number has Poisson's distribution."""
    mean, events = float(losses.mean()), int(np.count_nonzero(losses))
    return Estimate(mean, mean * float(stats.gamma.ppf(CONFIDENCE, events + 1)) / events if events else 0.0)


def _agresti_min(lost: int, won: int, count: int) -> tuple[float, float]:
    """For paired shares, which SciPy lacks. Half a sample is added to each outcome."""
    total = count + 2
    centre = (lost - won) / total
    spread = sqrt(lost + won + 1 - (lost - won) ** 2 / total) / total
    low, high = stats.norm.interval(CONFIDENCE, centre, spread)
    return max(-1.0, float(low)), min(1.0, float(high))


def paired(reference: Array, value: Array, *, can_gain: bool) -> tuple[float, float] | None:
    """The interval of the mean drop."""
    drops, count = reference - value, len(value)
    if count < FEWEST_SAMPLES or not np.isfinite(drops).all():
        return None
    if np.isin(reference, (0, 1)).all() and np.isin(value, (0, 1)).all():
        lost, won = int((drops > 0).sum()), int((drops < 0).sum())
        if can_gain:
            return _agresti_min(lost, won, count)
        low, high = stats.binomtest(lost, count).proportion_ci(CONFIDENCE, "wilson")
    else:
        low, high = drops.mean() + np.array(stats.t.interval(CONFIDENCE, count - 1)) * drops.std(ddof=1) / sqrt(count)
    return float(low if can_gain else max(0.0, low)), float(high)
