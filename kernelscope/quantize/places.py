"""The tensors that a model quantizes, each with its pair and its readers."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Array, Document, given, input_of
from kernelscope.graph.net.operators import DEQUANTIZE, MULTIPLIES, SHAPE_READERS

WIDEST_CLAMP = 1e3
"""A wider range was set by the huge constant of a mask, and stands for no activation."""


@dataclass(frozen=True, eq=False)
class Place:
    """`readers` are nodes and their inputs. The node "" stands for the model's outputs."""

    tensor: str
    readers: tuple[tuple[str, int], ...]
    scale: Array
    zero: Array
    attributes: dict[str, int]
    is_weights: bool
    writer: str | None

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(name for name in (self.writer, *(node for node, _ in self.readers)) if name))

    @property
    def span(self) -> tuple[float, float] | None:
        """The lowest and the highest value that the pair holds, if it has one scale."""
        if self.scale.size > 1:
            return None
        limits = (ml_dtypes.iinfo if ir.DataType.from_numpy(self.zero.dtype).is_integer() else ml_dtypes.finfo)(
            self.zero.dtype
        )
        zero, scale = float(self.zero.astype("f8").item()), float(self.scale.item())
        return (float(limits.min) - zero) * scale, (float(limits.max) - zero) * scale

    @property
    def is_symmetric(self) -> bool:
        return self.span is None or bool(np.isclose(-self.span[0], self.span[1], rtol=0.02, atol=0))


def place_of(document: Document, dequantize: ir.Node) -> Place | None:
    """None for a DQ of stored integers, which has nothing left to round."""
    quantize = pairs.quantizer_of(dequantize) if pairs.is_op(dequantize, DEQUANTIZE) else None
    if quantize is None or (scale := document.constant(quantize.inputs[1])) is None:
        return None
    source, output = given(quantize, 0), dequantize.outputs[0]
    while (before := source.producer()) and pairs.is_op(before, DEQUANTIZE) and (inner := pairs.quantizer_of(before)):
        source = given(inner, 0)
    stored = ir.DataType(quantize.attributes.get_int("output_dtype", 0) or ir.DataType.UINT8)
    zero = document.constant(input_of(quantize, 2))
    readers = [(node.name or "", at) for node, at in output.uses() if node.op_type not in SHAPE_READERS]
    readers += [("", at) for at, value in enumerate(document.graph.outputs) if value is output]
    attributes = {
        name: quantize.attributes.get_int(name, 0) for name in ("axis", "block_size") if name in quantize.attributes
    }
    is_weights, writer = document.is_constant(source), source.producer()
    return Place(
        source.name or "",
        tuple(readers),
        scale,
        np.zeros(scale.shape, stored.numpy()) if zero is None else zero,
        attributes,
        is_weights,
        None if is_weights or writer is None else writer.name,
    )


def places_of(document: Document) -> list[list[Place]]:
    """By tensor, in running order. Pairs inside subgraphs are left out."""
    found: dict[str, list[Place]] = {}
    for node in document.graph:
        if place := place_of(document, node):
            found.setdefault(place.tensor, []).append(place)
    return list(found.values())


def apart(places: list[Place], nodes: Container[str]) -> Iterator[list[Place]]:
    """One tensor's places as these nodes read them, and as the others do."""
    for wanted in (True, False):
        parts = (replace(one, readers=tuple(r for r in one.readers if (r[0] in nodes) == wanted)) for one in places)
        if read := [part for part in parts if part.readers]:
            yield read


def unrounded(document: Document, *, only_asymmetric: bool = False) -> Document:
    """A copy in which no pair rounds. Each still clips, unless it is a symmetric one in front of multiplies."""
    document = document.copy()
    for node in document.nodes(DEQUANTIZE):
        if (place := place_of(document, node)) is None or (quantize := pairs.quantizer_of(node)) is None:
            continue
        value, output = given(quantize, 0), node.outputs[0]
        for_multiplies = all(reader.op_type in MULTIPLIES for reader in output.consumers())
        span, is_plain = place.span, only_asymmetric or (for_multiplies and not output.is_graph_output())
        is_plain &= place.is_symmetric
        if span and span[1] - span[0] < WIDEST_CLAMP and not (place.is_weights or is_plain):
            for op_type, limit in zip(("Max", "Min"), span, strict=True):
                edge = document.add_constant("limit", np.array(limit, pairs.float_type(document, value).numpy()))
                value = document.insert(node, op_type, [value, edge], "clamp", document.fact(output))
        document.supplant(output, value, keep_name=True)
    document.prune()
    return document
