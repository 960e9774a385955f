from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from kernelscope.cli import data_options, options


class ByLayer(str, Enum):
    layer = "layer"


class Processor(str, Enum):
    cpu = "cpu"
    gpu = "gpu"


def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A quantized ONNX model, from any toolkit.")],
    data: Annotated[str, typer.Option("--data", metavar="DATA", help=data_options.FORMS)],
    reference: Annotated[
        Path | None, typer.Option(metavar="FLOAT.onnx", help="The float model. Default: MODEL without its pairs.")
    ] = None,
    metric: data_options.Metric = None,
    max_drop: Annotated[str | None, typer.Option(metavar="0.01", help="Exit 1 if the metric drops by more.")] = None,
    by: Annotated[ByLayer | None, typer.Option("--by", help="Say which places cost the accuracy, and why.")] = None,
    on: Annotated[Processor, typer.Option(help="With gpu, the TensorRT engines are run.")] = Processor.cpu,
    image_size: data_options.ImageSize = None,
    image_mean: data_options.ImageMean = None,
    image_std: data_options.ImageStd = None,
    format: options.ModelReportFormat = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a .html, .json or .md report.")
    ] = None,
    shapes: options.Shapes = None,
    batch: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The engines' batch, where it is dynamic.")
    ] = None,
    plugin: options.Plugins = None,
    workspace: options.Workspace = None,
    tactic_sources: options.TacticSources = None,
    timing_cache: options.TimingCache = None,
    device: options.Device = 0,
    python: options.Python = None,
    nsys: options.Nsys = None,
) -> None:
    """Say what quantizing cost a model in accuracy; with --max-drop, exit 1 if that is too much.

    \b
    Examples:
      kernelscope evaluate int8.onnx --data test.npz
      kernelscope evaluate int8.onnx --data test.npz --reference float.onnx --by layer
    """
    from kernelscope.capture import request
    from kernelscope.cli import model_results
    from kernelscope.graph import loading
    from kernelscope.model.structure import Structure
    from kernelscope.support import progress

    loading.require(model)
    from kernelscope.quantize.data.images import ImageOptions
    from kernelscope.workflows import evaluating

    build = request.Request(
        model=model,
        shapes=request.parse_shapes(shapes, "--shapes"),
        batches=[batch] if batch else [],
        plugins=plugin or (),
        workspace_mib=workspace,
        tactic_sources=request.parse_tactic_sources(tactic_sources),
        timing_cache=timing_cache,
        device=device,
        python=python,
        nsys=nsys,
    )
    images = ImageOptions(
        data_options.size(image_size),
        data_options.numbers(image_mean, "--image-mean"),
        data_options.numbers(image_std, "--image-std"),
    )
    bound = data_options.share(max_drop, "--max-drop")
    wanted = evaluating.EvaluateRequest(build, data, reference, metric, bound, bool(by), on is Processor.gpu, images)
    asked = model_results.request(format, output, None, wanted.files)
    with progress.showing("Evaluating", lasting=True):
        result = evaluating.evaluate(wanted)
    model_results.deliver(result, Structure(), asked)
    raise typer.Exit(1 if result.passed is False else 0)
