from pathlib import Path
from typing import Annotated, Any

import typer

from kernelscope.cli import groups, options
from kernelscope.model.options import parse
from kernelscope.model.requests import Request


def _engine(flag: str, help: str) -> Any:
    return typer.Option(flag, help=help, rich_help_panel="Engines")


@groups.taking(Request)
def profile(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model, or a built engine.")],
    int8: Annotated[bool, _engine("--int8", "Build INT8, and FP16 as its baseline. The default.")] = False,
    fp16: Annotated[bool, _engine("--fp16", "Build FP16.")] = False,
    fp32: Annotated[bool, _engine("--fp32", "Build FP32, without TF32.")] = False,
    bf16: Annotated[bool, _engine("--bf16", "Build BF16.")] = False,
    fp8: Annotated[bool, _engine("--fp8", "Build FP8.")] = False,
    output: options.RunFolder = None,
    format: options.TextOrJson = options.PlainFormat.text,
    rules: options.Rules = None,
    **given: Any,
) -> None:
    """Build a model, time it, trace it, and say why INT8 is no faster.

    --calib may also be a calibration cache of TensorRT's.

    \b
    Examples:
      kernelscope profile model.onnx --int8
      kernelscope profile model.onnx --int8 --calib images.npy --batch 1,4,32
    """
    from kernelscope.classify.rules import load
    from kernelscope.cli import results
    from kernelscope.workflows import analyzing, profiling

    load(rules or ())  # a bad rule file should show now, not after the build
    asked = {"int8": int8, "fp16": fp16, "fp32": fp32, "bf16": bf16, "fp8": fp8}
    precisions = [name for name, wanted in asked.items() if wanted]
    request = parse(Request, given, model=model, precisions=precisions, run_folder=output)
    folder = profiling.profile(request)
    results.report_run(folder, format, analyzing.Options(rules or (), fix_arguments=profiling.fix_arguments(request)))
