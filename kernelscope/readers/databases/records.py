"""Integer and text columns out of SQLite's records, for many rows at once.

A cell is the record's size, the row id, and the record. That is a header with each column's serial type, which gives
the size of its value, and then the values. Most columns of a trace have one serial type throughout, and cost nothing.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from kernelscope.readers.databases.pages import Rows, Unusual
from kernelscope.support.columns import Array

_NULL, _FLOAT, _ONE, _FIRST_BLOB, _FIRST_TEXT = 0, 7, 9, 12, 13
_SIZES = np.array([0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0, *(extra // 2 for extra in range(116))], np.intp)
"""The bytes of a value, for each serial type that fits in one byte."""
_SHIFTS = np.where(_SIZES[:_FIRST_BLOB], 64 - 8 * _SIZES[:_FIRST_BLOB], 0)
_WORD, _COPIED_BYTES = 8, 32
CACHED_ROWS = 1 << 15
"""Each row is visited for every column, so no more are taken at a time than stay in the CPU's cache."""


def _window(data: Array, dtype: str) -> Array:
    """The value that begins at each byte."""
    return np.ndarray((len(data) - np.dtype(dtype).itemsize + 1,), dtype, data, strides=(1,))


class _Cursor:
    """A position in each row. While all rows advance alike, one copy of their next bytes serves several reads."""

    def __init__(self, data: Array, at: Array) -> None:
        self._data, self._at, self._ahead = data, at, 0
        self._copy: Array | None = None

    @property
    def at(self) -> Array:
        return self._at + self._ahead

    def skip(self, sizes: Array | int) -> None:
        if isinstance(sizes, int):
            self._ahead += sizes
        else:
            self._at, self._copy = self._at + sizes, None

    def _copied(self) -> Array:
        data, at, dtype = self._data, self._at, f"V{_COPIED_BYTES}"
        try:
            return _window(data, dtype)[at]
        except IndexError:  # a row in the file's last bytes
            last = len(data) - _COPIED_BYTES
            if at.max() > len(data):
                raise Unusual from None
            copy, tail = _window(data, dtype)[np.minimum(at, last)], np.pad(data[last:], (0, _COPIED_BYTES))
            copy[at > last] = _window(tail, dtype)[at[at > last] - last]
            return copy

    def peek(self, dtype: str, offset: int = 0) -> Array:
        if self._copy is None or self._ahead + _WORD > _COPIED_BYTES:
            self._at, self._ahead = self.at if self._ahead else self._at, 0
            self._copy = self._copied()
        return np.ndarray(self._at.shape, dtype, self._copy, self._ahead + offset, (_COPIED_BYTES,))

    def varint(self, *, skip: bool = False) -> Array:
        """A number of seven bits a byte."""
        octets = self.peek("u1").copy()
        more, lengths = octets > 127, np.ones(len(octets), np.uint8)
        values = octets if skip or not more.any() else (octets & 127).astype(np.intp)
        for place in range(1, _WORD):
            if not more.any():
                self.skip(place if lengths.min() == place else lengths)
                return values
            octets = self.peek("u1", place).copy()
            values = values if skip else np.where(more, values << 7 | octets & 127, values)
            lengths += more
            more &= octets > 127
        raise Unusual


def row_ids(rows: Rows) -> tuple[int, int]:
    """The first and the last."""
    ids = []
    for at in rows.cells[[0, -1]].tolist():
        octets = iter(rows.data[at : at + 18].tolist())
        for _ in ("size", "row id"):
            value = 0
            for place, octet in enumerate(octets):
                value = value << 8 | octet if place == _WORD else value << 7 | octet & 127
                if octet < 128 or place == _WORD:
                    break
        ids.append(value - (value >> 63 << 64))
    return ids[0], ids[1]


def _serial_types(header: _Cursor, columns: int) -> list[Array | int]:
    """Of each column: one number if all rows agree. Eight that take a byte each are read at once."""
    found: list[Array | int] = []
    while len(found) < columns:
        words = header.peek("<u8").copy()
        octets = words.view(np.uint8).reshape(-1, _WORD)
        some, every = (int(bits.reduce(words)).to_bytes(_WORD, "little") for bits in (np.bitwise_or, np.bitwise_and))
        short = min(columns - len(found), next((place for place in range(_WORD) if some[place] > 127), _WORD))
        found += [some[i] if some[i] == every[i] else octets[:, i].copy() for i in range(short)]
        header.skip(short)
        found += [] if short else [header.varint()]
    return found


