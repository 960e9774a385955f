"""Where the time goes inside compiled blocks whose steps have no `_myl` mark, and so are no layers of an analysis."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from kernelscope.model.events import Scope
from kernelscope.model.results import Analysis
from kernelscope.toolchain import naming
from kernelscope.workflows import analyzing


class BlockStep(NamedTuple):
    """Without `nodes`, it is a kernel that TensorRT generated and named by itself."""

    name: str
    nodes: tuple[str, ...]
    time_ms: float
    role: str


def steps(path: Path, analysis: Analysis, nodes: Collection[str]) -> list[BlockStep]:
    """`analysis` is the plain one of `path`, and `nodes` are the model's. Times are per inference, unscaled."""
    if not any(layer.kernels and naming.is_opaque(layer.name, layer.type) for layer in analysis.layers):
        return []
    spelled = {naming.as_myelin_spells(node): node for node in nodes}
    outer = {layer.name for layer in analysis.layers}
    found = []
    for layer in analyzing.analyze([path], analyzing.Options(scope=Scope(block_steps=True))).layers:
        if layer.time_ms and layer.name not in outer:
            named = dict.fromkeys(spelled[part] for part in naming.parts_of_step(layer.name) if part in spelled)
            found.append(BlockStep(layer.name, tuple(named), layer.time_ms, layer.role))
    return found
