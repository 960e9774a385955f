"""The operator type of each ONNX node in a layer: from the model, else the layer file, else a guess from its name."""

import re
from collections.abc import Mapping

from kernelscope.classify.kernels import Classifier
from kernelscope.graph.net.operators import ACTIVATION, DEQUANTIZE, QUANTIZE
from kernelscope.model.results import LayerInfo, Operator

LONGEST_PHRASE = 3
"""In words, as in "quant linear node"."""
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LAST_CHARACTERS = 200


def guess(name: str, classifier: Classifier) -> str | None:
    """Exporters put the operator last, after the path of modules that leads to it."""
    own = name[-_LAST_CHARACTERS:].rsplit("/", 1)[-1].replace("ReLU", "Relu")
    words, known = [word.lower() for word in _WORD.findall(own)], classifier.book.node_words
    phrases = (
        " ".join(words[max(0, end - length) : end])
        for end in range(len(words), 0, -1)
        for length in range(LONGEST_PHRASE, 0, -1)
    )
    return next((known[phrase] for phrase in phrases if phrase in known), None)


def operators_of(info: LayerInfo, classifier: Classifier, types: Mapping[str, str]) -> list[Operator]:
    """A node of which nothing gives the type is left out."""
    found = {}
    for node in info.onnx_nodes:
        if op := types.get(node) or guess(node, classifier):
            found[node] = Operator(node=node, op=op, source="model" if node in types else "name")
    work = [node for node in info.onnx_nodes if node not in found or found[node].op not in (QUANTIZE, DEQUANTIZE)]
    # TensorRT can leave a fused activation unnamed. The first node of a layer with weights is still its multiply.
    work = work[bool(info.weights) :]
    for position, op in info.steps:
        if -len(work) <= position < len(work):
            # A layer's nodes are not always listed in order. One that is named for the operator is the likelier.
            node = next((node for node in work[::-1] if node in found and found[node].op == op), work[position])
            if node not in types and not (op == ACTIVATION and node in found):
                found[node] = Operator(node=node, op=op, source="layer-file")
    return [found[node] for node in info.onnx_nodes if node in found]
