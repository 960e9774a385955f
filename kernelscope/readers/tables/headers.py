"""Finding a profiler's tables in text or CSV, and cutting their rows into cells."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from kernelscope.readers.text import numbers
from kernelscope.readers.text.source import LONGEST_LINE
from kernelscope.toolchain.ncu import types_counted

Row = dict[str, str]
Kind = Literal["summary", "trace", "ncu-details", "ncu-raw", "other"]

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))

_ALIASES = {
    "percent": ("time%",),
    "total": ("totaltime", "time", "totalduration"),
    "calls": ("instances", "calls", "count", "operations"),
    "average": ("avg", "average"),
    "name": ("name", "kernelname", "demangledname", "operation", "kernel"),
    "short": ("shortname",),
    "start": ("start",),
    "end": ("end",),
    "duration": ("duration", "gpu__time_duration.sum"),
    "type": ("type", "category"),
    "device": ("device", "deviceid"),
    "gpu": ("device__attribute_display_name",),
    "capability": ("cc",),
    "id": ("id",),
    "metric": ("metricname",),
    "metric_unit": ("metricunit",),
    "metric_value": ("metricvalue",),
}
_KEYS = {alias: key for key, aliases in _ALIASES.items() for alias in aliases}
_HEADER_HINT = re.compile(
    r"(?:time|duration|start|instances).*(?:name|operation|range|avg|average)|name.*(?:time|dur|metric|start|avg)", re.I
)
_TITLE = re.compile(r"(?:Total Time|Num Calls|Kernel Name|Grid Size|Block Size|[^\s(]+)(?: ?\([^)]*\))?", re.I)
_UNIT = re.compile(r"\(\s*([nuµμm]?s(?:ec)?)\s*\)", re.I)
_GAP = re.compile(r"[ \t]{2,}|\t")
_NAME_AFTER_DEVICE = re.compile(r"\(\d+\)(?:\s+(?:\d+|-)){2,3}\s+(?:-\s+){0,2}(\S.*)")
_SECTION = re.compile(r"\s*(GPU activities|API calls|Range|OpenACC \(excl\)|OpenMP \(incl\)):")
_NVPROF_ROW = re.compile(r"\s*(?:GPU activities:)?\s*[\d.,]+%\s+[\d.,]+[num]?s\s+\d+(?:\s+[\d.,]+[num]?s){3}\s+\S")
_CSV_ROW = re.compile(r'\s*"?\d+\.\d"?,"?\d')
_FEWEST_FIGURES, _MOST_FIGURES = 6, 8
"""nsys began with a share, total, count, average, least and most, and has added a deviation and a median."""
_LAUNCH_SHAPE = re.compile(r"(?:\d+\s+){6}")


@dataclass
class Header:
    kind: Kind
    keys: list[str]
    units: dict[str, str]
    delimiter: str | None
    signature: tuple[str, ...]
    is_guessed: bool = False
    _section: str = field(default="", init=False)

    @property
    def counts_instances(self) -> bool:
        return "instances" in self.signature

    def row(self, line: str) -> Row | None:
        """The cells by key, or None for a line that is no row of this table."""
        if self.delimiter:
            cells = _split(line, self.delimiter)
            return dict(zip(self.keys, cells, strict=False)) if len(cells) > 1 else None
        return self._aligned_trace(line) if self.kind == "trace" else self._aligned_summary(line)

    def _aligned_summary(self, line: str) -> Row | None:
        keys, row = self.keys, {}
        if keys[0] == "type":  # nvprof names a section on its first row only
            if section := _SECTION.match(line):
                self._section, line = section[1], line[section.end() :]
            keys, row = keys[1:], {"type": self._section}
        figures = next((at for at, key in enumerate(keys) if key in ("name", "type", "gridxyz")), len(keys))
        # Two spaces part the cells where one groups digits; a paste may have only one left.
        for cells in (_GAP.split(line.strip(), figures), re.split(r"[ \t]+", line.strip(), maxsplit=figures)):
            if len(cells) > figures and all(map(numbers.split_unit, cells[:figures])):
                rest = cells[figures]
                if keys[figures] == "type":
                    row["type"], _, rest = rest.partition(" ")
                elif keys[figures] == "gridxyz" and (shape := _LAUNCH_SHAPE.match(rest)):
                    rest = rest[shape.end() :]
                return {**row, **dict(zip(keys, cells[:figures], strict=False)), "name": rest.strip()}
        return None

    def _aligned_trace(self, line: str) -> Row | None:
        cells = _GAP.split(line.strip())
        name = cells[-1]
        if len(cells) < 4:
            after_device = _NAME_AFTER_DEVICE.search(line)
            cells, name = line.split(), after_device[1].strip() if after_device else ""
        if len(cells) < 3 or not numbers.split_unit(cells[0]):
            return None
        device = re.search(r"(?:^|  )\s?((?:[^\s]+ ){1,8}\(\d+\))\s", line)
        row = {self.keys[0]: cells[0], self.keys[1]: cells[1], "device": device[1] if device else ""}
        return {**row, "name": re.sub(r" \[\d+\]$", "", name)}


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == "|":
        return [cell.strip().strip("`") for cell in line.strip().strip("|").split("|")]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def header_from(titles: Sequence[str], delimiter: str | None) -> Header | None:
    titles = [unicodedata.normalize("NFKC", title) for title in titles]
    plain = tuple(re.sub(r"[\s()*]", "", _UNIT.sub("", title)).lower() for title in titles)
    keys = [_KEYS.get(title, title) for title in plain]
    if "name" not in keys:
        keys = ["name" if key == "short" else key for key in keys]
    present = set(keys)
    kind: Kind
    if {"id", "name", "metric", "metric_value"} <= present:
        kind = "ncu-details"
    elif {"id", "name"} <= present and any(
        title == "gpu__time_duration.sum" or types_counted(title) for title in plain
    ):
        kind = "ncu-raw"
    elif {"name", "calls"} <= present and ("total" in present or ("average" in present and "instances" in plain)):
        kind = "other" if present & {"range", "style", "nvtxrange"} else "summary"
    elif {"name", "start"} <= present and present & {"duration", "end"} and not present & {"tid", "result", "pid"}:
        on_gpu = present & {"device", "grdx", "gridx", "gridsize", "strm", "stream", "streamid"}
        kind = "trace" if on_gpu or "demangledname" in plain or "kernelname" in plain else "other"
    elif ("average" in present and present & {"total", "percent"}) or {"start", "duration"} <= present:
        kind = "other"  # API calls, NVTX ranges: only their end to the table before matters
    else:
        return None
    units = {key: unit[1] for key, title in zip(keys, titles, strict=True) if (unit := _UNIT.search(title))}
    return Header(kind, keys, units, delimiter, plain)


def find_header(line: str) -> Header | None:
    if line.lstrip(' "|')[:1].isdigit():
        return None
    if not _HEADER_HINT.search(line[:600]) and "gpu__time_duration" not in line and "sm__ops_path" not in line:
        return None
    for delimiter in (",", ";", "\t", "|"):
        if line.count(delimiter) >= 2 and (header := header_from(_split(line, delimiter), delimiter)):
            return header
    titles = _TITLE.findall(line[:2000])
    header = header_from(titles, None)
    # Prose can hold the same words, but does not start as a table does.
    return header if header and header.keys[0] in ("percent", "type", "start", "total", "calls") else None


def guess_header(line: str) -> Header | None:
    """For a row posted without its header: nvprof's by its units, and nsys's by the number of its figures."""
    if _NVPROF_ROW.match(line):
        titles, delimiter = ["Type", "Time(%)", "Time", "Calls", "Avg", "Min", "Max", "Name"], None
    else:
        delimiter = "," if _CSV_ROW.match(line) else None
        cells = _split(line, ",") if delimiter else line.split()
        figures = len(list(takewhile(lambda cell: (split := numbers.split_unit(cell)) and not split[1], cells)))
        if (
            not _FEWEST_FIGURES <= figures <= _MOST_FIGURES
            or len(cells) == figures
            or not re.fullmatch(r"\d{1,3}[.,]\d", cells[0])
        ):
            return None
        titles = [
            "Time(%)",
            "Total Time",
            "Count",
            "Avg",
            *(f"figure{number}" for number in range(figures - 4)),
            "Name",
        ]
    header = header_from(titles, delimiter)
    assert header is not None
    header.is_guessed, header._section = True, "GPU activities"
    return header
