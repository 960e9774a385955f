"""trtexec's --exportProfile, --exportLayerInfo and --exportTimes, and the metadata of NVIDIA's Engine Explorer."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from kernelscope.model.results import Source as SourceName
from kernelscope.model.trace import LayerTime, Samples, Trace
from kernelscope.readers.text import json_text, repeats
from kernelscope.readers.text.cut_tables import adds_up, is_total, missing_time
from kernelscope.readers.text.source import Source
from kernelscope.readers.trtexec import inspector
from kernelscope.readers.trtexec import options as trtexec_options
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.text import count

WARMUP_MS = 200
"""trtexec's default. It exports the warm-up too, but leaves it out of its own summary."""

_START = re.compile(
    r'\[\s*\{\s*(?:"name"\s*:[^\n]*?\s*,\s*"(?:timeMs|averageMs|medianMs|percentage)"|"(?:count|timeMs|averageMs|start\w+Ms|computeMs)")\s*:'
    r'|\{\s*"(?:Layers|Bindings|I/O Tensors|model_options|performance_summary|build_options|device_information)"\s*:'
)
_ENTRY = re.compile(r'"Name"\s*:\s*"[^\n]*?"\s*,\s*"LayerType"\s*:|"name"\s*:\s*"[^\n]*?"\s*,\s*"timeMs"\s*:')
_ELISION = re.compile(r"^[\s,]*(?:\.{3,}|…|```)|[\[,]\s*(?:\.{3,}|…)\s*[,\]]", re.M)
_TENSORS = re.compile(r'\s*\[\s*\{\s*"name"\s*:[^\n]*\s*,\s*"(?:dimensions|values)"')
_PROFILE_ROW = re.compile(r'^(\s*,?\s*\{ "name" : ")(.*)(", "timeMs" : .*)$', re.M)


def sniff(head: str) -> bool:
    """Not for a trtexec log, which can hold such JSON among its lines."""
    return bool(_START.search(head) or _ENTRY.search(head)) and "&&&& " not in head


def holds_tensors(head: str) -> bool:
    """What --exportOutput writes."""
    return bool(_TENSORS.match(head))


def read(source: Source) -> list[Trace]:
    """Each document in the file. There may be prose or code fences around them, and they may be excerpts."""
    text = json_text.whole_text(source)
    documents, warnings = [], list[str]()
    try:
        documents = list(_documents(text, source))
    except KernelscopeError:
        if not (_ELISION.search(text) and _ENTRY.search(text)):  # else the file itself was cut
            raise
    if not documents:
        documents, warnings = _excerpts(text, source)
    traces = []
    for document in documents:
        try:
            kind, trace = _interpret(document, source)
        except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            fault = f"no {error}" if isinstance(error, KeyError) else "a value of the wrong kind"
            raise source.error(
                f"looks like a trtexec export, but has an entry with {fault}", "Export it again."
            ) from None
        trace.sources = [SourceName(source.path.name, kind)]
        trace.warnings += warnings
        traces.append(trace)
    return traces


def _excerpts(text: str, source: Source) -> tuple[list[Any], list[str]]:
    """Documents made of the entries that are whole. A layer that comes again, but differs, begins another engine."""
    starts = [found.start() for found in _ENTRY.finditer(text)]
    engines: list[dict[tuple[str, str], Any]] = [{}]
    broken = repeated = 0
    for start, end in pairwise([*starts, len(text)]):
        try:
            entry, _ = json_text.first_value("{" + text[start:end], 0, source)
        except KernelscopeError:
            broken += 1
            continue
        key = ("Layers", entry["Name"]) if "Name" in entry else ("rows", entry["name"])
        repeated += engines[-1].get(key) == entry
        if engines[-1].get(key, entry) != entry:
            engines.append({})
        engines[-1][key] = entry
    if broken == len(starts):
        raise source.error("has no entry of a layer that is whole", "Give the file, or copy entries from { to }.")
    documents: list[Any] = []
    for engine in engines:
        layers, rows = ([entry for (at, _), entry in engine.items() if at == kind] for kind in ("Layers", "rows"))
        documents += [{"Layers": layers}] * bool(layers) + [rows] * bool(rows)
    warnings = [f"{source.path.name} is an excerpt, so the report covers only the layers that it shows."]
    warnings += [f"{count(broken, 'entry', 'entries')} could not be read, for being cut or edited."] * bool(broken)
    return documents, warnings + repeats.warnings(source.path.name, repeated)


def _documents(text: str, source: Source) -> Iterator[Any]:
    position = 0
    while start := _START.search(text, position):
        try:
            document, position = json_text.first_value(text, start.start(), source)
        except KernelscopeError:
            # trtexec does not escape quotes or backslashes in a profile's names.
            text = _PROFILE_ROW.sub(
                lambda row: row[1] + re.sub(r'(["\\])', r"\\\1", row[2]) + row[3], text[start.start() :]
            )
            document, position = json_text.first_value(text, 0, source)
        yield document


def _time(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= float(value) < 1e12:
        raise ValueError(value)
    return float(value)


def _interpret(document: Any, source: Source) -> tuple[str, Trace]:
    if isinstance(document, list):
        if "computeMs" in document[0]:
            return "trtexec-times", _times(document)
        return "trtexec-profile", _profile(document, source)
    if "Layers" in document or "Bindings" in document or "I/O Tensors" in document:
        if not isinstance(document["Layers"], list):
            raise TypeError
        return "layer-info", Trace(layer_sets=[[inspector.from_json(layer) for layer in document["Layers"]]])
    options = {key: str(value) for section in document.values() for key, value in section.items()}
    return f"{'build' if 'build_options' in document else 'run'}-metadata", Trace(
        setup=trtexec_options.setup_from(options)
    )


def _profile(document: list[Any], source: Source) -> Trace:
    rows = [row for row in document if "count" not in row and not is_total(str(row["name"]))]
    times = [LayerTime(str(row["name"]), _time(row["averageMs"])) for row in rows]

    def columns(indices: list[int]) -> tuple[list[float], list[float]]:
        return [times[at].mean_ms for at in indices], [float(rows[at].get("percentage", math.nan)) for at in indices]

    kept = repeats.kept_rows(list(map(repeats.Place, times)), lambda indices: adds_up(*columns(indices)))
    return Trace(
        layer_times=[times[at] for at in kept],
        profiled_inferences=next((int(row["count"]) for row in document if "count" in row), None),
        missing_layer_ms=missing_time(*columns(kept)),
        missing_is_estimated=True,
        warnings=repeats.warnings(source.path.name, len(rows) - len(kept)),
    )


def _times(document: list[Any]) -> Trace:
    rows = [row for row in document if _time(row.get("startComputeMs", WARMUP_MS)) >= WARMUP_MS] or document
    timed = [row for row in rows if "endEnqMs" in row]
    return Trace(
        samples=Samples(
            compute_ms=[_time(row["computeMs"]) for row in rows],
            enqueue_ms=[_time(row["endEnqMs"]) - _time(row["startEnqMs"]) for row in timed],
            to_device_ms=[_time(row.get("h2dMs", row.get("inMs", 0))) for row in rows],
            to_host_ms=[_time(row.get("d2hMs", row.get("outMs", 0))) for row in rows],
        )
    )
