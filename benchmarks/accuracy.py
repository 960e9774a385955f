"""Checks of `evaluate` and `fix` on the CPU.

python -m benchmarks.accuracy memory               the peak memory of `evaluate`, on 500 and on 5,000 images
    python -m benchmarks.accuracy depth                the time of `fix`, on ever longer chains of residual blocks
python -m benchmarks.accuracy score TASK FILE...   top-1 on TASK/test.npz, by ONNX Runtime alone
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


def depth(_):
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        np.save(data := Path(scratch, "data.npy"), random.standard_normal((64, 64, 28, 28), "f4"))
        for blocks in (6, 12, 24, 48):
            net = networks.Net()
            x = net.input("x", ["batch", 64, 28, 28])
            for _ in range(blocks):
                x = net.op("Relu", net.op("Add", net.conv(net.op("Relu", net.conv(x, 64, 64)), 64, 64), x))
            model, began = net.save(Path(scratch, "model.onnx"), {x: 4}), time.monotonic()
            asked = ["-o", Path(scratch, "fixed.onnx"), "--calib", data, "--no-measure", "--max-error", "999%"]
            peak, seconds = kernelscope("fix", model, *asked)[1], time.monotonic() - began
            print(f"{blocks} blocks: {seconds:.0f} s, {seconds / blocks:.2f} s a block, {peak:.0f} MiB", flush=True)


def feeds(file, most=None):
    arrays = {name: values[:most] for name, values in np.load(file).items()}
    labels = arrays.pop("labels", None)
    starts = range(0, len(next(iter(arrays.values()))), BATCH)
    return [{name: values[at : at + BATCH] for name, values in arrays.items()} for at in starts], labels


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
    parser.add_argument("what", choices=["memory", "depth", "score"])
    parser.add_argument("task", type=Path, nargs="?")
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--most", type=int, help="score only the first samples")
    options = parser.parse_args()
    {"memory": memory, "depth": depth, "score": score}[options.what](options)


if __name__ == "__main__":
    main()
