"""How far outputs are from a reference's."""

from collections.abc import Collection
from math import inf, isfinite, sqrt

import numpy as np
from msgspec import Struct

from kernelscope.quantize.data.chunks import Array


class Distance(Struct):
    """Sums of squares over the batches so far. For labels and indices, also how many there were and differed."""

    gap: float = 0.0
    size: float = 0.0
    is_float: bool = True
    values: int = 0
    differing: int = 0
    comparable: bool = True
    """False once the two had different shapes. The shorter is then filled up with zeros."""

    def add(self, mine: Array | None, theirs: Array) -> None:
        self.is_float = theirs.dtype.kind == "f"
        if mine is None or mine.shape != theirs.shape:
            self.comparable = False
            if mine is None:
                return
            mine, theirs = (np.pad(one.ravel(), (0, max(mine.size, theirs.size) - one.size)) for one in (mine, theirs))
        counted = np.isfinite(theirs)
        one, other = mine[counted].astype("f8"), theirs[counted].astype("f8")
        with np.errstate(all="ignore"):
            gap = float(np.square(one - other).sum())
        self.gap += gap if isfinite(gap) else inf
        self.size += float(np.square(other).sum())
        self.values += other.size
        self.differing += int((one != other).sum())

    def __add__(self, other: "Distance") -> "Distance":
        return Distance(
            self.gap + other.gap, self.size + other.size, self.is_float, self.values + other.values,
            self.differing + other.differing, self.comparable and other.comparable,
        )  # fmt: skip

    @property
    def relative(self) -> float:
        return sqrt(self.gap / self.size) if self.size else float(bool(self.gap))


def unchecked(distances: dict[str, Distance], outputs: Collection[str]) -> list[str]:
    return [name for name in outputs if name not in distances or not distances[name].comparable]


def errors(distances: dict[str, Distance], outputs: Collection[str]) -> dict[str, float]:
    """Of each output. The tensors that stand in for outputs count only where one of those could not be compared.

    Beside floats, labels and indices count by the share that changed, since a near miss is no better than a far one.
    """
    stand_in = bool(unchecked(distances, outputs))
    counted = {
        name: one
        for name, one in distances.items()
        if one.values and (name in outputs or (stand_in and one.comparable))
    }
    has_floats = any(one.is_float for one in counted.values())
    return {
        name: one.relative if one.is_float or not (has_floats and one.comparable) else one.differing / one.values
        for name, one in counted.items()
    }
