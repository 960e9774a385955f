"""Causes in which layers run in another precision, or on other units, than was meant."""

from kernelscope.analysis.nodes import main_node
from kernelscope.analysis.reformats import converts, quantizes
from kernelscope.findings import qdq
from kernelscope.findings.advice import QUANTIZER, by_typing, costliest_nodes, keeps_blocks_in_fp32, version
from kernelscope.findings.case import SILENT_SHARE, Case, is_quantized
from kernelscope.findings.workload import awkward_shapes, is_grouped, is_stem
from kernelscope.model import commands
from kernelscope.model.edits import Edit
from kernelscope.model.results import Finding
from kernelscope.model.vocabulary import FULL_TYPES, HALF_TYPES, MOSTLY, MULTIPLY_ROLES, QUANTIZED_TYPES, display
from kernelscope.support.text import count, percent
from kernelscope.toolchain import gpus

UNUSED_BELOW = 0.10
"""Of the multiply time. Even halving so little would gain under 5%."""


def multiplies_on_cuda_cores(case: Case) -> bool:
    """Whether INT8 runs through DP4A, and never on tensor cores."""
    int8 = [index for index in case.multiplies if case.parts[index].precision == "int8"]
    plain = [index for index in int8 if case.parts[index].unit == "cuda_core" and not is_grouped(case.parts[index])]
    return case.time(plain) > MOSTLY * case.time(int8) and all(case.parts[i].unit != "tensor_core" for i in int8)


def _only_floats_have_tensor_cores(case: Case) -> bool:
    """How a V100 shows in kernel names alone."""
    runs = [run for run in (case.run, case.other) if run]
    in_half = any(run.time_in(lambda part: part.precision == "fp16" and part.unit == "tensor_core") for run in runs)
    return in_half and multiplies_on_cuda_cores(case)


def lacks_fast_int8(case: Case) -> bool:
    if case.quantized not in (None, "int8"):
        return False
    known = gpus.has_fast_int8(case.setup.device)
    said_so = "no-native-int8" in (case.setup.log_signs or ())
    return said_so or known is False or (known is None and _only_floats_have_tensor_cores(case))


def no_fast_int8(case: Case) -> Finding | None:
    if not (case.quantized and lacks_fast_int8(case)):
        return None
    device = case.setup.device
    capability = " (compute capability {}.{})".format(*device.compute_capability) if device.compute_capability else ""
    gap = max(0.0, case.run.total_ms - case.twin.total_ms) if case.twin and case.twin.per_inference else None
    best = "FP32" if gpus.has_fast_fp16(device) is False else "FP16"
    seen = f"{device.name or 'The GPU'}{capability} has no INT8 arithmetic that is faster than its {best}."
    if gpus.has_fast_int8(device) is None and _only_floats_have_tensor_cores(case):
        seen = (
            "The INT8 kernels run on CUDA cores (DP4A), and the FP16 ones on tensor cores, as on a V100. If the GPU is "
            "a later one, name it with --gpu."
        )
    way_out = (
        "Or quantize to FP8."
        if gpus.has_fp8(device)
        else "INT8 needs tensor cores for it: Xavier, T4, RTX 20 or later."
    )
    return case.finding(
        "no-fast-int8",
        "This GPU has no fast INT8",
        gap,
        [seen],
        f"Use {best} on this GPU. {way_out}",
        always=True,
    )


def _is_faster_in_half(case: Case, index: int) -> bool:
    in_half = any(twin.precision in HALF_TYPES for twin in case.twin_parts.get(index, ()) if not converts(twin))
    return in_half and case.excess([index]) > 0


def in_fp32(case: Case) -> list[int]:
    """Compute layers in FP32 that could have been FP16."""
    if not case.quantized or gpus.has_fast_fp16(case.setup.device) is False:
        return []
    pinned = set(case.setup.pinned_layers or ())
    layers = case.where(
        lambda part: (
            part.precision in FULL_TYPES
            and part.role in (*MULTIPLY_ROLES, "pointwise", "pool", "softmax", "norm")
            and not converts(part)
            and not (part.inputs and part.inputs[0].dtype in HALF_TYPES)  # FP32 arithmetic on FP16 tensors is a tactic
            and not pinned.intersection([part.name, *part.onnx_nodes])
        )
    )
    if "fp16" in (case.setup.precisions or ()) and case.has_layers and not case.has_qdq:
        # The builder had the choice, and timed FP32 faster. Only the baseline can show that it was wrong.
        layers = [index for index in layers if _is_faster_in_half(case, index)]
    attention = set(case.loose_attention if case.has_qdq else ())  # there it has a cure of its own
    return [index for index in layers if index not in attention]


