"""`fix` on pretrained tasks with its default bound, timed and scored afterwards by code that shares nothing with it.

    python -m benchmarks.gpu.task_table TASKS RESULTS resnet50 vit whisper:8 --scorers score.py

Each TASKS/NAME holds model.onnx, Model Optimizer's modelopt.onnx, calibration.npz and test.npz. A number after the name
is its batch. The search sees only the calibration data. A file data.txt holds the options that give it in another form,
such as photographs and their labels. All searches and some rivals' builds run side by side, and the last timing has the
GPU to itself. Each row is added to RESULTS/table.jsonl.
"""

import argparse
import json
import os
import runpy
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.gpu import sharing

BATCH, RIVALS_AT_ONCE = 32, 6
FIGURES = (
    "status",
    "measured",
    "verdict",
    "warnings",
    "builds",
    "minutes",
    "int8_share",
    "fp16_ms",
    "fixed_ms",
    "metric",
)
TRIAL_FIGURES = ("name", "what", "latency_ms", "error", "build_s", "kept")


class Task(NamedTuple):
    name: str
    batch: int
    given: Path
    results: Path


def _data_options(task):
    """In data.txt, {} stands for the task's folder."""
    file = task.given / "data.txt"
    words = shlex.split(file.read_text()) if file.exists() else ["--calib", "{}/calibration.npz"]
    return [word.format(task.given) for word in words]


def search(options, variables, task):
    command = [sys.executable, "-m", "kernelscope", "fix", task.given / "model.onnx", "-o", task.results / "fixed.onnx"]
    command += [*_data_options(task), "--batch", str(task.batch), "--cuda-graph"]
    command += ["--time-limit", options.time_limit, "--duration", "0.1", "--run", task.results / "run"]
    command += ["--tactic-sources", options.tactic_sources] if options.tactic_sources else []
    variables = os.environ | variables | {"KERNELSCOPE_CACHE": str(task.results / "cache")}
    with (task.results / "fix.log").open("w") as log:
        subprocess.run(command, check=False, stdout=log, stderr=log, env=variables)


def _engines(options, task, stage, *models):
    """An engine that fails has a row that says so."""
    command = [options.python, Path(__file__).with_name("time_and_run.py"), stage, task.given / "test.npz", *models]
    command += ["--batch", str(task.batch), "--folder", task.results / "engines"]
    command += ["--tactic-sources", options.tactic_sources or ""]
    done = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def _rivals(task):
    return [f"fp16={task.given}/model.onnx", f"modelopt={task.given}/modelopt.onnx"]


def _models(task):
    """Where `fix` had no time to build its model, it is built here."""
    written = [file for file in (task.results / "run/fixed.engine", task.results / "fixed.onnx") if file.exists()]
    return [*_rivals(task), *(f"fixed={file}" for file in written[:1])]


def float_session(model):
    """On the GPU if ONNX Runtime has it, without TF32."""
    import onnxruntime

    getattr(onnxruntime, "preload_dlls", list)()
    on_gpu = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    providers = [("CUDAExecutionProvider", {"use_tf32": 0})] * on_gpu + ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model, providers=providers)


def _float_outputs(task):
    session = float_session(task.given / "model.onnx")
    data = dict(np.load(task.given / "test.npz"))
    names = [entry.name for entry in session.get_inputs()]
    starts = range(0, len(data[names[0]]), task.batch)
    batches = [session.run(None, {name: data[name][at : at + task.batch] for name in names}) for at in starts]
    return [np.concatenate(output) for output in zip(*batches, strict=True)]


def _scorer(options, task):
    """The task's own, else top-1 where there are labels, else the cosine with the float model."""
    own = runpy.run_path(options.scorers)["SCORERS"] if options.scorers else {}
    if task.name in own:
        return task.name, own[task.name]
    with np.load(task.given / "test.npz") as data:
        labels = data.get("labels")
    if labels is not None:
        return "top-1", lambda outputs: 100 * np.mean(outputs[0].argmax(1) == labels)
    theirs = _float_outputs(task)[0]

    def cosine(outputs):
        one, other = (values.reshape(len(values), -1).astype("f8") for values in (outputs[0], theirs))
        return np.mean((one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1))

    return "cosine", cosine


def scores(task, name, scorer):
    files = (task.results / "engines").glob("*.npz")
    found = {file.stem: float(scorer(list(np.load(file).values()))) for file in files}
    return name, {engine: round(score, 4) if np.isfinite(score) else None for engine, score in found.items()}


def row(task, race, scored):
    saved = task.results / "run/fix.json"
    result = json.loads(saved.read_text()) if saved.exists() else {}
    return {
        "task": task.name,
        **{key: result.get(key) for key in FIGURES},
        "scored_by": scored[0],
        "race": [engine | {"score": scored[1].get(engine["name"])} for engine in race],
        "trials": [{key: trial[key] for key in TRIAL_FIGURES} for trial in result.get("trials", ())],
        "remedies": result.get("remedies"),
    }


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("names", nargs="+", metavar="NAME[:BATCH]")
    parser.add_argument("--scorers", help="a file whose SCORERS maps a task's name to a function of its outputs")
    parser.add_argument("--python", default=os.environ.get("KERNELSCOPE_PYTHON", sys.executable), help="with TensorRT")
    parser.add_argument("--tactic-sources")
    parser.add_argument("--time-limit", default="10m")
    parser.add_argument("--only", choices=["search", "score"])
    return parser.parse_args()


def search_all(options, variables, tasks):
    with ThreadPoolExecutor(len(tasks)) as searches, ThreadPoolExecutor(RIVALS_AT_ONCE) as builds:
        for task in tasks:
            searches.submit(search, options, variables, task)
            for rival in _rivals(task):
                builds.submit(_engines, options, task, "build", rival)


def run_engines(options, task):
    """All that the scoring needs of the GPU. It returns the scorer."""
    _engines(options, task, "run", *_models(task))
    return _scorer(options, task)


def score_all(options, tasks):
    with ThreadPoolExecutor(len(tasks)) as pool:
        scorers = list(pool.map(partial(run_engines, options), tasks))
        scored = [pool.submit(scores, task, *scorer) for task, scorer in zip(tasks, scorers, strict=True)]
        races = [_engines(options, task, "time", *_models(task)) for task in tasks]
        with (options.results / "table.jsonl").open("a") as table:
            for task, race, score in zip(tasks, races, scored, strict=True):
                print(json.dumps(row(task, race, score.result())), file=table, flush=True)


def main():
    options, tasks = _arguments(), []
    for name, _, batch in (entry.partition(":") for entry in options.names):
        tasks.append(Task(name, int(batch or BATCH), options.tasks / name, options.results.absolute() / name))
        tasks[-1].results.mkdir(parents=True, exist_ok=True)
    if options.only != "score":
        with sharing.pausing(options.results.absolute(), options.python) as variables:
            search_all(options, variables, tasks)
    if options.only != "search":
        score_all(options, tasks)


if __name__ == "__main__":
    main()
