"""Write small pretrained models as FOLDER/NAME/{model.onnx,samples.npz,kind.txt}. Those that exist are kept.

    python -m benchmarks.pretrained.export DATA FOLDER [NAME...]

DATA holds photographs.zip (JPEG files) and sst2-dev.tsv (a sentence and a label on each line). It needs torch, timm,
transformers, the rapidocr_onnxruntime package for its models, and the espeak-ng program. The inputs are small, so that
two cores are enough.
"""

import argparse
import io
import shutil
import subprocess
import wave
import zipfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont, ImageOps

SAMPLES, TOKENS, SPEECH_FRAMES, SAMPLING_RATE = 12, 32, 200, 16_000
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
Samples = dict[str, np.ndarray]


def sentences(data: Path) -> list[str]:
    return [line.split("\t")[0] for line in (data / "sst2-dev.tsv").read_text().splitlines()[:SAMPLES]]


def photographs(data: Path, side: int) -> list[Image.Image]:
    with zipfile.ZipFile(data / "photographs.zip") as archive:
        names = sorted(archive.namelist())
        chosen = names[:: len(names) // SAMPLES][:SAMPLES]
        return [ImageOps.fit(Image.open(archive.open(name)).convert("RGB"), (side, side)) for name in chosen]


def pixels(images: list[Image.Image], mean: object = 0.5, std: object = 0.5) -> np.ndarray:
    return ((np.stack(images) / 255 - np.array(mean)) / np.array(std)).transpose(0, 3, 1, 2).astype(np.float32)


def printed(sentence: str, size: tuple[int, int], seed: int) -> Image.Image:
    """Dark words on light paper, three to a line, with a scanner's noise."""
    random, words = np.random.default_rng(seed), sentence.split()
    image = Image.new("RGB", size, tuple(random.integers(190, 256, 3).tolist()))
    text = "\n".join(" ".join(words[at : at + 3]) for at in range(0, len(words), 3))
    ink, font = tuple(random.integers(0, 80, 3).tolist()), ImageFont.load_default(int(random.integers(24, 32)))
    ImageDraw.Draw(image).text((4, 6), text, ink, font, spacing=24)
    return Image.fromarray((np.array(image) + random.normal(0, 4, (*size[::-1], 3))).clip(0, 255).astype(np.uint8))


def spoken(sentence: str) -> np.ndarray:
    said = subprocess.run(["espeak-ng", "--stdout"], input=sentence.encode(), capture_output=True, check=True).stdout
    with wave.open(io.BytesIO(said)) as sound:
        values, rate = np.frombuffer(sound.readframes(len(said)), np.int16) / 2**15, sound.getframerate()
    return np.interp(np.arange(0, len(values), rate / SAMPLING_RATE), np.arange(len(values)), values)


class Fields(torch.nn.Module):
    """A model of transformers, with positional inputs and only the outputs that are named."""

    def __init__(self, model: torch.nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, values, strict=True)))
        return tuple(result[name] for name in self.outputs)


def save(model: torch.nn.Module, samples: Samples, outputs: list[str], file: Path) -> Samples:
    if isinstance(model, transformers.PreTrainedModel):
        model = Fields(model, list(samples), outputs)
    example = tuple(torch.from_numpy(values[:2]) for values in samples.values())
    axes = {name: {0: "batch"} for name in (*samples, *outputs)}
    with torch.no_grad():
        torch.onnx.export(
            model.eval(), example, file, input_names=list(samples), output_names=outputs, dynamic_axes=axes,
            opset_version=17, dynamo=False,
        )  # fmt: skip
    return samples


def classifier(name: str, side: int, data: Path, file: Path, **options: int) -> Samples:
    model = timm.create_model(name, pretrained=True, **options)
    return save(model, {"image": pixels(photographs(data, side), **IMAGENET)}, ["logits"], file)


def tokens(name: str, *texts: list[str]) -> Samples:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return dict(tokenizer(*texts, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="np"))


def embedder(data: Path, file: Path) -> Samples:
    """As it is published: at opset 11, with its layer norms spelled out."""
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), file)
    return tokens("sentence-transformers/all-MiniLM-L6-v2", sentences(data))


def reranker(data: Path, file: Path) -> Samples:
    """Every second query is taken from its passage."""
    name, passages = "cross-encoder/ms-marco-MiniLM-L6-v2", sentences(data)
    queries = [" ".join(passages[at - at % 2].split()[2:7]) for at in range(SAMPLES)]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return save(model, tokens(name, queries, passages), ["logits"], file)


def speech_encoder(data: Path, file: Path) -> Samples:
    """On two seconds instead of thirty, for which the table of positions is cut."""
    name = "openai/whisper-tiny"
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    encoder.config.max_source_positions = positions = SPEECH_FRAMES // 2
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:positions].clone())
    extract = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extract(list(map(spoken, sentences(data))), sampling_rate=SAMPLING_RATE, return_tensors="np")
    samples = {"input_features": features["input_features"][..., :SPEECH_FRAMES].copy()}
    return save(encoder, samples, ["last_hidden_state"], file)


def detector(data: Path, file: Path) -> Samples:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return save(model, {"pixel_values": pixels(photographs(data, 128), **IMAGENET)}, ["logits", "pred_boxes"], file)


def ocr(name: str, size: tuple[int, int], data: Path, file: Path, *, turned: bool = False) -> Samples:
    """With `turned`, every second line is upside down."""
    shutil.copyfile(str(distribution("rapidocr_onnxruntime").locate_file(f"rapidocr_onnxruntime/models/{name}")), file)
    pages = [printed(text, size, at).rotate(180 * (at % 2) * turned) for at, text in enumerate(sentences(data))]
    return {"x": pixels(pages)}


MODELS: dict[str, tuple[str, Callable[[Path, Path], Samples]]] = {
    "ppocr-direction": ("OCR", partial(ocr, "ch_ppocr_mobile_v2.0_cls_infer.onnx", (192, 48), turned=True)),
    "ppocr-detector": ("detection", partial(ocr, "ch_PP-OCRv4_det_infer.onnx", (160, 96))),
    "ppocr-recogniser": ("OCR", partial(ocr, "ch_PP-OCRv4_rec_infer.onnx", (128, 48))),
    "resnet18": ("vision", partial(classifier, "resnet18.a1_in1k", 128)),
    "mobilenetv3-small": ("vision", partial(classifier, "mobilenetv3_small_100.lamb_in1k", 160)),
    "efficientnet-b0": ("vision", partial(classifier, "efficientnet_b0.ra_in1k", 128)),
    "deit-tiny": ("vision", partial(classifier, "deit_tiny_patch16_224.fb_in1k", 128, img_size=128)),
    "minilm-embedder": ("text", embedder),
    "minilm-reranker": ("text", reranker),
    "whisper-tiny-encoder": ("speech", speech_encoder),
    "detr-resnet50": ("detection", detector),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: {', '.join(MODELS)}")
    asked = parser.parse_args()
    if unknown := set(asked.names) - set(MODELS):
        parser.error(f"there is no model named {', '.join(sorted(unknown))}; --help lists them")
    for name in asked.names or MODELS:
        (kind, write), folder = MODELS[name], asked.folder / name
        if not (folder / "kind.txt").exists():  # written last, so it marks a whole export
            folder.mkdir(parents=True, exist_ok=True)
            np.savez(folder / "samples.npz", **write(asked.data, folder / "model.onnx"))
            (folder / "kind.txt").write_text(kind)
            print(name, flush=True)


if __name__ == "__main__":
    main()