def _reformats_around(case: Case, layers: set[int]) -> list[int]:
    from_pairs = set(qdq.damage(case).parts)
    return [
        index
        for index in case.where(lambda part: converts(part) and part.inputs and part.outputs)
        if case.parts[index].inputs[0].dtype != case.parts[index].outputs[0].dtype and not quantizes(case.parts[index])
        if layers.intersection([*case.parts[index].producers, *case.consumers[index]]) and index not in from_pairs
    ]


def fallback(case: Case) -> list[int]:
    """The layers in FP32, and the reformats that are there to convert to or from them."""
    layers = in_fp32(case)
    return layers + _reformats_around(case, set(layers))


def _quantize_the_remainder(case: Case, multiplies: list[int]) -> list[Edit]:
    """A compiled block's kernels name no nodes, so there the model says which multiplies lack pairs."""
    why = "a multiply without pairs on both inputs runs in FP32 or TF32 here"
    nameless = any(case.run.is_inner(index) for index in multiplies)
    named = [main_node(case.parts[i]) for i in case.costliest_first(multiplies) if case.parts[i].onnx_nodes]
    known = {one.node: one for one in case.run.analysis.matrix_multiplies}
    edits = [
        Edit(action="add-pair", node=node, input=side, why=why)
        for node in named
        if node not in known
        for side in (0, 1)
    ]
    elsewhere = {node for layer in case.parts if not layer.work for node in layer.onnx_nodes}
    return edits + [
        Edit(action="add-pair", node=one.node, input=side, tensor=operand.tensor, why=why)
        for one in known.values()
        if one.node in named or (nameless and one.node not in elsewhere)
        for side, operand in enumerate(one.operands)
        if not operand.quantized
    ]


def fp32_fallback(case: Case) -> Finding | None:
    layers = in_fp32(case)
    against_fp32 = [
        i
        for i in layers
        if any(twin.precision in FULL_TYPES for twin in case.twin_parts.get(i, ()) if not converts(twin))
    ]
    if case.twin and any(row.class_ in HALF_TYPES for row in case.twin.analysis.classes):
        cost = case.excess(layers)
    else:  # an FP32 twin does not show what FP16 would save
        cost = case.excess(set(layers) - set(against_fp32)) + case.time(against_fp32) / 2
    reformats = _reformats_around(case, set(layers))
    cost += case.excess(reformats, fallback=1.0)
    allowed = case.setup.precisions
    multiplies = [index for index in layers if case.parts[index].role in MULTIPLY_ROLES]
    inner = [index for index in multiplies if case.run.is_inner(index)]
    noun = "layer" if case.has_layers and not inner else "kernel"
    evidence = [f"{count(len(layers), noun)} in FP32: {case.own_time(layers)}."]
    if multiplies:
        types = " or ".join(sorted({display(case.parts[index].precision) for index in multiplies}))
        evidence.append(f"Multiplies in {types} take {case.own_time(multiplies)} of that.")
    if reformats:
        evidence.append(f"They need {count(len(reformats), 'reformat')} as well: {case.own_time(reformats)}.")
    in_half = any(HALF_TYPES.intersection((part.precision, part.output)) for part in case.parts)
    both = f"--fp16 as well as --{case.quantized}"
    edits = []
    if inner and case.has_qdq and keeps_blocks_in_fp32(case.run.analysis):
        edits = _quantize_the_remainder(case, multiplies)
        flags = (
            "In a compiled block with Q/DQ pairs, this TensorRT runs the other multiplies in FP32 despite --fp16. "
            "Quantize them too, keep the whole block in FP16, or move to TensorRT 10.9 or later."
        )
        flags += f" To have the nodes named, add `{commands.options(model=commands.MODEL)}`." * (not edits)
    elif allowed and "fp16" in allowed:
        edits = _quantize_the_remainder(case, multiplies) if case.has_qdq else []
        named = costliest_nodes(case, layers)
        flags = f"FP16 was allowed, so look at what keeps these in FP32: {named}. Quantize them, or their neighbours."
    elif allowed:
        evidence.append(f"The build did not allow FP16, so whatever is not {case.word} is FP32.")
        flags = f"Build with {both}."
    elif not in_half and case.has_layers:
        evidence.append("No layer uses FP16, so the build most likely lacked --fp16.")
        flags = f"Build with {both}."
    else:
        flags = f"Check that the build has {both}."
    typed = f"Make the model's float parts FP16: `{QUANTIZER} --high_precision_dtype fp16`."
    return case.finding(
        "fp32-fallback",
        "Layers fall back to FP32",
        cost,
        evidence,
        flags if keeps_blocks_in_fp32(case.run.analysis) else by_typing(case.setup, flags, typed),
        [*layers, *reformats],
        edits=edits,
        always=not (in_half or case.has_qdq) and case.has_layers and case.time(layers) > SILENT_SHARE * case.run.net_ms,
        upper_bound=not case.twin_ms,
    )


