"""Errors, fallbacks and warnings in logs; calibration caches; and the tables of Triton and PyTorch."""

import random
import struct

import pytest

from kernelscope.capture import failures
from kernelscope.toolchain import message_rules
from tests.conftest import DATA, analyze, compare
from tests.synthetic import FP16_CONV, INT8_CONV, log, write

POSTS = DATA / "faults/posts"
ERRORS = [rule for rule in message_rules.load().rules if rule.level == "error"]
LOGGERS = (
    "{}", "ERROR: [TRT]: {}", "[05/06/2025-07:08:09] [TRT] [E] {}", "ERROR: [Torch-TensorRT] - {}",
    "2025-05-06 07:08:09.123 [E:onnxruntime:Default, tensorrt_execution_provider.h:58 log] [2025-05-06   ERROR] {}",
)  # fmt: skip
NO_KERNEL = "[E] Error[10]: Could not find any implementation for node /a/Conv + PWN(/a/Sigmoid, /a/Mul)."
BUILT = "[I] [TRT] Engine generation completed in 3.5 seconds."


def pasted(*lines, **options):
    return analyze(write("paste.txt", "\n".join(lines) + "\n"), **options)


def outcomes(result):
    return {message.id: message.outcome for message in result.messages}


@pytest.mark.parametrize("rule", ERRORS, ids=lambda rule: rule.id)
def test_each_error_is_explained_alike_under_any_logger_and_by_our_own_builds(rule):
    *before, line = rule.examples[0].strip().splitlines()
    result = pasted(*before, random.Random(rule.id).choice(LOGGERS).format(line), "Done.")
    assert (result.verdict.status, result.verdict.cause, result.setup.failed) == ("failed", rule.id, True)
    complaint = {"error": "The build failed\nSee the log.", "said": line, "missing": False, "node": -1, "kind": None}
    error = failures.from_worker(complaint, log=rule.examples[0])
    assert error.kind == "out-of-memory" or f"{result.verdict.text} {rule.remedy}" in str(error)


def test_the_nodes_inside_a_fused_name_are_all_named():
    result = pasted(NO_KERNEL)
    assert result.messages[0].onnx_nodes == ["/a/Conv", "/a/Sigmoid", "/a/Mul"]
    assert (result.setup.failure.node, result.messages[0].whose) == ("/a/Conv", "model")


def test_an_error_that_a_later_engine_hides_is_the_verdict():
    result = pasted(NO_KERNEL, BUILT)
    assert outcomes(result) == {"no-kernel-for-fusion": "hidden"} and not result.setup.failed
    assert "may not be the one that was asked for" in result.verdict.text


def test_an_unknown_error_before_an_engine_is_quoted():
    result = pasted("[E] [TRT] 2: Error Code 2: Internal Error (Something new)", BUILT)
    assert not result.setup.failed and "Something new" in result.warnings[0]


def test_the_cause_is_the_error_that_was_not_got_over():
    stale = (POSTS / "deepstream-3.txt").read_text().splitlines()[:-1]
    assert pasted(*stale, NO_KERNEL).verdict.cause == "no-kernel-for-fusion"
    parser = '[6] Assertion failed: scaleAllPositive && "Scale coefficients must all be positive"'
    assert pasted("[E] Network must have at least one output", parser).verdict.cause == "scale-not-positive"


def test_the_throwaway_engine_of_a_calibration_is_not_the_build():
    result = pasted(BUILT, "[I] [TRT] Starting Calibration.", "[W] [TRT] CUDA lazy loading is not enabled.")
    assert not result.setup.built and "does not show how the build ended" in result.headline


def test_trtexec_builds_once_so_an_error_that_it_passed_did_no_harm(run):
    path = write("run.log", log().replace("[I] Compute Capability: 8.6", NO_KERNEL))
    assert outcomes(analyze(path)) == {"no-kernel-for-fusion": "harmless"} and run("check", path, path).status == 0


def test_a_fallback_outranks_the_times_and_fails_the_gate(run):
    plain, fell = (
        write("a.log", log()),
        write("b.log", log(lines=["INT8 not supported by platform. Trying FP16 mode."])),
    )
    assert analyze(fell).verdict.status == compare(plain, fell).verdict.status == "fell-back"
    assert analyze(plain, POSTS / "deepstream-1.txt").verdict.cause == "fp16-without-calibration"
    assert run("check", plain, fell).status == 1


def test_users_add_errors_and_rules_check_tests_them(run):
    mine = write(
        "mine.toml",
        """
        [[error]]
        id = "our-plugin"
        match = 'acme: bad size for (?P<layer>\\S+)'
        whose = "model"
        title = "Our plugin takes only even sizes"
        remedy = "Pad the input."
        examples = ["acme: bad size for /warp"]
        """,
    )
    result = pasted("acme: bad size for /neck/warp", rules=[mine])
    assert (result.verdict.cause, result.setup.failure.node) == ("our-plugin", "/neck/warp")
    assert run("rules", "check", mine).status == 0
    for old, new, says in (
        ("for /warp", "/warp", "does not match"),
        ('"model"', '"mine"', "whose"),
        ("(?P", "((?P", "bad pattern"),
    ):
        assert says in run("rules", "check", write("bad.toml", mine.read_text().replace(old, new))).err


