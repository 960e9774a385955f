"""Undoing what terminals, log collectors and mail do to text: escapes, quoting, a prefix on each line, and wrapping.

A file's prefix and its width are learnt from its first lines. Neither is assumed without evidence.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

NARROWEST, WIDEST = 40, 400
"""No terminal or mail program wraps outside these."""
LONGEST_PREFIX = 200
NEARLY_ALL = 0.9
MOST_BREAKS = 0.75
"""Between words, far fewer lines happen to end at the very edge."""
MOST_LOST_SPACES = 8
"""Copying from a terminal drops the spaces at the end of a wrapped line."""
WIDEST_COLUMN_GAP = 20
"""A break between two cells of a table takes their padding with it."""

_ESCAPE = r"(?:\[[0-9;:<=>?]*[ -/]*[@-~]|\([A-Z0-2])"
_ESCAPES = re.compile(rf"\x1b(?:{_ESCAPE}|[\]P_^][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])|[\x00\x07\x0e\x0f]")
_SPELLED_ESCAPES = re.compile(rf"(?:\\e|\\033|\\x1[bB]|\\u001[bB]|\^\[|␛|#033){_ESCAPE}")
_QUOTING = re.compile(r"(?:[ \t]*>){1,8}(?: |$)")
_TIGHT_QUOTING = re.compile(r"(?:[ \t]*>){1,8} ?")
_LOGGED = r"\[\d\d/\d\d/\d{4}-|\[(?:[IVWEF]|TRT|TensorRT)\] "
_MARKER = re.compile(
    rf"{_LOGGED}|&&&& |==\d+== |==PROF==|=== \w|Layer\(\w+\): |(?:GPU Compute|Enqueue) Time: "
    r"|(?:GPU activities|API calls):|Layer \d+ +\| "
    r'|"?(?:Type\W+)?Time ?\(%\)\W+(?:Total|Time)|"?(?:Total Time|Start) ?\(\w+\)|"ID",|(?:Layer +)?Time ?\(ms\) +Avg'
)
"""How the tools' own lines begin. Whatever stands before one of these is a prefix."""
_OPENING = re.compile(rf'\s*(?:{_MARKER.pattern}|Name: (?![^,]*, (?:Location|Dimensions))|,? *\{{ ?"(?:name|count)")')
_NO_TABLE = re.compile(rf"\s*(?:{_LOGGED}|&&&& |Name: |Layer\(|[,\[\s]*\{{|(?:GPU Compute|Enqueue) Time)")
_STANDS_ALONE = re.compile(
    r'\s*(?:$|```|Bindings:|I/O Tensors:|[-=+|\s]{8,}$|(?:(?:%|\w{1,2}|\w+/s)?"?[,;]"?){3,}\w{0,2}"?$)'
)
_PROSE = re.compile(
    r"\s*(?:\W*(?:\.{2}|…)|[A-Z][\w ()/]*:(?: |$)|[A-Za-z']+(?:,? [(A-Za-z][\w'()-]*)+[.:!?]?$|\w+:$|\S+[$#] )"
)
_FIGURE = re.compile(r'[\s"|]*-?\d[\d.]*(?:%|[num]?s)?"?(?:[,;\s|]|$)')
_LAST_FIGURES = re.compile(r"\d\s+[\d.,]+\s+[\d.,]+\s*$")
_ROW_WITHOUT_ITS_NAME = re.compile(
    r"(?:.*(?:\] |activities:|calls:))?(?:(?:\s*\d[\d.,]*(?:%|[num]?s)?(?=\s|$)){2,}|\s{2,}\d+[.,]\d+)\s*"
)
_HEADER_WITHOUT_ITS_NAME = re.compile(r"(?!.*\b(?:Name|Layer|Operation|Range)\b).*\bTime ?\((?:%|ms)\)(?:  |$)")
_TWO_CELLS = re.compile(r"\d\.\d+(?:%|[num]?s)?\n\d+\.\d|(?<!Std)(?<=[a-z)])\n[A-Z][a-z]")
_PREFIX_END = re.compile(r"[|:\]](?= )|\dT[\d:.]+Z(?= )|^#\d+ [\d.]+(?= )")


def without_escapes(text: str, *, spelled: bool = True) -> str:
    text = _ESCAPES.sub("", text).replace("\u00a0", " ")  # a web page pads with no-break spaces
    return _SPELLED_ESCAPES.sub("", text) if spelled else text


