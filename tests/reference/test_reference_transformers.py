"""Transformers, and engines of TensorRT 10 and 11."""

import pytest

from kernelscope.analysis.reformats import only_copies
from kernelscope.model.vocabulary import UNKNOWN
from tests.browsing import follow_a_finding
from tests.conftest import SHARED, analyze, compare, finding, ids
from tests.reference.test_reference_models import CASES, MODELS

pytestmark = pytest.mark.usefixtures("shared")
ENGINES, MODERN, PUBLIC = MODELS / "engines", SHARED / "modern", SHARED / "public"
SWIN, VIT_L = MODERN / "rtxpro6000-swin-t-trt11.3", MODERN / "agxorin-vit-l-dense-sparse"
METRIC3D, VILBERT = MODERN / "rtx3080-metric3d-v2-trt10.16", PUBLIC / "nsys-sqlite/a10-vilbert"
RT_DETR = [MODERN / f"rtx4090-rtdetr-{flags}-trt10.9" for flags in ("int8", "int8-fp16")]
COUNTED = [name for name, case in CASES.items() if "counters" in case]


def cause(outcome, wanted):
    return next(row.delta_ms for row in outcome.causes if row.id == wanted)


def test_unfused_attention_leads_with_a_baseline_or_without():
    for result in (compare(ENGINES / "bert-fp16", ENGINES / "bert-inputs"), analyze(ENGINES / "bert-inputs")):
        first = result.findings[0]
        assert first.id == result.verdict.cause == "unfused-attention"
        assert "a GEMM, a softmax and a GEMM in TF32" in first.summary and first.fix.startswith("Add Q/DQ pairs")


@pytest.mark.parametrize("placement", ["bmm", "kernelscope", "modelopt"])
def test_well_quantized_berts_raise_no_alarm(placement):
    engine = ENGINES / f"bert-{placement}"
    assert ids(analyze(engine)) == ids(compare(ENGINES / "bert-fp16", engine)) == []


def test_the_screen_says_what_the_time_outside_the_multiplies_does(run):
    shown = " ".join(run("analyze", ENGINES / "bert-inputs").out.split())
    assert "no-multiply time: norms" in shown and "In compiled blocks: projections" in shown


def test_a_patch_embedding_is_left_in_float():
    (outcome,) = analyze(MODELS / "timm-vit-run").comparisons
    assert ids(outcome) == ["shape-unfriendly"] and "reformat" in outcome.findings[0].summary
    assert {(e.action, e.node) for e in outcome.findings[0].edits} == {("remove-pair", "/patch_embed/proj/Conv")}


def test_fp16_comes_before_int8():
    assert "The softmax alone is 21%" in finding(analyze(METRIC3D), "unfused-attention").summary
    assert all("FP16 comes before INT8" in analyze(path).verdict.text for path in (METRIC3D, VILBERT))


def test_sparse_gemms_are_a_gain_and_no_accident():
    outcome = compare(VIT_L / "dense.sqlite.xz", VIT_L / "sparse.sqlite.xz")
    assert cause(outcome, "sparse-math") == pytest.approx(-3.6, abs=0.05) and "build-variance" not in ids(outcome)


def test_fp8_gets_no_verdict_on_int8():
    outcome = compare(SWIN / "fp16", SWIN / "fp8")
    assert "INT8" not in outcome.verdict.text
    assert finding(outcome, "unfused-activation").cost_ms == pytest.approx(0.2, abs=0.02)
    assert {layer.role for layer in outcome.candidate.layers if layer.name.count("+__mye") == 2} == {"gemm"}
    described = analyze(SWIN / "fp8/profile.json.xz", SWIN / "excerpt/fp8-layers-first12.json.xz")
    assert "fp8" in {layer.precision for layer in described.layers[:12]} and "INT8" not in described.verdict.text


def test_a_build_log_and_a_profile_log_are_one_engine():
    outcome = compare(*RT_DETR)
    assert (outcome.baseline_median_ms, outcome.candidate_median_ms) == pytest.approx((0.835, 0.670), abs=0.001)
    assert cause(outcome, "fused-attention") < 0 and "FP16" not in outcome.verdict.text


