"""Write pretrained models with data to calibrate on, and other data to judge by, for `held_out`.

    python -m benchmarks.pretrained.export_tasks DATA FOLDER [NAME...]

Each becomes FOLDER/NAME/{model.onnx,calibration.npz,test.npz}. DATA holds photographs.zip (one JPEG file of each
ImageNet class, in the classes' order), sst2-dev.tsv and sst2-test.tsv. It needs the packages that `export` needs.
"""

import argparse
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import timm
import transformers
from PIL import Image

from benchmarks.pretrained import export
from benchmarks.pretrained.export import IMAGENET, Samples

CALIBRATING_EVERY = 8
Parts = tuple[Samples, Samples]


def _dealt(samples: Samples) -> Parts:
    calibrates = np.arange(len(next(iter(samples.values())))) % CALIBRATING_EVERY == 0
    first, second = ({name: values[part] for name, values in samples.items()} for part in (calibrates, ~calibrates))
    return first, second


def _photographs(data: Path) -> np.ndarray:
    with zipfile.ZipFile(data / "photographs.zip") as archive:
        images = (Image.open(archive.open(name)).convert("RGB") for name in sorted(archive.namelist()))
        return np.concatenate([export.pixels([image], **IMAGENET) for image in images])


def _sentences(file: Path) -> list[str]:
    return [line.split("\t")[0] for line in file.read_text().splitlines()]


def classifier(name: str, data: Path, file: Path) -> Parts:
    samples = export.save(timm.create_model(name, pretrained=True), {"image": _photographs(data)}, ["logits"], file)
    return _dealt(samples | {"labels": np.arange(len(samples["image"]))})


def detector(data: Path, file: Path) -> Parts:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return _dealt(export.save(model, {"pixel_values": _photographs(data)}, ["logits", "pred_boxes"], file))


def embedder(data: Path, file: Path) -> Parts:
    export.embedder(data, file)
    texts = _sentences(data / "sst2-dev.tsv")[:512], _sentences(data / "sst2-test.tsv")
    first, second = (export.tokens("sentence-transformers/all-MiniLM-L6-v2", part) for part in texts)
    return first, second


def text_detector(data: Path, file: Path) -> Parts:
    export.MODELS["ppocr-detector"][1](data, file)
    pages = [export.printed(text, (256, 160), at) for at, text in enumerate(_sentences(data / "sst2-dev.tsv"))]
    return _dealt({"x": export.pixels(pages)})


TASKS: dict[str, Callable[[Path, Path], Parts]] = {
    "efficientnet-b0": partial(classifier, "efficientnet_b0.ra_in1k"),
    "minilm-embedder": embedder,
    "ppocr-detector": text_detector,
    "detr-resnet50": detector,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", choices=[[], *TASKS], metavar="NAME", help=f"default: {', '.join(TASKS)}")
    asked = parser.parse_args()
    for name in asked.names or TASKS:
        (folder := asked.folder / name).mkdir(parents=True, exist_ok=True)
        for part, samples in zip(("calibration", "test"), TASKS[name](asked.data, folder / "model.onnx"), strict=True):
            np.savez(folder / f"{part}.npz", **samples)
        print(name, flush=True)


if __name__ == "__main__":
    main()
