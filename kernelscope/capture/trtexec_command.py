"""The trtexec command that builds what kernelscope built. It needs no GPU."""

from pathlib import Path

from kernelscope.capture.model import Model, values_among
from kernelscope.model.requests import Request
from kernelscope.model.spellings import Shapes
from kernelscope.support.files import shown_path
from kernelscope.toolchain import trtexec
from kernelscope.toolchain.versions import Release


def spell(
    request: Request,
    release: Release,
    model: Model,
    shapes: Shapes,
    *,
    optimization_level: int | None = None,
    timing_cache: Path | None = None,
) -> str:
    """For `model` as it lies at its path. Where the build is strongly typed, that file has to be the FP16 one."""
    dynamic = [spec.name for spec in model.inputs if -1 in spec.shape and spec.name in shapes]
    usual = {name: shapes[name] for name in dynamic} | values_among(model, request.shapes)
    return trtexec.build_command(
        release,
        shown_path(model.path),
        trtexec.precision_flags(release, model.quantized, request.fallback, strongly_typed=request.strongly_typed),
        shapes=(request.min_shapes, usual, request.max_shapes),
        plugins=list(map(shown_path, request.plugins)),
        dynamic_plugins=list(map(shown_path, filter(trtexec.waits_to_be_asked, request.plugins))),
        tf32=request.tf32,
        workspace_mib=request.workspace,
        tactic_sources=request.tactic_sources,
        optimization_level=request.optimization_level if optimization_level is None else optimization_level,
        dla_core=request.dla_core,
        device=request.device,
        timing_cache=shown_path(timing_cache) if timing_cache else None,
        cuda_graph=request.cuda_graph,
    )
