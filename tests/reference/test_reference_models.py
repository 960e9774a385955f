"""Models in several placements, against the engines that TensorRT 8.6 built from them."""

import json
import lzma
import random
import re
import runpy
import shutil
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import onnx
import pytest

import kernelscope
from tests.conftest import SHARED, analyze, finding
from tests.onnx_checks import build_faults, error_between, faults, fixed, left_for_accuracy, samples_for

pytestmark = pytest.mark.usefixtures("shared")
MODELS = SHARED / "models"
MANIFEST = MODELS / "manifest.json"
CASES = {case["name"]: case for case in json.loads(MANIFEST.read_text())} if MANIFEST.exists() else {}
WITH_MODEL = [name for name, case in CASES.items() if "model" in case]
BUILT = [name for name in WITH_MODEL if "engine" in CASES[name]]
RESNET_ADDS = {f"/{block}/Add" for block in (3, 4, 5, 7, 8, 9)}


@cache
def _filler():
    return runpy.run_path(str(MODELS / "fill_weights.py"))["load"]


def model(name):
    onnx.save(_filler()(MODELS / CASES[name]["model"]), path := f"{name}.onnx")
    return path


@pytest.mark.parametrize("name", BUILT)
def test_lint_foretells_the_float_writers_and_the_slow_placements(name):
    result, expect = kernelscope.lint(model(name), tensorrt="8.6"), CASES[name]["expect"]
    assert set(result.float_writers) == set(expect["float_writers"])
    family = name.partition("-")[0]
    best = min(min(CASES[other]["expect"]["graph_ms"]) for other in BUILT if other.startswith(family))
    assert ("slow" in set(result.findings.severity)) == (min(expect["graph_ms"]) > 1.1 * best)


@pytest.mark.parametrize("name", WITH_MODEL)
def test_every_placement_comes_out_clean_and_builds(name):
    result = fixed(path := model(name), tensorrt="rtx", calib=samples_for(path))
    assert not faults("fixed.onnx", "rtx") and not faults("fixed.onnx", "8.6") and not build_faults("fixed.onnx")
    assert result["fixed_error"] < (0.1 if name.endswith("fp32") else max(0.03, 2.5 * result["original_error"]))
    assert not result["dropped"] and not left_for_accuracy(result)


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("onnxruntime-default", "int32-bias"), ("torch-ao", "uint8"), ("modelopt-default", "fp16-scale"),
        ("nncf", None), ("onnxruntime-symmetric", None), ("float", None),
    ],
)  # fmt: skip
@pytest.mark.parametrize("tensorrt", ["8.6", "11"])
def test_every_exporters_file_comes_out_clean_and_builds(name, refusal, tensorrt):
    path, plain = (MODELS / "exporters" / f"{stem}.onnx" for stem in (name, "float"))
    refused = {kind for kind, fault in faults(path, "8.6").items() if fault["severity"] == "refused"}
    assert refusal in refused if refusal else not refused
    fixed(path, tensorrt=tensorrt, calib=samples_for(path) if name == "float" else None)
    assert not faults("fixed.onnx", tensorrt) and not build_faults("fixed.onnx")
    assert error_between(plain, "fixed.onnx") < 0.03


def edited_nodes(result, action):
    return {edit.node for edit in finding(result, "qdq-breaks-fusion").edits if edit.action == action}


def renamed_at_random(name):
    """The model and its engine's files, with names that tell nothing."""
    proto, chance = onnx.load(model(name)), random.Random(name)
    names = {node.name: f"n{chance.getrandbits(48):x}" for node in proto.graph.node}
    pattern = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
    for node in proto.graph.node:
        node.name = names[node.name]
    onnx.save(proto, "renamed.onnx")

    def rename(text):
        return pattern.sub(lambda found: names[found[0]], text)

    engine = Path(shutil.copytree(MODELS / CASES[name]["engine"], "engine", copy_function=shutil.copyfile))
    engine.chmod(0o755)
    for file in list(engine.iterdir()):
        file.with_suffix("").write_bytes(lzma.decompress(file.read_bytes()))
        file.unlink()
    (engine / "layers.json").write_text(rename((engine / "layers.json").read_text()))
    with closing(sqlite3.connect(engine / "trace.sqlite")) as database, database:
        database.create_function("renamed", 1, lambda text: text and rename(text))
        database.execute("UPDATE StringIds SET value = renamed(value)")
    return engine, names


@pytest.mark.parametrize(("name", "action"), [("resnet-inputs", "add-pair"), ("resnet-ort", "remove-pair")])
def test_the_edits_are_at_the_six_adds_whatever_their_names(name, action):
    expected = RESNET_ADDS | ({"/10/GlobalAveragePool"} if action == "add-pair" else set())
    engine = MODELS / CASES[name]["engine"]
    assert (
        edited_nodes(analyze(engine), action)
        == edited_nodes(analyze(engine, model=Path(model(name))), action)
        == expected
    )
    engine, names = renamed_at_random(name)
    assert edited_nodes(analyze(engine, model=Path("renamed.onnx")), action) == {names[node] for node in expected}


@pytest.mark.parametrize("name", [name for name in BUILT if name.endswith("modelopt")])
def test_model_optimizers_engines_get_no_edits(name):
    engine = MODELS / CASES[name]["engine"]
    for given in (None, model(name)):
        assert kernelscope.analyze(engine, model=given).edits.empty
        assert kernelscope.compare(engine.with_name(name.replace("modelopt", "fp16")), engine, model=given).edits.empty


def test_another_model_is_not_taken_for_the_engines():
    result = analyze(MODELS / "engines/resnet-inputs", model=Path(model("yolo-inputs")))
    assert "Give the model that the engine was built from" in result.warnings[0]
    assert edited_nodes(result, "add-pair") >= RESNET_ADDS
