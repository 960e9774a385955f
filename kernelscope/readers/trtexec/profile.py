"""The table of `trtexec --dumpProfile`, in both column orders, with or without its header."""

import re
from typing import NamedTuple

from kernelscope.model.trace import LayerTime, Trace
from kernelscope.readers.text import cut_tables, numbers, repeats
from kernelscope.readers.text.source import Source

_HEADER = re.compile(r"(Layer\s+)?Time ?\(ms\)\s+Avg\.(?: Time)? ?\(ms\)\s+(Median(?: Time)? ?\(ms\)\s+)?Time ?\(?%")
_ROW = r"(\d+[.,]\d\d\s+(?:\d+[.,]\d{2,4}\s+){1,2}\d+[.,]\d)"
_FIGURES_FIRST, _FIGURES_LAST = re.compile(rf"^{_ROW}\s+[^\d\s]"), re.compile(rf"(?<=\S\s)\s*{_ROW}$")


class _Row(NamedTuple):
    name: str
    figures: tuple[str, ...]

    @property
    def percent(self) -> float:
        return numbers.parse_alone(self.figures[-1]) or 0


class ProfileTable:
    def __init__(self, name_first: bool, figures: int, source: Source, *, is_guessed: bool = False) -> None:
        self._name_first, self._figures, self._source = name_first, figures, source
        self.is_guessed = is_guessed
        self._rows: list[_Row] = []
        self._places: list[repeats.Place] = []
        self._by_name: dict[str, set[_Row]] = {}
        self._total: _Row | None = None
        self._excerpt, self._percent_sum = 0, 0.0

    @classmethod
    def from_header(cls, line: str, source: Source) -> "ProfileTable | None":
        found = _HEADER.match(line)
        return cls(bool(found[1]), 4 if found[2] else 3, source) if found else None

    @classmethod
    def from_row(cls, line: str, source: Source) -> "ProfileTable | None":
        """For a table that was posted without its header. `holds_together` tells whether the guess was right."""
        for name_first, pattern in ((False, _FIGURES_FIRST), (True, _FIGURES_LAST)):
            if found := pattern.search(line, 0, 2000):
                return cls(name_first, len(found[1].split()), source, is_guessed=True)
        return None

    @property
    def holds_together(self) -> bool:
        """Whether each row's total is its average times one number of inferences."""
        figures = [[numbers.parse_alone(cell) or 0 for cell in row.figures[:2]] for row in self._rows]
        total, average = max(figures, default=(0, 0))
        runs = total / average if average else 0
        return len(figures) > 1 and runs >= 1 and all(abs(a - runs * b) <= 0.02 * a + 0.01 * runs for a, b in figures)

    def _row_in(self, line: str) -> _Row | None:
        # Cells two spaces apart may group digits with one.
        for gap in (r"[ \t]{2,}|\t", r"[ \t]+"):
            cells = re.split(f"({gap})", line)
            width = 2 * self._figures
            figures = cells[-width + 1 :: 2] if self._name_first else cells[:width:2]
            name = "".join(cells[:-width] if self._name_first else cells[width:])
            if name and all((cell := numbers.split_unit(figure)) and not cell[1] for figure in figures):
                return _Row(name, tuple(figures))
        return None

    def _sums_up(self, row: _Row) -> bool:
        """A row of 100% under rows that have a share is the total, whatever its name."""
        return cut_tables.is_total(row.name) or (row.percent == 100 and self._percent_sum > 0)

    def is_followed_by(self, line: str) -> bool:
        """Whether the line is a row of the next table: this one is past its total, or has no room for that share."""
        if self._total:
            return ProfileTable.from_row(line, self._source) is not None
        row = self._row_in(line)
        if row is None or self._sums_up(row) or row in self._by_name.get(row.name, ()):
            return False
        is_apart = bool(self._places) and self._places[-1].excerpt != self._excerpt
        starts_again = is_apart and row.name in self._by_name and bool(row.percent)
        is_full = cut_tables.exceeds_the_whole(self._percent_sum + row.percent, len(self._rows))
        return starts_again or (is_full and (is_apart or row.name in self._by_name))

    def add_line(self, line: str) -> bool:
        row = None if self._total else self._row_in(line)
        if row is None:
            self._excerpt += 1
        elif self._sums_up(row):
            self._total = row
        else:
            self._add(row)
        return row is not None

    def _add(self, row: _Row) -> None:
        alike = self._by_name.setdefault(row.name, set())
        self._percent_sum += row.percent * (row not in alike)
        alike.add(row)
        self._rows.append(row)
        self._places.append(repeats.Place(row, self._excerpt))

    def absorb(self, other: "ProfileTable") -> bool:
        """Takes the rows of another excerpt of this table. False if the other is none."""
        if not repeats.overlap(*([row for row in table._rows if row.percent] for table in (self, other))):
            return False
        self._excerpt, self._total = self._excerpt + 1, self._total or other._total
        for row in other._rows:
            self._add(row)
        return True

    def finish(self, trace: Trace) -> None:
        marks = numbers.possible_marks(cell for row in (*self._rows, self._total) if row for cell in row.figures)
        if not marks:
            raise self._source.error("mixes decimal marks in its layer profile", "Run trtexec with LC_ALL=C.")

        def value(cell: str) -> float:
            figure = float(numbers.parse(cell, marks[0]) or 0)
            if not 0 <= figure < 1e12:
                raise self._source.error(f"has the impossible time {cell!r} in its layer profile", "Copy it again.")
            return figure

        def column(indices: list[int], position: int) -> list[float]:
            return [value(self._rows[index].figures[position]) for index in indices]

        def short_of_the_total(indices: list[int]) -> float:
            """Zero within the rounding of the rows."""
            shown = sum(column(indices, 0))
            gap = value(self._total.figures[0]) - shown if self._total else 0
            return gap if abs(gap) > 0.005 * (len(indices) + 1) + shown * 1e-4 else 0

        def add_up(indices: list[int]) -> bool:
            if self._total:
                return not short_of_the_total(indices)
            return cut_tables.adds_up(column(indices, 0), column(indices, -1))

        kept = repeats.kept_rows(self._places, add_up)
        trace.warnings += repeats.warnings(self._source.path.name, len(self._rows) - len(kept))
        totals, means = column(kept, 0), column(kept, 1)
        trace.layer_times = [LayerTime(self._rows[index].name, mean) for index, mean in zip(kept, means, strict=True)]
        if self._total:
            if short_of_the_total(kept) > 0:
                trace.missing_layer_ms = max(0.0, value(self._total.figures[1]) - sum(means))
        elif shown := sum(totals):
            cut = cut_tables.missing_time(totals, column(kept, -1))
            trace.missing_layer_ms, trace.missing_is_estimated = cut / shown * sum(means), True
