"""Which samples set the scales, which steer the choices, and which are kept back to judge the result."""

from dataclasses import dataclass, replace

from kernelscope.quantize.data.dataset import Dataset

FEWEST_TO_SPLIT = 32
MOST_STEERING, MOST_DECIDING = 64, 256
"""More would only make each comparison slower."""


@dataclass(frozen=True)
class Split:
    """`deciding` say whether a model is within the bound. With `spare` and `held_out` they are every sample, once."""

    scales: Dataset | None
    steering: Dataset
    deciding: tuple[Dataset, ...]
    spare: tuple[Dataset, ...] = ()
    held_out: Dataset | None = None
    is_merged: bool = False

    @property
    def every(self) -> tuple[Dataset, ...]:
        return (*self.deciding, *self.spare, *filter(None, [self.held_out]))

    @property
    def reported(self) -> tuple[Dataset, ...]:
        """Those that the metric is given for."""
        if self.held_out:
            return (self.held_out,)
        return tuple(one for one in self.every if one.has_labels) or self.every

    def needs_an_interval(self, dataset: Dataset) -> bool:
        """Only where it is the one set that the metric is given for: a user's metric is called many times for it."""
        return dataset is self.held_out or len(self.every) == 1

    def merged(self) -> "Split":
        """Once the samples that were kept back have failed a model, they steer too."""
        return replace(self, deciding=self.every, spare=(), held_out=None, is_merged=True)


def _cut(dataset: Dataset, size: int) -> tuple[Dataset, Dataset]:
    return dataset.part(0, size), dataset.part(size)


def split(calibration: Dataset | None, evaluation: Dataset | None, *, needs_labels: bool) -> Split:
    """With `needs_labels`, samples without labels cannot steer."""
    scales, held_out, steering = calibration and calibration.shuffled(), evaluation, None
    if evaluation and (scales is None or (needs_labels and not scales.has_labels)):
        steering, held_out = evaluation, None
        if len(evaluation) >= FEWEST_TO_SPLIT:
            steering, held_out = _cut(evaluation.shuffled(), min(MOST_DECIDING, len(evaluation) // 2))
        return Split(scales, steering, (steering,), (scales,) if scales else (), held_out)
    assert scales is not None
    if len(scales) < FEWEST_TO_SPLIT:
        return Split(scales, scales, (scales,), (), held_out)
    if held_out is None:
        held_out, scales = _cut(scales, len(scales) // 4)
    steering, scales = _cut(scales, min(MOST_STEERING, len(scales) // 3))
    deciding, spare = _cut(scales, MOST_DECIDING)
    return Split(scales, steering, (steering, deciding), (spare,) if spare else (), held_out)
