"""Grouping the layers of two engines into blocks that do the same work, although their fusions differ."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import pairwise

from kernelscope.analysis.clock import Clocked
from kernelscope.analysis.nodes import work_nodes
from kernelscope.analysis.reformats import consumers_of, converts
from kernelscope.model.results import Layer
from kernelscope.model.vocabulary import CONVERSION_ROLES, MULTIPLY_ROLES, UNKNOWN, Work
from kernelscope.toolchain import naming

BY_WORK, BY_ROLE, UNMATCHED = "work", "role", "nothing"
LEAST_NAME_AGREEMENT = 0.6
"""Two engines of one export share nearly all of their multiplies' names. Numbered names agree by chance far less."""
LONGEST_DIFF = 2000
"""Matching two sequences takes time that grows with the square of their length."""
_FUSED_INTO: dict[Work, Work] = {"softmax": "attention", "activations": "projections"}

Member = tuple[int, int]
"""A side (0 is the baseline) and an index into its parts."""


@dataclass(eq=False)
class AlignedBlock:
    matched_by: str
    sides: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))

    @property
    def aligned(self) -> bool:
        return self.matched_by not in (BY_ROLE, UNMATCHED)


def _multiplies(layer: Layer) -> bool:
    return layer.role in MULTIPLY_ROLES


def _kind(layer: Layer) -> str:
    return "multiply" if _multiplies(layer) else layer.role


