"""Tables of NumPy columns that can outgrow memory, and the array helpers that go with them."""

import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kernelscope.support.errors import KernelscopeError

Array = NDArray[Any]
Columns = dict[str, Array]
Key = TypeVar("Key", bound=Hashable)

IN_MEMORY_BYTES = 96 << 20


def keep_freed_memory() -> None:
    """Freeing one large block makes glibc reuse smaller ones, where it would map and zero each temporary afresh."""
    np.empty(30 << 20, np.uint8)


def take(columns: Columns, rows: Array | slice) -> Columns:
    if isinstance(rows, np.ndarray) and rows.dtype == bool:
        first, kept = int(rows.argmax()) if len(rows) else 0, int(np.count_nonzero(rows))
        # Events come in order, so the rows are often one stretch. A view of a short one would keep the rest alive.
        stretch = slice(first, first + kept)
        rows = stretch if 2 * kept >= len(rows) and rows[stretch].all() else np.flatnonzero(rows)
    return {name: values[rows] for name, values in columns.items()}


def concat(parts: Sequence[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def length(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def count_up_to(ordered: Array, values: Array) -> Array:
    """For each value, how many of the sorted `ordered` are no greater."""
    if len(ordered) * 4 > len(values) or (values[1:] < values[:-1]).any():
        return np.searchsorted(ordered, values, "right")
    # Both are sorted, so the few are looked up among the many.
    return np.repeat(
        np.arange(len(ordered) + 1), np.diff(np.searchsorted(values, ordered), prepend=0, append=len(values))
    )


def positions(ordered: Array, values: Array) -> Array:
    """Where each value first stands in `ordered`, or -1. That is sorted, and empty only if the values are."""
    at = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    return np.where(ordered[at] == values, at, -1)


def factorize(values: Array) -> tuple[Array, Array]:
    """The sorted distinct integers, and each row's index among them. Sorts only where it must."""
    if not len(values):
        return values, np.zeros(0, np.intp)
    if values[0] < values[-1] and (values[1:] > values[:-1]).all():
        return values, np.arange(len(values))
    low, high = int(values.min()), int(values.max())
    if low == high:
        return values[:1], np.zeros(len(values), np.intp)
    if high - low <= 4 * len(values) + 1024:
        offsets = np.subtract(values, low, dtype=np.intp)
        present = np.zeros(high - low + 1, bool)
        present[offsets] = True
        distinct = np.flatnonzero(present)
        if len(distinct) == len(present):
            return distinct + low, offsets
        rank = np.empty(len(present), np.intp)
        rank[distinct] = np.arange(len(distinct))
        return distinct + low, rank[offsets]
    ordered = np.sort(values)
    distinct = ordered[np.concatenate(([True], ordered[1:] != ordered[:-1]))]
    return distinct, np.searchsorted(distinct, values)


def distinct_rows(*columns: Array) -> tuple[list[tuple[int, ...]], Array]:
    """The distinct rows of some integer columns, and each row's index among them."""
    rows = len(columns[0])
    codes, size = np.zeros(rows, np.intp), min(rows, 1)
    for column in columns:
        if rows and column.min() != column.max():
            values, within = factorize(column)
            if size > 1:
                values, within = factorize(codes * len(values) + within)
            codes, size = within, len(values)
    example = np.zeros(size, np.intp)
    example[codes] = np.arange(rows)
    return list(zip(*(column[example].tolist() for column in columns), strict=True)), codes


def sum_by(codes: Array, values: Array, size: int) -> Array:
    """Integer sums by code: exact below 2**53 ns, which is 104 days."""
    return np.bincount(codes, weights=values, minlength=size).astype(np.int64)


class Codes(Generic[Key]):
    """Numbers distinct values in order of arrival, so that a column holds small integers."""

    def __init__(self) -> None:
        self.values: list[Key] = []
        self._codes: dict[Key, int] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.values)

    def code(self, value: Key) -> int:
        code = self._codes.get(value)
        if code is None:
            with self._lock:
                code = self._codes.setdefault(value, len(self.values))
                if code == len(self.values):
                    self.values.append(value)
        return code

    def column(self, distinct: Sequence[Key], index: Array) -> Array:
        with self._lock:
            unseen = [value for value in dict.fromkeys(distinct) if value not in self._codes]
            first = len(self.values)
            self.values += unseen
            self._codes.update(zip(unseen, range(first, len(self.values)), strict=True))
        return np.fromiter(map(self._codes.__getitem__, distinct), np.int32, len(distinct))[index]


class PairCodes:
    """As `Codes`, for pairs of 32-bit integers, without a Python object for each. For one thread."""

    def __init__(self) -> None:
        self._keys: Array = np.zeros(0, np.int64)
        self._codes: Array = np.zeros(0, np.int64)

    def column(self, first: Array, second: Array) -> Array:
        firsts, index = factorize(first)
        seconds, second_index = factorize(second)
        pairs = np.arange(len(firsts))
        if len(seconds) > 1:
            pairs, index = factorize(index * len(seconds) + second_index)
        keys = (firsts.astype(np.int64) << 32)[pairs // len(seconds)]
        keys |= (seconds.astype(np.int64) & 0xFFFFFFFF)[pairs % len(seconds)]
        at = np.searchsorted(self._keys, keys)
        unseen = np.sort(keys[np.append(self._keys, np.iinfo(np.int64).max)[at] != keys])
        places = np.searchsorted(self._keys, unseen)
        self._codes = np.insert(self._codes, places, len(self._keys) + np.arange(len(unseen)))
        self._keys = np.insert(self._keys, places, unseen)
        found: Array = self._codes[np.searchsorted(self._keys, keys)][index]
        return found

    def values(self) -> tuple[Array, Array]:
        """The first and the second integer of each code."""
        keys = self._keys[np.argsort(self._codes)]
        return keys >> 32, keys.astype(np.int32)


@dataclass
class _Chunk:
    rows: int
    bounds: dict[str, tuple[int, int]]
    columns: Columns | None
    offset: int = 0


class ChunkedTable:
    """Append-only columns. Chunks past a memory budget go to a temporary file.

    Each chunk remembers the bounds of its `indexed` columns, so that a look-up reads only the chunks that matter.
    """

    def __init__(self, schema: Mapping[str, DTypeLike], indexed: Sequence[str] = ()) -> None:
        self.rows = 0
        self._schema = {name: np.dtype(dtype) for name, dtype in schema.items()}
        self._indexed = indexed
        self._chunks: list[_Chunk] = []
        self._bytes = 0
        self._spill: IO[bytes] | None = None
        self._lock = threading.Lock()

    def append(self, columns: Mapping[str, Array]) -> None:
        """Add rows. A column left out is zero, but `row`, which numbers the rows."""
        rows = len(next(iter(columns.values())))
        if not rows:
            return
        stored = {
            name: np.ascontiguousarray(columns[name], dtype) if name in columns else np.zeros(rows, dtype)
            for name, dtype in self._schema.items()
        }
        bounds = {name: (int(stored[name].min()), int(stored[name].max())) for name in self._indexed}
        with self._lock:
            if "row" in stored:
                stored["row"] = np.arange(self.rows, self.rows + rows, dtype=self._schema["row"])
            self.rows += rows
            self._bytes += sum(values.nbytes for values in stored.values())
            if self._bytes <= IN_MEMORY_BYTES:
                self._chunks.append(_Chunk(rows, bounds, stored))
            else:
                self._chunks.append(_Chunk(rows, bounds, None, self._write(stored)))

    def empty(self) -> Columns:
        return {name: np.zeros(0, dtype) for name, dtype in self._schema.items()}

    def whole(self) -> Columns:
        return concat([self.empty(), *map(self._read, self._chunks)])

    def minimum(self, column: str) -> int:
        return min((chunk.bounds[column][0] for chunk in self._chunks), default=0)

    def windows(self, rows: int) -> Iterator[Columns]:
        """Every row once, at most `rows` at a time."""
        for chunk in self._chunks:
            columns = self._read(chunk)
            for first in range(0, chunk.rows, rows):
                yield take(columns, slice(first, first + rows))

    def overlapping(self, first: str, last: str, low: int, high: int) -> Iterator[Columns]:
        """The rows whose interval from column `first` to column `last` touches `low..high`, chunk by chunk."""
        for chunk in self._chunks:
            if chunk.bounds[first][0] <= high and chunk.bounds[last][1] >= low:
                columns = self._read(chunk)
                if chunk.bounds[first][1] > high or chunk.bounds[last][0] < low:
                    columns = take(columns, (columns[first] <= high) & (columns[last] >= low))
                yield columns

    def _write(self, columns: Columns) -> int:
        try:
            if self._spill is None:
                self._spill = tempfile.TemporaryFile(prefix="kernelscope-")  # noqa: SIM115 - lives as long as the table
                weakref.finalize(self, self._spill.close)
            offset = self._spill.seek(0, 2)
            for values in columns.values():
                self._spill.write(values.data)
            self._spill.flush()
        except OSError as error:
            raise KernelscopeError(
                f"{tempfile.gettempdir()} cannot hold this trace's working data: {error.strerror}.\n"
                "Set TMPDIR to a disk with room, or narrow the trace with --from and --to."
            ) from None
        return offset

    def _read(self, chunk: _Chunk) -> Columns:
        if chunk.columns is not None:
            return chunk.columns
        assert self._spill is not None
        with self._lock:
            self._spill.seek(chunk.offset)
            return {
                name: np.frombuffer(self._spill.read(chunk.rows * dtype.itemsize), dtype)
                for name, dtype in self._schema.items()
            }
