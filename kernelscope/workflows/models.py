"""Joining an analysis with the ONNX model that its engine was built from."""

from pathlib import Path

from kernelscope.graph import loading
from kernelscope.graph.checks import slow
from kernelscope.graph.net.index import Net
from kernelscope.graph.net.patterns import Patterns
from kernelscope.model.results import Analysis
from kernelscope.model.structure import Structure

LEAST_KNOWN_LAYERS = 0.5
"""TensorRT adds nodes of its own, but the right model names something in most layers."""


def structure_of(path: Path) -> Structure:
    document = loading.load(path)
    from kernelscope.graph.ir import describing, files

    with files.handling(path):
        return describing.structure(document)


def attach(analysis: Analysis, structure: Structure, named_by_the_user: Path | None) -> None:
    net = Net(structure)
    patterns = Patterns(net)
    found = slow.placement_faults(net, patterns) if slow.can_be_placed(net) else None
    attention = [
        op.name for one in patterns.attentions for op in one.ops if op not in one.inside or op.type == "Softmax"
    ]
    for run in analysis.engines or [analysis]:
        known = [any(step.source == "model" for step in layer.operators) for layer in run.layers if layer.onnx_nodes]
        if not named_by_the_user or sum(known) >= LEAST_KNOWN_LAYERS * len(known):
            run.model_faults, run.attention_nodes = found, attention
        else:
            run.warnings.append(
                f"{named_by_the_user.name} has nodes of only {sum(known)} of this engine's {len(known)} named layers, "
                "so its Q/DQ placement is not used. Give the model that the engine was built from."
            )
