"""The edits that mend an engine's Q/DQ placement: `lint`'s where the model is known, else what the layers show."""

from collections.abc import Callable, Collection, Iterator, Sequence

from kernelscope.analysis.nodes import nodes_of_type, work_nodes
from kernelscope.analysis.reformats import converts, quantizes
from kernelscope.findings.case import Case
from kernelscope.graph.net import operators
from kernelscope.graph.placement import reasons
from kernelscope.graph.placement.reasons import Reason
from kernelscope.model.edits import Action, Edit
from kernelscope.model.results import Layer, Tensor
from kernelscope.model.vocabulary import FLOAT_TYPES, MULTIPLY_ROLES, QUANTIZED_TYPES, UNKNOWN
from kernelscope.toolchain import naming

ADDS = frozenset({"Add", "Sum"})
ACTIVATIONS = (operators.UP_TO_ONE | operators.SHRINKING | {operators.ACTIVATION, "PRelu"}) - {"Softmax"}
OF_ATTENTION = frozenset(
    reason.id
    for reason in (reasons.FLOAT_ATTENTION, reasons.INSIDE_ATTENTION, reasons.LONG_ATTENTION, reasons.HEAD_SIZE)
)
OF_SHAPES = frozenset({reasons.PATCH_EMBEDDING.id, reasons.IMAGE_WINDOW.id})
FARTHEST_REMEDY = 12
"""In layers. Pools, reformats and activations between two multiplies are fewer."""


def from_the_model(case: Case, kinds: Collection[str] | None = None) -> list[Edit] | None:
    """Those of some kinds, or else all that no other finding owns. None where the quantized model is not known."""
    faults = case.run.analysis.model_faults
    if faults is None:
        return None
    wanted = set(kinds or {fault.id for fault in faults} - OF_ATTENTION - OF_SHAPES)
    written = {tensor.name for part in case.parts for tensor in part.outputs}
    # A pair that TensorRT fused away costs nothing: its node stands inside a layer, after the layer's first.
    absorbed = {
        node
        for part in case.parts
        if part.type and part.role != UNKNOWN and len(part.outputs) == 1
        for node in work_nodes(part)[1:]
    }
    return [
        edit
        for fault in faults
        if fault.severity == "slow" and fault.id in wanted
        for edit in fault.edits
        if not (fault.id == reasons.BEFORE_ACTIVATION.id and edit.node in absorbed and edit.tensor not in written)
    ]


def batchnorms(layer: Layer) -> list[str]:
    return nodes_of_type(layer, ["BatchNormalization"])


def _edit(action: Action, node: str | None, tensor: Tensor | None, reason: Reason) -> Edit:
    name = tensor.name if tensor and not naming.is_own_tensor(tensor.name) else None
    return Edit(action=action, node=node, tensor=name, why=reason.why)


def _floats(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Biases and scales have fewer dimensions."""
    return [tensor for tensor in tensors if tensor.dtype in FLOAT_TYPES and sum(size != 1 for size in tensor.shape) > 1]


def _splits_from_a_convolution(parts: Sequence[Layer], add: Layer) -> bool:
    for source in (parts[index] for index in add.producers):
        paired = source.output in QUANTIZED_TYPES or converts(source)
        for origin in [parts[index] for index in source.producers] if converts(source) else [source]:
            if paired and origin.role in MULTIPLY_ROLES and not nodes_of_type(origin, ACTIVATIONS | ADDS):
                return True
    return False


def _at_a_layer(parts: Sequence[Layer], index: int, readers: Sequence[Layer]) -> Iterator[Edit]:
    layer = parts[index]
    adds, gates = nodes_of_type(layer, ADDS), nodes_of_type(layer, ["Mul"])
    if layer.role in MULTIPLY_ROLES:
        for skip in _floats(layer.inputs[1:])[:1] if adds and layer.precision in QUANTIZED_TYPES else ():
            yield _edit("add-pair", adds[-1], skip, reasons.FLOAT_SKIP)
    elif layer.role == "pool" and (pools := nodes_of_type(layer, operators.AVERAGING)):
        yield from (_edit("add-pair", pools[0], tensor, reasons.FLOAT_POOL) for tensor in _floats(layer.inputs))
    elif adds and (norms := batchnorms(layer)):
        yield _edit("fold-batchnorm", norms[0], None, reasons.BATCHNORM_BEFORE_ADD)
    elif adds and _splits_from_a_convolution(parts, layer):
        yield _edit("remove-pair", adds[0], None, reasons.BEFORE_ADD)
    elif layer.role == "pointwise" and (adds or gates) and len(_floats(layer.inputs)) > 1:
        yield _edit("add-pair", (adds or gates)[-1], None, reasons.FLOAT_ADD if adds else reasons.FLOAT_GATE)
    if layer.output in FLOAT_TYPES and layer.outputs and len(readers) > 1 and all(map(quantizes, readers)):
        yield _edit("share-scale", None, layer.outputs[0], reasons.SCALE_MISMATCH)


def edits_for(case: Case, damaged: Collection[int]) -> list[Edit]:
    """From layers alone: at each damaged layer, and at each reader that makes one write floats. Costliest first."""
    if (known := from_the_model(case)) is not None:
        return known
    parts, consumers = case.parts, case.consumers
    readers = {reader for index in damaged if parts[index].output in FLOAT_TYPES for reader in consumers[index]}
    found = (
        edit
        for index in case.costliest_first(sorted({*damaged, *readers}))
        for edit in _at_a_layer(parts, index, [parts[reader] for reader in consumers[index]])
    )
    return list(dict.fromkeys(edit for edit in found if edit.node or edit.tensor))


def remedies(case: Case, edits: Sequence[Edit]) -> Callable[[int], str | None]:
    """For a blamed layer, the nearest edit: a type spreads through layers until it meets a multiply."""
    parts, consumers = case.parts, case.consumers
    nodes, tensors = {edit.node for edit in edits}, {edit.tensor for edit in edits if edit.node is None}

    def remedy(index: int) -> str | None:
        reached = [index]
        for at in reached:
            places = [node for node in parts[at].onnx_nodes if node in nodes]
            places += [tensor.name for tensor in parts[at].outputs if tensor.name in tensors]
            if places:
                return f"The edit at {places[0]} mends it."
            if at == index or (parts[at].role not in MULTIPLY_ROLES and len(reached) < FARTHEST_REMEDY):
                upstream = parts[at].producers if parts[index].role not in MULTIPLY_ROLES else []
                reached += [near for near in (*consumers[at], *upstream) if near not in reached]
        if all(case.places[reader] != "interior" for reader in consumers[index]):
            return "No edit mends it: it hands its floats to the engine's output."
        if case.run.analysis.model_faults is None:
            return "No edit mends it: the layers alone do not show why it is so. Add --model with the ONNX file."
        return "No edit mends it: what reads its output cannot run quantized."

    return remedy if edits else lambda _: None
