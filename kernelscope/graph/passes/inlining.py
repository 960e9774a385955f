"""Putting the one branch that ever runs in the place of its If."""

import onnx_ir as ir

from kernelscope.graph.ir.document import Document


def keep_branch(document: Document, node: ir.Node, name: str) -> None:
    """Names are unique across subgraphs, so the nodes and constants move out as they are."""
    branch, outer = node.attributes[name].as_graph(), node.graph
    assert outer is not None
    results, inner = list(branch.outputs), list(branch)
    branch.outputs.clear()
    for constant in list(branch.initializers):
        document.graph.register_initializer(branch.initializers.pop(constant))
    branch.remove(inner)
    outer.insert_before(node, inner)
    for old, new in zip(node.outputs, results, strict=True):
        document.supplant(old, new)
    for other in (attribute.as_graph() for attribute in node.attributes.values()):
        for reader in other.all_nodes():  # or the tensors that it read would keep it as a reader
            for position in range(len(reader.inputs)):
                reader.replace_input_with(position, None)
    outer.remove(node, safe=True)
