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

FIGURES = ("status", "gpu", "tensorrt", "builds", "minutes", "int8_share", "fp16_ms", "fixed_ms", "metric")
TRIAL_FIGURES = ("name", "what", "latency_ms", "error", "build_s", "kept")


def search(name, options):
    task, folder = options.tasks / name, options.results / name
    command = [sys.executable, "-m", "kernelscope", "fix", task / "model.onnx", "-o", folder / "fixed.onnx"]
    command += ["--calib", task / "calibration.npz", "--max-drop", "0.01", "--batch", "32", "--cuda-graph"]
    command += ["--max-builds", "8", "--time-limit", options.time_limit, "--duration", "0.5", "--run", folder / "run"]
    command += ["--tactic-sources", options.tactic_sources] if options.tactic_sources else []
    subprocess.run([*command, "--format", "json"], check=True, stdout=subprocess.DEVNULL)


def score(name, options):
    task, folder = options.tasks / name, options.results / name
    python, script = os.environ.get("KERNELSCOPE_PYTHON", sys.executable), Path(__file__).with_name("time_and_score.py")
    engines = [f"fp16={task}/model.onnx", f"modelopt={task}/modelopt.onnx", f"fixed={folder}/run/fixed.engine"]
    command = [python, script, task / "test.npz", *engines, "--engines", folder / "engines"]
    command += ["--timing-cache", timings] if (timings := folder / "run/fixed.timing.cache").exists() else []
    # An engine that fails has a row that says so.
    lines = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True).stdout.splitlines()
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
    parser.add_argument("--only", choices=["search", "score"], help="Searches may share a GPU, and scoring may not.")
    options = parser.parse_args()
    for name in options.names:
        for stage in (search, score):
            if options.only in (None, stage.__name__):
                stage(name, options)


if __name__ == "__main__":
    main()
