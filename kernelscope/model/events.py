"""A timeline as columns: what ran on the GPU, the calls that launched it, and the NVTX ranges around those."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import numpy as np

from kernelscope.support.columns import ChunkedTable, Codes, Columns, factorize, take

OPEN_END = 1 << 62
"""The end of a range that was never closed."""
LONGEST_OP_NS = 24 * 3600 * 10**9


class OpKind(IntEnum):
    KERNEL = 0
    GRAPH = 1  # a CUDA graph traced as one row, with its kernels hidden
    DEVICE_COPY = 2  # memsets too
    TO_DEVICE = 3
    TO_HOST = 4


def copy_kinds(cupti_kinds: np.ndarray) -> np.ndarray:
    return np.select([cupti_kinds == 1, cupti_kinds == 2], [OpKind.TO_DEVICE, OpKind.TO_HOST], OpKind.DEVICE_COPY)


def kernel_names(ids: np.ndarray, strings: Mapping[int, str], names: Codes[str]) -> np.ndarray:
    """The `name` column, from ids in a profiler's table of strings."""
    distinct, index = factorize(ids)
    return names.column([strings.get(number) or f"kernel #{number}" for number in distinct.tolist()], index)


def grid_blocks(sides: Iterable[np.ndarray]) -> np.ndarray:
    blocks: np.ndarray = np.clip(reduce(np.multiply, sides), 0, 2**31 - 1)
    return blocks


class RangeLabel(NamedTuple):
    text: str
    domain: str = ""
    payload: str = ""
    nested: bool = True  # push/pop, as opposed to start/end


@dataclass(frozen=True)
class Scope:
    """The part of a timeline to analyze, and what counts as an inference in it."""

    from_ns: int | None = None
    to_ns: int | None = None
    device: int | None = None
    process: int | None = None
    range: str | None = None
    inference_range: str | None = None
    block_steps: bool = False
    """Whether every step of a compiled block counts as a layer, even where its name has no `_myl` mark."""

    @property
    def narrows(self) -> bool:
        return any(value is not None for value in (self.from_ns, self.to_ns, self.device, self.process, self.range))

    def select(self, ops: Columns, origin_ns: int) -> Columns:
        keep = np.ones(len(ops["start"]), bool)
        if self.from_ns is not None:
            keep &= ops["start"] >= origin_ns + self.from_ns
        if self.to_ns is not None:
            keep &= ops["start"] < origin_ns + self.to_ns
        if self.device is not None:
            keep &= ops["device"] == self.device
        if self.process is not None:
            keep &= ops["process"] == self.process
        return take(ops, keep)


def _ops() -> ChunkedTable:
    schema = {"start": "i8", "end": "i8", "kind": "i1", "name": "i4", "process": "i4", "device": "i2"}
    return ChunkedTable({**schema, "correlation": "i8", "node": "i8", "blocks": "i4"}, ["start"])


def _launches() -> ChunkedTable:
    schema = {"start": "i8", "thread": "i4", "process": "i4", "correlation": "i8", "row": "i4"}
    return ChunkedTable(schema, ["correlation"])


def _ranges() -> ChunkedTable:
    return ChunkedTable({"start": "i8", "end": "i8", "thread": "i4", "label": "i4", "row": "i4"}, ["start", "end"])


def _graph_nodes() -> ChunkedTable:
    return ChunkedTable({"start": "i8", "thread": "i4", "process": "i4", "node": "i8", "original": "i8"})


@dataclass
class Events:
    """Times are nanoseconds. `name`, `label` and `thread` are codes; a `node` of 0 means "not in a graph"."""

    ops: ChunkedTable = field(default_factory=_ops)
    launches: ChunkedTable = field(default_factory=_launches)
    ranges: ChunkedTable = field(default_factory=_ranges)
    graph_nodes: ChunkedTable = field(default_factory=_graph_nodes)
    syncs: ChunkedTable = field(default_factory=lambda: ChunkedTable({"start": "i8", "thread": "i4"}))
    threads: Codes[int] = field(default_factory=Codes)
    names: list[str] = field(default_factory=list)
    labels: list[RangeLabel] = field(default_factory=list)
    origin_ns: int = 0
    invalid_ops: int = 0
    unfinished_ranges: int = 0

    def add_ops(self, ops: Columns) -> None:
        """Add the rows with usable times. CUPTI writes zeros when its buffer overflows."""
        start, end = ops["start"], ops["end"]
        valid = (start > -OPEN_END // 2) & (end < OPEN_END // 2) & (end >= start) & (end - start < LONGEST_OP_NS)
        self.invalid_ops += len(valid) - int(np.count_nonzero(valid))
        self.ops.append(take(ops, valid))
