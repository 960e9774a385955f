"""The places where more than one placement is sound, so that only a measurement can decide."""

from collections.abc import Mapping, Sequence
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
"""As the answer to "edits": the pairs that were planned on a node's account are not added or widened."""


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
    sites: list[Site] = field(default_factory=list)

    def choose(self, kind: Kind, ops: Sequence[Op], default: str, *others: str) -> str:
        key = Key(kind, ops[0].name)
        options = tuple(dict.fromkeys((default, *others)))
        chosen = self.choices[key] if self.choices.get(key) in options else default
        shapes = tuple(tuple(self.net.shape(name)) for name in (ops[0].output, *(e.tensor for e in ops[0].activations)))
        weights = tuple(tuple(self.net.shape(edge.tensor)) for edge in ops[0].inputs[1:2])
        self.sites.append(
            Site(key, chosen, options, tuple(op.name for op in ops), (kind, ops[0].type, shapes, weights))
        )
        return chosen
