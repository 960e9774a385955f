"""What `evaluate` and `fix` both say about a metric."""

from kernelscope.graph import wording
from kernelscope.model.evaluation import Score
from kernelscope.quantize.metrics.tally import Tally
from kernelscope.support.text import count

ONE_POINT = 0.01
_SHARES = {"top1": "Top-1", "agreement": "Agreement with the float model"}
NEAR_CHANCE = 0.25
"""A float model that scores under this was most likely given its data in the wrong form."""


def amount(score: Score, drop: float) -> str:
    return f"{100 * drop:.2f} points" if score.name in _SHARES else f"{drop:.3g}"


def sentence(score: Score) -> str:
    if score.value is None or score.reference is None or score.drop is None:
        return f"The metric {score.name} could not be measured."
    if score.name == "top1":
        said = f"Top-1 is {score.value:.2%}, against {score.reference:.2%} in float"
    elif score.name == "agreement":
        said = f"The top class is the float model's in {score.value:.2%}"
    elif score.name == "cosine":
        said = f"The cosine with the float model's outputs is {score.value:.4f}"
    else:
        said = f"{score.name} is {score.value:.4g}, against {score.reference:.4g} in float"
    between = " to ".join(amount(score, end).removesuffix(" points") for end in score.interval or ())
    change = f"a drop of {amount(score, score.drop)}" + (f" (95%: {between})" if between else "")
    return f"{said}: {change}, on {count(score.samples, 'sample')}."


def is_conclusive(score: Score, bound: float) -> bool:
    return score.interval is not None and not score.interval[0] <= bound < score.interval[1]


def too_few(score: Score, bound: float) -> str:
    return f"{count(score.samples, 'sample')} cannot tell whether the drop is within {amount(score, bound)}."


def unchecked(tally: Tally, plugins: list[str]) -> str:
    if not tally.unchecked:
        return ""
    why = (
        f"ONNX Runtime cannot run {wording.some(plugins)}" if plugins else "its length changed, or it holds no numbers"
    )
    return f"{wording.some(tally.unchecked)} was not checked value by value, because {why}. The tensors before it were."


def doubts(score: Score) -> list[str]:
    if score.name != "top1" or score.reference is None or score.reference >= NEAR_CHANCE:
        return []
    return [
        f"The float model itself scores only {score.reference:.1%}. Check the labels' order, and how the samples were "
        "prepared (for images, --image-mean and --image-std)."
    ]
