"""Layers as TensorRT describes them: inspector JSON, its one-line form, and the verbose build log."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from kernelscope.graph.net.operators import ACTIVATION
from kernelscope.model.results import LayerInfo, Tensor
from kernelscope.toolchain.naming import is_dla_type, named, nodes_in_name

_DTYPES = [
    (re.compile(pattern, re.I), dtype)
    for pattern, dtype in (
        (r"\buint8\b", "uint8"),
        (r"\bint8\b", "int8"),
        (r"\bint4\b", "int4"),
        (r"\b(?:bfloat16|bf16)\b", "bf16"),
        (r"\b(?:fp16|half|float16)\b", "fp16"),
        (r"\b(?:fp8|e4m3)", "fp8"),
        (r"\b(?:fp4|e2m1)", "fp4"),
        (r"\b(?:fp32|float|float32)\b", "fp32"),
        (r"\bint32\b", "int32"),
        (r"\bint64\b", "int64"),
        (r"\bbool", "bool"),
    )
]
_PWN_STEP = re.compile(r"(var\d+) = pwgen::(\w+)\(([^()]*)\)")
_JOINS = {"iPlus": "Add", "SUM": "Add", "iMul": "Mul", "PROD": "Mul"}
_WIDTHS = {"two": 2, "four": 4, "eight": 8, "sixteen": 16, "thirty-two": 32}
_LINE_TENSOR = re.compile(r"(.*?), (?:Location: \w+, )?Dimensions: \[([-\d, ]*)\],(?: Format/Datatype:)?([^}]*)")
_LOG_LAYER = re.compile(r"Layer\((\w+)\): (.*?), Tactic: ([^,\s]*),? ?(.*)")
# "name[Float(1,3,8,8)]" up to 8.4, and "name (Int8[1,64:32,8,8])" after.
_LOG_TENSOR = re.compile(r"\[(\w+)\(([-\d,:]*)\)\](?:, |$)| \((\w+)\[([-\d,:]*)\]\)(?:, |$)")


def _dtype(text: str) -> str:
    return next((dtype for pattern, dtype in _DTYPES if pattern.search(text)), "unknown")


def _layout(text: str) -> str | None:
    lowered = text.lower()
    if wide := re.search(r"(thirty-two|two|four|eight|sixteen) wide", lowered):
        return f"chw{_WIDTHS[wide[1]]}"
    if "channel major" in lowered:
        multiple = re.search(r"% (\d+)", lowered)
        return f"hwc{multiple[1] if multiple else ''}"
    if short := re.search(r"\bk?((?:dla_)?(?:c?d?hwc?\d*|linear))\b", lowered):
        return short[1]
    return "linear" if "row major" in lowered else None


def _shape(text: str) -> list[int]:
    return [int(size) for size in re.findall(r"(?<![:\d])-?\d{1,12}", text)]


def _nodes(name: str, metadata: str) -> list[str]:
    listed = (part.rpartition("]")[0] for part in metadata.split("[ONNX Layer: ")[1:])
    return list(dict.fromkeys(filter(None, listed))) or nodes_in_name(name)


def _json_tensor(entry: dict[str, Any]) -> Tensor:
    described = " ".join(str(entry.get(key, "")) for key in ("Datatype", "DataType", "Format/Datatype", "Format"))
    shape = _shape(str(entry.get("Dimensions", "")))
    return Tensor(name=str(entry.get("Name", "")), dtype=_dtype(described), shape=shape, layout=_layout(described))


def _text(value: Any) -> str | None:
    return str(value) if value else None


def _size(value: Any) -> int | None:
    return int(value) if re.fullmatch(r"[1-9]\d{0,14}", str(value)) else None


def _join(operations: list[str]) -> list[tuple[int, str]]:
    """Where a pointwise layer adds or multiplies its two inputs, if that is its first step or its last."""
    inputs: dict[str, set[str]] = {}
    for position, (result, function, arguments) in enumerate(_PWN_STEP.findall("".join(operations))):
        operands = [inputs.get(name, {name}) for name in re.findall(r"(?:arg|var)\d+", arguments)]
        inputs[result] = set().union(*operands)
        if len(inputs[result]) > 1 and position in (0, len(operations) - 1) and function in _JOINS:
            return [(-1 if position else 0, _JOINS[function])]
        if len(inputs[result]) > 1:
            break
    return []


def _steps(entry: dict[str, Any]) -> list[tuple[int, str]]:
    activation, adds = str(entry.get("Activation", "NONE")), entry.get("HasResidual") == 1
    if "PoolingType" in entry:
        return [(0, "MaxPool" if entry["PoolingType"] == "MAX" else "AveragePool")]
    if "HasResidual" in entry or "HasReLU" in entry:
        if activation == "NONE":
            return [(-1, "Add")] * adds
        return [(-2, "Add")] * adds + [(-1, "Relu")] if activation == "RELU" else [(-1, ACTIVATION)]
    if (operation := str(entry.get("Operation"))) in _JOINS:
        return [(0, _JOINS[operation])]
    return _join([str(step) for step in entry.get("Operations") or ()])


def _four_bit_weights(entry: dict[str, Any]) -> str | None:
    """Among the inputs up to 10.7, and the constants from 11. Activations in FP4 are no weight-only layer."""
    types = [_json_tensor(tensor).dtype for key in ("Inputs", "Constants") for tensor in entry.get(key) or ()]
    return "int4" if "int4" in types else None


def from_json(entry: Any) -> LayerInfo:
    """Raises KeyError, TypeError or AttributeError on an entry that is no layer."""
    if isinstance(entry, str):
        return named(entry)
    name, weights = str(entry["Name"]), entry.get("Weights") or entry.get("ConvWeights")
    return LayerInfo(
        name=name,
        type=_text(entry.get("LayerType")),
        tactic=_text(entry.get("TacticName")),
        origin=_text(entry.get("Origin")),
        inputs=[_json_tensor(tensor) for tensor in entry.get("Inputs") or ()],
        outputs=[_json_tensor(tensor) for tensor in entry.get("Outputs") or ()],
        onnx_nodes=_nodes(name, str(entry.get("Metadata") or entry.get("Layers") or "")),
        weights=_size(weights.get("Count")) if isinstance(weights, dict) else None,
        groups=_size(entry.get("Groups") or entry.get("ConvGroups")),
        on_dla=is_dla_type(_text(entry.get("LayerType"))),
        weight_type=_four_bit_weights(entry),
        steps=_steps(entry),
    )


def read_payloads(payloads: Iterable[str]) -> dict[str, LayerInfo]:
    """Other libraries attach JSON to their ranges too, so a payload that is no layer is passed over."""
    layers = {}
    for payload in payloads:
        with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
            layers[payload] = from_json(json.loads(payload, strict=False))
    return layers


def from_dump_line(line: str) -> LayerInfo:
    """A line of `trtexec --dumpLayerInfo`."""
    name, detailed, rest = line.removeprefix("Name: ").partition(", LayerType: ")
    if not detailed:
        return named(line)

    def value(key: str) -> str | None:
        found = re.search(rf", (?:Conv)?{key}: (?:\{{[^}}]*?\"Count\": )?([^,}}]*)", rest)
        return found[1] if found else None

    inputs, outputs = (
        [
            Tensor(name=tensor, dtype=_dtype(described), shape=_shape(shape), layout=_layout(described))
            for tensor, shape, described in (
                found.groups() for found in map(_LINE_TENSOR.match, part.split("{ Name: ")[1:]) if found
            )
        ]
        for part in rest.partition("], Outputs: [")[::2]
    )
    layer_type = rest.partition(",")[0]
    return LayerInfo(
        name=name,
        type=layer_type,
        tactic=value("TacticName"),
        origin=value("Origin"),
        inputs=inputs,
        outputs=outputs,
        onnx_nodes=_nodes(name, rest.partition(", Metadata: ")[2]),
        weights=_size(value("Weights")),
        groups=_size(value("Groups")),
        on_dla=is_dla_type(layer_type),
    )


def _log_tensors(text: str) -> list[Tensor]:
    tensors, position = [], 0
    for found in _LOG_TENSOR.finditer(text := text.strip()):
        dtype, shape = found[1] or found[3], found[2] or found[4] or ""
        width = re.search(r":(\d+)", shape)
        layout = f"vectorized by {width[1]}" if width else None
        name, position = text[position : found.start()], found.end()
        tensors.append(Tensor(name=name, dtype=_dtype(dtype), shape=_shape(shape), layout=layout))
    return tensors


def from_build_line(line: str, tactic_names: dict[tuple[str, str], str]) -> LayerInfo | None:
    """A line under "Engine Layer Information" in a verbose log."""
    if not (found := _LOG_LAYER.match(line)):
        return None
    layer_type, name, tactic, tensors = found.groups()
    inputs, _, outputs = tensors.rpartition("-> ")
    return LayerInfo(
        name=name,
        type=layer_type,
        tactic=tactic_names.get((name, tactic)),
        inputs=_log_tensors(inputs),
        outputs=_log_tensors(outputs),
        onnx_nodes=nodes_in_name(name),
        on_dla=is_dla_type(layer_type),
    )
