"""What an input leaves unknown, and the command to run next."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kernelscope.findings import evidence, logged
from kernelscope.findings.advice import version
from kernelscope.findings.case import SILENT_SHARE, Case
from kernelscope.model import commands
from kernelscope.model.results import Analysis, Finding, Setup, Step
from kernelscope.model.vocabulary import MULTIPLY_ROLES, UNKNOWN, UNTYPED_CLASSES
from kernelscope.support.text import percent

STRANGERS_SHARE = 0.10
"""Of the kernel time. A program's own few kernels are not worth a rule."""
CAPTURE = commands.capture()
LATENCY = commands.options(latency=commands.MILLISECONDS)
NAME_THE_GPU = commands.options(gpu=commands.GPU)
WITHOUT_A_LOG = Step(
    why="The GPU and the build's precisions are not known. Put trtexec's log beside these files, or name the GPU.",
    command=NAME_THE_GPU,
    is_option=True,
)
REPAIRABLE = ("qdq-breaks-fusion", "unfused-attention")
"""`fix` finds their edits in the model, even where the layers do not show them."""


def _has_strangers(analysis: Analysis) -> bool:
    strangers = sum(kernel.time_ns for kernel in analysis.kernels if kernel.role == kernel.precision == UNKNOWN)
    return strangers > STRANGERS_SHARE * (analysis.totals.kernel_time_ns or 0)


def _what_the_layers_lack(analysis: Analysis) -> str:
    working = [layer for layer in analysis.layers if layer.role != "other"]
    untyped = sum(layer.class_ in UNTYPED_CLASSES for layer in working)
    if untyped == len(working):
        return "Each layer's time and precision are not known."
    return "Each layer's time is not known" + f", nor the precision of {untyped:,} of them" * bool(untyped) + "."


def _release(setup: Setup) -> str | None:
    """`lint` takes no version from before Q/DQ nodes."""
    release = version(setup)
    return release.option if release and not release.before(8) else None


def _missing_detail(analysis: Analysis) -> Step | None:
    """The one capture that would add most."""
    setup, totals = analysis.setup, analysis.totals
    if totals.hidden_share:
        return Step(
            why="The kernels inside CUDA graphs were not traced.", command=f"{evidence.CAPTURE_BY_NODE} COMMAND"
        )
    lint = commands.spell("lint", _model(analysis), tensorrt=_release(setup))
    if from_the_log := logged.step(analysis, lint):
        return from_the_log
    if setup.failure and setup.failure.in_build:
        return Step(why="The model may hold something that TensorRT refuses.", command=lint)
    if setup.failed:
        return Step(why="The log may not show why trtexec failed.", command="trtexec --verbose OPTIONS")
    nameless = any(finding.id == "no-layer-detail" for finding in analysis.findings)
    if nameless and all(layer.type for layer in analysis.layers):
        why = "A layer profile cannot see into a compiled block."
        return Step(why=why, command=evidence.CAPTURE_THE_ENGINE)
    if (
        nameless
        or analysis.basis in ("layer-info", "timing")
        or (analysis.basis == "none" and totals.kernel_count is None)
    ):
        why = "Each layer's precision is not known." if nameless else _what_the_layers_lack(analysis)
        return Step(why=why, command=f"{evidence.detailed_build(setup)} OPTIONS")
    if not analysis.costs:
        return Step(why="No kernels were recorded.", command=CAPTURE)
    if not analysis.layers and not analysis.engines:
        why = "The layers are not known" + ("." if analysis.per_inference else ", nor the time of one inference.")
        return Step(
            why=why + " Start the trace before any CUDA graph is built." * bool(setup.cuda_graph), command=CAPTURE
        )
    if analysis.basis == "trace" and analysis.layers and not any(layer.type for layer in analysis.layers):
        why = "The tensor types are not known. Write the layer file, and give it with the trace."
        return Step(why=why, command="trtexec --profilingVerbosity=detailed --exportLayerInfo=layers.json OPTIONS")
    return None


def _model(analysis: Analysis) -> str:
    return analysis.setup.model or commands.MODEL


def _lacks_its_log(analysis: Analysis) -> bool:
    """trtexec's exports name neither the GPU nor the build's options."""
    exported = analysis.basis in ("layer-profile", "layer-info", "timing")
    return exported and analysis.setup.precisions is None and analysis.setup.device.compute_capability is None


def _names_no_node(finding: Finding) -> bool:
    return finding.id == "unfused-attention" and not finding.onnx_nodes


