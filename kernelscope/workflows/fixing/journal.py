"""What lets a stopped search go on in its run folder. Its engines are in the cache, and its remedies are noted here."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from kernelscope.capture import runs
from kernelscope.capture.model import Model
from kernelscope.quantize.scheme import Scheme
from kernelscope.support.files import write_atomically
from kernelscope.workflows.fixing.lab import TRIALS_FOLDER
from kernelscope.workflows.fixing.task import Task

FILE = "unfinished.json"


class _Journal(msgspec.Struct):
    model: str
    task: str = ""
    remedied: Scheme | None = None


def _read(folder: Path | None) -> _Journal | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / FILE).read_bytes(), type=_Journal) if folder else None
    return None


def _digest(task: Task) -> str:
    """Of what the remedies depend on. The first samples stand for the data."""
    feed = next(task.split.steering.batches()).feed
    parts = [
        task.start,
        task.bound.metric.name,
        list(map(len, task.split.every)),
        [one.tobytes() for one in feed.values()],
    ]
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()


def was_stopped(folder: Path | None, model: Model) -> bool:
    journal = _read(folder)
    return journal is not None and journal.model == model.sha256


@contextmanager
def opened(task: Task) -> Iterator[runs.Run]:
    folder, model = task.request.output, task.model
    if folder and was_stopped(folder, model):
        shutil.rmtree(folder / TRIALS_FOLDER, ignore_errors=True)
        yield (run := runs.Run(folder, model.path.name, model.sha256))
        run.manifest.complete = True
        run.save()
        return
    with runs.new_run(folder, model.path.name, model.sha256) as run:
        write_atomically(run.folder / FILE, msgspec.json.encode(_Journal(model.sha256)))
        yield run


def read(folder: Path, task: Task) -> Scheme | None:
    journal = _read(folder)
    return journal.remedied if journal and journal.task == _digest(task) else None


def write(folder: Path, task: Task, remedied: Scheme) -> None:
    write_atomically(folder / FILE, msgspec.json.encode(_Journal(task.model.sha256, _digest(task), remedied)))


def close(folder: Path, *, is_finished: bool) -> None:
    if is_finished:
        (folder / FILE).unlink(missing_ok=True)
