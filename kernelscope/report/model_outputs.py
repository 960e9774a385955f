"""Choosing a format for the result of `lint`, `fix` or `evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelscope.graph import loading
from kernelscope.model.evaluation import Accuracy
from kernelscope.model.fix import Fix
from kernelscope.model.lint import Lint
from kernelscope.model.structure import Structure
from kernelscope.report import documents, html, markdown, terminal_models
from kernelscope.report.formats import Request
from kernelscope.report.screen import Screen
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.files import refuse_inputs, write_atomically

OfAModel = Lint | Fix | Accuracy
_FORMATS = ("text", "json", "markdown", "html")


def check(request: Request, inputs: Sequence[Path | None]) -> None:
    """A bad request should fail before the work, not after."""
    refuse_inputs([request.output], loading.with_weights(inputs))
    if request.named_format() not in _FORMATS:
        raise KernelscopeError(f"{request.output} is to be a report.\nEnd its name in .html, .json, .md or .txt.")


def as_text(result: OfAModel, structure: Structure, request: Request) -> str:
    match request.named_format():
        case "json":
            return documents.as_json(result)
        case "markdown":
            return markdown.render_accuracy(result) if isinstance(result, Accuracy) else markdown.render_model(result)
        case "html":
            return (
                html.render_accuracy(result) if isinstance(result, Accuracy) else html.render_model(result, structure)
            )
    screen = Screen(request.width, request.colour, paths=request.paths)
    if isinstance(result, Accuracy):
        terminal_models.accuracy(screen, result)
    else:
        terminal_models.report(screen, result, request.by)
    return screen.text()


def write(result: OfAModel, structure: Structure, request: Request) -> None:
    assert request.output is not None
    write_atomically(request.output, as_text(result, structure, replace(request, colour=False, paths=())))
