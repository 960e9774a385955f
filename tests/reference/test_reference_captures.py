"""Real captures from other machines, against the answers in their manifests."""

import csv
import json

import pytest

from kernelscope.model.vocabulary import MULTIPLY_ROLES
from tests.conftest import SHARED, analyze, compare, finding, ids

pytestmark = pytest.mark.usefixtures("shared")
PUBLIC, MEASURED = SHARED / "public", SHARED / "measured"
TRTEXEC = PUBLIC / "trtexec-json"
CASES = [
    pytest.param(folder / case["path"], case["expect"], id=case["path"])
    for folder in (MEASURED, PUBLIC)
    if (folder / "manifest.json").exists()
    for case in json.loads((folder / "manifest.json").read_text())
    if case.get("format") != "pair"
]
# These programs launch only their own kernels, or a plugin's.
OWN_KERNELS = ("cuda_compute", "cuda_time_step", "cuda_initialize", "kmeans", "_kernel<double>", "CalDetection")


@pytest.mark.parametrize(("path", "expect"), CASES)
def test_counts_and_times_are_the_manifests(path, expect, request):
    if path.suffix == ".nsys-rep":
        request.getfixturevalue("real_nsys")
    result = analyze(path)
    totals = result.totals
    for run, wanted in (
        zip(result.engines, expect["per_table"], strict=True) if "per_table" in expect else [(result, expect)]
    ):
        for key in {"kernel_count", "kernel_time_ns", "inferences", "layer_count"} & set(wanted):
            assert getattr(run.totals, key) == wanted[key], key
    for key, value in (("layer_time_ms", totals.layer_time_ms), ("gpu_compute_median_ms", totals.latency_ms)):
        if key in expect:
            assert value == pytest.approx(expect[key], abs=1e-6), key
    if "layer_count" not in expect:
        assert totals.layer_count == expect.get(
            "dump_layer_info_count", expect.get("engine_layer_information_count", totals.layer_count)
        )
    if expect.get("reformat_basis") == "layer_type":
        assert (totals.reformat_count, totals.reformat_time_ms) == pytest.approx(
            (expect["reformat_count"], expect["reformat_time_ms"]), abs=1e-6
        )
    elif "reformat_count" in expect:
        assert totals.reformat_count >= expect["reformat_count"]
    if "layer_kernel_ms" in expect:
        assert {layer.name: layer.time_ms for layer in result.layers} == pytest.approx(
            expect["layer_kernel_ms"], rel=0.005
        )
    for precision, time_ms in expect.get("multiply_ms", {}).items():
        costs = [
            c for c in result.costs if c.role in MULTIPLY_ROLES and c.precision == precision and "gemv" not in c.kernel
        ]
        assert precision == "no_multiply" or sum(cost.time_ms for cost in costs) == pytest.approx(time_ms, rel=0.005)
    if "graph_time_ns" in expect:
        assert totals.hidden_graph_time_ns == expect["graph_time_ns"]
    if result.classes:
        assert sum(row.share for row in result.classes) == pytest.approx(1)
    assert not totals.missing_share

    multiplies = [kernel for kernel in result.kernels if kernel.role in MULTIPLY_ROLES]
    own = [kernel for kernel in result.kernels if any(word in kernel.name for word in OWN_KERNELS)]
    library = [kernel for kernel in result.kernels if kernel not in own]
    assert all(kernel.class_ == kernel.role == "unknown" for kernel in own)
    assert sum(k.time_ns for k in multiplies if k.precision != "unknown") >= 0.98 * sum(k.time_ns for k in multiplies)
    assert sum(k.time_ns for k in library if k.role != "unknown") >= 0.97 * sum(k.time_ns for k in library)


@pytest.mark.parametrize(
    "forms",
    [
        (
            "nsys-sqlite/xavier-levit-dla",
            "nsys-stats-csv/xavier-levit-gpu-trace",
            "nsys-stats-csv/xavier-levit-mangled",
        ),
        ("nsys-sqlite/rtx3090-resnet-fp16", "nsys-stats-csv/rtx3090-resnet-nvtx-names"),
        ("nsys-sqlite/a10-vilbert", "nsys-stats-text/a10-vilbert"),
    ],
)
def test_forms_of_one_capture_give_the_same_classes(forms):
    first, *others = ({row.class_: row.share for row in analyze(PUBLIC / form).classes} for form in forms)
    assert all(other == pytest.approx(first, abs=1e-4) for other in others)


