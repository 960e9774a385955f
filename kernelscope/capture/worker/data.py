"""Input data: the user's arrays fitted to a model's inputs, or made up."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from . import WorkerError

# NumPy has no BF16 or FP8, so those travel as raw bits.
STORAGE = {
    "FLOAT": "f4", "HALF": "f2", "FLOAT16": "f2", "DOUBLE": "f8", "BF16": "u2", "BFLOAT16": "u2", "FP8": "u1",
    "FLOAT8E4M3FN": "u1", "INT8": "i1", "UINT8": "u1", "INT16": "i2", "INT32": "i4", "INT64": "i8", "BOOL": "?",
}  # fmt: skip
_BRAIN_FLOATS = ("BF16", "BFLOAT16")
_BYTE_FLOATS = ("FP8", "FLOAT8E4M3FN")
_FLOATS = ("FLOAT", "HALF", "FLOAT16", "DOUBLE", *_BRAIN_FLOATS, *_BYTE_FLOATS)
_FP8_SIGN, _FP8_NAN = 0x80, 0x7F
_FP8_MAGNITUDES = np.array(
    [(code % 8 + 8 * (code >= 8)) * 2.0 ** (max(code // 8, 1) - 10) for code in range(_FP8_NAN)] + [np.nan], "f4"
)
"""By code: four bits of exponent and three of mantissa, with no infinity."""


class Spec(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...]


class Limits(NamedTuple):
    """The shapes that an engine takes for one input."""

    least: tuple[int, ...]
    most: tuple[int, ...]


def is_array_file(path: str) -> bool:
    with open(path, "rb") as file:  # noqa: PTH123
        return file.read(6).startswith((b"\x93NUMPY", b"PK"))


def load(path: str, names: Sequence[str]) -> dict[str, Any]:
    """The arrays of a .npy or .npz file, by input name."""
    try:
        loaded = np.load(path, allow_pickle=False, mmap_mode="r")
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise WorkerError(
            f"{path} is not a whole .npy or .npz file of numbers.\nSave it with numpy.save or numpy.savez."
        ) from None
    if any(
        not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub" or not array.size
        for array in arrays.values()
    ):
        raise WorkerError(f"{path} holds an array that is empty or is not of numbers.\nSave it again.")
    if len(arrays) == len(names) == 1:
        return {names[0]: next(iter(arrays.values()))}
    if set(names) - set(arrays):
        raise WorkerError(
            f"{path} needs one array for each input: {', '.join(names)}.\nSave them by name with numpy.savez."
        )
    return {name: arrays[name] for name in names}


def _fp8_codes(values: Any) -> Any:
    """The nearest, and of two the even one. What is too large becomes the largest, as in TensorRT's own casts."""
    middles = (_FP8_MAGNITUDES[:-2] + _FP8_MAGNITUDES[1:-1]) / 2
    below, above = np.searchsorted(middles, abs(values), "left"), np.searchsorted(middles, abs(values), "right")
    codes = np.where(np.isnan(values), _FP8_NAN, np.where(below % 2, above, below))
    return np.array(codes + _FP8_SIGN * np.signbit(values), "u1", order="C")


def stored(values: Any, type_name: str) -> Any:
    """Numbers as the engine's buffer holds them. The result must not be given to this function again."""
    if type_name not in STORAGE:
        raise WorkerError(f"Inputs and outputs of type {type_name} are not supported.\nCast them inside the model.")
    if type_name in _BRAIN_FLOATS:
        bits = np.array(values, "f4", order="C").view("u4")
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("u2")
    if type_name in _BYTE_FLOATS:
        return _fp8_codes(np.asarray(values, "f4"))
    return np.array(values, STORAGE[type_name], order="C")


def as_numbers(values: Any, type_name: str) -> Any:
    if type_name in _BYTE_FLOATS:
        return np.asarray(np.concatenate([_FP8_MAGNITUDES, -_FP8_MAGNITUDES])[values])
    return (values.astype("u4") << 16).view("f4") if type_name in _BRAIN_FLOATS else values


