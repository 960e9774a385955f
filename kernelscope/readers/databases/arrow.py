"""Arrow columns as NumPy arrays. Arrow's own `to_numpy` imports pandas, which costs half a second."""

from typing import Any

import numpy as np
import pyarrow as pa

from kernelscope.support.columns import Array, Codes

FEW_TEXTS = 2000
"""Up to here a Python loop is quicker than importing Arrow's compute functions."""


def _valid(array: Any) -> Array:
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].astype(bool)


def integers(array: Any, null: int) -> Array:
    if array.null_count == len(array):
        return np.full(len(array), null, np.int64)
    if pa.types.is_floating(array.type):  # pandas turns a column with nulls into floats
        array = array.cast(pa.int64(), safe=False)
    if not pa.types.is_integer(array.type):
        raise ValueError(f"a column that should hold integers holds {array.type}")
    dtype = f"{'i' if pa.types.is_signed_integer(array.type) or array.type.bit_width == 64 else 'u'}"
    values = np.frombuffer(array.buffers()[1], f"{dtype}{array.type.bit_width // 8}", array.offset + len(array))
    values = values[array.offset :].astype(np.int64, copy=False)
    return np.where(_valid(array), values, null) if array.null_count else values


class TextCodes:
    """Numbers the strings of a column across its batches. Code 0 is the empty string, and null."""

    def __init__(self) -> None:
        self._texts: Codes[bytes] = Codes()
        self._texts.code(b"")
        self._known: list[Any] = []
        self._known_codes: Array = np.zeros(0, np.int64)

    def text(self, code: int) -> str:
        return self._texts.values[code].decode(errors="replace")

    def column(self, array: Any) -> Array:
        codes = np.zeros(len(array), np.int64)
        if array.null_count == len(array):
            return codes
        array = (array if pa.types.is_string(array.type) else array.cast(pa.string())).view(pa.binary())
        offsets = np.frombuffer(array.buffers()[1], np.int32, array.offset + len(array) + 1)[array.offset :]
        filled = np.flatnonzero(np.diff(offsets))
        if len(filled) <= FEW_TEXTS:
            codes[filled] = [self._texts.code(array[row].as_py() or b"") for row in filled.tolist()]
            return codes
        import pyarrow.compute as pc

        # Only strings that no earlier batch had become Python objects.
        encoded = array.dictionary_encode()
        distinct = encoded.dictionary
        unseen = (
            distinct.filter(pc.invert(pc.is_in(distinct, pa.chunked_array(self._known)))) if self._known else distinct
        )
        self._known.append(unseen)
        self._known_codes = np.append(self._known_codes, self._texts.column(unseen.to_pylist(), np.arange(len(unseen))))
        of_distinct = self._known_codes[integers(pc.index_in(distinct, pa.chunked_array(self._known)), 0)]
        return np.append(of_distinct, 0)[integers(encoded.indices, len(distinct))]
