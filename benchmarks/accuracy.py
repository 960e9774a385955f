"""What `evaluate` and `fix` cost on the CPU.

    python -m benchmarks.accuracy memory          peak memory of `evaluate`, on 500 and on 5,000 images
    python -m benchmarks.accuracy passes TASK     `fix` in float passes, beside ONNX Runtime's quantize_static
    python -m benchmarks.accuracy score TASK FILE...   top-1 on the test data, by ONNX Runtime alone

TASK is a folder with model.onnx, calibration.npz and test.npz. `passes` leaves its model there as fixed.onnx.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization
from PIL import Image

from tests import networks

BATCH = 8


def kernelscope(*arguments):
    """Its JSON, and its peak memory in MiB."""
    command = [sys.executable, "-m", "kernelscope", *map(str, arguments), "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return json.loads(printed), usage.ru_maxrss / 1024


def memory(_):
    with tempfile.TemporaryDirectory() as scratch:
        net = networks.Net(quantized=True)
        features = net.conv(net.qdq(net.input("x", ["batch", 3, 224, 224]), 1 / 127), 3, 16, 8, stride=8)
        model = net.save(Path(scratch, "model.onnx"), {features: 4})
        (folder := Path(scratch, "images")).mkdir()
        random, made = np.random.default_rng(0), 0
        for count in (500, 5000):
            for number in range(made, count):
                Image.fromarray(random.integers(0, 256, (32, 32, 3), "u1")).save(folder / f"{number}.png")
            result, peak = kernelscope("evaluate", model, "--data", folder)
            made = count
            print(f"{result['samples']} images, {count * 3 * 224 * 224 * 4 / 2**20:.0f} MiB as floats: {peak:.0f} MiB")


def feeds(file, most=None):
    arrays = {name: values[:most] for name, values in np.load(file).items()}
    labels = arrays.pop("labels")
    return [{n: v[at : at + BATCH] for n, v in arrays.items()} for at in range(0, len(labels), BATCH)], labels


def timed(work):
    began = time.monotonic()
    return work(), time.monotonic() - began


def passes(options):
    model, data = options.task / "model.onnx", options.task / "calibration.npz"
    batches, session = feeds(data)[0], onnxruntime.InferenceSession(model)
    _, one_s = timed(lambda: [session.run(None, feed) for feed in batches])
    asked = ["fix", model, "-o", options.task / "fixed.onnx", "--calib", data, "--no-measure", "--tensorrt", "8.6"]
    (result, peak), fix_s = timed(lambda: kernelscope(*asked, "--time-limit", "2h"))
    print(result["verdict"], f"\none pass {one_s:.1f} s; fix {fix_s / one_s:.1f} passes, {peak:.0f} MiB", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        left = iter(batches)
        reader = type("Reader", (), {"get_next": lambda _: next(left, None)})()
        _, peer_s = timed(lambda: quantization.quantize_static(model, Path(scratch, "peer.onnx"), reader))
    print(f"quantize_static {peer_s / one_s:.1f} passes")


def score(options):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    batches, labels = feeds(options.task / "test.npz", options.most)
    for file in options.files:
        session = onnxruntime.InferenceSession(file, settings)
        right = int((np.concatenate([session.run(None, feed)[0].argmax(1) for feed in batches]) == labels).sum())
        print(f"{file}: {right} of {len(labels)}, {right / len(labels):.2%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["memory", "passes", "score"])
    parser.add_argument("task", type=Path, nargs="?")
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--most", type=int, help="score only the first samples")
    options = parser.parse_args()
    {"memory": memory, "passes": passes, "score": score}[options.what](options)


if __name__ == "__main__":
    main()