def are_values(given: Sequence[int], spec: Spec) -> bool:
    """As in trtexec, `size:64x64` gives the values of an input that holds a shape, here of two integers."""
    is_short_list = "INT" in spec.type and len(spec.shape) <= 1
    return is_short_list and tuple(given) != spec.shape and len(given) == (spec.shape or (1,))[0]


def ones_warning(name: str, length: int) -> str:
    return (
        f"Input {name} holds a shape, and was given ones. "
        f"Give its values with --shapes {name}:{'x'.join('N' * length)}, or with --input."
    )


def made_up(specs: Sequence[Spec]) -> dict[str, Any]:
    """Normal noise for floats, and ones for the rest: a valid index, length or mask almost anywhere."""
    random = np.random.default_rng(0)
    return {
        spec.name: stored(
            random.standard_normal(spec.shape, "f4") if spec.type in _FLOATS else np.ones(spec.shape), spec.type
        )
        for spec in specs
    }


def _as_rows(array: Any, spec: Spec, path: str) -> Any:
    """The array as samples, whether it holds one sample, many, or a stack of batches."""
    sample = spec.shape[1:]
    leading = array.ndim - len(sample)
    if not 0 <= leading <= 2 or tuple(array.shape[leading:]) != sample:
        raise WorkerError(
            f"{path} has the shape {'x'.join(map(str, array.shape))} for input {spec.name}, which takes "
            f"{'x'.join(map(str, spec.shape))}.\nOnly the first dimension may differ."
        )
    return array.reshape((-1, *sample))


def batches(
    path: str | None, specs: Sequence[Spec], values: Mapping[str, Sequence[int]] | None = None
) -> Iterator[dict[str, Any]]:
    """Every sample of the file, in batches, as it is stored. The inputs in `values` have those in every batch."""
    fixed = {
        spec.name: stored(np.reshape(values[spec.name], spec.shape), spec.type)
        for spec in specs
        if values and spec.name in values
    }
    return ({**batch, **fixed} for batch in _batches(path, specs))


def _batches(path: str | None, specs: Sequence[Spec]) -> Iterator[dict[str, Any]]:
    """A short last batch is filled from the start."""
    if path is None:
        yield made_up(specs)
        return
    arrays = load(path, [spec.name for spec in specs])
    rows = {spec.name: _as_rows(arrays[spec.name], spec, path) for spec in specs}
    sizes = {spec.name: spec.shape[0] if spec.shape else 1 for spec in specs}
    for number in range(max(-(-len(rows[name]) // size) for name, size in sizes.items())):
        chosen = {name: (number * size + np.arange(size)) % len(rows[name]) for name, size in sizes.items()}
        yield {spec.name: stored(rows[spec.name][chosen[spec.name]].reshape(spec.shape), spec.type) for spec in specs}


def _text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def fitted(batch: Mapping[str, Any], limits: Mapping[str, Limits], path: str) -> tuple[dict[str, Any], int, int]:
    """The batch, with its rows repeated if it has too few. Also how many it had and has, or -1 if it had enough."""
    arrays, rows, padded = dict(batch), -1, -1
    for name, (least, most) in limits.items():
        shape = given = batch[name].shape
        if shape and least and shape[0] < least[0] and (rows, padded) in ((-1, -1), (shape[0], least[0])):
            rows, padded = shape[0], least[0]
            arrays[name] = batch[name][np.arange(padded) % rows]
            shape = arrays[name].shape
        if len(shape) != len(least) or not all(low <= size <= high for low, size, high in zip(least, shape, most)):
            takes = _text(least) if least == most else f"{_text(least)} to {_text(most)}"
            raise WorkerError(
                f"Batch {Path(path).stem} has the shape {_text(given)} for input {name}, but the engine takes "
                f"{takes}.\nGive the range of the data's shapes with --min-shapes and --max-shapes.",
                kind="shape-outside-profile",
            )
    return arrays, rows, padded


def save(path: Path, arrays: Mapping[str, Any]) -> None:
    """As numpy.savez, which would take an array called "file" for its own argument."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with zipfile.ZipFile(partial, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)
    partial.replace(path)
