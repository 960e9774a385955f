"""The rules for what TensorRT logs, from rules/errors.toml and the user's own files."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

import msgspec

from kernelscope.model.results import Whose
from kernelscope.support.errors import KernelscopeError
from kernelscope.toolchain import rule_files

Level = Literal["error", "fallback", "warning", "harmless", "success"]
Stage = Literal["parser", "builder", "calibration", "loading", "running"]


class Found(Protocol):
    def groupdict(self) -> dict[str, Any]: ...


class _Pattern(Protocol):
    def search(self, line: str, /) -> Found | None: ...


class RuleSpec(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """docs/errors.md says what each key means."""

    id: str
    match: str
    level: Level = "error"
    stage: Stage = "builder"
    whose: Whose | None = None
    title: str = ""
    remedy: str = ""
    command: str | None = None
    after: list[str] = []
    excuses: list[str] = []
    is_weak: bool = False
    recovered: str = ""
    examples: list[str] = []


class MessageRule(RuleSpec, kw_only=True):
    file: str
    shipped: bool

    @property
    def place(self) -> str:
        return f"{self.file}, error {self.id!r}"


def _rule(table: Any, shown: str, shipped: bool) -> MessageRule:
    spec = msgspec.convert(table, RuleSpec)
    if spec.level != "success" and not (spec.whose and spec.title and spec.remedy):
        raise ValueError("it explains nothing. Give whose, title and remedy")
    if not shipped:
        from kernelscope.support.patterns import UserPattern

        UserPattern(spec.match, spec.id)
    return MessageRule(**msgspec.structs.asdict(spec), file=shown, shipped=shipped)


def rules_of(tables: Sequence[Any], shown: str, *, shipped: bool) -> tuple[list[MessageRule], list[str]]:
    """The good rules, and a message for each fault."""
    rules, faults = list[MessageRule](), []
    for number, table in enumerate(tables, 1):
        name = repr(table["id"]) if isinstance(table, dict) and "id" in table else f"number {number}"
        try:
            rule = _rule(table, shown, shipped)
            if any(rule.id == earlier.id for earlier in rules):
                raise ValueError("an earlier rule has the same id. Rename one")
            rules.append(rule)
        except (msgspec.ValidationError, ValueError) as error:
            faults.append(f"{shown}, error {name}: {error}.")
    return rules, faults


class Matcher:
    """Few lines of a log fit any rule, so the shipped patterns are first tried all at once."""

    def __init__(self, rules: Sequence[MessageRule]) -> None:
        self.rules = rules
        self._users = [index for index, rule in enumerate(rules) if not rule.shipped]
        self._patterns: dict[int, _Pattern] = {}

    @cached_property
    def _sieve(self) -> Any:
        from kernelscope.support.sieve import Sieve

        return Sieve({index: rule.match for index, rule in enumerate(self.rules) if rule.shipped})

    def _pattern(self, index: int) -> _Pattern:
        if index not in self._patterns:
            rule = self.rules[index]
            if rule.shipped:
                self._patterns[index] = re.compile(rule.match)
            else:
                from kernelscope.support.patterns import UserPattern

                self._patterns[index] = UserPattern(rule.match, rule.place)
        return self._patterns[index]

    def fitting(self, line: str) -> Iterator[tuple[MessageRule, Found]]:
        for index in sorted([*self._users, *self._sieve.hits(line)]):
            if found := self._pattern(index).search(line):
                yield self.rules[index], found


def shipped_file() -> Path:
    return rule_files.shipped_folder() / "errors.toml"


@cache
def _read(file: Path, modified_ns: int | None) -> list[MessageRule]:
    shipped = file == shipped_file()
    shown = f"rules/{file.name}" if shipped else str(file)
    rules, faults = rules_of(rule_files.read(file, shown, shipped=shipped).get("error", []), shown, shipped=shipped)
    if faults:
        raise KernelscopeError("\n".join(faults))
    return rules


@cache
def _shipped_matcher() -> Matcher:
    return Matcher(_read(shipped_file(), None))


def load(given: Sequence[Path] = ()) -> Matcher:
    files = rule_files.user_files(given)
    own = [
        rule for file in files for rule in _read(file.absolute(), file.stat().st_mtime_ns if file.exists() else None)
    ]
    return Matcher([*own, *_shipped_matcher().rules]) if own else _shipped_matcher()
