"""A kernel's name in plain words, and a draft rule for one that no rule knows."""

import json
import re
from collections.abc import Sequence

import msgspec

from kernelscope.classify.kernels import Classifier, demangle
from kernelscope.model.results import Kernel, Label
from kernelscope.model.vocabulary import MULTIPLY_ROLES, NO_MULTIPLY, ROLE_WORDS, UNIT_WORDS, UNKNOWN, display
from kernelscope.support.text import ms, printable
from kernelscope.toolchain.naming import function_name

_TOKEN_NOTES = {
    r"(?:cudnn|gemm|xmma).*_relu": "`relu` names the kernel's epilogue, which can apply a ReLU as it writes the "
    "result. "
    "It is in the name whether or not the layer has a ReLU, and says nothing about precision.",
    r"(?:^|trt_|cudnn_)(?:sm\d+|maxwell|volta|turing|ampere)_": "The architecture in the name is the oldest that "
    "can run the kernel, not the GPU that ran it.",
    r"cuInt8::": "`cuInt8::` is only a namespace: the kernel handles float tensors too.",
    r"\d+x\d+": "Sizes such as 128x64 are tiles of the work, not shapes of your tensors.",
    r"_0x[0-9a-f]{6,}": "The hexadecimal tail is a hash of the generated code.",
    r"ldg\d+": "`ldg` and its number give the width of each load from memory.",
}


_COUNTED = "Measured by hardware counters in one engine. A generated name can mean another type in the next"


class Reason(msgspec.Struct):
    axis: str
    value: str
    rule: str
    file: str
    why: str


class Explanation(Label, kw_only=True):
    name: str
    demangled: str
    summary: str
    reasons: list[Reason]
    notes: list[str]


def explain(name: str, classifier: Classifier) -> Explanation:
    label, demangled = classifier.label(name), demangle(name)
    summary = ROLE_WORDS[label.role].capitalize().replace("gpus", "GPUs")
    if label.precision != UNKNOWN:
        summary += f" in {display(label.precision)}"
    if label.unit != UNKNOWN:
        summary += f", on {UNIT_WORDS[label.unit]}"
    if label.output not in (None, UNKNOWN, label.precision) and label.role in MULTIPLY_ROLES:
        summary += f", that writes {display(str(label.output))}"
    summary += "."
    if label.rule is None:
        summary = "No rule knows this name. It may be an application's own kernel: docs/rules.md shows how to add one."
    elif label.class_ == NO_MULTIPLY:
        summary += (
            " The name does not give the precision. It multiplies no matrices, so tensor cores cannot speed it up."
        )
    elif label.class_ == UNKNOWN:
        summary += " The name does not give the precision; in a trace, its layer may."
    return Explanation(
        **msgspec.structs.asdict(label),
        name=name,
        demangled=demangled,
        summary=summary,
        reasons=[
            Reason(axis, getattr(rule, axis), rule.id, rule.file, rule.why)
            for axis, rule in classifier.deciders(name).items()
        ],
        notes=[note for token, note in _TOKEN_NOTES.items() if label.rule and re.search(token, demangled[:512])],
    )


def suggest(kernels: Sequence[Kernel], names: Classifier, limit: int) -> str:
    """A rule file, valid as it stands, for the costliest kernels with an unknown class or role.

    Those whose precision only the counters gave come first.
    """
    families: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        corrected = kernel.is_counted and names.label(kernel.name).class_ != kernel.class_
        if corrected or UNKNOWN in (kernel.class_, kernel.role):
            families.setdefault(function_name(kernel.name), []).append(kernel)
    if not families:
        return "# Every kernel has a class and a role: there is nothing to add.\n"
    lines = ['# Replace each "unknown" that you know, then pass this file with --rules.']
    costliest = sorted(families.items(), key=lambda family: -sum(kernel.time_ns for kernel in family[1]))
    costliest.sort(key=lambda family: not family[1][0].is_counted)
    for number, (function, members) in enumerate(costliest[:limit], 1):
        first = members[0]
        spent = ms(sum(kernel.time_ns for kernel in members) / 1e6)
        identifier = re.sub(r"[^A-Za-z0-9]+", "-", function).strip("-")[-40:]
        lines += [
            "",
            f"# {spent} ms in {sum(kernel.count for kernel in members):,} launches",
            "[[rule]]",
            f'id = "{identifier}-{number}"',
            f"match = {_toml_string(re.escape(function))}",
            f'precision = "{first.precision}"  # int8, fp8, fp16, bf16, tf32, fp32, ...',
            f'role = "{first.role}"  # conv, gemm, attention, pointwise, norm, reduce, copy, other, ...',
            f'unit = "{first.unit}"  # tensor_core or cuda_core',
            f'why = "{_COUNTED * first.is_counted}"',
            f"examples = [{_toml_string(first.name)}]",
        ]
    return "\n".join(lines) + "\n"


def _toml_string(text: str) -> str:
    return f"'{text}'" if "'" not in text and printable(text) == text else json.dumps(text).replace("\x7f", "\\u007f")
