"""From --metric, or from the model and its data, to a Metric."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kernelscope.graph.ir.document import Document
from kernelscope.quantize import functions
from kernelscope.quantize.data.dataset import Batch
from kernelscope.quantize.metrics import classes
from kernelscope.quantize.metrics.custom import Custom
from kernelscope.quantize.metrics.metric import Agreement, Cosine, Metric, Top1, as_classes
from kernelscope.quantize.recordings import Outputs
from kernelscope.support.errors import KernelscopeError

Asked = str | Callable[..., Any] | None
_SCORE_WORDS, _OTHER_WORDS = re.compile("logit|prob|score|class|pred", re.I), re.compile("embed|feat|pool|hid", re.I)
_SCORE_WRITERS = ("Softmax", "LogSoftmax", "Gemm")


def _sample_shapes(document: Document, batch: Batch, outputs: Outputs) -> dict[str, tuple[int, ...]]:
    """Of the float outputs. Those that are named like class scores come first."""
    names = [value.name or "" for value in document.graph.outputs]
    floats = [name for name in names if name in outputs and outputs[name].dtype.kind == "f"]
    floats.sort(key=lambda name: not _SCORE_WORDS.search(name))
    return {name: outputs[name].shape[1 if batch.rows else 0 :] for name in floats}


def _labelled(shapes: dict[str, tuple[int, ...]], batch: Batch) -> str | None:
    """The output that has a score for each class of the labels."""
    for name, shape in shapes.items():
        label = as_classes(batch.labels[0] if batch.rows else batch.labels, shape) if batch.labels else None
        if label is not None and classes.class_axis(shape, label.shape) is not None:
            return name
    return None


def _looks_like_scores(document: Document, name: str, shape: tuple[int, ...]) -> bool:
    writer = next(value.producer() for value in document.graph.outputs if value.name == name)
    named = _SCORE_WORDS.search(name) or (writer and writer.op_type in _SCORE_WRITERS)
    return bool(named and not _OTHER_WORDS.search(name) and np.count_nonzero(np.array(shape) > 1) == 1)


def choose(asked: Asked, document: Document, batch: Batch, outputs: Outputs, scratch: Path) -> Metric:
    """`outputs` are those of the reference for the batch."""
    if callable(asked):
        return Custom(getattr(asked, "__name__", "metric"), asked, scratch)
    if function := functions.parts_of(asked):
        return Custom(f"{function[0].name}:{function[1]}", functions.load(*function), scratch)
    shapes, name = _sample_shapes(document, batch, outputs), (asked or "").lower().replace("-", "")
    labelled = _labelled(shapes, batch)
    if name in ("", "top1") and labelled and (name or not _OTHER_WORDS.search(labelled)):
        return Top1(labelled)
    if name == "top1":
        lack = "no output has a score for each class of the labels" if batch.labels else "the data has no labels"
        raise KernelscopeError(
            f"--metric top1 cannot be used: {lack}.\nSave the classes as an array named labels, or use agreement."
        )
    scores = [one for one, shape in shapes.items() if classes.class_axis(shape, None) is not None]
    if name == "agreement" and not scores:
        raise KernelscopeError(f"{document.path} has no output with class scores for agreement.\nUse --metric cosine.")
    if name == "agreement" or (not name and scores and _looks_like_scores(document, scores[0], shapes[scores[0]])):
        return Agreement(scores[0])
    if name not in ("", "cosine"):
        raise KernelscopeError(f"--metric {asked} is not known.\nChoose top1, agreement, cosine or file.py:function.")
    return Cosine()
