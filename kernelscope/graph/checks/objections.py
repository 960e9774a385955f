"""Why TensorRT refuses a model, in words, and those refusals as findings."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelscope.graph import wording
from kernelscope.model.edits import Action, Edit
from kernelscope.model.lint import Fault, Severity
from kernelscope.support.text import count


class Objection(NamedTuple):
    id: str
    title: str
    why: str
    effect: str
    action: Action = "make-symmetric"
    severity: Severity = "refused"


class Refusal(NamedTuple):
    """Without an edit, kernelscope has no repair."""

    objection: Objection
    node: str
    edit: Edit | None = None


ZERO_POINT = Objection(
    "zero-point", "Pairs have zero points", "the zero point must be 0", "TensorRT takes only symmetric quantization."
)
UNSIGNED = Objection(
    "uint8", "Pairs quantize to UINT8", "the type must be INT8", "TensorRT takes INT8, but no unsigned or 16-bit type."
)
HIDDEN_RELU = Objection(
    "hidden-activation",
    "Pairs do the work of deleted activations",
    "the quantizer left its work to the zero point",
    "Their range starts at zero, so they clamp as a Relu does. A symmetric pair does not, and without the Relu the "
    "outputs would be wrong.",
)
INT32_BIAS = Objection(
    "int32-bias",
    "Biases are stored as INT32",
    "a DQ cannot take INT32",
    "TensorRT takes float biases, and scales them itself.",
)
INTEGER_OPERATOR = Objection(
    "integer-operator",
    "The model has operators that work on integers",
    "TensorRT has no operators on integers",
    "TensorRT has none of these. It takes float operators between Q/DQ pairs.",
)
FOREIGN_PAIR = Objection(
    "foreign-pair",
    "Pairs are not in ONNX's plain form",
    "a pair must be ONNX's own Q and DQ, with nothing between",
    "TensorRT needs ONNX's own Q, directly followed by its DQ.",
)
NO_ZERO_POINT = Objection(
    "no-zero-point",
    "Pairs omit their zero point",
    "the zero point must be written",
    "Before 8.6, TensorRT requires that input.",
)
AMBIGUOUS_TYPE = NO_ZERO_POINT._replace(
    effect="ONNX then means UINT8, but TensorRT assumes INT8, so the engine may compute something else.",
    severity="note",
)
PER_CHANNEL = Objection(
    "per-channel-activation",
    "Activations have a scale for each channel",
    "an activation can have only one",
    "TensorRT takes one scale for an activation.",
    "correct-scale",
)
SCALAR = Objection(
    "scalar-input",
    "Pairs quantize scalars",
    "a scalar cannot be quantized",
    "TensorRT needs a dimension.",
    "fold-constant",
)
BAD_SCALE = Objection(
    "bad-scale", "Scales are not positive", "a scale must be positive",
    "TensorRT takes only positive scales.", "correct-scale",
)  # fmt: skip
VARIABLE_SCALE = Objection(
    "variable-scale",
    "Scales are not constants",
    "a scale must be a constant",
    "TensorRT must know each scale when it builds.",
)
SCALE_AXIS = Objection(
    "scale-axis",
    "Weights have their scales on the wrong axis",
    "scales belong on the output channels",
    "TensorRT takes one scale for all of the weights, or one for each output channel.",
    "correct-scale",
)
NO_AXIS = SCALE_AXIS._replace(
    title="Weights do not name their axis",
    id="no-axis",
    why="the axis must be written",
    effect="ONNX then means axis 1, but TensorRT's parser takes axis 0.",
)
AXIS_ZERO = NO_AXIS._replace(effect="TensorRT takes axis 0, which fits, but other tools take axis 1.", severity="note")
SCALE_TYPE = Objection(
    "scale-type",
    "Scales and their tensors differ in type",
    "a scale must have the type of its tensor",
    "A strongly typed build needs one type for both.",
    "correct-scale",
)
HALF_SCALES = Objection(
    "fp16-scale",
    "Scales are FP16",
    "TensorRT 8 takes only FP32 scales",
    "TensorRT 8 reads every scale as FP32, and calls these not positive.",
)
NEWER_TYPE = Objection(
    "newer-type",
    "The model needs a newer TensorRT",
    "this version has only INT8",
    "This version quantizes only to INT8.",
)
EXPORT_AGAIN = "Export the model again with symmetric INT8 Q/DQ nodes, or give the float model to `kernelscope fix`."


def faults(refusals: Sequence[Refusal]) -> list[Fault]:
    """The kinds that touch most nodes come first."""
    by_kind: dict[Objection, list[Refusal]] = {}
    for refusal in refusals:
        by_kind.setdefault(refusal.objection, []).append(refusal)
    found = []
    for objection, group in sorted(by_kind.items(), key=lambda entry: (entry[0] == HIDDEN_RELU, -len(entry[1]))):
        edits = list(dict.fromkeys(refusal.edit for refusal in group if refusal.edit))
        beyond = [refusal.node for refusal in group if not refusal.edit]
        rest = f"There is no repair for {wording.some(beyond)}. {EXPORT_AGAIN}" if beyond else ""
        found.append(
            Fault(
                id=objection.id,
                severity=objection.severity,
                title=objection.title,
                evidence=f"{objection.effect} Found at {count(len(group), 'node')}.",
                fix=f"{wording.advice(edits)} {rest}".strip(),
                advice=rest,
                onnx_nodes=[refusal.node for refusal in group],
                edits=edits,
            )
        )
    return found
