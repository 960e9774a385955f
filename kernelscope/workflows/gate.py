"""`kernelscope check`: a comparison held against limits. What cannot be shown to pass, fails."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args, get_type_hints

from msgspec import Struct

from kernelscope.findings import needs
from kernelscope.findings.comparing import noise_floor
from kernelscope.model.results import SCHEMA_VERSION, Analysis, Comparison, Cost, Mismatch
from kernelscope.model.vocabulary import CLASSES, NO_MULTIPLY, PRECISIONS, UNKNOWN, UNTYPED_CLASSES, display
from kernelscope.support.text import ms

MOST_BLAMED = 5
CUT = "cut"
ALLOWANCES = (*get_args(get_type_hints(Mismatch)["kind"]), CUT)
MEASURE_BETTER = "Time for longer (trtexec --duration=30) on an idle GPU with a fixed clock."


@dataclass(frozen=True)
class Limits:
    """Shares and slowdowns are fractions. A share is that of a class or a role. Every limit must hold."""

    max_slowdown: Sequence[float] = ()
    min_share: Sequence[tuple[str, float]] = ()
    max_share: Sequence[tuple[str, float]] = ()
    fail_on: Collection[str] = ()
    allow: Collection[str] = ()


class Check(Struct):
    name: str
    passed: bool
    text: str
    layers: list[str] = []


class Gate(Struct, kw_only=True):
    passed: bool
    checks: list[Check]
    schema_version: int = SCHEMA_VERSION


def judge(pair: Comparison, limits: Limits) -> Gate:
    checks = [
        Check("comparable", False, f"{mismatch.text} If that is intended, add --allow {mismatch.kind}.")
        for mismatch in pair.mismatches
        if mismatch.kind not in limits.allow
    ]
    checks += [check for run in (pair.baseline, pair.candidate) for check in _unfinished(run, limits)]
    checks += [_slowdown(pair, limit) for limit in limits.max_slowdown]
    checks += [_min_share(pair.candidate, name, limit) for name, limit in limits.min_share]
    checks += [_max_share(pair.candidate, name, limit) for name, limit in limits.max_share]
    checks += [_finding(pair, finding_id) for finding_id in limits.fail_on]
    for check in checks:
        check.layers = [] if check.passed else check.layers[:MOST_BLAMED]
    return Gate(passed=all(check.passed for check in checks), checks=checks)


def _unfinished(run: Analysis, limits: Limits) -> Iterator[Check]:
    if run.setup.failed:
        error = run.setup.failure and run.setup.failure.error
        text = f"trtexec failed in {run.name}, so its figures and files cannot be trusted."
        yield Check("finished", False, f"{text} Its first error: {error}" if error else text)
    elif run.verdict.status == "fell-back":
        yield Check("finished", False, f"{run.name} may not be the engine that was meant. {run.verdict.text}")
    elif run.setup.cut_short and CUT not in limits.allow:
        text = f"{run.name} was cut short, or its run was stopped before it finished."
        yield Check("finished", False, f"{text} Run it again. If it is an excerpt, add --allow {CUT}.")


def _slowdown(pair: Comparison, limit: float) -> Check:
    before, after = pair.baseline_median_ms, pair.candidate_median_ms
    cut = pair.time_basis == "layer-profile" and any(
        run.totals.missing_share for run in (pair.baseline, pair.candidate)
    )
    if before is None or after is None or cut:
        return Check("max-slowdown", False, "Cannot tell: the inputs give no common time per inference.")
    slowdown, noise = after / before - 1, (pair.noise_ms or 0) / before
    text = f"{ms(before)} → {ms(after)} ms is {slowdown:+.1%} ± {noise:.1%}; the limit is {limit:+.1%}."
    timing = pair.candidate.timing if pair.time_basis == "unprofiled" else None
    passed = slowdown <= limit + 1e-9
    if noise > max(limit, noise_floor(pair.time_basis)) + 1e-9 and slowdown + noise > limit:
        passed = False
        text += "" if slowdown - noise > limit else f" Cannot tell: the noise is wider than the limit. {MEASURE_BETTER}"
    elif not passed and slowdown - noise <= limit and timing and (timing.min_ms or after) <= before * (1 + limit):
        passed, text = True, f"{text} The excess is within noise."
    lost = sorted(pair.blocks, key=lambda block: block.baseline_ms - block.candidate_ms)
    blamed = [name for block in lost if block.candidate_ms > block.baseline_ms for name in block.candidate_layers]
    return Check("max-slowdown", passed, text, blamed)


def _has(cost: Cost, name: str) -> bool:
    return cost.class_ == name if name in CLASSES else cost.role == name


def _share(run: Analysis, test: Callable[[Cost], bool]) -> float:
    return sum(cost.time_ms for cost in run.costs if test(cost)) / (sum(cost.time_ms for cost in run.costs) or 1)


def _doubt(run: Analysis, name: str) -> float:
    """The share that may be this class or role too. A norm of unknown precision may be FP32, but is no reformat."""
    if name in PRECISIONS:
        return _share(run, lambda cost: name != UNKNOWN and cost.class_ in UNTYPED_CLASSES)
    return _share(run, lambda cost: cost.role == UNKNOWN and (name != NO_MULTIPLY or cost.class_ == UNKNOWN))


def _costliest(run: Analysis, name: str, *, inside: bool) -> list[str]:
    costs = sorted((cost for cost in run.costs if _has(cost, name) == inside), key=lambda cost: -cost.time_ms)
    return list(
        dict.fromkeys(c.kernel or "" if c.layer_index is None else run.layers[c.layer_index].name for c in costs)
    )


def _min_share(run: Analysis, name: str, limit: float) -> Check:
    share, unknown = _share(run, lambda cost: _has(cost, name)), _doubt(run, name)
    text = f"{display(name)} is {share:.1%} of the time; the least allowed is {limit:.1%}."
    text += f" Another {unknown:.1%} is unknown." if unknown else ""
    return Check(
        f"min-share {name}", bool(run.classes) and share >= limit - 1e-9, text, _costliest(run, name, inside=False)
    )


def _max_share(run: Analysis, name: str, limit: float) -> Check:
    share, doubt = _share(run, lambda cost: _has(cost, name)), _doubt(run, name)
    text = f"{display(name)} is {share:.1%} of the time; the most allowed is {limit:.1%}."
    text += f" Another {doubt:.1%} is unknown, and may be that too." if doubt else ""
    passed = bool(run.classes) and share + doubt <= limit + 1e-9
    return Check(
        f"max-share {name}",
        passed,
        text if run.classes else "Cannot tell: no time by class.",
        _costliest(run, name, inside=True),
    )


def _finding(pair: Comparison, finding_id: str) -> Check:
    """A fault that the baseline shares is still a fault, so the candidate's own findings count too."""
    name, need = f"fail-on {finding_id}", needs.NEEDS[finding_id]
    if found := next((one for one in (*pair.findings, *pair.candidate.findings) if one.id == finding_id), None):
        return Check(name, False, f"{found.title}. {found.fix}", found.layers)
    if not need.is_met(pair.candidate):
        return Check(name, False, f"Cannot tell: this finding needs {need.what}.")
    return Check(name, True, "Not found.")
