"""Integer and text columns out of SQLite's records, for many rows at once.

A cell is the record's size, the row id, and the record. That is a header with each column's serial type, which gives
the size of its value, and then the values. Most columns of a trace have one serial type throughout, and cost nothing.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from kernelscope.readers.databases.pages import Rows, Unusual
from kernelscope.support.columns import Array

_NULL, _FLOAT, _ONE, _FIRST_BLOB, _FIRST_TEXT = 0, 7, 9, 12, 13
_SIZES = np.array([0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0, *(extra // 2 for extra in range(116))], np.intp)
"""The bytes of a value, for each serial type that fits in one byte."""
_SHIFTS = np.where(_SIZES[:_FIRST_BLOB], 64 - 8 * _SIZES[:_FIRST_BLOB], 0)
_WORD = 8
CACHED_ROWS = 1 << 15
"""Each row is visited for every column, so no more are taken at a time than stay in the CPU's cache."""


def _window(data: Array, dtype: str) -> Array:
    """The value that begins at each byte."""
    return np.ndarray((len(data) - np.dtype(dtype).itemsize + 1,), dtype, data, strides=(1,))


def _words(data: Array, at: Array, dtype: str) -> Array:
    try:
        return _window(data, dtype)[at]
    except IndexError:  # a value in the file's last bytes
        last = len(data) - _WORD
        if at.max() > len(data):
            raise Unusual from None
        words, tail = _window(data, dtype)[np.minimum(at, last)], np.append(data[last:], np.zeros(_WORD, np.uint8))
        words[at > last] = _window(tail, dtype)[at[at > last] - last]
        return words


def _varints(data: Array, at: Array, *, skip: bool = False) -> tuple[Array, Array]:
    """Numbers of seven bits a byte, and the positions after them."""
    octets = _words(data, at, "<u8").view(np.uint8).reshape(-1, _WORD)
    more, lengths = octets[:, 0] > 127, np.ones(len(at), np.uint8)
    values = at if skip else (octets[:, 0] & 127).astype(np.intp)
    for place in range(1, _WORD):
        if not more.any():
            return values, at + lengths
        values = values if skip else np.where(more, values << 7 | octets[:, place] & 127, values)
        lengths += more
        more &= octets[:, place] > 127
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


def _serial_types(data: Array, at: Array, header_end: Array, columns: int) -> Iterator[Array | int]:
    """Of each column in turn: one number if all rows agree. Eight that take a byte each are read at once."""
    while columns:
        words = _words(data, at, "<u8")
        octets = words.view(np.uint8).reshape(-1, _WORD)
        some, every = (int(bits.reduce(words)).to_bytes(_WORD, "little") for bits in (np.bitwise_or, np.bitwise_and))
        short = min(columns, next((place for place in range(_WORD) if some[place] > 127), _WORD))
        found: list[Array | int] = [some[i] if some[i] == every[i] else octets[:, i] for i in range(short)]
        at = at + short
        if not short:
            types, at = _varints(data, at)
            found.append(types)
        if (at > header_end).any():  # a row from before a column was added
            raise Unusual
        columns -= len(found)
        yield from found


def _sizes(types: Array | int) -> Array | int:
    if isinstance(types, int):
        return int(_SIZES[types])
    if types.dtype == np.uint8:
        return _SIZES.take(types)
    return np.where(types < _FIRST_BLOB, _SIZES.take(types, mode="clip"), (types - _FIRST_BLOB) >> 1)


def _integers(data: Array, at: Array, types: Array | int, null: int) -> Any:
    low, high = int(np.min(types)), int(np.max(types))
    if high > _ONE or (low <= _FLOAT <= high and np.any(types == _FLOAT)):
        raise Unusual
    without_bytes = np.array([null, *[0] * 8, 1], np.int64)
    if low == high and not _SIZES[low]:
        values = np.full(len(at), without_bytes[low])
    else:
        values = _words(data, at, ">i8").astype(np.int64)
        values >>= _SHIFTS[low] if low == high else _SHIFTS.take(types)
        if low == _NULL or high > _FLOAT:
            values = np.where((types == _NULL) | (types > _FLOAT), without_bytes.take(types), values)
    return pa.Array.from_buffers(pa.int64(), len(at), [None, pa.py_buffer(values)])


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
    data = rows.data
    record_bytes, at = _varints(data, rows.cells)
    _, record = _varints(data, at, skip=True)
    header_bytes, at = _varints(data, record)
    value_at, ahead = record + header_bytes, 0
    places = {}
    for position, types in enumerate(_serial_types(data, at, value_at, max(nulls) + 1)):
        if position in nulls:
            value_at, ahead = value_at + ahead if ahead else value_at, 0
            places[position] = value_at, types
        if isinstance(sizes := _sizes(types), int):
            ahead += sizes
        else:
            value_at = value_at + sizes
    # Of a record that overflows its page, only the start is sure to be here.
    end, always_here = value_at + ahead, (rows.usable_bytes - 12) * 32 // 255 - 23
    if record_bytes.max() > rows.usable_bytes - 35:
        record_bytes = np.where(record_bytes > rows.usable_bytes - 35, always_here, record_bytes)
    if (end > record + record_bytes).any() or end.max() > len(data):
        raise Unusual
    return [
        _texts(data, *places[position]) if isinstance(null, str) else _integers(data, *places[position], null)
        for position, null in nulls.items()
    ]
