"""Inside a block that TensorRT compiles as a whole: what work each of its kernels does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kernelscope.model.results import Analysis, Cost, Label
from kernelscope.model.vocabulary import MULTIPLY_ROLES, Work
from kernelscope.toolchain import naming

MOST_STEPS_BETWEEN = 3
"""A mask, a copy and a quantization can stand between the softmax and either of attention's multiplies."""
_BETWEEN = frozenset({"copy", "pointwise", "quantize", "reformat"})
_WORK_OF_ROLE: dict[str, Work] = {
    "gemm": "projections", "conv": "projections", "attention": "attention", "softmax": "softmax", "norm": "norms",
    "pointwise": "activations", "quantize": "quantization", "reformat": "copies", "copy": "copies",
}  # fmt: skip


class Piece(NamedTuple):
    """A kernel's time in one kind of work. One GEMM kernel can serve both a projection and attention."""

    cost: Cost
    time_ms: float
    work: Work
    in_loose_attention: bool


def work_of(label: Label) -> Work:
    return _WORK_OF_ROLE.get(label.role, "other")


def loose_attention(steps: Sequence[Label]) -> set[int]:
    """The positions of each GEMM, softmax and GEMM in a row, with what stands between them."""
    working = [position for position, step in enumerate(steps) if step.role != "other"]
    found: set[int] = set()
    for at in (at for at, position in enumerate(working) if steps[position].role == "softmax"):
        sides = (working[max(0, at - MOST_STEPS_BETWEEN - 1) : at][::-1], working[at + 1 : at + MOST_STEPS_BETWEEN + 2])
        ends = [next((position for position in side if steps[position].role not in _BETWEEN), None) for side in sides]
        first, last = ends
        if first is not None and last is not None and steps[first].role == steps[last].role == "gemm":
            found.update(position for position in range(first, last + 1) if steps[position].role != "other")
    return found


def compiled_blocks(analysis: Analysis) -> set[int]:
    """The layers that are such blocks, and whose kernels were traced."""
    return {
        index
        for index, layer in enumerate(analysis.layers)
        if layer.kernels and naming.is_opaque(layer.name, layer.type)
    }


def pieces(analysis: Analysis, layers: set[int]) -> list[Piece]:
    """Of the kernels in these layers, and of those in no layer. The typical inference gives their order."""
    order = [(piece.cost_index, piece.duration_ns) for piece in analysis.timeline if piece.cost_index is not None]
    loose = loose_attention([analysis.costs[index] for index, _ in order])
    whole, in_attention = Counter[int](), Counter[int]()
    for position, (index, duration_ns) in enumerate(order):
        whole[index] += duration_ns
        in_attention[index] += duration_ns * (position in loose)
    found = []
    for index, cost in enumerate(analysis.costs):
        if cost.layer_index is not None and cost.layer_index not in layers:
            continue
        if not in_attention.get(index):
            found.append(Piece(cost, cost.time_ms, work_of(cost), False))
        else:
            share = in_attention[index] / whole[index]
            work: Work = "attention" if cost.role in MULTIPLY_ROLES else work_of(cost)
            found += [Piece(cost, cost.time_ms * share, work, True)]
            found += [Piece(cost, cost.time_ms * (1 - share), work_of(cost), False)] if share < 1 else []
    return found


def add_contents(analysis: Analysis) -> None:
    """Each block's time by work and by class."""
    inside = defaultdict(list)
    for piece in pieces(analysis, blocks) if (blocks := compiled_blocks(analysis)) else ():
        inside[piece.cost.layer_index].append(piece)
    for index in blocks:
        layer, classes = analysis.layers[index], defaultdict[str, float](float)
        layer.work = {}
        for piece in inside[index]:
            layer.work[piece.work] = layer.work.get(piece.work, 0) + piece.time_ms
            classes[piece.cost.class_] += piece.time_ms / (layer.time_ms or 1)
        layer.shares = dict(sorted(classes.items(), key=lambda entry: -entry[1]))
