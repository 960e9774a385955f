"""`--by`: every row of one table, uncut, with the evidence for each label."""

from collections.abc import Callable, Sequence

from kernelscope.model.results import Analysis
from kernelscope.model.vocabulary import display
from kernelscope.report import phrases, tables, terminal
from kernelscope.report.screen import DIM, Cell, Screen, coloured
from kernelscope.support.text import ms, percent


def _with_notes(
    screen: Screen, titles: Sequence[str], rows: Sequence[Sequence[str | Cell]], align: str, notes: Sequence[str]
) -> None:
    table = screen.fresh()
    table.table(titles, rows, align, cut=False)
    screen.lines.append(table.lines[0])
    for line, note in zip(table.lines[1:], notes, strict=True):
        screen.lines.append(line)
        screen.paragraph(note, DIM, "    ")


def _layers(screen: Screen, analysis: Analysis) -> None:
    layers = phrases.costliest_layers(analysis)
    notes = [phrases.layer_shares(row) or f"{row.role}, {row.unit}: {phrases.evidence(row)}" for row in layers]
    _with_notes(
        screen, ["ms", "math", "in → out", "layer"], [terminal.layer_row(layer) for layer in layers], "><<", notes
    )


def _kernels(screen: Screen, analysis: Analysis) -> None:
    kernels = analysis.kernels
    rows: list[list[str | Cell]] = [
        [ms(row.time_ns / 1e6), f"{row.count:,}", coloured(display(row.class_), row.class_), row.name]
        for row in kernels
    ]
    notes = [f"{row.role}, {row.unit}: {phrases.evidence(row)}" for row in kernels]
    _with_notes(screen, ["total ms", "calls", "class", "kernel"], rows, ">><", notes)


def _roles(screen: Screen, analysis: Analysis) -> None:
    roles = tables.roles(analysis)
    rows = [[ms(row["time_ms"]), percent(row["share"]), row["role"], row["classes"]] for row in roles]
    _with_notes(
        screen,
        [phrases.time_title(analysis), "share", "role", "classes"],
        rows,
        ">><",
        [row["evidence"] for row in roles],
    )


def _ranges(screen: Screen, analysis: Analysis) -> None:
    rows: list[list[str | Cell]] = [
        [ms(row.time_ns / 1e6), f"{row.count:,}", coloured(display(row.class_), row.class_), row.name]
        for row in analysis.ranges
    ]
    screen.table(["total ms", "kernels", "mostly", "innermost NVTX range"], rows, ">><", cut=False)


def _reformats(screen: Screen, analysis: Analysis) -> None:
    reformats = sorted(analysis.reformats, key=lambda row: -(row.time_ms or 0))
    rows = [["" if row.time_ms is None else ms(row.time_ms), row.change, row.name] for row in reformats]
    notes = [f"from {row.producer or 'an input'} to {row.consumer or 'an output'}: {row.why}" for row in reformats]
    _with_notes(screen, ["ms", "changes", "reformat"], rows, "><", notes)


def _findings(screen: Screen, analysis: Analysis) -> None:
    terminal.every_finding(screen, analysis.findings)


def _opportunities(screen: Screen, analysis: Analysis) -> None:
    terminal.opportunities(screen, analysis, None)


_LISTINGS: dict[str, tuple[str, Callable[[Screen, Analysis], None]]] = {
    "layer": ("layers", _layers),
    "kernel": ("kernels", _kernels),
    "role": ("costs", _roles),
    "range": ("ranges", _ranges),
    "reformat": ("reformats", _reformats),
    "finding": ("findings", _findings),
    "edit": ("findings", lambda screen, run: terminal.edits(screen, tables.edits_of(run.findings))),
    "opportunity": ("opportunities", _opportunities),
    "class": ("classes", terminal.classes),
}


def listing(screen: Screen, analysis: Analysis, by: str) -> None:
    attribute, write = _LISTINGS[by]
    for engine in tables.holders(analysis, attribute):
        screen.blank()
        screen.line(f"── {engine.name}: {engine.headline}" if analysis.engines else engine.headline, DIM)
        if getattr(engine, attribute):
            write(screen, engine)
        else:
            screen.paragraph(f"No {by} rows in this input. {engine.next_step or ''}")
