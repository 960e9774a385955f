"""Prefixes, wrapping, quoting and colour never change a result; nor do the shapes that people post."""

import json
import random
import textwrap

import pytest

from kernelscope.support.errors import KernelscopeError
from tests.conftest import DATA, analyze
from tests.synthetic import FP16_CONV, INT8_CONV, log, write

STRESS = DATA / "faults/stress"
ROWS = [
    ("/stem/Conv + /stem/Relu", 0.5),
    ("Reformatting CopyNode for Input Tensor 0 to /a/b/c/Conv + PWN(/a/Mul)", 0.125),
    ("/head/Gemm", 0.375),
]
PROFILE = ["=== Profile (100 iterations ) ===", "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer"]
PROFILE += [
    f"{100 * time:11.2f}{time:13.4f}{time:13.4f}{100 * time:10.1f}   {name}" for name, time in [*ROWS, ("Total", 1)]
]
CLEAN = {
    "timing": (STRESS / "base.log").read_text(),
    "dump": (STRESS / "dump.log").read_text(),
    "profile": log(lines=PROFILE),
    "csv": (STRESS / "kern.csv").read_text(),
    "nsys text": (DATA / "resnet18-qdq-conv-only.txt").read_text(),
    "json": "[\n  "
    + "\n, ".join(json.dumps({"name": name, "timeMs": time, "averageMs": time}) for name, time in ROWS)
    + "\n]\n",
    "nvprof": "==7== Profiling result:\n"
    "            Type  Time(%)      Time     Calls       Avg       Min       Max  Name\n"
    f" GPU activities:   60.00%  6.0000ms        20  300.00us  290.00us  310.00us  {INT8_CONV}\n"
    f"                   40.00%  4.0000ms        10  400.00us  390.00us  410.00us  {FP16_CONV}\n",
}
PREFIXES = (
    "trt-1  | ", "[2026-07-07T02:11:{n:02}.123Z] ", "2026-07-07T02:11:{n:02}.1234567Z ", " 0: ",
    "Jul 07 02:11:{n:02} orin run.sh[4242]: ", "#12 {n}.345 ", "[pod/trt-7d9f/main] ", "app_1 | 02:11:{n:02} INFO: ",
)  # fmt: skip
COLOURS = (
    ("\x1b[1;32m", "\x1b[0m"),
    ("\x1b[38;5;208m", "\x1b(B\x1b[m"),
    ("\x1b]0;a title\x07", "\x1b[K"),
    ("\x1b[?25l", "\x1b[?25h"),
)


def prefixed(lines, chance):
    prefix = chance.choice(PREFIXES)
    return [prefix.format(n=number % 60) + line for number, line in enumerate(lines)]


def cut_at_a_width(lines, chance):
    width = chance.choice([80, 100, 120, chance.randint(60, 200)])
    return [line[at : at + width] for line in lines for at in range(0, len(line) or 1, width)]


def broken_between_words(lines, chance):
    width = chance.choice([72, 76, 80, 100])
    return [part for line in lines for part in textwrap.wrap(line, width, break_on_hyphens=False) or [""]]


def quoted(lines, chance):
    mark = chance.choice(["> ", ">> ", "> > "])
    return [mark + line for line in lines]


def coloured(lines, chance):
    start, end = chance.choice(COLOURS)
    return [start + line + end if chance.random() < 0.7 else line for line in lines]


def essence(text):
    result = analyze(write("input.txt", text))
    names = [" ".join(row.name.split()) for row in (*result.layers, *result.kernels)]
    return (result.totals, result.classes, names, result.setup, len(result.engines)), result.warnings


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize("change", [prefixed, cut_at_a_width, quoted, coloured])
def test_each_change_alone_is_undone(kind, change):
    for seed in range(16):
        pasted = "\n".join(change(CLEAN[kind].splitlines(), random.Random(seed))) + "\n"
        assert essence(pasted) == essence(CLEAN[kind]), pasted


@pytest.mark.parametrize("kind", CLEAN)
def test_no_mixture_changes_a_result_or_a_warning(kind):
    expected = essence(CLEAN[kind])
    for seed in range(120):
        chance, lines = random.Random(seed), CLEAN[kind].splitlines()
        changes = chance.sample([prefixed, chance.choice([cut_at_a_width, broken_between_words])], chance.randint(1, 2))
        for change in (*changes, *(last for last in (quoted, coloured) if chance.random() < 0.4)):
            lines = change(lines, chance)
        pasted = "\n".join(lines) + "\n"
        assert essence(pasted) == expected, pasted


@pytest.mark.parametrize(
    "table",
    [
        "CUDA Kernel Statistics (microseconds)\n\nTime(%)  Total Time  Instances  Average  Minimum  Maximum  Name\n"
        "-------  ----------  ---------  -------  -------  -------  ----\n  100.0  5000  10  500.0  400  600  {}",
        "CUDA API Statistics (nanoseconds)\nTime(%)  Total Time  Calls  Average  Minimum  Maximum  Name\n"
        "  100.0  900  1  900.0  900  900  cudaMalloc\n\nCUDA Kernel Statistics (nanoseconds)\n"
        "Time(%)  Total Time  Instances  Average  Minimum  Maximum  Name\n  100.0  5000000  10  500000.0  4  6  {}",
        "Time(%)  Time (ns)  Instances  Avg (ns)  Min (ns)  Max (ns)  Name\n  100.0  5000000  10  500000.0  4  6  {}",
        " Time(%)  Total Time (ns)  Instances  Average (ns)  Minimum (ns)  Maximum (ns)  StdDev (ns)  Name\n"
        "   100.0        5,000,000         10     500,000.0       400,000       600,000      1,000.5  {}",
        "  100.0  5000000  10  500000.0  400000  600000  {}",
        "100.0,5000000,10,500000.0,500000.0,400000,600000,12.5,{}",
        "  100.00%  5.0000ms  10  500.00us  400.00us  600.00us  {}",
        "[7] trtexec@127.0.0.1\n" + "  {0} (8, 1, 1)x(128, 1, 1), Context 1, Stream 7, Device 0, CC 8.7\n"
        "    Section: GPU Speed Of Light Throughput\n    Duration   usecond   500.00\n" * 10,
        "  {0}, 2021-Mar-04 09:10:11, Context 1, Stream 7\n    gpu__time_duration.sum   msecond   0.50\n" * 10,
    ],
)  # fmt: skip
def test_kernel_tables_of_every_age_with_or_without_a_header(table):
    result = analyze(write("table.txt", table.format(INT8_CONV) + "\n"))
    assert [(row.name, row.count, row.time_ns) for row in result.kernels] == [(INT8_CONV, 10, 5_000_000)]


def test_an_iprofilers_inferences_are_averaged_and_a_programs_own_times_are_no_layers():
    rows = "".join(f"a + b {first}ms\nc: 2.000 ms\nd 1.000ms\n" for first in ("1.000", "3.000"))
    assert [layer.time_ms for layer in analyze(write("rows.txt", rows)).layers] == [2, 2, 1]
    with pytest.raises(KernelscopeError, match="no format"):
        analyze(write("own.txt", "preprocess 1.2ms\ninference 5.0ms\npostprocess 0.4ms\n"))


@pytest.mark.parametrize("name", ["h884_cudnn", "volta_h884_cudnn_256x128", r"trt\_volta\_h884cudnn\_128x128", "H884"])
def test_kernel_names_as_people_type_them(run, name):
    (label,) = run("classify", name, "--format", "json").json
    assert (label["precision"], label["unit"]) == ("fp16", "tensor_core")
