"""Positions that an attention mask hides. Their values mean nothing, and count in no range and no error.

Neither the mask nor a tensor's axis of positions can be told from names or sizes. So the padding of one batch is
changed, and what changes with it shows both.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, islice

import numpy as np

from kernelscope.graph.ir.runtime import CannotRun, Feed
from kernelscope.quantize.data.chunks import Array
from kernelscope.quantize.data.dataset import Dataset

MOST_SEARCHED_BATCHES = 64
UNCHANGED_WITHIN = 1e-4
"""Of a tensor's largest value."""
Run = Callable[[Feed], Mapping[str, Array]]
Axes = tuple[int, ...]


def _spread(real: Array, shape: tuple[int, ...], axes: Axes) -> Array | None:
    """The mask over a tensor. Its first axis is the batch, maybe times the heads; axis 0 is batch times positions."""
    rows, length = real.shape
    if axes == (0,):
        spread = real.reshape(-1, *[1] * (len(shape) - 1)) if shape[:1] == (real.size,) else None
        return None if spread is None else np.broadcast_to(spread, shape)
    if len(shape) <= max(axes) or shape[0] % rows or any(shape[axis] != length for axis in axes):
        return None
    kept, repeated = np.ones([1] * len(shape), bool), real.repeat(shape[0] // rows, 0)
    for axis in axes:
        kept = kept & repeated.reshape([size if dim in (0, axis) else 1 for dim, size in enumerate(shape)])
    return np.broadcast_to(kept, shape)


def _changed(before: Array, after: Array) -> Array:
    one, other = (np.nan_to_num(np.asarray(values, "f4"), posinf=0, neginf=0) for values in (before, after))
    ordinary = np.abs(one)[np.abs(one) < np.finfo("f2").max]  # not a mask's own huge constant
    changed: Array = np.abs(one - other) > UNCHANGED_WITHIN * ordinary.max(initial=0)
    return changed


def _axes_of(real: Array, changed: Array) -> Axes | None:
    """The fewest axes whose padding holds every change."""
    inner = range(1, changed.ndim)
    for axes in (*combinations(inner, 1), *combinations(inner, 2), (0,)):
        kept = _spread(real, changed.shape, axes)
        if kept is not None and not changed[kept].any():
            return axes
    return None


@dataclass
class Padding:
    """`mask` is the input that has the value `hides` at padded positions. `feeds` differ only there."""

    mask: str = ""
    hides: int = 0
    feeds: tuple[Feed, ...] = ()
    axes: dict[str, Axes] = field(default_factory=dict)

    def learn(self, run: Run) -> bool:
        """Notes where these tensors have their positions. False if some change reached beyond the padding."""
        if not self.feeds:
            return False
        before, after = map(run, self.feeds)
        real, contained = self.feeds[0][self.mask] != self.hides, True
        for name, values in before.items():
            if values.shape != after[name].shape:
                contained = False
            elif (changed := _changed(values, after[name])).any():
                axes = _axes_of(real, changed)
                self.axes |= {name: axes} if axes else {}
                contained &= axes is not None
        return contained

    def real(self, name: str, shape: tuple[int, ...], feed: Feed) -> Array | None:
        """Which of a tensor's values count. None if all do."""
        return _spread(feed[self.mask] != self.hides, shape, self.axes[name]) if name in self.axes else None


def _disturbed(feed: Feed, mask: str, hidden: Array) -> Feed:
    """Each padded position takes the values of a real one."""
    rows, donors = np.arange(len(hidden)), (~hidden).sum(1) // 2
    donors = np.argsort(hidden, axis=1, kind="stable")[rows, donors]
    changed = dict(feed)
    for name, values in feed.items():
        if name != mask and values.shape[:2] == hidden.shape:
            where = hidden.reshape(hidden.shape + (1,) * (values.ndim - 2))
            changed[name] = np.where(where, values[rows, donors][:, None], values)
    return changed


def _suspects(dataset: Dataset) -> Iterator[Padding]:
    tried = set[str]()
    for batch in islice(dataset.batches(), MOST_SEARCHED_BATCHES):
        if not any(values.ndim == 2 for values in batch.feed.values()):
            return
        for name, values in batch.feed.items():
            if name not in tried and values.ndim == 2 and np.unique(values).tolist() == [0, 1]:
                tried.add(name)
                for hides in (0, 1):
                    disturbed = _disturbed(batch.feed, name, values == hides)
                    if not all(np.array_equal(disturbed[key], batch.feed[key]) for key in disturbed):
                        yield Padding(name, hides, (batch.feed, disturbed))


def find(dataset: Dataset, run: Run, *, has_attention: bool) -> Padding:
    """Without attention, positions do not mix, and any input of zeros and ones would pass for a mask."""
    for padding in _suspects(dataset) if has_attention else ():
        try:
            if padding.learn(run):
                return padding
        except CannotRun:
            continue
    return Padding()
