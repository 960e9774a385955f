"""`check` passes only runs that finished, and that are of one model at one shape."""

import re
from pathlib import Path

import pytest

from tests.conftest import DATA, SAMPLES, compare, ids
from tests.synthetic import log, write

BASE = (DATA / "faults/reports/gate/base.log").read_text()
AVERAGES = BASE[: BASE.index("=== Performance summary")].rpartition("\n")[0] + "\n"
SUMMARY = BASE[: BASE.index("&&&& PASSED")]
PASSED = BASE[len(SUMMARY) :]
STAMP = "[03/04/2025-10:20:35]"


def checked(run, candidate, *options, baseline=BASE):
    ran = run("check", write("a.log", baseline), write("b.log", candidate), *options)
    return ran.status, " ".join((ran.out + ran.err).split())


@pytest.mark.parametrize("reached", [AVERAGES, SUMMARY], ids=["averages", "summary"])
@pytest.mark.parametrize(
    "last_words",
    [
        "",
        "Killed\n",
        "^C\n",
        "Segmentation fault (core dumped)\n",
        "terminate called after throwing an instance of 'std::bad_alloc'\nAborted\n",
        "slurmstepd: error: *** JOB 7 ON node3 CANCELLED AT 2025-03-04T10:21:00 DUE TO TIME LIMIT ***\n",
        "Error: Process completed with exit code 137.\n",
        f"{STAMP} [E] Error[1]: [runner.cpp::execute::110] Error Code 1: Cuda Runtime (out of memory)\n",
        f"{STAMP} [I] Average on 10 ru",
    ],
)
def test_a_run_that_did_not_reach_its_last_line_fails_on_either_side(run, reached, last_words):
    for candidate, baseline in ((reached + last_words, BASE), (BASE, reached + last_words)):
        status, said = checked(run, candidate, baseline=baseline)
        assert status == 1 and "FAIL finished" in said


def test_a_run_is_unfinished_without_its_banner_and_when_it_is_saved(run):
    assert checked(run, AVERAGES.partition("\n")[2] + "Killed\n")[0] == 1
    run("analyze", write("cut.log", AVERAGES), "-o", "saved.json")
    assert run("check", write("a.log", BASE), "saved.json").status == 1


def test_a_run_that_lost_the_gpu_fails_although_it_says_passed(run):
    error = f"{STAMP} [E] Error[1]: Error Code 1: Cuda Runtime (an illegal memory access was encountered)\n"
    status, said = checked(run, AVERAGES + error + BASE[len(AVERAGES) :])
    assert status == 1 and "illegal memory access" in said


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ("[executionContext.cpp::executeInternal::667] Error Code 1: Cuda Runtime (out of memory)", 1),
        ("IExecutionContext::enqueueV3: Error Code 3: API Usage Error (Parameter check failed)", 1),
        ("[resources.cpp::~ScopedCudaEvent::24] Error Code 1: Cuda Runtime (driver shutting down)", 0),
    ],
)
def test_an_inference_that_failed_spoils_the_times(run, error, status):
    assert checked(run, f"{AVERAGES}{STAMP} [E] Error[1]: {error}\n{BASE[len(AVERAGES) :]}")[0] == status


def test_a_crash_after_the_last_line_is_one_of_the_teardown(run):
    assert checked(run, BASE + "Segmentation fault (core dumped)\n")[0] == 0


def test_an_error_that_the_builder_recovered_from_passes(run):
    error = f"{STAMP} [E] Error[2]: [virtualMemoryBuffer.cpp::resizePhysical::140] Error Code 2: OutOfMemory (none)\n"
    first, _, rest = BASE.partition("\n")
    assert checked(run, f"{first}\n{error}{rest}")[0] == 0


def test_an_excerpt_can_be_allowed_but_a_crash_cannot(run):
    assert checked(run, SUMMARY, "--allow", "cut")[0] == 0
    assert checked(run, SUMMARY + "Segmentation fault\n", "--allow", "cut")[0] == 1
    assert checked(run, SUMMARY[len(AVERAGES) :])[0] == 0, "a summary alone never began with a banner"


