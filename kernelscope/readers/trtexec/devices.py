"""The builder's lists of the layers that run on the DLA and on the GPU."""

import re

from kernelscope.model.results import LayerInfo
from kernelscope.toolchain import naming

_HEADING = re.compile(r"(?:-{3,} *)?Layers [Rr]unning on (DLA|GPU)(?::| *-{3,}|$) *(.*)")
_ONE_A_LINE = re.compile(r"\[(Dla|Gpu)Layer\] (?:[A-Z_]+: )?(.*)")
_NAME = re.compile(r"(?:\{[^{}]*\}|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|[^,])+")
"""Commas part the names of a list, but not inside a DLA block or a fused layer's brackets."""
_GOES_ON = re.compile(r"[^\s`].*,")


class DeviceLists:
    """From version 8 each layer has a line. Version 7 gives each device one, which a terminal may have broken."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {"DLA": [], "GPU": []}
        self._texts = {"DLA": "", "GPU": ""}
        self._device = ""

    def add_line(self, line: str, prefix: str) -> bool:
        if "Layer" in line and (found := _HEADING.search(line)):
            self._device, listed = found[1], found[2].strip("- ")
            self._texts[self._device] = listed * (self._device == "GPU" or "{" in listed)  # a DLA block is in braces
        elif found := _ONE_A_LINE.match(line):
            self._names[found[1].upper()].append(found[2])
            self._device = ""
        elif self._device and self._continues(line, prefix):
            self._texts[self._device] += line
        else:
            self._device = self._device * (not line)
            return False
        return True

    def _continues(self, line: str, prefix: str) -> bool:
        if text := self._texts[self._device]:
            return not prefix and (bool(_GOES_ON.match(line)) or text.count("{") > text.count("}"))
        return line.startswith("{") if self._device == "DLA" else line.endswith(",") or line.count(", ") > 1

    def _on(self, device: str) -> list[str]:
        listed = (name.strip() for name in _NAME.findall(self._texts[device]))
        return list(dict.fromkeys([*self._names[device], *(name for name in listed if name.strip(".…"))]))

    @property
    def on_dla(self) -> list[str]:
        return self._on("DLA")

    @property
    def layers(self) -> list[LayerInfo]:
        return [naming.named(name) for device in self._names for name in self._on(device)]
