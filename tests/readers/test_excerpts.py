"""Parts of outputs, repeated parts, and outputs that hold no times."""

import json

import pytest

from tests import synthetic
from tests.conftest import DATA, analyze, ids
from tests.synthetic import FP16_CONV, INT8_CONV, write

REPORTS = DATA / "faults/reports"
PROFILE_HEADER = "[I]    Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer"
KERNEL_HEADER = " Time (%)  Total Time (ns)  Instances  Avg (ns)  Name"


def profile_rows(times, runs=100):
    rows = [*((f"/n{number}/Conv", time) for number, time in enumerate(times)), ("Total", sum(times))]
    return [f"[I] {runs * t:10.2f} {t:12.4f} {t:12.4f} {100 * t / sum(times):9.1f}   {name}" for name, t in rows]


def kernel_rows(times):
    return [f"{100 * t / sum(times):9.1f}  {t:15}  {10:9}  {t / 10:8.1f}  {INT8_CONV}_{t}" for t in times]


def pasted(*parts):
    return analyze(write("paste.txt", "\n".join(line for part in parts for line in part) + "\n"))


BETWEEN = {"nothing": [], "a blank line": [""], "prose": ["```", "and the rest:", "```"], "dots": ["..."]}
between = pytest.mark.parametrize("gap", BETWEEN.values(), ids=BETWEEN.keys())
OVERLAPS = [(4, 2), (4, 3), (5, 0), (6, 4)]


@between
@pytest.mark.parametrize("header_again", [False, True])
@pytest.mark.parametrize(("end", "start"), OVERLAPS)
def test_overlapping_parts_of_a_profile_are_one_table(gap, header_again, end, start):
    rows = profile_rows([0.1, 0.3, 0.5, 0.6, 0.2, 0.3])
    result = pasted([PROFILE_HEADER], rows[:end], gap, [PROFILE_HEADER] * header_again, rows[start:])
    assert (result.totals.layer_count, result.totals.layer_time_ms) == (6, pytest.approx(2.0))
    assert "repeats" in " ".join(result.warnings)


@between
@pytest.mark.parametrize("header_again", [False, True])
@pytest.mark.parametrize(("end", "start"), OVERLAPS)
def test_overlapping_parts_of_a_kernel_table_are_one_table(gap, header_again, end, start):
    rows = kernel_rows([4000, 2500, 1500, 1000, 600, 400])
    result = pasted([KERNEL_HEADER], rows[:end], gap, [KERNEL_HEADER] * header_again, rows[start:])
    assert (result.totals.kernel_count, result.totals.kernel_time_ns) == (60, 10_000)


@pytest.mark.parametrize(
    "table", [[KERNEL_HEADER, *kernel_rows([700, 300])], [PROFILE_HEADER, *profile_rows([0.7, 0.3])]]
)
def test_a_whole_table_that_stands_twice_is_two_runs_with_a_warning(table):
    once, twice = pasted(table), pasted(table, [""], table)
    assert [engine.totals for engine in twice.engines] == [once.totals] * 2
    assert "more than once" in " ".join(twice.engines[0].warnings)


def test_rows_that_are_equal_by_right_all_count():
    row = profile_rows([0.25] * 4)
    assert pasted([PROFILE_HEADER], [row[0]] * 4, row[-1:]).totals.layer_time_ms == 1.0
    assert pasted([KERNEL_HEADER], kernel_rows([500, 500])).totals.kernel_time_ns == 1000


def test_repeated_rows_of_a_csv_and_of_a_json_profile():
    lines = synthetic.kernel_csv({INT8_CONV: (10, 700), FP16_CONV: (10, 200), "copy": (10, 100)}).splitlines()
    assert pasted(lines, lines[2:]).totals.kernel_time_ns == 1000
    rows = [
        f', {{ "name" : "/n{number}/Conv", "timeMs" : 25, "averageMs" : 0.25, "percentage" : 25 }}'
        for number in range(4)
    ]
    assert pasted(["[", '{ "count" : 100 }'], rows[:3], rows[1:], ["]"]).totals.layer_time_ms == 1.0


@between
def test_two_tables_without_headers_are_two_runs(gap):
    result = pasted(profile_rows([0.2, 0.3, 0.5]), gap, profile_rows([0.3, 0.5, 0.7]))
    assert [engine.totals.layer_time_ms for engine in result.engines] == pytest.approx([1.0, 1.5])


@pytest.mark.parametrize(
    "footer", ["INT8: 1.5ms", "fp16 total 1.5 ms", "Total inference time: 1.5ms", "All layers 1.5ms"]
)
def test_a_sum_under_timed_names_is_no_layer(footer):
    result = pasted(["conv1 + relu1 0.5ms", "conv2 input reformatter 0 0.3ms", "conv2 0.7ms", footer])
    assert (result.totals.layer_count, result.totals.layer_time_ms) == (3, pytest.approx(1.5))


OLD_HEADER = "Time(%)      Total Time  {:>10}         Average         Minimum         Maximum  Name"


