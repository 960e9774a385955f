"""What the page's script is given. It draws and links; every word and figure is made here."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from kernelscope.model.edits import Edit
from kernelscope.model.vocabulary import display
from kernelscope.report import drawings, phrases
from kernelscope.support.text import printable, shorten, shorten_apart

LONGEST_NAME = 2000
LONGEST_LABEL = 72


class Mark(Struct):
    """A finding's word on an item: it is to be changed, or it only suffers. `anchor` is that finding's."""

    kind: Literal["change", "symptom"]
    text: str
    anchor: str


class Ruling(Struct):
    """A name, cut into what stands before, in and after the part that a rule matched."""

    parts: tuple[str, str, str]
    why: str


class Row(Struct, kw_only=True):
    """`name` is whole, and `label` short. `ms` sorts, and `time` is shown."""

    index: int
    name: str
    label: str = ""
    ms: float = 0.0
    time: str = ""
    colour: str = "unknown"
    kind: str = ""
    role: str = ""
    facts: list[tuple[str, str]] = []
    ruling: Ruling | None = None


class Item(Row, kw_only=True):
    """A layer of an engine, or a node of a model."""

    op: str
    flow: str = ""
    note: str = ""
    """Stands after the name in the graph, and in the panel."""
    carries: str = "unknown"
    lane: int = 0
    producers: list[int] = []
    aliases: list[str] = []
    """Other names by which a search finds it."""
    marks: list[Mark] = []
    kernels: list[tuple[int, str]] = []
    """Each kernel's index and its time here, the costliest first."""


class KernelRow(Row, kw_only=True):
    calls: int


class Bar(Struct, array_like=True):
    start_ns: int
    duration_ns: int
    lane: int
    colour: str
    item: int | None
    kernel: int | None


class Explorer(Struct, kw_only=True):
    """`cuts` say what was left out. Unless `has_tensors`, an item's producer is only the one that ran before it."""

    id: str
    noun: str
    items: list[Item]
    kernels: list[KernelRow] = []
    bars: list[Bar] = []
    has_tensors: bool = True
    cuts: list[str] = []

    def __post_init__(self) -> None:
        lanes = drawings.lanes_of({item.index: item.producers for item in self.items})
        for item in self.items:
            item.lane = lanes[item.index]
        for rows in (self.items, self.kernels):
            labels = shorten_apart((row.name for row in rows), LONGEST_LABEL)
            for row in rows:
                row.label = labels[row.name]


def plain(text: str) -> str:
    cut = f" ({len(text) - LONGEST_NAME + 1:,} characters are cut)" * (len(text) > LONGEST_NAME)
    return printable(shorten(text, LONGEST_NAME)) + cut


def change(edit: Edit, anchor: str) -> Mark:
    return Mark("change", plain(phrases.edit_sentence(edit)), anchor)


def facts(*pairs: tuple[str, str | None]) -> list[tuple[str, str]]:
    return [(title, plain(text)) for title, text in pairs if text]


def aliases(name: str, *others: str | None) -> list[str]:
    return [plain(other) for other in dict.fromkeys(others) if other and other not in name]


def tensor(name: str, dtype: str, shape: Sequence[int] | None) -> str:
    sizes = "×".join("?" if size < 0 else str(size) for size in shape or ())
    return f"{name} ({display(dtype)}{sizes and ', '}{sizes})"


def kept(ranked: Iterable[int], most: int) -> list[int]:
    """The first few, in their own order."""
    return sorted(list(dict.fromkeys(ranked))[:most])


def cut(shown: Sequence[object], total: int, what: str) -> list[str]:
    return [f"Only {len(shown):,} of {total:,} {what}. The JSON report has them all."] * (len(shown) < total)
