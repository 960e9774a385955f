"""`kernelscope profile`: check the model, build outside the trace, time without the profiler, then trace."""

import tempfile
from dataclasses import replace
from pathlib import Path

from kernelscope.capture import engines, plan, processes, runs
from kernelscope.capture import machine as machines
from kernelscope.capture import model as models
from kernelscope.capture.engines import Built
from kernelscope.capture.failures import BuildError
from kernelscope.capture.model import Model
from kernelscope.capture.plan import Planned
from kernelscope.capture.request import Request, Shapes
from kernelscope.capture.runner import EngineRunner
from kernelscope.graph import loading
from kernelscope.graph.checks import notes
from kernelscope.graph.net.index import Net
from kernelscope.model import runfolder
from kernelscope.support import progress
from kernelscope.support.errors import KernelscopeError, MissingRequirement
from kernelscope.support.files import shown_path
from kernelscope.toolchain import versions
from kernelscope.workflows import linting
from kernelscope.workflows.models import structure_of

_KEPT_FILES = (engines.ENGINE, "prepared.onnx", "calibration")


def _obtain(runner: EngineRunner, model: Model, engine: Planned, run: runs.Run) -> Built:
    if engine.recipe is None:
        return Built(model.path.absolute())
    log = run.folder / engine.name / runfolder.BUILD_LOG
    built = engines.obtain(runner.request, model, engine.recipe, engine.shapes, runner.machine, engine.name, log)
    progress.say(f"{'Reusing' if built.reused else 'Built'} {engine.name}: {built.engine}")
    for file in built.engine.parent.iterdir() if runner.request.keep else ():
        if file.name.startswith(_KEPT_FILES):
            run.keep(engine.name, file)
    return built


def _why_it_crashed(model: Model, crash: BuildError) -> str:
    known = notes.crashes_the_calibrator(Net(structure_of(model.path)))
    said = str(crash).partition("\n")[0].removeprefix(f"{model.path}: ")
    return f"TensorRT's calibrator crashed, so only Q/DQ nodes were tried. {said} {known or ''}".strip()


def _build(
    runner: EngineRunner, model: Model, group: list[Planned], run: runs.Run
) -> tuple[list[Planned], dict[str, Built]]:
    """Where the calibrator crashes, Q/DQ nodes take its place."""
    request, machine, built = runner.request, runner.machine, dict[str, Built]()
    while engine := next((engine for engine in group if engine.name not in built), None):
        try:
            built[engine.name] = (
                built[engine.baselines[-1]] if engine.variant.cuda_graph else _obtain(runner, model, engine, run)
            )
        except BuildError as crash:
            calibrated = engine.recipe and engine.recipe.quantization == "calibrate"
            if not (crash.kind == "crash" and calibrated and plan.can_use_qdq(request)):
                raise
            progress.say(warning := _why_it_crashed(model, crash))
            group = [
                replace(other, warnings=(*other.warnings, warning)) if other.variant.beside_calibration else other
                for other in plan.engines(
                    request, model, machine.gpu, machine.tensorrt, engine.variant.batch, with_qdq=True
                )
                if other.recipe and other.recipe.quantization != "calibrate"
            ]
    return group, built


def profile(request: Request) -> Path:
    """Returns the run folder."""
    if not (sources := request.folders_and_functions):
        return _profile(request)
    replace(request, calibration=None, input=None).check_files()
    runs.refuse_if_taken(request.output)
    if models.is_engine(request.model):
        raise KernelscopeError(
            f"{request.model} is a built engine, to whose inputs {sources[0]} cannot be fitted.\n"
            "Give a .npy or .npz file, or the ONNX model."
        )
    loading.require(request.model)
    from kernelscope.capture import samples

    with tempfile.TemporaryDirectory(prefix="kernelscope-") as scratch:
        return _profile(samples.as_arrays(request, Path(scratch)))


def _profile(request: Request) -> Path:
    request.check_files()
    runs.refuse_if_taken(request.output)
    model = models.read(request.model)
    checks = request.lint and model.quantized and (model.quantized in request.precisions or not request.precisions)
    try:
        machine = machines.require(request.python, request.nsys, request.device)
    except MissingRequirement:
        if checks:  # no machine would help a model that every version refuses
            linting.stop_if_refused(request.model, versions.chosen(None))
        raise
    if checks:
        linting.stop_if_refused(request.model, machine.release)
    plan.check_level(request, machine.tensorrt)
    batches: list[int | None] = [*request.batches] or [None]
    groups = [plan.engines(request, model, machine.gpu, machine.tensorrt, batch) for batch in batches]
    with processes.interruptible(), runs.new_run(request.output, model.path.name, model.sha256) as run:
        runner = EngineRunner(request, machine, run.folder)
        for planned in groups:
            with machine.worker:
                group, built = _build(runner, model, planned, run)
                records = runner.measure(group, built)
            for record in records:
                run.add(record)
            for engine, record in zip(group, records, strict=True):
                record.warnings += runner.trace(engine, built[engine.name])
                record.warnings += runner.count(engine, built[engine.name]) if request.counters else []
                run.add(record)
    return run.folder


def fix_arguments(request: Request) -> list[str]:
    """The model, and the options with which `fix` builds what `profile` built."""

    def shapes(given: Shapes) -> str:
        return ",".join(f"{name}:{'x'.join(map(str, shape)) or 'scalar'}" for name, shape in given.items())

    sources = ",".join(f"{'+' if used else '-'}{name}" for name, used in request.tactic_sources.items())
    is_data = request.calibration in request.folders_and_functions or request.samples
    images = {"size": request.image_size, "mean": request.image_mean, "std": request.image_std}
    options = [
        ("--calib", request.calibration if is_data else None), ("--input", request.input),
        *((f"--image-{name}", ",".join(map(str, values or ()))) for name, values in images.items()),
        ("--shapes", shapes(request.shapes)), ("--min-shapes", shapes(request.min_shapes)),
        ("--max-shapes", shapes(request.max_shapes)), ("--batch", next(iter(request.batches), None)),
        *(("--plugin", plugin) for plugin in request.plugins), ("--workspace", request.workspace_mib),
        ("--tactic-sources", sources), ("--timing-cache", request.timing_cache),
        ("--optimization-level", request.optimization_level), ("--device", request.device or None),
        ("--dla-core", request.dla_core),
    ]  # fmt: skip
    words = [shown_path(request.model) if request.model.suffix == ".onnx" else "MODEL.onnx"]
    for option, value in ((option, value) for option, value in options if value not in (None, "")):
        words += [option, shown_path(value) if isinstance(value, Path) else str(value)]
    return words
