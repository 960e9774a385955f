"""Choosing a format, and writing a result in it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelscope.model import runfolder
from kernelscope.model.results import Analysis, Comparison
from kernelscope.report import (
    documents,
    listings,
    markdown,
    netron,
    perfetto,
    phrases,
    tables,
    terminal,
    terminal_pairs,
)
from kernelscope.report.formats import Request
from kernelscope.report.screen import Screen
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.files import atomic_path, is_same_file, write_atomically


def _table(result: Analysis | Comparison, by: str | None) -> tables.Table:
    if isinstance(result, Comparison):
        return tables.table(result, by or ("block" if result.blocks else "class"))
    return tables.table(result, by or ("layer" if any(run.layers for run in (result, *result.engines)) else "kernel"))


def _for_terminal(result: Analysis | Comparison, request: Request) -> str:
    screen = Screen(request.width, request.colour, paths=request.paths)
    invocation = request.invocation or phrases.invocation(result)
    if isinstance(result, Comparison):
        if request.by == "finding":
            screen.paragraph(result.verdict.text)
            screen.blank()
            terminal.every_finding(screen, result.findings)
        elif request.by == "edit":
            terminal.edits(screen, tables.edits_of(result.findings))
        elif request.by == "block" and result.blocks:
            terminal_pairs.blocks(screen, result, every=True)
        elif request.by in ("class", "role"):
            terminal_pairs.by_class_and_role(screen, result)
        else:
            terminal_pairs.comparison(screen, result, result.candidate)
        terminal.ending(screen, None if request.by else result.next_command, invocation)
    elif request.by:
        listings.listing(screen, result, request.by)
        screen.gloss()
    elif result.engines:
        terminal_pairs.several(screen, result, invocation)
    else:
        terminal.report(screen, result, invocation=invocation)
    return screen.text().rstrip("\n") + "\n"


def as_text(result: Analysis | Comparison, request: Request) -> str:
    match request.chosen_format():
        case "json":
            return documents.as_json(result)
        case "html":
            from kernelscope.report import html

            return html.render(result)
        case "markdown":
            return markdown.render(result)
        case "csv":
            return tables.as_csv(_table(result, request.by))
        case "perfetto":
            return perfetto.render(tables.runs_of(result))
    return _for_terminal(result, request)


def _refuse_to_replace_input(target: Path, result: Analysis | Comparison, inputs: Sequence[Path]) -> None:
    runs = (result.baseline, result.candidate) if isinstance(result, Comparison) else (result,)
    names = {source.name for run in runs for source in run.sources} | {runfolder.MANIFEST, runfolder.GRAPH}
    for given in inputs if target.exists() else ():
        path = given if given.exists() else Path(str(given).rpartition("#")[0] or given)
        inside = (file for file in path.rglob("*") if file.name in names or file.suffix == ".parquet")
        if any(is_same_file(file, target) for file in (inside if path.is_dir() else [path])):
            raise KernelscopeError(f"{target} is one of the inputs, which are never changed.\nChoose another name.")


def write(result: Analysis | Comparison, request: Request, inputs: Sequence[Path]) -> None:
    assert request.output is not None
    chosen = request.chosen_format()
    _refuse_to_replace_input(request.output, result, [*inputs, *([request.model] if request.model else [])])
    if chosen == "parquet":
        with atomic_path(request.output) as partial:
            tables.write_parquet(_table(result, request.by), partial)
    elif chosen == "onnx" and request.model:
        runs = tables.runs_of(result)
        netron.annotate(next((run for run in runs if run.layers), runs[0]), request.model, request.output)
    else:
        write_atomically(request.output, as_text(result, replace(request, colour=False, invocation=None, paths=())))
