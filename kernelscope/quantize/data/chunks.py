"""Arrays that came together, as from one file or one step of a generator. They stay on disk until they are read."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from kernelscope.support.errors import KernelscopeError

Array = NDArray[Any]
LABELS = "labels"


class Input(NamedTuple):
    """An input of a model. A dynamic dimension is -1, and a shape of unknown rank is None."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None
    optional: bool = False
    """Whether the model has a default for it."""


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join("?" if size < 0 else str(size) for size in shape) or "scalar"


class Stored(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self) -> Any: ...


@dataclass(frozen=True, slots=True)
class InMemory:
    values: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return _shape_of(self.values)

    def read(self) -> Any:
        return self.values


@dataclass(frozen=True, slots=True)
class Pickled:
    """Labels of any form, in a file that this run wrote."""

    path: Path
    shape: tuple[int, ...]

    @classmethod
    def keep(cls, values: Any, path: Path) -> "Pickled":
        path.write_bytes(pickle.dumps(values))
        return cls(path, _shape_of(values))

    def read(self) -> Any:
        return pickle.loads(self.path.read_bytes())


@dataclass(frozen=True, slots=True)
class NpyFile:
    """Mapped afresh for each read: the pages of a map that stayed open would count as this process's memory."""

    path: Path
    shape: tuple[int, ...]

    @classmethod
    def open(cls, path: Path, shown_as: str) -> "NpyFile":
        try:
            return cls(path, cls(path, ()).read().shape)
        except (ValueError, EOFError):
            raise KernelscopeError(
                f"{shown_as} is not a whole .npy or .npz file of numbers.\nSave it with numpy.save or numpy.savez. "
                "For labels that are Python objects, give the data as file.py:function."
            ) from None

    def read(self) -> Array:
        return np.lib.format.open_memmap(self.path, "r")


def _shape_of(values: Any) -> tuple[int, ...]:
    return (len(values),) if isinstance(values, list | tuple) else tuple(getattr(values, "shape", ()))


@dataclass(frozen=True, slots=True)
class Chunk:
    """`name` says in an error where the arrays came from. An array that came without a name has the name ""."""

    name: str
    arrays: dict[str, Stored]
    labels: Stored | None = None
