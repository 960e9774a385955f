"""What the user asked `fix` to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelscope.capture.request import Request
from kernelscope.support.errors import KernelscopeError

DEFAULT_MAX_BUILDS = 12
FEWEST_BUILDS = 3
"""FP16, the model as given, and its repair."""


@dataclass(frozen=True)
class FixRequest:
    """`build` has the model and the options that `profile` shares. `calib` takes the place of its calibration file.

    `reports` are further files that the caller will write.
    """

    build: Request
    output: Path
    measure: bool = True
    tensorrt: str | None = None
    max_error: float | None = None
    max_builds: int = DEFAULT_MAX_BUILDS
    fp16: bool = False
    calib: Any = None
    eval: Any = None
    metric: str | Callable[..., Any] | None = None
    max_drop: float | None = None
    time_limit_s: float | None = None
    keep_float: Sequence[str] = ()
    scheme: Path | None = None
    fp8: bool = False
    recalibrate: bool = False
    image_size: tuple[int, int] | None = None
    image_mean: Sequence[float] | None = None
    image_std: Sequence[float] | None = None
    reports: Sequence[Path] = ()

    def __post_init__(self) -> None:
        if self.max_builds < FEWEST_BUILDS:
            raise KernelscopeError(
                f"--max-builds {self.max_builds} leaves no room for a repair.\nAllow at least {FEWEST_BUILDS}."
            )
        for option, bound in (("--max-error", self.max_error), ("--max-drop", self.max_drop)):
            if bound is not None and not bound >= 0:
                raise KernelscopeError(f"{option} {bound} is no bound.\nWrite it as 1% or 0.01.")
        if self.time_limit_s is not None and not self.time_limit_s > 0:
            raise KernelscopeError(f"--time-limit {self.time_limit_s} leaves no time.\nWrite it as 90s, 10m or 1h.")
        if self.bounds_the_metric and self.calibration is None and self.eval is None and not self.build.input:
            raise KernelscopeError("--metric and --max-drop need data.\nGive samples with --calib or --eval.")

    @property
    def calibration(self) -> Any:
        return self.build.calibration if self.calib is None else self.calib

    @property
    def bounds_the_metric(self) -> bool:
        return self.metric is not None or self.max_drop is not None
