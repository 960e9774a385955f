"""qdq-breaks-fusion: Q/DQ nodes placed so that TensorRT cannot keep a chain of layers in INT8."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernelscope.analysis.nodes import main_node, nodes_of_type
from kernelscope.analysis.reformats import converts, only_copies, quantizes
from kernelscope.findings import qdq_edits, workload
from kernelscope.findings.advice import QUANTIZER, is_strongly_typed, version
from kernelscope.findings.case import Case
from kernelscope.findings.qdq_edits import ACTIVATIONS, ADDS, batchnorms
from kernelscope.graph.net import operators
from kernelscope.graph.wording import some
from kernelscope.model.edits import Edit
from kernelscope.model.results import Finding, Layer
from kernelscope.model.vocabulary import FLOAT_TYPES, MULTIPLY_ROLES, QUANTIZED_TYPES, UNKNOWN, display
from kernelscope.support.text import count, percent
from kernelscope.toolchain import naming

ID = "qdq-breaks-fusion"
TITLE = "Q/DQ placement breaks fusion"
FLOAT_WRITERS_IN_SUMMARY = 0.15
"""A kernel table cannot tell the last layers, which must write floats, from the rest. They stay below this share."""
_FUSABLE = operators.POINTWISE | ADDS | ACTIVATIONS | {operators.QUANTIZE, operators.DEQUANTIZE, "Elementwise"}


def _is_pointwise(layer: Layer) -> bool:
    return not converts(layer) and (layer.role == "pointwise" or bool(layer.role == "norm" and batchnorms(layer)))


@dataclass
class Damage:
    float_writers: list[int]
    """INT8 multiplies whose output is a float."""
    followers: list[int]
    """The pools and reformats that then run on floats."""
    lone_qdq: list[int]
    unfused: list[int]
    """Adds and activations that the multiply before them should have absorbed."""

    @property
    def parts(self) -> list[int]:
        return [*self.float_writers, *self.followers, *self.lone_qdq, *self.unfused]


def _may_be_compiled(case: Case, index: int) -> bool:
    return not case.has_layers or naming.is_myelin_step(case.parts[index].name)


def _stand_for_copies(case: Case) -> set[int]:
    """The Q nodes that write a Concat's inputs, where the twin pays more to copy those."""
    clones = {index for index in case.lone_qdq if naming.is_clone(case.parts[index].name)}
    spared_ms = case.twin.time_in(only_copies) - case.run.time_in(only_copies) if case.twin else 0
    return clones if case.time(clones) <= spared_ms else set()


def damage(case: Case) -> Damage:
    parts = case.parts
    if case.has_layers and not case.has_qdq:
        return Damage([], [], [], [])
    compiled = any(naming.is_generated(part.name) for part in parts)
    stems = set(workload.padded_stems(case))
    writers = [
        i
        for i in case.multiplies
        if parts[i].precision in QUANTIZED_TYPES and parts[i].output in FLOAT_TYPES and i not in stems
        # A compiled transformer's GEMMs are meant to hand floats to its norms.
        if not (case.run.is_inner(i) or (compiled and parts[i].role == "gemm" and _may_be_compiled(case, i)))
    ]
    if not case.has_layers:
        return Damage(writers, [], [], [])

    def after_int8_multiply(index: int) -> bool:
        sources = parts[index].producers
        sources = sources + [far for near in sources if converts(parts[near]) for far in parts[near].producers]
        # Names alone give no precision, but do show the weights' Q node inside a convolution.
        return any(
            parts[i].role in MULTIPLY_ROLES and parts[i].precision in (*QUANTIZED_TYPES, UNKNOWN) for i in sources
        )

    def fusable(index: int) -> bool:
        types = {operator.op for operator in parts[index].operators}
        if not types <= _FUSABLE or (not types and naming.is_generated(parts[index].name)):
            return False
        if index in case.twin_parts and case.twin and case.twin.layer_count:
            return not any(map(_is_pointwise, case.twin_parts[index]))
        return bool(types & (ADDS | ACTIVATIONS))

    unfused = [i for i in case.where(_is_pointwise) if after_int8_multiply(i) and fusable(i)]
    floating, followers = set(writers), []
    for index in case.where(lambda part: part.role in ("pool", "reformat", "pointwise") and not quantizes(part)):
        reads_floats = parts[index].inputs and parts[index].inputs[0].dtype in FLOAT_TYPES
        if reads_floats and case.places[index] == "interior" and floating.intersection(parts[index].producers):
            floating.add(index)
            followers += [index] if parts[index].role != "pointwise" else []
    return Damage(writers, followers, sorted(case.lone_qdq - _stand_for_copies(case)), unfused)


