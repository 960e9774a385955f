"""Lines for a terminal. Text from a trace passes through `printable` here, and never through any markup."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kernelscope.model import commands
from kernelscope.report import glossary, palette
from kernelscope.support.text import printable, shorten, shorten_apart

if TYPE_CHECKING:
    from rich.style import Style

BOLD, DIM = "bold", "dim"
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
GAP = 2
NARROWEST_LAST = 16
"""Columns are dropped from the right until the last, which holds the names, has this much room."""


class Cell(NamedTuple):
    text: str
    style: str = ""


def coloured(text: str, class_name: str) -> Cell:
    return Cell(text, f"color({palette.COLOURS[palette.known(class_name)][1]})")


def bar(share: float, width: int) -> str:
    return "█" * round(share * width) or ("▏" if share > 0 else "")


@dataclass
class Screen:
    width: int = 80
    colour: bool = False
    lines: list[str] = field(default_factory=list)
    paths: Sequence[Path] = ()

    def fresh(self) -> "Screen":
        return Screen(self.width, self.colour, paths=self.paths)

    def _styled(self, text: str, style: "str | Style | None") -> str:
        if not (self.colour and style and text.strip()):
            return text
        from rich.style import Style

        return Style.parse(str(style)).render(text)

    def blank(self) -> None:
        if self.lines and self.lines[-1]:
            self.lines.append("")

    def line(self, text: str, style: str = "") -> None:
        """One line, cut to fit."""
        self.lines.append(self._styled(shorten(printable(text), self.width), style))

    def paragraph(self, text: str, style: str = "", indent: str = "") -> None:
        wrapped = textwrap.wrap(
            printable(text), self.width, initial_indent=indent, subsequent_indent=" " * len(indent),
            break_on_hyphens=False,
        )  # fmt: skip
        self.lines += [self._styled(line, style) for line in wrapped]

    def command(self, text: str | None, lead: str = "Next: ") -> None:
        """Broken only between words, as a shell allows, so that it can be copied."""
        first, *words = _SHELL_WORD.findall(printable(commands.with_paths(text or "", self.paths))) or [""]
        lines = [lead + first]
        for position, word in enumerate(words, 1):
            if len(f"{lines[-1]} {word}") > self.width - (0 if position == len(words) else len(" \\")):
                lines[-1:] = [f"{lines[-1]} \\", f"      {word}"]
            else:
                lines[-1] += f" {word}"
        if first:
            self.lines += [self._styled(line, BOLD) for line in lines]

    def gloss(self) -> None:
        """Puts TensorRT's words that stand on the screen in plain ones."""
        self.paragraph(glossary.sentences("\n".join(self.lines)), DIM)

    def table(
        self, titles: Sequence[str], rows: Sequence[Sequence[str | Cell]], align: str, *, cut: bool = True
    ) -> None:
        """`align` has < or > for each column. The last column takes the room that is left."""
        from rich.cells import cell_len
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        given = [[Cell(title, DIM) for title in titles], *rows]
        cells = [[cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in given]
        cells = [[Cell(printable(cell.text), cell.style) for cell in row] for row in cells]
        widths = [max(cell_len(row[column].text) for row in cells) for column in range(len(titles) - 1)]
        while len(widths) > 1 and sum(widths) + GAP * len(widths) + NARROWEST_LAST > self.width:
            widths.pop()
        left = sum(widths) + GAP * len(widths)
        last = [row[-1].text for row in cells]
        if cut:
            shortened = shorten_apart(last, self.width - left)
            last = [shortened[text] for text in last]
        room = max(1, *map(cell_len, last))
        columns = [
            Column(justify="right" if side == ">" else "left", width=width, no_wrap=True)
            for side, width in zip(align, widths, strict=False)
        ]
        table = Table.grid(*columns, Column(width=room, no_wrap=True), padding=(0, GAP))
        for row, text in zip(cells, last, strict=True):
            table.add_row(*(Text(*cell) for cell in row[: len(widths)]), Text(text, row[-1].style))
        for line in Console(width=left + room + GAP).render_lines(table, pad=False):
            self.lines.append("".join(self._styled(part.text, part.style) for part in line).rstrip())

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"
