"""The document that `evaluate` produces. `fix` gives its metric in the same form."""

from typing import Literal

from msgspec import Struct

Cause = Literal["outlier-channels", "rare-values", "clipping", "weights", "rounding"]


class Score(Struct, kw_only=True):
    """Higher is better. `interval` holds the drop with 95% confidence, from the pairs of scores of each sample."""

    name: str
    reference: float | None = None
    value: float | None = None
    drop: float | None = None
    interval: tuple[float, float] | None = None
    samples: int = 0


class Distribution(Struct, kw_only=True):
    """The share of a tensor's values in each of several equal steps of magnitude, from 0 to `largest`."""

    largest: float
    shares: list[float]


class LayerCost(Struct, kw_only=True):
    """`error` is that of the model's outputs when this tensor alone is quantized. `range` is what its pair holds."""

    onnx_nodes: list[str]
    tensor: str
    error: float | None
    cause: Cause = "rounding"
    why: str = ""
    range: float | None = None
    distribution: Distribution | None = None


class Accuracy(Struct, kw_only=True):
    """`error` is the relative L2 error of the worst output. `passed` is null without a bound."""

    schema_version: int = 1
    model: str
    reference: str | None = None
    on: Literal["cpu", "gpu"] = "cpu"
    gpu: str | None = None
    verdict: str = ""
    samples: int
    error: float | None = None
    metric: Score
    max_drop: float | None = None
    passed: bool | None = None
    conclusive: bool = False
    """Whether the samples show that the bound holds, or that it is broken."""
    unchecked: list[str] = []
    """The outputs that could not be compared."""
    layers: list[LayerCost] = []
    layer_samples: int = 0
    warnings: list[str] = []
    next_step: str | None = None