def find(case: Case) -> Finding | None:
    if not case.quantized:
        return None
    parts, found = case.parts, damage(case)
    if case.has_layers:
        # The last multiply has to hand over floats, and with only it there is nothing to mend.
        inner = [i for i in found.float_writers if any(case.places[c] == "interior" for c in case.consumers[i])]
        conversions = [i for i in found.followers if converts(parts[i])]
        cost = case.excess([*found.lone_qdq, *found.unfused, *conversions], fallback=1.0)
        cost += case.excess([*inner, *(i for i in found.followers if i not in conversions)])
    elif case.time(found.float_writers) > FLOAT_WRITERS_IN_SUMMARY * case.time(case.multiplies):
        cost = case.time(found.float_writers) / 2
    else:
        return None
    notes = dict.fromkeys(found.lone_qdq, "a lone Q/DQ") | dict.fromkeys(found.unfused, "not fused")
    notes |= {i: f"writes {display(str(parts[i].output))}" for i in found.float_writers}
    notes |= {i: f"runs on {display(parts[i].inputs[0].dtype)}" for i in found.followers}
    release = version(case.setup)
    edits = [] if release and release.before(8) else qdq_edits.edits_for(case, found.parts)
    evidence = _evidence(case, found, edits)
    bound = not case.twin_ms
    return case.finding(
        ID,
        TITLE,
        cost,
        evidence,
        _advice(case, found, edits),
        found.parts,
        upper_bound=bound,
        note=notes.__getitem__,
        remedy=qdq_edits.remedies(case, edits),
        edits=edits,
    )


def _evidence(case: Case, found: Damage, edits: Sequence[Edit]) -> list[str]:
    parts, lines = case.parts, []
    if found.float_writers and not case.has_layers:
        share = percent(case.time(found.float_writers) / case.time(case.multiplies))
        return [
            f"{case.word} kernels that write floats take {share} of the multiply time. Layer data would show where."
        ]
    if found.float_writers:
        costliest = max(found.float_writers, key=lambda index: case.run.part_ms[index])
        quantized = sum(parts[index].precision in QUANTIZED_TYPES for index in case.multiplies)
        line = (
            f"{len(found.float_writers)} of {quantized} {case.word} convolutions and GEMMs "
            f"write{'s' * (len(found.float_writers) == 1)} floats. The costliest is {main_node(parts[costliest])} "
            f"({case.own_time([costliest])}, writes {display(str(parts[costliest].output))})"
        )
        pools = [parts[i] for i in found.followers if parts[i].role == "pool" and costliest in parts[i].producers]
        lines.append(line + (f", so {main_node(pools[0])} pools in {display(pools[0].precision)}." if pools else "."))
    if found.lone_qdq:
        after_adds = sum(
            any(nodes_of_type(parts[source], ADDS) for source in parts[i].producers) for i in found.lone_qdq
        )
        lines.append(
            f"{count(len(found.lone_qdq), 'Q/DQ node runs', 'Q/DQ nodes run')} alone, unfused "
            f"({case.own_time(found.lone_qdq)})" + (f", {after_adds} after an add." if after_adds else ".")
        )
    adds = [index for index in found.unfused if nodes_of_type(parts[index], ADDS)]
    activations = [index for index in found.unfused if index not in adds]
    for noun, unfused in (("add", adds), ("activation", activations)):
        if unfused:
            lines.append(
                f"{count(len(unfused), noun + ' is', noun + 's are')} not fused into the convolution before "
                f"({case.own_time(unfused)})."
            )
    if norms := [node for index in adds for node in batchnorms(parts[index])]:
        lines.append(f"A BatchNorm stands between the convolution and its add: {some(norms)}.")
    every_add = {node for part in parts for node in nodes_of_type(part, ADDS)}
    if floating := {edit.node for edit in edits if edit.action == "add-pair"} & every_add:
        lines.append(f"In all, {count(len(floating), 'add takes', 'adds take')} a float input, fused or not.")
    return lines


def _advice(case: Case, found: Damage, edits: Sequence[Edit]) -> str:
    release, steps = version(case.setup), []
    if release and release.before(8):
        return "TensorRT 7 fuses little around Q/DQ nodes. Remove them and calibrate instead."
    norms = [index for index in found.unfused if batchnorms(case.parts[index])]
    if norms:
        steps.append("Fold each BatchNorm into its convolution before you quantize, and export in evaluation mode.")
    if not edits and case.run.analysis.model_faults is not None:
        steps.append("The model's placement has no fault that kernelscope knows; `kernelscope fix` can try others.")
    elif not edits and len(norms) < len(found.parts):
        costliest = case.costliest_first([*found.float_writers, *found.unfused]) or found.lone_qdq
        named = some(main_node(case.parts[index]) for index in costliest) if case.has_layers else ""
        steps.append(
            f"Quantize every consumer of an {case.word} layer's output, skip connections and pooling included, with "
            "one scale" + (f": start at {named}." if named else ".")
        )
    if is_strongly_typed(case.setup):
        steps.append(f"Or let `{QUANTIZER} --autotune` place the pairs.")
    return " ".join(steps)
