"""Every command that a report suggests can be run as it is printed."""

import ast
import re
import shlex
from html import unescape
from pathlib import Path

import numpy as np
import onnx
import pytest
import typer.main

from kernelscope import cli
from kernelscope.model import commands
from tests import networks
from tests.conftest import DATA, ROOT, RUNS, SAMPLES
from tests.onnx_checks import fixed
from tests.quantize import models

SLOW, LOGS = SAMPLES / "slow-pair", DATA / "faults/reports"
PROFILE = LOGS / "exports/profile.json"
REPORTS = [
    *(("analyze", SAMPLES / name) for name in ("slow-pair", "resnet18", "repair")),
    ("compare", SLOW / "fp16", SLOW / "int8"),
    ("analyze", RUNS / "bert-counters/int8-qdq/trace.sqlite.xz"),
    ("analyze", RUNS / "batch-sweep"),
    ("analyze", PROFILE),
    ("compare", PROFILE, PROFILE),
    ("analyze", LOGS / "errors-1.txt"),
    ("lint", "model.onnx", "--tensorrt", "8.6"),
]
NEED_A_GPU = ("profile", "capture")


def real(words):
    command = typer.main.get_command(cli.app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def printed(run, report):
    text = run(*report).out.replace("\\\n", " ")
    page = run(*report, "--format", "html").out
    found = [*re.findall(r"^Next: (.*)", text, re.M), *map(unescape, re.findall(r"<(?:kbd|code)>(.*?)</", page))]
    # A subcommand alone is only a mention.
    return {tuple(words[1:]) for line in found if line.startswith("kernelscope ") if (words := shlex.split(line))[2:]}


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: f"{report[0]}-{Path(report[1]).name}")
def test_each_suggested_command_runs(run, report):
    """Without a GPU, the commands that build are only parsed, and `fix` does not measure."""
    networks.inputs_only("model.onnx")
    sizes = onnx.load("model.onnx").graph.input[0].type.tensor_type.shape.dim
    np.save(commands.DATA, np.ones([size.dim_value for size in sizes], np.float32))
    gpu = "H100" if report[1] != PROFILE else "Orin"
    values = {"PATH": report[1], "BASELINE": report[1], "CANDIDATE": report[-1], "NAME": gpu, "MS": 1, "MS,MS": "1,2"}
    suggested = printed(run, report)
    assert suggested
    for words in suggested:
        words = [str(values.get(word, word)) for word in words]
        words = ["model.onnx" if word.endswith(".onnx") and "fixed" not in word else word for word in words]
        command, arguments = real(words)
        command.make_context(words[0], arguments)
        if words[0] not in NEED_A_GPU:
            ran = run(*words, *["--no-measure"] * (words[0] == "fix"))
            assert ran.status == 0 or (ran.status, words[0]) == (1, "lint"), (words, ran.err)


def test_the_source_spells_only_real_options():
    trees = (ast.parse(file.read_text(encoding="utf-8")) for file in (ROOT / "kernelscope").rglob("*.py"))
    calls = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]
    spelled = [call for call in calls if getattr(call.func, "attr", "") == "spell"]
    assert len(spelled) > 10
    for call in (call for call in spelled if isinstance(call.args[0], ast.Constant)):
        known = {flag for option in real(call.args[0].value.split())[0].params for flag in option.opts}
        assert set(commands.option_words(**{keyword.arg: True for keyword in call.keywords if keyword.arg})) <= known


def test_lints_next_step_keeps_the_release_and_the_way_to_the_model(run, monkeypatch, tmp_path):
    networks.inputs_only(model := tmp_path / "my model.onnx")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    words = shlex.split(run("lint", model, "--tensorrt", "8.6").out.split("Next:")[1].replace("\\\n", " "))
    assert words[2] == "../my model.onnx" and words[-2:] == ["--tensorrt", "8.6"]
    assert str(tmp_path) not in run("lint", model, "--format", "html").out


DATA_IN_A_FOLDER = ("--data", "my data/set.npz", "--reference", "models/float.onnx", "--max-drop", "2%")


@pytest.mark.parametrize(
    ("report", "kept"),
    [
        (("lint", "models/slow.onnx", "--tensorrt", "8.6"), ""),
        (("fix", "models/float.onnx", "-o", "out/fixed.onnx", "--calib", "my data/set.npz", "--max-drop", "4%"), "4%"),
        (("evaluate", "models/int8.onnx", *DATA_IN_A_FOLDER), "2%"),
        (("evaluate", "models/int8.onnx", *DATA_IN_A_FOLDER, "--by", "layer"), "2%"),
    ],
    ids=["lint", "fix", "evaluate", "evaluate-by-layer"],
)
def test_each_suggested_command_runs_as_it_stands_with_the_model_in_a_subfolder(run, report, kept):
    for folder in ("models", "my data"):
        Path(folder).mkdir()
    models.classifier(factors=models.spread(factor=400, loud=1), layers=5)
    np.savez("my data/set.npz", **(data := models.samples(count=160, labelled=True)))
    fixed("model.onnx", "models/int8.onnx", calib={"x": data["x"][:8]}, max_error="1000%")
    Path("model.onnx").rename("models/float.onnx")
    networks.inputs_only("models/slow.onnx")
    report = (*report, *["--no-measure"] * (report[0] == "fix"))
    front = run(*report, "--format", "json").json.get("front", [])
    suggested = printed(run, report) | {tuple(shlex.split(one["command"])[1:]) for one in front if one["command"]}
    assert suggested
    for words in suggested:
        command, arguments = real(list(words))
        assert Path(command.make_context(words[0], arguments).params["model"]).is_file(), words
        if words[0] not in NEED_A_GPU:
            assert not kept or words[words.index("--max-drop") + 1] == kept, words
            ran = run(*words, *["--no-measure"] * (words[0] == "fix"))
            assert ran.status == 0 or (ran.status == 1 and not ran.err), (words, ran.err)
