from pathlib import Path
from typing import Annotated

import typer

from kernelscope.cli import options


def lint(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model, quantized or not.")],
    tensorrt: options.TensorRT = None,
    shapes: options.Shapes = None,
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
) -> None:
    """Find what TensorRT will refuse or run slowly, with no GPU; exit 1 on a fault.

    \b
    Examples:
      kernelscope lint model.onnx
      kernelscope lint model.onnx --tensorrt 8.6 --by edit
    """
    from kernelscope.capture.request import parse_shapes
    from kernelscope.cli import model_results
    from kernelscope.toolchain import versions
    from kernelscope.workflows import linting

    asked = model_results.request(format, output, by, [model])
    release = versions.chosen(tensorrt, rules or ())
    result, structure = linting.lint(model, release, parse_shapes(shapes, "--shapes"), ask_parser=parser)
    model_results.deliver(result, structure, asked)
    raise typer.Exit(0 if result.passed else 1)
