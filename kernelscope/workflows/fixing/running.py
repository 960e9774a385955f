"""`kernelscope fix`, from a request to a delivered model, or to the reason why there is none."""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from kernelscope.capture import machine as machines
from kernelscope.capture import model as models
from kernelscope.capture import plan, processes, runs
from kernelscope.capture.failures import BuildError
from kernelscope.capture.machine import Machine
from kernelscope.capture.model import Model
from kernelscope.graph.ir import files
from kernelscope.graph.net.modules import Modules
from kernelscope.model import runfolder
from kernelscope.model.fix import Fix
from kernelscope.model.requests import FixRequest
from kernelscope.model.structure import Structure
from kernelscope.quantize import bound, scheme_file
from kernelscope.quantize.data import images
from kernelscope.quantize.metrics import choosing as metrics
from kernelscope.report import documents, html
from kernelscope.search import choosing, loop
from kernelscope.search import history as histories
from kernelscope.search.backends.emulated import Emulated
from kernelscope.search.backends.measured import TRIALS_FOLDER, Measured
from kernelscope.search.budget import Budget
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.support import progress
from kernelscope.support.errors import KernelscopeError, MissingRequirement
from kernelscope.support.files import shown_path, write_atomically
from kernelscope.toolchain import gpus, versions
from kernelscope.workflows.fixing import delivering, opening, paths, recipes, traces, verdicts

WITHOUT_A_GPU = "Without a GPU, add --no-measure: it applies the edits, and does not time them."


def _check(asked: FixRequest) -> None:
    models.check_readable(asked.model, *asked.plugins)
    paths.check(asked)
    bound.refuse_ambiguous(asked, is_built_in=metrics.is_built_in(asked.metric))
    has_data = any(data is not None for data in (asked.calib, asked.eval, asked.input))
    if (asked.metric is not None or asked.max_drop is not None) and not has_data:
        raise KernelscopeError("--metric and --max-drop need data.\nGive samples with --calib or --eval.")
    if len(asked.batch) > 1:
        raise KernelscopeError("`fix` chooses a model for one size of the batch.\nGive --batch one number.")


def _was_stopped(folder: Path | None) -> bool:
    """Whether this run folder holds a search that did not end."""
    return folder is not None and (folder / histories.FILE).is_file() and (folder / runfolder.UNFINISHED).is_file()


def _machine(asked: FixRequest, model: Model) -> Machine:
    engines = asked.engines
    plan.refuse_pairs_on_a_dla(engines)
    if not _was_stopped(asked.run_folder):
        runs.refuse_if_taken(asked.run_folder)
    if model.quantized not in (None, "int8", "fp8"):
        raise KernelscopeError(
            f"{model.path} is quantized to {model.quantized}, and `fix` places only INT8 and FP8.\n"
            "Measure it with `kernelscope profile`."
        )
    named = gpus.chosen(asked.gpu) if asked.gpu is not None else None
    machine = machines.require(asked, WITHOUT_A_GPU)
    if named and gpus.differ(named, machine.release.device):
        raise KernelscopeError(
            f"The model is to be made for --gpu {asked.gpu}, and only {machine.gpu['name']} is here to measure it."
            "\nRun this command on that GPU, or add --no-measure."
        )
    plan.check_level(engines, machine.tensorrt)
    if asked.tensorrt and versions.chosen(asked.tensorrt).major != machine.release.major:
        raise KernelscopeError(
            f"The model is to be made for TensorRT {asked.tensorrt}, and only {machine.release} is here to measure it."
            f"\nGive --tensorrt {machine.release.option}, or add --no-measure."
        )
    if asked.fp8 or model.quantized == "fp8":
        try:
            plan.recipe_for(engines, model, "fp8", machine.gpu, machine.tensorrt)
        except MissingRequirement as error:
            raise MissingRequirement(f"{error} With --no-measure, the model is made and checked on the CPU.") from None
    return machine


def _digest(problem: Problem) -> str:
    """Of what the remedies depend on. The first samples stand for the data."""
    feed = next(problem.split.steering.batches()).feed
    sizes, values = list(map(len, problem.split.every)), [one.tobytes() for one in feed.values()]
    parts = [problem.model.sha256, problem.start, problem.bound.metric.name, str(problem.bound), sizes, values]
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()


