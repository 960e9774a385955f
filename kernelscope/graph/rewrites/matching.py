"""Finding a fixed pattern of nodes, with onnxscript's matcher. It takes half a second to load, so that waits."""

from collections.abc import Callable, Iterator, Sequence
from math import isclose
from typing import Any, NamedTuple

import onnx_ir as ir

from kernelscope.graph.ir.document import Document, only_use

_ROUNDED_WITHIN = 1e-3
"""A constant may have been stored in FP16."""
_LONGEST_TAIL = 4


class Match(NamedTuple):
    """`values` has the pattern's variables, and the outputs that it names."""

    last: ir.Node
    values: dict[str, ir.Value]


def patterns(*forms: Callable[..., Any]) -> list[Any]:
    """Each form, with the operands of its Add and Mul nodes in every order."""
    from onnxscript.rewriter import pattern

    rules = [pattern.RewriteRule(form, lambda op, **_: None) for form in forms]
    return [variant for rule in rules for variant in rule.commute()]


def around(document: Document, node: ir.Node, wanted: Sequence[Any]) -> Iterator[Match]:
    """The matches that hold this node, and whose inner tensors nothing else reads."""
    last = node
    for _ in range(_LONGEST_TAIL):
        for one in wanted:
            found = one.match(document.model, document.graph, last)
            if found and node in found.nodes:
                yield Match(last, dict(found.bindings))
        if (use := only_use(last)) is None:
            return
        last = use[0]


def is_number(document: Document, value: ir.Value, number: float) -> bool:
    values = document.single(value) if document.is_fixed(value) else None
    return values is not None and values.ndim <= 1 and isclose(float(values.item()), number, rel_tol=_ROUNDED_WITHIN)


def index(document: Document, value: ir.Value | None) -> int | None:
    values = document.single(value) if value and document.is_fixed(value) else None
    return None if values is None else int(values.item())
