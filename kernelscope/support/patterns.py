"""Users' regular expressions, run under a time budget."""

import math
import time

import regex

from kernelscope.support.errors import KernelscopeError

BUDGET_S = 1.0
BUDGET_PER_NAME_S = 0.001
LARGEST_EXPANSION = 100_000


class UserPattern:
    def __init__(self, pattern: str, place: str) -> None:
        # The compiler unrolls counted repeats, and has no timeout of its own.
        repeats = [max(1, int(number)) for number in regex.findall(r"\)\{(\d{1,12})", pattern)]
        widest = max(map(int, regex.findall(r"(?<!\))\{(\d{1,12})", pattern)), default=1)
        if math.prod(repeats) * widest > LARGEST_EXPANSION:
            raise ValueError("its counted repeats are too large. Use + or * instead")
        if "\b" in pattern:
            raise ValueError(r"in double quotes, \b is a backspace. Put the pattern in single quotes")
        try:
            self._compiled = regex.compile(pattern)
        except (regex.error, RecursionError, OverflowError) as error:
            raise ValueError(f"bad pattern ({error}). Put a backslash before a literal ( [ * + or ?") from None
        self._place = place
        self._left_s = BUDGET_S

    def search(self, name: str) -> "regex.Match[str] | None":
        began = time.process_time()
        self._left_s += BUDGET_PER_NAME_S
        try:
            return self._compiled.search(name, timeout=max(self._left_s, BUDGET_PER_NAME_S))
        except (TimeoutError, MemoryError):
            raise KernelscopeError(
                f"{self._place}: the pattern takes too long on {name[:60]!r}.\n"
                "Remove nested or overlapping repeats, such as (a+)+ or (a|aa)*."
            ) from None
        finally:
            self._left_s -= time.process_time() - began
