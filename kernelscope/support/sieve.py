"""Which of the shipped rules can match a name, from one pass over it."""

import re
from collections.abc import Mapping

import re2

_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])*\]|\(\?<?[=!]|.", re.S)
MEMORY_BYTES = 64 << 20
"""A bound on the automaton, which grows with the variety of the names."""


def _without_lookarounds(pattern: str) -> str:
    """RE2 has none. Without them a pattern matches all that it did, and more."""
    kept, depth = [], 0
    for token in _TOKEN.findall(pattern):
        if depth or token.startswith("(?"):
            depth += token.startswith("(") - (token == ")")
        else:
            kept.append(token)
    return "".join(kept)


class Sieve:
    """`unsure` are the rules that a hit does not prove."""

    def __init__(self, patterns: Mapping[int, str]) -> None:
        options = re2.Options()
        options.max_mem = MEMORY_BYTES
        self._set, self._rules, self.unsure = re2.Set.SearchSet(options), list(patterns), set[int]()
        for rule, pattern in patterns.items():
            self._set.Add(wider := _without_lookarounds(pattern))
            self.unsure.update([rule] * (wider != pattern))
        self._set.Compile()

    def hits(self, name: str) -> tuple[int, ...]:
        return tuple(map(self._rules.__getitem__, self._set.Match(name.encode(errors="replace")) or ()))
