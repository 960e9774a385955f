"""One kernel table from `nsys stats`, nvprof and Nsight Compute, as text, CSV or rows from Parquet."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TypeVar

from kernelscope.model.events import LONGEST_OP_NS, OpKind
from kernelscope.model.results import Device
from kernelscope.model.results import Source as SourceName
from kernelscope.model.trace import KernelSum, Trace
from kernelscope.readers.rows import EventRows, capability
from kernelscope.readers.tables.counters import CounterRows
from kernelscope.readers.tables.headers import Header, Row
from kernelscope.readers.text import cut_tables, numbers, repeats
from kernelscope.readers.text.source import Source
from kernelscope.support.text import count, one_line

Result = TypeVar("Result")
BATCH_ROWS = 20_000
_NOT_A_KERNEL = re.compile(r"\[(?:CUDA |Unified Memory|Range (?:start|end))")
_KERNEL_TYPES = ("", "GPU activities", "CUDA_KERNEL")
_API_CALL = re.compile(r"(?:cuda|cu)[A-Z]\w+$")
_SYSTEM_CALL = re.compile(
    r"(?:(?:sem|pthread|epoll|clock)_\w+|p?poll|p?select|ioctl|futex|m(?:un)?map(?:64)?|mprotect|[a-z]*sleep|wait\w*"
    r"|[fp]?(?:open|close|read|write|flush|gets|puts|cntl)(?:v|64)?|recv\w*|send\w*|accept4?|socket|connect)$"
)
_DURATIONS = ("Duration", "gpu__time_duration.sum")
_ROW_START = re.compile(r'[\s"|]*\d[\d.,]*(?:%|[num]?s)?"?[\s,;|]+"?\d')
NCU_TIMES = "Nsight Compute flushes caches and fixes clocks: times differ from a real run's."
_CAPTURE_AGAIN = "Export it again, and copy the file whole."


def _op_kind(name: str) -> OpKind | None:
    if not _NOT_A_KERNEL.match(name):
        return OpKind.KERNEL
    if re.search("HtoD|Host-to-Device", name):
        return OpKind.TO_DEVICE
    if re.search("DtoH|Device-to-Host", name):
        return OpKind.TO_HOST
    return OpKind.DEVICE_COPY if name.startswith("[CUDA mem") else None


def _percent(row: Row) -> float:
    """Of a row on the GPU. nvprof's calls have their own hundred."""
    cell = numbers.split_unit(row.get("percent", "")) if row.get("type", "") in _KERNEL_TYPES else None
    return (cell and numbers.parse_alone(cell[0])) or 0.0