def test_a_cut_paste_says_how_much_is_missing():
    result = analyze(PUBLIC / "pasted" / "old-profile-with-rows-cut.txt")
    assert (result.totals.layer_count, result.totals.layer_time_ms) == (4, pytest.approx(0.55))
    assert "16.61 ms of its 17.16 ms (97%)" in result.warnings[0]


def test_a_log_and_the_json_of_its_run_are_one_engine():
    result = analyze(PUBLIC / "trtexec-log/nano-yolov4tiny-int8", TRTEXEC / "nano-yolov4tiny-int8")
    assert not result.engines
    assert result.totals.layer_time_ms == pytest.approx(42.815611)
    assert result.classes[0].class_ == "fp32"


def test_the_wait_for_the_dla_is_not_blamed_on_reformats():
    result = analyze(TRTEXEC / "xavier-trt7-googlenet-dla")
    assert "DLA" in result.headline and "reformat-overhead" not in ids(result)
    levit = analyze(TRTEXEC / "xavier-levit-dla", PUBLIC / "trtexec-log/xavier-levit-dla")
    assert sum(layer.unit == "dla" for layer in levit.layers) == 16
    assert "dla-fallback" in ids(levit)
    assert "launch-bound" not in ids(analyze(PUBLIC / "nsys-sqlite/xavier-levit-dla"))


def test_an_onnx_runtime_profile_without_kernels_says_so():
    assert "ONNX Runtime profile with no kernel events" in analyze(PUBLIC / "ort-json/cuda-provider-mlp").warnings[0]


def test_every_tensorrt_multiply_among_the_real_names_has_a_precision(run):
    with (PUBLIC / "kernel_names.tsv").open(encoding="utf-8") as file:
        names = [row["name"] for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]
    labels = run("classify", "--format", "json", *(n for n in names if "xmma" in n or "cudnn_" in n)).json
    assert [row["name"] for row in labels if row["role"] in MULTIPLY_ROLES and row["precision"] == "unknown"] == []


def test_missing_residual_qdq_is_found_and_priced():
    pair = compare(TRTEXEC / "a100-resnet18-fp16", TRTEXEC / "a100-resnet18-qat")
    found = pair.findings[0]
    assert found.id == "qdq-breaks-fusion"
    assert found.cost_ms == pytest.approx(0.882568 - 0.545776, rel=0.35)
    writers = [line for line in found.evidence.splitlines() if line.startswith("- ") and ", writes FP" in line]
    assert len(writers) == 13 and "Conv_9" in writers[0] and any("Gemm_257" in line for line in writers)
    assert "MaxPool_12 pools in FP32" in found.evidence
    assert {f"QuantizeLinear_{number}" for number in (40, 65, 101, 126, 162, 187, 223)} <= set(found.layers)
    assert "Add_36" in found.fix and "QuantizeLinear_2" not in found.layers


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        ("trtexec-json/a100-resnet18-fp16", "trtexec-json/a100-resnet18-qat-residual-qgap"),
        ("trtexec-json/a100-resnet18-fp16", "trtexec-json/a100-resnet18-qat-residual"),
        ("trtexec-json/rtx3090-resnet50-fp16", "trtexec-json/rtx3090-resnet50-qat"),
        ("nsys-stats-csv/rtx4050-resnet50-fp16", "nsys-stats-csv/rtx4050-resnet50-int8"),
    ],
)
def test_healthy_pairs_are_left_in_peace(baseline, candidate):
    pair = compare(PUBLIC / baseline, PUBLIC / candidate)
    assert pair.verdict.status == "healthy" and pair.verdict.text.startswith(
        "INT8 is working" if pair.speedup else "INT8 runs 100%"
    )
    assert all(found.share <= 0.10 for found in (*pair.findings, *pair.candidate.findings))
    if "csv" in baseline:
        assert pair.delta_ms is None and not pair.causes and pair.classes and pair.roles
    else:
        assert pair.speedup <= pair.ceiling.speedup < 2


