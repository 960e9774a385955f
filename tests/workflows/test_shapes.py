"""Workloads of several shapes, from end to end. The stand-in GPU is slower for each axis that a profile leaves open."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import kernelscope
from kernelscope.support.errors import KernelscopeError
from tests import networks, transformers
from tests.conftest import SAMPLES, analyze

BATCHES = ["--shapes", "x:1x32x8x8@0.7", "--shapes", "x:16x32x8x8@0.3"]
SERVED = [(1, 8), (8, 8), (8, 24), (3, 64), (8, 64)]


@pytest.fixture
def gpu(fake_gpu, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_VALUES", "512")
    monkeypatch.setenv("TRT_FAKE_VERSION", "8.6.0")


def ragged(shapes=SERVED, seeds=2):
    return [transformers.sentences(*shape, seed) for shape in shapes for seed in range(seeds)]


def fixed(**given):
    options = {"calib": ragged(), "duration": 0.1, "max_error": 0.3, "max_builds": 4} | given
    return kernelscope.fix("model.onnx", "fixed.onnx", **options).to_dict()


def holds(profile, name, shape):
    return bool(np.all(np.less_equal(profile["min"][name], shape) & np.less_equal(shape, profile["max"][name])))


def replayed(run, folder, weights):
    """The report of a stored run, held against its engines' own samples."""
    stored, expected = analyze(folder), {}
    for name in ("fp16", "int8"):
        records = {shape: json.loads(Path(folder, f"{name}-at-{shape}/engine.json").read_text()) for shape in weights}
        expected[name] = sum(weights[shape] * np.median(record["compute_ms"]) for shape, record in records.items())
    assert {total.name: total.latency_ms for total in stored.weighted} == pytest.approx(expected)
    assert {pair.shape: pair.weight for pair in stored.comparisons} == pytest.approx(weights)
    lesson = f"Weighted over {len(weights)} shapes, int8 is {expected['fp16'] / expected['int8']:.2f}× as fast as fp16"
    for form in ("text", "markdown", "html"):
        printed = " ".join(run("analyze", folder, "--format", form).out.split())
        assert lesson in printed and all(f"{shape}, {weight:.0%}" in printed for shape, weight in weights.items())
    return stored


