"""What a model that `fix --no-measure` writes with default options loses on its task's own metric.

    python -m benchmarks.pretrained.task_scores TASK [--scorers FILE] [--without-labels] [--gpu]

TASK is a folder with model.onnx, calibration.npz and test.npz. A classifier is scored by top-1. FILE has SCORERS, which
maps other folders' names to functions of the outputs. An embedding is scored by how often a test sample keeps its
nearest neighbour and, if labels.npy is there, by the top-1 of a vote among its ten nearest. It prints a line of JSON.
"""

import argparse
import json
import runpy
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

import kernelscope
from kernelscope.graph.ir import runtime

ROWS, VOTERS = 8, 10
Outputs = list[np.ndarray]


def outputs_of(model: Path, data: dict[str, np.ndarray], *, on_gpu: bool) -> Outputs:
    """By ONNX Runtime alone, with the pairs' arithmetic as written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    gpu = ("CUDAExecutionProvider", {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"})
    session = onnxruntime.InferenceSession(model, options, providers=[*[gpu] * on_gpu, "CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]
    starts = range(0, len(data[names[0]]), ROWS)
    batches = [session.run(None, {name: data[name][at : at + ROWS] for name in names}) for at in starts]
    return [np.concatenate(output) for output in zip(*batches, strict=True)]


def nearest(embeddings: np.ndarray) -> np.ndarray:
    unit = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    likeness = unit @ unit.T
    np.fill_diagonal(likeness, -np.inf)
    return np.argsort(-likeness, axis=1)[:, :VOTERS]


def scorer(task: Path, data: dict[str, np.ndarray], scorers: Path | None) -> Callable[[Outputs], float] | None:
    if "labels" in data:
        return lambda outputs: 100 * float((outputs[0].argmax(1) == data["labels"]).mean())
    if (task / "labels.npy").exists():
        labels = np.load(task / "labels.npy")
        votes = np.eye(labels.max() + 1)[labels]
        return lambda outputs: 100 * float((votes[nearest(outputs[0])].sum(1).argmax(1) == labels).mean())
    return runpy.run_path(str(scorers))["SCORERS"].get(task.name) if scorers else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", type=Path)
    parser.add_argument("--scorers", type=Path)
    parser.add_argument("--without-labels", action="store_true")
    parser.add_argument("--gpu", action="store_true", help="Emulate with ONNX Runtime's CUDA provider, to save time.")
    parser.add_argument("--time-limit", default="2h")
    asked = parser.parse_args()
    task, began = asked.task, time.monotonic()
    model, fixed = task / "model.onnx", task / ("unlabelled.onnx" if asked.without_labels else "fixed.onnx")
    if asked.gpu:
        runtime.QUICK = runtime.quickest(model, 0)
    calib = {
        name: one
        for name, one in np.load(task / "calibration.npz").items()
        if name != "labels" or not asked.without_labels
    }
    result = kernelscope.fix(
        model, fixed, calib=calib, measure=False, tensorrt="8.6", time_limit=asked.time_limit
    ).to_dict()
    fixed.with_suffix(".json").write_text(json.dumps(result))
    row = {"task": task.name, "labels": "labels" in calib, "status": result["status"], "verdict": result["verdict"]}
    row |= {"share": result["int8_share"], "error": result["fixed_error"], "warnings": result["warnings"]}
    row |= {"seconds": round(time.monotonic() - began)}
    if result["output"]:
        data = dict(np.load(task / "test.npz"))
        before, after = (outputs_of(one, data, on_gpu=asked.gpu) for one in (model, fixed))
        row["test_samples"] = len(before[0])
        if score := scorer(task, data, asked.scorers):
            row |= {"float": round(score(before), 2), "quantized": round(score(after), 2)}
        if "labels" not in data and before[0].ndim == 2:
            row["same_neighbour"] = round(float((nearest(before[0])[:, 0] == nearest(after[0])[:, 0]).mean()), 3)
    print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
