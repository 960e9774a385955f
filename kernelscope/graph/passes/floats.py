"""Changing the float type that nodes compute in. The model's inputs and outputs keep theirs."""

from collections.abc import Callable, Collection
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir

from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Array, Document, given, subgraphs
from kernelscope.graph.ir.inference import Fact
from kernelscope.graph.net import operators

LARGEST_FP16 = 65504
_TYPES = {"fp32": ir.DataType.FLOAT, "fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
_NEED_RANGE = frozenset({"Range", "CumSum", "RandomUniform", "RandomNormal", "RandomUniformLike", "RandomNormalLike"})
"""These count or draw numbers, and FP16 is exact only up to 2048."""


@cache
def _signature(op_type: str, opset: int) -> tuple[list[str | None], list[str]] | None:
    """The type variable of each input (None where FP16 is not allowed) and of each output."""
    if not onnx.defs.has(op_type):
        return None
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None
    inputs = [entry.type_str if "tensor(float16)" in entry.types else None for entry in schema.inputs]
    return inputs, [entry.type_str for entry in schema.outputs]


def _converted(values: Array, target: ir.DataType) -> Array:
    """A mask's -3e38 stays finite, so that multiplying it by zero still gives zero."""
    if target == ir.DataType.FLOAT16:
        values = np.where(np.isfinite(values), np.clip(values, -LARGEST_FP16, LARGEST_FP16), values)
    return values.astype(target.numpy())


class _Retyper:
    def __init__(self, document: Document, source: ir.DataType, target: ir.DataType) -> None:
        self._document, self._source, self._target = document, source, target
        self._twins: dict[ir.Value, ir.Value] = {}  # each value's form in the other type
        self._changed: set[ir.Value] = set()

    def _twin(self, value: ir.Value, before: ir.Node | None) -> ir.Value:
        document, wanted = self._document, self._source if value in self._changed else self._target
        if value not in self._twins:
            name, shape, node = f"{value.name}_{wanted.name.lower()}", document.fact(value).shape, value.producer()
            if value.is_initializer() or (node and node.op_type == "Constant"):
                values = document.later(value)
                size = list(values().shape) if shape is None else shape
                self._twins[value] = document.add_lazily(name, wanted, size, lambda: _converted(values(), wanted))
            else:
                self._twins[value] = document.insert(before, "Cast", [value], name, Fact(wanted, shape), to=int(wanted))
        return self._twins[value]

    def _is_float(self, value: ir.Value | None) -> bool:
        return value is not None and (value in self._changed or self._document.fact(value).dtype == self._source)

    def visit(self, node: ir.Node, chosen: bool) -> None:
        signature = _signature(node.op_type, self._document.opset) if chosen and not node.domain else None
        inputs, outputs = signature or ([], [])
        variables = set()
        for position, value in enumerate(node.inputs):
            if value is not None and self._is_float(value):
                variable = inputs[min(position, len(inputs) - 1)] if inputs else None
                variables.add(variable)
                if node.op_type not in ("Cast", *operators.SHAPE_READERS) and bool(variable) != (
                    value in self._changed
                ):
                    node.replace_input_with(position, self._twin(value, node))
        for inner in (step for graph in subgraphs(node) for step in graph.all_nodes()):
            for position, value in enumerate(inner.inputs):
                if value in self._changed:
                    inner.replace_input_with(position, self._twin(value, node))
        for position, value in enumerate(node.outputs):
            if (
                signature
                and self._is_float(value)
                and self._follows(node, outputs[min(position, len(outputs) - 1)], variables)
            ):
                self._changed.add(value)

    def _follows(self, node: ir.Node, variable: str, converted: Collection[str | None]) -> bool:
        """Whether an output now has the new type. Where an attribute says so, that is changed."""
        if node.op_type == "Cast":
            node.attributes["to"] = ir.AttrInt64("to", int(self._target))
        elif node.op_type == "ConstantOfShape":
            old = node.attributes["value"].as_tensor().numpy() if "value" in node.attributes else np.zeros(1, "f4")
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(_converted(old, self._target)))
        elif node.op_type == operators.DEQUANTIZE:
            node.attributes.pop("output_dtype", None)
            return any(converted)
        else:
            return variable in converted
        return True

    def finish(self) -> None:
        document = self._document
        for value in [value for value in document.graph.outputs if value in self._changed]:
            readers, twin = list(value.uses()), self._twin(value, None)
            document.supplant(value, twin)
            for reader, position in (*readers, (twin.producer(), 0)):
                assert reader is not None
                reader.replace_input_with(position, value)
        for value in self._changed:
            document.facts[value.name or ""] = Fact(self._target)
            value.type = value.type and ir.TensorType(self._target)
        for node in document.nodes("Cast"):
            before = node.inputs[0]
            if before and node.outputs[0] in self._changed and document.fact(before).dtype == self._target:
                document.supplant(node.outputs[0], before)
        document.prune()
        document.infer()


def _sizes(document: Document) -> set[ir.Node]:
    """The nodes that calculate with shapes alone."""
    found: set[ir.Node] = set()
    for node in document.graph:
        operands = [value for value in node.inputs if value]
        counts = node.op_type != "ConstantOfShape" and any(value.producer() in found for value in operands)
        if node.op_type in operators.SHAPE_READERS or (
            counts and all(value.producer() in found or document.is_constant(value) for value in operands)
        ):
            found.add(node)
    return found


def retype(document: Document, source: ir.DataType, target: ir.DataType, chosen: Callable[[ir.Node], bool]) -> None:
    """Plugins, subgraphs and inputs that allow only FP32, such as a Resize's scales, get casts around them."""
    document.graph.sort()
    retyper = _Retyper(document, source, target)
    exact = _sizes(document) if source == ir.DataType.FLOAT else set()
    for node in list(document.graph):
        if node.op_type != "Constant":
            retyper.visit(
                node, chosen(node) and node not in exact and node.op_type not in _NEED_RANGE and not subgraphs(node)
            )
    retyper.finish()


def chief_type(document: Document) -> str:
    """That of the multiplies with weights, or else of all nodes. One half-precision layer shows an author's choice."""
    weighted = [
        node for node in document.graph if node.op_type in operators.MULTIPLIES and document.is_constant(given(node, 1))
    ]
    types = {document.fact(node.outputs[0]).dtype for node in weighted or document.graph if node.outputs}
    return next((name for name in ("bf16", "fp16") if _TYPES[name] in types), "fp32")


def convert(document: Document, float_type: str, keep: Collection[str] = ()) -> None:
    """Nodes in `keep` stay as they are. So does a model whose author has already chosen that type for it."""
    if (present := chief_type(document)) != float_type:
        if float_type != "fp32" and any(document.nodes(operators.DEQUANTIZE)):
            document.raise_opset(pairs.HALF_SCALE_OPSET)
        retype(document, _TYPES[present], _TYPES[float_type], lambda node: node.name not in keep)
