"""Nsight Systems exports, in SQLite or Parquet. Schemas differ by version, and empty tables are left out."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

from kernelscope.model.events import OPEN_END, Events, OpKind, RangeLabel, Scope, copy_kinds, grid_blocks, kernel_names
from kernelscope.model.results import Device
from kernelscope.model.trace import Trace
from kernelscope.readers.databases import arrow
from kernelscope.readers.databases.opening import Condition, Database
from kernelscope.readers.trtexec import inspector
from kernelscope.support import progress
from kernelscope.support.columns import (
    Array,
    Codes,
    Columns,
    PairCodes,
    distinct_rows,
    factorize,
    keep_freed_memory,
    length,
    take,
)

KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
_OP_TABLES = {
    KERNELS: OpKind.KERNEL,
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": OpKind.GRAPH,
    "CUPTI_ACTIVITY_KIND_MEMCPY": OpKind.DEVICE_COPY,
    "CUPTI_ACTIVITY_KIND_MEMSET": OpKind.DEVICE_COPY,
}
LONG_TABLES = 3
_PUSH_POP, _START_END, _DOMAIN_NAME = 59, 60, 75
_SYNC_CALL = re.compile(r"cu(?:da)?(?:Stream|Device|Ctx|Event|Thread)Synchronize|cudaMemcpy(?:_|$)|cuMemcpyDtoH(?:_|$)")
# Not "Not all CUDA events might have been collected": nsys says that of complete traces too.
_LOST_EVENTS = re.compile(r"dropped|events? (?:were )?lost|buffer overflow", re.I)


def _process(global_id: Array) -> Array:
    return (global_id >> 24) & 0xFFFFFF


class _Reader:
    def __init__(self, database: Database, scope: Scope) -> None:
        self._database, self._scope = database, scope
        self.events = Events()
        self.devices: set[int] = set()
        self.used_graphs = False
        self._strings = {row["id"]: str(row["value"] or "") for row in database.rows("StringIds", ("id", "value"))}
        self._names: Codes[str] = Codes()
        self._texts = arrow.TextCodes()

    def read(self) -> None:
        ops = [partial(self._read_ops, table, kind) for table, kind in _OP_TABLES.items()]
        jobs: list[Callable[[], None]] = [
            self._read_ranges,
            ops[0],
            self._read_launches,
            self._read_graph_nodes,
            *ops[1:],
        ]
        # The longest job is the first. With more threads than cores it would fall behind, and end alone.
        with ThreadPoolExecutor(min(LONG_TABLES, os.cpu_count() or 1)) as pool:
            for future in [pool.submit(job) for job in jobs]:
                future.result()
        self.events.names = self._names.values or [""]

    def _batches(
        self, table: str, required: Sequence[str], optional: Mapping[str, int | str], where: Sequence[Condition] = ()
    ) -> Iterator[Columns]:
        """A text column arrives as codes. A column that this schema lacks arrives as its null."""
        present = self._database.columns(table)
        if not present:
            return
        if absent := [name for name in required if name not in present]:
            raise ValueError(f"its table {table} has no column {absent[0]}")
        nulls = {**dict.fromkeys(required, -OPEN_END), **optional}
        wanted = {name: null for name, null in nulls.items() if name in present}
        for batch in self._database.batches(table, wanted, [test for test in where if test[0] in present]):
            columns: Columns = {}
            for name, null in nulls.items():
                if name not in wanted:
                    columns[name] = np.full(len(batch), null or 0)
                elif isinstance(null, str):
                    columns[name] = self._texts.column(batch[name])
                else:
                    columns[name] = arrow.integers(batch[name], null)
            yield columns

    def _threads(self, global_ids: Array) -> Array:
        distinct, index = factorize(global_ids)
        return self.events.threads.column(distinct.tolist(), index)

    def _before_scope_ends(self) -> list[Condition]:
        return [] if self._scope.to_ns is None else [("start", "<", self._scope.to_ns)]

    def _in_scope(self, columns: Columns, process: Array) -> Columns:
        return columns if self._scope.process is None else take(columns, process == self._scope.process)

    def _read_ops(self, table: str, kind: OpKind) -> None:
        optional: dict[str, int | str] = {"correlationId": -1, "globalPid": 0, "deviceId": 0}
        present = self._database.columns(table)
        name_column = "demangledName" if "demangledName" in present else "shortName"
        if kind == OpKind.KERNEL:
            optional |= {name_column: -1, "graphNodeId": 0, "gridX": 0, "gridY": 1, "gridZ": 1}
        elif "copyKind" in present:
            optional["copyKind"] = 0
        elif kind == OpKind.GRAPH:
            optional["graphId"] = 0
        where = self._before_scope_ends()
        where += [] if self._scope.from_ns is None else [("start", ">=", self._scope.from_ns)]
        where += [] if self._scope.device is None else [("deviceId", "=", self._scope.device)]
        for batch in self._batches(table, ("start", "end"), optional, where):
            ops = {
                "start": batch["start"],
                "end": batch["end"],
                "kind": copy_kinds(batch["copyKind"])
                if "copyKind" in batch
                else np.full(len(batch["end"]), kind, "i1"),
                "process": _process(batch["globalPid"]),
                "device": batch["deviceId"],
                "correlation": batch["correlationId"],
            }
            if kind == OpKind.KERNEL:
                ops["name"] = kernel_names(batch[name_column], self._strings, self._names)
                ops["node"] = batch["graphNodeId"]
                ops["blocks"] = grid_blocks(batch[f"grid{side}"] for side in "XYZ")
                if ops["node"].any():
                    self.used_graphs = True
                progress.step(f"read {self.events.ops.rows:,} kernels")
            elif kind == OpKind.GRAPH:
                ids, index = factorize(batch["graphId"])
                ops["name"] = self._names.column([f"graph {i}" for i in ids.tolist()], index)
                self.used_graphs = True
            ops = self._scope.select(ops, 0)
            if kind <= OpKind.GRAPH:
                self.devices.update(factorize(ops["device"])[0].tolist())
            self.events.add_ops(ops)

    def _read_launches(self) -> None:
        sync_ids = [number for number, text in self._strings.items() if _SYNC_CALL.match(text)]
        for table in ("CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_DRIVER"):
            optional = {"globalTid": 0, "correlationId": -2, "nameId": -1}
            for batch in self._batches(table, ("start",), optional, self._before_scope_ends()):
                batch = take(batch, np.abs(batch["start"]) < OPEN_END // 2)
                batch = self._in_scope(batch, _process(batch["globalTid"]))
                calls = {"start": batch["start"], "thread": self._threads(batch["globalTid"])}
                self.events.syncs.append(take(calls, np.isin(batch["nameId"], sync_ids)))
                self.events.launches.append(
                    {**calls, "process": _process(batch["globalTid"]), "correlation": batch["correlationId"]}
                )

    def _read_graph_nodes(self) -> None:
        optional = {"globalTid": 0, "graphNodeId": 0, "originalGraphNodeId": 0}
        for table in ("CUDA_GRAPH_NODE_EVENTS", "CUDA_GRAPH_EVENTS"):  # the second, in older schemas
            if "graphNodeId" in self._database.columns(table):
                for batch in self._batches(table, ("start",), optional):
                    self.events.graph_nodes.append(
                        {
                            "start": batch["start"],
                            "thread": self._threads(batch["globalTid"]),
                            "process": _process(batch["globalTid"]),
                            "node": batch["graphNodeId"],
                            "original": batch["originalGraphNodeId"],
                        }
                    )

    def _read_ranges(self) -> None:
        optional: dict[str, int | str] = {"end": OPEN_END, "eventType": _PUSH_POP, "globalTid": 0, "domainId": 0}
        optional |= {"textId": -1, "jsonTextId": -1, "text": ""}
        # A label is what a range says (text and payload) and where it belongs (type, process and domain).
        sayings, labels = PairCodes(), PairCodes()
        homes: Codes[tuple[int, ...]] = Codes()
        domains: dict[tuple[int, ...], str] = {}
        for batch in self._batches("NVTX_EVENTS", ("start",), optional, self._before_scope_ends()):
            batch["process"] = _process(batch["globalTid"])
            batch["text"] = np.where(batch["textId"] >= 0, batch["textId"], -1 - batch["text"])
            for row in np.flatnonzero(batch["eventType"] == _DOMAIN_NAME).tolist():
                domains[int(batch["process"][row]), int(batch["domainId"][row])] = self._text(int(batch["text"][row]))
            is_range = (batch["eventType"] == _PUSH_POP) | (batch["eventType"] == _START_END)
            batch = take(batch, is_range & (np.abs(batch["start"]) < OPEN_END // 2))
            batch = self._in_scope(batch, batch["process"])
            if length(batch):
                home = homes.column(*distinct_rows(batch["eventType"], batch["process"], batch["domainId"]))
                label = labels.column(sayings.column(batch["text"], batch["jsonTextId"]), home)
                end, thread = np.minimum(batch["end"], OPEN_END), self._threads(batch["globalTid"])
                self.events.unfinished_ranges += int(np.count_nonzero(end == OPEN_END))
                self.events.ranges.append({"start": batch["start"], "end": end, "thread": thread, "label": label})
        places = [
            (domains.get((process, domain), f"#{domain}" if domain else ""), event == _PUSH_POP)
            for event, process, domain in homes.values
        ]
        saying, home = labels.values()
        texts, payloads = (values[saying].tolist() for values in sayings.values())
        self.events.labels = [
            RangeLabel(self._text(text), places[at][0], self._strings.get(payload, ""), places[at][1])
            for text, payload, at in zip(texts, payloads, home.tolist(), strict=True)
        ]

    def _text(self, code: int) -> str:
        """A registered string by its id, or else the range's own text."""
        return self._strings.get(code, "") if code >= 0 else self._texts.text(-1 - code)


