"""A copy of the ONNX model in which each node's description says how it ran. Netron shows it in the side panel."""

from collections import defaultdict
from pathlib import Path

from kernelscope.graph.loading import load
from kernelscope.model.results import Analysis
from kernelscope.model.vocabulary import display
from kernelscope.report import phrases
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.text import ms


def annotate(analysis: Analysis, model_path: Path, target: Path) -> None:
    notes = defaultdict(list)
    for layer in analysis.layers:
        if layer.time_ms != 0:
            time = "" if layer.time_ms is None else f", {ms(layer.time_ms)} ms"
            shared = f" (one layer for {len(layer.onnx_nodes)} nodes)" if len(layer.onnx_nodes) > 1 else ""
            math = phrases.layer_shares(layer) or display(layer.class_)
            for name in layer.onnx_nodes:
                notes[name].append(f"kernelscope: {math}, {phrases.flow(layer)}{time}{shared}")
    model = load(model_path)
    matched = [node for node in model.graph if node.name in notes]
    if not matched:
        raise KernelscopeError(
            f"{model_path} has no node that a layer of {analysis.name} names.\n"
            "Give the model that the engine was built from."
        )
    for node in matched:
        node.doc_string = "\n".join([*notes[node.name or ""], node.doc_string or ""]).strip()
    from kernelscope.graph.ir import files

    files.save(model, target)
