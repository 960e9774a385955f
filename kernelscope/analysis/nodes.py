"""The ONNX nodes in a layer, by their operator types."""

from collections.abc import Collection

from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.model.results import Layer


def nodes_of_type(layer: Layer, types: Collection[str]) -> list[str]:
    return [operator.node for operator in layer.operators if operator.op in types]


def qdq_nodes(layer: Layer) -> list[str]:
    return nodes_of_type(layer, (QUANTIZE, DEQUANTIZE))


def work_nodes(layer: Layer) -> list[str]:
    """The nodes that are no Q or DQ, which two engines of one model have in common."""
    pairs = set(qdq_nodes(layer))
    return [node for node in layer.onnx_nodes if node not in pairs]


def main_node(layer: Layer) -> str:
    """The node that a user would look for in the model."""
    return next(iter(work_nodes(layer)), layer.name)
