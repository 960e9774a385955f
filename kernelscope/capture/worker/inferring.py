"""Running engines on batches from files, and writing their outputs to files."""

from __future__ import annotations

import gc
from pathlib import Path

from . import data, library
from .jobs import Entry, RunJob
from .session import Session


def _infer_with(entry: Entry, job: RunJob) -> None:
    session = Session({**entry, "cuda_graph": False}, job, "NONE")
    limits = session.limits()
    for file in map(Path, job["feeds"]):
        batch, rows, padded = data.fitted(data.load(str(file), list(limits)), limits, str(file))
        outputs = session.infer(batch)
        cut = {name: values[:rows] if values.shape[:1] == (padded,) else values for name, values in outputs.items()}
        data.save(Path(job["outputs"], entry["name"], file.name), cut)


def infer(job: RunJob) -> None:
    library.load_plugins(job["plugins"])
    for entry in job["engines"]:
        _infer_with(entry, job)
        gc.collect()  # one engine in the GPU's memory at a time
