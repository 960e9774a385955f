"""What is compared of a model: its outputs, and tensors that stand in for those that cannot be."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs, runtime
from kernelscope.graph.ir.document import Array, Document
from kernelscope.graph.ir.runtime import CannotRun, Feed, Mode, Tap
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE, SHAPE_READERS
from kernelscope.graph.passes import emulating

_SELECTING = ("NonZero", "NonMaxSuppression", "Compress", "Unique")
"""The length of their output depends on the data."""


def _floats_before(document: Document, node: ir.Node) -> dict[str, ir.Value]:
    """The nearest float tensors that lead to a node. They are named by their reader, which no edit renames."""
    found, waiting, seen = {}, [node], {node}
    for reader in waiting:
        for position, value in enumerate(reader.inputs):
            if value is None or (producer := value.producer()) is None or document.is_constant(value):
                continue
            dtype = document.fact(value).dtype
            if dtype == ir.DataType.UNDEFINED or dtype.is_floating_point():
                found[f"{reader.name}, input {position}"] = value
            elif producer not in seen and producer.op_type not in ("Shape", "Size"):
                seen.add(producer)
                waiting.append(producer)
    return found


def compared(document: Document) -> dict[str, ir.Value]:
    plugins = runtime.plugins(document)
    unreachable = runtime.beyond(document, plugins)
    wanted = {value.name or "": value for value in document.graph.outputs}
    for node in (*plugins, *(node for node in document.graph if node.op_type in _SELECTING)):
        wanted |= _floats_before(document, node)
    wanted = {name: value for name, value in wanted.items() if value.producer() not in unreachable}
    if not wanted:
        raise CannotRun(document.path, "nothing can be computed without its plugins")
    return wanted


def of_steady_shape(document: Document) -> set[str]:
    """The outputs whose shape no rounding can change, since no decision that is taken on floats leads to them."""

    def is_float(value: ir.Value | None) -> bool:
        return value is not None and document.fact(value).dtype.is_floating_point()

    deciding = [
        node
        for node in document.graph
        if node.op_type not in (*SHAPE_READERS, QUANTIZE, DEQUANTIZE)
        if node.op_type in (*_SELECTING, "Loop", "Range")
        or (any(map(is_float, node.inputs)) and not all(map(is_float, node.outputs)))
    ]
    unsteady = runtime.beyond(document, deciding)
    return {value.name or "" for value in document.graph.outputs if value.producer() not in unsteady}


def numbers(outputs: Feed) -> dict[str, Array]:
    """Sequences and strings have no distance, and are left out."""
    return {name: one for name, one in outputs.items() if isinstance(one, np.ndarray) and one.dtype.kind in "fiub"}


@dataclass
class Watched:
    """`hidden` has the outputs that lie behind a plugin."""

    outputs: list[str]
    hidden: list[str]
    plugins: list[str]
    run: Tap

    def __call__(self, feed: Feed) -> dict[str, Array]:
        return numbers(self.run(feed))


def _with_stored_weights(document: Document) -> Document:
    """A copy whose weights are rounded once. ONNX Runtime would do it for each batch, which takes most of the time."""
    document = document.copy()
    for node in document.nodes(QUANTIZE):
        if not node.outputs[0].is_graph_output() and (stored := pairs.quantized(document, node)):
            node.outputs[0].replace_all_uses_with(stored)
    document.prune()
    return document


def watch(document: Document, mode: Mode = runtime.AS_WRITTEN) -> Watched:
    """FP16 rounds and overflows as it does on a GPU."""
    document = emulating.emulate(_with_stored_weights(document))
    outputs, wanted = [value.name or "" for value in document.graph.outputs], compared(document)
    plugins = [node.name or node.op_type for node in runtime.plugins(document)]
    return Watched(outputs, [name for name in outputs if name not in wanted], plugins, Tap(document, wanted, mode))
