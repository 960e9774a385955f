"""Labels as people save them. They are used or refused, and never dropped."""

from collections.abc import Collection

import numpy as np

from kernelscope.quantize.data.chunks import LABELS, Array

_USUAL_NAMES = (LABELS, "label", "y", "y_true", "target", "targets", "class", "classes", "class_id", "class_ids", "gt")


def name_among(names: Collection[str], inputs: Collection[str]) -> str | None:
    """Of the array that holds the labels."""
    others = {name.lower(): name for name in names if name not in inputs}
    if len(inputs) == len(names) == 1:
        return None  # a model's only input need not be named
    return next((others[name] for name in _USUAL_NAMES if name in others), None)


def as_classes(label: object, score_shape: tuple[int, ...]) -> Array | None:
    """Numbers of classes, also from their digits or a one-hot vector. None for labels of any other form."""
    try:
        values = np.asarray(label)
        if values.dtype.kind in "US":
            values = values.astype("i8")
    except ValueError:
        return None
    if values.dtype.kind not in "iufb" or (values != np.round(values.astype("f8"))).any():
        return None
    is_one_hot = values.size == np.prod(score_shape) > 1 and (values.sum(-1) == 1).all()
    return np.asarray(values.argmax(-1)) if is_one_hot else values.astype("i8")
