"""The file that keeps a scheme, with the options that it was made under."""

import hashlib
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kernelscope.graph.net.index import Net
from kernelscope.graph.placement.choices import QUESTIONS
from kernelscope.graph.rewrites import catalogue
from kernelscope.quantize.scheme import Scheme
from kernelscope.support import text
from kernelscope.support.errors import KernelscopeError

FORMAT: Final = "kernelscope-scheme"
VERSION: Final = 2
_REWRITES_OF_VERSION_1 = ("gelu-to-tanh", "pick-early", "conv-to-matmul")


class SchemeFile(Struct, kw_only=True, forbid_unknown_fields=True):
    format: str = FORMAT
    version: int = VERSION
    graph: str
    options: dict[str, str | bool] = {}
    """The target, the bound, the shapes and how images are read, as they are typed."""
    scheme: Scheme
    multiplies: dict[str, str] = {}
    """Each one's precision under `scheme`. One that the user edited is obeyed."""
    others: dict[str, Scheme] = {}
    """The rest of the front, by name."""
    layers: dict[str, str] = {}
    """What `graph` is a digest of, so that a difference can be named."""


class _Heading(Struct):
    format: str = ""
    version: int = 0


def _weights(net: Net) -> list[tuple[str, str, list[list[int]]]]:
    return [
        (op.name, op.type, [net.shape(edge.tensor) for edge in op.operands if edge.tensor in net.constants])
        for op in net.multiplies
    ]


def fingerprint(net: Net) -> str:
    """Of the multiplies and the sizes of their weights. Training again leaves it as it is."""
    return hashlib.sha256(msgspec.json.encode(_weights(net))).hexdigest()[:16]


def layers(net: Net) -> dict[str, str]:
    return {
        name: " ".join([kind, *("x".join(map(str, shape)) for shape in shapes)]) for name, kind, shapes in _weights(net)
    }


def difference(file: SchemeFile, net: Net) -> str | None:
    """A clause about the first thing in which this graph is not the file's."""
    if file.graph == fingerprint(net):
        return None
    theirs, mine = file.layers or file.multiplies, layers(net)
    if missing := [name for name in theirs if name not in mine]:
        return f"the model has no multiply {missing[0]}"
    if new := [name for name in mine if name not in theirs]:
        return f"the scheme does not know its multiply {new[0]}"
    if changed := [name for name in file.layers if mine[name] != theirs[name]]:
        return f"{changed[0]} was a {theirs[changed[0]]}, and is now a {mine[changed[0]]}"
    return "its multiplies have another order, or weights of other sizes"


def path_beside(model: Path) -> Path:
    return model.with_suffix(".scheme.json")


def file_of(given: Path) -> tuple[Path, str]:
    """FILE#NAME picks another model of the front."""
    name, mark, picked = given.name.rpartition("#")
    return (given.with_name(name), picked) if mark and name and not given.exists() else (given, "")


def _from_version_1(scheme: Scheme) -> Scheme:
    """There every rewrite was made but at a node with an answer, and the answer "int8" meant the scheme's precision."""
    answers = {
        key: scheme.precision
        for key, answer in scheme.choices.items()
        if key.kind in ("precision", "attention") and answer == "int8"
    }
    spared = tuple(sorted({key.node for key in scheme.choices}))
    return replace(scheme.choosing(answers), rewrites=_REWRITES_OF_VERSION_1, spared=spared)


def _decoded(path: Path) -> SchemeFile:
    advice = "Give the .scheme.json file that `fix` wrote beside a model."
    try:
        content = text.decode(path.read_bytes(), str(path))
        heading = msgspec.json.decode(content, type=_Heading)
        if heading.format != FORMAT:
            raise KernelscopeError(f"{path} is not a scheme.\n{advice}")
        if heading.version > VERSION:
            raise KernelscopeError(f"{path} has version {heading.version} of the format.\nUpgrade kernelscope.")
        return msgspec.json.decode(content, type=SchemeFile)
    except OSError as error:
        raise KernelscopeError(f"{path} could not be read: {error.strerror}.\nCheck the path.") from None
    except msgspec.DecodeError as error:
        raise KernelscopeError(f"{path} is not a scheme: {error}.\n{advice}") from None


def read(given: Path) -> SchemeFile:
    """Its `scheme` is the one that is asked for."""
    path, picked = file_of(given)
    file = _decoded(path)
    if picked and picked not in file.others:
        raise KernelscopeError(f"{path} has no scheme {picked}.\nIt has {', '.join(file.others) or 'only its own'}.")
    if picked:
        file.scheme, file.multiplies = file.others[picked], {}
    if file.version == 1:
        file.scheme = _from_version_1(file.scheme)
    words = [(node, answer, QUESTIONS[kind].answers) for kind, node, answer in file.scheme.answers]
    words += [(node, answer, QUESTIONS["precision"].answers) for node, answer in file.multiplies.items()]
    for place, word, known in [*words, *(("a rewrite", name, catalogue.BY_NAME) for name in file.scheme.rewrites)]:
        if word not in known:
            raise KernelscopeError(f"{path} has {word!r} for {place}.\nChoose {', '.join(known)}.")
    return file
