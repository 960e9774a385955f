"""The time that a search has."""

import time
from dataclasses import dataclass, field

PATIENCE_S = 600.0
"""Without --time-limit, a search that has a model stops improving it after this long."""


class OutOfTime(Exception):
    """The search must deliver what it has."""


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
