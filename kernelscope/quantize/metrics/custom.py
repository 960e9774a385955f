"""The user's own metric: a function of the outputs and the labels of a whole data set."""

import inspect
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernelscope.quantize import functions
from kernelscope.quantize.data.chunks import Array
from kernelscope.quantize.metrics import intervals
from kernelscope.quantize.metrics.metric import Compared, Metric
from kernelscope.quantize.metrics.tally import Tally
from kernelscope.support import progress
from kernelscope.support.errors import KernelscopeError

MOST_RESAMPLES, FEWEST_RESAMPLES = 200, 40
RESAMPLING_S = 60
"""A function that is too slow for the fewest resamples in this time gets no interval."""
Column = Array | list[Any]


class _Spool:
    """One output of every sample. They go through a file, so that the function pages in only what it reads."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - it lives as long as the map
        self._shapes: list[tuple[int, ...]] = []

    def add(self, values: Array, *, by_rows: bool) -> None:
        self._dtype = values.dtype
        self._shapes += [values.shape[1:]] * len(values) if by_rows else [values.shape]
        self._file.write(values.tobytes())

    def column(self, *, stacked: bool) -> Column:
        with self._file as file:
            file.flush()
            flat = np.asarray(np.memmap(file, self._dtype, "c")) if file.tell() else np.zeros(0, self._dtype)
        if stacked and len(set(self._shapes)) == 1:
            return flat.reshape(len(self._shapes), *self._shapes[0])
        ends = np.cumsum([int(np.prod(shape)) for shape in self._shapes])
        return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), self._shapes, strict=True)]


def _taken(column: Column, samples: Array) -> Column:
    return column[samples] if isinstance(column, np.ndarray) else [column[sample] for sample in samples]


def _labels(labels: Sequence[Any]) -> Column:
    """Rows of arrays become an array again. Labels of any other form stay a list."""
    are_rows = all(isinstance(label, np.ndarray | np.generic) for label in labels)
    return np.array(labels) if are_rows and len({label.shape for label in labels}) == 1 else list(labels)


class Custom(Metric):
    can_gain, needs_equal_shapes = True, False

    def __init__(self, name: str, function: Callable[..., Any], scratch: Path) -> None:
        self.name, self._function, self._scratch = name, function, scratch
        self._takes_the_reference = "reference" in inspect.signature(function).parameters
        self.needs_labels = not self._takes_the_reference

    def _call(self, outputs: dict[str, Column], labels: Column | None, reference: dict[str, Column]) -> list[float]:
        with functions.calling(self.name):
            given = self._function(outputs, labels, **({"reference": reference} if self._takes_the_reference else {}))
        scores = np.ravel(given)
        if scores.dtype.kind not in "fiub" or len(scores) not in (1, *map(len, outputs.values())):
            raise KernelscopeError(
                f"{self.name} returned {str(given)[:60]}.\nReturn one number, or one for each sample. Higher is better."
            )
        return scores.astype("f8").tolist()  # type: ignore[no-any-return]

    def count(self, tally: Tally, batches: Iterable[Compared], *, with_interval: bool) -> None:
        spools: list[dict[str, _Spool]] = [{}, {}]
        listed, by_rows, whole = list[Any](), True, True
        for compared in batches:
            batch, by_rows = compared.batch, bool(compared.batch.rows)
            listed += batch.labels if by_rows or len(batch.labels) < 2 else [_labels(batch.labels)]
            for side, arrays in zip(spools, (compared.outputs, compared.reference), strict=True):
                whole &= all(name in arrays for name in tally.outputs)
                for name in (name for name in tally.outputs if name in arrays):
                    side[name] = side.get(name) or _Spool(self._scratch)
                    side[name].add(arrays[name], by_rows=by_rows)
        mine, theirs = ({name: spool.column(stacked=by_rows) for name, spool in side.items()} for side in spools)
        if not whole or (self.needs_labels and not listed):
            return
        labels, began = _labels(listed) if listed else None, time.monotonic()
        tally.reference, tally.value = self._call(theirs, labels, theirs), self._call(mine, labels, theirs)
        if not np.isfinite(tally.reference).all():
            raise KernelscopeError(f"{self.name} gave NaN or an infinity for the float model.\nCorrect it.")
        resamples = min(MOST_RESAMPLES, int(RESAMPLING_S / max(time.monotonic() - began, 1e-9)))
        can_resample = resamples >= FEWEST_RESAMPLES and tally.samples >= intervals.FEWEST_SAMPLES
        if with_interval and len(tally.value) == 1 and can_resample:
            tally.interval = self._bootstrap(mine, labels, theirs, tally.samples, resamples)

    def _bootstrap(
        self, mine: dict[str, Column], labels: Column | None, theirs: dict[str, Column], count: int, resamples: int
    ) -> tuple[float, float] | None:
        random, drops = np.random.default_rng(0), []
        for number in range(resamples):
            progress.step(f"resampling for the interval, {number + 1} of {resamples}")
            samples = random.integers(count, size=count)
            after, before = ({name: _taken(one, samples) for name, one in side.items()} for side in (mine, theirs))
            some = None if labels is None else _taken(labels, samples)
            try:
                drops.append(self._call(before, some, before)[0] - self._call(after, some, before)[0])
            except KernelscopeError:  # as when a resample lacks a class
                return None
        low, high = np.percentile(drops, [2.5, 97.5])
        return (float(low), float(high)) if np.isfinite(drops).all() else None