class Table:
    """Collects the rows under one header."""

    def __init__(self, header: Header, source: Source) -> None:
        self.header, self._source = header, source
        self._rows: list[Row] = []
        self._marks = list(numbers.DECIMAL_MARKS)
        self._events = EventRows()
        self._sums: dict[tuple[str, str | None], tuple[int, int]] = {}
        self._device, self._counters = Device(), CounterRows()
        self._first_unreadable = ""
        self._names: set[str] = set()
        self.last_name: str | None = None
        """Of the row on the last line; empty if that line was no whole row."""
        self._missing_ns = self.unreadable = self._repeated = self._excerpt = 0
        self._places: list[repeats.Place] = []
        self._seen: set[Hashable] = set()
        self._percent_sum = 0.0
        self._has_totals = "total" in header.keys
        times = ("total", "calls", "percent", "average") if self._has_totals else ("average", "calls", "percent")
        self._figures: Sequence[str] = {
            "summary": times,
            "trace": ("start", "duration" if "duration" in header.keys else "end"),
        }.get(header.kind, ("duration",))

    def add_line(self, line: str) -> bool:
        row = self.header.row(line)
        was_read = bool(row and self.add(row, " ".join(line.split())))
        self._excerpt += not was_read
        if not was_read and _ROW_START.match(line) and (self.has_rows or not self.header.is_guessed):
            self.unreadable, self._first_unreadable = self.unreadable + 1, self._first_unreadable or line
        self.last_name = row.get("name") if row and was_read else None
        if self.header.delimiter == "," and line.count('"') % 2:
            self.last_name = ""
        return was_read

    def is_followed_by(self, line: str) -> bool:
        """Whether the line is a row of another table without a header: this one has no room for its share."""
        if self.header.kind != "summary" or not self._rows or not (row := self.header.row(line)):
            return False
        percent, is_apart = _percent(row), self._places[-1].excerpt != self._excerpt
        return (
            cut_tables.exceeds_the_whole(self._percent_sum + percent, len(self._rows))
            and 0 < percent < 100
            and (is_apart or row.get("name") == self._rows[0]["name"] or bool(_SYSTEM_CALL.match(row.get("name", ""))))
            and " ".join(line.split()) not in self._seen
        )

    def absorb(self, other: "Table") -> bool:
        """Takes the rows of another excerpt of this table. False if the other is none."""
        weighty = (
            [(row["name"], place.content) for row, place in zip(t._rows, t._places, strict=True) if _percent(row)]
            for t in (self, other)
        )
        if not self.header.kind == other.header.kind == "summary" or not repeats.overlap(*weighty):
            return False
        self._excerpt += 1
        for row, place in zip(other._rows, other._places, strict=True):
            self._append(row, place.content)
        return True

    @property
    def has_rows(self) -> bool:
        return bool(self._rows or self._events.count)

    @property
    def ends_in_mid_row(self) -> bool:
        """For a file with no final newline: its last name is open, or is only the start of another."""
        last = self.last_name
        return last is not None and (not last or any(name != last and name.startswith(last) for name in self._names))

    def add(self, row: Row, line: str | None = None) -> bool:
        """False for a row that should have been readable and was not. Only a `line` can have been pasted twice."""
        if self.header.kind.startswith("ncu") and row.get("name"):
            metrics = {row["metric"]: row.get("metric_value", "")} if "metric" in row else row
            for metric, value in metrics.items():
                self._counters.add(row.get("id", ""), row["name"], metric, value)
            self._device = Device(name=row.get("gpu"), compute_capability=capability(row.get("capability", "")))
            if self.header.kind == "ncu-raw" and "duration" not in self.header.keys:
                return True
        if self.header.kind == "ncu-details":
            if row.get("metric") not in _DURATIONS or (self._rows and self._rows[-1]["id"] == row["id"]):
                return "metric" in row
            row = {**row, "duration": row.get("metric_value", ""), "unit": row.get("metric_unit", "")}
        needed = [row.get(key, "") for key in self._figures[:2]]
        if not row.get("name") and any(map(numbers.ns_per, needed)):  # nvprof and ncu put units in a second row
            self.header.units |= {key: cell for key, cell in row.items() if numbers.ns_per(cell)}
            return True
        if not row.get("name") or not all(map(numbers.split_unit, needed)):
            return bool(_NOT_A_KERNEL.match(row.get("name", "")))
        is_footer = self._percent_sum > 0 and _percent(row) == 100 and cut_tables.is_label(row["name"])
        if self.header.kind != "summary" or not (is_footer or cut_tables.is_total(row["name"])):
            self._append(row, len(self._rows) if line is None else line)
        if self.header.kind == "trace" and len(self._rows) >= BATCH_ROWS:
            self._take_trace_rows()
        return True

    def _append(self, row: Row, content: Hashable) -> None:
        if self.header.kind == "summary" and content not in self._seen:
            self._seen.add(content)
            self._percent_sum += _percent(row)
        self._rows.append(row)
        self._places.append(repeats.Place(content, self._excerpt))
        self._names.add(row["name"])

    def _keep(self, indices: Sequence[int]) -> None:
        self._rows, self._places = [self._rows[at] for at in indices], [self._places[at] for at in indices]

    def _keep_first_copies(self, kept: Sequence[int] | None = None) -> None:
        kept = repeats.first_copies(self._places, keep_twins=True) if kept is None else kept
        self._repeated += len(self._rows) - len(kept)
        self._keep(kept)

    def finish(self) -> Trace:
        kind = self.header.kind
        {"summary": self._take_summary_rows, "trace": self._take_trace_rows}.get(kind, self._take_ncu_rows)()
        trace = Trace(missing_kernel_ns=self._missing_ns, counters=self._counters.finish())
        trace.setup.device = self._device
        trace.sources = [SourceName(self._source.path.name, "ncu-csv" if kind.startswith("ncu") else f"kernel-{kind}")]
        if kind == "trace":
            trace.events = self._events.finish()
        elif self._sums or not trace.counters:
            trace.kernel_sums = [KernelSum(name, *sums, within) for (name, within), sums in self._sums.items()]
        if kind.startswith("ncu") and self._sums:
            trace.warnings.append(NCU_TIMES)
        trace.warnings += repeats.warnings(self._source.path.name, self._repeated)
        if kind == "summary" and not self._has_totals:
            trace.warnings.append(
                f"{self._source.path.name} has no total times, so each is its count times its rounded average."
            )
        if self.header.is_guessed and not any(
            split and split[1] for split in (numbers.split_unit(row["total"]) for row in self._rows)
        ):
            trace.warnings.append(f"{self._source.path.name} has no header, so its times are taken as nanoseconds.")
        if self.unreadable:
            trace.setup.cut_short = True
            trace.warnings.append(
                f"{self._source.path.name}: {count(self.unreadable, 'line')} that start like a row of the table "
                "could not be read, and any time there is left out."
                + f" The first lacks a figure or a name: {one_line(self._first_unreadable)[:60]!r}."
                * bool(self._first_unreadable)
            )
        return trace

    def _value(self, row: Row, key: str, mark: str) -> Decimal | None:
        digits, unit = numbers.split_unit(row.get(key, "")) or ("", "")
        value = numbers.parse(digits, mark)
        if value is None or key in ("calls", "percent"):
            return value
        scale = numbers.ns_per(unit or row.get("unit") or self.header.units.get(key, "ns"))
        if scale is None or (not unit and key not in self.header.units and "calls" in self.header.signature):
            # nsys wrote bare nanoseconds, but nvprof's unit changes from run to run.
            raise self._source.error(f"gives no known unit for the time {row[key]!r}", "Keep the row of units.")
        return value * scale

    def _whole(self, row: Row, key: str, mark: str, times: int = 1) -> int:
        value = int(((self._value(row, key, mark) or Decimal(0)) * times).to_integral_value())
        if not (key in ("start", "end") or value >= 0) or abs(value) > 20_000 * LONGEST_OP_NS:
            raise self._source.error(f"has the impossible figure {row[key]!r}", _CAPTURE_AGAIN)
        return value

    def _settled(self, read: Callable[[str], Result]) -> Result:
        """`read(mark)` for the one decimal mark that fits the rows, or for both if it makes no difference."""
        cells = [(key, numbers.split_unit(row.get(key, ""))) for row in self._rows for key in self._figures]
        has_marks = not all(cell[0].isdigit() for _, cell in cells if cell)
        marks = numbers.possible_marks((cell[0] for _, cell in cells if cell), self._marks)[: None if has_marks else 1]
        for fits in (self._counts_are_whole, self._averages_agree, self._nanoseconds_are_whole):
            fitting = [mark for mark in marks if fits(mark)]
            marks = fitting if fitting or fits != self._nanoseconds_are_whole else marks
        results = [read(mark) for mark in marks]
        if not results:
            raise self._source.error(
                "has a table whose figures do not fit together: totals, counts and averages disagree, "
                "or decimal marks are mixed",
                "Paste it inside a code block, so that spaces survive, or export it again with LC_ALL=C.",
            )
        if results[0] != results[-1]:
            example = next(cell[0] for _, cell in cells if cell and not cell[0].isdigit())
            raise self._source.error(
                f"is ambiguous: the mark in {example!r} may be a decimal mark or may group digits",
                "Export it again with LC_ALL=C.",
            )
        self._marks = marks if has_marks else self._marks
        return results[0]

    def _counts_are_whole(self, mark: str) -> bool:
        return all(numbers.is_whole(row["calls"], mark) for row in self._rows if "calls" in self._figures)

    def _nanoseconds_are_whole(self, mark: str) -> bool:
        keys = [key for key in self._figures if key in ("total", "start", "end", "duration")]
        cells = ((row, key, numbers.split_unit(row[key])) for row in self._rows for key in keys)
        return all(
            numbers.is_whole(cell[0], mark)
            for row, key, cell in cells
            if cell and not cell[0].isdigit()
            if numbers.ns_per(cell[1] or row.get("unit") or self.header.units.get(key, "ns")) == 1
        )

    def _averages_agree(self, mark: str) -> bool:
        for row in self._rows if self.header.kind == "summary" else ():
            total, calls, average = (self._value(row, key, mark) for key in ("total", "calls", "average"))
            if total is not None and calls and average is not None:
                rounding = self._last_digit(row, "average", mark) * calls + self._last_digit(row, "total", mark)
                if abs(total - average * calls) > abs(total) / 50 + rounding:
                    return False
        return True

    def _last_digit(self, row: Row, key: str, mark: str) -> Decimal:
        """The nanoseconds that the last printed digit stands for."""
        digits, unit = numbers.split_unit(row[key]) or ("", "")
        exponent = (numbers.parse(digits, mark) or Decimal(0)).as_tuple().exponent
        return Decimal(numbers.ns_per(unit or self.header.units.get(key, "ns")) or 1).scaleb(int(exponent))

    def _add_sum(self, name: str, calls: int, time_ns: int) -> None:
        # `nsys stats` can put the NVTX range in front. Ranges hold slashes; kernel names all but never do.
        within, slash, kernel = name.rpartition("/")
        key = (kernel, within) if slash and kernel and not within.endswith("operator") else (name, None)
        before = self._sums.get(key, (0, 0))
        self._sums[key] = (before[0] + calls, before[1] + time_ns)

    def _calls_and_time(self, row: Row, mark: str) -> tuple[int, int]:
        calls = self._whole(row, "calls", mark)
        return calls, self._whole(row, self._figures[0], mark, 1 if self._has_totals else calls)

    def _keep_gpu_rows(self) -> None:
        """Only "Instances" and nvprof's types say that a table is one of kernels. Elsewhere the names must."""
        calls = sum(bool(_SYSTEM_CALL.match(row["name"])) for row in self._rows)
        # Rows that lost their own header stand under that of the kernels.
        if self.header.counts_instances and (calls < 2 or 2 * calls <= len(self._rows)):
            return
        is_typed = "type" in self.header.keys
        self._keep(
            [
                index
                for index, row in enumerate(self._rows)
                if (row.get("type", "") in _KERNEL_TYPES if is_typed else not _API_CALL.match(row["name"]))
                and (is_typed or 2 * calls <= len(self._rows))
            ]
        )

    def _take_summary_rows(self) -> None:
        self._keep_gpu_rows()
        figures = self._settled(lambda mark: [self._calls_and_time(row, mark) for row in self._rows])
        shares = [self._value(row, "percent", self._marks[0]) for row in self._rows]

        def columns(indices: list[int]) -> tuple[list[int], list[float]]:
            return [figures[at][1] for at in indices], [float(shares[at] or 0) for at in indices]

        kept = repeats.kept_rows(self._places, lambda indices: cut_tables.adds_up(*columns(indices)), is_sorted=True)
        self._keep_first_copies(kept)
        for row, index in zip(self._rows, kept, strict=True):
            if row.get("type", "") in _KERNEL_TYPES and _op_kind(row["name"]) == OpKind.KERNEL:
                self._add_sum(row["name"], *figures[index])
        if self._sums and None not in shares:
            self._missing_ns = round(cut_tables.missing_time(*columns(kept)))

    def _take_ncu_rows(self) -> None:
        self._keep_first_copies()
        durations = self._settled(lambda mark: [self._whole(row, "duration", mark) for row in self._rows])
        for row, duration in zip(self._rows, durations, strict=True):
            self._add_sum(row["name"], 1, duration)

    def _take_trace_rows(self) -> None:
        self._keep_first_copies()
        second = self._figures[1]
        times = self._settled(
            lambda mark: [(self._whole(row, "start", mark), self._whole(row, second, mark)) for row in self._rows]
        )
        for row, (start, other) in zip(self._rows, times, strict=True):
            if (kind := _op_kind(row["name"])) is not None:
                device = re.fullmatch(r"(?:(.*) \()?(\d{1,4})\)?", row.get("device", ""))
                name = f"kernel #{row['name']}" if row["name"].isdigit() else row["name"]
                end = other if second == "end" else start + other
                self._events.add_op(start, end, kind, name, device=int(device[2]) if device else 0)
                if device and device[1]:
                    self._device.name = device[1]
        self._keep([])


def table_from_records(
    header: Header, titles: Sequence[str], records: Iterable[Mapping[str, object]], source: Source
) -> Trace:
    table = Table(header, source)
    for record in records:
        cells = ("" if record.get(title) is None else str(record[title]) for title in titles)
        table.unreadable += not table.add(dict(zip(header.keys, cells, strict=True)))
    return table.finish()
