"""Operators that a release of TensorRT lacks, or takes only in other forms."""

from collections.abc import Iterator

import onnx_ir as ir

from kernelscope.graph.checks import objections
from kernelscope.graph.checks.objections import Refusal
from kernelscope.graph.ir import integers
from kernelscope.graph.ir.describing import type_name
from kernelscope.graph.ir.document import Document, given, input_of
from kernelscope.model.edits import Edit
from kernelscope.toolchain.facts import Facts, Row


def _name(node: ir.Node) -> str:
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def _replacing(node: ir.Node) -> Edit:
    why = objections.INTEGER_OPERATOR.why
    return Edit(action="replace-operator", node=node.name, input=0, tensor=given(node, 0).name, why=why)


def integer_operators(document: Document) -> list[Refusal]:
    """While some can be replaced, the rest wait: a DynamicQuantizeLinear goes with the multiply that reads it."""
    objection, nodes = objections.INTEGER_OPERATOR, [n for n in document.nodes() if integers.is_operator(n.op_type)]
    replaceable = [
        Refusal(objection, node.name or "", _replacing(node))
        for node in nodes
        if integers.has_a_float_form(document, node)
    ]
    return replaceable or [Refusal(objection, node.name or "") for node in nodes]


def _beyond(document: Document, node: ir.Node, limit: Row) -> Iterator[str]:
    for name, allowed in limit.attributes.items():
        value = node.attributes[name].value if name in node.attributes else []
        if any(each not in allowed for each in (value if isinstance(value, tuple | list) else [value])):
            yield f"{name} = {list(value) if isinstance(value, tuple) else value}"
    if limit.outputs and (outputs := sum(bool(value.name) for value in node.outputs)) > limit.outputs:
        yield f"{outputs} outputs"
    kind = type_name(document.fact(first).dtype) if (first := input_of(node, 0)) else "unknown"
    if limit.floats and kind not in (*limit.floats, "unknown"):
        yield f"{kind.upper()} inputs"


def _k(document: Document, top_k: ir.Node) -> int:
    k = document.constant(input_of(top_k, 1))
    return top_k.attributes.get_int("k", 0) if k is None else int(k.max(initial=0))


def missing_operators(document: Document, facts: Facts) -> Iterator[Refusal]:
    for node in document.nodes():
        if facts.builds(name := _name(node)) is False:
            maker = facts.toolkit(name)
            objection = objections.OTHER_TOOLKIT if maker else objections.MISSING_OPERATOR
            yield Refusal(objection, node.name or "", detail=node.op_type + (f" of {maker.toolkit}" if maker else ""))
        elif forms := [form for limit in facts.limits(name) for form in _beyond(document, node, limit)]:
            yield Refusal(objections.OPERATOR_FORM, node.name or "", detail=f"{node.op_type} with {forms[0]}")
        elif node.op_type == "TopK" and _k(document, node) > facts.features.largest_top_k:
            detail = f"TopK with K over {facts.features.largest_top_k:,}"
            yield Refusal(objections.OPERATOR_FORM, node.name or "", detail=detail)


def plugins(document: Document, facts: Facts) -> list[Refusal]:
    """The operators of which the facts say nothing. Only the user knows which plugins will be loaded."""
    return [
        Refusal(objections.PLUGIN, node.name or "", detail=_name(node))
        for node in document.nodes()
        if facts.builds(_name(node)) is None and not integers.is_operator(node.op_type)
    ]


def is_quantized_otherwise(document: Document, facts: Facts) -> bool:
    """By operators other than Q and DQ."""
    makers = (facts.toolkit(name) for name in set(map(_name, document.nodes())))
    return any(maker and maker.quantizes for maker in makers)
