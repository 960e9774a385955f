"""The analysis of a timeline: costs by kernel and layer, per inference where there are inferences."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from kernelscope.analysis import attribution, engines, inferences, range_kinds, statistics
from kernelscope.analysis.costs import ItemCosts
from kernelscope.classify.kernels import Classifier
from kernelscope.model.events import Events, OpKind, Scope
from kernelscope.model.results import Activity, Analysis, RangeTime, Slice
from kernelscope.model.trace import Trace
from kernelscope.model.vocabulary import CLASSES
from kernelscope.support.columns import Array, factorize, sum_by, take
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.text import count, ms, percent

MOST_SLICES = 4000
"""Keeps a saved analysis and its page small. Few engines launch more in one inference."""
NOTABLE_BETWEEN = 0.05
"""Of an inference's time. Less than this between two is the program's own bookkeeping."""


@dataclass
class _Tally:
    """Launches and time by item."""

    calls: Array
    time_ns: Array

    def add(self, items: Array, durations: Array) -> None:
        self.calls += np.bincount(items, minlength=len(self.calls))
        self.time_ns += sum_by(items, durations, len(self.calls))


class _Timeline:
    def __init__(self, trace: Trace, events: Events, classifier: Classifier, scope: Scope, window_rows: int) -> None:
        self._trace, self._events, self._classifier, self._window_rows = trace, events, classifier, window_rows
        self._warnings: list[str] = []
        kinds = range_kinds.kinds_of(events.labels, scope)
        if range_kinds.too_many_layers(events.labels, kinds):
            self._warnings.append("TensorRT's ranges have too many names to be layers. `--by range` lists them.")
            kinds = range_kinds.without_layers(kinds)
        for name, kind in ((scope.range, range_kinds.SCOPE), (scope.inference_range, range_kinds.MARK)):
            if name is not None and not (kinds & kind).any():
                raise KernelscopeError(f"{trace.name} has no NVTX range named {name!r}.\nList them with `--by range`.")
        self._attributed = attribution.attribute(events, kinds, scope, window_rows)
        in_none = not any(len(ids) for ids, _ in self._attributed.ops_by_inference)
        if in_none and self._attributed.ops.rows and not scope.narrows and (kinds & range_kinds.MARK).any():
            self._warnings.append("No kernel was launched by a thread inside its inference range: those are ignored.")
            self._attributed = attribution.attribute(events, kinds & ~np.uint8(range_kinds.MARK), scope, window_rows)
        self._items = self._attributed.items.values
        self._kinds = np.array([item[0] for item in self._items], np.int8)
        self._inferences = inferences.measure(self._attributed, self._kinds, window_rows)
        self._engines = engines.split(self._inferences, self._feature, bool((kinds & range_kinds.WARMUP).any()))

    def _feature(self, item: int) -> Hashable | None:
        kind, name, layer, process, device = self._items[item]
        if kind > OpKind.GRAPH:
            return None
        if layer < 0:
            return process, device, name
        return process, device, self._events.labels[layer], self._classifier.label(self._events.names[name]).precision

    def _new_tally(self) -> _Tally:
        return _Tally(np.zeros(len(self._items), np.int64), np.zeros(len(self._items), np.int64))

    def analysis(self) -> Analysis:
        whole, every, steady, between = self._tally()
        costs = ItemCosts(
            self._trace, self._events, self._items, self._attributed.blocks, whole.calls, self._classifier
        )
        found = [
            self._engine(engine, costs, *tallies) for engine, *tallies in zip(self._engines, every, steady, strict=True)
        ]
        if len(found) == 1:
            result = found[0]
            result.name = self._trace.name
            self._add_surroundings(result, self._engines[0], steady[0], between)
        else:
            result = Analysis(name=self._trace.name, basis="trace", setup=self._trace.setup, engines=found)
            result.totals.inferences = sum(len(engine.steady) for engine in self._engines) or None
            for number, engine in enumerate(found, 1):
                engine.name = f"engine {number}{engine.name}"
        costs.set_kernel_totals(result, whole.calls, whole.time_ns)
        if len(found) != 1:
            result.costs = costs.without_layers(result.kernels, whole.calls, whole.time_ns)
        if found:
            is_kernel = self._kinds == OpKind.KERNEL
            result.totals.left_out_kernel_count = int((whole.calls - sum(t.calls for t in steady))[is_kernel].sum())
            result.totals.left_out_time_ns = int((whole.time_ns - sum(t.time_ns for t in steady))[is_kernel].sum())
        result.ranges = self._ranges(costs)
        result.warnings = [*self._warnings, *self._damage(result), *result.warnings]
        return result

    def _tally(self) -> tuple[_Tally, list[_Tally], list[_Tally], _Tally]:
        """For the whole trace; each engine; its steady inferences; and what ran between the first engine's."""
        rows = self._inferences.rows
        whole, between = self._new_tally(), self._new_tally()
        every, steady = ([self._new_tally() for _ in self._engines] for _ in range(2))
        # 2 * engine + steady, by inference; the last entry answers for operations in none.
        slot = np.full(len(rows["id"]) + 1, -1, np.int8)
        for number, engine in enumerate(self._engines):
            slot[engine.every], slot[engine.steady] = 2 * number, 2 * number + 1
        ids = np.append(rows["id"], np.iinfo(np.int64).max)
        for ops in self._attributed.ops.windows(self._window_rows):
            durations = ops["end"] - ops["start"]
            whole.add(ops["item"], durations)
            distinct, index = factorize(ops["inference"])
            row = np.searchsorted(ids, distinct)
            slots = np.where(ids[row] == distinct, slot[row], -1)[index]
            for present in factorize(slots)[0].tolist():
                part = take({"item": ops["item"], "start": ops["start"], "ns": durations}, slots == present)
                if present >= 0:
                    (steady if present % 2 else every)[present // 2].add(part["item"], part["ns"])
                elif self._engines:
                    first, last = self._engines[0].steady[[0, -1]]
                    part = take(part, (part["start"] >= rows["start"][first]) & (part["start"] <= rows["end"][last]))
                    between.add(part["item"], part["ns"])
        for total, part_of_it in zip(every, steady, strict=True):
            total.calls += part_of_it.calls
            total.time_ns += part_of_it.time_ns
        return whole, every, steady, between

    def _engine(self, engine: engines.EngineRows, costs: ItemCosts, every: _Tally, steady: _Tally) -> Analysis:
        rows = take(self._inferences.rows, engine.steady)
        spans = rows["end"] - rows["start"]
        typical = int(rows["id"][np.argsort(spans, kind="stable")[(len(spans) - 1) // 2]])
        ops = inferences.ops_of(self._attributed, typical, typical)
        ops = take(ops, self._kinds[ops["item"]] <= OpKind.DEVICE_COPY)
        ops = take(ops, np.lexsort((ops["start"], ops["launched"])))
        result = Analysis(basis="trace", per_inference=True, setup=replace(self._trace.setup), warnings=engine.warnings)
        cost_of_item = costs.fill(result, ops["item"].tolist(), steady.calls, steady.time_ns, len(spans))
        if len(self._engines) > 1:  # a lone engine gets the totals of the whole trace
            costs.set_kernel_totals(result, every.calls, every.time_ns)
        ops = take(ops, np.argsort(ops["start"], kind="stable")[:MOST_SLICES])
        result.timeline = [
            Slice(start_ns=start - int(ops["start"][0]), duration_ns=end - start, cost_index=cost_of_item.get(item))
            for start, end, item in zip(*(ops[name].tolist() for name in ("start", "end", "item")), strict=True)
        ]
        mean = {name: float(values.mean()) / 1e6 for name, values in rows.items() if name.endswith("_ns")}
        work_ns = rows["kernel_ns"] + rows["hidden_ns"] + rows["copy_ns"]
        result.activity = Activity(
            span=statistics.summarize(spans / 1e6),
            kernel_ms=mean["kernel_ns"],
            hidden_ms=mean["hidden_ns"],
            device_copy_ms=mean["copy_ns"],
            overlap_ms=float((work_ns + rows["idle_ns"] - spans).mean()) / 1e6,
            idle_ms=mean["idle_ns"],
            launch_wait_ms=mean["launch_wait_ns"],
            sync_wait_ms=mean["sync_wait_ns"],
            syncs=float(rows["syncs"].mean()),
            kernels=float(rows["kernels"].mean()),
        )
        if result.setup.cuda_graph is None:
            result.setup.cuda_graph = False
        result.totals.inferences = len(spans)
        places = {item[3:] for item in self._items}
        if len(places) > 1:
            result.name = " (process {}, GPU {})".format(*self._items[int(ops["item"][0])][3:])
        return result

    def _add_surroundings(self, result: Analysis, engine: engines.EngineRows, steady: _Tally, between: _Tally) -> None:
        """Copies and pauses can be laid at an engine's door only when it is the only one."""
        assert result.activity is not None
        number = len(engine.steady)
        to_device, to_host = (
            float((steady.time_ns + between.time_ns)[self._kinds == kind].sum()) / 1e6 / number
            for kind in (OpKind.TO_DEVICE, OpKind.TO_HOST)
        )
        result.activity.span.to_device_ms, result.activity.span.to_host_ms = to_device or None, to_host or None
        if number > 2:
            result.activity.period_ms = statistics.median(np.diff(self._inferences.rows["start"][engine.steady])) / 1e6
        others_ms = float(between.time_ns[self._kinds == OpKind.KERNEL].sum()) / 1e6 / number
        if others_ms > NOTABLE_BETWEEN * result.activity.span.mean_ms:
            result.warnings.append(
                f"Other kernels run between the inferences, {ms(others_ms)} ms for each. `--by kernel` lists them."
            )

    def _ranges(self, costs: ItemCosts) -> list[RangeTime]:
        if not self._events.labels:
            return []
        size = (len(self._events.labels) + 1) * len(CLASSES)
        calls: Array = np.zeros(size, np.int64)
        time_ns: Array = np.zeros(size, np.int64)
        class_codes = costs.class_codes()
        for ops in self._attributed.ops.windows(self._window_rows):
            ops = take(ops, (self._kinds[ops["item"]] == OpKind.KERNEL) & (ops["range"] >= 0))
            cells, index = factorize(ops["range"].astype(np.int64) * len(CLASSES) + class_codes[ops["item"]])
            calls[cells] += np.bincount(index)
            time_ns[cells] += sum_by(index, ops["end"] - ops["start"], len(cells))
        calls, time_ns = calls.reshape(-1, len(CLASSES)), time_ns.reshape(-1, len(CLASSES))
        first_with_name: dict[str, int] = {}
        for label in np.flatnonzero(calls.any(axis=1)).tolist():
            if (first := first_with_name.setdefault(self._events.labels[label].text, label)) != label:
                calls[first] += calls[label]
                time_ns[first] += time_ns[label]
        kept = list(first_with_name.values())
        columns = (
            calls[kept].sum(axis=1).tolist(),
            time_ns[kept].sum(axis=1).tolist(),
            time_ns[kept].argmax(axis=1).tolist(),
        )
        ranges = [
            RangeTime(name=name, count=launches, time_ns=spent, class_=CLASSES[chief])
            for name, launches, spent, chief in zip(first_with_name, *columns, strict=True)
        ]
        return sorted(ranges, key=lambda row: (-row.time_ns, row.name))

    def _damage(self, result: Analysis) -> list[str]:
        events, attributed, warnings = self._events, self._attributed, []
        if events.invalid_ops:
            warnings.append(
                f"{count(events.invalid_ops, 'GPU operation')} of {events.invalid_ops + events.ops.rows:,} had no "
                "valid times and are left out: the profiler dropped them, or the file is damaged."
            )
        if events.unfinished_ranges:
            warnings.append(
                f"{count(events.unfinished_ranges, 'NVTX range')} of {events.ranges.rows:,} never ended, and "
                "count as open until the trace stops."
            )
        if attributed.unlaunched_kernels and events.ranges.rows:
            share = attributed.unlaunched_ns / max(1, sum(kernel.time_ns for kernel in result.kernels))
            warnings.append(
                f"{count(attributed.unlaunched_kernels, 'kernel')} ({percent(share)} of kernel time) had no launch "
                "call in the trace, and belong to no inference, layer or range."
            )
        places = {item[3:] for item in self._items if item[0] == OpKind.KERNEL}
        if len(places) > 1 and not result.engines:
            processes, devices = (sorted({place[part] for place in places}) for part in (0, 1))
            warnings.append(
                f"Kernel time is summed over GPUs {', '.join(map(str, devices))} and processes "
                f"{', '.join(map(str, processes))}. Choose one with --device or --process."
            )
        return warnings


def analyze(trace: Trace, classifier: Classifier, scope: Scope, window_rows: int = attribution.WINDOW_ROWS) -> Analysis:
    assert trace.events is not None
    return _Timeline(trace, trace.events, classifier, scope, window_rows).analysis()
