"""Whether two runs are of one model. Its quantized copy, its repair and its next commit all count as that model."""

import re

from kernelscope.analysis.comparability import same_shape, shape_text
from kernelscope.model.results import Mismatch, Setup

SAME_MODEL_ABOVE = 0.5
"""Two engines of one model align nearly whole, and two models only by chance."""
VOUCHES_ABOVE = 0.8
"""Two depths of one family align in part, so it takes more to outweigh names that differ."""
_VARIANT = re.compile(r"(?:fp|bf|tf|int|float|[fi])(?:4|8|16|32)(?!\d)|w\d+a\d+|qdq|onnx")
_NO_NAME = re.compile(
    r".{0,2}|(?:v|b|bs|batch|opset|op|rev|run|step|epoch)?[\dx]+|(?=.*\d)[\da-f]{6,}"
    r"|model\d*|net|network|graph|engine|plan|trt|tensorrt|export(?:ed)?|out(?:put)?|test|tmp|temp|build|deploy"
    r"|float|half|mixed|quant\w*|qat|ptq|calib\w*|fix(?:ed)?|repair(?:ed)?|opt\w*|sim\w*|slim|fold(?:ed)?|fused"
    r"|static|dynamic|best|last|latest|final|new|old|before|after|base(?:line)?|candidate|orig(?:inal)?|ref(?:erence)?"
    r"|main|master|head|prev(?:ious)?|current|accepted|release|nightly|weights|checkpoint|ckpt"
    r"|modelopt|ort|nncf|torch|entropy|minmax|percentile|smooth\w*|sparse|dense|explicit|implicit"
)
_SIZE = re.compile(r"nano|tiny|mini|small|base|medium|x*large|huge|[nsmlx]|xl|b\d")


def _words(file: str) -> list[str]:
    return re.split(r"[\W_]+", re.sub(r"net[-_](?=\d{2,3}(?!\d))", "net", _VARIANT.sub(" ", file.lower())))


def _are_unrelated(one: str, other: str) -> bool:
    """Whether they name two sizes, or each has a word of its own that is no precision, stage, version or hash."""
    sizes = [set(filter(_SIZE.fullmatch, _words(file))) for file in (one, other)]
    mine, theirs = ([word for word in _words(file) if not _NO_NAME.fullmatch(word)] for file in (one, other))
    differ = all(any(word not in "".join(rest) for word in own) for own, rest in ((mine, theirs), (theirs, mine)))
    return differ or (all(sizes) and sizes[0].isdisjoint(sizes[1]))


def _may_be_alike(one: list[int], other: list[int]) -> bool:
    if len(one) == len(other):
        return all(a == b or min(a, b) < 0 for a, b in zip(one, other, strict=True))
    return -1 in (*one, *other) or same_shape(one, other)


def _outputs_differ(one: Setup, other: Setup, *, shapes_differ: bool) -> bool:
    """Exporters rename and reorder outputs, and their sizes follow the inputs'."""
    mine, theirs = list((one.output_shapes or {}).values()), list((other.output_shapes or {}).values())
    if not mine or not theirs or len(mine) != len(theirs):
        return bool(mine and theirs)
    sides = ((mine, theirs), (theirs, mine))
    return not shapes_differ and not all(any(_may_be_alike(a, b) for b in rest) for own, rest in sides for a in own)


def mismatch(one: Setup, other: Setup, aligned_share: float | None, *, shapes_differ: bool) -> Mismatch | None:
    """`aligned_share` is None where the layers cannot tell. File names alone are only a suspicion."""
    files = [setup.model or setup.engine_file or "" for setup in (one, other)]
    named = f" ({files[0]} and {files[1]})" * (all(files) and files[0] != files[1])
    if _outputs_differ(one, other, shapes_differ=shapes_differ):
        shapes = [", ".join(map(shape_text, (setup.output_shapes or {}).values())) for setup in (one, other)]
        return Mismatch(
            kind="model", text=f"The models differ{named}: one gives {shapes[0]}, and the other {shapes[1]}."
        )
    if aligned_share is not None and aligned_share < SAME_MODEL_ABOVE:
        text = f"Only {aligned_share:.0%} of the time is in layers that match: these may be different models{named}."
        return Mismatch(kind="model", text=text)
    if (aligned_share or 0) < VOUCHES_ABOVE and _are_unrelated(*files):
        text = f"These may be different models{named}: their names differ, and no layers show that they are one."
        return Mismatch(kind="model", text=text, proven=False)
    return None
