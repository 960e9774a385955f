"""Judging any model's outputs against one reference, whatever runtime they come from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelscope.graph.ir.runtime import Feed
from kernelscope.quantize.data.dataset import Batch, Dataset
from kernelscope.quantize.metrics.distance import Distance
from kernelscope.quantize.metrics.metric import Compared, Metric
from kernelscope.quantize.metrics.tally import Tally
from kernelscope.quantize.padding import Padding
from kernelscope.quantize.recordings import Outputs, Recording
from kernelscope.support import progress

Run = Callable[[Feed], Outputs]
Source = Callable[[Dataset], Iterable[Outputs]]


def batches(dataset: Dataset, doing: str) -> Iterator[Batch]:
    done = 0
    for batch in dataset.batches():
        progress.step(f"{doing}, sample {done + 1:,} of {len(dataset):,}")
        yield batch
        done += batch.samples


def outputs_of(run: Run, dataset: Dataset, doing: str) -> Iterator[Outputs]:
    return (run(batch.feed) for batch in batches(dataset, doing))


@dataclass
class Evaluator:
    """`reference` gives the reference's outputs on a data set. They are kept on disk, so it runs once on each."""

    reference: Source
    outputs: list[str]
    metric: Metric
    padding: Padding
    scratch: Path
    _recordings: dict[Dataset, Recording] = field(default_factory=dict)

    def recording(self, dataset: Dataset) -> Recording:
        if dataset not in self._recordings:
            self._recordings[dataset] = Recording.of(self.reference(dataset), self.scratch)
        return self._recordings[dataset]

    def _compared(self, batch: Batch, outputs: Outputs, reference: Outputs) -> Compared:
        masks = {name: self.padding.real(name, values.shape, batch.feed) for name, values in reference.items()}
        real = {name: mask for name, mask in masks.items() if mask is not None}
        sides = (outputs, reference, real)
        mine, theirs, real = ({n: v[: batch.rows] if batch.rows else v for n, v in side.items()} for side in sides)
        return Compared(batch, mine, theirs, real)

    def tally(
        self,
        dataset: Dataset,
        outputs: Iterable[Outputs],
        *,
        against: Iterable[Outputs] | None = None,
        with_interval: bool = False,
    ) -> Tally:
        """`against` takes the reference's place."""
        tally = Tally(outputs=self.outputs, samples=len(dataset))
        reference = self.recording(dataset) if against is None else against

        def measured() -> Iterator[Compared]:
            for sides in zip(dataset.batches(), outputs, reference, strict=True):
                compared = self._compared(*sides)
                for name, theirs in compared.reference.items():
                    mine, real = compared.outputs.get(name), compared.real.get(name)
                    if real is not None and mine is not None and mine.shape == theirs.shape:
                        mine, theirs = mine[real], theirs[real]
                    tally.distances.setdefault(name, Distance()).add(mine, theirs)
                yield compared

        self.metric.count(tally, measured(), with_interval=with_interval)
        return tally

    def run(self, run: Run, dataset: Dataset, doing: str, *, with_interval: bool = False) -> Tally:
        return self.tally(dataset, outputs_of(run, dataset, doing), with_interval=with_interval)
