"""How often the bound passes a model at a quarter of it, and at twice it: `python -m benchmarks.bound`.

Outputs are simulated, and go through the split, the evaluator and the bound that `fix` uses. The harm's size is set
on 200,000 samples. A run passes if the samples that decide do not break the bound, and those that judge show it.
"""

import argparse
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

from kernelscope.model.options import BoundOptions
from kernelscope.quantize import bound
from kernelscope.quantize.bound import Bound
from kernelscope.quantize.data.chunks import Array, Chunk, InMemory, Input
from kernelscope.quantize.data.dataset import Dataset
from kernelscope.quantize.evaluator import Evaluator
from kernelscope.quantize.metrics.metric import Agreement, Cosine, Metric, Top1
from kernelscope.quantize.padding import Padding
from kernelscope.quantize.split import split

WIDTH, CLASSES, MANY = 32, 10, 200_000
SIZES = (16, 32, 64, 128, 256, 1000)
Random = np.random.Generator
Drawn = tuple[Array, Array, Array | None]
"""The reference's outputs, the model's, and the labels."""


@dataclass(frozen=True)
class Harm:
    name: str
    draw: Callable[[Random, int, float], Drawn]
    loss: Callable[[Drawn], float]
    limit: float
    metric: Callable[[], Metric] = Cosine


def vectors(random: Random, count: int) -> Array:
    return random.standard_normal((count, WIDTH), "f4")


def everywhere(random: Random, count: int, size: float) -> Drawn:
    return (y := vectors(random, count)), y + size * vectors(random, count), None


def uneven(random: Random, count: int, size: float) -> Drawn:
    y, loudness = vectors(random, count), random.lognormal(0, 0.5, (count, 1))
    return y, y + size * loudness * vectors(random, count), None


def shrunk(random: Random, count: int, size: float) -> Drawn:
    return (y := vectors(random, count)), (1 - size) * y, None


def on_a_level(random: Random, count: int, size: float) -> Drawn:
    y, harmed, _ = everywhere(random, count, size)
    return y + 300, harmed + 300, None


def small_channels(random: Random, count: int, size: float) -> Drawn:
    y, harmed, _ = everywhere(random, count, size)
    y[:, :4] = harmed[:, :4] = 600 * y[:, :4]
    return y, harmed, None


def quiet_samples(random: Random, count: int, size: float) -> Drawn:
    y, is_loud = vectors(random, count), random.random((count, 1)) < 0.1
    return y * np.where(is_loud, 300, 1), y * np.where(is_loud, 300, 1) + size * vectors(random, count), None


def _classified(random: Random, count: int) -> tuple[Array, Array]:
    """A calibrated classifier that is right in about 85% of the samples."""
    labels = random.integers(CLASSES, size=count)
    return 2.7 * (random.standard_normal((count, CLASSES), "f4") + 2.7 * np.eye(CLASSES, dtype="f4")[labels]), labels


def noisy_scores(random: Random, count: int, size: float) -> Drawn:
    scores, labels = _classified(random, count)
    return scores, scores + 2.7 * size * random.standard_normal(scores.shape, "f4"), labels


def ruined_group(random: Random, count: int, size: float) -> Drawn:
    scores, labels = _classified(random, count)
    return scores, np.where(random.random((count, 1)) < size, _classified(random, count)[0], scores), labels


def plain_error(drawn: Drawn) -> float:
    return float(np.linalg.norm(drawn[1] - drawn[0]) / np.linalg.norm(drawn[0]))


def sample_error(drawn: Drawn) -> float:
    return float(np.sqrt(np.mean(np.square(drawn[1] - drawn[0]).sum(1) / np.square(drawn[0]).sum(1))))


def channel_error(drawn: Drawn) -> float:
    return float(np.sqrt(np.mean(np.square(drawn[1] - drawn[0]).mean(0) / drawn[0].astype("f8").var(0))))


def top1_drop(drawn: Drawn) -> float:
    return float((drawn[0].argmax(1) == drawn[2]).mean() - (drawn[1].argmax(1) == drawn[2]).mean())


ERROR, OF_THE_SPREAD = bound.UNSCORED_ERROR, bound.UNSCORED_ERROR * bound.SPREAD_FACTOR
HARMS = (
    Harm("noise on every value", everywhere, plain_error, ERROR),
    Harm("more in some samples", uneven, plain_error, ERROR),
    Harm("outputs shrunk", shrunk, plain_error, ERROR),
    Harm("quiet samples beside loud ones", quiet_samples, sample_error, ERROR),
    Harm("a signal on a large level", on_a_level, channel_error, OF_THE_SPREAD),
    Harm("small channels beside large ones", small_channels, channel_error, OF_THE_SPREAD),
    Harm("noisy class scores, with labels", noisy_scores, top1_drop, bound.ONE_POINT, lambda: Top1("y", CLASSES)),
    Harm(
        "noisy class scores, without labels",
        noisy_scores,
        top1_drop,
        bound.ONE_POINT,
        lambda: Agreement("y", CLASSES, True, True),
    ),
    Harm("a rare group ruined", ruined_group, top1_drop, bound.ONE_POINT, lambda: Top1("y", CLASSES)),
)


@cache
def size_for(harm: Harm, times_the_bound: float) -> float:
    def gap(size: float) -> float:
        return harm.loss(harm.draw(np.random.default_rng(0), MANY, size)) - times_the_bound * harm.limit

    return float(brentq(gap, 0, 1, xtol=1e-4))


def passes(harm: Harm, size: float, count: int, random: Random) -> bool:
    reference, harmed, labels = harm.draw(random, count, size)
    metric = harm.metric()
    chunk = Chunk(
        "simulated", {"row": InMemory(np.arange(count)[:, None])}, InMemory(labels) if metric.needs_labels else None
    )
    dataset = Dataset.of(chunk.name, [chunk], [Input("row", np.dtype("i8"), (count, 1))], "rows")

    def outputs(values: Array) -> Callable[[Dataset], list[dict[str, Array]]]:
        return lambda part: [{"y": values[batch.feed["row"][:, 0]]} for batch in part.batches()]

    parts, limits = split(dataset, None, needs_labels=False), Bound(BoundOptions(), metric)
    with tempfile.TemporaryDirectory() as scratch:
        evaluator = Evaluator(outputs(reference), ["y"], metric, Padding(), Path(scratch))
        *others, judged = (limits.assess(evaluator.tally(part, outputs(harmed)(part))) for part in parts.every)
    return judged.holds and not any(other.is_broken for other in others)


def share_passed(name: str, times_the_bound: float, count: int, runs: int) -> float:
    harm = next(harm for harm in HARMS if harm.name == name)
    size, random = size_for(harm, times_the_bound), np.random.default_rng(count)
    return float(np.mean([passes(harm, size, count, random) for _ in range(runs)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="Only the harms whose name has this.")
    parser.add_argument("--samples", type=int, nargs="+", default=SIZES)
    asked = parser.parse_args()
    print("| harm | " + " | ".join(f"{count:,}" for count in asked.samples) + " |")
    print("|---" + "|---:" * len(asked.samples) + "|")
    with ProcessPoolExecutor() as pool:
        rows = {
            harm.name: [
                [pool.submit(share_passed, harm.name, times, count, asked.runs) for times in (0.25, 2)]
                for count in asked.samples
            ]
            for harm in HARMS
            if asked.only in harm.name
        }
        for name, cells in rows.items():
            shares = (f"{low.result():.0%} / {high.result():.0%}" for low, high in cells)
            print(f"| {name} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
