"""Which samples set the scales, which steer the choices, and which are kept back to judge the result."""

from dataclasses import dataclass
from math import ceil

from kernelscope.quantize.data.dataset import Dataset

JUDGING_SHARE = 0.4
FEWEST_TO_STEER_APART = 16
"""With fewer samples left, those that set the scales also steer."""
MOST_STEERING, MOST_DECIDING = 64, 320
"""More would only make each comparison slower."""


@dataclass(frozen=True)
class Split:
    """`deciding`, `spare` and `judging` are every sample, once."""

    scales: Dataset | None
    steering: Dataset
    """Compares remedies, and ranks the places."""
    deciding: Dataset
    """Says whether a model is worth judging. It begins with `steering`."""
    spare: Dataset | None = None
    """Can fail a model, and cannot pass one."""
    judging: Dataset | None = None
    """Sets no scale and steers no choice. Only it can pass a model. None for noise, or a single sample."""
    judging_is_given: bool = False

    @property
    def reported(self) -> Dataset:
        """The samples whose figures the answer gives."""
        return self.judging or self.deciding

    @property
    def every(self) -> list[Dataset]:
        return [part for part in (self.deciding, self.spare, self.judging) if part]

    def to_give(self, judging: int) -> str:
        """The number of samples, and their option, with which this many would judge."""
        return (
            f"{judging:,} with --eval" if self.judging_is_given else f"{ceil(judging / JUDGING_SHARE):,} with --calib"
        )


def _cut(dataset: Dataset, size: int) -> tuple[Dataset | None, Dataset]:
    return dataset.part(0, size) or None, dataset.part(size)


def _keep_back(dataset: Dataset) -> tuple[Dataset | None, Dataset]:
    return _cut(dataset.shuffled(), round(JUDGING_SHARE * len(dataset)))


def split(calibration: Dataset | None, evaluation: Dataset | None, *, needs_labels: bool) -> Split:
    """With `needs_labels`, samples without labels cannot steer."""
    if evaluation and (calibration is None or (needs_labels and not calibration.has_labels)):
        deciding, judging = _cut(evaluation.shuffled(), min(MOST_DECIDING, len(evaluation) // 2))
        if deciding is None:
            return Split(calibration, evaluation, evaluation, calibration)
        return Split(calibration, deciding.part(0, MOST_STEERING), deciding, calibration, judging)
    assert calibration is not None
    kept_back, rest = (evaluation, calibration.shuffled()) if evaluation else _keep_back(calibration)
    steering, scales = _cut(rest, min(MOST_STEERING, len(rest) // 3))
    deciding, spare = rest.part(0, MOST_DECIDING), rest.part(MOST_DECIDING) or None
    if steering is None or len(rest) < FEWEST_TO_STEER_APART:
        steering, scales = deciding, rest
    return Split(scales, steering, deciding, spare, kept_back, judging_is_given=evaluation is not None)
