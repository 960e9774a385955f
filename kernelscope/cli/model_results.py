"""Delivering the result of `lint` or `fix`, as the options ask."""

from collections.abc import Sequence
from pathlib import Path

from kernelscope.cli import console
from kernelscope.cli.options import ByEdit, ModelFormat
from kernelscope.model.fix import Fix
from kernelscope.model.lint import Lint
from kernelscope.model.structure import Structure
from kernelscope.report import model_outputs
from kernelscope.report.formats import Request


def request(
    format: ModelFormat | None, output: Path | None, by: ByEdit | None, inputs: Sequence[Path | None]
) -> Request:
    asked = Request(
        format.value if format else None,
        output,
        by.value if by else None,
        None,
        console.width(),
        console.wants_colour(),
        paths=tuple(filter(None, inputs)),
    )
    model_outputs.check(asked, inputs)
    return asked


def deliver(result: Lint | Fix, structure: Structure, asked: Request) -> None:
    console.warn(result.warnings if isinstance(result, Fix) else ())
    if asked.output:
        model_outputs.write(result, structure, asked)
        console.tell(f"{result.verdict}\nWrote {asked.output}")
    else:
        console.show(model_outputs.as_text(result, structure, asked), for_people=asked.named_format() == "text")
