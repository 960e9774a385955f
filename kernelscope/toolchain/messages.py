"""Following a log by the rules: which error stopped the build, which it got over, and which do not matter."""

import re
from dataclasses import dataclass, field

from kernelscope.model.results import Message, MessageOutcome
from kernelscope.support.text import without_folders
from kernelscope.toolchain import naming
from kernelscope.toolchain.message_rules import Matcher, MessageRule

LONGEST_LINE = 2000
LONGEST_QUOTE = 300
MOST_NAMES = 200
_BELOW_AN_ERROR = re.compile(r"\[[IWV]\]|\b(?:INFO|WARN(?:ING)?)\b")
_OUTCOMES: dict[str, MessageOutcome] = {"fallback": "fell-back", "warning": "warning", "harmless": "harmless"}
_RANK: tuple[MessageOutcome, ...] = ("failed", "fell-back", "hidden", "warning", "harmless")


@dataclass
class Sighting:
    """All the lines that fit one rule. It has `passed` once an engine was built after them."""

    rule: MessageRule
    line: str
    count: int = 0
    names: dict[str, None] = field(default_factory=dict)
    layer: str | None = None
    passed: bool = False
    excused: bool = False

    @property
    def stands(self) -> bool:
        return self.rule.level == "error" and not (self.passed or self.excused)


class Transcript:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._seen: dict[str, Sighting] = {}
        self._recent: set[str] = set()
        """The rules that were seen since the last engine was built."""
        self.built = False

    def add_line(self, line: str, prefix: str = "") -> MessageRule | None:
        """`prefix` is the logger's own, where the reader has taken it off."""
        line = line[:LONGEST_LINE].strip()
        for rule, found in self._matcher.fitting(line):
            if rule.after and self._recent.isdisjoint(rule.after):
                continue
            if rule.level == "error" and _BELOW_AN_ERROR.search(prefix):
                continue
            if rule.level == "success":
                self.succeed()
            else:
                self._note(rule, line, found.groupdict())
            return rule
        return None

    def _note(self, rule: MessageRule, line: str, groups: dict[str, str | None]) -> None:
        if rule.id not in self._seen or (rule.level == "error" and not self._seen[rule.id].stands):
            self._seen.pop(rule.id, None)
            self._seen[rule.id] = Sighting(rule, line)
        sighting = self._seen[rule.id]
        sighting.count += 1
        sighting.layer = sighting.layer or groups.get("layer")
        if (name := groups.get("name")) and len(sighting.names) < MOST_NAMES:
            sighting.names[name] = None
        self._recent.add(rule.id)
        for earlier in (self._seen[name] for name in rule.excuses if name in self._seen):
            earlier.excused = True

    def succeed(self) -> None:
        self.built, self._recent = True, set()
        for sighting in self._seen.values():
            sighting.passed = sighting.rule.stage != "running"

    @property
    def cause(self) -> Sighting | None:
        """The first error that still stands. A weak one, which often only follows from another, comes last."""
        standing = [sighting for sighting in self._seen.values() if sighting.stands]
        return min(standing, key=lambda sighting: sighting.rule.is_weak, default=None)

    def _message(self, sighting: Sighting, outcome: MessageOutcome) -> Message:
        rule, layer = sighting.rule, sighting.layer
        assert rule.whose is not None
        is_recovered = rule.level == "error" and outcome == "harmless"
        return Message(
            id=rule.id,
            outcome=outcome,
            whose=rule.whose,
            title=rule.title,
            remedy=(rule.recovered or "The build went on, and succeeded.") if is_recovered else rule.remedy,
            command=rule.command,
            line=without_folders(sighting.line)[:LONGEST_QUOTE],
            count=sighting.count,
            names=list(sighting.names),
            onnx_nodes=naming.nodes_in_name(layer) if layer else [],
        )

    def _outcome(self, sighting: Sighting, *, failed: bool, builds_once: bool) -> MessageOutcome | None:
        rule = sighting.rule
        if rule.level != "error":
            return None if sighting.excused else _OUTCOMES[rule.level]
        if sighting.stands:  # of the errors that stopped a run, the others follow from the cause
            return None if sighting is not self.cause else "failed" if failed else "warning"
        if not sighting.passed or (sighting.excused and (rule.is_weak or not rule.recovered)):
            return None
        # A calibration that failed leaves wrong scales, even where the build goes on.
        return "harmless" if rule.recovered or (builds_once and rule.stage != "calibration") else "hidden"

    def messages(self, *, failed: bool, builds_once: bool = False) -> list[Message]:
        """The gravest first. A program that `builds_once` cannot have put another engine in the place of one."""
        seen = sorted(self._seen.values(), key=lambda sighting: sighting.rule.is_weak)
        outcomes = ((one, self._outcome(one, failed=failed, builds_once=builds_once)) for one in seen)
        return ranked([self._message(sighting, outcome) for sighting, outcome in outcomes if outcome])


def ranked(messages: list[Message]) -> list[Message]:
    return sorted(messages, key=lambda message: _RANK.index(message.outcome))


def followed(text: str, matcher: Matcher) -> Transcript:
    """For a text that no reader has taken apart. A line's level stands near its start."""
    transcript = Transcript(matcher)
    for line in text.splitlines():
        transcript.add_line(line, line[:40])
    return transcript
