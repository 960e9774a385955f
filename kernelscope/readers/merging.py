"""Deciding which files describe the same engine, and merging those."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from kernelscope.model.trace import Trace, same_kernels
from kernelscope.readers.objections import objection
from kernelscope.readers.tables.kernels import NCU_TIMES
from kernelscope.readers.trtexec.log import ERRORS
from kernelscope.support.files import shown_name
from kernelscope.support.text import ms
from kernelscope.toolchain import messages, naming

Facts = TypeVar("Facts", bound=Struct)
SHARED_NAMES = 0.95
"""Of the shorter list. A paste loses or garbles a few names; another build changes many."""
SAME_RUN_WITHIN = 0.05
"""A log rounds what its exports give in full, and leaves out a little more warm-up."""
_PRECISION_WORD = re.compile(r"(?<![a-z])(?:fp32|fp16|bf16|int8|fp8)(?!\d)")


@dataclass(eq=False)
class Part:
    """A trace, the file that it came from, and whether the user named that file."""

    trace: Trace
    path: Path
    named: bool = False
    doubts: list[str] = field(default_factory=list)
    """Why it does not belong with a file that it otherwise fits."""

    @property
    def format(self) -> str:
        return self.trace.sources[0].format

    @cached_property
    def layer_names(self) -> set[str]:
        trace = self.trace
        # The list of what the DLA leaves to the GPU is made before the last fusions.
        names = {layer.name for layers in trace.layer_sets for layer in layers if layer.type or not trace.dla_layers}
        names |= {*trace.dla_layers, *(row.name for row in trace.layer_times)}
        if trace.events:
            names |= {
                label.text for label in trace.events.labels if label.domain in (naming.DOMAIN, naming.MYELIN_DOMAIN)
            }
        return {name for name in names if not name.startswith(naming.ENQUEUE_RANGES)}

    @cached_property
    def figures(self) -> tuple[float | None, float | None]:
        """Latency and summed layer time, which two accounts of one run agree on."""
        trace = self.trace
        latency = (
            trace.timing.median_ms if trace.timing else median(trace.samples.compute_ms) if trace.samples else None
        )
        return latency, sum(row.mean_ms for row in trace.layer_times) + trace.missing_layer_ms or None


def _overlap(one: Part, other: Part) -> float | None:
    """How alike two lists of layers are, or None if either has none."""
    shared = one.layer_names & other.layer_names
    mine, theirs = one.layer_names, other.layer_names
    if any(map(naming.is_opaque, mine ^ theirs)) and any(map(naming.is_myelin_step, mine ^ theirs)):
        mine, theirs = (
            {name for name in names if name in shared or not naming.is_in_a_block(name)} for names in (mine, theirs)
        )
    if not mine or not theirs:
        return None
    return len(shared) / len(mine | theirs) if len(shared) >= SHARED_NAMES * min(len(mine), len(theirs)) else 0.0


def _contradict(one: Part, other: Part) -> bool:
    if one.format == other.format:
        return True
    words = [set(_PRECISION_WORD.findall(part.path.name.lower())) for part in (one, other)]
    if all(words) and not words[0] & words[1]:
        return True
    has_kernels = [part.trace.events is not None or part.trace.kernel_sums is not None for part in (one, other)]
    if all(has_kernels) and not (one.trace.counters or other.trace.counters or same_kernels(one.trace, other.trace)):
        return True
    pairs = zip(one.figures, other.figures, strict=True)
    return _overlap(one, other) == 0 or any(a and b and abs(a - b) > SAME_RUN_WITHIN * max(a, b) for a, b in pairs)


def _affinity(part: Part, engine: list[Part]) -> tuple[bool, float, int] | None:
    """How well a part fits an engine; None if it cannot belong there."""
    # One timeline may hold several engines, each with its own layer file.
    on_timeline = part.format == "layer-info" and any(other.trace.events and _overlap(part, other) for other in engine)
    others = [other for other in engine if not (on_timeline and other.format == "layer-info")]
    if any(_contradict(part, other) for other in others):
        return None
    overlap = max(_overlap(part, other) or 0 for other in others)
    beside = any(other.path.parent == part.path.parent for other in others)
    # Counters have no layers to show where they belong. Their kernels must then be the trace's, or it is objected to.
    partners = (other.named or (part.trace.counters and other.trace.events) for other in others)
    if not (overlap or beside or (part.named and any(partners))):
        return None
    words = set(re.split(r"[\W_]+", part.path.stem.lower()))
    likeness = max(
        len(os.path.commonprefix([part.path.name, other.path.name]))  # noqa: RUF071 - compares names, not paths
        + 4 * len(words & set(re.split(r"[\W_]+", other.path.stem.lower())))
        for other in others
    )
    for other in others:
        if reason := objection(part.trace, other.trace):
            part.doubts.append(f"{part.path.name} is not merged with {other.path.name}: {reason}.")
            return None
    return beside, round(overlap, 3), likeness


def _join_builds_with_their_runs(parts: list[Part]) -> list[Part]:
    """One log builds and saves an engine, and another loads and times it."""
    loaders: dict[tuple[Path, str], list[Part]] = defaultdict(list)
    for part in (part for part in parts if part.trace.loads_engine):
        loaders[part.path.parent, part.trace.loads_engine or ""].append(part)
    savers = Counter((part.path.parent, part.trace.saves_engine) for part in parts)
    rest = []
    for part in parts:
        key = part.path.parent, part.trace.saves_engine or ""
        runs = loaders.get(key, [])
        if len(runs) != 1 or runs[0] is part or savers[key] > 1 or objection(part.trace, runs[0].trace):
            rest.append(part)
            continue
        build, run = part.trace, runs[0].trace
        if build.timing and run.timing:
            run.warnings.append(
                f"The time is that of {runs[0].path.name}. {part.path.name}, which built the engine, measured "
                f"{ms(build.timing.median_ms)} ms with its own options."
            )
        run.setup.workspace, run.setup.timing_only = build.setup.workspace, build.setup.timing_only
        if build.setup.failed:  # what was loaded is then an older engine
            run.setup.failed = True
        merge([run, build])
    return rest


def group(parts: list[Part]) -> list[Trace]:
    """One trace for each engine. A part that fits two engines equally well stays on its own."""
    parts, engines = _join_builds_with_their_runs(parts), list[list[Part]]()
    placed: Counter[str] = Counter()
    # Those with most to go by come first, so that the rest have something to join.
    for part in sorted(parts, key=lambda part: (part.trace.events is None, not part.layer_names, not part.figures[1])):
        # A log with thousands of runs must not be held against itself, run by run.
        vacancy = placed[part.format] < len(engines) or part.format == "layer-info"
        placed[part.format] += 1
        fits = [(fit, engine) for engine in (engines if vacancy else ()) if (fit := _affinity(part, engine))]
        fits.sort(key=lambda pair: pair[0], reverse=True)
        if fits and (len(fits) == 1 or fits[0][0] > fits[1][0]):
            fits[0][1].append(part)
            continue
        if fits:
            part.trace.warnings.append(
                f"{part.path.name} fits several engines equally well, so it stands alone. "
                "Put each engine's files in a folder of their own."
            )
        part.trace.warnings += part.doubts[:1]
        engines.append([part])
    position = {part: index for index, part in enumerate(parts)}
    engines.sort(key=lambda engine: min(position[part] for part in engine))
    useful = [engine for engine in engines if not all(part.format.endswith("metadata") for part in engine)]
    traces = [merge([part.trace for part in engine]) for engine in useful or engines]
    in_folder = Counter(engine[0].path.parent for engine in useful)
    for trace, engine in zip(traces, useful or engines, strict=True):
        by_folder = in_folder[engine[0].path.parent] == 1 and not engine[0].named
        trace.name = trace.name or shown_name(engine[0].path.resolve().parent if by_folder else engine[0].path)
    return traces


def _filled(first: Facts, second: Facts) -> Facts:
    theirs = asdict(second)
    return replace(first, **{key: theirs[key] for key, value in asdict(first).items() if value is None})


def merge(traces: list[Trace]) -> Trace:
    """Lists of descriptions add up. For the rest the most exact source wins, and a log is the least exact."""
    first, *others = sorted(
        traces, key=lambda trace: (trace.sources[0].format in ("trtexec-log", ERRORS), bool(trace.counters))
    )
    for other in others:
        if other.sources[0].format == ERRORS and first.setup.failed is False:  # it recovered from them
            first.messages += [message for message in other.messages if message.outcome != "failed"]
            continue
        if other.counters and (first.events or first.kernel_sums):  # the trace has the better times
            other.kernel_sums, other.warnings = None, [text for text in other.warnings if text != NCU_TIMES]
        first.setup = replace(_filled(first.setup, other.setup), device=_filled(first.setup.device, other.setup.device))
        if not first.layer_times:
            first.missing_layer_ms, first.missing_is_estimated = other.missing_layer_ms, other.missing_is_estimated
        if first.events is None and first.kernel_sums is None:
            first.missing_kernel_ns = other.missing_kernel_ns
        for name in (entry.name for entry in fields(Trace) if not entry.name.startswith("missing_")):
            mine, theirs = getattr(first, name), getattr(other, name)
            if name in ("sources", "layer_sets", "warnings", "messages"):
                setattr(first, name, mine + theirs)
            elif not mine and theirs is not None:
                setattr(first, name, theirs)
    first.messages = messages.ranked(first.messages)
    return first
