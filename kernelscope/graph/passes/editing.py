"""Applying a placement's edits."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Document, given
from kernelscope.graph.net import operators
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.graph.passes import floats, rewrites
from kernelscope.graph.placement.grids import INT8, Grid
from kernelscope.model.edits import Action, Edit
from kernelscope.support.errors import KernelscopeError


class _Editor:
    def __init__(self, document: Document, grid: Grid) -> None:
        self._document, self._grid = document, grid
        self._nodes = {node.name: node for node in document.graph}
        self._outputs = {self._source(value).name: value for value in document.graph.outputs}
        self.origins: dict[str, str] = {}

    @staticmethod
    def _source(value: ir.Value) -> ir.Value:
        while (node := value.producer()) and pairs.is_op(node, DEQUANTIZE) and (quantizer := pairs.quantizer_of(node)):
            value = given(quantizer, 0)
        return value

    def _input(self, edit: Edit) -> ir.Value:
        return self._outputs[edit.tensor] if edit.node is None else given(self._nodes[edit.node], edit.input or 0)

    def remove_pair(self, edit: Edit) -> None:
        value = self._input(edit)
        source = pairs.unquantized(self._document, value)
        if edit.node is None:
            inner = list(value.uses())  # these keep their pair
            self._document.supplant(value, source)
        else:
            self._nodes[edit.node].replace_input_with(edit.input or 0, source)
            inner = []
        for reader, position in inner:
            reader.replace_input_with(position, value)
        for reader, position in list(value.uses()):
            if reader.op_type in operators.SHAPE_READERS:  # or it would keep the pair alive
                reader.replace_input_with(position, source)

    def share_scale(self, edit: Edit) -> None:
        document, value = self._document, self._input(edit)
        while (node := value.producer()) and pairs.is_op(node, DEQUANTIZE) and (quantizer := pairs.quantizer_of(node)):
            value, old = given(quantizer, 0), given(node, 1)
            if not self._has_scale(node, edit.scale or 0):
                scale = pairs.scale_constant(document, value, edit.scale or 0, pairs.float_type(document, old))
                node.replace_input_with(1, scale)
                quantizer.replace_input_with(1, scale)

    def _has_scale(self, node: ir.Node, scale: float) -> bool:
        own = self._document.constant(node.inputs[1])
        return own is not None and own.size == 1 and bool(own == np.asarray(scale, own.dtype))

    def add_pair(self, edit: Edit) -> None:
        document, reader, source = self._document, self._nodes[edit.node], self._input(edit)
        if edit.scale is None:
            pairs.quantize_weights(document, reader, edit.input or 0, self._grid)
            return
        for quantizer in source.consumers():
            if pairs.is_op(quantizer, QUANTIZE) and self._has_scale(quantizer, edit.scale):
                for dequantizer in quantizer.outputs[0].consumers():
                    if pairs.is_op(dequantizer, DEQUANTIZE):
                        reader.replace_input_with(edit.input or 0, dequantizer.outputs[0])
                        return
        reader.replace_input_with(
            edit.input or 0, pairs.activation_pair(document, reader, source, edit.scale, self._grid)
        )

    def separate_pairs(self) -> None:
        document = self._document
        for node in [node for node in document.graph if pairs.is_op(node, DEQUANTIZE)]:
            quantizer, scale = pairs.quantizer_of(node), document.constant(node.inputs[1])
            if quantizer and scale is not None and scale.size == 1:
                for reader, position in list(node.outputs[0].uses())[1:]:
                    own = pairs.activation_pair(document, reader, given(quantizer, 0), scale.item(), self._grid)
                    reader.replace_input_with(position, own)

    def apply(self, edits: Sequence[Edit]) -> None:
        document = self._document

        def of(action: Action) -> list[Edit]:
            return [edit for edit in edits if edit.action == action]

        for edit in of("share-scale"):
            self.share_scale(edit)
        for edit in of("remove-pair"):
            self.remove_pair(edit)
        document.prune()  # so that no removed pair is taken up again
        for edit in of("add-pair"):
            self.add_pair(edit)
        document.graph.sort()  # a pair can now have a reader that stands before it
        for edit in of("fold-batchnorm"):
            rewrites.fold_batchnorm(document, self._nodes[edit.node], self._grid)
        for edit in of("split-conv"):
            self.origins |= rewrites.split_convolution(document, self._nodes[edit.node], self._grid)
        for edit in of("conv-to-matmul"):
            rewrites.patches_to_matmul(document, self._nodes[edit.node], edit.scale or 0, self._grid)
        if halves := {self._nodes[edit.node] for edit in of("cast-fp16")}:
            floats.retype(document, ir.DataType.FLOAT, ir.DataType.FLOAT16, halves.__contains__)
        if of("separate-pairs"):
            self.separate_pairs()
        document.prune()
        document.infer()


def apply(document: Document, edits: Sequence[Edit], grid: Grid = INT8) -> dict[str, str]:
    """Returns, for each node that was divided, the names of its parts with its own."""
    editor = _Editor(document, grid)
    if edits:
        editor.apply(edits)
    return editor.origins


def strip(document: Document, *, strictly: bool = False) -> None:
    """Remove every pair, in subgraphs too. A DQ of integers from outside has no float form, and stays."""
    for node in document.nodes():
        if pairs.is_op(node, DEQUANTIZE):
            source = pairs.unquantized(document, node.outputs[0])
            if source is not node.outputs[0]:
                document.supplant(node.outputs[0], source, keep_name=True)
            elif strictly:
                raise KernelscopeError(
                    f"{document.path} has a Q/DQ node that cannot be removed for the baseline: {node.name}.\n"
                    "Add --no-baseline, profile the float model with --fp16, and compare the two runs."
                )
    document.prune()
