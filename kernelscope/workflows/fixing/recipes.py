"""A saved scheme as the whole recipe: applying one with its options and edits, and saving one."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from kernelscope.graph.placement import reasons
from kernelscope.graph.placement.choices import Key
from kernelscope.graph.placement.grids import GRIDS
from kernelscope.model import options
from kernelscope.model.options import BoundOptions, ShapeOptions, TargetOptions, TaskOptions
from kernelscope.model.requests import FixRequest
from kernelscope.quantize import functions, scheme_file
from kernelscope.quantize.metrics import choosing
from kernelscope.quantize.quantizer import Quantizer
from kernelscope.quantize.scheme import Scheme
from kernelscope.quantize.scheme_file import SchemeFile
from kernelscope.search.problem import Problem
from kernelscope.support.errors import KernelscopeError

_GROUPS = (TargetOptions, BoundOptions, ShapeOptions, TaskOptions)
_SAVED = {name for group in _GROUPS for name, _, _ in options.options_of(group)} - {"labels"} | {"strongly_typed"}
_FUNCTIONS = ("metric", "decoder")
_A_FUNCTION = "a Python function"


def _options_to_save(asked: FixRequest, folder: Path) -> dict[str, str | bool]:
    """A function's file is named from the scheme's folder, so that the two can move together."""
    saved: dict[str, str | bool] = {}
    for name, option, value in options.given_in(asked, FixRequest):
        if name not in _SAVED:
            continue
        if callable(value):
            saved[name] = _A_FUNCTION
        elif name in _FUNCTIONS and functions.parts_of(value):
            saved[name] = os.path.relpath(Path(value).expanduser(), folder)
        else:
            saved[name] = option.spelling.write(value) if option.spelling else value
    return saved


def with_saved_options(asked: FixRequest, file: SchemeFile) -> FixRequest:
    """An option that is given overrides the saved one. Any shape that is given overrides all saved shapes."""
    assert asked.scheme is not None
    given = {name for name, _, _ in options.given_in(asked, FixRequest)}
    shapes = {name for name, _, _ in options.options_of(ShapeOptions)}
    overridden = given | shapes if given & {"shapes", "batch"} else given
    if "metric" in given and choosing.is_built_in(asked.metric):
        overridden |= {"lower_is_better"}
    saved = {name: value for name, value in file.options.items() if name not in overridden}
    if unknown := saved.keys() - _SAVED:
        raise KernelscopeError(
            f"{asked.scheme} has the option {min(unknown)}.\nIt may have {', '.join(sorted(_SAVED))}."
        )
    for name in _FUNCTIONS:
        if saved.get(name) == _A_FUNCTION:
            raise KernelscopeError(f"{asked.scheme} was bounded by a Python function.\nGive it again as the {name}.")
        if functions.parts_of(saved.get(name)):
            saved[name] = str(asked.scheme.parent / str(saved[name]))
    if asked.fp8 and file.scheme.precision != "fp8":
        raise KernelscopeError(
            f"{asked.scheme} is a scheme for {file.scheme.precision.upper()}, which --fp8 contradicts.\n"
            "Leave out one of the two."
        )
    try:
        read = options.parse(FixRequest, saved, model=asked.model, output=asked.output)
    except KernelscopeError as error:
        raise KernelscopeError(f"In {asked.scheme}, {error}") from None
    return replace(asked, **{name: getattr(read, name) for name in saved})


def _precisions(quantizer: Quantizer, scheme: Scheme) -> dict[str, str]:
    """Of each multiply, as the plan leaves it."""
    plan = quantizer.plan(scheme)
    ready, waiting = plan.split()
    found = dict.fromkeys((op.name for op in quantizer.normalized(scheme).net.multiplies), "float")
    found |= {op.name: decision.precision for op, decision in plan.decisions.items() if op.name in found}
    found |= {step.site.name: "float" for step in waiting if step.site and step.site.name in found}
    return found | {step.edit.node or "": scheme.precision for step in ready if step.edit.action == "conv-to-matmul"}


def with_edits(path: Path, file: SchemeFile, quantizer: Quantizer, scheme: Scheme) -> Scheme:
    """The scheme with each precision that the file lists. What cannot be honoured is refused."""
    planned, own_nodes = _precisions(quantizer, scheme), {op.name for op in quantizer.given.net.ops}
    nodes = own_nodes | {op.name for op in quantizer.normalized(scheme).net.ops}
    for node in {*file.multiplies, *(key.node for key in scheme.choices)} - nodes:
        if not any(node.startswith(own) for own in own_nodes):  # a rewrite or a remedy names its nodes after those
            raise KernelscopeError(f"{path} names {node}, which is no node of the model.\nRemove it.")
    edited = {node: new for node, new in file.multiplies.items() if planned.get(node, new) != new}
    if file.version == 1:  # it has no release, and lists FP16 as float, so only a lost pair is surely an edit
        decisions = quantizer.plan(scheme).decisions  # its release quantized a first convolution of any window
        stems = {op.name for op, decision in decisions.items() if decision.reason is reasons.IMAGE_WINDOW}
        edited = {node: new for node, new in edited.items() if planned[node] in GRIDS or node in stems}
    scheme = scheme.choosing({Key("precision", node): precision for node, precision in edited.items()})
    planned = _precisions(quantizer, scheme)
    if refused := [node for node, precision in edited.items() if planned.get(node) != precision]:
        raise KernelscopeError(
            f"{path} lists {refused[0]} as {edited[refused[0]]} among its multiplies, and it can only be "
            f"{planned.get(refused[0], 'float')} here.\nUndo that edit, or give the data that the scheme needs."
        )
    return scheme


def to_save(asked: FixRequest, problem: Problem, scheme: Scheme, others: Mapping[str, Scheme]) -> SchemeFile:
    net = problem.normalized.net
    return SchemeFile(
        graph=scheme_file.fingerprint(net),
        options=_options_to_save(replace(asked, tensorrt=problem.release.option), asked.output.parent),
        scheme=scheme,
        multiplies=_precisions(problem.quantizer, scheme),
        others=dict(others),
        layers=scheme_file.layers(net),
    )
