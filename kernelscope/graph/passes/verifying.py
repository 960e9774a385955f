"""The form of a finished model, checked on its file. It must be as sound as the model that it came from."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx

from kernelscope.graph.ir import files, pairs
from kernelscope.graph.ir.document import Document
from kernelscope.graph.ir.runtime import CannotRun, Session
from kernelscope.graph.net.operators import DEQUANTIZE, QUANTIZE


def _checker_says(path: Path) -> str | None:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return f"ONNX's checker refuses it ({' '.join(str(error).split())[:300]})"
    return None


def _runtime_says(path: Path) -> str | None:
    try:
        Session(path, path)
    except CannotRun as error:
        return f"ONNX Runtime does not load it ({error.reason})"
    return None


def _interface_flaws(given: Document, written: Document) -> Iterator[str]:
    sides = {"input": (given.inputs, written.inputs), "output": (given.graph.outputs, written.graph.outputs)}
    is_fixed = all(value.shape is not None and value.shape.is_static() for value in given.inputs)
    for side, (before, after) in sides.items():
        if [value.name for value in before] != [value.name for value in after]:
            yield f"its {side}s are not those of the model"
            continue
        for old, new in zip(before, after, strict=True):
            sizes = [[size if isinstance(size, int) else -1 for size in one.shape or ()] for one in (old, new)]
            # An output's size may have been worked out, unless it was named as one that varies.
            fits = len(sizes[0]) == len(sizes[1]) and all(
                one == other or (one < 0 and (is_fixed or (side == "output" and not named)))
                for one, other, named in zip(
                    *sizes, [getattr(size, "value", None) for size in old.shape or ()], strict=False
                )
            )
            if (old.dtype is not None and old.dtype != new.dtype) or (old.shape is not None and not fits):
                yield f"its {side} {old.name} has another type or shape"


def _scale_flaws(written: Document) -> Iterator[str]:
    for node in written.nodes():
        if pairs.is_op(node, QUANTIZE) or pairs.is_op(node, DEQUANTIZE):
            scale = written.constant(node.inputs[1])
            if scale is not None and not (np.isfinite(values := scale.astype("f4")) & (values > 0)).all():
                yield f"the scale of {node.name} is not positive and finite"


def flaws(given: Document, written: Document) -> Iterator[str]:
    """Clauses about the written model, which must have been loaded from its file."""
    with files.handling(given.path):
        yield from _interface_flaws(given, written)
        yield from _scale_flaws(written)
    judges: tuple[Callable[[Path], str | None], ...] = (_checker_says, _runtime_says)
    for judge in judges:
        if (complaint := judge(written.path)) and not judge(given.path):
            yield complaint
