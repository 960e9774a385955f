"""An engine's layers, kernels and timeline, for the page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE
from kernelscope.model.edits import Edit
from kernelscope.model.results import Analysis, Cost, Finding, Kernel, Layer, RuleNote, Tensor
from kernelscope.model.vocabulary import ROLE_WORDS, UNIT_WORDS, display
from kernelscope.report import glossary, lanes, palette, phrases
from kernelscope.report.explorer import data
from kernelscope.report.explorer.data import Bar, Explorer, Item, KernelRow, Mark, Ruling, plain
from kernelscope.support.errors import KernelscopeError
from kernelscope.support.patterns import UserPattern
from kernelscope.support.text import count, ms, percent
from kernelscope.toolchain import naming

MOST_OPERATORS = 3


class Places:
    """Which layer an edit is at, and which kernel a finding blames."""

    def __init__(self, run: Analysis) -> None:
        kernel_at = {(kernel.name, kernel.precision): index for index, kernel in enumerate(run.kernels)}
        self._kernels = {
            (cost.layer_index, cost.kernel): kernel_at.get((cost.kernel, cost.precision))
            for cost in run.costs
            if cost.kernel
        }
        ranked = sorted(enumerate(run.layers), key=lambda entry: entry[1].class_ != "reformat")
        self._nodes = {node: index for index, layer in ranked for node in layer.onnx_nodes}
        self._tensors = {tensor.name: index for index, layer in ranked for tensor in layer.outputs}

    def of(self, edit: Edit) -> int | None:
        return self._nodes.get(edit.node) if edit.node else self._tensors.get(edit.tensor or "")

    def kernel(self, layer_index: int | None, name: str | None) -> int | None:
        return self._kernels.get((layer_index, name or ""))


class _Rulings:
    def __init__(self, notes: Mapping[str, RuleNote]) -> None:
        self._notes, self._patterns = notes, dict[str, UserPattern]()
        for rule, note in notes.items():
            with suppress(ValueError):  # a saved analysis can hold any pattern
                self._patterns[rule] = UserPattern(note.match, rule)

    def of(self, name: str | None, rule: str | None) -> Ruling | None:
        if not name:
            return None
        name, start, end = plain(name), 0, 0
        if not rule or rule not in self._notes:
            return Ruling((name, "", ""), "")
        try:
            if rule in self._patterns and (found := self._patterns[rule].search(name)):
                start, end = found.span()
        except KernelscopeError:
            del self._patterns[rule]
        why = f"Rule {rule}{' matches the marked part' * (end > start)}. {self._notes[rule].why}"
        return Ruling((name[:start], name[start:end], name[end:]), plain(why))


def _marks(findings: Mapping[str, Finding], layers: Sequence[Layer], places: Places) -> dict[int, list[Mark]]:
    marks = defaultdict(list)
    for anchor, finding in findings.items():
        for edit in finding.edits:
            if (index := places.of(edit)) is not None:
                marks[index].append(data.change(edit, anchor))
        for detail in finding.details:
            if detail.layer_index is not None and detail.layer_index < len(layers):
                inside = f"{detail.name}, " * (detail.name != layers[detail.layer_index].name)
                text = f"{finding.title}: {inside}{detail.text}. {detail.remedy or ''}"
                marks[detail.layer_index].append(Mark("symptom", plain(text.strip()), anchor))
    return marks


def _operator(layer: Layer) -> str:
    if naming.is_opaque(layer.name, layer.type):
        return "block"
    types = list(dict.fromkeys(operator.op for operator in layer.operators if operator.op[:1].isupper()))
    working = [name.removesuffix("alization") for name in types if name not in (QUANTIZE, DEQUANTIZE)]
    if layer.class_ == "reformat" or not working:
        return layer.role if layer.role != "unknown" else layer.type or "layer"
    return "+".join(working[:MOST_OPERATORS]) + "+…" * (len(working) > MOST_OPERATORS)


def _tensors(tensors: Sequence[Tensor]) -> str:
    return "; ".join(data.tensor(tensor.name, tensor.dtype, tensor.shape) for tensor in tensors)


def _layer_facts(layer: Layer, conversion: str | None) -> list[tuple[str, str]]:
    work = sorted(layer.work.items(), key=lambda entry: -entry[1])
    return data.facts(
        ("does", ", on ".join(filter(None, (ROLE_WORDS[layer.role], UNIT_WORDS.get(layer.unit))))),
        ("in plain words", glossary.sentences(layer.name)),
        ("by class", phrases.layer_shares(layer)),
        ("inside", ", ".join(f"{name} {percent(spent / (layer.time_ms or 1))}" for name, spent in work)),
        ("why it is there", conversion),
        ("ONNX nodes", ", ".join(layer.onnx_nodes)),
        ("reads", _tensors(layer.inputs)),
        ("writes", _tensors(layer.outputs)),
        ("evidence", phrases.evidence(layer)),
    )


def _kernel(index: int, kernel: Kernel, rulings: _Rulings) -> KernelRow:
    return KernelRow(
        index=index, name=plain(kernel.name), ms=kernel.time_ns / 1e6, time=ms(kernel.time_ns / 1e6),
        colour=palette.known(kernel.class_), kind=display(kernel.class_), role=kernel.role, calls=kernel.count,
        ruling=rulings.of(kernel.name, kernel.rule),
        facts=data.facts(("in plain words", glossary.sentences(kernel.name)), ("evidence", phrases.evidence(kernel))),
    )  # fmt: skip


def explorer(run: Analysis, id: str, findings: Mapping[str, Finding], most: int) -> Explorer:
    """`findings` are by their anchors. Past `most` rows, the marked and the costliest are kept."""
    places = Places(run)
    rulings, marks = _Rulings(run.rules), _marks(findings, run.layers, places)
    edited = defaultdict(list)
    for edit in (edit for finding in findings.values() for edit in finding.edits):
        edited[places.of(edit)].append(edit.tensor)

    def kernel_of(cost: Cost | None) -> int | None:
        return places.kernel(cost.layer_index, cost.kernel) if cost else None

    kernels_in = defaultdict(list)
    for cost in sorted(run.costs, key=lambda cost: -cost.time_ms):
        if (kernel := kernel_of(cost)) is not None:
            calls = f", {count(round(cost.calls), 'call')}" if cost.calls and round(cost.calls) > 1 else ""
            kernels_in[cost.layer_index].append((kernel, f"{ms(cost.time_ms)} ms{calls}"))
    conversions = {reformat.layer_index: reformat.why for reformat in run.reformats if not reformat.in_block}
    ranked = sorted(range(len(run.layers)), key=lambda index: (index not in marks, -(run.layers[index].time_ms or 0)))
    items = [
        Item(
            index=index, name=plain(layer.name), op=plain(_operator(layer)), ms=layer.time_ms or 0,
            time="" if layer.time_ms is None else ms(layer.time_ms), colour=palette.known(colour),
            kind=plain(kind), role=layer.role, flow=plain(phrases.flow(layer)),
            carries=palette.known(layer.outputs[0].dtype if layer.outputs else layer.output or ""),
            producers=layer.producers, marks=marks.get(index, []), kernels=kernels_in.get(index, []),
            aliases=data.aliases(
                layer.name, *layer.onnx_nodes, layer.tactic, *edited[index],
                *(tensor.name for tensor in (*layer.inputs, *layer.outputs)),
            ),
            facts=_layer_facts(layer, conversions.get(index)),
            ruling=rulings.of(layer.tactic, None if layer.kernels else layer.rule),
        )
        for index, layer in ((index, run.layers[index]) for index in data.kept(ranked, most))
        for kind, colour in [phrases.layer_class(layer)]
    ]  # fmt: skip
    kernels = [_kernel(index, kernel, rulings) for index, kernel in enumerate(run.kernels[:most])]
    every_bar = lanes.bars(run)
    bars = [
        Bar(
            b.start_ns,
            b.duration_ns,
            b.lane,
            palette.known(b.class_),
            b.cost.layer_index if b.cost else None,
            kernel_of(b.cost),
        )
        for b in every_bar[:most]
    ]
    cuts = data.cut(items, len(run.layers), "layers are here: the marked and the costliest")
    cuts += data.cut(kernels, len(run.kernels), "kernels are here: the costliest")
    cuts += data.cut(bars, len(every_bar), "operations are in the timeline: the first")
    has_tensors = any(layer.inputs for layer in run.layers)
    return Explorer(id=id, noun="layer", items=items, kernels=kernels, bars=bars, has_tensors=has_tensors, cuts=cuts)
