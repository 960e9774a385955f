"""What the ONNX model says of its matrix multiplies, which a compiled block's kernels do not name."""

from kernelscope.graph.net import operators
from kernelscope.graph.net.index import Net, Op
from kernelscope.graph.net.patterns import Attention, Patterns
from kernelscope.graph.placement.propagation import Propagation
from kernelscope.model.results import AttentionSite, MatrixMultiply, Operand
from kernelscope.model.structure import Structure
from kernelscope.model.vocabulary import HALF_TYPES, QUANTIZED_TYPES


def _described(op: Op, types: Propagation) -> MatrixMultiply:
    operands = [Operand(tensor=edge.tensor, quantized=types.is_int8(edge)) for edge in op.operands]
    return MatrixMultiply(node=op.name, operands=operands)


def _site(net: Net, attention: Attention, types: Propagation) -> AttentionSite:
    heads = [*net.shape(attention.scores.operands[0].tensor)[-1:], *net.shape(attention.weighted.output)[-1:]]
    length = max(net.shape(attention.scores.output)[-2:], default=0)
    return AttentionSite(
        multiplies=[_described(op, types) for op in (attention.scores, attention.weighted)],
        length=length if length > 0 else None,
        head_size=next((size for size in heads if size > 0), None),
    )


def of_a_model(net: Net, patterns: Patterns) -> tuple[list[AttentionSite], list[MatrixMultiply]]:
    """Each attention, and the matrix multiplies outside them."""
    types = Propagation(net, patterns)
    others = [op for op in net.multiplies if op not in patterns.attention_of and op.type not in operators.CONVOLUTIONS]
    return [_site(net, one, types) for one in patterns.attentions], [_described(op, types) for op in others]


def attention_types(structure: Structure | None) -> frozenset[str]:
    """The precisions in which a fused kernel could run the model's attention. Empty where its attentions differ."""
    if structure is None:
        return frozenset()
    net = Net(structure)
    sites, _ = of_a_model(net, Patterns(net))
    quantized = {operand.quantized for site in sites for one in site.multiplies for operand in one.operands}
    if quantized == {True}:
        return frozenset(net.quantized_types.intersection(QUANTIZED_TYPES) or QUANTIZED_TYPES)
    # Without any pairs, a calibrator may still have quantized it.
    return HALF_TYPES if quantized == {False} and net.quantized_types else frozenset()
