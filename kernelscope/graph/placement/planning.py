"""From a placement to the edits that lead there."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from kernelscope.graph.net import operators
from kernelscope.graph.net.index import Edge, Net, Op
from kernelscope.graph.net.patterns import Patterns
from kernelscope.graph.placement import reasons, suitability
from kernelscope.graph.placement.choices import DROPPED, Choices, Chooser, Key, Site
from kernelscope.graph.placement.grids import GRIDS, Precision, Target, grid_for
from kernelscope.graph.placement.multiplies import Decision, Want
from kernelscope.graph.placement.propagation import supplied_scales
from kernelscope.graph.placement.reasons import Reason
from kernelscope.graph.placement.scales import Scale, measured_scales, sound_scales
from kernelscope.graph.placement.tensors import Placement
from kernelscope.model.edits import Action, Edit
from kernelscope.toolchain.versions import NEWEST, Release


class PlannedEdit(NamedTuple):
    """An edit, and the node on whose account it is made."""

    edit: Edit
    reason: Reason
    site: Op | None

    @property
    def rounds(self) -> bool:
        """Whether the edit can cost accuracy."""
        return self.edit.action in ("add-pair", "share-scale", "conv-to-matmul")

    @property
    def lacks_scale(self) -> bool:
        return self.edit.action in ("add-pair", "conv-to-matmul") and self.edit.scale_from is None


@dataclass
class Plan:
    steps: list[PlannedEdit]
    sites: list[Site]
    decisions: dict[Op, Decision]
    """Of every multiply."""
    dropped: list[PlannedEdit] = field(default_factory=list)

    @cached_property
    def quantized(self) -> set[Op]:
        return {op for op, decision in self.decisions.items() if decision.precision in GRIDS}

    @property
    def needs_ranges(self) -> bool:
        """Whether data would give a scale where there is none, or only a bound."""
        return any(step.lacks_scale or step.edit.scale_from == "bound" for step in self.steps)

    def split(self) -> tuple[list[PlannedEdit], list[PlannedEdit]]:
        """The steps that can be taken, and those that wait for a scale. Half a multiply is worse than none."""
        blocked = {step.site for step in self.steps if step.lacks_scale and step.site in self.quantized}
        ready, waiting = list[PlannedEdit](), list[PlannedEdit]()
        for step in self.steps:
            waits = step.lacks_scale or (step.site in blocked and step.edit.action == "add-pair")
            (waiting if waits else ready).append(step)
        return ready, waiting


class _Planner:
    """`measured` has the scales from data, which replace the model's own where `recalibrate` is set."""

    def __init__(
        self,
        patterns: Patterns,
        chooser: Chooser,
        target: Target,
        measured: Mapping[str, Scale],
        *,
        quantize: bool,
        recalibrate: bool,
    ) -> None:
        net = self._net = chooser.net
        self._patterns, self._chooser, self._target = patterns, chooser, target
        self._placement = Placement(net, patterns, chooser, target, quantize=quantize)
        self._scales = sound_scales(net, measured, target.grid, recalibrate=recalibrate)
        self._renewed = measured if recalibrate else {}
        self._steps: list[PlannedEdit] = []
        wants = {edge: want for edge, want in self._placement.wants.items() if want}
        self._removed = {
            edge: want for edge, want in wants.items() if not want.paired and edge.pairs and not edge.pairs[0].fixed
        }
        self._supplied = supplied_scales(net, lambda edge: edge.pairs[-1].scale if self._keeps(edge) else None)
        self._added = {
            edge: want
            for edge, want in wants.items()
            if want.paired and not edge.pairs and edge.tensor not in self._supplied
        }

    def _keeps(self, edge: Edge) -> bool:
        return bool(edge.pairs) and edge not in self._removed

    def _on_edge(self, action: Action, edge: Edge, want: Want, scale: Scale | None = None) -> None:
        weights = action == "add-pair" and edge.tensor in self._net.constants
        decision = self._placement.multiplies.decisions.get(edge.reader) if edge.reader else None
        own = self._target.grid
        grid = GRIDS.get(decision.precision, own) if decision else own
        edit = Edit(
            action=action,
            node=edge.reader.name if edge.reader else None,
            input=edge.position,
            tensor=edge.tensor,
            why=want.reason.why,
            scale=scale.value * (own.largest / grid.largest) if scale else None,
            scale_from="weights" if weights else scale.source if scale else None,
            precision=None if grid.dtype == own.dtype else grid.dtype,
        )
        self._steps.append(PlannedEdit(edit, want.reason, want.site))

    def _on_node(self, action: Action, op: Op, reason: Reason) -> None:
        edit = Edit(action=action, node=op.name, input=0, tensor=op.inputs[0].tensor, why=reason.why)
        self._steps.append(PlannedEdit(edit, reason, op))

    def _linked(self, op: Op) -> list[str]:
        """The tensors that a commuting node ties to one scale. A copy that is made anyway rescales INT8 as it goes."""

        def is_copied(edge: Edge) -> bool:
            writer = self._net.producer.get(edge.tensor)
            is_int8 = self._keeps(edge) or edge.tensor in self._supplied
            return bool(op.type == "Concat" and is_int8 and writer and writer.type in operators.COPIED_INTO_CONCAT)

        return [*(edge.tensor for edge in op.moved if edge in op.activations and not is_copied(edge)), *op.node.outputs]

    def _groups(self) -> Iterable[tuple[list[str], list[Op]]]:
        """The tensors that can share memory and so need one scale, with the commuting nodes that link them."""
        net, placement = self._net, self._placement
        links: dict[str, list[Op]] = defaultdict(list)
        for op in net.ops:
            if op.commutes and op.output not in placement.tokens and not placement.wanted.isdisjoint(op.node.outputs):
                for name in self._linked(op):
                    links[name].append(op)
        seen: set[str | Op] = set()
        for start in [name for name, edges in net.readers.items() if edges and net.is_activation(edges[0])]:
            if start not in seen:
                seen.add(start)
                tensors, ops = [start], []
                for tensor in tensors:
                    for op in (op for op in links.get(tensor, ()) if op not in seen):
                        ops.append(op)
                        linked = set(self._linked(op))
                        tensors += sorted(linked - seen)
                        seen.update(linked, [op])
                yield tensors, sorted(ops, key=lambda op: op.index)

    def _plan_group(self, tensors: list[str], links: list[Op]) -> None:
        edges = [edge for tensor in tensors for edge in self._net.readers[tensor]]
        kept, added = [edge for edge in edges if self._keeps(edge)], [edge for edge in edges if edge in self._added]
        renewed = {
            edge: self._renewed[edge.tensor]
            for edge in kept
            if edge.tensor in self._renewed and not edge.pairs[0].fixed
        }
        scales = [renewed.get(edge, Scale(pair.scale, "model")) for edge in kept for pair in edge.pairs]
        scales += [self._scales[edge.tensor] for edge in added if edge.tensor in self._scales]
        ops = links or [edge.reader for edge in (*kept, *added) if edge.reader]
        shared = max(scales) if scales and all(scale.value for scale in scales) else None
        editable = not any(pair.fixed for edge in kept for pair in edge.pairs) and ops
        if len({scale.value for scale in scales}) > 1 and not (
            editable and self._chooser.choose("scales", ops, "shared") == "shared"
        ):
            shared = None
        rescaled = {
            edge: scale
            for edge in kept
            if (scale := shared or renewed.get(edge)) and any(pair.scale != scale.value for pair in edge.pairs)
        }
        for edge in added:
            own = self._scales.get(edge.tensor)
            self._on_edge("add-pair", edge, self._added[edge], own and (shared or own))
        for edge, scale in rescaled.items():
            why = reasons.RECALIBRATED if renewed.get(edge) == scale else reasons.SCALE_MISMATCH
            self._on_edge("share-scale", edge, Want(True, why, ops[0] if ops else None), scale)
        # A copy that reads the pair itself does not depend on TensorRT merging two equal ones.
        paired = {edge.tensor for edge in (*kept, *added) if edge.tensor in self._scales}
        copies = [
            edge
            for op in links
            for edge in op.moved
            if edge.tensor in paired and not edge.pairs and edge not in self._added
        ]
        if shared and copies and (added or rescaled):
            reason = (
                reasons.SHARED_PAIR if rescaled else self._added[added[0]].reason._replace(why=reasons.SHARED_PAIR.why)
            )
            for edge in copies if self._chooser.choose("copies", links, "paired") == "paired" else ():
                self._on_edge("add-pair", edge, Want(True, reason, ops[0]), shared)

    def _plan_rewrites(self, op: Op) -> None:
        net, chain = self._net, self._patterns.fused_after(op.output)
        if self._placement.multiplies.decisions[op].precision != self._target.grid.dtype:
            return  # a rewrite gives the new weights pairs of the plan's own type
        if op.node.attributes.get("group", 1) != 1 or not all(edge.tensor in net.constants for edge in op.inputs[1:]):
            return
        steps = chain.ops if chain else []
        constants = [edge.tensor for step in steps for edge in step.inputs if edge not in step.activations]
        if not net.constants.issuperset(constants):
            return
        if op.type == "ConvTranspose" and steps and steps[0].type == "BatchNormalization":
            self._on_node("fold-batchnorm", steps[0], reasons.DECONV_BATCHNORM)
        edge = net.only_reader(chain.output if chain else op.output)
        split = edge.reader if edge and edge.reader and edge.reader.type == "Split" else None
        if op.type == "Conv" and edge and split and split.node.attributes.get("axis") == 1:
            sized = all(min(net.shape(name)[1:2], default=0) > 0 for name in split.node.outputs)
            alike = all(net.elements(name) == 1 for name in constants) and not self._keeps(edge)
            if sized and alike and self._chooser.choose("split", [op, split], "one") == "two":
                self._on_node("split-conv", split, reasons.SPLIT_CONV)

    def _plan_patches(self, op: Op) -> None:
        """As a matrix multiply, a patch embedding needs no padded channels, and joins the transformer's block."""
        net, image = self._net, op.inputs[0]
        possible = suitability.tiles_its_input(net, op) and all(e.tensor in net.constants for e in op.inputs[1:])
        if possible and self._chooser.choose("patches", [op], "conv") == "matmul":
            reason = reasons.CHOSEN._replace(why="a patch embedding measured faster in that form")
            self._on_edge("conv-to-matmul", image, Want(True, reason, op), self._scales.get(image.tensor))

    def plan(self) -> Plan:
        net, quantized = self._net, self._placement.quantized
        for edge, want in self._removed.items():
            self._on_edge("remove-pair", edge, want)
        for edge, want in self._added.items():
            if not net.is_activation(edge):
                self._on_edge(
                    "add-pair", edge, want, None if edge.tensor in net.constants else self._scales.get(edge.tensor)
                )
        for tensors, links in self._groups():
            self._plan_group(tensors, links)
        for op in net.multiplies:
            if op in quantized and op.type in operators.CONVOLUTIONS:
                self._plan_rewrites(op)
            elif quantized and suitability.is_patch_embedding(net, op):
                self._plan_patches(op)
        for op in self._placement.multiplies.to_cast:
            is_attention = op in self._patterns.attention_of
            self._on_node("cast-fp16", op, reasons.HALF_ATTENTION if is_attention else reasons.CHOSEN)
        first = next((op for op in net.multiplies if op in quantized), None)
        if first and self._chooser.choose("pairs", [first], "as they are") == "separate":
            edit = Edit(action="separate-pairs", why="a pair for each reader measured faster")
            self._steps.append(PlannedEdit(edit, reasons.CHOSEN, None))
        position = {op.name: op.index for op in net.ops}
        self._steps.sort(key=lambda step: (position.get(step.edit.node or "", len(position)), step.edit.input or 0))
        plan = Plan([], self._chooser.sites, self._placement.multiplies.decisions)
        for step in self._steps:
            answer = self._chooser.choices.get(Key("edits", step.site.name)) if step.site and step.rounds else None
            (plan.dropped if answer == DROPPED else plan.steps).append(step)
        return plan


def plan(
    net: Net,
    patterns: Patterns | None = None,
    choices: Choices | None = None,
    ranges: Mapping[str, float] | None = None,
    *,
    release: Release = NEWEST,
    precision: Precision = "int8",
    quantize: bool = False,
    recalibrate: bool = False,
) -> Plan:
    """`quantize` also places pairs on the multiplies that have none. `recalibrate` replaces the model's scales."""
    patterns, target = patterns or Patterns(net), Target(release, grid_for(precision, release))
    measured, in_float, dropped = measured_scales(ranges or {}, target.grid), set[Op](), list[PlannedEdit]()
    while True:  # a node that is denied its pair runs in float, which changes what its neighbours need
        chooser = Chooser(net, choices or {}, in_float)
        made = _Planner(patterns, chooser, target, measured, quantize=quantize, recalibrate=recalibrate).plan()
        dropped += [step for step in made.dropped if step not in dropped]
        denied = {step.site for step in made.dropped if step.site and step.edit.action == "add-pair"}
        if denied <= in_float:
            return replace(made, dropped=dropped)
        in_float |= denied
