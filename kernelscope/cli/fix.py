from pathlib import Path
from typing import Annotated, Any

import typer

from kernelscope.cli import groups, options
from kernelscope.model.options import parse
from kernelscope.model.requests import FixRequest

INTERRUPTED_STATUS = 130


@groups.taking(FixRequest)
def fix(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model, quantized or not.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The repaired model.")],
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a .html, .json or .md report.")] = None,
    format: options.ModelReportFormat = None,
    by: options.EveryEdit = None,
    run: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A new folder for the run. Default: kernelscope-run[-N].")
    ] = None,
    **given: Any,
) -> None:
    """Repair or quantize a model, and prove the gain by measuring; exit 1 if nothing is written.

    \b
    Examples:
      kernelscope fix model.onnx -o fixed.onnx --calib samples.npz --max-drop 1%
      kernelscope fix model.onnx -o fixed.onnx --no-measure
    """
    from kernelscope.cli import model_results
    from kernelscope.graph import loading

    request = parse(FixRequest, given, model=model, output=output, run_folder=run, report=report)
    asked = model_results.request(format, report, by, [model])
    loading.require(model)
    from kernelscope.workflows.fixing import running

    result, structure = running.fix(request)
    model_results.deliver(result, structure, asked)
    raise typer.Exit(INTERRUPTED_STATUS if result.interrupted else 0 if result.output else 1)