def _learn_quoting(lines: Sequence[str]) -> re.Pattern[str] | None:
    """A C++ name that is broken before its ">" is no quote, so a mark without a space must be the custom here."""
    spaced, any_kind = (sum(bool(mark.match(line)) for line in lines) for mark in (_QUOTING, _TIGHT_QUOTING))
    if any_kind - spaced > max(spaced, len(lines) // 4):
        return _TIGHT_QUOTING
    return _QUOTING if spaced else None


def _without(start: re.Pattern[str] | None, line: str) -> str:
    return line[found.end() :] if start and (found := start.match(line)) else line


def _figures(line: str) -> int:
    """How many figures a line begins with, up to three."""
    position = found = 0
    while found < 3 and (figure := _FIGURE.match(line, position)):
        position, found = figure.end(), found + 1
    return found


def _is_next_row(head: str, line: str) -> bool:
    if _NO_TABLE.match(head):
        return False
    figures = _figures(head.rpartition("activities:")[2])
    as_many_cells = not figures and any(line.count(mark) == head.count(mark) > 1 for mark in ",;\t|")
    return as_many_cells or _figures(line) >= max(1, figures) or (not figures and bool(_LAST_FIGURES.search(line)))


def _shape(prefix: str) -> str:
    """A pattern for prefixes like this one. Clocks and counters change from line to line; names do not."""
    words = [
        re.sub(r"\d+", r"\\d+", re.escape(word))
        if len(re.findall(r"\d+", word)) > 1 or not re.search("[A-Za-z]", word)
        else re.escape(word)
        for word in prefix.split()
    ]
    return r"\s*" + r"\s+".join(words) + ("(?: |$)" if prefix.endswith(" ") else "")


def _learn_prefix(lines: Sequence[str]) -> re.Pattern[str] | None:
    lines = [line[: 2 * LONGEST_PREFIX] for line in lines if line.strip()]
    markers = [found for line in lines if (found := _MARKER.search(line, 0, LONGEST_PREFIX))]
    if markers:
        texts = [found.string[: found.start()] for found in markers]
    else:
        texts = [line[: end.end()] + " " for line in lines[:2] for end in _PREFIX_END.finditer(line, 0, LONGEST_PREFIX)]
    shapes = Counter(_shape(text) for text in texts if re.fullmatch(r'(?=.*\w)[^"]*[\s|:\]]', text))

    def is_prefix(shape: str, lines: Sequence[str]) -> bool:
        has_it = [bool(re.match(shape, line)) for line in lines]
        if not markers:
            return sum(has_it) >= max(2, NEARLY_ALL * len(lines))
        return any(map(all, pairwise(has_it))) or (2 * sum(has_it) >= len(lines) and len(markers) == sum(has_it))

    def rejoined(shape: str) -> list[str]:
        """Lines that were broken after they got their prefix have it on their first part only."""
        wrapping = _Wrapping.learn(lines, re.compile(shape))
        return list(filter(str.strip, wrapping.joined(lines))) if wrapping else []

    accepted = [
        shape for shape, _ in shapes.most_common(16) if is_prefix(shape, lines) or is_prefix(shape, rejoined(shape))
    ]
    return re.compile("|".join(sorted(accepted, key=len, reverse=True))) if accepted else None


@dataclass(frozen=True)
class _Wrapping:
    """A terminal cuts a line at `width`. Mail and editors break it `between_words`."""

    width: int
    prefix: re.Pattern[str] | None
    between_words: bool = False

    def _opens(self, line: str) -> bool:
        return bool(_OPENING.match(line) or (self.prefix and self.prefix.match(line)))

    def _lacks_its_name(self, text: str) -> bool:
        """A table's row or header that stops before its last column."""
        bare = _without(self.prefix, text)[: 2 * WIDEST]
        return bool(_ROW_WITHOUT_ITS_NAME.fullmatch(bare) or _HEADER_WITHOUT_ITS_NAME.match(bare))

    def _may_follow(self, text: str, line: str, room: int) -> bool:
        if self._opens(line) or line.startswith("```"):
            return False
        if _without(self.prefix, text) != text:  # the next line would have the prefix too
            return bool(line.strip())
        if _STANDS_ALONE.match(line) or (room and line.strip() in ("]", "}", "},")):
            return False
        if not _is_next_row(text, line):
            return True
        return self._lacks_its_name(text) and not (room and line[0].isspace())

    def gap(self, text: str, last: str, line: str) -> str | None:
        """What stood between `text`, whose last part is `last`, and `line`. None if they are two lines."""
        room = self.width - len(last)
        if not room and not self.between_words and line.isspace():
            return ""
        if room < 0 or not last.strip() or not self._may_follow(text, line, room):
            return None
        if not self.between_words and not room:
            return ""
        if not (self._opens(text) or _figures(text) > 1) or last.endswith("Layers:"):
            return None
        if not self.between_words:
            return " " * room if room <= MOST_LOST_SPACES and not _PROSE.match(line) else None
        word, in_a_table = line.split()[0], self._lacks_its_name(text)
        # The title of the last column is centred over the names, so it can stand any distance away.
        if len(word) + WIDEST_COLUMN_GAP * in_a_table < room and not (in_a_table and line.strip() == "Name"):
            return None
        if in_a_table:
            return "  " if _figures(line) or _figures(last.split()[-1]) else " "
        inside_a_word = last.endswith(("-", " ")) or (not room and len(last.split()[-1] + word) > self.width)
        return "" if inside_a_word else " "

    def _is_no_cut(self, text: str, last: str, line: str) -> bool:
        """Whether no terminal could have made this break. Padded columns can all end at the edge, as cuts do."""
        if line[0].isspace() or last[-1].isspace():
            return False
        if len(last) < self.width:
            return self.width - len(last) > MOST_LOST_SPACES and not (_PROSE.match(line) or self._lacks_its_name(text))
        return self._lacks_its_name(text) and bool(_TWO_CELLS.search(f"{last[-40:]}\n{line[:40]}"))

    def joined(self, lines: Iterable[str]) -> Iterator[str]:
        parts: list[str] = []
        start = ""  # enough of the line to tell what it is
        for line in lines:
            if parts and (gap := self.gap(start, parts[-1], line)) is not None:
                parts += [gap, line]
                start = (start + gap + line)[: 2 * WIDEST]
                continue
            yield "".join(parts)
            parts, start = [line], line
        yield "".join(parts)

    @classmethod
    def learn(cls, lines: Sequence[str], prefix: re.Pattern[str] | None) -> "_Wrapping | None":
        if not NARROWEST <= (width := max(map(len, lines), default=0)) <= WIDEST:
            return None
        by_words, head, unbroken = cls(width, prefix, between_words=True), "", 0
        breaks: list[tuple[str, str]] = []
        may_be_cut = True
        for last, line in pairwise(["", *lines]):
            if (gap := by_words.gap(head, last, line)) is not None:
                breaks.append((last, line))
                may_be_cut = may_be_cut and not by_words._is_no_cut(head, last, line)
                head = (head + gap + line)[: 2 * WIDEST]
            elif line.strip() or len(last) != width:
                head, unbroken = line, unbroken + (len(last) == width)
        proofs = [last for last, line in breaks if not _PROSE.match(line)]
        if not proofs or unbroken > 2 * len(proofs):  # a table whose rows are padded to one width
            return None
        at_the_edge = sum(len(last) == width for last, _ in breaks)
        if may_be_cut and (at_the_edge >= MOST_BREAKS * len(breaks) or [len(last) for last in proofs] == [width]):
            return replace(by_words, between_words=False)
        return by_words if len(proofs) > 1 or prefix else None


@dataclass(frozen=True)
class Paste:
    """Text can be wrapped before it gets its prefix, or after."""

    quoting: re.Pattern[str] | None = None
    outer: _Wrapping | None = None
    prefix: re.Pattern[str] | None = None
    inner: _Wrapping | None = None

    @classmethod
    def learn(cls, sample: Sequence[str]) -> "Paste":
        paste = cls(_learn_quoting(sample))
        lines = list(paste.undo(sample))
        prefix = _learn_prefix(lines)
        paste = replace(paste, outer=_Wrapping.learn(lines, prefix), prefix=prefix)
        return replace(paste, inner=_Wrapping.learn(list(paste.undo(sample)), None)) if prefix else paste

    @property
    def width(self) -> int | None:
        wrapping = self.outer or self.inner
        return wrapping.width if wrapping else None

    def undo(self, lines: Iterable[str]) -> Iterable[str]:
        lines = map(partial(_without, self.quoting), lines) if self.quoting else lines
        lines = self.outer.joined(lines) if self.outer else lines
        lines = map(partial(_without, self.prefix), lines) if self.prefix else lines
        return self.inner.joined(lines) if self.inner else lines
