"""What a proposer offers, and what came of it."""

from typing import Literal, NamedTuple

from msgspec import Struct

from kernelscope.findings.comparing import LEAST_NOISE
from kernelscope.model.edits import Edit
from kernelscope.model.workload import Profile
from kernelscope.quantize.bound import Assessment
from kernelscope.quantize.scheme import Scheme
from kernelscope.search.moves import Move, Spent

Stage = Literal["compare", "emulate", "excerpt", "probe", "build", "judge", "race"]
"""
compare: the scheme runs quickly on the samples that steer.
emulate: its file runs on the CPU, on the samples that decide.
excerpt: the layers before one multiply are built alone, and timed or compared with the CPU.
probe:   such an excerpt is timed with one narrow profile and with the wide one, at the shape that the first is for.
build:   its engine is built, timed, traced, and run on the samples that decide.
judge:   the file or the engine of an earlier trial runs on the samples that were kept back.
race:    the finalists are timed in turns.
"""
FP16, FP16_COPY, ORIGINAL, FIXED = "fp16", "fp16-copy", "original", "fixed"
"""The names of the baselines, and in the last race of the best placement."""
BASELINES = (FP16, FP16_COPY, ORIGINAL)
EXCERPT, RIVALS_EXCERPT = "excerpt", "rivals-excerpt"
WRONG_AT_A_SHAPE = "wrong-at-a-shape"
"""The kind of a Failure."""
APART, LEAST_APART = 1.5, 0.005


def role_of(name: str) -> str:
    """An engine's name in the last race. There may be several FP16 copies, as there are several placements."""
    return FP16_COPY if name.startswith(FP16_COPY) else name if name in BASELINES else FIXED


def are_apart(error: float, expected: float) -> bool:
    """Whether an error is larger than another rounding of the same model explains."""
    return not error <= APART * expected + LEAST_APART


class Timed(NamedTuple):
    latency_ms: float
    noise_ms: float = 0.0

    def noise_beside(self, other: "Timed") -> float:
        least = LEAST_NOISE * max(self.latency_ms, other.latency_ms)
        return max(least, float((self.noise_ms**2 + other.noise_ms**2) ** 0.5))

    def beats(self, other: "Timed") -> bool:
        return self.latency_ms < other.latency_ms - self.noise_beside(other)


class Offer(Struct, frozen=True, kw_only=True):
    stage: Stage
    name: str = ""
    what: str = ""
    scheme: Scheme | None = None
    """None is the model as given."""
    parent: str | None = None
    """The trial that it judges."""
    beside: tuple[str, ...] = ()
    """The engines to time with it, besides FP16."""
    gain_ms: float = 0.0
    """What it is expected to win."""
    is_thorough: bool = False
    """Whether the builder must use its full effort."""
    is_begun: bool = False
    """Whether its engine has been building since the search began."""
    builds_after: int = 0
    """That must still be possible, for it to be of use."""
    closes: bool = False
    """Whether an answer needs it, so that it is tried even when the time is up."""
    step: int = 0
    """Its place in a sequence of its proposer's."""
    is_a_guess: bool = False
    """Whether it is worth a build only if it beats the first of `beside`, which two blocks can show."""
    cut: str = ""
    """The multiply before which an excerpt ends."""
    moves: tuple[Move, ...] = ()
    profiles: tuple[Profile, ...] | None = None
    """Empty for one over the whole workload. The loop fills in those of the engine that it is to beat."""
    proposer: str = ""


class Failure(NamedTuple):
    message: str
    kind: str | None = None
    nodes: tuple[str, ...] = ()


class Seen(NamedTuple):
    """A finding in an engine's trace."""

    id: str
    title: str
    cost_ms: float
    edits: tuple[Edit, ...] = ()


class Trial(Struct, kw_only=True):
    offer: Offer
    failure: Failure | None = None
    accuracy: Assessment | None = None
    """None where the outputs could not be compared."""
    int8_share: float | None = None
    int8_multiplies: int = 0
    estimate: float | None = None
    """Its time as a share of FP16's, where the release's facts tell that without a build."""
    parts: bool = False
    """Of an excerpt: whether its engine is much further from the floats than the CPU is."""
    times: dict[str, Timed] = {}
    """Of each engine in its race."""
    by_shape: dict[str, list[float]] = {}
    """The same engines' times at each of the workload's timed shapes. `times` are their weighted means."""
    memory_bytes: int | None = None
    spent: list[Spent] = []
    findings: list[Seen] = []
    build_s: float | None = None
    reused: bool = False
    error_on_all: float | None = None
    """Of a judgement: on every sample."""
    sample_s: float = 0.0
    """What one sample took to run."""
    seconds: float = 0.0
    ended_s: float = 0.0

    @property
    def name(self) -> str:
        return self.offer.name

    @property
    def scheme(self) -> Scheme:
        assert self.offer.scheme is not None
        return self.offer.scheme

    @property
    def is_baseline(self) -> bool:
        return role_of(self.name) != FIXED

    @property
    def may_pay(self) -> bool:
        return self.estimate is None or self.estimate < 1

    @property
    def error(self) -> float | None:
        return self.accuracy.error if self.accuracy else None

    @property
    def excess(self) -> float:
        """Above 1, the bound is broken."""
        return self.accuracy.excess if self.accuracy else 0.0

    @property
    def holds(self) -> bool:
        return self.failure is None and (self.accuracy is None or self.accuracy.holds)
