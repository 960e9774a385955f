"""Rows that stand twice in a paste, as when a table was copied one screen at a time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from kernelscope.support.text import count


class Place(NamedTuple):
    """All that a row says, and the number of other lines that have interrupted its table before it."""

    content: Hashable
    excerpt: int = 0


def first_copies(places: Sequence[Place], *, keep_twins: bool) -> list[int]:
    """Twins are equal rows side by side, which a sorted table can hold: two kernels whose names were cut alike."""
    seen, kept = set[Hashable](), list[int]()
    for index, place in enumerate(places):
        is_twin = keep_twins and bool(kept) and kept[-1] == index - 1 and places[index - 1] == place
        if is_twin or place.content not in seen:
            kept.append(index)
        seen.add(place.content)
    return kept


def kept_rows(places: Sequence[Place], add_up: Callable[[list[int]], bool], *, is_sorted: bool = False) -> list[int]:
    """The indices of as many rows as the table's own sums vouch for; failing that, of each row once."""
    once = first_copies(places, keep_twins=False)
    if len(once) == len(places):
        return once
    fuller = [list(range(len(places)))] * (not is_sorted) + [first_copies(places, keep_twins=True)]
    return next(filter(add_up, fuller), once)


def overlap(first: Iterable[tuple[str, Hashable]], second: Iterable[tuple[str, Hashable]]) -> bool:
    """Whether two lists of names with their figures are excerpts of one table. Two runs differ in some figure."""
    sides: list[dict[str, set[Hashable]]] = [defaultdict(set), defaultdict(set)]
    for side, rows in zip(sides, (first, second), strict=True):
        for name, figures in rows:
            side[name].add(figures)
    shared = sides[0].keys() & sides[1].keys()
    return bool(shared) and sides[0] != sides[1] and all(sides[0][name] & sides[1][name] for name in shared)


def warnings(file: str, repeated: int) -> list[str]:
    text = f"{file} repeats {count(repeated, 'row')}, as a paste of overlapping parts does. Each is counted once."
    return [text] if repeated else []
