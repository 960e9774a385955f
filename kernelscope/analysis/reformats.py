"""Blaming each conversion layer: between which layers it stands, what it changes, and why it is there."""

from collections.abc import Iterator, Sequence
from typing import Literal

from kernelscope.analysis.blocks import compiled_blocks
from kernelscope.model.results import Analysis, Layer, Reformat
from kernelscope.model.vocabulary import CONVERSION_ROLES, FLOAT_TYPES, MULTIPLY_ROLES, QUANTIZED_TYPES, display
from kernelscope.toolchain import naming

Place = Literal["input", "output", "interior"]
_ONLY_MOVE = CONVERSION_ROLES | {"copy", "other"}


def quantizes(layer: Layer) -> bool:
    """A Q or DQ node that runs as a layer of its own."""
    return layer.role == "quantize" or layer.origin == naming.QDQ_ORIGIN


def converts(layer: Layer) -> bool:
    return layer.class_ == "reformat" or quantizes(layer)


def _serves_a_concat_or_split(layer: Layer) -> bool:
    return layer.origin in naming.COPY_ORIGINS or naming.is_concat_copy(layer.name)


def only_copies(layer: Layer) -> bool:
    """A reformat into a Concat or out of a Split, with one type and layout on both sides, as far as is known."""
    return converts(layer) and _serves_a_concat_or_split(layer) and _change(layer) in ("copy", "unknown")


def consumers_of(layers: Sequence[Layer]) -> list[list[int]]:
    consumers: list[list[int]] = [[] for _ in layers]
    for index, layer in enumerate(layers):
        for producer in layer.producers:
            consumers[producer].append(index)
    return consumers


def places(layers: Sequence[Layer]) -> list[Place]:
    """Before the first layer that does real work, after the last, or between."""
    working = [
        index
        for index, layer in enumerate(layers)
        if layer.role in (*MULTIPLY_ROLES, "unknown", "pool", "softmax", "norm", "reduce") and layer.time_ms != 0
    ]
    first, last = (working[0], working[-1]) if working else (0, len(layers))
    return ["input" if index < first else "output" if index > last else "interior" for index in range(len(layers))]


def dla_waits(layers: Sequence[Layer]) -> set[int]:
    """The first reformat after each DLA block. It cannot start before the DLA is done, and its time includes that."""
    waits = set()
    for index in (index for index, layer in enumerate(layers) if layer.unit == "dla"):
        following = (at for at in range(index + 1, min(index + 3, len(layers))) if layers[at].role != "other")
        waits |= {at for at in list(following)[:1] if converts(layers[at]) and layers[at].time_ms}
    return waits


def _change(layer: Layer) -> Literal["type", "layout", "type and layout", "copy", "unknown"]:
    if not layer.inputs or not layer.outputs:
        return "type" if quantizes(layer) else "copy" if naming.is_concat_copy(layer.name) else "unknown"
    source, target = layer.inputs[0], layer.outputs[0]
    relaid = source.layout != target.layout
    if source.dtype != target.dtype:
        return "type and layout" if relaid else "type"
    return "layout" if relaid else "copy" if source.layout or naming.is_concat_copy(layer.name) else "unknown"


def _why(layer: Layer, place: Place, change: str, producer: Layer | None, consumer: Layer | None) -> str:
    source, target = (display(tensors[0].dtype) if tensors else "" for tensors in (layer.inputs, layer.outputs))
    if layer.origin == "IDENTITY":
        return "an Identity node of the model is run as a copy"
    if place != "interior":
        if "type" in change and source:
            return f"the engine's {place} is {source if place == 'input' else target}, and its layers use " + (
                target if place == "input" else source
            )
        return f"the engine's {place} is not in the form that its layers use"
    if any(near and near.unit == "dla" for near in (producer, consumer)) or naming.is_dla_transfer(layer.name):
        return "data passes between the GPU and the DLA"
    if quantizes(layer):
        if producer and producer.precision in QUANTIZED_TYPES and producer.output in FLOAT_TYPES:
            kind, written = display(producer.precision), display(producer.output)
            return f"its {kind} producer writes {written}, so this Q node runs on its own"
        return "this Q/DQ node could not be fused into a neighbour"
    if _serves_a_concat_or_split(layer):
        return "a Concat or Split cannot share memory with its neighbours"
    if plugin := next((near for near in (producer, consumer) if near and "Plugin" in (near.type or "")), None):
        return f"the plugin {plugin.name} takes only some formats"
    if "type" in change:
        return f"its producer writes {source}, and its consumer reads {target}"
    if change == "layout":
        before, after = (tensors[0].layout or "another layout" for tensors in (layer.inputs, layer.outputs))
        return f"the kernel before it writes {before}, and the one after reads {after}"
    return "unknown: the input does not give the formats on both sides"


def _inside_blocks(analysis: Analysis) -> Iterator[Reformat]:
    """The kernels that convert inside compiled blocks, with those that ran around their first launch."""
    opened = compiled_blocks(analysis)
    order = [piece.cost_index for piece in analysis.timeline if piece.cost_index is not None]
    first = {index: at for at, index in reversed(list(enumerate(order)))}
    for index, cost in enumerate(analysis.costs if opened else ()):
        if cost.class_ == "reformat" and cost.layer_index is not None and cost.layer_index in opened:
            at = first.get(index)
            sides = (order[:at][::-1], order[at + 1 :]) if at is not None else ([], [])
            producer, consumer = (
                next((near for i in side if (near := analysis.costs[i]).role not in _ONLY_MOVE), None) for side in sides
            )
            is_edge = at is not None and not (producer and consumer)
            why = "a Cast could not be fused into a neighbour"
            if cost.role == "quantize" and producer and producer.output in FLOAT_TYPES:
                why = f"the multiply before it writes {display(producer.output)}, so this Q node runs on its own"
            elif cost.role == "quantize":
                why = "this Q node could not be fused into a neighbour" if producer else "the input is a float tensor"
            yield Reformat(
                layer_index=cost.layer_index,
                name=cost.kernel or "",
                time_ms=cost.time_ms,
                producer=producer.kernel if producer else None,
                consumer=consumer.kernel if consumer else None,
                change="type",
                place="interior" if not is_edge else "output" if producer else "input",
                why=f"inside a compiled block, {why}",
                in_block=True,
            )


def blame(analysis: Analysis) -> list[Reformat]:
    layers = analysis.layers
    consumers, where = consumers_of(layers), places(layers)
    blamed = []
    for index, layer in enumerate(layers):
        if converts(layer) and layer.time_ms != 0:
            producer = layers[layer.producers[0]] if layer.producers else None
            consumer = layers[consumers[index][0]] if consumers[index] else None
            change = _change(layer)
            blamed.append(
                Reformat(
                    layer_index=index,
                    name=layer.name,
                    time_ms=layer.time_ms,
                    producer=producer.name if producer else None,
                    consumer=consumer.name if consumer else None,
                    change=change,
                    place=where[index],
                    why=_why(layer, where[index], change, producer, consumer),
                )
            )
    return [*blamed, *_inside_blocks(analysis)]
