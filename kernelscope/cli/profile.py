from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from kernelscope.cli import data_options, options


class Fallback(str, Enum):
    fp16 = "fp16"
    fp32 = "fp32"


class Quantize(str, Enum):
    qdq = "qdq"
    calibrate = "calibrate"


def profile(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model, or a built engine.")],
    int8: Annotated[bool, typer.Option("--int8", help="Build INT8, and FP16 as its baseline. The default.")] = False,
    fp16: Annotated[bool, typer.Option("--fp16", help="Build FP16.")] = False,
    fp32: Annotated[bool, typer.Option("--fp32", help="Build FP32, without TF32.")] = False,
    bf16: Annotated[bool, typer.Option("--bf16", help="Build BF16.")] = False,
    fp8: Annotated[bool, typer.Option("--fp8", help="Build FP8.")] = False,
    no_baseline: Annotated[bool, typer.Option("--no-baseline", help="Do not add the FP16 engine.")] = False,
    fallback: Annotated[Fallback, typer.Option(help="The type of layers that are not quantized.")] = Fallback.fp16,
    quantize: Annotated[Quantize | None, typer.Option(help="Default: calibrate where TensorRT can, else qdq.")] = None,
    strongly_typed: options.StronglyTyped = False,
    calib: Annotated[
        Path | None, typer.Option(metavar="DATA", help=f"{data_options.FORMS} Or a TensorRT cache.")
    ] = None,
    input: Annotated[
        Path | None, typer.Option(metavar="DATA", help="What to run on. Default: --calib, or noise.")
    ] = None,
    image_size: data_options.ImageSize = None,
    image_mean: data_options.ImageMean = None,
    image_std: data_options.ImageStd = None,
    shapes: options.Shapes = None,
    min_shapes: options.MinShapes = None,
    max_shapes: options.MaxShapes = None,
    batch: Annotated[str | None, typer.Option(metavar="1,4,32", help="Build and measure at each batch size.")] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also build with INT8 forced, to measure what that costs.")
    ] = False,
    layer_precision: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN=fp16", help="Also build with these ONNX nodes pinned. Repeatable."),
    ] = None,
    cuda_graph: Annotated[bool, typer.Option("--cuda-graph", help="Also run each engine as a CUDA graph.")] = False,
    plugin: options.Plugins = None,
    workspace: options.Workspace = None,
    tactic_sources: options.TacticSources = None,
    timing_cache: options.TimingCache = None,
    optimization_level: options.OptimizationLevel = None,
    device: options.Device = 0,
    dla_core: options.DlaCore = None,
    duration: options.Duration = 2.0,
    inferences: Annotated[int, typer.Option(min=1, metavar="N", help="How many inferences to trace.")] = 20,
    counters: Annotated[
        bool,
        typer.Option("--counters", help="Also ask the hardware, through Nsight Compute, what each kernel multiplied."),
    ] = False,
    no_lint: Annotated[
        bool, typer.Option("--no-lint", help="Build even a model that `lint` expects to be refused.")
    ] = False,
    rebuild: options.Rebuild = False,
    keep: options.Keep = False,
    output: options.RunFolder = None,
    format: options.TextOrJson = options.PlainFormat.text,
    rules: options.Rules = None,
    python: options.Python = None,
    nsys: options.Nsys = None,
) -> None:
    """Build a model, time it, trace it, and say why INT8 is no faster.

    \b
    Examples:
      kernelscope profile model.onnx --int8
      kernelscope profile model.onnx --int8 --calib images.npy --batch 1,4,32
    """
    from kernelscope.capture import request
    from kernelscope.classify.rules import load
    from kernelscope.cli import results
    from kernelscope.workflows import analyzing, profiling

    load(rules or ())  # a bad rule file should show now, not after the build
    asked = {"int8": int8, "fp16": fp16, "fp32": fp32, "bf16": bf16, "fp8": fp8}
    build = request.Request(
        model=model,
        precisions=[name for name, wanted in asked.items() if wanted],
        baseline=not no_baseline,
        fallback=fallback.value,
        quantize=quantize.value if quantize else None,
        calibration=calib,
        input=input,
        image_size=data_options.size(image_size),
        image_mean=data_options.numbers(image_mean, "--image-mean"),
        image_std=data_options.numbers(image_std, "--image-std"),
        shapes=request.parse_shapes(shapes, "--shapes"),
        min_shapes=request.parse_shapes(min_shapes, "--min-shapes"),
        max_shapes=request.parse_shapes(max_shapes, "--max-shapes"),
        batches=request.parse_batches(batch),
        strict=strict,
        strongly_typed=strongly_typed,
        pins=request.parse_pins(layer_precision or ()),
        cuda_graph=cuda_graph,
        plugins=plugin or (),
        workspace_mib=workspace,
        tactic_sources=request.parse_tactic_sources(tactic_sources),
        timing_cache=timing_cache,
        optimization_level=optimization_level,
        counters=counters,
        lint=not no_lint,
        device=device,
        dla_core=dla_core,
        duration_s=duration,
        inferences=inferences,
        rebuild=rebuild,
        keep=keep,
        python=python,
        nsys=nsys,
        output=output,
    )
    folder = profiling.profile(build)
    results.report_run(folder, format, analyzing.Options(rules or (), fix_arguments=profiling.fix_arguments(build)))
