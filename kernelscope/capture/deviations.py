"""How far an engine's outputs are from its baseline's."""

from pathlib import Path
from typing import Any

import numpy as np

from kernelscope.model.results import Deviation
from kernelscope.quantize.metrics.distance import Distance


def deviation(output: str, values: Any, baseline: Any) -> Deviation:
    mine, theirs = (np.asarray(each, "f8").ravel() for each in (values, baseline))
    if mine.shape != theirs.shape or not (np.isfinite(mine).all() and np.isfinite(theirs).all()):
        return Deviation(output=output, cosine=None, relative_error=None, max_abs_error=None)
    (distance := Distance()).add(mine, theirs)
    sizes = float(np.linalg.norm(mine) * np.linalg.norm(theirs))
    return Deviation(
        output=output,
        cosine=float(mine @ theirs) / sizes if sizes else float(not distance.gap),
        relative_error=distance.relative,
        max_abs_error=float(np.abs(mine - theirs).max(initial=0)),
    )


def between(folder: Path, engine: str, baseline: str) -> list[Deviation]:
    """The worker has left each engine's outputs in the folder."""
    with np.load(folder / f"{engine}.npz") as mine, np.load(folder / f"{baseline}.npz") as theirs:
        return [deviation(name, values, theirs[name]) for name, values in mine.items() if name in theirs]