class _Aligner:
    def __init__(self, runs: tuple[Clocked, Clocked]) -> None:
        self._runs = runs
        self._block_of: dict[Member, AlignedBlock] = {}
        self._members = [
            [(side, index) for index in range(len(run.parts)) if run.part_ms[index]] for side, run in enumerate(runs)
        ]

    def _layer(self, member: Member) -> Layer:
        return self._runs[member[0]].parts[member[1]]

    def _free(self, side: int) -> Iterator[Member]:
        """The side's real layers that are in no block yet."""
        return (m for m in self._members[side] if m not in self._block_of and m[1] < self._runs[side].layer_count)

    def _workers(self, side: int) -> list[Member]:
        return [member for member in self._free(side) if not converts(self._layer(member))]

    def _place(self, member: Member, block: AlignedBlock) -> None:
        self._block_of[member] = block
        block.sides[member[0]].append(member[1])

    def _by_nodes(self) -> None:
        """Connected components of the layers that share an ONNX node."""
        holders: dict[str, tuple[list[Member], list[Member]]] = defaultdict(lambda: ([], []))
        for side in (0, 1):
            for member in self._workers(side):
                for node in work_nodes(self._layer(member)):
                    holders[node][side].append(member)
        shared = {node: [*sides[0], *sides[1]] for node, sides in holders.items() if all(sides)}
        # Exporters number nodes in order, so Conv_22 of two exports may be two different convolutions.
        for side in (0, 1):
            anchors = [self._layer(m) for m in self._workers(side) if _multiplies(self._layer(m))]
            anchors = [layer for layer in anchors if layer.onnx_nodes]
            agreeing = sum(any(node in shared for node in layer.onnx_nodes) for layer in anchors)
            if agreeing < LEAST_NAME_AGREEMENT * len(anchors):
                return
        for members in list(shared.values()):
            if members[0] not in self._block_of:
                block, queue = AlignedBlock("ONNX node"), list(members)
                for member in queue:
                    if member not in self._block_of:
                        self._place(member, block)
                        queue += [other for node in self._layer(member).onnx_nodes for other in shared.pop(node, ())]

    def _by_key(self, how: str, key: Callable[[Layer], Hashable | None]) -> None:
        """Pair the k-th layer that has a key with the other side's k-th, where both have equally many."""
        having: dict[Hashable, tuple[list[Member], list[Member]]] = defaultdict(lambda: ([], []))
        for side in (0, 1):
            for member in self._workers(side):
                if (found := key(self._layer(member))) is not None:
                    having[found][side].append(member)
        for sides in having.values():
            if len(sides[0]) == len(sides[1]):
                self._pair(how, *sides)

    def _by_sequence(self, how: str, key: Callable[[Layer], Hashable | None]) -> None:
        members = [[m for m in self._workers(side) if key(self._layer(m)) is not None] for side in (0, 1)]
        if max(map(len, members)) <= LONGEST_DIFF:
            keys = [[key(self._layer(member)) for member in side] for side in members]
            for left, right, size in SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_matching_blocks():
                self._pair(how, members[0][left : left + size], members[1][right : right + size])

    def _pair(self, how: str, left: list[Member], right: list[Member]) -> None:
        for pair in zip(left, right, strict=True):
            block = AlignedBlock(how)
            for member in pair:
                self._place(member, block)

    def _attach(self, side: int) -> None:
        """A conversion joins the block that it feeds; any other small layer, the block that feeds it."""
        parts = self._runs[side].parts
        consumers = consumers_of(parts)
        order = [index for _, index in self._members[side]]
        before, after = {later: earlier for earlier, later in pairwise(order)}, dict(pairwise(order))

        def sweep(forward: bool, conversions: bool, by_order: bool = False) -> None:
            free = list(self._free(side))
            for member in free if forward else reversed(free):
                index, layer = member[1], parts[member[1]]
                if not _multiplies(layer) and layer.role != UNKNOWN and converts(layer) == conversions:
                    near = layer.producers if forward else consumers[index]
                    if by_order:
                        near = [(before if forward else after).get(index, index)]
                    if homes := [self._block_of[side, other] for other in near if (side, other) in self._block_of]:
                        self._place(member, homes[0])

        for by_order in (False, True):
            for _ in range(2):  # a chain can alternate between conversions and other layers
                sweep(True, False, by_order)
                sweep(False, True, by_order)
            sweep(False, False, by_order)
            sweep(True, True, by_order)

    def _by_work(self) -> None:
        """The kernels inside compiled blocks, with the layers that only one engine leaves outside them."""
        inner = [[m for m in side if self._runs[m[0]].is_inner(m[1])] for side in self._members]
        if not all(inner):
            return
        same: dict[Hashable, list[Member]] = defaultdict(list)
        for side, index in (*inner[0], *inner[1]):
            cost, _, work, _ = self._runs[side].pieces[index]
            same[cost.kernel, cost.calls, work].append((side, index))
        for members in same.values():
            if [side for side, _ in members] == [0, 1] and _multiplies(self._layer(members[0])):
                self._pair(BY_WORK, members[:1], members[1:])
        rest = [m for side in (0, 1) for m in (*inner[side], *self._workers(side)) if m not in self._block_of]
        kinds = {member: self._runs[member[0]].work_of(member[1]) for member in rest}
        on_both = set.intersection(*({work for (at, _), work in kinds.items() if at == side} for side in (0, 1)))
        by_work: dict[Work, AlignedBlock] = defaultdict(lambda: AlignedBlock(BY_WORK))
        for member, work in kinds.items():
            self._place(member, by_work[work if work in on_both else _FUSED_INTO.get(work, work)])

    def blocks(self) -> list[AlignedBlock]:
        if all(run.layer_count for run in self._runs):
            self._by_nodes()
            named = bool(self._block_of)
            self._by_key("layer name", lambda layer: _bare_name(layer) if named or not layer.onnx_nodes else None)
            for key in (_weights_key, _shape_key):
                self._by_key("order and shape", key)
            self._by_sequence("order and shape", _shape_key)
            if not all(any(_shape_key(part) for part in run.parts) for run in self._runs) or self._block_of:
                self._by_key(
                    "order", lambda layer: _kind(layer) if _multiplies(layer) or layer.role == "pool" else None
                )
            self._attach(0)
            self._attach(1)
            self._by_work()
        by_role: dict[str, AlignedBlock] = defaultdict(lambda: AlignedBlock(BY_ROLE))
        for member in (*self._members[0], *self._members[1]):
            if member not in self._block_of:
                layer = self._layer(member)
                self._place(member, by_role["reformat" if layer.role in CONVERSION_ROLES else _kind(layer)])
        for role, block in by_role.items():
            if role == UNKNOWN or (role == "multiply" and not all(block.sides)):
                block.matched_by = UNMATCHED
        blocks = list(dict.fromkeys(self._block_of.values()))
        for block in blocks:
            block.sides[0].sort()
            block.sides[1].sort()
        return sorted(blocks, key=lambda block: (not block.sides[1], block.sides[1] or block.sides[0]))


def _bare_name(layer: Layer) -> str:
    return naming.without_position(layer.name)


def _weights_key(layer: Layer) -> Hashable | None:
    if _multiplies(layer) and layer.weights and layer.outputs:
        return layer.weights, tuple(layer.outputs[0].shape[1:2])
    return None


def _shape_key(layer: Layer) -> Hashable | None:
    """Without the batch, and without the input's size, which a separate padding layer changes."""
    if layer.inputs and layer.outputs and layer.role != "copy":
        return (
            _kind(layer),
            tuple(layer.inputs[0].shape[1:2]),
            tuple(size for size in layer.outputs[0].shape[1:] if size != 1),
        )
    return None


def align(baseline: Clocked, candidate: Clocked) -> list[AlignedBlock]:
    """Every part that takes time is in exactly one block."""
    return _Aligner((baseline, candidate)).blocks()
