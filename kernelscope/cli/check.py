import re
from collections.abc import Sequence
from typing import Annotated, get_args

import typer

from kernelscope.cli import console, options
from kernelscope.model.vocabulary import CLASSES, Role
from kernelscope.support.errors import KernelscopeError

DEFAULT_SLOWDOWN = "5%"
_SHARED_OUT = tuple(dict.fromkeys((*CLASSES, *get_args(Role))))


def _fraction(text: str, option: str) -> float:
    # A bare 0.8 could mean 80% or 0.8%.
    if not re.fullmatch(r"[-+]?\d{1,6}(?:\.\d+)? ?%|0", text.strip()):
        raise KernelscopeError(f"{option} {text!r} is not a percentage.\nWrite it with its sign, as in 5%.")
    return float(text.strip().rstrip("%")) / 100


def _choice(text: str, option: str, choices: Sequence[str]) -> str:
    if text.lower() not in choices:
        raise KernelscopeError(f"{option} does not know {text!r}.\nChoose from {', '.join(choices)}.")
    return text.lower()


def _shares(given: Sequence[str] | None, option: str) -> list[tuple[str, float]]:
    pairs = [entry.partition("=") for entry in given or ()]
    shares = [(_choice(name, option, _SHARED_OUT), _fraction(limit, option)) for name, _, limit in pairs]
    if not all(0 <= share <= 1 for _, share in shares):
        raise KernelscopeError(f"{option} takes a share of the time.\nGive one from 0% to 100%.")
    return shares


def check(
    baseline: options.Baseline,
    candidate: options.Candidate,
    max_slowdown: Annotated[
        list[str] | None,
        typer.Option(metavar="5%", help="Fail if slower by more than this, beyond noise. With no limit given: 5%."),
    ] = None,
    min_share: Annotated[
        list[str] | None,
        typer.Option(metavar="int8=80%", help="Fail if a class or role has less of the time. Repeatable."),
    ] = None,
    max_share: Annotated[
        list[str] | None, typer.Option(metavar="reformat=5%", help="Fail if a class or role has more. Repeatable.")
    ] = None,
    fail_on: Annotated[
        list[str] | None, typer.Option(metavar="FINDING", help="Fail on this finding. Repeatable.")
    ] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="DIFFERENCE", help="Accept runs that differ in this, such as version.")
    ] = None,
    format: options.TextOrJson = options.PlainFormat.text,
    rules: options.Rules = None,
    gpu: options.Gpu = None,
    nsys: options.Nsys = None,
) -> None:
    """Gate a candidate against a baseline; exit 1 if it fails.

    \b
    Example:
      kernelscope check baseline.json run/int8 --min-share int8=80%
    """
    from kernelscope.cli import results
    from kernelscope.findings.catalogue import IDS
    from kernelscope.report.screen import BOLD, DIM, Screen
    from kernelscope.workflows import analyzing, gate

    slowdowns = max_slowdown or ([] if min_share or max_share or fail_on else [DEFAULT_SLOWDOWN])
    limits = gate.Limits(
        [_fraction(slowdown, "--max-slowdown") for slowdown in slowdowns],
        _shares(min_share, "--min-share"),
        _shares(max_share, "--max-share"),
        [_choice(name, "--fail-on", IDS) for name in fail_on or ()],
        [_choice(name, "--allow", gate.ALLOWANCES) for name in allow or ()],
    )
    pair = results.compared(baseline, candidate, analyzing.Options(rules or (), nsys=nsys, gpu=gpu))
    judged = gate.judge(pair, limits)
    console.warn(pair.warnings[len(pair.mismatches) :])
    if format == options.PlainFormat.json:
        console.show_json(judged)
    else:
        screen = Screen(console.width(), console.wants_colour())
        for result in judged.checks:
            screen.paragraph(
                f"{result.name}: {result.text}", "" if result.passed else BOLD, "pass  " if result.passed else "FAIL  "
            )
            for layer in result.layers:
                screen.line(f"      - {layer}", DIM)
        console.show(screen.text())
    raise typer.Exit(0 if judged.passed else 1)
