import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.networks import Net
from tests.onnx_checks import evaluator

SCRIPT = Path(__file__).parents[2] / "benchmarks/gpu/time_and_score.py"


def test_the_independent_judge_scores_every_sample_and_survives_a_failure(fake_gpu):
    net = Net()
    net.save("model.onnx", {net.linear(net.input("x", ["batch", 8]), 8, 4): 2})
    x = np.random.default_rng(0).standard_normal((40, 8), "f4")
    labels = evaluator("model.onnx").run(None, {"x": x})[0].argmax(1)
    labels[-4:] += 1
    np.savez("test.npz", x=x, labels=labels)
    models = ["built=model.onnx", "loaded=kept/built.engine", "absent=absent.engine"]
    options = ["--engines", "kept", "--timing-cache", "timing.cache", "--tactic-sources", ""]
    done = subprocess.run([sys.executable, SCRIPT, "test.npz", *models, *options], capture_output=True, text=True)
    assert not done.stderr
    built, loaded, absent = map(json.loads, done.stdout.splitlines())
    assert (built["top1"], loaded["top1"], built["samples"], loaded["speedup"]) == (90, 90, 40, 1)
    assert done.returncode == 1 and "absent.engine" in absent["failed"]
