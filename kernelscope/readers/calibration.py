"""A calibration cache: a header, then each tensor's scale as the hexadecimal bits of a 32-bit float."""

import re
import struct

from kernelscope.model.results import Source as SourceName
from kernelscope.model.trace import Trace
from kernelscope.readers.text.source import Source
from kernelscope.support.text import count

FORMAT = "calibration-cache"
LINES_BEFORE_THE_HEADER = 5
"""A paste may open with a sentence or a code fence."""
_HEADER = re.compile(r"\s*TRT-\d{3,8}-(?:Entropy|MinMax|Legacy)\w*\s*$")
_ENTRY = re.compile(r"\s*(.+): ([0-9a-fA-F]{1,8})\s*$")


def sniff(head: str) -> bool:
    return any(map(_HEADER.match, head[:2000].splitlines()[:LINES_BEFORE_THE_HEADER]))


def read(source: Source) -> Trace:
    scales: dict[str, float] = {}
    has_begun, unread = False, 0
    for line in source.lines():
        if _HEADER.match(line):
            has_begun = True
        elif has_begun and (entry := _ENTRY.match(line)):
            (scales[entry[1]],) = struct.unpack(">f", int(entry[2], 16).to_bytes(4, "big"))
        else:
            unread += has_begun and not line.startswith("```")
    if not scales:
        raise source.error(
            "is a calibration cache without a single scale", "Delete it, and calibrate again with real data."
        )
    trace = Trace(sources=[SourceName(source.path.name, FORMAT)], scales=scales)
    if unread:
        trace.warnings.append(f"{source.path.name} has {count(unread, 'line')} with no tensor's scale.")
    return trace
