"""The float model that others are compared with. It also shows how the data divides, and which metric fits."""

from collections.abc import Iterator
from pathlib import Path

from kernelscope.graph.ir.document import Document
from kernelscope.graph.ir.runtime import CannotRun, Mode
from kernelscope.quantize import evaluator, padding, watching
from kernelscope.quantize.data import opening
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.data.images import ImageOptions
from kernelscope.quantize.data.sources import Data
from kernelscope.quantize.evaluator import Evaluator
from kernelscope.quantize.metrics import choosing
from kernelscope.quantize.padding import Padding
from kernelscope.quantize.recordings import Outputs


class Reference:
    """`failure` is why ONNX Runtime does not load it."""

    def __init__(self, document: Document, mode: Mode, scratch: Path) -> None:
        self.document, self._scratch = document, scratch
        self.inputs = opening.inputs_of(document)
        self.outputs = [value.name or "" for value in document.graph.outputs]
        self.run: watching.Watched | None = None
        self.failure: CannotRun | None = None
        try:
            self.run = watching.watch(document, mode)
        except CannotRun as error:
            self.failure = error

    def open(self, data: Data, images: ImageOptions) -> Dataset:
        return opening.open_data(data, self.inputs, self.run, self._scratch, images)

    def padding(self, dataset: Dataset) -> Padding:
        mixes = any(self.document.nodes("Softmax", "Attention", "MultiHeadAttention"))
        return padding.find(dataset, self.run, has_attention=mixes) if self.run else Padding()

    def outputs_on(self, dataset: Dataset) -> Iterator[Outputs]:
        if self.run is None:
            raise self.failure or AssertionError
        return evaluator.outputs_of(self.run, dataset, "running the float model")

    def evaluator(
        self, dataset: Dataset, metric: choosing.Asked, hidden: Padding, source: evaluator.Source | None = None
    ) -> Evaluator:
        """`source` gives the reference's outputs where ONNX Runtime cannot."""
        first, source = dataset.part(0, 1), source or self.outputs_on
        chosen = choosing.choose(metric, self.document, next(first.batches()), next(iter(source(first))), self._scratch)
        return Evaluator(source, self.outputs, chosen, hidden, self._scratch)
