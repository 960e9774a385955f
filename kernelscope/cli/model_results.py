"""Delivering the result of `lint`, `fix` or `evaluate`, as the options ask."""

from collections.abc import Sequence
from pathlib import Path

from kernelscope.cli import console
from kernelscope.cli.options import ByEdit, ModelFormat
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


def deliver(result: model_outputs.OfAModel, structure: Structure, asked: Request) -> None:
    console.warn(() if isinstance(result, Lint) else result.warnings)
    if asked.output:
        model_outputs.write(result, structure, asked)
        console.tell(f"{result.verdict}\nWrote {asked.output}")
    else:
        console.show(model_outputs.as_text(result, structure, asked), for_people=asked.named_format() == "text")
