"""The inputs in tests/data/faults, each of which stands for a kind of fault, give their right answers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import DATA, SAMPLES, analyze, finding
from tests.synthetic import write

PASTED, STRESS, REPORTS, POSTS = (DATA / "faults" / name for name in ("pasted", "stress", "reports", "posts"))
FP16, INT8 = SAMPLES / "slow-pair/fp16", SAMPLES / "slow-pair/int8"


@pytest.mark.parametrize("case", json.loads((PASTED / "expected.json").read_text()), ids=lambda case: case["kind"])
def test_output_as_people_post_it(run, case):
    result = run(case["args"][0], *(PASTED / name for name in case["args"][1:]), "--format", "json").json
    for path, value in case["expect"].items():
        got = picked(result, *path.split("."))
        assert got == (pytest.approx(value) if isinstance(value, float) else value), path
    ids = [found["id"] for found in result["findings"]]
    assert case["finding"] in (None, *ids) and case["no_finding"] not in ids


def picked(value, key="", *rest):
    if key == "*":
        return [picked(item, *rest) for item in value]
    return picked(value[int(key) if key.isdigit() else key], *rest) if key else value


@pytest.mark.parametrize(
    ("folder", "case"),
    [
        pytest.param(folder, case, id=case["name"])
        for folder in (REPORTS, POSTS)
        for case in json.loads((folder / "cases.json").read_text())
    ],
)
def test_the_gate_excerpts_and_failed_builds(run, monkeypatch, folder, case):
    """Of the answers that a case accepts, kernelscope gives the first."""
    monkeypatch.chdir(folder)
    ran, right = run(*case["args"]), case["right"][0]
    said = " ".join((ran.out + ran.err).lower().split())
    assert ran.status in right["exit"]
    for path, wanted in right.get("json", {}).items():
        got = picked(ran.json, *path.split("."))
        if isinstance(wanted, dict):
            assert all((member in got) == (test == "has") for test, member in wanted.items()), path
        else:
            assert got == pytest.approx(wanted), path
    for words in right.get("mentions", []):
        assert any(word.lower() in said for word in ([words] if isinstance(words, str) else words))
    assert not [word for word in right.get("never", []) if word.lower() in said]


def test_host_latency_is_never_called_gpu_time():
    result = analyze(PASTED / "latency-only-a.txt")
    assert (result.totals.latency_ms, result.totals.host_latency_ms) == (
        None,
        2.45,
    ) and "copies included" in result.headline


def pasted_pair(run, kind):
    return " ".join(run("compare", *(PASTED / f"{kind}-a-{side}.txt" for side in ("fp16", "int8"))).out.split())


def test_the_headlines_cause_shows_its_evidence_and_fix(run):
    shown = pasted_pair(run, "fix-not-shown")
    assert "1 Q/DQ node runs alone" in shown and "Fix: Quantize every consumer" in shown


def test_a_batchnorm_before_an_add_is_named(run):
    assert "between the convolution and its add: /n2/BatchNormalization" in pasted_pair(run, "unfolded-batchnorm")


@pytest.fixture
def here(monkeypatch):
    monkeypatch.chdir(shutil.copytree(STRESS, "stress"))


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        ("base.log slow3x.log", 1, "+200.0%"),
        ("times_base.json times_slow.json", 1, "+100.0%"),
        ("base.log failed.log", 1, "trtexec failed"),
        ("good failed_stale --max-slowdown 5% --min-share int8=80%", 1, "trtexec failed"),
        *(
            (f"kern.csv kern.csv --fail-on {name}", 1, "Cannot tell")
            for name in ("launch-bound", "sync-in-inference", "transfer-bound", "unstable-clocks", "host-bound")
        ),
        (f"{FP16} {INT8} --max-slowdown= --min-share int8=10%", 2, "not a percentage"),
        (f"{FP16} {INT8} --max-slowdown 5% --max-slowdown 50%", 1, "the limit is +5.0%"),
        (f"{FP16} {INT8} --min-share int8=80% --min-share int8=10%", 1, "80.0%"),
        (f"{INT8} {INT8} --fail-on qdq-breaks-fusion", 1, "breaks fusion"),
        (f"{INT8} {INT8} --max-share conv=10%", 1, "conv is"),
        (f"{INT8} {INT8} --max-share attention=10% --min-share conv=10%", 0, "attention is 0.0%"),
    ],
)
def test_the_gate(run, here, arguments, status, says):
    ran = run("check", *arguments.split())
    assert ran.status == status and says in " ".join((ran.out + ran.err).split())


@pytest.mark.parametrize(
    ("path", "engines", "says"),
    [
        ("two_gpus", 2, "different GPUs"),
        ("fp16_log_int8_layers", 2, "did not allow INT8"),
        ("times_vs_profile", 2, "add up to 1.000 ms"),
        ("two_runs_stats.json", 2, ""),
        ("cut_gpu_trace.csv", 0, "in the middle of a row"),
        ("folder_with_empty", 0, "profile.json is empty"),
    ],
)
def test_nothing_is_merged_or_dropped_in_silence(run, here, path, engines, says):
    ran = run("analyze", path, "--format", "json")
    assert len(ran.json["engines"]) == engines and says in ran.err


def figures(path):
    result = analyze(path)
    return result.totals, result.classes, [layer.name for layer in result.layers], result.warnings


@pytest.mark.parametrize(
    ("pasted", "clean"),
    [
        ("wrap100_timing.log", "base.log"), ("compose.log", "base.log"), ("jenkins.log", "base.log"),
        ("wrap120_kern.csv", "kern.csv"), ("gha_kern.csv", "kern.csv"), ("wrap120_dump.log", "dump.log"),
        ("quoted_dump.log", "dump.log"), ("colour_layers.json", "good/layers.json"),
        ("sgr0_profile.log", "wrap80_profile.log"),
    ],
)  # fmt: skip
def test_a_paste_gives_what_the_clean_file_gives(here, pasted, clean):
    assert figures(pasted) == figures(clean)


def test_a_total_is_no_layer_and_a_copy_no_missing_row(here):
    totals = analyze("wrap80_profile.log").totals
    assert (totals.layer_count, totals.layer_time_ms) == (4, 1.0)
    assert not analyze("name_first_nvprof.csv").warnings


def test_summarize_tells_failed_and_cut_runs(run, here):
    rows = run("summarize", "fleet", "--workers", "1", "--format", "json").json
    assert [row["status"] for row in rows] == ["cut", "cut", "failed", "ok"] and all(row["error"] for row in rows[:3])
    assert run("summarize", "allbad", "--workers", "1").status == 2


def test_no_user_is_named(run, here, monkeypatch):
    monkeypatch.setenv("HOME", str(home := Path("alice").absolute()))
    assert "alice" not in run("analyze", home, "--format", "markdown").out
    for folder in ("/mnt/c/Users/alice", "/data/alice/models", "/nfs/home/alice", "D:\\work\\alice"):
        log = write("path.log", Path("wsl_path.log").read_text().replace("/mnt/c/Users/alice", folder))
        shown = run("analyze", log, "--format", "markdown").out
        assert "net.onnx" in shown and "alice" not in shown


def test_an_input_behind_a_link_is_never_replaced(run, here):
    Path("linked").mkdir()
    Path("linked/profile.json").symlink_to("../profile.json")
    assert "never changed" in run("analyze", "linked", "-o", "profile.json").err


@pytest.mark.parametrize("closed", [1, 2])
def test_a_closed_stream_leaves_the_gates_answer(here, closed):
    command = [sys.executable, "-m", "kernelscope", "check", "base.log", "base.log"]
    assert subprocess.run(command, preexec_fn=lambda: os.close(closed), stdout=subprocess.DEVNULL).returncode == 0


def test_limits_are_kept_and_said(run, here):
    write("long.log", Path("base.log").read_text() + "x" * (33 << 19) + "\n")
    assert "over 16 MiB" in run("analyze", "long.log").err
    write("deep/1/2/3/4/5/6/7/8/9/run.log", Path("base.log").read_text())
    shutil.copy("base.log", "deep")
    assert "more than 8 folders deep" in run("analyze", "deep").err


def test_a_saved_analysis_refuses_or_names_what_it_cannot_honour(run):
    run("analyze", INT8, "-o", "saved.json")
    assert run("analyze", "saved.json", "--device", "0").status == 2
    assert "--rules had no effect" in run("analyze", "saved.json", "--rules", write("mine.toml", "")).err
    assert finding(analyze("saved.json"), "qdq-breaks-fusion").edits