def unknowns(case: Case) -> Iterator[Step]:
    analysis = case.run.analysis
    if missing := _missing_detail(analysis):
        yield missing
    if _has_strangers(analysis):
        yield Step(why="No rule knows some of the kernels.", command=commands.spell("rules suggest", commands.PATH))
    untyped = sum(c.time_ms for c in analysis.costs if c.kernel and c.role in MULTIPLY_ROLES and c.precision == UNKNOWN)
    if untyped > SILENT_SHARE * (whole := sum(cost.time_ms for cost in analysis.costs)):
        why = f"{percent(untyped / whole)} of the time is in multiplies whose names do not give their precision."
        yield Step(why=why, command=commands.spell("profile", _model(analysis), counters=True))
    if analysis.basis == "layer-profile" and not analysis.timing:
        why = "The time without the profiler is not known, and a layer profile runs high."
        yield Step(why=why, command=LATENCY, is_option=True)
    if case.quantized and analysis.setup.device.compute_capability is None:
        yield Step(
            why=f"The GPU is not known, and not every one has fast {case.word}.", command=NAME_THE_GPU, is_option=True
        )
    elif _lacks_its_log(analysis):
        yield WITHOUT_A_LOG
    if analysis.model_faults is None and any(finding.edits for finding in analysis.findings):
        why = "The ONNX model is not known, so the edits come from the layers alone and may be incomplete."
        yield Step(why=why, command=commands.options(model=commands.MODEL), is_option=True)
    elif case.is_tensorrt and analysis.attention_nodes is None and any(map(_names_no_node, analysis.findings)):
        why = "The ONNX model is not known, so the nodes of the attention cannot be named."
        yield Step(why=why, command=commands.options(model=commands.MODEL), is_option=True)
    if analysis.setup.timing_only:
        why = "The scales come from no real data, so the accuracy is not known."
        yield Step(why=why, command=commands.spell("profile", _model(analysis), calib=commands.DATA))


def in_a_pair(run: Analysis) -> Analysis:
    """`compare` takes a time for each run."""
    both = commands.options(latency=f"{commands.MILLISECONDS},{commands.MILLISECONDS}")
    return replace(run, unknowns=[replace(s, command=both) if s.command == LATENCY else s for s in run.unknowns])


def among_several(run: Analysis) -> None:
    """A time can be given for one engine only."""
    alone = commands.spell("analyze", commands.PATH, latency=commands.MILLISECONDS)
    run.unknowns = [
        Step(why=f"{step.why} Give this engine's files alone.", command=alone) if step.command == LATENCY else step
        for step in run.unknowns
    ]


def next_step(analysis: Analysis) -> str | None:
    """As a sentence, the capture that is missing. None where a finding has the command."""
    if analysis.totals.hidden_share or any(finding.id == "no-layer-detail" for finding in analysis.findings):
        return None
    missing = _missing_detail(analysis)
    steps = [f"{missing.why} Run `{missing.command}`."] if missing else []
    if _has_strangers(analysis):
        steps.append(f"To label the unknown kernels: `{commands.spell('rules suggest', commands.PATH)}`.")
    return " ".join(steps) or None


def next_command(case: Case, findings: Sequence[Finding], fix_arguments: Sequence[str] = ()) -> Step:
    """The repair where there is one; else more evidence; else the page."""
    analysis = case.run.analysis
    repairable = case.quantized == "int8" and any(finding.id in REPAIRABLE for finding in findings)
    hopeless = any(finding.id == "no-fast-int8" for finding in findings)
    if not hopeless and (repairable or any(finding.edits for finding in findings)):
        command = commands.spell("fix", *fix_arguments or [_model(analysis)], output="fixed.onnx")
        why = "This repairs the model, and measures the gain."
        return Step(why=why, command=command, adds_evidence=False)
    if case.other and case.run.total_ms >= case.other.total_ms and not case.quantized and _lacks_its_log(analysis):
        return WITHOUT_A_LOG  # which may explain the loss without another build
    if missing := _missing_detail(analysis):
        return missing
    if case.has_layers and not case.quantized and not case.other:
        why = "This measures what FP16 and INT8 would gain."
        command = commands.spell("profile", *fix_arguments[:1] or [_model(analysis)], int8=True)
        return Step(why=why, command=command, adds_evidence=False)
    why = "The page has every layer and kernel."
    return Step(why=why, command=commands.options(output="report.html"), is_option=True, adds_evidence=False)