def old_table(title, counted, names):
    rows = [f"{100 / len(names):7.1f}  {1000:14}  {10:10}  {100.0:14}  {90:14}  {110:14}  {name}" for name in names]
    heading = [f"Generating {title} Statistics...", f"{title} Statistics (nanoseconds)", ""] if title else []
    return [*heading, OLD_HEADER.format(counted), "-------  --------------  ----------", *rows, "", ""]


OTHER_TABLES = {
    "system": ("Operating System Runtime API", "Calls", ["poll", "pthread_cond_wait", "ioctl", "mmap"]),
    "untitled": ("", "Calls", ["poll", "sem_timedwait", "fopen64", "read"]),
    "api": ("CUDA API", "Calls", ["cudaMalloc", "cudaLaunchKernel"]),
    "ranges": ("NVTX Push-Pop Range", "Instances", ["TensorRT:conv1", "inference"]),
    "copies": ("CUDA Memory Operation", "Operations", ["[CUDA memcpy HtoD]", "[CUDA memset]"]),
}


@pytest.mark.parametrize("other", OTHER_TABLES.values(), ids=OTHER_TABLES.keys())
def test_only_the_table_of_kernels_holds_kernels(run, other):
    kernels = old_table("CUDA Kernel", "Instances", [INT8_CONV, FP16_CONV])
    for parts in ((kernels, old_table(*other)), (old_table(*other), kernels)):
        assert {kernel.name for kernel in pasted(*parts).kernels} == {INT8_CONV, FP16_CONV}
    assert run("analyze", write("alone.txt", "\n".join(old_table(*other)))).status == 2


def test_system_calls_without_a_title_or_a_header_are_no_kernels():
    kernels = old_table("CUDA Kernel", "Instances", [INT8_CONV, FP16_CONV])
    result = pasted(kernels, old_table(*OTHER_TABLES["untitled"])[2:])
    assert {kernel.name for kernel in result.kernels} == {INT8_CONV, FP16_CONV}


def test_a_remark_after_a_timed_name_does_not_hide_it():
    lines = ["Reformatting CopyNode for Input Tensor 0 to a1 0.2ms  <-- why?", "a1 + b2 1.1ms (INT8)", "c3 0.7ms"]
    assert pasted(["It took 2.0ms in all", *lines]).totals.layer_time_ms == pytest.approx(2.0)


def test_a_table_without_totals_multiplies_its_averages():
    result = pasted(["Instances,Avg (us),Name", f"10,2.5,{INT8_CONV}", f"4,1.0,{FP16_CONV}"])
    assert result.totals.kernel_time_ns == 29_000 and "rounded average" in result.warnings[0]


def test_entries_cut_from_a_layer_file():
    entries = [json.dumps(synthetic.layer(f"/n{n}/Conv", "CaskConvolution", ["x"], "y"), indent=2) for n in range(3)]
    result = pasted([entries[0][60:] + ",", entries[1] + ",", entries[2] + ",", entries[0][:80]])
    assert [layer.name for layer in result.layers] == ["/n1/Conv", "/n2/Conv"] and "excerpt" in result.warnings[0]


@pytest.mark.parametrize(
    ("line", "node"),
    [
        ("[TRT] [E] 10: [optimizer.cpp::computeCosts::2011] Error Code 10: Internal Error (Could not find any "
         "implementation for node w + QuantizeLinear_3 + Conv_5.)", "Conv_5"),
        ("[E] [TRT] ModelImporter.cpp:949: ERROR: In node 4 with name: /a/Q and operator: QuantizeLinear (parseNode): "
         "INVALID_NODE: Assertion failed", "/a/Q"),
        ("ERROR: Error Code 10: Internal Error (Could not find any implementation for node {ForeignNode[a...b]}.)",
         "{ForeignNode[a...b]}"),
    ],
)  # fmt: skip
def test_the_errors_of_a_build_name_its_node_and_lead_to_lint(line, node):
    result = pasted([line])
    assert f"build failed at {node}" in result.headline and result.next_command.command.startswith("kernelscope lint")


def test_a_remark_after_the_dlas_heading_is_no_layer():
    result = pasted(["Layers running on DLA: none, I think", "Layers running on GPU: conv1, conv2, prob,"])
    assert [layer.name for layer in result.layers] == ["conv1", "conv2", "prob"]


def test_the_dlas_lists_in_either_layout():
    blocks = ["{ForeignNode[Conv_0...Relu_1]}", "{ForeignNode[Conv_3...Relu_4]}"]
    result = pasted(
        ["[I] [TRT] ---------- Layers Running on DLA ----------"],
        [f"[I] [TRT] [DlaLayer] {name}" for name in blocks],
        ["[I] [TRT] ---------- Layers Running on GPU ----------", "[I] [TRT] [GpuLayer] SOFTMAX: Softmax_2"],
    )
    assert "dla-fallback" in ids(result) and [layer.name for layer in result.layers] == [*blocks, "Softmax_2"]


@pytest.mark.parametrize("name", ["polygraphy-run.txt", "build-1.txt"])
def test_an_output_without_times_is_explained_alone_and_passed_over_beside_others(run, name):
    assert run("analyze", REPORTS / name).status == 2
    result = analyze(REPORTS / name, REPORTS / "gate/base.log")
    assert result.totals.latency_ms == 2.4 and f"{name} was passed over" in " ".join(result.warnings)