@pytest.mark.parametrize("path", [*RT_DETR, PUBLIC / "trtexec-json/a100-yolo26n-qat"], ids=lambda path: path.name)
def test_every_edit_is_at_a_node_that_needs_it(path):
    result = analyze(path)
    types = {operator.node: operator.op for layer in result.layers for operator in layer.operators}
    edits = [edit for found in result.findings for edit in found.edits]
    assert edits and {types[edit.node] for edit in edits if edit.node} <= {"Add", "MatMul", "Mul", "BatchNormalization"}
    assert not [edit for edit in edits if (edit.tensor or "").startswith(("Reformatted", "__my"))]


def test_generated_quantize_kernels_count_as_that():
    result = analyze(PUBLIC / "trtexec-json/a100-yolo26n-qat")
    generated = [layer for layer in result.layers if layer.name.startswith("__myl") and layer.role == "quantize"]
    assert len(generated) >= 48


def test_weights_that_are_already_four_bit_get_no_ceiling():
    engines = analyze(PUBLIC / "nsys-sqlite/orin-nano-vlm").engines
    assert all("already 4-bit" in engine.verdict.text and not engine.ceiling for engine in (engines[0], engines[2]))


@pytest.mark.parametrize(
    "path",
    [
        *(ENGINES / name for name in CASES if name.startswith("bert") and "engine" in CASES[name]),
        MODELS / "timm-vit-run/fp16", MODELS / "timm-vit-run/int8", METRIC3D, VILBERT, *RT_DETR, SWIN / "fp16",
        SWIN / "fp8", VIT_L / "dense.sqlite.xz", VIT_L / "sparse.sqlite.xz",
    ],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)  # fmt: skip
def test_nearly_all_of_the_time_has_a_role(path):
    assert sum(row.roles.get(UNKNOWN, 0) for row in analyze(path).classes) < 0.02


@pytest.mark.parametrize("name", COUNTED)
def test_the_labels_are_those_of_the_counters_with_them_and_without(name):
    engine, expected = MODELS / CASES[name]["engine"], CASES[name]["expect"]["tensor_math"]
    for paths in ([engine], [engine, MODELS / CASES[name]["counters"]]):
        result = analyze(*paths)
        labelled = [kernel for kernel in result.kernels if kernel.name in expected]
        assert len(labelled) == len(expected) and not result.engines
        assert all(kernel.precision == expected[kernel.name] for kernel in labelled)


@pytest.mark.parametrize(
    "path",
    [
        *(ENGINES / f"bert-{name}" for name in ("bmm", "calibrated", "fp16", "inputs", "kernelscope", "modelopt")),
        *(MODELS / "timm-vit-run" / name for name in ("fp16", "int8")),
        VIT_L / "dense.sqlite.xz",
    ],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_no_time_in_a_transformer_is_unknown(path):
    assert UNKNOWN not in {row.class_ for row in analyze(path).classes}


def test_counters_of_another_engine_label_nothing():
    result = analyze(ENGINES / "bert-bmm", MODELS / "counters/bert-fp16.csv.xz")
    assert "counted kernels are in the trace" in " ".join(result.engines[1].warnings)
    assert not any(kernel.is_counted for kernel in result.engines[0].kernels)


def test_a_missing_fp16_flag_is_said_and_concat_copies_convert_nothing():
    result = analyze(PUBLIC / "trtexec-json/a100-yolo26n-ptq")
    assert "lacked --fp16" in result.findings[0].summary
    assert (sum(map(only_copies, result.layers)), len(result.reformats)) == (34, 45)


def test_pairs_that_replace_costlier_copies_are_not_charged():
    unet = MODERN / "orinnano-unet-trt10.16"
    outcome = compare(unet / "fp16", unet / "int8_qat_v4")
    assert outcome.verdict.status == "healthy" and "qdq-breaks-fusion" not in ids(outcome)


def test_the_costliest_blamed_layer_has_a_remedy_and_overlapping_fixes_agree():
    worst = analyze(PUBLIC / "trtexec-json/a100-resnet18-qat").findings[0].details[0]
    assert worst.name.endswith("Conv_9") and worst.remedy == "The edit at Add_36 mends it."
    nano = compare(*(PUBLIC / f"trtexec-log/nano-yolov4tiny-{precision}" for precision in ("fp16", "int8")))
    assert finding(nano, "fp32-fallback").overlaps == ["no-fast-int8"] and "--fp16 alone" in nano.findings[1].fix


@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize("path", [PUBLIC / "trtexec-json/a100-yolo26n-qat", RT_DETR[0]], ids=lambda path: path.name)
def test_a_reader_can_follow_a_finding_in_the_browser(opened, path, width):
    follow_a_finding(opened("analyze", path, viewport={"width": width, "height": 800}))
