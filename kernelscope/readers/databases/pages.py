"""The leaf pages of a SQLite table, and the rows in them, as sqlite.org/fileformat.html lays them out."""

import mmap
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelscope.support.columns import Array

_INTERIOR, _LEAF = 5, 13
_UTF_8 = 1
DEEPEST_TREE = 20


class Unusual(Exception):
    """The file holds something that only SQLite itself should read."""


class Rows(NamedTuple):
    """Where some rows' cells begin in `data`, in the order of their row ids."""

    data: Array
    cells: Array
    usable_bytes: int


def _pairs(data: Array, at: Array) -> Array:
    return np.ndarray((len(data) - 1,), ">u2", data, strides=(1,))[at].astype(np.intp)


def _quads(data: Array, at: Array) -> Array:
    return np.ndarray((len(data) - 3,), ">u4", data, strides=(1,))[at].astype(np.intp)


class Tree:
    def __init__(self, path: Path, root: int) -> None:
        self._path = path
        data = self._mapped()
        self._page_bytes = int.from_bytes(data[16:18].tobytes(), "big")
        self._page_bytes = 65536 if self._page_bytes == 1 else self._page_bytes
        self._usable_bytes = self._page_bytes - int(data[20])
        if int.from_bytes(data[56:60].tobytes(), "big") != _UTF_8:
            raise Unusual
        self._leaves = self._leaves_below(data, root)

    def _mapped(self) -> Array:
        """A mapping for each batch, so that the pages that were read leave the process's memory with it."""
        try:
            with self._path.open("rb") as file:
                return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        except (OSError, OverflowError):  # some file systems cannot be mapped
            raise Unusual from None

    def _cells(self, data: Array, pages: Array, header_bytes: int) -> tuple[Array, Array]:
        """Where each cell of these pages begins, and how many each has."""
        counts = _pairs(data, pages + 3)
        if header_bytes + 2 * counts.max() > self._usable_bytes:
            raise sqlite3.DatabaseError("a page has too many rows")
        before = np.cumsum(counts) - counts
        offsets = _pairs(data, np.repeat(pages + header_bytes - 2 * before, counts) + 2 * np.arange(counts.sum()))
        if len(offsets) and not header_bytes <= offsets.min() <= offsets.max() <= self._usable_bytes - 4:
            raise sqlite3.DatabaseError("a row lies outside its page")
        return np.repeat(pages, counts) + offsets, counts

    def _leaves_below(self, data: Array, root: int) -> Array:
        """All leaves lie equally deep, so the tree is walked a level at a time."""
        numbers, last_page = np.array([root], np.intp), len(data) // self._page_bytes
        for _ in range(DEEPEST_TREE):
            ordered = np.sort(numbers)
            if ordered[0] < 2 or ordered[-1] > last_page or (ordered[1:] == ordered[:-1]).any():
                break
            pages = (numbers - 1) * self._page_bytes
            if data[pages[0]] == _LEAF:
                return pages
            if (data[pages] != _INTERIOR).any():
                break
            cells, counts = self._cells(data, pages, 12)
            numbers = np.insert(_quads(data, cells), np.cumsum(counts), _quads(data, pages + 8))
        raise Unusual

    def batches(self, rows: int) -> Iterator[Rows]:
        """Whole pages, with about this many rows."""
        first, step = 0, max(1, rows * 100 // self._page_bytes)
        while first < len(self._leaves):
            data, pages = self._mapped(), self._leaves[first : first + step]
            if (data[pages] != _LEAF).any():
                raise sqlite3.DatabaseError("a page is of the wrong kind")
            cells, _ = self._cells(data, pages, 8)
            if len(cells):
                yield Rows(data, cells, self._usable_bytes)
            first, step = first + step, max(1, rows * len(pages) // max(len(pages), len(cells)))
