"""The places where more than one placement is sound, so that only a measurement can decide."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kernelscope.graph.net.index import Net, Op

Kind = Literal[
    "precision", "attention", "residual", "join", "pointwise", "scales", "copies", "split", "patches", "pairs", "edits"
]


class Key(NamedTuple):
    kind: Kind
    node: str


Choices = Mapping[Key, str]
DROPPED = "dropped"
"""As the answer to "edits": a node that needs a new pair stays in float, and no scale is widened on its account."""


class Question(NamedTuple):
    """`answers` has the words for each. `safest` rounds least, and is None where all answers round alike."""

    answers: Mapping[str, str]
    safest: str | None = None


QUESTIONS: Mapping[Kind, Question] = {
    "precision": Question(
        {
            "int8": "INT8 in layers that were left in float",
            "fp8": "FP8 in layers that were left in float",
            "float": "float where INT8 loses",
            "fp16": "single layers in FP16",
            "fp32": "single layers in FP32",
        },
        "float",
    ),
    "attention": Question(
        {
            "int8": "attention in INT8",
            "fp8": "attention in FP8",
            "fp16": "attention in FP16",
            "float": "attention without pairs",
        },
        "fp16",
    ),
    "residual": Question(
        {
            "skip": "a pair on the skip input of a transformer's adds",
            "none": "no pairs on a transformer's adds",
            "both": "pairs on both inputs of a transformer's adds",
        },
        "none",
    ),
    "join": Question({"both": "pairs on both inputs of adds", "skip": "a pair on only the skip input of adds"}, "skip"),
    "pointwise": Question({"int8": "lone activations in INT8", "float": "lone activations in float"}, "float"),
    "scales": Question({"shared": "one scale for tensors that share memory", "apart": "scales apart"}, "apart"),
    "copies": Question({"paired": "pairs before a Concat or MaxPool", "plain": "no pairs before a Concat or MaxPool"}),
    "split": Question({"one": "one convolution before a Split", "two": "a convolution for each part of a Split"}),
    "patches": Question(
        {"conv": "the patch embedding as a convolution", "matmul": "the patch embedding as a matrix multiply"}, "conv"
    ),
    "pairs": Question({"as they are": "pairs that readers share", "separate": "a pair for each reader"}),
    "edits": Question({"made": "the planned edits", DROPPED: "without the edits that cost accuracy"}, DROPPED),
}
"""A multiply in "float" has no pairs, and runs in the type of the floats around it."""


@dataclass(frozen=True)
class Site:
    """`nodes` are those whose time the answer affects most. Sites of one `signature` are repeats of one block."""

    key: Key
    chosen: str
    options: tuple[str, ...]
    nodes: tuple[str, ...]
    signature: tuple[object, ...]


@dataclass
class Chooser:
    """Gives the answer at each site, and keeps a list of the sites that were asked about."""

    net: Net
    choices: Choices
    in_float: Collection[Op] = ()
    """The nodes on whose account no pair may stand."""
    sites: list[Site] = field(default_factory=list)

    def choose(self, kind: Kind, ops: Sequence[Op], default: str, *, without: Collection[str] = ()) -> str:
        """`without` has the answers that are not sound at this site."""
        key = Key(kind, ops[0].name)
        options = (default, *(answer for answer in QUESTIONS[kind].answers if answer not in (default, *without)))
        chosen = self.choices[key] if self.choices.get(key) in options else default
        shapes = tuple(tuple(self.net.shape(name)) for name in (ops[0].output, *(e.tensor for e in ops[0].activations)))
        weights = tuple(tuple(self.net.shape(edge.tensor)) for edge in ops[0].inputs[1:2])
        self.sites.append(
            Site(key, chosen, options, tuple(op.name for op in ops), (kind, ops[0].type, shapes, weights))
        )
        return chosen