def int8_not_used(case: Case) -> Finding | None:
    share = case.quantized_share
    if not case.quantized or share is None or share >= UNUSED_BELOW or lacks_fast_int8(case):
        return None
    floats = [index for index in case.multiplies if not is_quantized(case.parts[index])]
    signs = case.setup.log_signs or ()
    evidence = [f"{percent(share)} of the convolution and GEMM time is {case.word}."]
    if "missing-scales" in signs or "fell-back-to-fp16" in signs:
        evidence.append("The log shows that scales were missing.")
        flags = "Give the builder a calibrator or a calibration cache that covers every tensor."
    elif case.has_qdq:
        flags = "Put Q/DQ pairs on the activations as well as the weights of each Conv and MatMul."
    else:
        evidence.append(
            "Given a choice, the builder takes FP16 wherever it times faster: that is no fault of the flags."
        )
        flags = (
            "Keep FP16, or try a larger batch. To measure what forcing costs: "
            f"`{commands.spell('profile', commands.MODEL, int8=True, strict=True)}`. "
            "Transformers need Q/DQ nodes: calibration passes them over."
        )
    typed = f"Put Q/DQ pairs on the activations and weights of each Conv and MatMul: `{QUANTIZER}`."
    return case.finding(
        "int8-not-used",
        f"{case.word} is hardly used",
        case.time(floats) / 2,
        evidence,
        by_typing(case.setup, flags, typed),
        floats,
        upper_bound=True,
    )


def off_tensor_cores(case: Case) -> list[int]:
    if not gpus.has_tensor_cores_for_int8(case.setup.device):
        return []
    explained = set(awkward_shapes(case))
    return [
        index
        for index in case.multiplies
        if (part := case.parts[index]).precision in QUANTIZED_TYPES and part.unit == "cuda_core"
        if not is_stem(part) and index not in explained
    ]


def tensor_cores_unused(case: Case) -> Finding | None:
    layers = off_tensor_cores(case)
    release = version(case.setup)
    room = ""
    if release and release.before(8, 5):
        room = f" Give the builder room: {'--workspace=' if release.before(8, 4) else '--memPoolSize=workspace:'}4096."
    elif case.setup.workspace not in (None, "default") or "workspace-too-small" in (case.setup.log_signs or ()):
        room = " Drop any limit on the workspace: from 8.5 the default is all of the GPU's memory."
    evidence = [f"{case.word} multiplies run on CUDA cores, not tensor cores, for {case.own_time(layers)}."]
    if "workspace-too-small" in (case.setup.log_signs or ()):
        evidence.append("The log shows tactics skipped for lack of workspace.")
    return case.finding(
        "tensor-cores-unused",
        f"{case.word} runs without tensor cores",
        case.excess(layers),
        evidence,
        f"Make channel counts multiples of 32.{room}",
        layers,
        upper_bound=not case.twin_ms,
    )
