"""The self-test's judgement on an engine that a real GPU built, and its whole course on the stand-ins."""

import json
import runpy
from pathlib import Path

import pytest

from kernelscope.analysis import range_kinds
from kernelscope.classify import rules
from kernelscope.model.fix import Fix
from kernelscope.toolchain import naming
from kernelscope.toolchain.versions import Release
from kernelscope.workflows import analyzing, linting
from kernelscope.workflows.fixing import running as fixing
from kernelscope.workflows.self_test import judging, models
from tests.conftest import ROOT, SAMPLES
from tests.onnx_checks import build_faults, faults


@pytest.fixture(scope="module")
def linted(tmp_path_factory):
    runpy.run_path(str(SAMPLES / "make_model.py"))["main"](folder := tmp_path_factory.mktemp("model"))
    return linting.lint(folder / "resnet.onnx", Release(8, 6))


def failed(linted, folder=SAMPLES / "repair/original", *, compiled=False):
    lint, structure = linted
    multiplies = [node.name for node in structure.nodes if node.op in ("Conv", "Gemm")]
    engine = analyzing.analyze([folder], analyzing.Options())
    return {claim.name for claim in judging.judge("", engine, lint, multiplies, compiled=compiled) if not claim.held}


def test_everything_holds_on_real_engines(linted):
    assert not failed(linted)
    assert not failed(linted, ROOT / "tests/data/runs/bert-counters/int8-qdq", compiled=True)
    assert not failed(linted, ROOT / "tests/data/searches/bert/repair", compiled=True)


def test_it_fails_without_rules_for_the_kernels(linted, monkeypatch):
    kept = [file for file in rules.shipped_files() if file.name == "layers.toml"]
    monkeypatch.setattr(rules, "shipped_files", lambda: kept)
    assert "kernels are classified" in failed(linted)


def test_it_fails_when_kernels_lose_their_layers(linted, monkeypatch):
    monkeypatch.setattr(range_kinds, "too_many_layers", lambda *_: True)
    monkeypatch.setattr(range_kinds, "LAYER", 0)
    assert {"kernels map to layers", "layers map to nodes"} <= failed(linted)


def test_it_fails_when_layers_lose_their_nodes(linted, monkeypatch):
    monkeypatch.setattr(naming, "nodes_in_name", lambda name: [])
    Path("run").mkdir()
    trace = next((SAMPLES / "repair/original").glob("trace.*"))
    Path("run", trace.name).write_bytes(trace.read_bytes())
    assert "layers map to nodes" in failed(linted, Path("run"))


def test_it_fails_when_lint_describes_another_engine(linted):
    assert failed(linted, SAMPLES / "repair/fixed") == {"lint predicts the engine"}


@pytest.mark.slow
def test_the_built_in_models_build_and_give_lint_something_to_find():
    convolutions, attention = models.convolutions(Path()), models.attention(Path())
    assert faults(convolutions) and not faults(attention) and not build_faults(convolutions, attention)


@pytest.mark.slow
def test_a_trace_of_another_model_fails_the_self_test_and_the_file_is_fit_to_share(run, fake_gpu):
    ran = run("doctor", "--self-test")
    text = Path("kernelscope-self-test.json").read_text()
    held = {(claim["model"], claim["name"]): claim["held"] for claim in json.loads(text)["claims"]}
    assert ran.status == 1 and "FAILED   convolutions: layers map to nodes" in ran.out
    assert held["convolutions", "fix writes a model"] and held["attention", "fix writes a model"], text
    assert held["attention", "lint expects it to build"] and len(held) == 11
    assert len(text) < 100_000 and "/tmp" not in text and str(Path.home()) not in text


@pytest.mark.slow
def test_ctrl_c_during_its_fix_stops_the_self_test(run, fake_gpu, monkeypatch):
    stopped = Fix(model="convolutions.onnx", tensorrt="10", interrupted=True)
    monkeypatch.setattr(fixing, "fix", lambda _: (stopped, None))
    assert run("doctor", "--self-test").status == 130 and not Path("kernelscope-self-test.json").exists()
