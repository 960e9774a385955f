"""Time and peak memory of whole processes, beside nsys's own report. From the checkout, on Linux:

    python -m benchmarks.speed FOLDER [WORK...]

FOLDER keeps the generated traces (4 GB) between runs. kernelscope itself caches nothing. A WORK is the name of a
row, such as parquet: only those rows are then measured, with those that they are held against.
"""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path

from benchmarks import traces
from kernelscope.toolchain import nsys

DATA = Path(__file__).parents[1] / "tests" / "data"
ROUNDS = 5
MILLION = 1_000_000
JSON_LOAD = "import json, sys; json.load(open(sys.argv[1]))"
PEERS = {"plain": "nsys", "parquet": "nsys", "pytorch.json": "json.load"}
EMPTY_TYPER = "import typer\napp = typer.Typer()\n@app.command()\ndef main(): pass\napp()"


def measure(command: list[str], statuses: tuple[int, ...] = (0,)) -> tuple[float, float, float]:
    """Seconds, megabytes and CPU seconds. A fresh launcher keeps this process's own size out of the child's peak."""
    launcher = (
        "import os, subprocess, sys, time\n"
        "began = time.perf_counter()\n"
        "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)\n"
        "_, status, usage = os.wait4(child.pid, 0)\n"
        "print(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)\n"
        f"sys.exit(os.waitstatus_to_exitcode(status) not in {statuses})"
    )
    seconds, megabytes, cpu = map(float, subprocess.check_output([sys.executable, "-c", launcher, *command]).split())
    return seconds, megabytes, cpu


def generate(folder: Path, chosen: Collection[str]) -> dict[str, Path]:
    plain, source = folder / "plain.sqlite", DATA / "resnet18-qdq-conv-only.sqlite.xz"
    recipes = {
        "plain.sqlite": lambda path: traces.repeat(source, path, MILLION),
        "parquet": lambda path: traces.to_parquet(plain, path),
        "ten-million.sqlite": lambda path: traces.repeat(source, path, 10 * MILLION),
        "eight-threads.sqlite": lambda path: traces.repeat(source, path, MILLION, threads=8),
        "deeply-nested.sqlite": lambda path: traces.nest(plain, path),
        "cuda-graphs.sqlite": lambda path: traces.repeat(DATA / "resnet50-graph-nodes.sqlite.xz", path, MILLION),
        "100000-names.sqlite": lambda path: traces.rename(plain, path),
        "50000-kernel-names.sqlite": lambda path: traces.rename_kernels(source, path),
        "pytorch.json": traces.pytorch_json,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in recipes.items():
        is_wanted = not chosen or name.removesuffix(".sqlite") in ("plain", *chosen)
        if is_wanted and not (folder / name).exists():
            make(folder / "partial")
            (folder / "partial").rename(folder / name)
    return {name.removesuffix(".sqlite"): folder / name for name in recipes}


def main(folder: Path, chosen: Collection[str]) -> None:
    kernelscope = [sys.executable, "-m", "kernelscope"]
    compileall.compile_dir(Path(nsys.__file__).parents[1], quiet=1)  # as pip does for an installed package
    inputs = generate(folder, chosen)
    copy = folder / "for-nsys.sqlite"
    commands = {"nsys": [str(nsys.find()), "stats", "--report", "nvtx_kern_sum", str(copy)]}
    commands |= {name: [*kernelscope, "analyze", str(path)] for name, path in inputs.items()}
    commands["json.load"] = [sys.executable, "-c", JSON_LOAD, str(inputs["pytorch.json"])]
    commands["typer --help"] = [sys.executable, "-c", EMPTY_TYPER, "--help"]
    commands["--help"] = [*kernelscope, "--help"]
    commands["classify"] = [*kernelscope, "classify", "trt_volta_h884cudnn_256x128_ldg8_relu_exp_small_nhwc_tn_v1"]
    peers = {name: PEERS.get(name, "plain" if name in inputs else "typer --help") for name in commands}
    peers |= {name: name for name in ("nsys", "json.load", "typer --help")}
    needed = {*chosen, *(peers[name] for name in chosen), *(peers[peers[name]] for name in chosen)}
    commands = {name: command for name, command in commands.items() if name in needed or not chosen}
    taken: dict[str, list[tuple[float, float, float]]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        shutil.copyfile(inputs["plain"], copy)  # nsys may add indexes to its input
        os.sync()
        for name, command in commands.items():
            taken[name].append(measure(command))
    seconds = {name: statistics.median(run[0] for run in runs) for name, runs in taken.items()}
    print(
        f"{time.strftime('%Y-%m-%d')}, {os.cpu_count()} cores, median of {ROUNDS}\n\n"
        "| work | seconds | CPU seconds | peak MB | ratio |\n|---|---|---|---|---|"
    )
    for name, runs in taken.items():
        peer = peers[name]
        ratio = (
            f"{seconds[peer] / seconds[name]:.1f}× faster than nsys"
            if peer == "nsys"
            else f"{seconds[name] / seconds[peer]:.2f}× {peer}"
        )
        cpu, peak = statistics.median(run[2] for run in runs), max(run[1] for run in runs)
        print(f"| {name} | {seconds[name]:.2f} | {cpu:.2f} | {peak:.0f} | {'' if name == peer else ratio} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
