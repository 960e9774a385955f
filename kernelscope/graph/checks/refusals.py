"""What TensorRT refuses or misreads in a model's pairs, with the edit that mends each."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from kernelscope.graph.checks import branches, clamps, objections, unsupported
from kernelscope.graph.checks.objections import Objection, Refusal
from kernelscope.graph.ir import pairs
from kernelscope.graph.ir.document import Document, given
from kernelscope.graph.ir.forms import INTEGERS, Form
from kernelscope.graph.net import operators
from kernelscope.graph.net.operators import QUANTIZE
from kernelscope.graph.placement.grids import INT8
from kernelscope.model.edits import Action, Edit
from kernelscope.toolchain.facts import Features
from kernelscope.toolchain.versions import Release

_TYPES_OF_SOME_RELEASE = ("fp8", "int4", "fp4")


def _unless(builds: bool, objection: Objection) -> Objection:
    return objection.as_note() if builds else objection


def _about_the_integers(form: Form, takes: Features) -> Iterator[Objection]:
    if form.has_zero_point and form.kind not in ("fp8", "fp4"):
        yield objections.ZERO_POINT
    if form.dtype not in INTEGERS:
        return
    if form.lacks_zero and not takes.optional_zero_point:
        yield objections.NO_ZERO_POINT
    elif form.has_implied_type:
        yield objections.AMBIGUOUS_TYPE
    elif form.dtype != ir.DataType.INT8:
        is_direct = form.quantizer is form.node or given(form.node, 0).producer() is form.quantizer
        builds = form.dtype == ir.DataType.UINT8 and bool(form.quantizer) and is_direct and takes.uint8_pairs
        yield _unless(builds and not form.has_zero_point, objections.UNSIGNED)
    elif form.quantizer not in (None, form.node, given(form.node, 0).producer()):
        yield _unless(takes.cast_inside_pair, objections.FOREIGN_PAIR)
    elif form.node.domain:
        yield objections.FOREIGN_PAIR.as_note()


def _about_the_axis(form: Form, takes: Features) -> Iterator[Objection]:
    if not form.has_channels:
        return
    taken = takes.default_axis if form.lacks_axis else form.axis
    if not form.is_constant:
        yield _unless(takes.per_channel_activations and form.fits(taken), objections.PER_CHANNEL)
    elif not form.fits(form.axis):
        yield objections.SCALE_AXIS
    elif any(
        not form.is_along(wanted)
        for reader, position in form.readers
        if reader.op_type != "ConvTranspose"
        and (wanted := pairs.channel_axis(reader, position, len(form.shape or ()))) is not None
    ):
        builds = form.fits(taken) and (takes.any_axis or taken != form.axis)
        yield objections.NO_AXIS.as_note() if builds and form.lacks_axis else _unless(builds, objections.SCALE_AXIS)
    elif form.lacks_axis and (form.axis, taken) != (1, 1):
        yield _unless(taken == form.axis or (takes.any_axis and form.fits(taken)), objections.NO_AXIS)
    elif any(reader.op_type == "ConvTranspose" for reader, _ in form.readers) and not form.is_along(takes.deconv_axis):
        yield objections.DECONV_AXIS


def _objections(form: Form, takes: Features) -> list[Objection]:
    if form.dtype == ir.DataType.INT32:
        return [objections.INT32_BIAS]
    if form.dtype not in INTEGERS and form.kind not in (*takes.types, "unknown"):
        return [objections.NEWER_TYPE if form.kind in _TYPES_OF_SOME_RELEASE else objections.UNKNOWN_TYPE]
    if form.is_blocked and form.kind not in takes.blocked_types:
        return [objections.BLOCKED]
    if form.scale is None:  # the blocks of FP4 and FP8 get their scales while the engine runs
        return [objections.VARIABLE_SCALE] if form.dtype in INTEGERS else []
    found = list(_about_the_integers(form, takes))
    if not form.has_good_scales and form.scale_type.bitwidth > 8:
        return [*found, objections.BAD_SCALE]
    if form.shape == [] and not takes.scalar_pairs:
        return [*found, objections.SCALAR]
    if form.shape == [] and form.is_constant and not form.quantizer:
        return [*found, _unless(takes.stored_scalars, objections.SCALAR)]
    found += _about_the_axis(form, takes)
    is_mixed = form.quantizer and form.source_type not in (ir.DataType.UNDEFINED, form.scale_type)
    if is_mixed and form.scale_type in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16):
        kind = "int8" if form.dtype in INTEGERS else form.kind
        found.append(_unless(kind not in takes.types_with_matching_scales, objections.SCALE_TYPE))
    return found


def _symmetric_scale(form: Form) -> float | None:
    if form.is_constant or form.scale is None or not form.has_good_scales:
        return None
    if form.dtype not in INTEGERS:
        return float(form.scale.max())
    low, high = form.ends()
    is_centred = form.dtype.bitwidth == 8 and high and np.isclose(low / high, -128 / INT8.largest)
    return float(form.scale.max()) if is_centred else max(-low, high) / INT8.largest


def _action(form: Form, objection: Objection, found: list[Objection]) -> Action | None:
    is_plain = not form.is_blocked and (form.dtype in INTEGERS or form.dtype == ir.DataType.FLOAT8E4M3FN)
    if form.quantizer is form.node or objection.action is None:
        return None
    if form.is_constant and not form.quantizer and not form.fits(form.axis):
        return None  # nothing tells what the integers stand for
    if form.is_constant:
        return objection.action if is_plain or objection.id == objections.SCALE_TYPE.id else "fold-constant"
    if {objections.BAD_SCALE, objections.SCALAR, objections.INT32_BIAS} & set(found):
        return "remove-pair"
    return objection.action if is_plain or objection.id == objections.SCALE_TYPE.id else None


def _refusal(form: Form, objection: Objection, action: Action | None) -> Refusal:
    name = form.node.name or ""
    scale = _symmetric_scale(form) if action in ("make-symmetric", "correct-scale") else None
    edit = None if action is None else Edit(
        action=action, node=name, input=0, tensor=form.source.name, why=objection.why, scale=scale,
        scale_from="model" if scale else None,
    )  # fmt: skip
    return Refusal(objection, name, edit)


def _of_pairs(document: Document, hidden: clamps.Clamps, takes: Features) -> Iterator[Refusal]:
    paired = {form.quantizer for form in hidden.forms.values()}
    alone = [Form(document, node) for node in document.nodes(QUANTIZE) if node not in paired]
    for form in (*hidden.forms.values(), *alone):
        found = _objections(form, takes)
        yield from (_refusal(form, objection, _action(form, objection, found)) for objection in found)
        if form.quantizer is not form.node and hidden.hidden_in(form):
            builds = all(objection.severity == "note" for objection in found)
            yield _refusal(form, _unless(builds, objections.HIDDEN_RELU), "restore-activation")


def _of_multiplies(document: Document, forms: dict[ir.Node, Form], takes: Features) -> Iterator[Refusal]:
    for node in document.nodes(*operators.MULTIPLIES):
        operands = [forms[pair] for value in node.inputs[:2] if value and (pair := value.producer()) in forms and pair]
        name, weights = node.name or "", document.fact(given(node, 1)).shape
        kinds = {"int8" if form.dtype in INTEGERS else form.kind for form in operands}
        is_grouped = node.op_type == "ConvTranspose" and node.attributes.get_int("group", 1) > 1
        is_unaligned = not takes.fp8_conv_fallback and any(
            size % takes.fp8_conv_channels for size in (weights or ())[1:2]
        )
        if kinds == {"int8", "fp8"} and not takes.mixed_types:
            objection = objections.MIXED_TYPES
        elif is_grouped and operands[1:] and weights and weights[1] < takes.deconv_group_channels:
            objection = objections.GROUPED_DECONV
        elif kinds == {"fp8"} and node.op_type == "Conv" and operands[1:] and is_unaligned:
            objection = objections.FP8_CONVOLUTION
        else:
            continue
        for position in (0, 1):
            tensor = operands[position].source.name
            yield Refusal(
                objection, name, Edit(action="remove-pair", node=name, input=position, tensor=tensor, why=objection.why)
            )


def _of_kernel_shapes(document: Document, forms: dict[ir.Node, Form]) -> Iterator[Refusal]:
    objection = objections.NO_KERNEL_SHAPE
    for node in document.nodes("Conv"):
        # The shape behind another domain's DQ is known only once that node has been replaced.
        is_known = min(document.fact(given(node, 1)).shape or [-1]) >= 0
        if "kernel_shape" not in node.attributes and given(node, 1).producer() in forms and is_known:
            edit = Edit(action="name-kernel", node=node.name, input=1, tensor=given(node, 1).name, why=objection.why)
            yield Refusal(objection, node.name or "", edit)


def _of_half_scales(document: Document, forms: dict[ir.Node, Form]) -> Iterator[Refusal]:
    """Casts around each pair would split TensorRT's fusions, so all of the model's FP16 goes."""
    edit = Edit(action="widen-floats", why=objections.HALF_SCALES.why)
    for node, form in forms.items():
        if form.scale_type == ir.DataType.FLOAT16:
            yield Refusal(objections.HALF_SCALES, node.name or "", edit if node.graph is document.graph else None)


def _leading_to_an_output(document: Document) -> set[str]:
    waiting, seen = [value for graph in document.model.graphs() for value in graph.outputs], set[ir.Node]()
    while waiting:
        if (node := waiting.pop().producer()) and node not in seen:
            seen.add(node)
            waiting += [value for value in node.inputs if value]
    return {node.name or "" for node in seen}


def find(document: Document, release: Release) -> list[Refusal]:
    """Operators on integers hide their pairs, so while there are any, the pairs are not judged."""
    takes, found = release.features, unsupported.integer_operators(document)
    if not any(refusal.edit for refusal in found):
        hidden = clamps.Clamps(document)
        found += [*_of_pairs(document, hidden, takes), *_of_multiplies(document, hidden.forms, takes)]
        found += () if takes.optional_kernel_shape else _of_kernel_shapes(document, hidden.forms)
        found += () if takes.half_scales else _of_half_scales(document, hidden.forms)
    found += [*unsupported.missing_operators(document, release.facts), *branches.find(document, takes)]
    needed = _leading_to_an_output(document) if found else set()
    why = "the parser reads even a node that leads to no output"
    return [
        refusal
        if refusal.node in needed
        else refusal._replace(edit=Edit(action="remove-unused", node=refusal.node, why=why))
        for refusal in found
    ]