def test_yolo_loses_to_qdq_and_its_calibrated_twin_to_small_layers():
    assert ids(compare(TRTEXEC / "a100-yolo26n-fp16", TRTEXEC / "a100-yolo26n-qat"))[0] == "qdq-breaks-fusion"
    calibrated = compare(TRTEXEC / "a100-yolo26n-fp16", TRTEXEC / "a100-yolo26n-ptq")
    assert ids(calibrated)[0] == "small-workload" and "qdq-breaks-fusion" not in ids(calibrated)


def test_a_jetson_nano_has_no_fast_int8():
    pair = compare(*(PUBLIC / f"trtexec-log/nano-yolov4tiny-{name}" for name in ("fp16", "int8")))
    assert ids(pair)[:2] == ["no-fast-int8", "fp32-fallback"]
    assert "CUDA graph" in pair.warnings[0] and pair.verdict.status == "keep-fp16"
    assert "--fp16" in finding(pair, "fp32-fallback").fix


def test_an_unsteady_run_gets_an_error_bar():
    assert finding(analyze(TRTEXEC / "nano-yolov4tiny-int8"), "unstable-clocks").cost_ms > 1


def test_resnet50_at_batch_one_hardly_uses_int8_and_waits_for_launches():
    pair = compare(MEASURED / "resnet50-b1-fp16", MEASURED / "resnet50-b1-int8")
    assert {"int8-not-used", "launch-bound"} <= set(ids(pair))
    assert pair.candidate.headline == "1% of GPU time runs in INT8, 94% in FP16"


def test_less_kernel_time_does_not_hide_eight_unfused_adds():
    pair = compare(MEASURED / "resnet18-b32-fp16", MEASURED / "resnet18-b32-qdq-conv-only")
    assert pair.candidate.totals.layer_time_ms < pair.baseline.totals.layer_time_ms
    assert "8 adds are not fused" in finding(pair, "qdq-breaks-fusion").evidence


@pytest.mark.parametrize("path", [MEASURED / "resnet50-b1-fp16-graph-hidden", PUBLIC / "nsys-sqlite/orin-nano-vlm"])
def test_hidden_graph_kernels_come_first(path):
    result = analyze(path)
    assert ids(result)[0] == "hidden-graph-kernels" and result.classes[0].class_ == "unknown"


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        *(
            (TRTEXEC / "a100-resnet18-fp16", TRTEXEC / f"a100-resnet18-{name}")
            for name in ("qat", "qat-residual", "qat-residual-qgap", "fp32")
        ),
        *((TRTEXEC / "a100-yolo26n-fp16", TRTEXEC / f"a100-yolo26n-{name}") for name in ("qat", "ptq")),
        (TRTEXEC / "rtx3090-resnet50-fp16", TRTEXEC / "rtx3090-resnet50-qat"),
        (TRTEXEC / "titanrtx-mobilenet-qat-residual", TRTEXEC / "titanrtx-mobilenet-qat"),
        (PUBLIC / "trtexec-log/nano-yolov4tiny-fp16", PUBLIC / "trtexec-log/nano-yolov4tiny-int8"),
        (MEASURED / "resnet50-b1-fp16", MEASURED / "resnet50-b1-int8"),
        *(
            (MEASURED / "resnet18-b32-fp16", MEASURED / f"resnet18-b32-{name}")
            for name in ("int8", "qdq-conv-only", "fp32")
        ),
    ],
    ids=lambda path: path.name,
)
def test_layers_align_and_the_ledger_leaves_little_unexplained(baseline, candidate):
    pair = compare(baseline, candidate)
    assert pair.aligned_share >= 0.85
    assert abs(pair.causes[-1].delta_ms) < 0.002 * pair.baseline_ms and pair.causes[-1].id == "unexplained"
    assert "model" not in [mismatch.kind for mismatch in pair.mismatches]


def test_different_models_on_different_gpus_get_no_verdict_on_int8():
    pair = compare(TRTEXEC / "a100-resnet18-fp16", TRTEXEC / "rtx3090-resnet50-qat")
    assert ids(pair)[0] == "timing-mismatch" and pair.verdict.status == "unknown"
    assert [cause.id for cause in pair.causes] == ["unexplained"]
