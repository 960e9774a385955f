"""Options about data and accuracy, which `fix` and `evaluate` share."""

import re
from typing import Annotated

import typer

from kernelscope.support.errors import KernelscopeError

FORMS = "A .npy or .npz file, a folder of them, a folder of images, or file.py:function."
_NUMBER = r"(\d*\.?\d+(?:e-?\d+)?)"

Metric = Annotated[
    str | None,
    typer.Option(
        "--metric", metavar="METRIC", help="top1, agreement, cosine or file.py:function. Default: the first that fits."
    ),
]
ImageSize = Annotated[str | None, typer.Option(metavar="224x224", help="For a folder of images. Default: the model's.")]
ImageMean = Annotated[str | None, typer.Option(metavar="R,G,B", help="Taken from pixels that run from 0 to 1.")]
ImageStd = Annotated[str | None, typer.Option(metavar="R,G,B", help="What the pixels are then divided by.")]


def _match(pattern: str, text: str, complaint: str) -> re.Match[str]:
    if found := re.fullmatch(pattern, text.strip().lower()):
        return found
    raise KernelscopeError(complaint)


def share(text: str | None, option: str) -> float | None:
    if text is None:
        return None
    found = _match(_NUMBER + " ?(%?)", text, f"{option} {text} is not a share.\nWrite it as 10% or 0.1.")
    return float(found[1]) / (100 if found[2] else 1)


def seconds(text: str | None) -> float | None:
    if text is None:
        return None
    found = _match(_NUMBER + " ?(s|m|min|h|)", text, f"--time-limit {text} is not a time.\nWrite it as 90s, 10m or 1h.")
    return float(found[1]) * {"m": 60, "min": 60, "h": 3600}.get(found[2], 1)


def size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = _match(
        r"(\d{1,5})(?:[x,](\d{1,5}))?", text, f"--image-size {text} is not a size.\nWrite it as 224 or 480x640."
    )
    return int(found[1]), int(found[2] or found[1])


def numbers(text: str | None, option: str) -> list[float] | None:
    complaint = f"{option} {text} is not a list of numbers.\nWrite it as 0.485,0.456,0.406."
    return (
        None
        if text is None
        else [float(_match(f"-?{_NUMBER}", part, complaint)[0]) for part in text.strip("[]() ").split(",")]
    )
