"""The table that the PyTorch profiler prints. Its operators and ranges count their kernels' time again."""

import re
from typing import NamedTuple

from kernelscope.model.results import Source as SourceName
from kernelscope.model.trace import KernelSum, Trace
from kernelscope.readers.excerpts import Excerpt
from kernelscope.readers.text.source import Source

FORMAT = "pytorch-table"
ROUNDING = 0.01
"""Each time has three decimals, so rows and total agree far better than this."""
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_TIME, _SHARE = r"\d{1,9}\.\d{1,9}[num]?s", r"(?:\d{1,9}\.\d{1,9}%|0|-?nan%|NaN)"
_HEADER = re.compile(r"Name\s+Self CPU(?: total)? %\s+Self CPU\b")
_FIGURES = re.compile(
    rf"\s{_SHARE}\s+{_TIME}\s+{_SHARE}\s+({_TIME})\s+{_TIME}\s+({_TIME})\s+{_SHARE}\s+{_TIME}\s+{_TIME}"
    r"(?:\s+-?[\d.]+ [KMG]?[bB]\b)*\s+(\d{1,12})\b"
)
_TOTAL = re.compile(rf"Self (?:CUDA|GPU) time total: ({_TIME})")
_COPY = re.compile(r"Mem(?:cpy|set) |\[CUDA mem")
_RANGE = re.compile(r"ProfilerStep|Optimizer\.|## Call CompiledFxGraph|nccl:|aten::|cuda[A-Z]")
_GIVE_THE_TRACE = "Give the JSON that the profiler's export_chrome_trace writes."


class _Row(NamedTuple):
    name: str
    cpu_ns: int
    gpu_ns: int
    calls: int


def _nanoseconds(text: str) -> int:
    digits = text.rstrip("nums")
    return round(float(digits) * _NANOSECONDS[text[len(digits) :]])


def sniff(head: str) -> bool:
    """A paste may lack the header, but the columns of a row are always the same."""
    return bool(_HEADER.search(head) or (_TOTAL.search(head) and _FIGURES.search(head)))


def _trace(rows: list[_Row], total_ns: int | None, source: Source) -> Trace | None:
    """A kernel has no CPU time. So has the GPU's copy of a range, but that has a twin on the CPU."""
    on_cpu = {row.name for row in rows if row.cpu_ns}
    work = [row for row in rows if row.gpu_ns and row.name not in on_cpu and not _RANGE.match(row.name)]
    kernels = [KernelSum(row.name, row.calls, row.gpu_ns) for row in work if not _COPY.match(row.name)]
    if not kernels:
        return None
    trace = Trace(sources=[SourceName(source.path.name, FORMAT)], kernel_sums=kernels)
    listed_ns = sum(row.gpu_ns for row in work)
    if total_ns is None:
        trace.warnings.append("The table lacks its total, so rows may be missing. Give it whole.")
    elif listed_ns > (1 + ROUNDING) * total_ns:
        raise Excerpt(
            source, "is the PyTorch profiler's table, whose ranges cannot be told from its kernels", _GIVE_THE_TRACE
        )
    elif listed_ns < (1 - ROUNDING) * total_ns:
        trace.missing_kernel_ns = total_ns - listed_ns
    return trace


def read(source: Source) -> list[Trace]:
    tables: list[list[_Row]] = [[]]
    totals: dict[int, int] = {}
    for line in source.lines():
        if _HEADER.search(line):
            tables.append([])
        elif found := _FIGURES.search(line):
            tables[-1].append(
                _Row(line[: found.start()].strip(), _nanoseconds(found[1]), _nanoseconds(found[2]), int(found[3]))
            )
        elif found := _TOTAL.search(line):
            totals[len(tables) - 1] = _nanoseconds(found[1])
    traces = [trace for at, rows in enumerate(tables) if (trace := _trace(rows, totals.get(at), source))]
    if not traces:
        raise Excerpt(
            source,
            "is the PyTorch profiler's table, with operators but no kernels",
            f"{_GIVE_THE_TRACE} Profile with ProfilerActivity.CUDA.",
        )
    return traces
