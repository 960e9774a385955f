"""Layers with their labels and their place in the engine's graph."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from kernelscope.classify.kernels import Classifier
from kernelscope.classify.layers import label_layer
from kernelscope.classify.nodes import operators_of
from kernelscope.model.results import Cost, Label, Layer, LayerInfo
from kernelscope.model.trace import Trace
from kernelscope.model.vocabulary import MULTIPLY_ROLES, UNKNOWN
from kernelscope.toolchain import naming

LEAST_COVERAGE = 0.9
"""A list of layers that lacks more of the timed names than this describes another engine."""
FINISH_WITHIN = 4
"""Between a DLA block and its "finish" row stand only the copies of its outputs."""
INPUTS_WITHIN = 64
"""An engine reads its main input among its first layers."""


def label_fields(label: Label) -> dict[str, Any]:
    """Spelled out, which is three times as quick, since it runs for every kernel."""
    return {
        "class_": label.class_, "precision": label.precision, "role": label.role, "unit": label.unit,
        "output": label.output, "weight_type": label.weight_type, "rule": label.rule, "evidence": label.evidence,
        "conflict": label.conflict,
    }  # fmt: skip


def _folded(layers: list[LayerInfo], names: Sequence[str]) -> list[LayerInfo]:
    """On 10.3 a trace names each compiled block, and the layer file its steps. Both give them in running order."""
    listed, timed = {layer.name for layer in layers}, set(names)
    blocks = [name for name in names if naming.is_opaque(name) and name not in listed]
    regions: dict[int | None, list[LayerInfo]] = {}
    for layer in layers:
        regions.setdefault(None if layer.name in timed else naming.region_of(layer.name), []).append(layer)
    regions.pop(None, None)
    # A region that only works out shapes launches nothing, and so has no range.
    working = [steps for steps in regions.values() if any(step.tactic or not step.type for step in steps)]
    if not blocks or len(blocks) != len(working):
        return layers
    whole = {}
    for name, steps in zip(blocks, working, strict=True):
        read, written = ({t.name: t for step in steps for t in getattr(step, side)} for side in ("inputs", "outputs"))
        whole[steps[0].name] = LayerInfo(
            name=name,
            type="Myelin",
            inputs=[tensor for tensor in read.values() if tensor.name not in written],
            outputs=[tensor for tensor in written.values() if tensor.name not in read],
            onnx_nodes=list(dict.fromkeys(node for step in steps for node in step.onnx_nodes)),
            inner=steps,
        )
    inside = {step.name for steps in working for step in steps}
    return [whole.get(layer.name, layer) for layer in layers if layer.name in whole or layer.name not in inside]


def best_description(trace: Trace, names: Iterable[str]) -> list[LayerInfo]:
    """The list of layers that has the names, or is an excerpt of them, and says most about them."""
    ordered = list(dict.fromkeys(names))
    wanted = set(ordered)

    def merit(layers: list[LayerInfo]) -> tuple[bool, bool, bool, int, int]:
        listed = {layer.name for layer in layers}
        covered = len(shared := wanted & listed)
        detail = sum(bool(layer.tactic) + bool(layer.weights) + bool(layer.type) for layer in layers)
        plain = (sum(not naming.is_in_a_block(name) or name in shared for name in side) for side in (wanted, listed))
        fits = covered >= LEAST_COVERAGE * min(plain) and (covered > 0 or not wanted)
        return fits, covered >= LEAST_COVERAGE * len(wanted), detail > 0, covered, detail

    best = max((_folded(layers, ordered) for layers in trace.layer_sets), key=merit, default=[])
    return best if merit(best)[0] else []


def step_that_ran(block: LayerInfo, kernel: str, trace: Trace, classifier: Classifier) -> Layer | None:
    """The block's step whose tactic is this kernel, if all such steps have one label."""
    bare = naming.without_launch_suffix(kernel) if block.inner else ""
    steps = [step for step in block.inner if step.tactic and naming.without_launch_suffix(step.tactic) == bare]
    found = [described(step, None, trace, classifier) for step in steps]
    return found[0] if len({(step.precision, step.role) for step in found}) == 1 else None


