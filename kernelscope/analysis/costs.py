"""From a timeline's items (a kernel in a layer) to labelled rows of costs, kernels and layers."""

from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter

import numpy as np

from kernelscope.analysis import layers
from kernelscope.analysis.layers import label_fields
from kernelscope.classify.kernels import Classifier, demangle
from kernelscope.classify.layers import label_in_layer, label_layer
from kernelscope.model.events import Events, OpKind
from kernelscope.model.results import Analysis, Cost, Kernel, Label, LayerInfo
from kernelscope.model.trace import Trace
from kernelscope.model.vocabulary import CLASSES
from kernelscope.support.columns import Array
from kernelscope.toolchain.naming import named

HIDDEN = "(kernels hidden in CUDA graphs)"
MISSING = "(rows missing from the table)"


def _meaning(label: Label) -> Hashable:
    axes = label.precision, label.role, label.unit, label.output, label.weight_type
    return *axes, label.rule, label.conflict, *label.evidence.items()


def kernel_rows(rows: Iterable[tuple[str, Label, int, int]]) -> list[Kernel]:
    """Sums of (name, label, launches, time), costliest first."""
    kernels: dict[tuple[str, ...], Kernel] = {}
    for name, label, calls, time_ns in rows:
        key = (name, label.precision, label.role, label.unit)
        if kernel := kernels.get(key):
            kernel.count, kernel.time_ns = kernel.count + calls, kernel.time_ns + time_ns
        else:
            kernels[key] = Kernel(**label_fields(label), name=name, count=calls, time_ns=time_ns)
    by_name = sorted(kernels.values(), key=attrgetter("name", "precision"))
    return sorted(by_name, key=attrgetter("time_ns"), reverse=True)


def kernel_costs(kernels: Sequence[Kernel]) -> list[Cost]:
    return [Cost(**label_fields(row), kernel=row.name, calls=row.count, time_ms=row.time_ns / 1e6) for row in kernels]


