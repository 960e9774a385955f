"""How a chunk's arrays divide into samples of a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kernelscope.quantize.data.chunks import Array, Chunk, Input, Stored, shape_text
from kernelscope.support.errors import KernelscopeError

Division = Literal["rows", "feeds", "whole"]
"""A sample is one row of a batch, the least that the model takes at once, or all that came together."""


@dataclass(frozen=True, slots=True)
class _Column:
    """The array of one input, seen as `count` samples of one shape."""

    input: Input
    stored: Stored
    shape: tuple[int, ...]
    count: int


def _column(chunk: Chunk, entry: Input, stored: Stored, division: Division) -> _Column:
    """An array may hold one sample, many, or a stack of batches."""
    given, wanted = stored.shape, entry.shape
    if 0 in given:
        raise KernelscopeError(f"{chunk.name} holds an empty array for input {entry.name}.\nSave it again.")
    if wanted is None:
        wanted = (-1,) * len(given)
    inner = given[len(given) - len(wanted) + 1 :] if wanted else ()
    extra = len(given) - len(wanted)
    fits = -1 <= extra <= 1 and all(size in (-1, seen) for size, seen in zip(wanted[1:], inner, strict=True))
    rows = int(np.prod(given[: len(given) - len(inner)]))
    if not wanted:
        step = 1
    elif division == "rows" or wanted[0] > 0:
        step = 1 if division == "rows" else wanted[0]
    else:
        step = given[1] if extra == 1 else rows if division == "whole" else 1
    if not fits or rows % step:
        raise KernelscopeError(
            f"{chunk.name} has the shape {shape_text(given)} for input {entry.name}, which takes "
            f"{shape_text(wanted)}.\nOnly the first dimension may differ" + (f", in steps of {step}." if fits else ".")
        )
    return _Column(entry, stored, (step, *inner) if wanted else (), rows // step)


def _by_input(chunk: Chunk, inputs: Sequence[Input]) -> list[tuple[Input, Stored]]:
    needed = [entry for entry in inputs if not entry.optional]
    if len(needed) == len(chunk.arrays) == 1:
        return [(needed[0], next(iter(chunk.arrays.values())))]
    if missing := [entry.name for entry in needed if entry.name not in chunk.arrays]:
        raise KernelscopeError(
            f"{chunk.name} has no array for the input {missing[0]}, and needs one array for each input: "
            f"{', '.join(entry.name for entry in needed)}.\nSave them by name with numpy.savez."
        )
    return [(entry, chunk.arrays[entry.name]) for entry in inputs if entry.name in chunk.arrays]


def _checked(values: Array, entry: Input, sample: str) -> Array:
    if values.dtype.kind not in "fiub" and values.dtype != entry.dtype:
        raise KernelscopeError(f"{sample} holds an array that is not of numbers for {entry.name}.\nSave it again.")
    with np.errstate(all="ignore"):
        fed = np.array(values, entry.dtype, order="C")
    # A mask that is added to attention's scores hides a position with minus infinity.
    sound = np.isfinite(fed) | (values == -np.inf) if "mask" in entry.name.lower() else np.isfinite(fed)
    if entry.dtype.kind in "iu":
        sound = fed == values
    if not sound.all():
        bad = values[~sound].flat[0]
        what = "NaN" if np.isnan(bad) else "an infinite value" if np.isinf(bad) else f"{bad}, which is no {fed.dtype},"
        raise KernelscopeError(f"{sample} has {what} in the input {entry.name}.\nCorrect or remove that sample.")
    return fed


class Fitted:
    """An input with only one sample's worth of values has those in every sample."""

    def __init__(self, chunk: Chunk, inputs: Sequence[Input], division: Division) -> None:
        self.chunk = chunk
        self._columns = [_column(chunk, entry, stored, division) for entry, stored in _by_input(chunk, inputs)]
        self.count = max((column.count for column in self._columns), default=1)
        if odd := [column for column in self._columns if column.count not in (1, self.count)]:
            raise KernelscopeError(
                f"{chunk.name} has {odd[0].count:,} samples for the input {odd[0].input.name}, and {self.count:,} for "
                "another.\nGive each input the same number."
            )
        first = next((column.shape for column in self._columns if column.count == self.count), ())
        self.rows = first[0] if first else 1
        """Of each sample."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {column.input.name: column.shape for column in self._columns}

    @property
    def labels_rows(self) -> bool:
        return self.chunk.labels is not None and self.chunk.labels.shape[:1] == (self.count * self.rows,)

    @property
    def labels_samples(self) -> bool:
        return self.chunk.labels is not None and self.chunk.labels.shape[:1] == (self.count,)

    def feed(self, position: int) -> dict[str, Array]:
        sample = f"Sample {position:,} of {self.chunk.name}" if self.count > 1 else self.chunk.name
        return {
            column.input.name: _checked(
                np.asarray(column.stored.read().reshape(-1, *column.shape)[position % column.count]),
                column.input,
                sample,
            )
            for column in self._columns
        }

    def labels(self, position: int, each: int | None) -> list[Any]:
        """`each` entries of the chunk's labels, or without that the labels as they came."""
        if self.chunk.labels is None:
            return []
        labels = self.chunk.labels.read()
        taken = [labels] if each is None else labels[position * each : (position + 1) * each]
        return [np.array(label) if isinstance(label, np.memmap) else label for label in taken]
