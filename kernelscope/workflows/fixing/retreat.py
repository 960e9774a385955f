"""Leaving in float as little as will do. The places are ranked once, by what they cost against what INT8 wins there."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from kernelscope.graph.net import operators
from kernelscope.graph.net.index import Net, Op
from kernelscope.graph.placement.choices import DROPPED, QUESTIONS, Choices, Key
from kernelscope.graph.placement.planning import Plan
from kernelscope.quantize import places
from kernelscope.quantize.scheme import Scheme
from kernelscope.workflows import linting
from kernelscope.workflows.fixing.evaluation import Candidates, weighted_operations
from kernelscope.workflows.fixing.task import Task

LINTED_KINDS = ("precision", "attention", "residual", "patches")
"""Their safest answers take whole fused groups, so `lint` passes the result."""
LEAST_PRICE = 1e-3
"""Of all that INT8 wins. Any border between INT8 and float costs a conversion."""
MOST_RANKED = 200
Prices = dict[Op, float]
Paired = set[tuple[str, int, float]]
"""Each input that has a pair: its node, its position and the scale."""


def _paired(net: Net, plan: Plan) -> Paired:
    edges = (*(edge for op in net.ops for edge in op.inputs), *net.outputs)
    scales = {(e.reader.name if e.reader else "", e.position or 0): e.pairs[-1].scale for e in edges if e.pairs}
    for edit in (step.edit for step in plan.split()[0]):
        if edit.action == "remove-pair":
            scales.pop((edit.node or "", edit.input or 0), None)
        elif edit.action in ("add-pair", "share-scale"):
            scales[edit.node or "", edit.input or 0] = edit.scale or 0.0
    return {(*edge, scale) for edge, scale in scales.items()}


def nearest_multiplies(net: Net, start: Iterable[Op], *, forward: bool) -> list[Op]:
    found = list(dict.fromkeys(start))
    seen = set(found)
    for op in (op for op in found if op.type not in operators.MULTIPLIES):
        after = (edge.reader for name in op.node.outputs for edge in net.readers[name])
        near = [one for one in (after if forward else (net.producer.get(e.tensor) for e in op.activations)) if one]
        found += [one for one in dict.fromkeys(near) if one not in seen]
        seen.update(near)
    return [op for op in found if op.type in operators.MULTIPLIES]


def in_float(plan: Plan, ops: Collection[Op]) -> Choices:
    """The safest answer at each site of these nodes. Attention has a site of its own."""
    names = {op.name for op in ops}
    sites = [site for site in plan.sites if site.key.kind in LINTED_KINDS and names.intersection(site.nodes)]
    inside = {node for site in sites if site.key.kind == "attention" for node in site.nodes}
    safest = ((site, QUESTIONS[site.key.kind].safest) for site in sites)
    return {
        site.key: answer
        for site, answer in safest
        if answer and answer in site.options and site.chosen not in (answer, "float")
        if site.key.kind != "precision" or site.key.node not in inside
    }


@dataclass
class _Sacrifice:
    choices: Choices
    relieved: Paired
    lost: set[Op]


class Retreat:
    """`left[n]` is the share of the loss that is expected to be left after n sacrifices."""

    def __init__(
        self, task: Task, candidates: Candidates, scheme: Scheme, prices: Callable[[Net], Prices] | None
    ) -> None:
        self._task, self._scheme = task, scheme
        self._normalized = task.quantizer.normalized(scheme)
        net, self._plan = self._normalized.net, task.quantizer.plan(scheme)
        self._ranges = task.quantizer.ranges(scheme)
        self._ops, self._paired = {op.name: op for op in net.ops}, _paired(net, self._plan)
        tensors = places.places_of(task.quantizer.unhalved(scheme))
        adds = {site.key.node for site in self._plan.sites if site.key.kind == "residual"}
        parts = [part for one in tensors for part in places.apart(one, adds)]
        inputs = {(node, position): (node, position, scale) for node, position, scale in self._paired}
        # A tensor's cost is shared by its readers. A transformer's add can lose its pair alone, so it has its own.
        self._costs: dict[tuple[str, int, float], float] = {}
        targets = []
        for one, cost in candidates.sensitivity(scheme).ranked(parts):
            readers = {inputs[reader] for place in one for reader in place.readers if reader in inputs}
            self._costs |= dict.fromkeys(readers, cost / max(1, len(readers)))
            targets += [readers] if readers else []
        sizes = prices(net) if prices else {op: float(size) for op, size in weighted_operations(net).items()}
        whole = sum(sizes.values()) or 1.0
        self._prices = {op: size / whole for op, size in sizes.items()}
        found = [one for target in targets[:MOST_RANKED] for one in self._sacrifices(target)]
        self._steps, gains = self._ranked(found)
        if rest := in_float(self._plan, self._plan.int8):
            self._steps.append(rest)
            gains.append(max(0.0, sum(self._costs.values()) - sum(gains)))
        loss = sum(self._costs.values()) or 1.0
        self.left = [max(0.0, 1 - gain / loss) for gain in accumulate(gains, initial=0.0)]

    def _escalations(self, target: Paired) -> Iterator[Choices]:
        """Ever more that might have to go, for these inputs to lose their pair."""
        net, plan = self._normalized.net, self._plan
        edges = {(node, position) for node, position, _ in target}
        steps = [
            step for step in plan.steps if step.rounds and step.site and (step.edit.node, step.edit.input) in edges
        ]
        if not self._normalized.is_float:
            yield {Key("edits", step.site.name): DROPPED for step in steps if step.site}
        readers = [self._ops[node] for node, _ in sorted(edges) if node in self._ops]
        tensors = [e.tensor for op in readers for e in op.activations if (op.name, e.position) in edges]
        writers = [op for name in tensors if (op := net.producer.get(name))]
        after = nearest_multiplies(net, readers, forward=True)
        for ops in (readers, readers + after, readers + after + nearest_multiplies(net, writers, forward=False)):
            yield in_float(plan, ops)

    def _sacrifices(self, target: Paired) -> Iterator[_Sacrifice]:
        tried: list[Choices] = []
        for choices in self._escalations(target):
            if choices and choices not in tried:
                tried.append(choices)
                scheme = self._scheme.choosing(choices)
                plan = self._normalized.plan(scheme.choices, self._ranges, recalibrate=scheme.recalibrate)
                relieved = self._paired - _paired(self._normalized.net, plan)
                yield _Sacrifice(choices, relieved, self._plan.int8 - plan.int8)
                if target <= relieved:
                    return

    def _ranked(self, waiting: list[_Sacrifice]) -> tuple[list[Choices], list[float]]:
        steps, gains, costs, prices = list[Choices](), list[float](), dict(self._costs), dict(self._prices)

        def gain(one: _Sacrifice) -> float:
            return sum(costs.get(edge, 0.0) for edge in sorted(one.relieved))

        while waiting := [one for one in waiting if gain(one) > 0]:
            best = max(waiting, key=lambda one: gain(one) / (LEAST_PRICE + sum(prices.get(op, 0.0) for op in one.lost)))
            steps.append(best.choices)
            gains.append(gain(best))
            costs |= dict.fromkeys(best.relieved, 0.0)
            prices |= dict.fromkeys(best.lost, 0.0)
        return steps, gains

    def scheme(self, sacrifices: int) -> Scheme:
        """With whatever else must go, so that `lint` finds nothing new."""
        task, net = self._task, self._normalized.net
        scheme = self._scheme.choosing({key: one for step in self._steps[:sacrifices] for key, one in step.items()})
        while not task.kept_float:
            plan = task.quantizer.plan(scheme)
            found = linting.examine(task.quantizer.unhalved(scheme), task.release)[0].findings
            new = [fault for fault in found if fault.severity == "slow" and fault.id not in task.own_faults]
            ops = [self._ops[node] for fault in new for node in fault.onnx_nodes if node in self._ops]
            near = (nearest_multiplies(net, ops, forward=forward) for forward in (True, False))
            if not (more := next(filter(None, (in_float(plan, some) for some in near)), None)):
                break
            scheme = scheme.choosing(more)
        return scheme
