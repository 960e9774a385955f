"""Labels for TensorRT layers, and for kernels whose names leave something open."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from kernelscope.classify.kernels import Classifier
from kernelscope.classify.nodes import guess, operators_of
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.model.results import Label, LayerInfo, Operator
from kernelscope.model.vocabulary import (
    CONVERSION_ROLES,
    FROM_LAYER_INFO,
    FULL_TYPES,
    MULTIPLY_ROLES,
    PRECISIONS,
    UNKNOWN,
    Evidence,
    LayerPrecision,
    Role,
    Unit,
    class_of,
    display,
)
from kernelscope.toolchain import naming


def _role_by_contents(info: LayerInfo, classifier: Classifier, operators: Sequence[Operator]) -> tuple[Role, Evidence]:
    if naming.is_opaque(info.name):
        return UNKNOWN, Evidence.LAYER_NAME
    if rule := classifier.layer_rule("name", info.name):
        return rule.role, Evidence.LAYER_NAME
    if naming.is_generated(info.name):
        return classifier.label(info.name).role, Evidence.LAYER_NAME
    evidence = Evidence.MODEL if any(operator.source == "model" for operator in operators) else Evidence.LAYER_NAME
    work = [operator.op for operator in operators if operator.op not in (QUANTIZE, DEQUANTIZE)]
    if operators and not work and len(operators) == len(info.onnx_nodes):
        return "quantize", evidence
    types = work if info.onnx_nodes else filter(None, [guess(info.name, classifier)])
    rules = [rule for op in types if (rule := classifier.layer_rule("operator", op))]
    role: Role = min(rules, key=classifier.book.layers.index).role if rules else UNKNOWN
    # An activation fuses into the multiply before it, so a first node of unknown type may be one.
    is_fused = len(info.onnx_nodes) > 1 and not info.name.startswith("PWN(")
    if role == "pointwise" and is_fused and all(operator.node != info.onnx_nodes[0] for operator in operators):
        return UNKNOWN, evidence
    return role, evidence


def _role(
    info: LayerInfo, tactic: Label, classifier: Classifier, operators: Sequence[Operator]
) -> tuple[Role, Evidence]:
    by_type = classifier.layer_rule("type", info.type) if info.type else None
    if by_type and by_type.role == "reformat":
        quantizes = info.origin == naming.QDQ_ORIGIN or (
            info.origin is None and _role_by_contents(info, classifier, operators)[0] == "quantize"
        )
        return "quantize" if quantizes else "reformat", Evidence.LAYER_TYPE
    if by_type:
        return by_type.role, Evidence.LAYER_TYPE
    role, evidence = tactic.role, Evidence.TACTIC
    if role == UNKNOWN:
        role, evidence = _role_by_contents(info, classifier, operators)
    generated_quantize = role == "quantize" and naming.is_generated(info.name)
    if info.type and role in CONVERSION_ROLES and not generated_quantize:  # else the type alone makes a reformat
        role = "pointwise" if role == "quantize" else "copy"
    return role, evidence


def _precision(info: LayerInfo, tactic: Label, allowed: Sequence[str] | None) -> tuple[LayerPrecision, Evidence]:
    types = [PRECISIONS[tensor.dtype] for tensor in info.inputs or info.outputs if tensor.dtype in PRECISIONS]
    types = [dtype for dtype in types if dtype != info.weight_type] or types
    if info.on_dla or naming.is_opaque(info.name, info.type):
        possible = set(allowed or ()) & {"fp16", "int8"} if info.on_dla else set(allowed or ())
        settled = len(possible) == 1 and set(types) <= {*possible, "fp32"}
        return PRECISIONS.get(possible.pop(), UNKNOWN) if settled else UNKNOWN, Evidence.BUILD_FLAGS
    if tactic.precision == UNKNOWN and types:
        return types[0], Evidence.TENSOR_TYPES
    return tactic.precision, Evidence.TACTIC


def label_layer(
    info: LayerInfo,
    classifier: Classifier,
    allowed: Sequence[str] | None = None,
    operators: Sequence[Operator] | None = None,
) -> Label:
    """From the tactic, then the tensor types, then the name. `allowed` are the precisions that the build permitted."""
    # TensorRT 7 writes the kernel family (h884cudnn) where later versions write the layer's type.
    tactic_name = info.tactic or (info.type if info.type and info.type.endswith("cudnn") else None)
    tactic = classifier.label(tactic_name) if tactic_name else Label()
    role, role_evidence = _role(
        info, tactic, classifier, operators_of(info, classifier, {}) if operators is None else operators
    )
    precision, precision_evidence = _precision(info, tactic, allowed)
    unit: Unit = "dla" if info.on_dla else tactic.unit
    if unit == UNKNOWN and role not in {*MULTIPLY_ROLES, UNKNOWN, "other"}:
        unit = "cuda_core"
    unit_evidence = (
        Evidence.TACTIC if unit == tactic.unit else Evidence.LAYER_TYPE if info.type else Evidence.LAYER_NAME
    )
    found = {"precision": (precision, precision_evidence), "role": (role, role_evidence), "unit": (unit, unit_evidence)}
    return Label(
        class_=class_of(precision, role),
        precision=precision,
        role=role,
        unit=unit,
        output=info.outputs[0].dtype if info.outputs else tactic.output,
        weight_type=info.weight_type or tactic.weight_type,
        rule=tactic.rule,
        evidence={axis: evidence.value for axis, (value, evidence) in found.items() if value != UNKNOWN},
    )


def label_in_layer(kernel: Label, layer: Label) -> Label:
    """A kernel's label, with what its name leaves open taken from its layer."""
    values: dict[str, Any] = {axis: getattr(kernel, axis) for axis in ("precision", "role", "unit")}
    evidence = dict(kernel.evidence)
    if layer.role in CONVERSION_ROLES and kernel.role != layer.role:
        values["role"], evidence["role"] = layer.role, layer.evidence["role"]
    for axis, value in values.items():
        # A layer's name is too weak to vouch for a kernel that no rule knows.
        if value == UNKNOWN and layer.evidence.get(axis) in FROM_LAYER_INFO:
            values[axis], evidence[axis] = getattr(layer, axis), layer.evidence[axis]
    both = {kernel.precision, layer.precision}
    disagree = kernel.role in MULTIPLY_ROLES and UNKNOWN not in both and len(both) == 2 and both != FULL_TYPES
    source = "the counters say" if kernel.is_counted else "the name says"
    return replace(
        kernel,
        weight_type=kernel.weight_type or (layer.weight_type if kernel.role in MULTIPLY_ROLES else None),
        **values,
        class_=class_of(values["precision"], values["role"]),
        evidence=evidence,
        conflict=f"{source} {display(kernel.precision)}, the layer {display(layer.precision)}"
        if disagree
        else kernel.conflict,
    )
