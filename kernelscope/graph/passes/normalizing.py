"""One model, made acceptable to TensorRT, from which any number of placements can be made."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from kernelscope.graph.checks import refusals, slow
from kernelscope.graph.ir import describing, files, pairs, runtime
from kernelscope.graph.ir.document import Document
from kernelscope.graph.ir.runtime import Feed
from kernelscope.graph.net.index import Net
from kernelscope.graph.net.patterns import Patterns
from kernelscope.graph.passes import editing, floats
from kernelscope.graph.placement import planning
from kernelscope.graph.placement.choices import Choices
from kernelscope.graph.placement.planning import Plan
from kernelscope.model.edits import Edit
from kernelscope.toolchain.versions import Release

TIMING_RANGE = 4.0
"""For a tensor that cannot be calibrated, in an engine that is for timing only. Speed does not depend on it."""


class Workshop:
    """`feeds` gives the calibration data afresh each time. With `timing_only` it is noise, and no scale is lacking."""

    def __init__(
        self,
        given: Document,
        release: Release,
        feeds: Callable[[], Iterable[Feed]] | None = None,
        *,
        timing_only: bool = False,
    ) -> None:
        self.given, self._feeds, self._timing_only = given, feeds, timing_only
        self._base = given.copy()
        with files.handling(given.path):
            self.refusals = refusals.repair(self._base, release)
            self._base.raise_opset(pairs.PER_CHANNEL_OPSET)
            self.net = Net(describing.structure(self._base))
        self.patterns = Patterns(self.net)
        self.is_float = not self.net.quantized_types

    @cached_property
    def reference(self) -> Document:
        """The model without Q/DQ, with any activations that its pairs stood for."""
        document = self._base.copy()
        with files.handling(document.path):
            editing.strip(document)
        return document

    @cached_property
    def _ranges(self) -> dict[str, float]:
        assert self._feeds is not None
        tensors = {
            edge.tensor: None for op in self.net.ops for edge in op.inputs if self._may_need_a_range(edge.tensor)
        }
        measured = runtime.ranges(self.reference, tensors, self._feeds())
        if self._timing_only:
            return {
                name: size if 0 < (size := measured.get(name, 0)) < float("inf") else TIMING_RANGE for name in tensors
            }
        return measured

    def _may_need_a_range(self, tensor: str) -> bool:
        producer = self.net.producer.get(tensor)
        chain = self.patterns.chain_of.get(producer) if producer else None
        is_float = self.net.value(tensor).dtype in ("fp32", "fp16") and tensor not in self.net.constants
        return is_float and not (chain and chain.output != tensor)

    def plan(self, choices: Choices | None = None) -> Plan:
        """Calibrates only if a pair needs that."""
        if not (self.is_float or slow.can_be_placed(self.net)):
            return Plan([], [], set())
        plan = planning.plan(self.net, self.patterns, choices, quantize=self.is_float)
        if self._feeds and any(step.lacks_scale or step.edit.scale_from == "bound" for step in plan.steps):
            return planning.plan(self.net, self.patterns, choices, self._ranges, quantize=self.is_float)
        return plan

    def make(self, edits: Sequence[Edit], float_type: str | None = None) -> tuple[Document, dict[str, str]]:
        """The edited model, and the nodes that its divided nodes came from."""
        document = self._base.copy()
        with files.handling(document.path):
            origins = editing.apply(document, edits)
            if float_type:
                floats.convert(document, float_type)
        return document, origins