@contextmanager
def _run_folder(folder: Path | None, model: Model) -> Iterator[runs.Run]:
    if folder and _was_stopped(folder):
        shutil.rmtree(folder / TRIALS_FOLDER, ignore_errors=True)
        yield (run := runs.Run(folder, model.path.name, model.sha256))
        run.manifest.complete = True
        run.save()
        return
    with runs.new_run(folder, model.path.name, model.sha256) as run:
        write_atomically(run.folder / runfolder.UNFINISHED, "")
        yield run


def _emulated(asked: FixRequest, problem: Problem, began: float) -> Fix:
    history = History()
    with progress.showing("Repairing", lasting=True):
        loop.run(problem, history, Emulated(problem), Budget(problem, history, began))
        return delivering.deliver(asked, problem, history)


def _search(problem: Problem, history: History, backend: Measured, began: float) -> History:
    """First a draft, without builds, so that there is a model to deliver however long they take."""
    with backend.building_ahead(), progress.showing("Searching", lasting=True):
        if problem.evaluator and not problem.is_for_timing:
            draft = problem.draft
            budget = Budget(draft, history, began, lambda: problem.limits if backend.is_building_ahead else None)
            loop.run(draft, history, Emulated(draft), budget)
            history = history.followed()
        loop.run(problem, history, backend, Budget(problem, history, began))
    failures = [trial.failure for trial in history.at("build") if trial.failure]
    if not choosing.best(problem, history) and (short := [one for one in failures if one.kind == "out-of-memory"]):
        raise BuildError(short[0].message, "out-of-memory")
    return history


def _measured(asked: FixRequest, problem: Problem, machine: Machine, began: float) -> Fix:
    with machine.worker, _run_folder(asked.run_folder, problem.model) as run:
        backend = Measured(problem, machine, run, partial(traces.read, problem.release))
        history = _search(problem, History.kept_in(run.folder / histories.FILE, _digest(problem)), backend, began)
        if history.draft and choosing.falls_back(problem, history):
            result = delivering.deliver(asked, problem.draft, replace(history.draft, stopped_by=history.stopped_by))
            result.warnings += verdicts.measured_meanwhile(history, result)
        else:
            built = {name: engine.built for name, engine in backend.engines.items()}
            result = delivering.deliver(asked, replace(problem, bound=backend.bound), history, built, run.folder)
        result.gpu, result.run_folder = machine.gpu["name"], shown_path(run.folder)
        result.minutes = round((time.monotonic() - began) / 60, 2)
        if not result.interrupted:
            (run.folder / runfolder.UNFINISHED).unlink()
        return result


def _name_modules(result: Fix, modules: Modules) -> None:
    result.edits, result.left_out, result.dropped = map(
        modules.in_edits, (result.edits, result.left_out, result.dropped)
    )
    result.remaining = list(map(modules.in_fault, result.remaining))
    for group in (*result.in_float, *result.in_fp32):
        group.modules = modules.paths(group.nodes)


def fix(asked: FixRequest, began: float | None = None) -> tuple[Fix, Structure]:
    """The structure is that of the model before its placement is edited. The time limit counts from `began`."""
    began, saved = began or time.monotonic(), scheme_file.read(asked.scheme) if asked.scheme else None
    images.refuse_unused(asked, [asked.calib, asked.eval, asked.input])
    asked = recipes.with_saved_options(asked, saved) if saved else asked
    _check(asked)
    model = models.read(asked.model)
    if model.is_engine:
        raise KernelscopeError(f"{asked.model} is a built engine, which cannot be edited.\nGive the ONNX model.")
    machine = _machine(asked, model) if asked.measure else None
    scratch = tempfile.TemporaryDirectory(prefix="kernelscope-")
    with processes.interruptible(), files.handling(asked.model), scratch:
        with progress.showing("Reading the model and its data", lasting=True):
            problem, warnings = opening.open_problem(asked, saved, model, machine, Path(scratch.name))
        result = _measured(asked, problem, machine, began) if machine else _emulated(asked, problem, began)
        result.warnings = warnings + result.warnings
        structure = problem.net(problem.start).structure
        _name_modules(result, Modules.of(problem.normalized.net.structure, structure))
    if result.run_folder:
        folder = asked.run_folder or Path(result.run_folder)
        write_atomically(folder / runfolder.FIX, documents.as_json(result))
        write_atomically(folder / runfolder.REPORT, html.render_model(result, structure))
    return result, structure