def test_a_name_from_a_log_stays_text(run):
    path = write("paste.txt", "Tensor <script>\x9b31m is uniformly zero\n")
    run("analyze", path, "-o", "report.html")
    assert "&lt;script&gt;" in (page := path.with_name("report.html").read_text()) and "Name: <script>" not in page
    assert "\x9b" not in run("analyze", path).out


def cache(scales):
    lines = [f"{name}: {struct.pack('>f', scale).hex().lstrip('0') or 0}" for name, scale in scales.items()]
    return write("calib.cache", "\n".join(["TRT-100300-MinMaxCalibration", *lines, ""]))


@pytest.mark.parametrize(
    ("scale", "fault"),
    [
        (0.0, "cache-zero-scale"), (-1.0, "cache-zero-scale"), (float("nan"), "cache-huge-scale"),
        (1e30, "cache-huge-scale"), (80.0, None), (1e-6, None),
    ],
)  # fmt: skip
def test_a_bad_scale_is_named(scale, fault):
    result = analyze(cache({"x": 0.1, "onnx::Add: 7": scale, "(Unnamed Layer* 3) [Constant]_output": 0.0, "y": 0.2}))
    assert [(one.id, one.names) for one in result.messages] == ([(fault, ["onnx::Add: 7"])] if fault else [])


def test_a_cache_is_held_against_the_model():
    model = POSTS / "net.onnx"
    assert [one.names for one in analyze(POSTS / "scales-4.txt", model=model).messages] == [["mid_act"]]
    assert outcomes(analyze(POSTS / "scales-5.txt", model=model)) == {"cache-of-another-model": "warning"}


def test_a_cache_beside_an_engines_files_is_no_second_engine():
    write("run.log", log())
    folder = cache({"x": 0.0}).absolute().parent
    assert not analyze(folder).engines and outcomes(analyze("run.log", "calib.cache")) == {
        "cache-zero-scale": "warning"
    }


def test_each_load_of_perf_analyzer_is_a_run():
    request = "Avg request latency: {} usec (overhead 9 usec + queue {} usec + compute input 10 usec + compute infer {} usec + compute output 1 usec)"  # noqa: E501
    result = pasted(
        "Request concurrency: 1",
        request.format(1030, 10, 1000),
        "Request concurrency: 8",
        request.format(9020, 8000, 1000),
    )
    assert [(run.name, run.totals.latency_ms) for run in result.engines] == [("concurrency 1", 1), ("concurrency 8", 1)]
    assert "89% of a request is waiting in the queue" in result.engines[1].verdict.text


def torch_table(rows, total="10.000ms"):
    header = "Name  Self CPU %  Self CPU  CPU total %  CPU total  CPU time avg  Self CUDA  Self CUDA %  CUDA total"
    lines = [
        f"{name}  0.00%  {cpu}  0.00%  {cpu}  {cpu}  {gpu}  10.00%  {gpu}  {gpu}  0 b  -1.50 Kb  0 b  0 b  5"
        for name, cpu, gpu in rows
    ]
    return write("table.txt", "\n".join([header, *lines, f"Self CUDA time total: {total}", ""]))


def test_pytorchs_table_counts_kernels_once_and_knows_what_was_cut(run):
    kernels = [(INT8_CONV, "0.000us", "6.000ms"), (FP16_CONV, "0.000us", "500.000us")]
    others = [("infer", "1.000ms", "0.000us"), ("infer", "0.000us", "9.000ms"), ("Memcpy HtoD", "0.000us", "1.000ms")]
    result = analyze(torch_table([*others, *kernels]))
    assert (result.totals.kernel_count, result.totals.kernel_time_ns) == (10, 6_500_000)
    assert result.totals.missing_share == pytest.approx(2.5 / 9)
    for rows in ([others[1], *kernels], [("aten::conv2d", "1.000ms", "6.000ms")]):
        refused = run("analyze", torch_table(rows))
        assert refused.status == 2 and "export_chrome_trace" in refused.err


def test_pytorchs_table_needs_no_header():
    whole = POSTS / "torch-1.txt"
    assert pasted(*whole.read_text().splitlines()[3:]).totals == analyze(whole).totals


def test_the_parsers_reason_may_name_the_node():
    lines = (
        "[E] [TRT] ModelImporter.cpp:949: ERROR: ModelImporter.cpp:195 In function parseNode:",
        "[6] Invalid Node - /a/Q",
    )
    assert pasted(*lines).setup.failure.node == "/a/Q"
