"""What `evaluate` and `fix` both say about a metric."""

from collections.abc import Sequence

from kernelscope.graph import wording
from kernelscope.model.evaluation import Score
from kernelscope.support.text import count

NOISE_ONLY = "The outputs were compared on noise. Give real samples before you rely on the accuracy."
_IN_POINTS = ("top1", "agreement")


def _amount(score: Score, drop: float) -> str:
    return f"{100 * drop:.2f} points" if score.name in _IN_POINTS else f"{drop:.3g}"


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
    between = " to ".join(_amount(score, end).removesuffix(" points") for end in score.interval or ())
    change = f"a drop of {_amount(score, score.drop)}" + (f" (95%: {between})" if between else "")
    return f"{said}: {change}, on {count(score.samples, 'sample')}."


def unchecked(outputs: Sequence[str], plugins: Sequence[str]) -> str:
    if not outputs:
        return ""
    why = (
        f"ONNX Runtime cannot run {wording.some(plugins)}" if plugins else "its length changed, or it holds no numbers"
    )
    return f"{wording.some(outputs)} was not checked value by value, because {why}. The tensors before it were."
