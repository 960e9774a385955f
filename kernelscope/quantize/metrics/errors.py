"""An output's error, measured in several ways, so that nothing hides in an average.

The plain relative error is carried by what is large: a level that all samples share, the loud samples, the large
channels. Each measure here takes one of those away. Each gives a squared relative error.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from typing import Literal

import numpy as np
from scipy import stats

from kernelscope.graph.passes.float_hazards import SMALLEST_NORMAL
from kernelscope.quantize.data.chunks import Array
from kernelscope.quantize.metrics import intervals
from kernelscope.quantize.metrics.intervals import Estimate

Measure = Literal["plain", "spread", "sample", "channels", "worst-channel"]
FEWEST_VALUES = 8
"""The size of a sample, or the spread of a channel, is chance where it rests on fewer."""
MOST_CHANNELS = 4096
ENOUGH_SUPPORT = 16
"""A channel counts once this many values carry its spread. One that is nearly always silent says little."""
OFFSET_WEIGHT = 1 / 3
"""An error that is the same in every sample leaves their differences whole, so it counts for less."""
WORST_CHANNEL_WEIGHT = 1 / 3
"""One channel may be some times worse than all are allowed to be."""
CONSTANT_WITHIN = 1e-5
"""Of a value's size. Smaller differences between samples are FP32's rounding."""
MANY_CHANNELS, DEAD_SHARE = 64, 1e-4
"""Among many, a channel is dead if its spread is under this share of the usual one, and under FP16's normal numbers.

Training leaves such channels in embeddings. Among a few, a small channel may only have another unit.
"""


def _summed_to(values: Array, shape: tuple[int, ...]) -> Array:
    if not shape:
        return np.asarray(values.sum(dtype="f8"))
    axes = tuple(axis for axis, size in enumerate(shape) if size != values.shape[axis])
    return values.sum(axes, keepdims=True, dtype="f8") if axes else values


def _by_channel(values: Array, axis: int) -> Array:
    sums: Array = values.sum(tuple(other for other in range(values.ndim) if other != axis), dtype="f8")
    return sums


def _are_dead(variances: Array) -> Array:
    least = min(SMALLEST_NORMAL**2, DEAD_SHARE**2 * float(np.median(variances)))
    return variances <= (least if len(variances) >= MANY_CHANNELS else 0)


def _common_shape(shapes: set[tuple[int, ...]]) -> tuple[int, ...]:
    """Axes whose size differs between samples become 1."""
    if len(set(map(len, shapes))) != 1:
        return ()
    return tuple(sizes[0] if len(set(sizes)) == 1 else 1 for sizes in zip(*shapes, strict=True))


@dataclass
class Spread:
    """How one output of the reference varies between samples. Squares are summed over a sample."""

    shape: tuple[int, ...]
    counts: Array
    """How many values each position of `shape` has, in all samples."""
    squares: float = 0.0
    """Of the distances from each position's mean."""
    channels: dict[int, Array] = field(default_factory=dict)
    """By axis, each channel's part of `squares`. It is infinite where the channel does not count."""
    fewest_values: float = inf
    """That carry a channel which counts."""

    @classmethod
    def of(cls, samples: Iterable[tuple[Array, Array]]) -> "Spread":
        """Each sample comes with the mask of the values that count. They are read three times."""
        shapes = [values.shape for values, _ in samples]
        shape = _common_shape(set(shapes))
        counts, sums = np.zeros(shape), np.zeros(shape)
        for values, real in samples:
            counts += _summed_to(real, shape)
            sums += _summed_to(np.where(real, values, 0), shape)
        mean = sums / np.maximum(counts, 1)
        squares, fourths = np.zeros(shape), np.zeros(shape)
        for values, real in samples:
            distances = np.square(np.where(real, values - mean, 0))
            squares += _summed_to(distances, shape)
            fourths += _summed_to(np.square(distances), shape)
        varies = squares > counts * (CONSTANT_WITHIN * mean) ** 2
        unbiased = np.where(varies, squares * counts / np.maximum(counts - 1, 1), 0) / len(shapes)
        spread = cls(shape, counts, float(unbiased.sum()) if len(shapes) > 1 else 0.0)
        for axis, size in enumerate(shape):
            if spread.squares and 1 < size <= MOST_CHANNELS:
                spread._add_channels(axis, unbiased, squares, fourths)
        return spread

    def _add_channels(self, axis: int, unbiased: Array, squares: Array, fourths: Array) -> None:
        values, parts = _by_channel(self.counts, axis), _by_channel(unbiased, axis)
        support = _by_channel(squares, axis) ** 2 / np.maximum(_by_channel(fourths, axis), 1e-300)
        is_supported = support >= np.clip(values / FEWEST_VALUES, 2, ENOUGH_SUPPORT)
        is_alive = (parts > 0) & ~_are_dead(_by_channel(squares, axis) / np.maximum(values, 1))
        if (counted := is_supported & (values >= FEWEST_VALUES) & is_alive).any():
            self.channels[axis] = np.where(counted, parts, inf)
            self.fewest_values = min(self.fewest_values, float(np.median(values[counted])))


