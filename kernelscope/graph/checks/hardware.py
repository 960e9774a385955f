"""What the GPU of --gpu cannot do with a model, whatever its placement."""

from pathlib import Path

from kernelscope.graph.net.index import Net
from kernelscope.graph.net.patterns import Patterns
from kernelscope.graph.placement.propagation import Propagation
from kernelscope.model.lint import Fault, Severity
from kernelscope.model.vocabulary import display
from kernelscope.support.errors import KernelscopeError
from kernelscope.toolchain import gpus
from kernelscope.toolchain.versions import Release

LACKS_THE_TYPE, NO_FAST_INT8, UNKNOWN_FUSION = "gpu-lacks-type", "no-fast-int8", "attention-fusion-unknown"


def _fault(id: str, severity: Severity, title: str, evidence: str, fix: str) -> Fault:
    return Fault(id=id, severity=severity, title=title, evidence=evidence, fix=fix, advice=fix)


def against(precision: str, release: Release) -> Fault | None:
    """Why quantizing to this type cannot pay on the GPU, if it is known not to."""
    device = release.device
    name, floats = gpus.called(device), "FP32" if gpus.has_fast_fp16(device) is False else "FP16"
    if least := gpus.capability_needed(device, precision):
        instead = f"Use {floats} on this GPU."
        if gpus.has_fast_int8(device):
            instead = "Give the float model to `kernelscope fix` without --fp8, which quantizes it to INT8."
        evidence = f"{display(precision)} needs compute capability {least[0]}.{least[1]} or later."
        return _fault(LACKS_THE_TYPE, "refused", f"{name} has no {display(precision)}", evidence, instead)
    if precision == "int8" and gpus.has_fast_int8(device) is False:
        evidence = f"It has no INT8 arithmetic that is faster than its {floats}, so no placement of pairs will pay."
        fix = f"Use {floats} on this GPU." + (" Or quantize to FP8." if gpus.has_fp8(device) else "")
        return _fault(NO_FAST_INT8, "slow", f"{name} has no fast INT8", evidence, fix)
    return None


def faults(net: Net, patterns: Patterns, release: Release, quantized: str | None) -> list[Fault]:
    """A float model is asked about INT8, and has no fault."""
    if fault := against(quantized or "int8", release):
        fault.severity = fault.severity if quantized else "note"
        return [fault]
    if release.capability is None or gpus.fuses_int8_attention(release.device) is not None:
        return []
    types = Propagation(net, patterns)
    in_int8 = [one for one in patterns.attentions if quantized == "int8" and any(map(types.is_int8, one.operands))]
    if not (attentions := in_int8 if quantized else patterns.attentions):
        return []
    note = _fault(
        UNKNOWN_FUSION,
        "note",
        "INT8 attention is not known to fuse on this GPU",
        f"{gpus.called(release.device)} is not among the GPUs for which NVIDIA documents it.",
        "Run `kernelscope fix` on that GPU, which times attention both ways.",
    )
    note.onnx_nodes = [one.scores.name for one in attentions]
    return [note]


def warnings_for(path: Path, precision: str, release: Release) -> list[str]:
    """For a model that is made without a measurement. One that the GPU cannot run is refused."""
    fault = against(precision, release)
    if fault and fault.severity == "refused":
        raise KernelscopeError(f"{path} cannot be made for that GPU. {fault.title}. {fault.evidence}\n{fault.fix}")
    return [f"{fault.title}. {fault.evidence} {fault.fix}"] if fault else []
