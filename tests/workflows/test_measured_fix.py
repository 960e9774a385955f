"""`fix` from end to end, with the stand-ins in tests/fakes for everything that needs a GPU."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from kernelscope.search import loop
from kernelscope.search.proposers import rebuild
from tests import networks, transformers
from tests.conftest import analyze
from tests.onnx_checks import faults, feeders, samples_for


@pytest.fixture
def fix(fake_gpu):
    networks.inputs_only("model.onnx")
    return ["fix", "model.onnx", "-o", "fixed.onnx", "--duration", "0.1", "--format", "json"]


def test_the_repair_is_timed_delivered_and_never_built_twice(run, fix):
    given = Path("model.onnx").read_bytes()
    ran = run(*fix, "--run", "run")
    result = ran.json
    assert ran.status == 0 and result["measured"] and result["status"] == "fixed"
    assert result["fixed_ms"] < result["original_ms"] < result["fp16_ms"]
    assert [(trial["name"], trial["kept"]) for trial in result["trials"]][:3] == [
        ("fp16", False), ("original", False), ("repair", True),
    ]  # fmt: skip
    assert "  repair: 0." in ran.err and "--onnx=fixed.onnx" in result["build_command"]
    assert not faults("fixed.onnx") and Path("model.onnx").read_bytes() == given
    assert (
        json.loads(Path("run/fix.json").read_text()) == result and "fixed.onnx" in Path("run/report.html").read_text()
    )
    assert [engine.name for engine in analyze("run").engines] == ["fp16", "original", "fixed"]
    (timings,) = Path("cache").glob("*.timings")
    assert timings.read_bytes() == b"+" * result["builds"]
    assert run(*fix).json["builds"] == 0


def test_when_fp16_wins_the_result_has_no_pairs(run, fix, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_PAIRS_MS", "1.5")
    result = run(*fix).json
    assert result["status"] == "keep-fp16" and result["verdict"].startswith("Keep FP16")
    assert result["fixed_ms"] == result["fp16_ms"] and not feeders("fixed.onnx", "QuantizeLinear")


def test_a_float_model_without_data_is_for_timing_only(run, fix):
    networks.residual("model.onnx")
    result = run(*fix).json
    assert result["status"] == "not-written" and result["timing_only"] and "for timing only" in result["verdict"]
    assert result["fixed_ms"] < result["fp16_ms"] and not [*Path().glob("fixed.*"), *Path().glob("*/fixed.engine")]
    assert not run(*fix, "--calib", samples_for("model.onnx")).json["timing_only"]


def test_when_the_repair_crashes_the_builder_the_model_stays_as_it_was(run, fix, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_INT8", "crash")
    monkeypatch.setenv("TRT_FAKE_FROM", "3")
    result = run(*fix).json
    assert result["status"] == "unchanged" and "signal 11" in result["trials"][2]["failure"]
    assert Path("fixed.onnx").read_bytes() == Path("model.onnx").read_bytes()


def test_an_interrupt_writes_the_best_so_far_and_a_second_call_resumes(run, fix, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_VERSION", "8.6.0")  # it has optimization levels, so that there is a fourth build
    with monkeypatch.context() as stuck:
        stuck.setenv("TRT_FAKE_INT8", str(pids := Path("pids").absolute()))
        stuck.setenv("TRT_FAKE_FROM", "4")
        with subprocess.Popen([sys.executable, "-m", "kernelscope", *fix], stdout=subprocess.PIPE) as process:
            while process.poll() is None and not pids.exists():
                time.sleep(0.05)
            process.send_signal(signal.SIGTERM)
            result = json.load(process.stdout)
    assert process.returncode == 130 and result["interrupted"] and result["status"] == "fixed"
    assert not faults("fixed.onnx")
    assert [trial["reused"] for trial in run(*fix).json["trials"]][:4] == [True, True, True, False]


def test_without_a_gpu_it_exits_3_and_names_no_measure(run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    ran = run("fix", networks.inputs_only("model.onnx"), "-o", "fixed.onnx")
    assert ran.status == 3 and "--no-measure" in ran.err and not Path("fixed.onnx").exists()


def test_a_build_that_ran_out_of_memory_is_reported_as_that(run, fix, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_INT8", "out of memory")
    ran = run(*fix)
    assert ran.status == 2 and "Memory ran out" in ran.err and not Path("fixed.onnx").exists()


@pytest.mark.slow
def test_a_build_that_overruns_the_limit_is_stopped_and_the_draft_is_delivered(run, fix, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_INT8", str(pids := Path("pids").absolute()))
    result = run(*fix, "--time-limit", "20s").json
    assert result["status"] == "fixed" and not result["measured"] and result["fixed_ms"] is None
    assert "stopped before its speed was measured" in result["verdict"] and not faults("fixed.onnx")
    assert not any(
        psutil.pid_exists(int(pid)) and psutil.Process(int(pid)).status() != "zombie"
        for pid in pids.read_text().split()
    )


@pytest.mark.slow
def test_a_model_that_was_not_timed_comes_with_the_time_that_it_has_to_beat(run, fix, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_INT8", str(Path("pids").absolute()))
    result = run(*fix, "--calib", samples_for(networks.residual("model.onnx")), "--time-limit", "30s").json
    assert result["status"] == "fixed" and not result["measured"]
    assert any(warning.startswith("Plain FP16 took ") for warning in result["warnings"])


def test_with_no_time_at_all_a_float_model_is_delivered_in_fp16(run, fix):
    networks.residual("model.onnx")
    result = run(*fix, "--calib", samples_for("model.onnx"), "--time-limit", "0.01s").json
    assert result["status"] == "keep-fp16" and not result["measured"] and "in time" in result["verdict"]
    assert not feeders("fixed.onnx", "QuantizeLinear")


@pytest.mark.slow
def test_where_an_engine_parts_from_the_cpu_the_place_is_found_and_left_in_float(run, fix, monkeypatch):
    networks.chain("model.onnx", "batch", 32, 8, layers=7)
    np.savez("calib.npz", x=np.random.default_rng(0).standard_normal((32, 32, 8, 8), "f4"))
    monkeypatch.setenv("TRT_FAKE_WRONG", wrong := "/n8/Conv")
    result = run(*fix, "--calib", "calib.npz").json
    assert result["status"] == "fixed" and len(result["int8_nodes"]) == 6 and wrong not in result["int8_nodes"]
    assert any(f"They first part at {wrong}." in warning for warning in result["warnings"])
    assert [group["nodes"] for group in result["in_float"] if "wrong values" in group["why"]] == [[wrong]]


@pytest.mark.slow
@pytest.mark.parametrize("level", ["2", "3"])
def test_a_file_that_one_build_ruins_is_never_delivered(run, fix, monkeypatch, level):
    networks.chain("model.onnx", "batch", 32, 8, layers=7)
    np.savez("calib.npz", x=np.random.default_rng(0).standard_normal((32, 32, 8, 8), "f4"))
    monkeypatch.setenv("TRT_FAKE_WRONG", wrong := "/n8/Conv")
    monkeypatch.setenv("TRT_FAKE_VERSION", "8.6.0")
    monkeypatch.setenv("TRT_FAKE_WRONG_LEVEL", level)
    result = run(*fix, "--calib", "calib.npz").json
    assert wrong not in result["int8_nodes"] and any("where the CPU predicted" in one for one in result["warnings"])
    if level == "3":
        assert result["status"] == "keep-fp16" and "once rightly and once wrongly" in result["verdict"]
        assert not feeders("fixed.onnx", "QuantizeLinear") and not any("Ship" in one for one in result["warnings"])
        assert not any(one["command"] for one in result["front"] if one["int8_share"])


@pytest.mark.slow
def test_a_way_around_a_wrong_engine_counts_only_once_it_is_built_with_full_effort(run, fix, monkeypatch):
    networks.chain("model.onnx", "batch", 32, 8, layers=7)
    np.savez("calib.npz", x=np.random.default_rng(0).standard_normal((32, 32, 8, 8), "f4"))
    monkeypatch.setenv("TRT_FAKE_WRONG", "/n8/Conv")
    monkeypatch.setenv("TRT_FAKE_VERSION", "8.6.0")
    monkeypatch.setattr(loop, "PROPOSERS", [one for one in loop.PROPOSERS if one is not rebuild.propose])
    result = run(*fix, "--calib", "calib.npz").json
    assert result["status"] == "keep-fp16" and "was not built with full effort" in result["verdict"]
    assert not any(one["command"] for one in result["front"] if one["int8_share"])


@pytest.mark.slow
def test_a_rewrite_is_taken_back_on_two_blocks_first(run, fix, monkeypatch):
    monkeypatch.setenv("TRT_FAKE_VERSION", "8.6.0")
    monkeypatch.setenv("TRT_FAKE_PAIRS_MS", "-0.3")
    transformers.encoder("model.onnx", blocks=5, tokens=8, size=64, heads=1)
    np.savez("calib.npz", **transformers.feed(32, 8))
    ran = run(*fix, "--calib", "calib.npz", "--max-error", "0.3", "--batch", "8")
    assert "two blocks: " in ran.err and "without fold-factor" in ran.err
    assert ran.json["status"] == "fixed" and not any("without fold" in trial["what"] for trial in ran.json["trials"])
    assert "flatten-tokens" not in {edit["action"] for edit in ran.json["edits"]}