def test_profile_says_at_which_shapes_int8_wins_and_the_stored_run_says_the_same(run, fake_gpu, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_VALUES", str(4 * 32 * 8 * 8))
    monkeypatch.setenv("TRT_FAKE_PAIRS_MS", "0.3")
    networks.chain("model.onnx", "batch", 32, 8, layers=3)
    ran = run("profile", "model.onnx", *BATCHES, "--quantize", "qdq", "--duration", "0.1", "-o", "run")
    said = " ".join(ran.out.split())
    assert "It wins at 16x32x8x8 (30% of the inferences). It loses at 1x32x8x8 (70% of the inferences)." in said
    assert ran.err.count("Built ") == 2
    assert replayed(run, "run", {"1x32x8x8": 0.7, "16x32x8x8": 0.3}).lessons[0] in said


def test_a_run_of_several_shapes_on_a_gpu_is_replayed(run):
    stored = replayed(run, SAMPLES / "shapes", {"1x64x56x56": 0.5, "4x64x56x56": 0.3, "32x64x56x56": 0.2})
    largest = {engine.variant.at.engine: engine for engine in stored.engines if engine.name.endswith("32x64x56x56")}
    assert all(name in [row.class_ for row in largest[name].classes] for name in ("fp16", "int8"))


def test_profile_takes_its_shapes_from_ragged_batches_and_calibrates_on_all(run, gpu):
    transformers.embedder("model.onnx")
    Path("batches").mkdir()
    for number, batch in enumerate(ragged([(1, 8), (1, 8), (4, 24)], 1)):
        np.savez(f"batches/{number}.npz", **batch)
    ran = run(
        "profile",
        "model.onnx",
        "--calib",
        "batches",
        "--quantize",
        "calibrate",
        "--duration",
        "0.1",
        "--format",
        "json",
    )
    assert [(pair["shape"], round(pair["weight"], 2)) for pair in ran.json["comparisons"]] == [
        ("1x8", 0.67),
        ("4x24", 0.33),
    ]
    assert "Using " not in ran.err


def test_a_built_engine_is_timed_in_the_profile_that_takes_each_shape(run, gpu):
    networks.chain("model.onnx", "batch", 32, 8, layers=3)
    data = np.random.default_rng(0).standard_normal((40, 32, 8, 8), "f4")
    result = fixed(calib=data, shapes=BATCHES[1::2])
    assert result["status"] == "fixed" and result["padding"] is None
    assert [(one["min"]["x"][0], one["max"]["x"][0]) for one in result["profiles"]] == [(1, 1), (16, 16)]
    again = run("profile", result["engine"], *BATCHES, "--duration", "0.1", "--format", "json").json
    assert again["weighted"][0]["latency_ms"] == pytest.approx(result["fixed_ms"])


def test_fix_pads_into_buckets_where_that_is_harmless_and_faster(gpu):
    transformers.embedder("model.onnx")
    result = fixed()
    assert result["measured"] and result["fixed_ms"] < result["fp16_ms"] / 1.5 and result["fixed_error"] < 0.1
    assert result["padding"]["values"] == {"input_ids": 0, "attention_mask": 0}
    assert {one["min"]["input_ids"][1] for one in result["profiles"]} == {
        one["max"]["input_ids"][1] for one in result["profiles"]
    }
    assert result["fixed_ms"] == pytest.approx(sum(one["weight"] * one["fixed_ms"] for one in result["shapes"]))
    assert len(result["shapes"]) == len(SERVED) and result["memory_bytes"] > result["fp16_memory_bytes"]
    built = json.loads(Path(result["engine"]).read_text())["profiles"]
    assert [one["input_ids"] for one in built] == [[one[end]["input_ids"] for end in one] for one in result["profiles"]]
    config = Path(result["triton_config"]).read_text()
    assert Path(result["triton_config"]).parent == Path(result["engine"]).parent and "TYPE_INT32" in config
    assert f'"{len(built) - 1}" ]' in config and "does not pad" in result["serving"]
    totals = {total.name: total.latency_ms for total in analyze(result["run_folder"]).weighted}
    assert totals["fp16"] == pytest.approx(result["fp16_ms"]) and min(totals.values()) == pytest.approx(
        result["fixed_ms"]
    )
    assert "Shapes and profiles" in Path(result["run_folder"], "report.html").read_text()


def test_tensorrt_8_gets_the_faster_form_only_in_profiles_that_fix_an_axis(gpu):
    transformers.embedder("model.onnx")
    unmeasured = fixed(measure=False, tensorrt="8.6")
    assert not unmeasured["edits"] and Path("fixed.onnx").read_bytes() == Path("model.onnx").read_bytes()
    result = fixed(max_builds=6)
    assert "flatten-tokens" in {edit["action"] for edit in result["edits"]} and result["padding"]["values"]
    assert any("one length or one batch size" in warning for warning in result["warnings"])
    assert not any("in its faster form" in trial["what"] for trial in result["trials"])


def test_outputs_for_each_token_are_judged_without_the_padding(gpu):
    transformers.embedder("model.onnx", pools=False)
    result = fixed(max_profiles=3)
    assert result["padding"]["lengthened"] == {"y0": [1]} and result["fixed_error"] < 0.1 and not result["unchecked"]


@pytest.mark.parametrize(("heeds", "given"), [(False, {}), (True, {"padding": False})])
def test_no_length_is_padded_where_that_changes_the_outputs_or_is_forbidden(gpu, heeds, given):
    transformers.embedder("model.onnx", heeds_the_mask=heeds)
    result = fixed(**given)
    assert not (result["padding"] or {}).get("values")
    assert all(
        one["padded"] is None or one["padded"]["input_ids"][1] == one["shapes"]["input_ids"][1]
        for one in result["shapes"]
    )


def test_profiles_that_are_wrong_at_an_end_are_not_delivered(gpu, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_WRONG_ROWS", "16")
    transformers.embedder("model.onnx")
    result = fixed(max_shapes="input_ids:16x64", max_builds=4)
    assert all(one["max"]["input_ids"][0] < 16 for one in result["profiles"][1:]) and result["output"]
    assert any(re.search(r"At 16x\d+, its outputs are 200% from FP16's", warning) for warning in result["warnings"])


def test_two_blocks_show_what_to_fix_before_profiles_are_built(gpu, capfd):
    transformers.embedder("model.onnx", blocks=5)
    Path("batches").mkdir()
    for number, batch in enumerate(ragged()):
        np.savez(f"batches/{number}.npz", **batch)
    result = fixed(calib="batches", max_builds=3)
    trials = [json.loads(line) for line in Path(result["run_folder"], "history.jsonl").read_text().splitlines()[1:]]
    probes = {one["offer"]["what"]: one["times"] for one in trials if one["offer"]["stage"] == "probe"}
    gains = {what: times["rivals-excerpt"][0] / times["excerpt"][0] for what, times in probes.items()}
    assert gains == pytest.approx(
        {"one shape": 1.68, "a fixed length": 1.6, "a fixed batch": 1.05, "a narrower range": 1}, rel=0.04
    )
    assert result["builds"] == 2 and result["padding"]["values"]


@pytest.mark.parametrize("release", ["8.6", "10.7"])
def test_without_a_gpu_the_proposed_profiles_take_every_shape_as_it_is(release):
    transformers.embedder("model.onnx")
    result = fixed(measure=False, tensorrt=release, min_shapes="input_ids:1x4", max_shapes="input_ids:16x96")
    profiles, words = result["profiles"], shlex.split(result["build_command"])
    assert 1 < len(profiles) <= 4 and result["padding"] is None
    for name in ("input_ids", "attention_mask"):
        assert all(
            any(holds(one, name, (rows, length)) for one in profiles)
            for rows in range(1, 17)
            for length in range(4, 97)
        )
    largest = ["x".join(map(str, one["max"]["input_ids"])) for one in profiles]
    assert [word for word in words if "maxShapes" in word] == [
        f"--maxShapes=input_ids:{one},attention_mask:{one}" for one in largest
    ]
    if release == "8.6":
        assert words.count("trtexec") == len(profiles) == result["one_engine_command"].count("--trt-opt-shapes")
        assert len({word for word in words if "saveEngine" in word}) == len(profiles) and "--profile=0" not in words
    else:
        assert f"--profile={len(profiles) - 1}" in words and result["one_engine_command"] is None
    config = Path("fixed.config.pbtxt").read_text()
    assert "max_batch_size: 16" in config and "dims: [ -1 ]" in config and "dims: [ 32 ]" in config
    assert ("TYPE_INT64" in config) == (release != "8.6")


def test_one_shape_has_one_profile_and_padded_data_is_one_shape():
    transformers.embedder("model.onnx")
    result = fixed(measure=False, calib=transformers.sentences(200, 16), batch=8, tensorrt="10")
    shapes = dict.fromkeys(("input_ids", "attention_mask"), [8, 16])  # noqa: RUF024
    assert result["profiles"] == [dict.fromkeys(("min", "opt", "max"), shapes)] and not result["shapes"]
    assert "minShapes" not in result["build_command"] and "dims: [ 8, 32 ]" in Path("fixed.config.pbtxt").read_text()
    assert fixed(measure=False, calib=ragged([(8, 16)], 25))["profiles"] == result["profiles"]


def test_a_scheme_and_lint_keep_the_shapes(run):
    networks.chain("model.onnx", "batch", 32, 8, layers=3)
    np.save("data.npy", np.random.default_rng(0).standard_normal((40, 32, 8, 8), "f4"))
    advised = run("lint", "model.onnx", *BATCHES, "--max-shapes", "x:32x32x8x8", "--format", "json").json["next_step"]
    first = run(*shlex.split(advised.replace("DATA.npy", "data.npy"))[1:], "--format", "json").json
    assert [one["weight"] for one in first["shapes"]] == [0.7, 0.3] and first["profiles"][-1]["max"]["x"][0] == 32
    again = fixed(calib="data.npy", scheme=first["scheme"], measure=False)
    assert again["profiles"] == first["profiles"]
    assert run("lint", "model.onnx", "--shapes", "x:1x32x9x8", "--shapes", "x:16x32x8x8").status == 2


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"max_shapes": "input_ids:8x32"}, "The data has input_ids:3x64.*beyond --max-shapes"),
        ({"shapes": ["input_ids:1x8", "input_ids:2x8"]}, "for attention_mask"),
        ({"shapes": ["input_ids:1x8", "input_ids:2x8"], "batch": 4}, "Leave out --batch"),
        (
            {
                "shapes": [{"input_ids": [n, 8], "attention_mask": [n, 8]} for n in (1, 4)],
                "min_shapes": "input_ids:2x8",
            },
            "--shapes has",
        ),
    ],
)
def test_shapes_that_contradict_each_other_are_refused(given, said):
    transformers.embedder("model.onnx")
    with pytest.raises(KernelscopeError, match=said):
        fixed(measure=False, **given)


