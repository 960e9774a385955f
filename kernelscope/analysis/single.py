"""One trace, of whatever kind, reduced to an analysis without findings."""

from collections import defaultdict
from functools import cache

from kernelscope.analysis import blocks, layers, multiplies, neighbours, opportunities, reformats, statistics, timeline
from kernelscope.analysis.ceiling import ceiling
from kernelscope.analysis.costs import HIDDEN, MISSING, kernel_costs, kernel_rows
from kernelscope.analysis.layers import label_fields
from kernelscope.classify.counters import CountedClassifier
from kernelscope.classify.kernels import Classifier, demangle
from kernelscope.model.events import Scope
from kernelscope.model.results import Analysis, ClassTime, Cost, RangeTime
from kernelscope.model.trace import KernelSum, Trace
from kernelscope.model.vocabulary import MULTIPLY_ROLES, UNKNOWN, UNTYPED_CLASSES, Evidence, class_of
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.text import ms, percent
from kernelscope.toolchain import naming
from kernelscope.toolchain.naming import named

CONTENDED = 1.1
"""A profiler only adds time, so a timing this far above the traced one has another cause."""
AS_WELL_KNOWN = 0.05
"""A layer profile is per inference, which is worth this much more unknown time than a kernel table has."""


def analyze(trace: Trace, classifier: Classifier, scope: Scope) -> Analysis:
    names = [row.name for row in trace.layer_times] + [
        label.text for label in (trace.events.labels if trace.events else ())
    ]
    if any(map(naming.is_dla_transfer, names)):
        trace.setup.uses_dla = True
        trace.dla_layers = trace.dla_layers or layers.dla_blocks([row.name for row in trace.layer_times])
    if trace.counters:
        classifier = CountedClassifier(classifier, trace.counters)
    if trace.events:
        analysis = timeline.analyze(trace, classifier, scope)
    elif scope.narrows or scope.inference_range:
        raise KernelscopeError(f"{trace.name} has no timeline to narrow.\nDrop that option, or give an nsys trace.")
    else:
        analysis = Analysis(name=trace.name, setup=trace.setup)
        if trace.kernel_sums is not None:
            _add_kernel_sums(analysis, trace.kernel_sums, trace.missing_kernel_ns, classifier)
    # A trace sees neither the DLA's time nor, without NVTX, the layers.
    if not analysis.engines and (not analysis.layers or (trace.layer_times and trace.setup.uses_dla)):
        _add_layers(analysis, trace, classifier)
    analysis.timing = statistics.summarize_samples(trace.samples) if trace.samples else trace.timing
    if analysis.basis == "none" and analysis.timing:
        analysis.basis = "timing"
    if (
        analysis.timing
        and analysis.activity
        and analysis.timing.median_ms > CONTENDED * analysis.activity.span.median_ms
    ):
        analysis.warnings.append("The engine ran slower when timed than when traced: the GPU was shared or throttled.")
    analysis.totals.inferences = analysis.totals.inferences or trace.profiled_inferences
    analysis.sources, analysis.deviations, analysis.variant = trace.sources, trace.deviations, trace.variant
    analysis.messages, analysis.served = trace.messages, trace.served
    analysis.totals.scale_count = len(trace.scales) or None
    analysis.warnings = [*trace.warnings, *analysis.warnings]
    has_kernel_table = trace.events is not None or trace.kernel_sums is not None
    neighbours.infer(analysis, classifier, cache(lambda: multiplies.attention_types(trace.structure)))
    for part in (*analysis.engines, analysis):
        _add_totals(part, has_kernel_table)
        _add_shares(part, classifier)
    analysis.totals.host_latency_ms = trace.host_latency_ms
    analysis.totals.missing_is_estimated = trace.missing_is_estimated if analysis.totals.missing_share else None
    analysis.warnings += [
        f"The counters outrank the name of {kernel.name}: {kernel.conflict}."
        for kernel in analysis.kernels
        if kernel.conflict and Evidence.COUNTERS in kernel.evidence.values()
    ]
    if trace.counters and not analysis.kernels and not any(layer.tactic for layer in analysis.layers):
        analysis.warnings.append("These counters have no times. Give them together with a trace of the same engine.")
    if trace.setup.uses_dla and analysis.basis == "trace":
        analysis.warnings.append("Part of this engine runs on the DLA. A trace shows only the GPU's part, and gaps.")
    elif waits := reformats.dla_waits(analysis.layers):
        waiting_ms = sum(analysis.layers[index].time_ms or 0 for index in waits)
        analysis.warnings.append(
            f"TensorRT bills the wait for the DLA to the reformat after it: up to {ms(waiting_ms)} ms of "
            "the reformat time is the DLA's own work."
        )
    if has_kernel_table and not analysis.costs:
        reason = trace.no_kernels_reason or (
            "the options that narrow the trace leave none"
            if scope.narrows
            else "most likely CUDA was not traced, the program ended or failed before it used the GPU, "
            "or the capture range never opened"
        )
        analysis.warnings.append(f"No kernels were recorded: {reason}.")
        analysis.verdict.text = f"{reason[0].upper()}{reason[1:]}."
    return analysis


