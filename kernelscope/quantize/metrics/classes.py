"""Class scores, and an estimate of their loss that is steadier than counting changed answers.

A decision's margin is the lead of the reference's top class over its nearest rival. An answer changes when the margin
turns negative, which happens to few samples. Every margin moves, though, and that tells how many will turn.
"""

from dataclasses import dataclass

import numpy as np

from kernelscope.quantize.data.chunks import Array

SOFTNESS = 0.3
"""Of the median margin: the width over which a changed answer is smoothed."""
NEIGHBOURS = 16
USUAL_TEMPERATURE = 0.5
FEWEST_DECIDED = 0.2
"""Where fewer labels than this are the top class or its rival, the labels do not fit the model."""
_TEMPERATURES = np.geomspace(0.02, 50, 60)


def class_axis(shape: tuple[int, ...], label_shape: tuple[int, ...] | None) -> int | None:
    """In one sample's scores. Without labels, the last axis, or for an image of scores the first."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    if label_shape is None:
        return (long[0] if len(long) > 2 else long[-1]) if long else None
    wanted = [size for size in label_shape if size > 1]
    return next((axis for axis in reversed(long) if [shape[at] for at in long if at != axis] == wanted), None)


def are_shares(scores: Array) -> bool:
    return bool(scores.size and scores.min() >= 0 and np.allclose(scores.sum(-1), 1, atol=1e-2))


def margins(reference: Array, scores: Array) -> tuple[Array, Array]:
    """Both have a row of class scores for each decision."""
    if are_shares(reference):
        reference, scores = (np.log(np.maximum(values, 1e-30)) for values in (reference, scores))
    rows, top = np.arange(len(reference)), reference.argmax(1)

    def lead(values: Array) -> Array:
        rivals = values.copy()
        rivals[rows, top] = -np.inf
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nan_to_num(values[rows, top] - rivals.max(1), nan=-1e6, posinf=1e6, neginf=-1e6))

    return lead(reference), lead(scores)


def _log_sigmoid(values: Array) -> Array:
    result: Array = -np.logaddexp(0, -values)
    return result


@dataclass
class Margins:
    """Few margins are small. So each is moved in turn by as much as its neighbours in size were."""

    before: Array
    after: Array

    def __post_init__(self) -> None:
        self._width = max(SOFTNESS * float(np.median(self.before)), 1e-9)
        order, reach = np.argsort(self.before), min(NEIGHBOURS, len(self.before))
        moves = np.lib.stride_tricks.sliding_window_view((self.after - self.before)[order], reach)
        self._old = self.before[order, None]
        self._new = self._old + moves[np.clip(np.arange(len(order)) - reach // 2, 0, len(moves) - 1)]

    @property
    def disagreement(self) -> float:
        """The share of answers that are expected to change."""
        before, after = (np.exp(_log_sigmoid(values / self._width)) for values in (self._old, self._new))
        return float(np.abs(before - after).mean())

    @property
    def divergence(self) -> float:
        """Kullback and Leibler's, between the two chances that the top class wins. Independent causes add up in it."""
        sides = [(_log_sigmoid(sign * self._old / self._width), sign * self._new / self._width) for sign in (1, -1)]
        return float(sum((np.exp(old) * (old - _log_sigmoid(new))).mean() for old, new in sides))

    def lost(self, right: Array, rival_right: Array, *, labelled: bool) -> float:
        """The share of right answers that are expected to go. A change at a small margin is as likely to mend one.

        The labels say how fast the top class becomes the likelier as its margin grows.
        """
        decided = right | rival_right
        if not labelled:
            return min(self.disagreement, self.divergence / 2 / USUAL_TEMPERATURE)
        if decided.mean() < FEWEST_DECIDED:
            return self.disagreement
        signed = np.where(right, self.before, -self.before)[decided] / self._width
        # One wrong answer at a small margin is assumed, so that a few right ones do not make every change a loss.
        fit = _log_sigmoid(np.append(signed, -SOFTNESS)[:, None] / _TEMPERATURES).sum(0)
        return min(self.disagreement, self.divergence / 2 / min(1.0, float(_TEMPERATURES[fit.argmax()])))
