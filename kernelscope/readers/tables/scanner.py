"""Following a file that may hold several tables, of several runs, among other output."""

import re
from collections.abc import Sequence

from kernelscope.model.trace import Trace, same_kernels
from kernelscope.readers.tables.headers import Header, find_header, guess_header
from kernelscope.readers.tables.kernels import Table
from kernelscope.readers.text.source import Source

_NVPROF_SECTION = re.compile(r'[\s,;"]*==\d*=* (.{1,40}) result:')
_TITLE = re.compile(
    r"\W*(?:Generating )?([\w /()-]{2,60}?) (?:Statistics|Summary|Trace)\b(?: \(((?:nano|micro|milli)?seconds)\))?"
    r"(?: \([\w :]+\))*[:.]*\s*$|\[\d+/\d+\] Executing '(\w+)' stats report"
)
_OF_OTHER_WORK = re.compile(
    r"(?i)(?!.*kern).*(?:operating system|os ?r|api|nvtx|range|mem|mpi|open(?:mp|acc|gl)|vulkan|dx1|syscall|wddm)"
)
_UNITS = {"nanoseconds": "ns", "microseconds": "us", "milliseconds": "ms", "seconds": "s"}


class TableScanner:
    """Takes a file line by line, and gives a trace for each kernel table in it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._table: Table | None = None
        self._closed: list[Table] = []
        self._past_the_kernels = False
        self._title_allows_kernels: bool | None = None
        """None where no title stands over the lines."""
        self._unit_in_title: str | None = None
        self.saw_other_table = self.saw_no_kernels = self.saw_a_header = False

    def add_line(self, line: str) -> bool:
        """True for a row under a header, which is then no other reader's."""
        if section := _NVPROF_SECTION.match(line):
            # nvprof lists each kernel again under every NVTX range, and in its other sections.
            self._close()
            self._past_the_kernels = section[1] != "Profiling"
        elif line.startswith("=="):
            return False
        elif "No kernels were profiled" in line or "does not contain CUDA kernel data" in line:
            self.saw_no_kernels = self.saw_no_kernels or not self._past_the_kernels
        elif line.startswith("Processing ["):  # how `nsys stats` starts each report
            self._close()
            self.saw_other_table = True
        elif len(line) < 200 and (title := _TITLE.match(line)):
            self._close()
            self._unit_in_title = _UNITS.get(title[2])
            self._title_allows_kernels = not _OF_OTHER_WORK.match(title[1] or title[3])
            self.saw_other_table |= not self._title_allows_kernels
        elif header := find_header(line):
            self.saw_a_header = True
            self._open(header)
        else:
            if self._table and self._table.is_followed_by(line):
                self._open(self._table.header)
            restarts = self._table and self._table.has_rows and line.lstrip().startswith("GPU activities:")
            may_begin = not self.saw_a_header if self._title_allows_kernels is None else self._title_allows_kernels
            if (restarts or (may_begin and not self._table)) and (header := guess_header(line)):
                self._open(header)
            if self._table:
                return self._table.add_line(line) and not self._table.header.is_guessed
        return False

    def _open(self, header: Header) -> None:
        self._close()
        if self._unit_in_title:
            header.units = dict.fromkeys(("total", "average"), self._unit_in_title) | header.units
        if header.kind == "other" or self._title_allows_kernels is False:
            self.saw_other_table = True
        elif not self._past_the_kernels:
            self._table = Table(header, self._source)
        self._unit_in_title = self._title_allows_kernels = None

    def _close(self) -> None:
        if self._table and not (self._closed and self._closed[-1].absorb(self._table)):
            self._closed.append(self._table)
        self._table = None

    def finish(self) -> list[Trace]:
        last, found = self._table, []
        self._close()
        for table in self._closed:
            trace = table.finish()
            if table is last and self._source.ends_in_mid_line and table.ends_in_mid_row:
                trace.setup.cut_short = True
                trace.warnings.append(
                    f"{self._source.path.name} seems to end in the middle of a row: it may be cut short."
                )
            if trace.kernel_sums or trace.counters or (trace.events and trace.events.ops.rows):
                found.append((table.header.signature, trace))
            else:
                self.saw_other_table = True
        return distinct_runs(found)


def distinct_runs(tables: Sequence[tuple[tuple[str, ...], Trace]]) -> list[Trace]:
    """Two reports on one capture differ in their columns and agree in their totals."""
    kept: list[tuple[tuple[str, ...], Trace]] = []
    for signature, trace in sorted(tables, key=lambda table: table[1].events is None):
        is_empty = not (trace.kernel_sums or trace.counters or trace.events)
        if not is_empty and not any(other != signature and same_kernels(trace, seen) for other, seen in kept):
            kept.append((signature, trace))
    return [trace for _, trace in tables if any(trace is chosen for _, chosen in kept)]
