from pathlib import Path
from typing import Annotated, Any

import typer

from kernelscope.cli import groups, options
from kernelscope.model.options import parse
from kernelscope.model.requests import LintRequest


@groups.taking(LintRequest)
def lint(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model, quantized or not.")],
    rules: options.Rules = None,
    parser: Annotated[
        bool,
        typer.Option("--parser/--no-parser", help="Also ask the installed TensorRT's parser, if it is that version."),
    ] = True,
    by: options.EveryEdit = None,
    format: options.ModelReportFormat = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a .html, .json or .md report.")
    ] = None,
    **given: Any,
) -> None:
    """Find what TensorRT will refuse or run slowly, with no GPU; exit 1 on a fault.

    \b
    Examples:
      kernelscope lint model.onnx
      kernelscope lint model.onnx --tensorrt 8.6 --by edit
    """
    from kernelscope.cli import model_results
    from kernelscope.workflows import linting

    asked = model_results.request(format, output, by, [model])
    request = parse(LintRequest, given, model=model, rules=rules or (), ask_parser=parser)
    result, structure = linting.answer(request)
    model_results.deliver(result, structure, asked)
    raise typer.Exit(0 if result.passed else 1)