def test_stale_exports_beside_a_killed_run_fail(run):
    write("folder/run.log", AVERAGES + "Killed\n")
    write("folder/profile.json", (DATA / "faults/reports/exports/profile.json").read_text())
    assert run("check", write("a.log", BASE), "folder").status == 1


@pytest.mark.parametrize("shape", ["1x3x448x448", "4x224x224x3", "8x3x224x224", "4x3x112x448"])
def test_other_shapes_fail_whatever_the_input_is_called(run, shape):
    for text in (BASE, BASE.replace("for images", "for input.1")):
        status, said = checked(run, text.replace("4x3x224x224", shape))
        assert status == 1 and "--allow shape" in said


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("--shapes=x:1x3x64x64", "--shapes=x:3x1x64x64"),
        ("--optShapes=ids:1x128,mask:1x128", "--optShapes=ids:1x128,mask:2x64"),
        ("--batch=1", "--batch=8"),
    ],
)
def test_shapes_that_only_the_command_gives(run, one, other):
    assert checked(run, log(flags=other), baseline=log(flags=one))[0] == 1
    assert checked(run, log(flags=one), baseline=log(flags=one))[0] == 0


@pytest.mark.parametrize(
    ("change", "is_the_same"),
    [
        ({"resnet50": "mobilenet_v2"}, False),
        ({"resnet50": "resnet18"}, False),
        ({"4x1000": "4x10"}, False),
        ({"resnet50": "model", "4x1000": "4x84x8400"}, False),
        ({"resnet50": "resnet50_qat-fixed"}, True),
        ({"resnet50": "ResNet-50.int8"}, True),
        ({"resnet50": "model"}, True),
        ({"logits": "output0", "images": "input"}, True),
    ],
    ids=str,
)
def test_what_counts_as_one_model(run, change, is_the_same):
    status, said = checked(run, re.sub("|".join(change), lambda found: change[found[0]], BASE))
    assert (status, "--allow model" in said) == (int(not is_the_same), not is_the_same)


@pytest.mark.parametrize(
    ("one", "other", "status"),
    [
        ("yolov8n", "yolov8x", 1),
        ("yolov5s", "yolov8s", 1),
        ("bert_base", "bert_large", 1),
        ("efficientnet_b0", "efficientnet_b4", 1),
        ("face_detector", "face_landmarks", 1),
        ("resnet-18", "resnet-50", 1),
        ("resnet50_ort", "resnet50_modelopt", 0),
        ("detector_v1", "detector_v2", 0),
        ("detector-3f9a2c1", "detector-b7e41d0", 0),
        ("bert_base", "bert_base_smoothquant", 0),
        ("yolov8n", "yolov8n_640_int8", 0),
        ("unet_2025-03-01", "unet_2025-04-12", 0),
    ],
)
def test_members_of_one_family_are_different_models(run, one, other, status):
    assert checked(run, BASE.replace("resnet50", other), baseline=BASE.replace("resnet50", one))[0] == status


def test_engines_that_came_ready_built_are_told_apart_by_their_names(run):
    one, other = (log().replace("--onnx=m.onnx", f"--loadEngine={name}.plan") for name in ("detector", "segmenter"))
    assert checked(run, other, baseline=one)[0] == 1


def test_names_alone_warn_but_leave_the_verdict():
    outcome = compare(write("a.log", BASE), write("b.log", BASE.replace("resnet50", "classifier")))
    assert "may be different models" in outcome.warnings[0] and "timing-mismatch" not in ids(outcome)


def test_layers_that_match_outweigh_names(run):
    for name, model in (("fp16", "resnet18"), ("int8", "classifier")):
        run("analyze", SAMPLES / "resnet18" / name, "-o", saved := Path(f"{name}.json"))
        saved.write_text(re.sub(r'"model": ?("[^"]*"|null)', f'"model": "{model}.onnx"', saved.read_text()))
    assert "classifier.onnx" in Path("int8.json").read_text() and run("check", "fp16.json", "int8.json").status == 0
