"""Everything that is decided about a model, and the file that keeps it."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Final, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kernelscope.graph.net.index import Net
from kernelscope.graph.placement.choices import QUESTIONS, Choices, Key, Kind
from kernelscope.graph.placement.grids import Precision
from kernelscope.quantize.ranges import Method
from kernelscope.support import text
from kernelscope.support.errors import KernelscopeError

FORMAT: Final = "kernelscope-scheme"
VERSION: Final = 1
Smoothing = Literal["none", "free", "paid"]


class Scheme(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The same model, data and scheme give the same file. A site that `answers` lacks has the plan's own answer."""

    precision: Precision = "int8"
    floats: Literal["fp16"] | None = None
    recalibrate: bool = False
    smoothing: Smoothing = "none"
    rounding: bool = False
    bias_correction: bool = False
    ranges: Method = "max"
    own_ranges: tuple[tuple[str, Method], ...] = ()
    answers: tuple[tuple[Kind, str, str], ...] = ()

    @property
    def choices(self) -> dict[Key, str]:
        return {Key(kind, node): answer for kind, node, answer in self.answers}

    def choosing(self, choices: Choices) -> "Scheme":
        return replace(
            self, answers=tuple(sorted((*key, answer) for key, answer in {**self.choices, **choices}.items()))
        )

    def ranging(self, methods: Mapping[str, Method]) -> "Scheme":
        return replace(self, own_ranges=tuple(sorted({**dict(self.own_ranges), **methods}.items())))


class SchemeFile(Struct, kw_only=True):
    """`others` are the rest of the front, by name. `multiplies` is there to be read, and is not applied."""

    format: str = FORMAT
    version: int = VERSION
    graph: str
    scheme: Scheme
    others: dict[str, Scheme] = {}
    multiplies: dict[str, str] = {}


class _Heading(Struct):
    format: str = ""
    version: int = 0


def fingerprint(net: Net) -> str:
    """Of the multiplies and the sizes of their weights. Training again leaves it as it is."""
    sizes = [
        (op.name, op.type, [net.shape(e.tensor) for e in op.operands if e.tensor in net.constants])
        for op in net.multiplies
    ]
    return hashlib.sha256(msgspec.json.encode(sizes)).hexdigest()[:16]


def path_beside(model: Path) -> Path:
    return model.with_suffix(".scheme.json")


def file_of(given: Path) -> tuple[Path, str]:
    """FILE#NAME picks another model of the front."""
    name, mark, picked = given.name.rpartition("#")
    return (given.with_name(name), picked) if mark and name and not given.exists() else (given, "")


def read(given: Path) -> tuple[Scheme, str]:
    """The scheme, and the fingerprint of its graph."""
    path, picked = file_of(given)
    advice = "Give the .scheme.json file that `fix` wrote beside a model."
    try:
        content = text.decode(path.read_bytes(), str(path))
        heading = msgspec.json.decode(content, type=_Heading)
        if heading.format != FORMAT:
            raise KernelscopeError(f"{path} is not a scheme.\n{advice}")
        if heading.version > VERSION:
            raise KernelscopeError(f"{path} has version {heading.version} of the format.\nUpgrade kernelscope.")
        file = msgspec.json.decode(content, type=SchemeFile)
    except OSError as error:
        raise KernelscopeError(f"{path} could not be read: {error.strerror}.\nCheck the path.") from None
    except msgspec.DecodeError as error:
        raise KernelscopeError(f"{path} is not a scheme: {error}.\n{advice}") from None
    if picked and picked not in file.others:
        raise KernelscopeError(f"{path} has no scheme {picked}.\nIt has {', '.join(file.others) or 'only its own'}.")
    scheme = file.others[picked] if picked else file.scheme
    for kind, node, answer in scheme.answers:
        if answer not in QUESTIONS[kind].answers:
            raise KernelscopeError(f"{path} has {answer!r} for {node}.\nChoose {', '.join(QUESTIONS[kind].answers)}.")
    return scheme, file.graph
