"""An engine's layers, from `polygraphy inspect model ENGINE --show layers attrs`."""

import re
from typing import Any

from kernelscope.model.results import Source as SourceName
from kernelscope.model.trace import Trace
from kernelscope.readers.text import repeats
from kernelscope.readers.text.source import Source
from kernelscope.readers.trtexec import inspector

_LAYER = re.compile(r"Layer (\d{1,9}) +\| (.*?)(?: \[Op: ([\w .]*)\])?")
_TENSOR = re.compile(r"(-> )?\{?(.*?) \[(?:dtype=(\w+))?(?:, )?(?:shape=\(([^()]*)\))?(?:, )?(?:Format: )?(.*)\][,}]")
_ATTRIBUTES = {"Origin": "Origin", "Tactic": "TacticName"}


class Listing:
    """Gathers each layer as the entry of a layer file, which is what Polygraphy made it from."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._engines: list[dict[int, dict[str, Any]]] = [{}]
        self._entry: dict[str, Any] | None = None
        self._side, self._repeated, self._in_a_later_profile = "Inputs", 0, False

    def add_line(self, raw: str) -> bool:
        if not self._entry and "Layer " not in raw and "====" not in raw:
            return False
        line = raw.strip()
        if "==== TensorRT Engine" in line:
            self._engines.append({})
            self._entry, self._in_a_later_profile = None, False
        elif line.startswith("- Profile: "):
            self._in_a_later_profile = line != "- Profile: 0"
        elif found := _LAYER.fullmatch(line):
            self._begin(int(found[1]), found[2], found[3])
        elif self._entry and len(line) < 2000 and (found := _TENSOR.fullmatch(line)):
            self._side = "Outputs" if found[1] else self._side
            described = {"Datatype": found[3] or "", "Format": found[5]}
            self._entry[self._side].append({"Name": found[2], "Dimensions": found[4] or "", **described})
        elif self._entry and (key := _ATTRIBUTES.get(line.partition(" = ")[0])):
            value = line.partition(" = ")[2]
            self._entry[key] = None if re.fullmatch(r"None|-?\d+|0x\w+", value) else value
        else:
            return False
        return True

    def _begin(self, number: int, name: str, kind: str | None) -> None:
        self._entry, self._side = {"Name": name, "LayerType": kind, "Inputs": [], "Outputs": []}, "Inputs"
        if self._in_a_later_profile or "LayerType." in (kind or ""):  # the latter is a network, and not yet an engine
            return
        if earlier := self._engines[-1].get(number):
            if earlier["Name"] == name and not (number == 0 and len(self._engines[-1]) > 1):
                self._repeated += 1
            else:
                self._engines.append({})
        self._engines[-1][number] = self._entry

    def finish(self) -> list[Trace]:
        name = self._source.path.name
        return [
            Trace(
                sources=[SourceName(name, "layer-info")],
                layer_sets=[[inspector.from_json(entries[number]) for number in sorted(entries)]],
                warnings=repeats.warnings(name, self._repeated),
            )
            for entries in self._engines
            if entries
        ]
