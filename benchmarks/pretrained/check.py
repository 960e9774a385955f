"""Run `fix --no-measure` on the models of `export`, with and without `--fp16`, and judge what it writes.

    python -m benchmarks.pretrained.check FOLDER RESULTS.jsonl [NAME...]

Each run adds a row to RESULTS, and runs that have a row are skipped. It prints the table, and exits with 1 if a model
is wrong or invalid, or if `fix` crashed.
"""

import argparse
import json
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.pretrained import judge

Row = dict[str, Any]
TOLERANCE = 0.1
"""The true error must be within a tenth of the reported one."""
builds = cache(judge.builds)


def judged(folder: Path, fixed: Path, result: Row) -> Row:
    original, samples = folder / "model.onnx", folder / "samples.npz"
    faults, reported = list(judge.flaws(original, fixed)), result["fixed_error"]
    try:
        error = judge.true_error(original, fixed, dict(np.load(samples)))
    except Exception as failure:  # ONNX Runtime's errors have no common base
        error = None
        faults.append(f"it does not run: {failure}")
    if error is not None:
        if reported is None or not abs(error - reported) <= TOLERANCE * reported + 1e-6:
            faults.append("the reported error is not the true one")
        if not error <= result["max_error"]:
            faults.append("it is beyond the bound")
    before, after = builds(original, samples), builds(fixed, samples)
    faults += ["it no longer builds"] * (before and not after)
    return {"true_error": error, "built_before": before, "builds_after": after, "faults": faults}


def run(folder: Path, fp16: bool, limit_s: int) -> Row:
    fixed = folder / ("fixed-fp16.onnx" if fp16 else "fixed.onnx")
    fixed.unlink(missing_ok=True)
    command = [sys.executable, "-m", "kernelscope", "fix", folder / "model.onnx", "-o", fixed, "--format", "json"]
    command += ["--calib", folder / "samples.npz", "--no-measure", "--tensorrt", "10", "--time-limit", f"{limit_s}s"]
    began = time.monotonic()
    done = subprocess.run(command + ["--fp16"] * fp16, capture_output=True, text=True)
    row = {"model": folder.name, "kind": (folder / "kind.txt").read_text(), "fp16": fp16}
    row |= {"time_limit_s": limit_s, "seconds": round(time.monotonic() - began)}
    fixed.with_suffix(".log").write_text(done.stderr + done.stdout)
    result = json.loads(done.stdout or "{}")
    if "status" not in result:
        return row | {"status": "failed", "faults": [f"exit code {done.returncode}; see {fixed.stem}.log"]}
    row |= {key: result[key] for key in ("status", "int8_share", "max_error", "metric")}
    row |= {"reported_error": result["fixed_error"], "faults": []}
    return row | judged(folder, fixed, result) if fixed.exists() else row


def table(rows: list[Row]) -> str:
    lines = ["Model | Kind | FP16 | Status | INT8 | Reported | True | Metric | Built | Builds | Seconds/limit | Faults"]
    lines.append(" | ".join(["---"] * 12))
    for row in sorted(rows, key=lambda row: (row["kind"], row["model"], row["fp16"])):
        shares = [row.get(key) for key in ("int8_share", "reported_error", "true_error")]
        metric, said = row.get("metric"), {True: "yes", False: "no", None: "-"}
        cells = [row["model"], row["kind"], said[row["fp16"]], row["status"]]
        cells += ["-" if share is None else f"{share:.2%}" for share in shares]
        cells += [f"{metric['name']} {metric['value']:.3f}" if metric else "-"]
        cells += [
            said[row.get("built_before")],
            said[row.get("builds_after")],
            f"{row['seconds']}/{row['time_limit_s']}",
        ]
        lines.append(" | ".join([*cells, "; ".join(row["faults"]) or "none"]))
    return "\n".join(f"| {line} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("names", nargs="*", help="default: every model in the folder")
    parser.add_argument("--time-limit", type=int, default=90, metavar="SECONDS", help="for each run (default: 90)")
    asked = parser.parse_intermixed_args()
    rows = list(map(json.loads, asked.results.read_text().splitlines())) if asked.results.exists() else []
    for name in asked.names or sorted(file.parent.name for file in asked.folder.glob("*/kind.txt")):
        for fp16 in (False, True):
            if not any((row["model"], row["fp16"]) == (name, fp16) for row in rows):
                rows.append(run(asked.folder / name, fp16, asked.time_limit))
                with asked.results.open("a") as file:
                    print(json.dumps(rows[-1]), file=file)
    print(table(rows))
    sys.exit(any(row["faults"] for row in rows))


if __name__ == "__main__":
    main()
