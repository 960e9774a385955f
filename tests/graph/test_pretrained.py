"""Pretrained models, quantized with ONNX Runtime's defaults, come out clean and keep their answers.

`pytest -s` prints the figures that docs/accuracy.md gives.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from safetensors.numpy import load_file
from skimage import data, transform

from tests.conftest import skip_or_fail
from tests.networks import Net
from tests.onnx_checks import build_faults, evaluator, faults, fixed, left_for_accuracy

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "clock", "camera", "coins", "brick")
SUBJECTS = (
    "The old ferry",
    "A tired nurse",
    "Our database",
    "The black cat",
    "The finance minister",
    "Heavy snow",
)
DEEDS = (
    "arrived late on Tuesday", "caused a long argument at dinner", "was mentioned in the morning news",
    "kept everyone awake until dawn", "will not be forgotten soon", "surprised the visitors from abroad",
    "cost far more than anyone expected", "is the reason that the shop closed early",
)  # fmt: skip


def downloaded(repository, name):
    try:
        return hf_hub_download(repository, name)
    except Exception as error:  # the client has many classes for "cannot be reached"
        return skip_or_fail(f"{repository} could not be downloaded: {type(error).__name__}")


def quantized_by_default(path, feeds):
    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            self.feeds = iter(feeds)

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(path, "quantized.onnx", Reader())
    assert any(fault["severity"] == "refused" for fault in faults("quantized.onnx").values())
    return "quantized.onnx"


def resnet18(path):
    weights, net = load_file(downloaded("timm/resnet18.a1_in1k", "model.safetensors")), Net(17)

    def conv(x, name, norm, stride):
        """With its BatchNorm folded in, as PyTorch exports it."""
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{name}.weight"] * gain[:, None, None, None]
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        shape = {"strides": [stride] * 2, "pads": [kernel.shape[-1] // 2] * 4}
        return net.op("Conv", x, net.constant(kernel), net.constant(bias), **shape)

    x = net.op("Relu", conv(net.input("x", ["batch", 3, 224, 224]), "conv1", "bn1", 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        inner = net.op("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks))
        skip = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = net.op("Relu", net.op("Add", conv(inner, f"{block}.conv2", f"{block}.bn2", 1), skip))
    pooled = net.op("Flatten", net.op("GlobalAveragePool", x))
    head = (net.constant(weights[f"fc.{part}"]) for part in ("weight", "bias"))
    return net.save(path, {net.op("Gemm", pooled, *head, transB=1): 2})


def crops(each, seed):
    random, found = np.random.default_rng(seed), []
    for name in PHOTOGRAPHS:
        photograph = np.atleast_3d(getattr(data, name)()) / 255 * np.ones(3)
        for _ in range(each):
            size = int(min(photograph.shape[:2]) * random.uniform(0.75, 1))
            top, left = (random.integers(side - size + 1) for side in photograph.shape[:2])
            found.append(transform.resize(photograph[top : top + size, left : left + size], (224, 224)))
    return ((np.stack(found) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(0, 3, 1, 2).astype("f4")


def repaired(plain, samples):
    quantized = quantized_by_default(plain, [samples])
    np.savez("calib.npz", **samples)
    result = fixed(quantized, calib="calib.npz")
    assert result["status"] == "fixed" and not faults("fixed.onnx") and not build_faults("fixed.onnx")
    print(
        f"\nerror {result['original_error']:.3f} -> {result['fixed_error']:.3f}; in float: {left_for_accuracy(result)}"
    )
    return plain, quantized, "fixed.onnx"


def test_resnet18_keeps_its_top_1_on_photographs():
    """Half of the photographs show nothing that ImageNet has a class for. There any rounding changes the answer."""
    files, photographs = repaired(resnet18("plain.onnx"), {"x": crops(2, seed=0)}), {"x": crops(8, seed=1)}
    scores = [evaluator(file).run(None, photographs)[0] for file in files]
    plain, before, after = (rows.argmax(1) for rows in scores)
    sure = np.exp(scores[0]).max(1) / np.exp(scores[0]).sum(1) > 0.9
    print(f"of {len(plain)} crops, {(after == before).sum()} keep the quantized model's top-1")
    for which in (sure, plain >= 0):
        agreeing = [int((answers == plain)[which].sum()) for answers in (before, after)]
        print(f"of {which.sum()}, these agree with the float model before and after: {agreeing}")
        assert agreeing[1] >= agreeing[0] - 0.05 * len(plain)
    assert (after == before).mean() > 0.8 and (after == plain)[sure].mean() > 0.9


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
def test_minilm_keeps_its_embeddings_of_sentences():
    tokenizer = json.loads(Path(downloaded("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).read_bytes())
    onnx.save(onnx.load(downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), "plain.onnx")
    sentences = [f"{subject} {deed}" for subject in SUBJECTS for deed in DEEDS]

    def feed(texts):
        """Each of these words is one token."""
        tokens = [["[CLS]", *text.lower().split(), ".", "[SEP]", *["[PAD]"] * 16][:16] for text in texts]
        ids = np.array([[tokenizer["model"]["vocab"][token] for token in row] for row in tokens], "i8")
        return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}

    def embeddings(file):
        summed = (evaluator(file).run(None, held_out)[0] * held_out["attention_mask"][..., None]).sum(1)
        return summed / np.linalg.norm(summed, axis=1, keepdims=True)

    held_out = feed([text for number, text in enumerate(sentences) if number % 3])
    plain, before, after = map(embeddings, repaired("plain.onnx", feed(sentences[::3])))
    cosines = [(plain * other).sum(1) for other in (before, after)]
    print(f"mean and least cosine on {len(plain)} sentences:", *(f"{c.mean():.4f} {c.min():.4f};" for c in cosines))
    assert cosines[1].min() > 0.92 and cosines[1].mean() > max(0.95, cosines[0].mean() - 0.005)
