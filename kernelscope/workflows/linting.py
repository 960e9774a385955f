"""`kernelscope lint`: what TensorRT will refuse, and what it will run slowly, from the ONNX model alone."""

from pathlib import Path
from typing import TYPE_CHECKING

from kernelscope.graph import loading
from kernelscope.graph.checks import notes, objections, slow
from kernelscope.graph.net.index import Net
from kernelscope.graph.net.patterns import Patterns
from kernelscope.graph.placement.propagation import Propagation
from kernelscope.model import commands
from kernelscope.model.lint import Fault, Lint
from kernelscope.model.structure import Structure
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.text import count
from kernelscope.toolchain.versions import Release

if TYPE_CHECKING:
    from kernelscope.graph.ir.document import Document

_ORDER = ("refused", "slow", "note")


def _verdict(found: list[Fault], release: Release, quantized: str | None) -> str:
    refused, slow = ([fault for fault in found if fault.severity == severity] for severity in _ORDER[:2])
    if refused:
        return f"{release} will refuse this model. {refused[0].title}."
    if slow:
        return f"{release} will build this model, but its Q/DQ placement is slow. {slow[0].title}."
    if quantized is None:
        return "This is a float model: it has no Q/DQ nodes."
    return f"No fault was found for {release}."


def fix_command(path: Path, **options: commands.Option) -> str:
    return commands.spell("fix", path, output=f"{path.stem}-fixed.onnx", **options)


def examine(document: "Document", release: Release) -> tuple[Lint, Structure]:
    """Changes the document in memory: the placement is judged as it will be once the refusals are repaired."""
    from kernelscope.graph.checks import refusals
    from kernelscope.graph.ir import describing, files

    with files.handling(document.path):
        quantized = describing.quantized_type(document)
        refused = refusals.repair(document, release)
        net = Net(describing.structure(document))
    patterns = Patterns(net)
    found = objections.faults(refused) + slow.placement_faults(net, patterns) + notes.notes(net, patterns, release)
    found.sort(key=lambda fault: _ORDER.index(fault.severity))
    edits = [edit for fault in found if fault.severity != "note" for edit in fault.edits]
    needs_data = quantized is None or any(edit.action == "add-pair" and not edit.scale_from for edit in edits)
    worthwhile = edits or any(fault.id == "int8-reach" and fault.onnx_nodes for fault in found)
    command = fix_command(document.path, calib=needs_data and commands.DATA, no_measure=True, tensorrt=release.option)
    result = Lint(
        model=document.path.name,
        tensorrt=str(release),
        quantized=quantized,
        passed=all(fault.severity == "note" for fault in found),
        verdict=_verdict(found, release, quantized),
        findings=found,
        float_writers=[op.name for op in Propagation(net, patterns).float_writers()],
        next_step=command if worthwhile else commands.spell("profile", document.path),
    )
    return result, net.structure


def lint(path: Path, release: Release) -> tuple[Lint, Structure]:
    return examine(loading.load(path), release)


def stop_if_refused(path: Path, release: Release) -> None:
    if refused := [fault for fault in lint(path, release)[0].findings if fault.severity == "refused"]:
        lines = [
            f"  {fault.title}, at {count(len(fault.onnx_nodes), 'node')} such as {fault.onnx_nodes[0]}."
            for fault in refused
        ]
        cure = (
            f"Repair it with `{fix_command(path)}`. `kernelscope lint` has the details, and --no-lint builds it anyway."
        )
        raise KernelscopeError("\n".join([f"{path} will be refused by {release}:", *lines, cure]))
