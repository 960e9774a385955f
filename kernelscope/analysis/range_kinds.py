"""What each NVTX range means to the analysis."""

from collections.abc import Sequence

import numpy as np

from kernelscope.model.events import RangeLabel, Scope
from kernelscope.support.columns import Array
from kernelscope.toolchain import naming

MARK, ENQUEUE, LAYER, WARMUP, OWN, SCOPE = (1 << bit for bit in range(6))
"""An inference that the program marked; TensorRT's own call; a layer; warm-up; the program's range; `--range`."""

MOST_LAYERS = 20_000
"""The largest engines have a few thousand. More names than this are a program's own."""
_WARMUP_NAMES = frozenset({"warmup", "warm-up", "warm_up", "warm up", "Warmup", "WarmUp", "Warm-up"})


def kinds_of(labels: Sequence[RangeLabel], scope: Scope) -> Array:
    mark = scope.inference_range or "inference"
    tensorrt = {naming.DOMAIN} | {label.domain for label in labels if label.text.startswith(naming.ENQUEUE_RANGES)}

    def kind(label: RangeLabel) -> int:
        text = label.text
        scoped = SCOPE if text == scope.range else 0
        if text == mark:
            return scoped | MARK | OWN
        if text in _WARMUP_NAMES:
            return scoped | WARMUP | OWN
        if text.startswith(naming.ENQUEUE_RANGES):
            return scoped | ENQUEUE
        if label.domain == naming.MYELIN_DOMAIN or (not label.nested and naming.is_myelin_range(text)):
            # Only with that suffix does a step inside a Myelin block have a name of its own.
            is_step = naming.is_myelin_step(text) or (scope.block_steps and not naming.is_myelin_range(text))
            return scoped | (LAYER if label.nested and is_step else 0)
        return scoped | (LAYER if label.nested and label.domain in tensorrt else OWN)

    kinds = np.array([kind(label) for label in labels], np.uint8)
    return kinds if (kinds & (MARK | ENQUEUE)).any() else without_layers(kinds)  # a layer needs an inference


def too_many_layers(labels: Sequence[RangeLabel], kinds: Array) -> bool:
    return len({labels[index].text for index in np.flatnonzero(kinds & LAYER).tolist()}) > MOST_LAYERS


def without_layers(kinds: Array) -> Array:
    """Layers as plain ranges."""
    return np.where(kinds & LAYER, kinds ^ LAYER | OWN, kinds).astype(np.uint8)
