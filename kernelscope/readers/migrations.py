"""Filling in the fields that earlier releases did not store, from those that they did."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from msgspec.structs import replace

from kernelscope.model.results import Analysis, Detail, Finding, Setup
from kernelscope.model.runfolder import EngineRecord
from kernelscope.model.variant import Variant

_DETAIL = "- "


class _Engine(Protocol):
    name: str
    variant: Variant | None


def variant_of(setup: Setup, batch: int | None) -> Variant:
    """The last of an engine's precisions is the one that was asked for."""
    return Variant(
        precision=setup.precisions[-1] if setup.precisions else None, batch=batch, cuda_graph=bool(setup.cuda_graph)
    )


def mark_failed(record: EngineRecord) -> None:
    """`capture` told of a program that failed only in a warning."""
    if any(warning.startswith("The program failed with status") for warning in record.warnings):
        record.setup.cut_short = True


def mark_forced(engines: Sequence[_Engine], pairs: Iterable[tuple[str, str]]) -> None:
    """An engine that seems to be its own baseline was built with a precision forced."""
    by_name = {engine.name: engine for engine in engines}
    linked = [(by_name[base], by_name[other]) for base, other in pairs if base in by_name and other in by_name]
    forced = {
        other.name
        for base, other in linked
        if base.variant == other.variant and not (other.variant and other.variant.edits)
    }
    forced |= {other.name for base, other in linked if base.name in forced}  # the same, as a CUDA graph
    for engine in (by_name[name] for name in forced):
        engine.variant = replace(engine.variant or Variant(), strict=True)


def _upgrade_finding(finding: Finding) -> None:
    if finding.evidence and not finding.summary:
        lines = finding.evidence.split("\n")
        finding.summary, finding.advice = " ".join(line for line in lines if not line.startswith(_DETAIL)), finding.fix
        rows = (line.removeprefix(_DETAIL).rpartition(": ") for line in lines if line.startswith(_DETAIL))
        finding.details = [Detail(name=name, text=text) for name, _, text in rows]


def upgrade(analysis: Analysis) -> None:
    for findings in [run.findings for run in (analysis, *analysis.engines)] + [
        p.findings for p in analysis.comparisons
    ]:
        for finding in findings:
            _upgrade_finding(finding)
    if analysis.comparisons and not any(engine.variant for engine in analysis.engines):
        batches = {
            name: pair.batch for pair in analysis.comparisons for name in (pair.baseline_name, pair.candidate_name)
        }
        for engine in analysis.engines:
            engine.variant = variant_of(engine.setup, batches.get(engine.name))
        mark_forced(analysis.engines, ((pair.baseline_name, pair.candidate_name) for pair in analysis.comparisons))
