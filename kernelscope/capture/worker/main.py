"""Takes jobs from a JSON file in a folder, and puts the result or the error of each beside it."""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import platform
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Callable

from . import WorkerError, library
from .jobs import JOB_FILE, POLL_S, RESULT_FILE, Complaint, Job, ProbeJob, RunJob


def probe(job: ProbeJob) -> dict[str, Any]:
    """Each part on its own, so that one that is missing does not hide the state of the rest."""
    from . import driver

    def package(name: str) -> Callable[[], dict[str, Any]]:
        return lambda: {"version": str(getattr(importlib.import_module(name), "__version__", ""))}

    def tensorrt() -> object:
        described = library.describe()
        if job["create_builder"] and "error" not in found["gpu"]:
            library.builder()
        return described

    checks: dict[str, Callable[[], object]] = {
        "driver": driver.describe,
        "gpu": lambda: driver.describe_gpu(job["device"]),
        "tensorrt": tensorrt,
    }
    checks.update(numpy=package("numpy"), pycuda=package("pycuda.driver"), nvtx=package("nvtx"))
    found: dict[str, Any] = {"python": {"version": platform.python_version()}}
    for name, check in checks.items():
        try:
            found[name] = check()
        except Exception as error:  # a broken install can raise anything
            found[name] = {"error": str(error) or type(error).__name__}
    return found


def _run(job: Job) -> Any:
    if job["task"] == "probe":
        return probe(job)
    from . import building, driver

    # TensorRT-RTX can build with no GPU at all.
    with nullcontext() if job["device"] is None else driver.context(job["device"]):
        if job["task"] == "build":
            return building.build(job)
        from . import inferring, measuring

        tasks: dict[str, Callable[[RunJob], Any]] = {
            "measure": measuring.measure,
            "infer": inferring.infer,
            "trace": measuring.trace,
            "count": measuring.count,
        }
        return tasks[job["task"]](job)


def _answer(job: Job) -> dict[str, Any] | Complaint:
    library.errors.clear()
    try:
        return {"result": _run(job)}
    except WorkerError as error:
        failure = error
    except Exception as error:
        failure = WorkerError(f"{type(error).__name__}: {error}", missing=isinstance(error, ImportError))
    said = "\n".join(library.errors)
    return Complaint(error=str(failure), said=said, missing=failure.missing, node=failure.node, kind=failure.kind)


def main(folder: str, stay: str = "") -> None:
    faulthandler.enable()  # a crash inside TensorRT then leaves its place in the log
    job_file, parent = Path(folder, JOB_FILE), os.getppid()
    while job_file.exists() or (os.getppid() == parent and Path(folder).is_dir()):
        if not job_file.exists():
            time.sleep(POLL_S)
            continue
        job = json.loads(job_file.read_text(encoding="utf-8"))
        job_file.write_text(json.dumps(_answer(job)), encoding="utf-8")
        job_file.rename(job_file.with_name(RESULT_FILE))  # in one step, the job is gone and the result is whole
        if not stay:
            return
