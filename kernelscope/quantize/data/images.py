"""A folder of images as a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelscope.graph.loading import INSTALL_HINT
from kernelscope.quantize.data.chunks import Array, Chunk, InMemory, Input, shape_text
from kernelscope.support.errors import KernelscopeError, MissingRequirement

SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_MODES = {1: "L", 3: "RGB"}


@dataclass(frozen=True)
class ImageOptions:
    """`size` is height and width. `mean` and `std` apply to pixels from 0 to 1, and have one value or three."""

    size: tuple[int, int] | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if any(values is not None and len(values) not in (1, 3) for values in (self.mean, self.std)):
            raise KernelscopeError("--image-mean and --image-std take one value or three.\nWrite them as 0.5,0.5,0.5.")
        if not all(value > 0 for value in (*(self.std or ()), *(self.size or ()))):
            raise KernelscopeError("--image-size and --image-std must be above zero.\nCorrect them.")


@dataclass(frozen=True)
class _Recipe:
    size: tuple[int, int]
    channels: int
    channels_first: bool
    options: ImageOptions | None
    """None where the model takes the pixels as integers."""


@dataclass(frozen=True, slots=True)
class _ImageFile:
    path: Path
    recipe: _Recipe

    @property
    def shape(self) -> tuple[int, ...]:
        size, channels = self.recipe.size, self.recipe.channels
        return (1, channels, *size) if self.recipe.channels_first else (1, *size, channels)

    def read(self) -> Array:
        try:
            from PIL import Image, ImageOps
        except ImportError:
            raise MissingRequirement(f"Reading {self.path} needs the pillow package.\n{INSTALL_HINT}") from None
        recipe = self.recipe
        try:
            with Image.open(self.path) as image:
                upright = ImageOps.exif_transpose(image).convert(_MODES[recipe.channels])
                fitting = ImageOps.fit(upright, recipe.size[::-1], Image.Resampling.BILINEAR)
                pixels: Array = np.atleast_3d(np.asarray(fitting))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise KernelscopeError(f"{self.path} is not a whole image: {error}\nReplace or remove it.") from None
        if options := recipe.options:
            mean, std = (np.array(values, "f4") for values in (options.mean or [0], options.std or [1]))
            pixels = (pixels / np.float32(255) - mean[: recipe.channels]) / std[: recipe.channels]
        return (pixels.transpose(2, 0, 1) if recipe.channels_first else pixels)[None]


def _recipe(folder: Path, inputs: Sequence[Input], options: ImageOptions) -> _Recipe:
    needed = [entry for entry in inputs if not entry.optional]
    shape = needed[0].shape if len(needed) == 1 else None
    if shape is None or len(shape) != 4 or not ({shape[1], shape[3]} & {*_MODES, -1}):
        takes = ", ".join(f"{entry.name} ({shape_text(entry.shape or ())})" for entry in needed)
        raise KernelscopeError(
            f"{folder} holds images, and the model takes {takes}.\nGive the data as .npz files or file.py:function."
        )
    first = shape[1] in _MODES or shape[3] not in _MODES
    channels, (height, width) = (shape[1], shape[2:]) if first else (shape[3], shape[1:3])
    if options.size is None and min(height, width) < 0:
        raise KernelscopeError(f"{folder} holds images, and the model takes any size.\nGive one with --image-size 224.")
    scaled = needed[0].dtype.kind not in "iu"
    return _Recipe(options.size or (height, width), 1 if channels == 1 else 3, first, options if scaled else None)


def chunks(folder: Path, files: Sequence[Path], inputs: Sequence[Input], options: ImageOptions) -> list[Chunk]:
    """Where the images are in subfolders, those are the classes, in sorted order. An empty one counts too."""
    recipe = _recipe(folder, inputs, options)
    names = sorted(entry.name for entry in folder.iterdir() if entry.is_dir() and not is_hidden(entry.name))
    classes = {name: InMemory(np.array([number])) for number, name in enumerate(names)}
    labels = [classes.get(file.relative_to(folder).parts[0]) for file in files]
    if any(labels) and not all(labels):
        raise KernelscopeError(
            f"{folder} has images in subfolders, which are the classes, and {files[labels.index(None)].name} in none.\n"
            "Move it into its class's folder."
        )
    is_labelled = len(classes) > 1
    return [
        Chunk(str(file), {"": _ImageFile(file, recipe)}, label if is_labelled else None)
        for file, label in zip(files, labels, strict=True)
    ]


def is_hidden(name: str) -> bool:
    """What an operating system or an archiver leaves among the user's files."""
    return name.startswith((".", "__MACOSX"))
