"""Engines on a data set: the shapes that they must take, and their outputs."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kernelscope.capture import model as models
from kernelscope.capture.engines import Built
from kernelscope.capture.model import Model
from kernelscope.capture.plan import Planned
from kernelscope.capture.runner import EngineRunner
from kernelscope.model.requests import Request
from kernelscope.model.spellings import Shapes
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.recordings import Recording


def usual_shapes(dataset: Dataset, request: Request) -> Shapes:
    """Those of --shapes, and else of the most common sample, at the size of the batch."""
    rows = dataset.fixed_rows or next(iter(request.batch), None)
    sizes = {name: list(shape) for name, shape in dataset.shapes[0].items()}
    return {
        name: [rows, *shape[1:]] if rows and dataset.stacks else shape for name, shape in sizes.items()
    } | request.shapes


def _on_samples(request: Request, model: Model, dataset: Dataset, scratch: Path) -> Request:
    """Engines are timed on real samples, since some take longer on noise."""
    names = {spec.name for spec in model.inputs}
    sized = replace(request, shapes=models.without_values(model, request.shapes))
    usual = {name: shape for name, shape in usual_shapes(dataset, sized).items() if name in names}
    request = replace(request, shapes=usual | request.shapes)
    feeds = (batch.feed for batch in dataset.batches())
    is_usual = any(all(list(one[n][1:]) == shape[1:] for n, shape in usual.items()) for one in dataset.shapes)
    for feed in feeds if is_usual else ():
        if all(list(feed[name].shape[1:]) == shape[1:] for name, shape in usual.items()):
            saved = Recording.of([{name: np.resize(feed[name], shape) for name, shape in usual.items()}], scratch)
            return replace(request, input=next(saved.folder.iterdir()))
    return request


def fitted(
    request: Request, model: Model, datasets: Sequence[Dataset], scratch: Path
) -> tuple[Request, Shapes, list[str]]:
    """A request whose engines take every shape that the data has, their usual shapes, and any warnings."""
    request, notes, least, most = replace(request, calib=None), [], {}, {}
    if datasets and not request.input:
        if datasets[0].stacks and not (datasets[0].fixed_rows or request.batch or request.shapes):
            notes.append("The batch is dynamic, and 1 is used. Set it with --batch or --shapes.")
        request = _on_samples(request, model, datasets[0], scratch)
    shapes, warnings = models.shapes_for(model, request, next(iter(request.batch), None))
    for name, usual in shapes.items():
        # A batch with too few rows is filled up.
        seen = [[*(usual if one.stacks else s[name])[:1], *s[name][1:]] for one in datasets for s in one.shapes]
        if any(shape != usual for shape in seen):
            least[name], most[name] = np.min([usual, *seen], 0).tolist(), np.max([usual, *seen], 0).tolist()
    request = replace(request, min_shapes=least | request.min_shapes, max_shapes=most | request.max_shapes)
    return request, shapes, warnings + notes


@dataclass
class EngineOutputs:
    runner: EngineRunner
    scratch: Path
    _feeds: dict[Dataset, Recording] = field(default_factory=dict)

    def of(self, planned: Planned, built: Built, dataset: Dataset) -> Recording:
        if dataset not in self._feeds:
            self._feeds[dataset] = Recording.of((batch.feed for batch in dataset.batches()), self.scratch)
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        self.runner.infer([planned], {planned.name: built}, self._feeds[dataset].folder, folder)
        return Recording(folder / planned.name)
