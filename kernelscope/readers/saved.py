"""What kernelscope itself stored: a run folder's records, and a saved `analyze` document."""

import math
import re
from typing import TypeVar

import msgspec

from kernelscope.model import commands, runfolder
from kernelscope.model.results import SCHEMA_VERSION, Analysis
from kernelscope.model.results import Source as SourceName
from kernelscope.model.structure import Structure
from kernelscope.model.trace import Samples, Trace
from kernelscope.readers import migrations
from kernelscope.readers.text import json_text
from kernelscope.readers.text.source import Source

Stored = TypeVar("Stored")
ANALYSIS = "analysis"
_MARK = re.compile(r'"format"\s*:\s*"(kernelscope-\w+)"')
_OWN_KEYS = re.compile(r'\s*\{\s*"(?:schema_version|baseline_name|activity|aligned_share)"\s*:')


class _Versions(msgspec.Struct):
    version: int = 0
    schema_version: int = 0
    baseline_name: str | None = None


def kind(head: str) -> str | None:
    """The format's name, for a file that kernelscope wrote."""
    if _OWN_KEYS.match(head):
        return ANALYSIS
    found = _MARK.search(head, 0, 2000) if head.lstrip().startswith("{") else None
    return found[1] if found else None


def _decode(source: Source, stored: type[Stored]) -> Stored:
    text = json_text.whole_text(source, may_be_pasted=False)
    try:
        versions = msgspec.json.decode(text, type=_Versions)
        if versions.version > runfolder.FORMAT_VERSION or versions.schema_version > SCHEMA_VERSION:
            raise source.error("was written by a newer kernelscope", "Upgrade kernelscope to read it.")
        if versions.baseline_name is not None:
            raise source.error(
                "is a comparison, not a run",
                f"Save each run with `{commands.spell('analyze', commands.PATH, output='run.json')}`.",
            )
        return msgspec.json.decode(text, type=stored)
    except (msgspec.DecodeError, RecursionError) as error:
        raise source.error(f"is damaged ({error})", "Restore it from a copy, or save it again.") from None


def read_manifest(source: Source) -> runfolder.Manifest:
    manifest = _decode(source, runfolder.Manifest)
    if any(not re.fullmatch(r"\w[\w.-]*", name) for name in manifest.engines):
        raise source.error("names an engine outside its folder", "Restore it from a copy.")
    return manifest


def read_engine_record(source: Source) -> Trace:
    record = _decode(source, runfolder.EngineRecord)
    if any(not 0 < time < 1e12 for time in record.compute_ms):
        raise source.error("holds an impossible time", "Restore it from a copy.")
    migrations.mark_failed(record)
    samples = Samples(record.compute_ms, record.enqueue_ms, record.to_device_ms, record.to_host_ms, record.clocks)
    return Trace(
        name=record.name,
        sources=[SourceName(source.path.name, runfolder.ENGINE_FORMAT)],
        setup=record.setup,
        samples=samples if record.compute_ms else None,
        deviations=record.deviations,
        baselines=record.baselines,
        variant=record.variant or migrations.variant_of(record.setup, record.batch),
        warnings=record.warnings,
    )


def _holds_together(run: Analysis) -> bool:
    """Whether its indices point at rows, and its parts add up to its totals."""
    layers = [cost.layer_index for cost in run.costs] + [reformat.layer_index for reformat in run.reformats]
    layers += [index for layer in run.layers for index in layer.producers]
    costs = [part.cost_index for part in run.timeline]
    times = [cost.time_ms for cost in run.costs] + [layer.time_ms or 0 for layer in run.layers]
    times += [
        time
        for timing in (run.timing, run.activity.span if run.activity else None)
        if timing
        for time in (timing.mean_ms, timing.median_ms, timing.noise_ms or 0)
    ]
    return (
        bool(run.headline)
        and all(
            index is None or 0 <= index < len(table)
            for indices, table in ((layers, run.layers), (costs, run.costs))
            for index in indices
        )
        and all(0 <= time < 1e15 for time in times)
        and sum(kernel.time_ns for kernel in run.kernels) == (run.totals.kernel_time_ns or 0)
        and math.isclose(sum(row.time_ms for row in run.classes), sum(cost.time_ms for cost in run.costs))
        and math.isclose(sum(row.share for row in run.classes), bool(run.classes))
    )


def read_structure(source: Source) -> Structure:
    return _decode(source, Structure)


def read_analysis(source: Source) -> Analysis:
    analysis = _decode(source, Analysis)
    if not all(map(_holds_together, (analysis, *analysis.engines))):
        raise source.error("is not a whole `analyze` document", "Save it again, and do not edit it.")
    migrations.upgrade(analysis)
    return analysis
