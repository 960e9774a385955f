"""Class scores, and an estimate of their loss that is steadier than counting changed answers.

A decision's margin is the lead of the reference's top class over its nearest rival. An answer changes when the margin
turns negative, which happens to few samples. Every margin moves, though, and that tells how many will turn.
"""

from collections.abc import Sequence

import numpy as np

from kernelscope.quantize.data.chunks import Array
from kernelscope.quantize.metrics import intervals
from kernelscope.quantize.metrics.intervals import Estimate
from kernelscope.quantize.metrics.tally import Decision

SOFTNESS = 0.3
"""Of the median margin: the width over which a changed answer is smoothed."""
NEIGHBOURS = 16
USUAL_TEMPERATURE = 0.7
"""Without labels. It is that of a classifier which is about as often right as its scores say."""
FEWEST_DECIDED = 0.2
"""Where fewer labels than this are the top class or its rival, the labels do not fit the model."""
USUAL_VARIATION = 4.0
"""Of a sample's loss. The few small margins carry it."""
RUINED, FEWEST_CLASSES_FOR_RUIN = 0.5, 4
"""Scores that moved by this share of their spread are gone. With fewer classes, every changed answer moves so far."""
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


def as_logits(reference: Array, scores: Array) -> tuple[Array, Array]:
    """Both have a row of class scores for each decision."""
    if are_shares(reference):
        return np.log(np.maximum(reference, 1e-30)), np.log(np.maximum(scores, 1e-30))
    return reference, scores


def are_ruined(reference: Array, scores: Array) -> Array:
    with np.errstate(all="ignore"):
        is_flat = ~(scores.max(1) > scores.min(1))
        is_far = ~((scores - reference).std(1) <= RUINED * reference.std(1))
    is_changed = (scores.argmax(1) != reference.argmax(1)) | np.isnan(scores).any(1)
    has_many = reference.shape[1] >= FEWEST_CLASSES_FOR_RUIN and np.isfinite(reference).all()
    return np.asarray(is_changed & (is_flat | (is_far & has_many)))


def margins(reference: Array, scores: Array) -> tuple[Array, Array]:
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


class Margins:
    """Few margins are small. So each is moved in turn by as much as its neighbours in size were."""

    def __init__(self, decisions: Sequence[Decision]) -> None:
        ordered = np.array(sorted(decisions, key=lambda one: one.margin_before))
        samples, self._before, after, top_is_right, rival_is_right, is_ruined = ordered.T
        self._samples = np.unique(samples, return_inverse=True)[1]
        self._top_is_right, self._is_decided = top_is_right > 0, top_is_right + rival_is_right > 0
        self._is_ruined = is_ruined > 0
        self._width = max(SOFTNESS * float(np.median(self._before)), 1e-9)
        reach = min(NEIGHBOURS, len(ordered))
        moves = np.lib.stride_tricks.sliding_window_view(np.where(self._is_ruined, 0, after - self._before), reach)
        self._old = self._before[:, None] / self._width
        nearest = np.clip(np.arange(len(ordered)) - reach // 2, 0, len(moves) - 1)
        self._new = self._old + moves[nearest] / self._width

    def _changes(self) -> Array:
        """Each decision's chance of another answer."""
        before, after = (np.exp(_log_sigmoid(values)) for values in (self._old, self._new))
        return np.asarray(np.abs(before - after).mean(1))

    def _divergences(self) -> Array:
        """Kullback and Leibler's, between the two chances that the top class wins. Independent causes add up in it."""
        sides = [(_log_sigmoid(sign * self._old), _log_sigmoid(sign * self._new)) for sign in (1, -1)]
        return np.asarray(np.maximum(sum((np.exp(old) * (old - new)).mean(1) for old, new in sides), 0))

    def _estimate(self, losses: Array, ruined: Array) -> Estimate:
        """Ruined decisions count in full. They are rare events, with an interval of their own."""
        usual, rare = (
            np.bincount(self._samples, one) / np.bincount(self._samples) for one in (losses * ~ruined, ruined)
        )
        parts = intervals.mean_loss(usual, USUAL_VARIATION), intervals.rare_loss(rare)
        return Estimate(sum(part.mean for part in parts), sum(part.upper for part in parts))

    def _temperature(self) -> float:
        """The labels say how fast the top class becomes the likelier as its margin grows."""
        signed = np.where(self._top_is_right, self._before, -self._before)[self._is_decided] / self._width
        # One wrong answer at a small margin is assumed, so that a few right ones do not make every change a loss.
        fit = _log_sigmoid(np.append(signed, -SOFTNESS)[:, None] / _TEMPERATURES).sum(0)
        return min(1.0, float(_TEMPERATURES[fit.argmax()]))

    @property
    def divergence(self) -> float:
        return float((self._divergences() + self._is_ruined).mean())

    def disagreement(self) -> Estimate:
        """The share of answers that are expected to change."""
        return self._estimate(self._changes(), self._is_ruined)

    def lost(self, *, labelled: bool) -> Estimate:
        """The share of right answers that are expected to go. A change at a small margin is as likely to mend one."""
        if labelled and self._is_decided.mean() < FEWEST_DECIDED:
            return self.disagreement()
        losses = self._divergences() / 2 / (self._temperature() if labelled else USUAL_TEMPERATURE)
        losses = min(losses, self._changes(), key=np.mean)
        return self._estimate(losses, self._is_ruined & self._top_is_right)