def _device(database: Database, used: set[int]) -> Device:
    mapping = database.rows("TARGET_INFO_CUDA_DEVICE", ("cudaId", "gpuId"))
    gpu_ids = {row.get("gpuId") for row in mapping if row.get("cudaId") in used}
    new = ("id", "cuDevice", "name", "computeMajor", "computeMinor", "smCount", "clockRate", "memoryBandwidth")
    old = ("deviceId", "name", "computeCapabilityMajor", "computeCapabilityMinor", "numMultiprocessors")
    gpus = database.rows("TARGET_INFO_CUDA_GPU", old) or database.rows("TARGET_INFO_GPU", new)
    if gpu_ids:
        gpus = [gpu for gpu in gpus if gpu.get("id") in gpu_ids] or gpus
    else:
        gpus = [gpu for gpu in gpus if gpu.get("cuDevice", gpu.get("deviceId")) in used] or gpus
    if len({gpu.get("name") for gpu in gpus}) != 1:
        return Device()
    gpu = gpus[0]
    device = Device(name=str(gpu.get("name") or "").strip() or None)
    with suppress(KeyError, TypeError, ValueError):
        major, minor, sms = (int(gpu[key]) for key in (new[3:6] if "computeMajor" in gpu else old[2:]))
        device.compute_capability, device.sm_count = (major, minor) if major else None, sms or None
        device.clock_ghz, device.bandwidth_gb_s = gpu["clockRate"] / 1e9 or None, gpu["memoryBandwidth"] / 1e9 or None
    return device


def is_export(tables: set[str]) -> bool:
    return bool(
        tables & {"StringIds", "NVTX_EVENTS", "TARGET_INFO_GPU", "META_DATA_EXPORT", "EXPORT_META_DATA", KERNELS}
    )


def read(database: Database, scope: Scope) -> Trace:
    keep_freed_memory()
    reader = _Reader(database, scope)
    reader.read()
    trace = Trace(events=reader.events)
    trace.setup.device = _device(database, reader.devices)
    trace.setup.cuda_graph = reader.used_graphs or None
    if database.columns(KERNELS) and not database.columns("StringIds"):
        trace.warnings.append("Kernel names are only numbers without the StringIds table. Give the whole export.")
    for row in database.rows("DIAGNOSTIC_EVENT", ("text", "severity")):
        if row.get("severity") in (2, 3) and _LOST_EVENTS.search(text := str(row.get("text"))):
            trace.warnings.append(f"nsys may have lost events, so totals are a lower bound: {text.strip()[:200]}")
    trace.payloads = inspector.read_payloads({label.payload for label in reader.events.labels})
    return trace
