"""Loading a model. The packages that read ONNX are optional, so they are imported only here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from kernelscope.support.errors import KernelscopeError, MissingRequirement

if TYPE_CHECKING:
    from kernelscope.graph.ir.document import Document

PACKAGES = ("onnx", "onnx_ir", "onnxscript", "scipy", "onnxruntime")
_DATA_SUFFIXES = (".npy", ".npz", ".py", ".json", ".so")
INSTALL_HINT = 'In the kernelscope checkout, run `pip install ".[onnx]"`, or ".[graph]" to keep your own ONNX Runtime.'


def require(path: Path) -> None:
    if absent := [name for name in PACKAGES[:-1] if not find_spec(name)]:
        raise MissingRequirement(f"Reading {path} needs the {absent[0]} package.\n{INSTALL_HINT}")


def load(path: Path, shapes: Mapping[str, Sequence[int]] | None = None) -> "Document":
    """`shapes` stand in for dynamic input shapes when sizes are worked out. They never enter the model."""
    require(path)
    from kernelscope.graph.ir import files

    return files.load(path, shapes or {})


def with_weights(inputs: Iterable[Path | None]) -> Iterator[Path]:
    """Each path, and the files in which the models among them keep their weights."""
    for path in filter(None, inputs):
        yield path
        if path.is_file() and path.suffix.lower() not in _DATA_SUFFIXES:
            with suppress(KernelscopeError):  # it is no model, or the command will say what is wrong with it
                yield from load(path).weight_files
