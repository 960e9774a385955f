"""The precision of a multiply whose name has none, such as fused attention, from the kernels around it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from kernelscope.analysis import layers
from kernelscope.analysis.costs import HIDDEN, MISSING
from kernelscope.classify.kernels import Classifier
from kernelscope.model.results import Analysis, Cost, Label
from kernelscope.model.vocabulary import (
    FULL_TYPES,
    HALF_TYPES,
    MULTIPLY_ROLES,
    PRECISIONS,
    QUANTIZED_TYPES,
    UNKNOWN,
    Evidence,
    class_of,
    display,
)
from kernelscope.toolchain import naming

FARTHEST_NEIGHBOUR = 16
"""In kernels. Copies, a mask and rotary embeddings put fewer between attention and its projections."""

Sign = frozenset[str]
"""The precisions that one piece of evidence leaves possible. Empty where it says nothing."""
_SILENT: Sign = frozenset()


class Inferred(NamedTuple):
    precision: str
    reason: str


def _quantizes(cost: Cost) -> bool:
    return cost.role == "quantize" or cost.output in QUANTIZED_TYPES


def _may_write_fp8(cost: Cost) -> bool:
    return cost.role == "pointwise" and naming.scales_and_casts(cost.kernel or "")


def _up_to_a_multiply(steps: Iterable[Cost]) -> tuple[list[Cost], Cost | None]:
    between: list[Cost] = []
    for cost in steps:
        if cost.role in (*MULTIPLY_ROLES, UNKNOWN):
            return between, cost if cost.role != UNKNOWN else None
        between.append(cost)
    return between, None


def _across(dtype: str, between: Sequence[Cost]) -> Sign:
    """What a float tensor is on attention's side of some kernels. No fused attention takes FP32."""
    if dtype in HALF_TYPES:
        return frozenset({dtype})
    casts = any(cost.role == "reformat" or naming.casts(cost.kernel or "") for cost in between)
    return HALF_TYPES if dtype in FULL_TYPES and casts else _SILENT


def _reads(before: Iterable[Cost]) -> Sign:
    between, multiply = _up_to_a_multiply(before)
    if quantizer := next(filter(_quantizes, between), None):
        return frozenset({quantizer.output} if quantizer.output in QUANTIZED_TYPES else QUANTIZED_TYPES)
    if multiply is None or any(map(_may_write_fp8, between)):
        return _SILENT
    if multiply.output in QUANTIZED_TYPES:
        dequantizes = any(naming.casts_and_scales(cost.kernel or "") for cost in between)
        return HALF_TYPES if dequantizes else frozenset({multiply.output})
    return _across(multiply.output or multiply.precision, between)


def _writes(after: Iterable[Cost]) -> Sign:
    between, multiply = _up_to_a_multiply(after)
    if any(map(_quantizes, between)):
        return HALF_TYPES
    if multiply is None or any(map(_may_write_fp8, between)):
        return _SILENT
    if multiply.precision in QUANTIZED_TYPES:
        return frozenset({multiply.precision})
    return _across(multiply.precision, between)


def _from_signs(reads: Sign, writes: Sign, model: Sign, halves: Sign) -> Inferred | None:
    """It takes two signs. TensorRT can fuse the next Q into attention, so the model outranks what is written."""
    second = model or writes
    possible = reads & second
    possible = possible & halves if possible == HALF_TYPES else possible
    if len(possible) != 1:
        return None
    (precision,) = possible
    word = display(precision)
    return Inferred(precision, f"it reads {word}, as the ONNX model has it" if model else f"it reads and writes {word}")


def _from_a_uniform_engine(run: Analysis) -> Inferred | None:
    """Where nothing is quantized and the multiplies use one 16-bit type, the order does not matter."""
    used = {cost.precision for cost in run.costs if cost.role in MULTIPLY_ROLES} - FULL_TYPES - {UNKNOWN}
    unseen = any(cost.kernel in (HIDDEN, MISSING) for cost in run.costs)
    if unseen or len(used) != 1 or not used <= HALF_TYPES:
        return None
    if any(_quantizes(cost) or _may_write_fp8(cost) for cost in run.costs):
        return None
    (precision,) = used
    return Inferred(precision, f"nothing is quantized, and the other multiplies are {display(precision)}")


def _by_cost(run: Analysis, wanted: set[int], model: Sign) -> dict[int, Inferred]:
    """One kernel can run many times in an inference. Every launch must give the same answer."""
    order = [piece.cost_index for piece in run.timeline if piece.cost_index is not None]
    if not order:
        uniform = _from_a_uniform_engine(run)
        return dict.fromkeys(wanted, uniform) if uniform and (not model or uniform.precision in model) else {}
    steps = [run.costs[index] for index in order]
    seen = {str(dtype) for cost in run.costs for dtype in (cost.precision, cost.output)}
    halves = HALF_TYPES & seen or HALF_TYPES.intersection(run.setup.precisions or ())
    answers = defaultdict(set)
    for at, index in enumerate(order):
        if index in wanted:
            reads = _reads(reversed(steps[max(0, at - FARTHEST_NEIGHBOUR) : at]))
            writes = _writes(steps[at + 1 : at + 1 + FARTHEST_NEIGHBOUR])
            by_the_model = model if steps[at].role == "attention" else _SILENT
            answers[index].add(_from_signs(reads, writes, by_the_model, halves))
    return {index: only for index, (only, *others) in answers.items() if only and not others}


def _relabel(label: Label, inferred: Inferred) -> None:
    label.precision = PRECISIONS[inferred.precision]
    label.class_ = class_of(label.precision, label.role)
    label.evidence = {**label.evidence, "precision": f"{Evidence.INFERRED.value}: {inferred.reason}"}


def infer(analysis: Analysis, classifier: Classifier, model: Callable[[], Sign] = frozenset) -> None:
    """Labels the costs, and the kernels and layers that they belong to. `model` gives the ONNX attention's types."""
    by_name: dict[str | None, list[Inferred | None]] = defaultdict(list)
    for run in analysis.engines or [analysis]:
        wanted = {
            index
            for index, cost in enumerate(run.costs)
            if cost.role in MULTIPLY_ROLES and cost.precision == UNKNOWN
            if cost.kernel and classifier.follows_neighbours(cost.kernel)
        }
        found = _by_cost(run, wanted, model()) if wanted else {}
        own: dict[str | None, list[Inferred | None]] = defaultdict(list)
        for index in wanted:
            own[run.costs[index].kernel].append(found.get(index))
            by_name[run.costs[index].kernel].append(found.get(index))
        for index, inferred in found.items():
            _relabel(run.costs[index], inferred)
        for place in {run.costs[index].layer_index for index in found}:
            if place is not None:
                layers.relabel_from_kernels(run.layers[place], [c for c in run.costs if c.layer_index == place])
        _relabel_by_name(((kernel.name, kernel) for kernel in run.kernels), own)
    if analysis.engines:
        _relabel_by_name(((kernel.name, kernel) for kernel in analysis.kernels), by_name)
        _relabel_by_name(((cost.kernel, cost) for cost in analysis.costs), by_name)


def _relabel_by_name(
    rows: Iterable[tuple[str | None, Label]], answers: dict[str | None, list[Inferred | None]]
) -> None:
    """A sum over the whole input stays unknown where one name runs in two precisions."""
    for name, row in rows if answers else ():
        first, *others = answers.get(name) or [None]
        if first and row.precision == UNKNOWN and all(other and other.precision == first.precision for other in others):
            _relabel(row, first)
