"""DATA of any kind as the one file of arrays that the worker reads."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelscope.capture import calibration
from kernelscope.capture.worker import data
from kernelscope.graph import loading
from kernelscope.model.requests import Request
from kernelscope.quantize.data import images, opening
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.support import progress

MOST_BYTES = 1 << 29
"""The worker holds the file in memory. This is some 900 images of 224 pixels, and calibration needs fewer."""


def _write(dataset: Dataset, most: int, target: Path) -> int:
    """An engine is calibrated at one shape, so the samples are those of the most common. Returns how many."""
    usual = dataset.shapes[0]
    alike = dataset.samples[[dataset.fitted[number].shapes == usual for number, _ in dataset.samples]]
    feeds, size = [], 0
    for batch in replace(dataset, samples=alike[:most], fixed_rows=None, most_rows=1).batches():
        feeds.append({name: np.atleast_1d(values) for name, values in batch.feed.items()})
        if (size := size + sum(values.nbytes for values in batch.feed.values())) >= MOST_BYTES:
            break
    data.save(target, {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]})
    return len(feeds)


def as_arrays(request: Request, scratch: Path) -> Request:
    """The request with its data, in whatever form that came, as files in `scratch`. A calibration cache stays."""
    document = loading.load(request.model)
    inputs, reading = opening.inputs_of(document), images.Reading(request, document.model.metadata_props)
    images.refuse_unused(request, [request.calib, request.input])
    if source := calibration.samples(request):
        dataset = opening.open_data(source, inputs, None, scratch, reading).shuffled()
        request = replace(request, calib=scratch / "calibration.npz")
        if (used := _write(dataset, len(dataset), request.calib)) < len(dataset):
            progress.say(
                f"Using {used:,} of the {len(dataset):,} samples of {source}: those of the most common shape, "
                f"up to {MOST_BYTES >> 20} MiB."
            )
    if source := request.input:
        dataset = opening.open_data(source, inputs, None, scratch, reading)
        rows = [*request.batch, dataset.fixed_rows or 1, *(shape[0] for shape in request.shapes.values() if shape)]
        request = replace(request, input=scratch / "input.npz")
        _write(dataset, max(rows), request.input)
    return request
