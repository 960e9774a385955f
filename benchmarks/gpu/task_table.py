"""`fix` on pretrained tasks, timed and scored afterwards by a script that shares no code with it.

    python -m benchmarks.gpu.task_table TASKS RESULTS resnet50 vit distilbert

Each TASKS/NAME holds model.onnx, Model Optimizer's modelopt.onnx, calibration.npz and test.npz. The search sees only
the calibration data. Each row is added to RESULTS/table.jsonl.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from kernelscope.graph import loading
from kernelscope.graph.ir import files
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.toolchain import versions

BATCH, TENSORRT = 32, "8.6"
FIGURES = ("status", "gpu", "tensorrt", "builds", "minutes", "int8_share", "fp16_ms", "fixed_ms", "metric")
TRIAL_FIGURES = ("name", "what", "latency_ms", "error", "build_s", "kept")


def search(name, options):
    task, folder = options.tasks / name, options.results / name
    command = [sys.executable, "-m", "kernelscope", "fix", task / "model.onnx", "-o", folder / "fixed.onnx"]
    command += ["--calib", task / "calibration.npz", "--max-drop", "0.01", "--batch", str(BATCH), "--cuda-graph"]
    command += ["--max-builds", options.max_builds, "--time-limit", options.time_limit]
    command += ["--duration", "0.5", "--run", folder / "run"]
    command += ["--tactic-sources", options.tactic_sources] if options.tactic_sources else []
    subprocess.run([*command, "--format", "json"], check=True, stdout=subprocess.DEVNULL)


def reformed(task, target):
    """The float model in the faster forms that `fix` gives it, if there are any. It shows what INT8 itself wins."""
    with np.load(task / "test.npz") as data:
        shapes = {name: [BATCH, *data[name].shape[1:]] for name in data if name != "labels"}
    model = Normalized(loading.load(task / "model.onnx", shapes), versions.chosen(TENSORRT))
    model = model.rewritten(model.paying_rewrites())
    if model.rewrites:
        files.save(model.base, target)


def race(name, options, *more):
    task, folder = options.tasks / name, options.results / name
    if not (other := folder / "reformed.onnx").exists():
        reformed(task, other)
    engines = [f"fp16={task}/model.onnx", f"modelopt={task}/modelopt.onnx", *[f"reformed={other}"] * other.exists()]
    python, script = os.environ.get("KERNELSCOPE_PYTHON", sys.executable), Path(__file__).with_name("time_and_score.py")
    command = [python, script, task / "test.npz", *engines, *more, "--engines", folder / "engines"]
    command += ["--tactic-sources", options.tactic_sources or ""]
    # An engine that fails has a row that says so.
    return subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True).stdout.splitlines()


def rivals(name, options):
    """Their engines are kept for the scoring."""
    print(*race(name, options), sep="\n", flush=True)


def score(name, options):
    folder = options.results / name
    lines = race(name, options, f"fixed={folder}/run/fixed.engine")
    result = json.loads((folder / "run/fix.json").read_text())
    row = {"task": name, **{key: result[key] for key in FIGURES}, "race": [json.loads(line) for line in lines]}
    row["trials"] = [{key: trial[key] for key in TRIAL_FIGURES} for trial in result["trials"]]
    with (options.results / "table.jsonl").open("a") as table:
        print(json.dumps(row), file=table)
    print(json.dumps(row), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--tactic-sources")
    parser.add_argument("--time-limit", default="10m")
    parser.add_argument("--max-builds", default="8")
    parser.add_argument("--only", choices=["search", "rivals", "score"], help="Only scoring needs the GPU to itself.")
    options = parser.parse_args()
    # Scoring builds whichever rivals are missing.
    stages = {None: (search, score), "search": (search,), "rivals": (rivals,), "score": (score,)}[options.only]
    for name in options.names:
        for stage in stages:
            stage(name, options)


if __name__ == "__main__":
    main()
