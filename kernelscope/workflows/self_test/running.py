"""Taking the two models through `lint`, `profile` and `fix`, and keeping what a bug report needs."""

import platform
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from kernelscope.capture.machine import Machine
from kernelscope.graph.net import operators
from kernelscope.model.options import FEWEST_BUILDS, BuilderOptions, TimingOptions, values_of
from kernelscope.model.requests import FixRequest, Request
from kernelscope.model.results import Analysis
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.text import one_line, without_home_folders
from kernelscope.support.version import __version__
from kernelscope.workflows import analyzing, linting, profiling
from kernelscope.workflows.fixing import running as fixing
from kernelscope.workflows.self_test import judging, models
from kernelscope.workflows.self_test.judging import Claim

QUICK_LEVEL = 2
DURATION_S = 0.2
ANY_ERROR = 0.25
"""The weights are noise, so accuracy is not what is tested."""


class Seen(Struct):
    """A kernel of a built-in model, with what kernelscope made of it."""

    model: str
    kernel: str
    layer: str | None
    tactic: str | None
    nodes: list[str]
    precision: str
    role: str
    rule: str | None


class SelfTest(Struct, kw_only=True):
    """It names no file, user or host, and describes only the built-in models."""

    kernelscope: str = __version__
    tensorrt: str
    gpu: str
    compute_capability: list[int]
    system: str
    passed: bool = False
    seconds: float = 0
    claims: list[Claim] = []
    kernels: list[Seen] = []


def _seen(model: str, engine: Analysis) -> Iterator[Seen]:
    for cost in (cost for cost in engine.costs if cost.kernel):
        layer = None if cost.layer_index is None else engine.layers[cost.layer_index]
        name, tactic, nodes = (layer.name, layer.tactic, layer.onnx_nodes) if layer else (None, None, [])
        yield Seen(model, cost.kernel or "", name, tactic, nodes, cost.precision, cost.role, cost.rule)


class _Tester:
    def __init__(self, options: Request, machine: Machine, folder: Path) -> None:
        self._machine, self._folder = machine, folder
        level = QUICK_LEVEL if machine.tensorrt["optimization_levels"] else None
        self._options = replace(
            options, duration=DURATION_S, inferences=5, optimization_level=level, timing_cache=folder / "timings"
        )
        self.result = SelfTest(
            tensorrt=machine.tensorrt["version"] + " (RTX)" * machine.tensorrt["rtx"],
            gpu=machine.gpu["name"],
            compute_capability=machine.gpu["compute_capability"],
            system=f"{platform.system()} {platform.machine()}",
        )

    @contextmanager
    def _step(self, model: str, name: str) -> Iterator[None]:
        """A step that fails is a claim that did not hold, and the others are still tried."""
        try:
            yield
        except KernelscopeError as error:
            said = without_home_folders(one_line(error).replace(str(self._folder), "."))
            self.result.claims.append(Claim(model, name, False, said))

    def _profile(self, name: str, model: Path, *, compiled: bool) -> None:
        lint, structure = linting.lint(model, self._machine.release)
        asked = replace(self._options, model=model, baseline=False, lint=False, run_folder=self._folder / f"{name}-run")
        whole = analyzing.analyze([profiling.profile(asked)], analyzing.Options())
        engine = (whole.engines or [whole])[-1]
        if not engine.kernels:
            raise KernelscopeError(" ".join(["The trace has no kernels.", *engine.warnings]))
        multiplies = [node.name for node in structure.nodes if node.op in operators.MULTIPLIES]
        self.result.claims += judging.judge(name, engine, lint, multiplies, compiled=compiled)
        self.result.kernels += _seen(name, engine)

    def _fix(self, model: Path, *, measure: bool) -> Path:
        output, release = model.with_name(f"{model.stem}-fixed.onnx"), self._machine.release
        asked = FixRequest(
            model,
            output,
            run_folder=model.with_suffix(".run"),
            calib=models.data_of(model),
            measure=measure,
            tensorrt=release.option,
            max_error=ANY_ERROR,
            max_builds=FEWEST_BUILDS,
            **values_of(self._options, BuilderOptions, TimingOptions),
        )
        result, _ = fixing.fix(asked)
        if result.interrupted:
            raise KeyboardInterrupt
        if failures := [trial.failure for trial in result.trials if trial.failure]:
            raise KernelscopeError(failures[0])
        if not output.exists():
            raise KernelscopeError(result.verdict)
        faults = [fault.title for fault in linting.lint(output, release)[0].findings if fault.severity != "note"]
        detail = f"`lint` still finds: {faults[0]}." if faults and not measure else result.verdict
        self.result.claims.append(Claim(model.stem, "fix writes a model", measure or not faults, detail))
        return output

    def run(self) -> None:
        convolutions, attention = models.convolutions(self._folder), models.attention(self._folder)
        with self._step("convolutions", "profile runs"):
            self._profile("convolutions", convolutions, compiled=False)
        with self._step("convolutions", "fix writes a model"):
            self._fix(convolutions, measure=True)
        with self._step("attention", "fix writes a model"):
            quantized = self._fix(attention, measure=False)
            with self._step("attention", "profile runs"):
                self._profile("attention", quantized, compiled=True)


def self_test(options: Request, machine: Machine) -> SelfTest:
    """`options` says how to reach the machine and to steer its builder. Its model is not used."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="kernelscope-") as scratch:
        (tester := _Tester(options, machine, Path(scratch))).run()
    result = tester.result
    result.passed, result.seconds = all(claim.held for claim in result.claims), round(time.monotonic() - began, 1)
    return result
