from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernelscope.cli import console, groups, options
from kernelscope.model.options import MachineOptions, parse
from kernelscope.model.requests import Request
from kernelscope.support.errors import MissingRequirement

if TYPE_CHECKING:
    from kernelscope.workflows.self_test.running import SelfTest

SELF_TEST_FILE = Path("kernelscope-self-test.json")


def _show_self_test(result: "SelfTest", file: Path) -> None:
    from kernelscope.report.screen import BOLD, Screen

    screen, failed = Screen(console.width(), console.wants_colour()), sum(not claim.held for claim in result.claims)
    outcome = f"{failed} of {len(result.claims)} checks failed" if failed else f"All {len(result.claims)} checks held"
    screen.paragraph(f"{outcome} on TensorRT {result.tensorrt} and {result.gpu}, in {result.seconds:.0f} s.", BOLD)
    screen.blank()
    for claim in result.claims:
        text = f"{claim.model}: {claim.name}. {claim.detail}"
        screen.paragraph(text, "" if claim.held else BOLD, f"{'ok' if claim.held else 'FAILED':<9}")
    screen.blank()
    screen.paragraph(f"{file} has the details for a bug report. It describes only the built-in models.")
    console.show(screen.text())


@groups.taking(MachineOptions)
def doctor(
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Also take two small built-in models through profile, lint and fix.")
    ] = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where the self-test leaves its file.")
    ] = SELF_TEST_FILE,
    format: options.TextOrJson = options.PlainFormat.text,
    **given: Any,
) -> None:
    """Check what `profile` needs, and say how to mend what is missing.

    \b
    Examples:
      kernelscope doctor --python /usr/bin/python3
      kernelscope doctor --self-test
    """
    from importlib.util import find_spec

    from kernelscope.capture import machine
    from kernelscope.graph import loading
    from kernelscope.report.screen import BOLD, Screen

    asked = parse(Request, given, model=Path())
    checks, found = machine.examine(asked, thoroughly=not self_test)
    absent = [name for name in loading.PACKAGES if not find_spec(name)]
    checks.append(
        machine.Check("onnx", False, f"No module named {absent[0]!r}", loading.INSTALL_HINT)
        if absent
        else machine.Check("onnx", True, "installed")
    )
    if self_test and found and not absent:
        from kernelscope.report import documents
        from kernelscope.support.files import write_atomically
        from kernelscope.workflows.self_test import running

        result = running.self_test(asked, found)
        write_atomically(output, documents.as_json(result))
        if format == options.PlainFormat.json:
            console.show_json(result)
        else:
            _show_self_test(result, output)
        raise typer.Exit(int(not result.passed))
    if format == options.PlainFormat.json:
        console.show_json(checks)
    else:
        screen = Screen(console.width(), console.wants_colour())
        for check in checks:
            screen.paragraph(
                check.detail, "" if check.ok else BOLD, f"{'ok' if check.ok else 'MISSING':<9}{check.name:<10}"
            )
            screen.paragraph(check.fix, indent=" " * 19)
        if any(check.name in ("python", "tensorrt", "pycuda") and not check.ok for check in checks):
            screen.blank()
            screen.paragraph(machine.TRTEXEC_ADVICE)
            screen.lines.append(f"  {machine.TRTEXEC_COMMAND}")
        console.show(screen.text())
    if not all(check.ok for check in checks):
        raise typer.Exit(MissingRequirement.exit_status)
