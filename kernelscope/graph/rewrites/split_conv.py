"""A convolution before a Split, as one convolution for each part."""

import onnx_ir as ir

from kernelscope.graph.ir.document import Document, given
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.placement import reasons
from kernelscope.graph.placement.grids import Grid
from kernelscope.graph.rewrites.convolutions import set_weights, weights_of
from kernelscope.graph.rewrites.rewrite import Rewrite
from kernelscope.model.edits import Edit


def _steps_before(document: Document, split: ir.Node) -> list[ir.Node]:
    """The convolution and its activation, in running order."""
    found, waiting = set[ir.Node](), [given(split, 0)]
    while waiting:
        node = waiting.pop().producer()
        if node and node not in found:
            found.add(node)
            waiting += [] if node.op_type == "Conv" else [v for v in node.inputs if v and not document.is_constant(v)]
    return [node for node in split.graph or () if node in found]


def _apply(document: Document, split: ir.Node, edit: Edit, grid: Grid) -> dict[str, str]:
    steps, origins, start = _steps_before(document, split), {}, 0
    sizes = [(document.fact(output).shape or [0, 0])[1] for output in split.outputs]
    weights, bias, scales = weights_of(document, steps[0], sum(sizes))
    for number, (output, size) in enumerate(zip(split.outputs, sizes, strict=True)):
        part, start = slice(start, start + size), start + size
        copies: dict[ir.Value | None, ir.Value] = {}
        for node in steps:
            inputs = [copies.get(value, value) for value in node.inputs]
            fact = Fact(*document.fact(output))
            copy = document.insert(split, node.op_type, inputs, f"{node.name}_part{number}", fact, **node.attributes)
            copies[node.outputs[0]], made = copy, copy.producer()
            assert made is not None
            origins[made.name or ""] = node.name or ""
            if node is steps[0]:
                set_weights(document, made, weights[part], bias[part], None if scales is None else scales[part], grid)
        document.supplant(output, copies[steps[-1].outputs[0]])
    return origins


REWRITE = Rewrite(
    name="split-conv",
    what="Divide the convolution",
    why=reasons.SPLIT_CONV.why,
    fits=lambda document, node: node.op_type == "Split",
    apply=_apply,
)
