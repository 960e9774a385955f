from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from kernelscope.cli import options
from kernelscope.support.errors import KernelscopeError


class By(str, Enum):
    layer = "layer"
    kernel = "kernel"
    role = "role"
    range = "range"
    reformat = "reformat"
    finding = "finding"
    edit = "edit"
    opportunity = "opportunity"
    class_ = "class"


def analyze(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders; - reads standard input.")],
    by: Annotated[By | None, typer.Option(help="List every row of one table, with the evidence.")] = None,
    format: options.ReportFormat = None,
    output: options.Output = None,
    model: options.Model = None,
    rules: options.Rules = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="Only kernels that start at or after this time (1.5, 200ms)."),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="Only kernels that start before this time.")
    ] = None,
    range_name: Annotated[
        str | None, typer.Option("--range", metavar="NAME", help="Only kernels launched inside this NVTX range.")
    ] = None,
    device: Annotated[int | None, typer.Option(min=0, max=4095, metavar="N", help="Only this GPU.")] = None,
    process: Annotated[int | None, typer.Option(min=0, max=1 << 24, metavar="PID", help="Only this process.")] = None,
    inference_range: options.InferenceRange = None,
    latency: Annotated[
        str | None, typer.Option(metavar="MS", help="The time of one inference, as you measured it without a profiler.")
    ] = None,
    gpu: options.Gpu = None,
    nsys: options.Nsys = None,
) -> None:
    """Show where the time goes in a trace, a log or a profile.

    \b
    Examples:
      kernelscope analyze report.nsys-rep
      kernelscope analyze profile.json layers.json --by layer
      kernelscope analyze trtexec.log -o report.html
    """
    from kernelscope.cli import results
    from kernelscope.model.events import Scope
    from kernelscope.support import progress
    from kernelscope.workflows import analyzing

    asked = results.request(format, output, by.value if by else None, model)
    scope = Scope(
        options.nanoseconds(start, "--from"),
        options.nanoseconds(end, "--to"),
        device,
        process,
        range_name,
        inference_range,
    )
    if scope.from_ns is not None and scope.to_ns is not None and scope.from_ns >= scope.to_ns:
        raise KernelscopeError(f"--from {start} is not before --to {end}.\nSwap them.")
    with progress.showing("Analyzing"):
        (latency_ms,) = options.latencies(latency, 1)
        analysis = analyzing.analyze(
            paths, analyzing.Options(rules or (), scope, nsys, model, latency_ms=latency_ms, gpu=gpu)
        )
    results.deliver(analysis, asked, [*paths, *(rules or ())])
