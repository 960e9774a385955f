from pathlib import Path
from typing import Annotated

import typer

from kernelscope.cli import data_options, options

INTERRUPTED_STATUS = 130


def fix(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model, quantized or not.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The repaired model.")],
    calib: Annotated[
        str | None, typer.Option(metavar="DATA", help=f"Samples for the new scales. {data_options.FORMS}")
    ] = None,
    evaluation: Annotated[
        str | None,
        typer.Option("--eval", metavar="DATA", help="Samples to judge the result on. Default: a part of --calib."),
    ] = None,
    metric: data_options.Metric = None,
    max_drop: Annotated[
        str | None, typer.Option(metavar="0.01", help="How far the metric may drop. Default, with labels: one point.")
    ] = None,
    no_measure: Annotated[
        bool, typer.Option("--no-measure", help="Apply the edits without timing them. Needs no GPU.")
    ] = False,
    tensorrt: options.TensorRT = None,
    max_error: Annotated[
        str | None,
        typer.Option(metavar="10%", help="How far the outputs may be from those without Q/DQ. Without labels: 10%."),
    ] = None,
    max_builds: Annotated[int, typer.Option(metavar="N", help="How many engines the search may build.")] = 12,
    fp16: Annotated[
        bool, typer.Option("--fp16", help="Also make the model's floats FP16, for a strongly typed build.")
    ] = False,
    strongly_typed: options.StronglyTyped = False,
    fp8: Annotated[bool, typer.Option("--fp8", help="Quantize to FP8 instead of INT8.")] = False,
    time_limit: Annotated[
        str | None, typer.Option(metavar="10m", help="Deliver the best model that was found in this time.")
    ] = None,
    keep_float: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Nodes or operator types to leave in float. Repeatable.")
    ] = None,
    scheme: Annotated[Path | None, typer.Option(metavar="FILE", help="Apply a saved scheme, with no search.")] = None,
    recalibrate: Annotated[
        bool, typer.Option("--recalibrate", help="Replace the model's own scales by ones from --calib.")
    ] = False,
    image_size: data_options.ImageSize = None,
    image_mean: data_options.ImageMean = None,
    image_std: data_options.ImageStd = None,
    input: options.Input = None,
    shapes: options.Shapes = None,
    min_shapes: options.MinShapes = None,
    max_shapes: options.MaxShapes = None,
    batch: Annotated[int | None, typer.Option(min=1, metavar="N", help="The size of a dynamic batch.")] = None,
    cuda_graph: Annotated[bool, typer.Option("--cuda-graph", help="Time each engine as a CUDA graph.")] = False,
    plugin: options.Plugins = None,
    workspace: options.Workspace = None,
    tactic_sources: options.TacticSources = None,
    timing_cache: options.TimingCache = None,
    optimization_level: options.OptimizationLevel = None,
    device: options.Device = 0,
    dla_core: options.DlaCore = None,
    duration: options.Duration = 2.0,
    rebuild: options.Rebuild = False,
    run: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A new folder for the run. Default: kernelscope-run[-N].")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a .html, .json or .md report.")] = None,
    by: options.EveryEdit = None,
    format: options.ModelReportFormat = None,
    python: options.Python = None,
    nsys: options.Nsys = None,
) -> None:
    """Repair or quantize a model, and prove the gain by measuring; exit 1 if nothing is written.

    \b
    Examples:
      kernelscope fix model.onnx -o fixed.onnx --calib samples.npz --max-drop 1%
      kernelscope fix model.onnx -o fixed.onnx --no-measure
    """
    from kernelscope.capture import request
    from kernelscope.cli import model_results
    from kernelscope.workflows.fixing import running
    from kernelscope.workflows.fixing.request import FixRequest

    asked = model_results.request(format, report, by, [model, input])
    build = request.Request(
        model=model,
        input=input,
        shapes=request.parse_shapes(shapes, "--shapes"),
        min_shapes=request.parse_shapes(min_shapes, "--min-shapes"),
        max_shapes=request.parse_shapes(max_shapes, "--max-shapes"),
        batches=[batch] if batch else [],
        cuda_graph=cuda_graph,
        strongly_typed=strongly_typed,
        plugins=plugin or (),
        workspace_mib=workspace,
        tactic_sources=request.parse_tactic_sources(tactic_sources),
        timing_cache=timing_cache,
        optimization_level=optimization_level,
        device=device,
        dla_core=dla_core,
        duration_s=duration,
        rebuild=rebuild,
        python=python,
        nsys=nsys,
        output=run,
    )
    result, structure = running.fix(
        FixRequest(
            build,
            output,
            not no_measure,
            tensorrt,
            data_options.share(max_error, "--max-error"),
            max_builds,
            fp16,
            calib=calib,
            eval=evaluation,
            metric=metric,
            max_drop=data_options.share(max_drop, "--max-drop"),
            time_limit_s=data_options.seconds(time_limit),
            keep_float=keep_float or (),
            scheme=scheme,
            fp8=fp8,
            recalibrate=recalibrate,
            image_size=data_options.size(image_size),
            image_mean=data_options.numbers(image_mean, "--image-mean"),
            image_std=data_options.numbers(image_std, "--image-std"),
            reports=[report] if report else [],
        )
    )
    model_results.deliver(result, structure, asked)
    raise typer.Exit(INTERRUPTED_STATUS if result.interrupted else 0 if result.output else 1)
