"""Delivering an analysis or a comparison, as the options ask."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelscope.cli import console
from kernelscope.cli.options import Format, PlainFormat
from kernelscope.model import runfolder
from kernelscope.model.results import Analysis, Comparison
from kernelscope.report import outputs
from kernelscope.report.formats import Request
from kernelscope.support import progress
from kernelscope.support.files import shown_name
from kernelscope.support.text import without_home_folders
from kernelscope.workflows import analyzing

ROOM = 8
"""The columns that the indent and the backslash of a continued command take."""


def request(
    format: Format | PlainFormat | None, output: Path | None = None, by: str | None = None, model: Path | None = None
) -> Request:
    asked = Request(format.value if format else None, output, by, model, console.width(), console.wants_colour())
    asked.chosen_format()  # a bad request should fail before the work, not after
    return asked


def _invocation(arguments: Sequence[str], width: int) -> str | None:
    """The command as it can be typed again. None where it would name a user, or not fit the screen."""
    words = [shlex.quote(word) for word in ("kernelscope", *arguments)]
    command = re.sub(r" --format[ =]text\b", "", " ".join(words))
    return command if without_home_folders(command) == command and max(map(len, words)) <= width - ROOM else None


def deliver(
    result: Analysis | Comparison, asked: Request, inputs: Sequence[Path], arguments: Sequence[str] = ()
) -> None:
    """`arguments` would print this report again. By default they are this process's own."""
    invocation = _invocation(arguments or sys.argv[1:], asked.width)
    asked = replace(asked, invocation=invocation, paths=(asked.model,) if asked.model else ())
    for_people = asked.chosen_format() == "text"
    warnings = list(result.warnings)
    if isinstance(result, Analysis):
        warnings += [f"{engine.name}: {warning}" for engine in result.engines for warning in engine.warnings]
    elif for_people and not asked.by and not asked.output:
        warnings = warnings[len(result.mismatches) :]  # the report opens with those
    console.warn(warnings)
    if asked.output:
        outputs.write(result, asked, inputs)
        console.tell(f"Wrote {asked.output}")
    else:
        console.show(outputs.as_text(result, asked), for_people=for_people)


def compared(
    baseline: Path, candidate: Path, options: analyzing.Options, latencies: Sequence[float | None] = (None, None)
) -> Comparison:
    with progress.showing("Comparing"):
        runs = [
            analyzing.analyze([path], replace(options, latency_ms=latency))
            for path, latency in zip((baseline, candidate), latencies, strict=True)
        ]
        if runs[0].name == runs[1].name:
            for run, path, side in zip(runs, (baseline, candidate), ("baseline", "candidate"), strict=True):
                folders_differ = baseline.parent.name != candidate.parent.name
                run.name = (
                    f"{shown_name(path.parent)}/{run.name}"
                    if folders_differ and path.parent.name
                    else f"{side} {run.name}"
                )
        return analyzing.compare(runs[0], runs[1], options.for_fix)


def report_run(folder: Path, format: PlainFormat, options: analyzing.Options) -> None:
    """What `profile` and `capture` end with."""
    with progress.showing("Analyzing"):
        analysis = analyzing.analyze([folder], options)
        outputs.write(analysis, Request(output=folder / runfolder.REPORT), [])
    console.tell(f"The run is in {folder}, with its report in {runfolder.REPORT}.\n")
    deliver(analysis, request(format), [folder], ["analyze", str(folder)])