class ItemCosts:
    def __init__(
        self,
        trace: Trace,
        events: Events,
        items: Sequence[tuple[int, ...]],
        blocks: dict[int, float],
        calls: Array,
        classifier: Classifier,
    ) -> None:
        self._trace, self._events, self._items, self._classifier = trace, events, items, classifier
        self._blocks = {item: total / int(calls[item]) for item, total in blocks.items()}
        self._names = [demangle(name) for name in events.names]
        self._labels: dict[int, Label] = {}
        self._outcomes: dict[tuple[Hashable, Hashable], Label] = {}

    def _label(self, item: int) -> Label:
        """In an engine, a label that `fill` has informed by the layer. Outside, what the range alone says."""
        if item not in self._labels:
            kind, name, layer = self._items[item][:3]
            label = self._classifier.label(self._names[name]) if kind == OpKind.KERNEL else Label()
            if layer >= 0 and (info := self._trace.payloads.get(self._events.labels[layer].payload)):
                label = label_in_layer(label, label_layer(info, self._classifier))
            self._labels[item] = label
        return self._labels[item]

    def _in_layer(self, name: str, layer: Label) -> Label:
        """Many names share one label, and then its outcome in a layer."""
        own = self._classifier.label(name)
        if (key := (_meaning(own), _meaning(layer))) not in self._outcomes:
            self._outcomes[key] = label_in_layer(own, layer)
        return self._outcomes[key]

    def class_codes(self) -> Array:
        return np.array([CLASSES.index(self._label(item).class_) for item in range(len(self._items))], np.int64)

    def _used(self, calls: Array, kind: OpKind) -> list[int]:
        return [item for item in np.flatnonzero(calls).tolist() if self._items[item][0] == kind]

    def _kernels(self, calls: Array, time_ns: Array) -> list[Kernel]:
        used = self._used(calls, OpKind.KERNEL)
        names = [self._names[self._items[item][1]] for item in used]
        return kernel_rows(
            zip(names, map(self._label, used), calls[used].tolist(), time_ns[used].tolist(), strict=True)
        )

    def set_kernel_totals(self, analysis: Analysis, calls: Array, time_ns: Array) -> None:
        analysis.kernels = self._kernels(calls, time_ns)
        graphs = self._used(calls, OpKind.GRAPH)
        analysis.totals.hidden_graph_count = int(calls[graphs].sum())
        analysis.totals.hidden_graph_time_ns = int(time_ns[graphs].sum())

    def without_layers(self, kernels: Sequence[Kernel], calls: Array, time_ns: Array) -> list[Cost]:
        costs = kernel_costs(kernels)
        if graphs := self._used(calls, OpKind.GRAPH):
            costs.append(Cost(kernel=HIDDEN, calls=int(calls[graphs].sum()), time_ms=int(time_ns[graphs].sum()) / 1e6))
        return costs

    def _description(self, layer_labels: Sequence[int]) -> tuple[list[LayerInfo], dict[int, LayerInfo]]:
        """Every layer of the engine, those that launch nothing too, and the one that each range stands for."""
        labels, payloads = self._events.labels, self._trace.payloads
        description = layers.best_description(self._trace, (labels[code].text for code in layer_labels))
        by_name = {info.name: info for info in description}
        chosen = {}
        for code in layer_labels:
            payload, listed = payloads.get(labels[code].payload), by_name.get(labels[code].text)
            chosen[code] = (
                payload
                if payload and payload.type and not (listed and listed.inner)
                else listed or payload or named(labels[code].text)
            )
        if not any(info.type for info in description):
            own = {info.name: info for info in chosen.values()}
            idle = [info for info in payloads.values() if info.type == "NoOp" and info.name not in own]
            description = layers.with_idle_layers(list(chosen.values()), idle)
        return description, chosen

    def fill(
        self, analysis: Analysis, order: list[int], calls: Array, time_ns: Array, inferences: int
    ) -> dict[int, int]:
        """Set one engine's costs and layers, in the order of the items given. Returns each item's row of costs."""
        used = self._used(calls, OpKind.KERNEL) + self._used(calls, OpKind.GRAPH)
        rank = {item: index for index, item in reversed(list(enumerate(order)))}
        used.sort(key=lambda item: (rank.get(item, len(order)), self._names[self._items[item][1]]))
        layer_labels = list(dict.fromkeys(code for item in used if (code := self._items[item][2]) >= 0))
        description, chosen = self._description(layer_labels)
        analysis.layers = [layers.described(info, 0.0, self._trace, self._classifier) for info in chosen.values()]
        layer_index = {code: index for index, code in enumerate(chosen)}
        costs_of: list[list[Cost]] = [[] for _ in chosen]
        for item in used:
            kind, name, code = self._items[item][:3]
            index = layer_index.get(code)
            if index is not None and kind == OpKind.KERNEL:
                step = layers.step_that_ran(chosen[code], self._names[name], self._trace, self._classifier)
                self._labels[item] = self._in_layer(self._names[name], step or analysis.layers[index])
            cost = Cost(
                **label_fields(self._label(item)),
                kernel=self._names[name] if kind == OpKind.KERNEL else HIDDEN,
                layer_index=index,
                calls=int(calls[item]) / inferences,
                time_ms=int(time_ns[item]) / 1e6 / inferences,
                blocks=self._blocks.get(item),
            )
            analysis.costs.append(cost)
            if index is not None:
                costs_of[index].append(cost)
        for layer, costs in zip(analysis.layers, costs_of, strict=True):
            layer.time_ms = sum(cost.time_ms for cost in costs)
            layers.relabel_from_kernels(layer, costs)
        layers.link(analysis.layers, description)
        analysis.setup.shapes = analysis.setup.shapes or layers.input_shapes(description) or None
        return {item: index for index, item in enumerate(used)}
