"""What must hold of a traced INT8 engine, if the rules, the mapping and `lint` are right for its TensorRT."""

from collections.abc import Callable, Collection

from msgspec import Struct

from kernelscope.analysis.nodes import work_nodes
from kernelscope.model.lint import Lint
from kernelscope.model.results import Analysis, Cost
from kernelscope.model.vocabulary import FLOAT_TYPES, MULTIPLY_ROLES, UNKNOWN
from kernelscope.support.text import percent
from kernelscope.toolchain import naming

ENOUGH = 0.9
"""Of the kernels' time."""


class Claim(Struct):
    model: str
    name: str
    held: bool
    detail: str


def _share(engine: Analysis, counts: Callable[[Cost], bool]) -> float:
    costs = [cost for cost in engine.costs if cost.kernel]
    return sum(cost.time_ms for cost in costs if counts(cost)) / (sum(cost.time_ms for cost in costs) or 1)


def _some(nodes: Collection[str]) -> str:
    return ", ".join(sorted(nodes)[:3]) + (f" and {len(nodes) - 3} more" if len(nodes) > 3 else "")


def _classified(engine: Analysis) -> tuple[bool, str]:
    """By their names, since a layer's description could cover for rules that match nothing."""
    known = _share(engine, lambda cost: cost.role != UNKNOWN and cost.rule is not None)
    multiplying = _share(engine, lambda cost: cost.role in MULTIPLY_ROLES)
    in_int8 = _share(engine, lambda cost: cost.role in MULTIPLY_ROLES and cost.precision == "int8")
    detail = f"The rules know {percent(known)} of the kernels' time, and INT8 multiplies take {percent(in_int8)}."
    return known >= ENOUGH and in_int8 > multiplying / 4, detail


def _in_layers(engine: Analysis) -> tuple[bool, str]:
    share = _share(engine, lambda cost: cost.layer_index is not None)
    return share >= ENOUGH, f"{percent(share)} of the kernels' time belongs to a layer."


def _in_nodes(engine: Analysis, multiplies: Collection[str], *, compiled: bool) -> tuple[bool, str]:
    working = [layer for layer in engine.layers if layer.kernels]
    named = {node for layer in working for node in layer.onnx_nodes}
    if not (lost := set(multiplies) - named):
        return True, f"Each of the {len(multiplies)} multiplies was found in a layer."
    if compiled and any(naming.is_in_a_block(layer.name) for layer in working):
        return True, f"{len(lost)} of the {len(multiplies)} multiplies lie in a compiled block, which hides its nodes."
    return False, f"No traced layer names {_some(lost)}."


def _predicted(engine: Analysis, lint: Lint, multiplies: Collection[str]) -> tuple[bool, str]:
    writers = {
        node
        for layer in engine.layers
        if layer.precision == "int8" and layer.output in FLOAT_TYPES
        for node in work_nodes(layer)
        if node in multiplies
    }
    if differing := writers ^ set(lint.float_writers):
        return False, f"`lint` and the engine disagree on whether floats are written by {_some(differing)}."
    return True, f"The INT8 convolutions that write floats are the {len(writers)} that `lint` named."


def judge(model: str, engine: Analysis, lint: Lint, multiplies: Collection[str], *, compiled: bool) -> list[Claim]:
    """A `compiled` model is one that TensorRT compiles as a block, of whose layers `lint` predicts nothing."""
    refused = [fault.title for fault in lint.findings if fault.severity == "refused"]
    found = {
        "lint expects it to build": (not refused, f"It built, in spite of: {refused[0]}." if refused else "It built."),
        "kernels are classified": _classified(engine),
        "kernels map to layers": _in_layers(engine),
        "layers map to nodes": _in_nodes(engine, multiplies, compiled=compiled),
    }
    if not compiled:
        found["lint predicts the engine"] = _predicted(engine, lint, multiplies)
    return [Claim(model, name, *outcome) for name, outcome in found.items()]
