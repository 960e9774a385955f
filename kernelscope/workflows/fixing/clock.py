"""The time that a search has."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from kernelscope.support import progress

PATIENCE_S = 600.0
"""Without --time-limit, a search that has a model stops improving it after this long."""


class OutOfTime(BaseException):
    """The search must deliver what it has. Like Ctrl-C, it can come in any step, and is no failure of that step."""


@dataclass
class Clock:
    """`reserve_s` is what verifying and delivering a model is expected to take."""

    limit_s: float | None
    reserve_s: float = 0.0
    began: float = field(default_factory=time.monotonic)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.began

    def allows(self, seconds: float = 0.0, *, has_a_model: bool) -> bool:
        if self.limit_s is None:
            return not has_a_model or self.elapsed_s + seconds < PATIENCE_S
        return self.elapsed_s + seconds + self.reserve_s < self.limit_s

    def check(self, *, has_a_model: bool) -> None:
        if not self.allows(has_a_model=has_a_model):
            raise OutOfTime

    def keeping_time(self, has_a_model: Callable[[], bool]) -> AbstractContextManager[None]:
        """The work inside stops between two batches or layers, once the time is up."""
        return progress.checking(lambda: self.check(has_a_model=has_a_model()))