def test_too_few_samples_for_neighbours_are_refused_with_the_number_that_will_do():
    transformers.embedder("model.onnx")
    options = {"metric": "neighbours", "max_drop": "50%", "measure": False, "tensorrt": "8.6"}
    with pytest.raises(KernelscopeError, match="at least 53 with --calib"):
        fixed(calib=transformers.sentences(45, 8), **options)
    assert fixed(calib=transformers.sentences(53, 8), **options)["metric"]["samples"] >= 21


@pytest.mark.slow
def test_the_benchmark_serves_the_result_as_its_account_says(gpu, monkeypatch):
    from benchmarks.gpu import workload_table

    for name, value in {"USUAL": (2, 16), "MOST": (8, 32), "MAX_DROP": "30%"}.items():
        monkeypatch.setattr(workload_table, name, value)
    monkeypatch.setenv("KERNELSCOPE_PYTHON", workload_table.sys.executable)
    Path("task").mkdir()
    transformers.embedder("task/model.onnx")
    for seed, part in enumerate(("calibration", "test")):
        np.savez(f"task/{part}.npz", **transformers.sentences(60, 12, seed))
    quickly = ["--batches", "16", "--max-builds", "3", "--no-cuda-graph"]
    assert workload_table.main(["task", "results", *quickly, "--only", "search", "printed", "race"]) == 0
    row = json.loads(Path("row.json").read_text())
    assert Path("run/fixed.engine").is_file()
    assert row["printed_profiles_are_the_results"] and len(row["least_cosine_at_each_end"]) == 2 * len(row["profiles"])
    assert min(row["least_cosine_at_each_end"].values()) > 0.99 and row["neighbours_of_sentences"]["fixed"] > 0.9
    assert row["enqueue"]["speedup"] > 1.3
