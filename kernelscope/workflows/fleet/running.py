"""Spreading jobs over processes or a Dask cluster, and keeping what is done."""

import hashlib
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from kernelscope.classify import rules
from kernelscope.support import progress
from kernelscope.support.errors import KernelscopeError, MissingRequirement
from kernelscope.support.files import atomic_path, write_atomically
from kernelscope.toolchain.rule_files import user_files
from kernelscope.workflows.fleet import jobs, outliers
from kernelscope.workflows.fleet.jobs import Job, Row

DATASET = "runs.parquet"
DONE = "_done"
"""Parquet readers pass over names that start with an underscore."""
CONNECT_TIMEOUT_S = 10


@dataclass
class Summary:
    rows: list[Row]
    analyzed: int
    skipped: int


@contextmanager
def _executor(scheduler: str | None, workers: int) -> Iterator[Executor]:
    if scheduler is None:
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
        return
    try:
        from distributed import Client
    except ImportError:
        raise MissingRequirement(
            '--scheduler needs Dask.\nIn the kernelscope checkout, run `pip install ".[cluster]"`.'
        ) from None
    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise KernelscopeError(f"{scheduler} is no Dask scheduler that answers: {error}\nCheck the address.") from None
    with client:
        yield client.get_executor(pure=False)


def _results(
    todo: Sequence[Job], work: Callable[[Job], list[Row]], scheduler: str | None, workers: int
) -> Iterator[tuple[Job, list[Row]]]:
    orphans = []
    with _executor(scheduler, min(workers, len(todo))) as executor:
        futures = {executor.submit(work, job): job for job in todo}
        for future in as_completed(futures):
            job = futures[future]
            if isinstance(future.exception(), BrokenProcessPool) and len(todo) > 1:
                orphans.append(job)
            elif error := future.exception():
                yield job, [jobs.failed(job.name, f"the worker failed: {error!r}")]
            else:
                yield job, future.result()
    # One dead process takes the whole pool with it. Halving the rest finds the job to blame.
    for half in (orphans[::2], orphans[1::2]):
        if half:
            yield from _results(half, work, scheduler, workers)


def summarize(
    folders: Sequence[Path],
    output: Path,
    rule_files: Sequence[Path],
    nsys: Path | None,
    scheduler: str | None,
    workers: int | None,
) -> Summary:
    if absent := [folder for folder in folders if not folder.exists()]:
        raise KernelscopeError(f"{absent[0]} does not exist.\nCheck the path.")
    if any(folder.resolve() == output.resolve() for folder in folders):
        raise KernelscopeError(
            f"{output} is one of the inputs, which are never changed.\nChoose another folder with -o."
        )
    digest = hashlib.sha256(msgspec.json.encode(rules.load(rule_files))).hexdigest()
    found = {job.paths: job for folder in folders for job in jobs.discover(folder, output)}.values()
    kept = {job: output / DONE / f"{job.fingerprint(digest)}.json" for job in found}
    results: dict[Job, list[Row]] = {}
    for job, file in kept.items():
        with suppress(OSError, msgspec.DecodeError):
            results[job] = msgspec.json.decode(file.read_bytes(), type=list[Row])
    skipped = sum(map(bool, results.values()))
    if todo := [job for job in found if job not in results]:
        work = partial(jobs.rows_for, rules=[file.resolve() for file in user_files(rule_files)], nsys=nsys)
        for job, rows in _results(todo, work, scheduler, workers or min(8, os.cpu_count() or 1)):
            results[job] = rows
            if all(row.status == "ok" for row in rows):  # a failure may pass, so it is tried again
                write_atomically(kept[job], msgspec.json.encode(rows))
            progress.step(f"{len(results):,} of {len(found):,}")
    rows = [row for job in found for row in results[job]]
    if not rows:
        raise KernelscopeError(f"{folders[0]} holds no run that kernelscope reads.\nCheck the path.")
    outliers.mark(rows)
    _write_dataset(rows, output / DATASET)
    return Summary(rows, sum(map(bool, results.values())) - skipped, skipped)


def _write_dataset(rows: Sequence[Row], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types: dict[Any, Any] = {int | None: pa.int64(), float | None: pa.float64()}
    schema = pa.schema([(field.name, types.get(field.type, pa.string())) for field in msgspec.structs.fields(Row)])
    with atomic_path(path) as partial_file:
        pq.write_table(pa.Table.from_pylist(msgspec.to_builtins(rows), schema), partial_file)
