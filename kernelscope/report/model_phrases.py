"""Wording that the reports of `lint` and `fix` share."""

from typing import NamedTuple

from kernelscope.graph import wording
from kernelscope.model.edits import Edit
from kernelscope.model.fix import Fix
from kernelscope.model.lint import Fault, Lint
from kernelscope.support.text import count, ms

GRAPH_NOTE = "Nodes in running order, without those that only make weights. A coloured dot is a Q or DQ node."
RESULT_TITLES = ("ms", "error", "model")
TRIAL_TITLES = ("ms", "error", "kept", "trial", "what it tried")


def _figures(latency_ms: float | None, error: float | None) -> list[str]:
    return ["" if latency_ms is None else ms(latency_ms), "" if error is None else f"{error:.1%}"]


def edits_of(result: Lint | Fix) -> list[Edit]:
    return result.edits if isinstance(result, Fix) else [edit for fault in result.findings for edit in fault.edits]


def brief_fix(fault: Fault) -> str:
    """With only the first few places of each kind of edit."""
    return f"{wording.advice(fault.edits, wording.NAMES_IN_A_SENTENCE)} {fault.advice}".strip()


def context(result: Lint | Fix) -> str:
    parts = [result.model, result.tensorrt]
    if isinstance(result, Fix) and result.measured:
        parts += [result.gpu or "", f"{count(result.builds, 'build')} in {result.minutes:.1f} minutes"]
    return " · ".join(parts)


def float_writers(result: Lint) -> str | None:
    names = result.float_writers
    return f"Expected to read INT8 and write floats: {wording.some(names)}." if names else None


class Version(NamedTuple):
    name: str
    latency_ms: float | None
    error: float | None

    @property
    def cells(self) -> list[str]:
        return [*_figures(self.latency_ms, self.error), self.name]


def versions(result: Fix) -> list[Version]:
    """Before, after and FP16. Without a measurement, only the errors."""
    every = [
        Version(f"before: {result.model}", result.original_ms, result.original_error),
        Version(f"after: {result.output or 'not written'}", result.fixed_ms, result.fixed_error),
        Version("FP16, without Q/DQ", result.fp16_ms, None),
    ]
    return [version for version in every if (version.latency_ms, version.error) != (None, None)]


def result_rows(result: Fix) -> list[list[str]]:
    return [version.cells for version in versions(result)]


def errors_note(result: Fix) -> str:
    data = "your data" if result.real_data else "noise"
    return f"The error is how far the outputs are from those of the model without Q/DQ (relative L2, on {data})."


def trial_rows(result: Fix) -> list[list[str]]:
    return [
        [
            *_figures(trial.latency_ms, trial.error),
            "yes" * trial.kept,
            trial.name,
            trial.what + " (did not build)" * bool(trial.failure),
        ]
        for trial in result.trials
    ]


def shortfalls(result: Fix, limit: int = wording.NAMES_IN_A_SENTENCE) -> list[str]:
    """What was not done, and why."""
    sentences = []
    if result.left_out:
        places = wording.some(map(wording.place, result.left_out), limit)
        sentences.append(
            f"Left out, for want of a scale: {count(len(result.left_out), 'edit')} at {places}. Give data with --calib."
        )
    if result.dropped:
        places = wording.some(map(wording.place, result.dropped), limit)
        sentences.append(f"Dropped, to keep within the bound: {count(len(result.dropped), 'edit')} at {places}.")
    if result.remaining:
        sentences.append(f"`lint` still finds: {', '.join(fault.id for fault in result.remaining)}.")
    return sentences
