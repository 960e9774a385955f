"""A folder of images as a model's input."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelscope.graph.loading import INSTALL_HINT
from kernelscope.model.options import ImageOptions, parse, words_of
from kernelscope.quantize import functions
from kernelscope.quantize.data.chunks import Array, Chunk, InMemory, Input, shape_text
from kernelscope.support.errors import KernelscopeError, MissingRequirement

SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_MODES = {1: "L", 3: "RGB"}
_WHITE_OF_8_BITS, _WHITE_OF_16_BITS = 255, 65535
_USUAL_CHOICES = """Give it as the model was trained. Pixels run from 0 to 1 before these apply:
  --image-mean 0.485,0.456,0.406 --image-std 0.229,0.224,0.225  torchvision, timm, DETR
  --image-mean 0.5 --image-std 0.5                              from -1 to 1, as for ViT
  --image-mean 0 --image-std 1                                  from 0 to 1, as for YOLO
  --image-mean 0 --image-std 1/255                              from 0 to 255"""


@dataclass(frozen=True)
class Reading:
    """How images become arrays. `metadata` is the model's."""

    options: ImageOptions = field(default_factory=ImageOptions)
    metadata: Mapping[str, str] = field(default_factory=dict)
    by_number: bool = False
    """Whether a subfolder's name is its class, and not its place among the sorted names."""


@dataclass(frozen=True)
class _Recipe:
    size: tuple[int, int]
    channels: int
    channels_first: bool
    scaling: tuple[Sequence[float], Sequence[float]] | None
    """The mean and the deviation. None where the model takes the pixels as integers."""


@dataclass(frozen=True, slots=True)
class ImageFile:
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
                upright = ImageOps.exif_transpose(image)
                white = self._white(upright)
                planes = upright.convert(_MODES[recipe.channels] if white == _WHITE_OF_8_BITS else "F")
                fitting = ImageOps.fit(planes, recipe.size[::-1], Image.Resampling.BILINEAR)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise KernelscopeError(f"{self.path} is not a whole image: {error}\nReplace or remove it.") from None
        pixels = np.broadcast_to(np.atleast_3d(np.asarray(fitting)), (*recipe.size, recipe.channels))
        if recipe.scaling:
            mean, std = (np.array(values, "f4")[: recipe.channels] for values in recipe.scaling)
            pixels = (pixels / np.float32(white) - mean) / std
        elif white == _WHITE_OF_16_BITS:
            pixels = np.rint(pixels)
        return (pixels.transpose(2, 0, 1) if recipe.channels_first else pixels)[None]

    def _white(self, image: Any) -> int:
        """The value that stands for 1. Floats are taken as they are."""
        if image.mode == "F":
            return 1
        if not image.mode.startswith("I"):
            return _WHITE_OF_8_BITS
        values = np.asarray(image)
        if values.min() < 0 or values.max() > _WHITE_OF_16_BITS:
            raise KernelscopeError(f"{self.path} has pixels that 16 bits do not hold.\nGive the data as .npz files.")
        return _WHITE_OF_16_BITS


def _scaling(folder: Path, reading: Reading) -> tuple[Sequence[float], Sequence[float]]:
    """From the user, or else from the model's metadata. It is never guessed."""
    options, metadata = reading.options, reading.metadata
    if options.image_mean is None and options.image_std is None:
        noted = {name: metadata.get(name) for name in ("image_mean", "image_std")}
        options = parse(ImageOptions, noted)
        if metadata.get("author") == "Ultralytics" and not any(noted.values()):
            options = replace(options, image_std=[1])
    if options.image_mean is None and options.image_std is None:
        raise KernelscopeError(
            f"{folder} holds images, and nothing says how the model wants their pixels scaled.\n{_USUAL_CHOICES}"
        )
    mean, std = options.image_mean or [0], options.image_std or [1]
    if min(std) <= 0:
        raise KernelscopeError(f"--image-std must be above zero.\n{_USUAL_CHOICES}")
    if max(*mean, *std) > 1:
        raise KernelscopeError(
            "--image-mean or --image-std is above 1, as for pixels from 0 to 255, and kernelscope's run from 0 to 1. "
            f"Divide both by 255, as in 127.5/255.\n{_USUAL_CHOICES}"
        )
    return mean, std


def _recipe(folder: Path, inputs: Sequence[Input], reading: Reading) -> _Recipe:
    needed = [entry for entry in inputs if not entry.optional]
    shape = needed[0].shape if len(needed) == 1 else None
    if shape is None or len(shape) != 4 or not ({shape[1], shape[3]} & {*_MODES, -1}):
        takes = ", ".join(f"{entry.name} ({shape_text(entry.shape or ())})" for entry in needed)
        raise KernelscopeError(
            f"{folder} holds images, and the model takes {takes}.\nGive the data as .npz files or file.py:function."
        )
    first = shape[1] in _MODES or shape[3] not in _MODES
    channels, (height, width) = (shape[1], shape[2:]) if first else (shape[3], shape[1:3])
    if reading.options.image_size is None and min(height, width) < 0:
        raise KernelscopeError(f"{folder} holds images, and the model takes any size.\nGive one with --image-size 224.")
    scaling = None if needed[0].dtype.kind in "iu" else _scaling(folder, reading)
    return _Recipe(reading.options.image_size or (height, width), 1 if channels == 1 else 3, first, scaling)


def _subfolders(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.iterdir() if entry.is_dir() and not is_hidden(entry.name))


def has_two_orders(folder: Path) -> bool:
    """Whether the subfolders are named by numbers that are not their places among the sorted names."""
    names = _subfolders(folder)
    return all(map(str.isdecimal, names)) and list(map(int, names)) != list(range(len(names)))


def chunks(folder: Path, files: Sequence[Path], inputs: Sequence[Input], reading: Reading) -> list[Chunk]:
    """Where the images are in subfolders, those are the classes. An empty one counts too."""
    recipe = _recipe(folder, inputs, reading)
    classes = {
        name: InMemory(np.array([int(name) if reading.by_number else place]))
        for place, name in enumerate(_subfolders(folder))
    }
    labels = [classes.get(file.relative_to(folder).parts[0]) for file in files]
    if any(labels) and not all(labels):
        raise KernelscopeError(
            f"{folder} has images in subfolders, which are the classes, and {files[labels.index(None)].name} in none.\n"
            "Move it into its class's folder."
        )
    is_labelled = len(classes) > 1
    return [
        Chunk(str(file), {"": ImageFile(file, recipe)}, label if is_labelled else None)
        for file, label in zip(files, labels, strict=True)
    ]


def refuse_unused(options: ImageOptions, data: Sequence[object]) -> None:
    """They would seem to have been applied."""
    if (given := words_of(options, ImageOptions)) and not any(map(_may_hold_images, data)):
        raise KernelscopeError(f"{given[0]} applies only to a folder of images, and none was given.\nLeave it out.")


def _may_hold_images(data: object) -> bool:
    folder = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    is_function = folder is not None and functions.parts_of(data) is not None
    return folder is not None and not is_function and not folder.is_file() and not any(folder.glob("*.np[yz]"))


def is_hidden(name: str) -> bool:
    """What an operating system or an archiver leaves among the user's files."""
    return name.startswith((".", "__MACOSX"))
