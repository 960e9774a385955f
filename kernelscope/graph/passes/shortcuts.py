"""Forms of a float model that compute the same, or within FP16's rounding, in less time, at any precision."""

from collections.abc import Iterator

from kernelscope.graph.ir.document import Document
from kernelscope.graph.net.index import Net
from kernelscope.graph.net.patterns import Patterns
from kernelscope.graph.passes import gelus, selections
from kernelscope.graph.placement import suitability
from kernelscope.model.edits import Edit
from kernelscope.toolchain.versions import Release

UNREAD_TOKENS = "the layers before it compute tokens that nothing reads"
SLOW_ERF = "TensorRT 8 has a fast kernel for an INT8 multiply and its GELU only in that form"
SLOW_PATCHES = "TensorRT 8 has no fast convolution for large patches of an image"


def find(document: Document, net: Net, patterns: Patterns, release: Release) -> Iterator[Edit]:
    """The last two were measured on TensorRT 8.6, in the block that it compiles for a transformer."""
    is_compiled = patterns.has_attention and release.before(9)
    patches = {
        op.name
        for op in net.multiplies
        if suitability.is_patch_embedding(net, op, suitability.HOPELESS_STRIDE) and suitability.tiles_its_input(net, op)
    }
    for node in document.graph:
        if selections.can_pick_early(document, node):
            yield Edit(action="pick-early", node=node.name, why=UNREAD_TOKENS)
        elif is_compiled and gelus.is_gelu(document, node):
            yield Edit(action="gelu-to-tanh", node=node.name, why=SLOW_ERF)
        elif is_compiled and node.name in patches and all(map(document.is_fixed, filter(None, node.inputs[1:]))):
            yield Edit(action="conv-to-matmul", node=node.name, why=SLOW_PATCHES)