def _add_kernel_sums(analysis: Analysis, sums: list[KernelSum], missing_ns: int, classifier: Classifier) -> None:
    analysis.basis = "kernel-summary"
    analysis.kernels = kernel_rows(
        (demangle(row.name), classifier.label(row.name), row.calls, row.time_ns) for row in sums
    )
    analysis.costs = kernel_costs(analysis.kernels)
    _add_missing(analysis, missing_ns / 1e6)
    ranges: dict[str, RangeTime] = {}
    for row in sorted(sums, key=lambda row: -row.time_ns):
        if row.range is not None:
            empty = RangeTime(name=row.range, count=0, time_ns=0, class_=classifier.label(row.name).class_)
            entry = ranges.setdefault(row.range, empty)
            entry.count, entry.time_ns = entry.count + row.calls, entry.time_ns + row.time_ns
    analysis.ranges = sorted(ranges.values(), key=lambda row: -row.time_ns)


def _add_missing(analysis: Analysis, missing_ms: float) -> None:
    if missing_ms:
        analysis.costs.append(Cost(kernel=MISSING, time_ms=missing_ms))
        whole = sum(cost.time_ms for cost in analysis.costs)
        analysis.totals.missing_share = missing_ms / whole
        analysis.warnings.append(
            f"Rows are missing from the table: about {ms(missing_ms)} ms of its {ms(whole)} ms "
            f"({percent(missing_ms / whole)}). That time is shown as unknown; give the whole table."
        )


def _known_share(costs: list[Cost]) -> float:
    return sum(cost.time_ms for cost in costs if cost.class_ not in UNTYPED_CLASSES) / (
        sum(cost.time_ms for cost in costs) or 1
    )


def _add_layers(analysis: Analysis, trace: Trace, classifier: Classifier) -> None:
    description = layers.best_description(trace, (row.name for row in trace.layer_times))
    if trace.layer_times:
        by_name = {info.name: info for info in description}
        rows = trace.layer_times
        if all(row.name in by_name for row in rows):  # people sort a profile by time
            position = {name: index for index, name in enumerate(by_name)}
            rows = sorted(rows, key=lambda row: position[row.name]) if len(by_name) == len(description) else rows
        elif 0 < len(by_name) < layers.LEAST_COVERAGE * len(rows):
            analysis.warnings.append(f"The layer file describes only {len(by_name):,} of the {len(rows):,} layers.")
        found = [
            layers.described(by_name.get(row.name) or named(row.name), row.mean_ms, trace, classifier) for row in rows
        ]
        costs = [
            Cost(**label_fields(layer), layer_index=index, time_ms=layer.time_ms)
            for index, layer in enumerate(found)
            if layer.time_ms
        ]
        if (
            not analysis.costs
            or trace.setup.uses_dla
            or _known_share(costs) >= _known_share(analysis.costs) - AS_WELL_KNOWN
        ):
            analysis.basis, analysis.per_inference, analysis.costs = "layer-profile", True, costs
            analysis.timeline, analysis.activity = [], None
            _add_missing(analysis, trace.missing_layer_ms)
    else:
        found = [layers.described(info, None, trace, classifier) for info in description]
        if found and not analysis.costs:
            analysis.basis = "layer-info"
    analysis.layers = found
    layers.link(found, description)
    analysis.setup.shapes = analysis.setup.shapes or layers.input_shapes(description) or None


