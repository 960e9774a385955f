"""Patterns that run unfused or come out wrong, by others' reports or in some builds only. So each is a note."""

from collections.abc import Iterator, Sequence

from kernelscope.graph.net.index import Edge, Net, Op
from kernelscope.graph.net.patterns import LONGEST_PATH, Attention, Patterns
from kernelscope.graph.placement import suitability
from kernelscope.graph.placement.propagation import Propagation
from kernelscope.model.lint import Fault
from kernelscope.support.text import count
from kernelscope.toolchain.versions import Release

TWO_AXES = "tokens-on-two-axes"
Shapes = list[list[int]]


def _note(id: str, title: str, evidence: str, fix: str, groups: list[list[Op]]) -> Iterator[Fault]:
    if groups:
        nodes = list(dict.fromkeys(op.name for group in groups for op in group))
        evidence = f"{evidence} Found in {count(len(groups), 'place')}."
        yield Fault(id=id, severity="note", title=title, evidence=evidence, fix=fix, advice=fix, onnx_nodes=nodes)


def _readers(net: Net, tensor: str) -> Iterator[Edge]:
    """Of the tensor, or of what reshapes and transposes make of it."""
    edges = list(net.readers[tensor])
    for edge in edges:
        if edge.reader and edge.reader.commutes and not edge.pairs and len(edges) < LONGEST_PATH:
            edges += net.readers[edge.reader.output]
        else:
            yield edge


def _guards(net: Net, patterns: Patterns, types: Propagation) -> list[list[Op]]:
    found = []
    for attention in patterns.attentions:
        softmaxes = (op for op in attention.inside if op.type == "Softmax")
        readers = [edge.reader for op in softmaxes for edge in net.readers[op.output] if edge.reader]
        if any(op.type == "IsNaN" for op in readers) and all(map(types.is_int8, attention.operands)):
            found.append(readers)
    return found


def _gelus_into_floats(net: Net, patterns: Patterns, types: Propagation) -> list[list[Op]]:
    found = []
    for op in net.multiplies:
        chain = patterns.gelu_after(op) if all(map(types.is_int8, op.operands)) else None
        if chain and any(edge.reader and not edge.pairs for edge in _readers(net, chain.output)):
            found.append([op, *chain.ops])
    return found


def _pairs_behind_float_attention(net: Net, patterns: Patterns, types: Propagation) -> list[list[Op]]:
    floats = [one.weighted for one in patterns.attentions if not any(map(types.is_int8, one.operands))]
    return [
        [last, edge.reader]
        for last in (*floats, *patterns.attention_operators)
        for edge in _readers(net, last.output)
        if edge.pairs and edge.reader
    ]


def has_two_open_axes(shape: Sequence[int]) -> bool:
    """Whether an input's batch and another of its axes are both dynamic."""
    return -1 in shape[:1] and -1 in shape[1:]


def _tokens_on_two_axes(net: Net, patterns: Patterns, types: Propagation, inputs: Shapes) -> list[list[Op]]:
    is_open = patterns.has_attention and any(map(has_two_open_axes, inputs))
    return [[op] for op in net.multiplies if is_open and op.type == "MatMul" and all(map(types.is_int8, op.operands))]


def _adds_a_bias_for_each_head(net: Net, attention: Attention) -> bool:
    """As relative positions are. A padding mask is the same for all heads, or for all queries."""
    adds = (op for op in attention.inside if op.type == "Add")
    biases = (edge.tensor for op in adds for edge in op.inputs if net.producer.get(edge.tensor) not in attention.ops)
    return any(len(shape) == 4 and shape[1] > 1 and shape[2] != 1 for shape in map(net.shape, biases))


def risky_attentions(net: Net, patterns: Patterns, release: Release) -> list[Attention]:
    """Those that the release would fuse in INT8, and may then compute wrongly."""
    takes = release.features
    heads = () if takes.bias_for_each_head else takes.masked_int8_attention_heads
    fused = (attention for attention in patterns.attentions if suitability.head_size(net, attention) in heads)
    return [attention for attention in fused if _adds_a_bias_for_each_head(net, attention)]


def faults(net: Net, patterns: Patterns, release: Release, inputs: Shapes) -> Iterator[Fault]:
    """`inputs` are as the file declares them, with -1 for a dynamic axis."""
    if net.quantized_types != {"int8"}:
        return
    types, takes = Propagation(net, patterns), release.features
    yield from _note(
        "guarded-attention",
        "A guard against NaN keeps INT8 attention from fusing",
        "PyTorch puts an IsNaN and a Where behind the Softmax of a masked attention.",
        "Remove the two nodes, which is exact unless a row is all masked. Or keep that attention in FP16.",
        _guards(net, patterns, types),
    )
    yield from _note(
        "gelu-into-float",
        "An INT8 multiply and its GELU may give NaN",
        "On TensorRT 10.16 and 11.3, one report has that happen where the next layer reads FP16.",
        "Quantize an MLP's two multiplies together or not at all, and check the engine's outputs.",
        [] if takes.int8_gelu_into_float else _gelus_into_floats(net, patterns, types),
    )
    yield from _note(
        "pair-behind-attention",
        "A pair behind float attention may give wrong values",
        "On TensorRT 11, one report has it fused into the FP16 attention kernel, whose results were then wrong.",
        "Keep a block's attention and its projections all in INT8 or all in FP16, and check the engine's outputs.",
        [] if takes.pair_behind_float_attention else _pairs_behind_float_attention(net, patterns, types),
    )
    yield from _note(
        TWO_AXES,
        "An engine that varies both the batch and the length gives wrong values",
        f"{release} then mixes up the tokens of an INT8 multiply, as was measured on 8.6.",
        "Give each optimization profile one length or one batch size. Or keep FP16, which is faster there.",
        [] if takes.tokens_on_two_axes else _tokens_on_two_axes(net, patterns, types, inputs),
    )
    yield from _note(
        "bias-for-each-head",
        "INT8 attention with a bias for each head may give wrong values",
        "On TensorRT 8.6, two of three builds of T5's encoder did. One file was built both rightly and wrongly.",
        "Keep FP16, or check the outputs of every engine that you build.",
        [one.ops for one in risky_attentions(net, patterns, release) if all(map(types.is_int8, one.operands))],
    )