def described(info: LayerInfo, time_ms: float | None, trace: Trace, classifier: Classifier) -> Layer:
    if info.name in trace.dla_layers:
        info = replace(info, on_dla=True)
    operators = operators_of(info, classifier, trace.operator_types)
    label = label_layer(info, classifier, trace.setup.precisions, operators)
    quantizes = label.role in ("pointwise", "quantize") and classifier.label(info.tactic or "").role == "quantize"
    return Layer(
        **label_fields(label),
        name=info.name,
        time_ms=time_ms,
        onnx_nodes=info.onnx_nodes,
        type=info.type,
        tactic=info.tactic,
        origin=naming.QDQ_ORIGIN if quantizes else info.origin,
        inputs=info.inputs,
        outputs=info.outputs,
        weights=info.weights,
        groups=info.groups,
        operators=operators,
    )


def relabel_from_kernels(layer: Layer, costs: Sequence[Cost]) -> None:
    """What ran outranks what the description says."""
    multiplies = [cost for cost in costs if cost.role in MULTIPLY_ROLES]
    chief = max(multiplies or costs, key=lambda cost: cost.time_ms)
    layer.kernels = list(dict.fromkeys(cost.kernel for cost in costs if cost.kernel))
    output = layer.output
    for name, value in label_fields(chief).items():
        setattr(layer, name, value)
    layer.output = output or chief.output
    if naming.is_opaque(layer.name, layer.type) and len({cost.precision for cost in multiplies} - {UNKNOWN}) > 1:
        layer.class_ = layer.precision = "mixed"


def link(layers: Sequence[Layer], description: Sequence[LayerInfo]) -> None:
    """Set each layer's producers, looking through layers that do no work. Without tensors, order has to do."""
    position = {layer.name: index for index, layer in enumerate(layers) if layer.time_ms != 0}
    written: dict[str, list[int]] = {}
    for info in description:
        producers = list(dict.fromkeys(index for tensor in info.inputs for index in written.get(tensor.name, ())))
        if (index := position.get(info.name)) is not None:
            layers[index].producers = [producer for producer in producers if producer != index]
        for tensor in info.outputs:  # the parts of a concatenation write one tensor
            written[tensor.name] = written.get(tensor.name, []) + (producers if index is None else [index])
    previous = None
    for index, layer in enumerate(layers):
        if layer.time_ms != 0:
            if previous is not None and not layer.inputs and not layer.outputs:
                layer.producers = [previous]
            previous = index


def input_shapes(description: Sequence[LayerInfo]) -> dict[str, list[int]]:
    """The first tensor that no layer writes. Later ones may only be views of other tensors."""
    written = {tensor.name for info in description for tensor in info.outputs}
    tensors = [tensor for info in description[:INPUTS_WITHIN] for tensor in info.inputs if tensor.name not in written]
    inputs = [
        tensor
        for tensor in tensors
        if len(tensor.shape) > 1 and min(tensor.shape) > 0 and not naming.is_generated(tensor.name)
    ]
    return {tensor.name: tensor.shape for tensor in inputs[:1]}


def with_idle_layers(working: Sequence[LayerInfo], idle: Sequence[LayerInfo]) -> list[LayerInfo]:
    """The working layers in order, each preceded by the idle layers that hand it its inputs."""
    writer = {tensor.name: info for info in idle for tensor in info.outputs}
    ordered: list[LayerInfo] = []
    for info in working:
        chain = [info]
        for link_in_chain in chain:
            chain += [writer.pop(tensor.name) for tensor in link_in_chain.inputs if tensor.name in writer]
        ordered += reversed(chain)
    return ordered


def dla_blocks(names: Sequence[str]) -> list[str]:
    """In a profile, a block in braces ran on the DLA if a "finish" row soon follows it."""
    return [
        name
        for index, name in enumerate(names)
        if naming.is_opaque(name) and any(map(naming.is_dla_finish, names[index + 1 : index + 1 + FINISH_WITHIN]))
    ]