def _add_totals(analysis: Analysis, has_kernel_table: bool) -> None:
    totals = analysis.totals
    if has_kernel_table:
        totals.kernel_count = sum(kernel.count for kernel in analysis.kernels)
        totals.kernel_time_ns = sum(kernel.time_ns for kernel in analysis.kernels)
    if analysis.layers:
        # The totals count TensorRT's own Reformat layers, not the kernels that Myelin generates to quantize.
        conversions = [
            layer
            for layer in analysis.layers
            if layer.class_ == "reformat" and not (layer.type and naming.is_generated(layer.name))
        ]
        totals.layer_count, totals.reformat_count = len(analysis.layers), len(conversions)
        if analysis.layers[0].time_ms is not None:
            totals.layer_time_ms = sum(layer.time_ms or 0 for layer in analysis.layers)
            totals.reformat_time_ms = sum(layer.time_ms or 0 for layer in conversions)
    if timing := analysis.timing or (analysis.activity and analysis.activity.span):
        totals.latency_ms, totals.inferences = timing.median_ms, totals.inferences or timing.samples


def _add_shares(analysis: Analysis, classifier: Classifier) -> None:
    """All that follows from the labelled costs."""
    totals = analysis.totals
    inferred: dict[str, float] = defaultdict(float)
    by_class: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    roles: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for cost in analysis.costs:
        by_class[cost.class_][cost.unit] += cost.time_ms
        roles[cost.class_][cost.role] += cost.time_ms
        if cost.role in MULTIPLY_ROLES and cost.is_inferred:
            inferred[cost.class_] += cost.time_ms
    if whole := sum(cost.time_ms for cost in analysis.costs):
        rows = [
            ClassTime(
                class_=name,
                time_ms=spent,
                share=spent / whole,
                tensor_core_share=units["tensor_core"] / spent,
                unknown_unit_share=units[UNKNOWN] / spent,
                roles={role: time / whole for role, time in sorted(roles[name].items(), key=lambda row: -row[1])},
                inferred_share=inferred[name] / whole,
            )
            for name, units in by_class.items()
            if (spent := sum(units.values()))
        ]
        analysis.classes = sorted(rows, key=lambda row: (-row.time_ms, row.class_))
        if any(row.tensor_core_share for row in rows) or not any(row.unknown_unit_share for row in rows):
            totals.tensor_core_share = sum(row.tensor_core_share * row.share for row in rows)
        totals.hidden_share = sum(cost.time_ms for cost in analysis.costs if cost.kernel == HIDDEN) / whole or None
    analysis.reformats = reformats.blame(analysis)
    analysis.ceiling = ceiling(analysis)
    analysis.opportunities = opportunities.find(analysis, classifier)
    blocks.add_contents(analysis)


def bring_up_to_date(saved: Analysis, classifier: Classifier) -> bool:
    """Labels an analysis of an earlier release as this one would, so that the two compare. False if none changed."""
    labels = [row for run in (saved, *saved.engines) for row in (*run.costs, *run.kernels, *run.layers)]
    untyped = [row for row in labels if row.class_ == UNKNOWN]
    for row in untyped:
        row.class_ = class_of(row.precision, row.role)
        if isinstance(row, Cost) and row.kernel and not row.output:
            row.output = classifier.label(row.kernel).output
    neighbours.infer(saved, classifier)
    if changed := any(row.class_ != UNKNOWN for row in untyped):
        for part in (*saved.engines, saved):
            _add_shares(part, classifier)
    return changed
