"""Run `fix --no-measure` on a task's calibration data, and judge what it writes on the task's test data.

    python -m benchmarks.pretrained.held_out RESULTS.jsonl [TASK...] [--fp8]

TASK is a folder with model.onnx, calibration.npz and test.npz. With labels, the bound is a point of top-1, and without
them an error of 10%: both are the defaults. The time is given in float passes over the calibration data, beside that of
ONNX Runtime's quantize_static. Each task replaces its row in RESULTS, and the table is printed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import quantization

from benchmarks.accuracy import feeds, kernelscope
from benchmarks.pretrained import judge

Row = dict[str, Any]
ONE_POINT, MOST_ERROR = 0.01, 0.1


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.monotonic()
    return work(), time.monotonic() - began


def outputs(model: Path, batches: list[judge.Samples]) -> list[np.ndarray]:
    """The pairs stay plain arithmetic, and are not replaced by the CPU's own integer kernels."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    for setting in ("disable_quant_qdq", "disable_double_qdq_remover"):
        options.add_session_config_entry(f"session.{setting}", "1")
    session = onnxruntime.InferenceSession(model, options)
    return [np.concatenate(parts) for parts in zip(*(session.run(None, feed) for feed in batches), strict=True)]


def scored(task: Path, fixed: Path) -> Row:
    batches, labels = feeds(task / "test.npz")
    if not (kept := task / "float-outputs.npz").exists():
        np.savez(kept, *outputs(task / "model.onnx", batches))
    expected, found = list(np.load(kept).values()), outputs(fixed, batches)
    error = judge.worst_error(found, expected, np.load(task / "test.npz").get("attention_mask"))
    row = {"test_samples": len(found[0]), "test_error": error}
    if labels is None:
        return row | {"within": error <= MOST_ERROR}
    before, after = (float((scores[0].argmax(1) == labels).mean()) for scores in (expected, found))
    return row | {"float_top1": before, "top1": after, "within": before - after <= ONE_POINT}


def peer_s(model: Path, batches: list[judge.Samples]) -> float:
    left = iter(batches)
    reader = type("Reader", (), {"get_next": lambda _: next(left, None)})()
    with tempfile.TemporaryDirectory() as scratch:
        return timed(lambda: quantization.quantize_static(model, Path(scratch, "peer.onnx"), reader))[1]


def run(task: Path, precision: str) -> Row:
    model, data, fixed = task / "model.onnx", task / "calibration.npz", task / f"{precision}.onnx"
    batches, session, is_int8 = feeds(data)[0], onnxruntime.InferenceSession(model), precision == "int8"
    one_s = timed(lambda: [session.run(None, feed) and None for feed in batches])[1]
    fixed.unlink(missing_ok=True)
    release = ["--tensorrt", "8.6" if is_int8 else "rtx"]
    asked = ["fix", model, "-o", fixed, "--calib", data, "--no-measure", "--time-limit", "2h", *release]
    (result, peak), fix_s = timed(lambda: kernelscope(*asked, *([] if is_int8 else ["--fp8"])))
    fixed.with_suffix(".json").write_text(json.dumps(result))
    row = {"task": task.name, "precision": precision, "status": result["status"], "share": result["int8_share"]}
    row |= {"reported_error": result["fixed_error"], "remedies": [r["name"] for r in result["remedies"] if r["kept"]]}
    row |= {"pass_s": round(one_s, 2), "fix_s": round(fix_s, 1), "peak_mib": round(peak)}
    if not fixed.exists():
        return row
    linted = subprocess.run([sys.executable, "-m", "kernelscope", "lint", fixed, *release], capture_output=True)
    row |= {"lint_passes": linted.returncode == 0, **scored(task, fixed)}
    if is_int8:
        return row | {"quantize_static_s": round(peer_s(model, batches), 1)}
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(samples := Path(scratch, "samples.npz"), **batches[0])
        return row | {"builds_in_rtx": judge.builds(fixed, samples)}


def table(rows: list[Row]) -> str:
    lines = ["task | share | top-1 | error, reported and on test data | within | lint | passes | quantize_static"]
    lines.append("|".join(["---"] * 8))
    for row in rows:
        top1 = f"{row['float_top1']:.2%} to {row['top1']:.2%}" if "top1" in row else "-"
        errors = ", ".join(f"{row[key]:.1%}" for key in ("reported_error", "test_error") if row.get(key))
        cells = [f"{row['task']}, {row['precision']}", f"{row['share'] or 0:.1%}", top1, errors]
        cells += [{True: "yes", False: "no", None: "-"}[row.get(key)] for key in ("within", "lint_passes")]
        cells += [f"{row[key] / row['pass_s']:.1f}" if key in row else "-" for key in ("fix_s", "quantize_static_s")]
        lines.append(" | ".join(cells))
    return "\n".join(f"| {line} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("tasks", type=Path, nargs="*")
    parser.add_argument("--fp8", dest="precision", action="store_const", const="fp8", default="int8")
    asked = parser.parse_intermixed_args()
    rows = list(map(json.loads, asked.results.read_text().splitlines())) if asked.results.exists() else []
    for task in asked.tasks:
        rows = [row for row in rows if (row["task"], row["precision"]) != (task.name, asked.precision)]
        rows.append(run(task, asked.precision))
        asked.results.write_text("".join(json.dumps(row) + "\n" for row in rows))
    print(table(rows))


if __name__ == "__main__":
    main()