class Errors:
    """Gathers one float output's errors, sample by sample."""

    def __init__(self, spread: Spread) -> None:
        self._spread = spread
        self._gaps: list[float] = []
        self._sizes: list[float] = []
        self._values = 0
        self._offsets, self._squares, self._counts = (np.zeros(spread.shape) for _ in range(3))
        self._standardised: dict[int, list[float]] = {axis: [] for axis in spread.channels}

    def add(self, mine: Array, theirs: Array, real: Array) -> None:
        shape = self._spread.shape
        with np.errstate(all="ignore"):
            gaps = np.where(real, mine.astype("f8") - theirs, 0)
            squares = _summed_to(np.square(gaps), shape)
            self._offsets += _summed_to(gaps, shape)
            self._squares += squares
            self._counts += _summed_to(real, shape)
            for axis, parts in self._spread.channels.items():
                ratios = _by_channel(squares, axis) / parts
                self._standardised[axis].append(float(ratios.sum() / np.isfinite(parts).sum()))
        self._gaps.append(float(squares.sum()))
        self._sizes.append(float(np.square(theirs[real], dtype="f8").sum()))
        self._values += int(real.sum())

    def _without_the_offset(self) -> Array:
        """Each position's summed squares, in which what all samples share has its lower weight."""
        counts = np.maximum(self._counts, 2)
        shared = np.maximum(self._offsets**2 - self._squares, 0) / (counts - 1)
        return np.asarray(self._squares - (1 - OFFSET_WEIGHT**2) * shared)

    def _of_channels(self, weighted: Array, variation: float) -> dict[Measure, Estimate]:
        means, worst, samples = [], 0.0, len(self._gaps)
        for axis, parts in self._spread.channels.items():
            ratios = (_by_channel(weighted, axis) / samples / parts)[np.isfinite(parts)]
            means.append(_estimate(np.array(self._standardised[axis]), float(ratios.mean()), variation))
            values = self._spread.fewest_values
            by_chance = stats.f.isf((1 - intervals.CONFIDENCE) / len(ratios), values, values - 1)
            worst = max(worst, float(ratios.max() / by_chance) * WORST_CHANNEL_WEIGHT**2)
        return {"channels": max(means), "worst-channel": Estimate(worst, worst)} if means else {}

    def estimates(self) -> dict[Measure, Estimate]:
        gaps, sizes = np.array(self._gaps), np.array(self._sizes)
        if not np.isfinite(gaps).all():
            return {"plain": Estimate(inf, inf)}
        if not gaps.any():
            return {"plain": Estimate(0.0, 0.0)}
        values = self._values / len(gaps)
        variation = 0.25 + 4 / values  # samples differ a little, and a square of few values is mostly chance
        plain = float(gaps.sum() / sizes.sum()) if sizes.any() else 1.0
        found: dict[Measure, Estimate] = {"plain": _estimate(gaps, plain, variation)}
        if values >= FEWEST_VALUES:
            each = np.minimum(gaps / np.maximum(sizes, 1e-300), 1)
            found["sample"] = intervals.mean_loss(each, variation)
        if self._spread.squares:
            weighted = self._without_the_offset()
            found["spread"] = _estimate(gaps, float(weighted.sum()) / len(gaps) / self._spread.squares, variation)
            found |= self._of_channels(weighted, variation)
        return found


def _estimate(losses: Array, mean: float, variation: float) -> Estimate:
    """Of a mean that is as uncertain as that of these losses."""
    rough = intervals.mean_loss(losses, variation)
    return Estimate(mean, mean * rough.upper / rough.mean) if rough.mean else Estimate(mean, mean)
