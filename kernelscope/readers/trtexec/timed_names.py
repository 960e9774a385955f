"""The lines `name 0.123ms` that people's own IProfilers print, for one inference or for many."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean

from kernelscope.model.trace import LayerTime
from kernelscope.readers.text import cut_tables, numbers, repeats
from kernelscope.toolchain import naming

_TIMED_NAME = re.compile(r"(\S.*?)(?:\s*[:=]\s*|\s+)(\d+[.,](\d+)) ?ms")
_END_OF_INFERENCE = re.compile(r"(?:Time over all layers|Total(?: \w+)*):? ", re.I)
_LIKE_A_NODE = re.compile(r"/|[a-z]_?\d|\.", re.I)
FEWEST_TIMED_NAMES = 3


def _timed_name(line: str) -> re.Match[str] | None:
    """A remark may follow the time, but only where the name is surely a layer's: prose has times in it too."""
    if line.endswith("ms"):
        return _TIMED_NAME.fullmatch(line)
    found = _TIMED_NAME.match(line)
    if not found or not line[found.end()].isspace() or re.search(r"\d ?ms", line[found.end() :]):
        return None
    are_nodes = all(" " not in part and _LIKE_A_NODE.search(part) for part in found[1].split(" + "))
    return found if are_nodes or naming.is_own_layer(found[1]) else None


@dataclass
class _Inference:
    precisions: frozenset[str] = frozenset()
    """Those that its heading or its last line names."""
    rows: list[LayerTime] = field(default_factory=list)
    time_ms: float = 0.0


class TimedNames:
    def __init__(self) -> None:
        self._inferences = [_Inference()]
        self._heading = frozenset[str]()
        self._is_marked = False
        self._last_sum: LayerTime | None = None
        """A row that equals the sum of those above it. If its inference ends there, it is their total."""

    def add_line(self, line: str) -> None:
        found = _timed_name(line) if "ms" in line and len(line) < 2000 else None
        if _END_OF_INFERENCE.match(line):
            self._is_marked |= line.startswith("Time over")
            self._last_sum = None
            self._end(line)
        elif found and cut_tables.is_label(found[1]):
            self._last_sum = None
            self._end(found[1])
        elif found:
            self._add(LayerTime(found[1], numbers.parse_alone(found[2]) or 0), 10.0 ** -len(found[3]))
        elif cut_tables.is_label(line):
            self._end("")
            self._inferences[-1].precisions = self._heading = cut_tables.precisions_in(line)

    def _add(self, row: LayerTime, rounding_ms: float) -> None:
        rows = self._inferences[-1].rows
        if len(rows) > 1 and row.name == rows[0].name and not self._is_marked:
            self._end("")
        current = self._inferences[-1]
        is_sum = len(current.rows) > 1 and abs(current.time_ms - row.mean_ms) <= rounding_ms * len(current.rows)
        plain = re.sub("|".join(cut_tables.precisions_in(row.name)) or "^", "", row.name, flags=re.I)
        is_layer = naming.is_own_layer(row.name) or (" " not in plain.strip() and _LIKE_A_NODE.search(plain))
        self._last_sum = row if is_sum and not is_layer else None
        current.rows.append(row)
        current.time_ms += row.mean_ms
        if self._last_sum and cut_tables.precisions_in(row.name):
            self._end("")

    def _end(self, label: str) -> None:
        current = self._inferences[-1]
        if self._last_sum:
            label, self._last_sum = current.rows.pop().name, None
        if current.rows:
            current.precisions = cut_tables.precisions_in(label) or current.precisions
            self._inferences.append(_Inference(self._heading))

    def _by_engine(self) -> Iterator[list[list[LayerTime]]]:
        """Inferences with the same layers and label. One that is a part of another was cut by the paste."""
        engines: dict[tuple[frozenset[str], tuple[str, ...]], list[list[LayerTime]]] = {}
        for inference in self._inferences:
            # Times can repeat by chance, so only the same row further down is taken for an overlap.
            kept = repeats.first_copies([repeats.Place(row) for row in inference.rows], keep_twins=True)
            rows = [inference.rows[index] for index in kept]
            engines.setdefault((inference.precisions, tuple(row.name for row in rows)), []).append(rows)
        texts = [(label, "\n".join(["", *names, ""])) for label, names in engines]
        for (label, text), inferences in zip(texts, engines.values(), strict=True):
            if not any(text != other and text in other and label <= theirs for theirs, other in texts):
                yield inferences

    def engines(self) -> Iterator[list[LayerTime]]:
        """Each engine's means. Programs time their own steps this way too, so some name must be TensorRT's."""
        self._end("")
        for inferences in self._by_engine():
            first = inferences[0]
            are_layers = len(first) >= FEWEST_TIMED_NAMES and any(naming.is_own_layer(row.name) for row in first)
            if first and (self._is_marked or are_layers):
                alike = zip(*inferences, strict=True)
                yield [LayerTime(same[0].name, fmean(row.mean_ms for row in same)) for same in alike]
