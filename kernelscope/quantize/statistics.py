"""What tensors hold on a data set, gathered in one pass. Memory does not depend on the number of samples."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import isfinite, sqrt

import numpy as np

from kernelscope.graph.ir import runtime
from kernelscope.graph.ir.document import Array, Document
from kernelscope.graph.ir.runtime import Feed, Mode
from kernelscope.quantize import evaluator, threads
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.padding import Padding

_DROPPED_BITS = 17
"""A magnitude's bin is its leading bits. So bins are 1% wide at any size, and no range is needed beforehand."""
_BINS, _FINITE_BINS = 1 << (31 - _DROPPED_BITS), 0x7F800000 >> _DROPPED_BITS
_EDGES = (np.arange(_FINITE_BINS, dtype="u4") << _DROPPED_BITS).view("f4").astype("f8")
_TOKENS_RANK = 3
"""Batch, position, channel."""
_PIECE = 1 << 17
"""Values at a time, so that they stay in the processor's cache."""


@dataclass
class Channels:
    low: Array
    high: Array
    total: Array
    squares: Array
    count: float

    @property
    def largest(self) -> Array:
        largest: Array = np.maximum(self.high, -self.low)
        return largest

    @property
    def mean(self) -> Array:
        return self.total / self.count

    @property
    def power(self) -> Array:
        return self.squares / self.count

    def __add__(self, other: "Channels") -> "Channels":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Channels(low, high, self.total + other.total, self.squares + other.squares, self.count + other.count)

    def shifted(self, by: Array) -> "Channels":
        squares = np.maximum(self.squares - 2 * by * self.total + by**2 * self.count, 0)
        return Channels(self.low - by, self.high - by, self.total - by * self.count, squares, self.count)


@dataclass
class Statistics:
    """`counts` is a histogram of the finite magnitudes."""

    largest: float = 0.0
    counts: Array = field(default_factory=lambda: np.zeros(_BINS, "i8"))
    channels: Channels | None = None

    def histogram(self) -> tuple[Array, Array]:
        """The middle of each bin that has values, and their number. Zeros round to themselves, and are left out."""
        filled = 1 + np.flatnonzero(self.counts[1 : _FINITE_BINS - 1])
        return np.minimum((_EDGES[filled] + _EDGES[filled + 1]) / 2, self.largest), self.counts[filled].astype("f8")

    @property
    def rms(self) -> float:
        sizes, counts = self.histogram()
        return sqrt(float(counts @ sizes**2) / max(1, int(self.counts[:_FINITE_BINS].sum())))

    def add(self, values: Array, hidden: int, axis: int | None) -> None:
        """`hidden` of the values are padding that was set to zero."""
        flat = values.reshape(-1)
        for start in range(0, flat.size, _PIECE):
            sizes = np.abs(flat[start : start + _PIECE])
            self.counts += np.bincount(sizes.view("u4") >> _DROPPED_BITS, minlength=_BINS)
            if not isfinite(largest := float(sizes.max())):
                largest = float(sizes[np.isfinite(sizes)].max(initial=0))
            self.largest = max(self.largest, largest)
        self.counts[0] -= hidden
        if axis is not None and values.ndim > abs(axis) - (axis < 0) and hidden < values.size:
            size = values.shape[axis]
            cube = values.reshape(-1, size, int(np.prod(values.shape[axis:][1:])))
            sums = np.einsum("ncs->c", cube).astype("f8"), np.einsum("ncs,ncs->c", cube, cube).astype("f8")
            extremes = cube.min(0).min(1), cube.max(0).max(1)
            new = Channels(*extremes, *sums, (values.size - hidden) / size)
            self.channels = self.channels + new if self.channels and len(self.channels.low) == size else new


@dataclass(frozen=True)
class Calibration:
    """The samples that set the scales, and how a model is run on them."""

    dataset: Dataset
    padding: Padding
    mode: Mode = runtime.QUICK

    def _real(self, name: str, found: Array, feed: Feed) -> tuple[Array, int]:
        values, real = np.asarray(found, "f4"), self.padding.real(name, found.shape, feed)
        if real is None:
            return values, 0
        if values.ndim == _TOKENS_RANK and not real.strides[-1]:
            return values[real[..., 0]][None], 0
        return np.where(real, values, np.float32(0)), real.size - int(np.count_nonzero(real))

    def visit(
        self, document: Document, names: Iterable[str], doing: str, work: Callable[[str, Array, int], None]
    ) -> None:
        """`work` gets each tensor, and how many of its values are padding set to zero. Padded tokens are cut out.

        The tensors of a batch are worked on at once, and the batches in their order.
        """
        if (run := runtime.tap(document, names, self.mode)) is None:
            return
        self.padding.learn(run)

        def on(feed: Feed, tensor: tuple[str, Array]) -> None:
            if isinstance(tensor[1], np.ndarray) and tensor[1].size:
                work(tensor[0], *self._real(*tensor, feed))

        for batch in evaluator.batches(self.dataset, doing):
            list(threads.mapped(partial(on, batch.feed), run(batch.feed).items()))

    def gather(self, document: Document, axes: Mapping[str, int | None]) -> dict[str, Statistics]:
        """`axes` has each tensor's axis of channels, where those are wanted."""
        found: dict[str, Statistics] = {}

        def add(name: str, values: Array, hidden: int) -> None:
            found.setdefault(name, Statistics()).add(values, hidden, axes[name])

        self.visit(document, axes, "gathering statistics", add)
        return {name: found[name] for name in axes if name in found}
