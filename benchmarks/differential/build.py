"""Builds each ONNX file of a folder, and writes what TensorRT said: `python build.py FOLDER VERDICTS.json [JOBS]`.

It needs only TensorRT or TensorRT-RTX, so it can run on a machine without kernelscope. Each verdict is null for a
file that was built, and else the error.
"""

import importlib
import importlib.util
import json
import os
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MARK = "verdict: "


def _serve() -> None:
    """Builds the files that stdin names."""
    trt = importlib.import_module(next(filter(importlib.util.find_spec, ("tensorrt", "tensorrt_rtx_bindings"))))

    class Log(trt.ILogger):
        def log(self, severity: object, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                errors.append(message)

    errors: list[str] = []
    log, is_old = Log(), trt.__version__.startswith("8.")
    builder = trt.Builder(log)
    for line in sys.stdin:
        errors.clear()
        network, config = builder.create_network(1 if is_old else 0), builder.create_builder_config()
        parser = trt.OnnxParser(network, log)
        config.builder_optimization_level = 0
        if is_old:
            config.set_flag(trt.BuilderFlag.INT8)
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, 1 << 28)
            sources = (trt.TacticSource.EDGE_MASK_CONVOLUTIONS, trt.TacticSource.JIT_CONVOLUTIONS)
            config.set_tactic_sources(sum(1 << int(source) for source in sources))
        verdict = None
        if not parser.parse_from_file(line.strip()):
            verdict = "parser: " + " ".join(parser.get_error(at).desc() for at in range(parser.num_errors))
        elif builder.build_serialized_network(network, config) is None:
            verdict = "builder: " + " ".join(errors)
        print(f"\n{MARK}{json.dumps(verdict and verdict[:600])}", flush=True)


def _work(waiting: "queue.SimpleQueue[Path | None]", verdicts: "dict[str, str | None]", target: "Path | None") -> None:
    """A crash ends only the process that built that file."""
    child = None
    while path := waiting.get():
        child = child or subprocess.Popen(
            [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        child.stdin.write(f"{path}\n".encode())
        child.stdin.flush()
        if answer := next((line for line in child.stdout if line.startswith(MARK.encode())), None):
            verdicts[path.name] = json.loads(answer[len(MARK) :])
        else:
            verdicts[path.name], child = f"crash: status {child.wait()}", None
        if target:  # after each file, so that a run which is cut short keeps what it has
            with target.with_suffix(".jsonl").open("a") as file:
                file.write(json.dumps([path.name, verdicts[path.name]]) + "\n")
    if child:
        child.communicate()


def build(paths: "list[Path]", jobs: int = 1, target: "Path | None" = None) -> "dict[str, str | None]":
    waiting, verdicts = queue.SimpleQueue(), {}
    for path in (*paths, *[None] * jobs):
        waiting.put(path)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda _: _work(waiting, verdicts, target), range(jobs)))
    return dict(sorted(verdicts.items()))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        _serve()
    else:
        folder, target, *jobs = sys.argv[1:]
        found = build(sorted(Path(folder).glob("*.onnx")), int(jobs[0]) if jobs else os.cpu_count(), Path(target))
        Path(target).write_text(json.dumps(found, indent=1) + "\n")
        print(f"{sum(verdict is None for verdict in found.values())} of {len(found)} files were built")