def _sizes(types: Array | int) -> Array | int:
    if isinstance(types, int):
        return int(_SIZES[types])
    if types.dtype == np.uint8:
        return _SIZES.take(types)
    return np.where(types < _FIRST_BLOB, _SIZES.take(types, mode="clip"), (types - _FIRST_BLOB) >> 1)


def _integers(cursor: _Cursor, rows: int, types: Array | int, null: int) -> Any:
    low, high = int(np.min(types)), int(np.max(types))
    if high > _ONE or (low <= _FLOAT <= high and np.any(types == _FLOAT)):
        raise Unusual
    without_bytes = np.array([null, *[0] * 8, 1], np.int64)
    if low == high and not _SIZES[low]:
        values = np.full(rows, without_bytes[low])
    else:
        values = cursor.peek(">i8").astype(np.int64)
        values >>= _SHIFTS[low] if low == high else _SHIFTS.take(types)
        if low == _NULL or high > _FLOAT:
            values = np.where((types == _NULL) | (types > _FLOAT), without_bytes.take(types), values)
    return pa.Array.from_buffers(pa.int64(), rows, [None, pa.py_buffer(values)])


def _texts(data: Array, at: Array, types: Array | int) -> Any:
    """Null is the empty string. The texts of each length are copied together."""
    filled = np.flatnonzero(every := np.broadcast_to(types, len(at)))
    kinds = every[filled].astype(np.intp)
    if ((kinds < _FIRST_TEXT) | (kinds & 1 == 0)).any():
        raise Unusual
    sizes, offsets = (kinds - _FIRST_TEXT) >> 1, np.zeros(len(at) + 1, np.int32)
    if sizes.sum() > np.iinfo(np.int32).max:
        raise Unusual
    offsets[filled + 1] = sizes
    joined = np.empty(np.cumsum(offsets, out=offsets)[-1], np.uint8)
    order = np.argsort(sizes.astype(np.uint16), kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1) if len(order) else ():
        if size := sizes[group[0]]:
            _window(joined, f"V{size}")[offsets[filled[group]]] = _window(data, f"V{size}")[at[filled[group]]]
    return pa.Array.from_buffers(pa.string(), len(at), [None, pa.py_buffer(offsets), pa.py_buffer(joined)])


def columns(rows: Rows, nulls: Mapping[int, int | str]) -> list[Any]:
    """Arrow arrays. `nulls` gives each column's position, and what stands for null in it, and so its type."""
    pieces = np.array_split(rows.cells, -(-len(rows.cells) // CACHED_ROWS))
    parts = [_columns(rows._replace(cells=cells), nulls) for cells in pieces]
    return [pa.concat_arrays(column) for column in zip(*parts, strict=True)]


def _columns(rows: Rows, nulls: Mapping[int, int | str]) -> list[Any]:
    data, header = rows.data, _Cursor(rows.data, rows.cells)
    record_bytes = header.varint()
    header.varint(skip=True)  # the row id
    record = header.at
    header_end = record + header.varint()
    serial_types = _serial_types(header, max(nulls) + 1)
    if (header.at > header_end).any():  # a row from before a column was added
        raise Unusual
    values, found, texts = _Cursor(data, header_end), {}, {}
    for position, types in enumerate(serial_types):
        if isinstance(null := nulls.get(position), int):
            found[position] = _integers(values, len(record), types, null)
        elif null is not None:
            texts[position] = values.at, types
        values.skip(_sizes(types))
    # Of a record that overflows its page, only the start is sure to be here.
    end, always_here = values.at, (rows.usable_bytes - 12) * 32 // 255 - 23
    if int(record_bytes.max()) > rows.usable_bytes - 35:
        record_bytes = np.where(record_bytes > rows.usable_bytes - 35, always_here, record_bytes)
    if (end > record + record_bytes).any() or end.max() > len(data):
        raise Unusual
    return [_texts(data, *texts[position]) if position in texts else found[position] for position in nulls]
