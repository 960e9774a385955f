"""Intervals of 95% around the mean drop of paired scores."""

from math import sqrt

import numpy as np

from kernelscope.quantize.data.chunks import Array

Z = 1.96
FEWEST_SAMPLES = 5


def _wilson(share: float, count: int) -> tuple[float, float]:
    centre, spread = share + Z**2 / (2 * count), Z * sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2)
    return max(0.0, (centre - spread) / (1 + Z**2 / count)), (centre + spread) / (1 + Z**2 / count)


def _agresti_min(lost: int, won: int, count: int) -> tuple[float, float]:
    """Half a sample is added to each outcome, so that no change among a few samples does not pass for certainty."""
    total = count + 2
    centre, spread = (lost - won) / total, Z * sqrt(lost + won + 1 - (lost - won) ** 2 / total) / total
    return max(-1.0, centre - spread), min(1.0, centre + spread)


def paired(reference: Array, value: Array, *, can_gain: bool) -> tuple[float, float] | None:
    drops, count = reference - value, len(value)
    if count < FEWEST_SAMPLES or not np.isfinite(drops).all():
        return None
    if np.isin(reference, (0, 1)).all() and np.isin(value, (0, 1)).all():
        lost, won = int((drops > 0).sum()), int((drops < 0).sum())
        return _agresti_min(lost, won, count) if can_gain else _wilson(lost / count, count)
    students_t = Z + 2.4 / (count - 1) + 3.3 / (count - 1) ** 2
    spread = students_t * float(drops.std(ddof=1)) / sqrt(count)
    low = float(drops.mean()) - spread
    return low if can_gain else max(0.0, low), float(drops.mean()) + spread
