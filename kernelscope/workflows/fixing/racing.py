"""The search's measured half: which placement is the fastest. It knows the GPU only through a `Lab`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from kernelscope.capture.failures import BuildError
from kernelscope.findings.comparing import LEAST_NOISE
from kernelscope.graph.net.index import Net
from kernelscope.graph.placement.choices import Key, Site
from kernelscope.model.fix import Status, Trial
from kernelscope.quantize.scheme import Scheme
from kernelscope.support import progress
from kernelscope.support.text import ms, one_line
from kernelscope.toolchain.versions import Release
from kernelscope.workflows.fixing import moves
from kernelscope.workflows.fixing.clock import Clock
from kernelscope.workflows.fixing.moves import BlockTimes, Move, Spent, time_in

FP16, FP16_COPY, ORIGINAL, STATIC, FINAL = "fp16", "fp16-copy", "original", "repair", "final"
FIXED = "fixed"
DELIVERED = {"fixed": FIXED, "unchanged": ORIGINAL, "keep-fp16": FP16}
"""The finalist that each status stands for."""
BASELINES = {
    FP16: "the model without Q/DQ",
    FP16_COPY: "the same, with FP16 in the file",
    ORIGINAL: "the model as given",
}
MOST_RETREATS = 3
"""Rounds that may be spent on getting a first placement that builds and is accurate enough."""
LEAST_BLOCK_GAIN = 0.02
"""Of a block's time. Two builds of one block differ by about this much."""


class Timed(NamedTuple):
    """`excess` is above 1 where the engine's outputs are past the bound."""

    latency_ms: float
    noise_ms: float
    error: float | None = None
    excess: float = 0.0


def noise_between(one: Timed, other: Timed) -> float:
    return max(LEAST_NOISE * max(one.latency_ms, other.latency_ms), float((one.noise_ms**2 + other.noise_ms**2) ** 0.5))


def is_faster(one: Timed, other: Timed) -> bool:
    return one.latency_ms < other.latency_ms - noise_between(one, other)


class Lab(Protocol):
    net: Net
    release: Release

    def sites(self, scheme: Scheme) -> Sequence[Site]: ...

    def build(self, trial: Trial, scheme: Scheme | None, *, thoroughly: bool) -> None:
        """A baseline has no scheme. Fills in the trial's build time, or raises `BuildError`."""

    def race(self, names: Sequence[str]) -> dict[str, Timed]:
        """Times these engines in turns, and judges their outputs."""

    def spent(self, name: str) -> list[Spent]:
        """Empty if the engine could not be traced."""

    def accurate(self, name: str) -> Iterable[tuple[str, Scheme]]:
        """Schemes that should keep within the bound where this engine did not, and what each does."""

    def buildable(self, scheme: Scheme, failure: BuildError) -> Scheme | None:
        """With what the builder may have stumbled over in float."""


def decide(times: dict[str, Timed], candidate: str | None) -> Status:
    """Nothing slower than the model as given, nothing past the bound, and no gain within noise."""

    def accurate(name: str | None) -> bool:
        return name in times and times[name or ""].excess <= 1

    def beats(name: str | None, other: str) -> bool:
        return other not in times or is_faster(times[name or ""], times[other])

    def loses_to_the_original(name: str) -> bool:
        return ORIGINAL in times and is_faster(times[ORIGINAL], times[name])

    viable = candidate and accurate(candidate) and beats(candidate, FP16) and not loses_to_the_original(candidate)
    if viable and (beats(candidate, ORIGINAL) or not accurate(ORIGINAL)):
        return "fixed"
    if accurate(ORIGINAL) and beats(ORIGINAL, FP16):
        return "unchanged"
    return "not-written" if loses_to_the_original(FP16) else "keep-fp16"


@dataclass
class Racing:
    """`best` and `times` are sound after every step, so that an interruption loses nothing."""

    lab: Lab
    max_builds: int
    rebuilds_the_winner: bool
    """Whether trials are built with less effort than the engine that is finally timed."""
    clock: Clock = field(default_factory=lambda: Clock(None))
    trials: list[Trial] = field(default_factory=list)
    schemes: dict[str, Scheme | None] = field(default_factory=dict)
    failures: dict[str, BuildError] = field(default_factory=dict)
    best: str | None = None
    times: dict[str, Timed] = field(default_factory=dict)
    tested: dict[str, dict[Key, str]] = field(default_factory=dict)
    _round_s: float = 0.0

    @property
    def builds(self) -> int:
        return sum(not trial.reused for trial in self.trials)

    @property
    def rival(self) -> str:
        """The fastest float engine that keeps the accuracy."""
        copy = self.times.get(FP16_COPY)
        return FP16_COPY if copy and copy.excess <= 1 and is_faster(copy, self.times[FP16]) else FP16

    @property
    def finalists(self) -> dict[str, str]:
        """The engines of the last race, by the names that they have in it."""
        wanted = {FP16: self.rival, ORIGINAL: ORIGINAL, FIXED: self.best}
        return {name: trial for name, trial in wanted.items() if trial and trial in self.schemes}

    def scheme(self, name: str) -> Scheme:
        scheme = self.schemes[name]
        assert scheme is not None
        return scheme

    def _has_room(self, builds: int) -> bool:
        in_time = self.clock.allows(builds * self._round_s, has_a_model=self.best is not None)
        return in_time and self.builds + builds <= self.max_builds

    def build(self, name: str, what: str, scheme: Scheme | None, *, thoroughly: bool = False) -> bool:
        trial = Trial(name=name, what=what)
        try:
            self.lab.build(trial, scheme, thoroughly=thoroughly or not self.rebuilds_the_winner)
            self.schemes[name] = scheme
        except BuildError as error:
            if name == FP16 or error.kind == "disk-full":
                raise
            trial.failure, self.failures[name] = one_line(error), error
            progress.say(f"  {name}: did not build. {trial.failure[:200]}")
        self.trials.append(trial)
        return name in self.schemes

    def _race(self, *names: str | None) -> dict[str, Timed]:
        times = self.lab.race(list(dict.fromkeys(name for name in (FP16, *names) if name in self.schemes and name)))
        self.times |= times
        for trial in self.trials:
            if (timed := times.get(trial.name)) is None:
                continue
            if trial.latency_ms is None:
                error = (
                    ""
                    if timed.error is None
                    else f", error {timed.error:.1%}" + ", past the bound" * (timed.excess > 1)
                )
                progress.say(f"  {trial.name}: {ms(timed.latency_ms)} ms{error} ({trial.what})")
            trial.latency_ms, trial.error = timed.latency_ms, timed.error
        return times

    def retreat_from(self, name: str) -> None:
        if self._has_room(1):
            self._first_placement(self.lab.accurate(name))

    def _first_placement(self, waiting: Iterable[tuple[str, Scheme]]) -> None:
        for _ in range(MOST_RETREATS + 1):
            name = None
            for what, scheme in waiting:
                if name and not self._has_room(1):
                    break
                began, count = self.clock.elapsed_s, sum(one.name.startswith(STATIC) for one in self.trials)
                name = f"{STATIC}-{count + 1}" if count else STATIC
                if self.build(name, what, scheme):
                    times = self._race(FP16_COPY, ORIGINAL, self.best, name)
                    if times[name].excess <= 1 and (self.best is None or is_faster(times[name], times[self.best])):
                        self.best = name
                self._round_s = self.clock.elapsed_s - began
            if self.best or name is None or not self._has_room(1):
                break
            if name in self.failures:
                other = self.lab.buildable(scheme, self.failures[name])
                waiting = [("float where the builder failed", other)] if other else []
            else:
                waiting = self.lab.accurate(name)
        self.tested |= {self.best: {}} if self.best else {}

    def _winners(self, tested: Sequence[Move], name: str, spent: list[Spent], expected_ms: float) -> list[Move]:
        """Each move by the time of its own blocks. One move alone is judged by the whole engine's."""
        gain_ms = expected_ms - self.times[name].latency_ms
        noise_ms = noise_between(self.times[name], self.times[self.best or name])
        if len(tested) == 1 or not (theirs := self.lab.spent(name)):
            return list(tested) if gain_ms > noise_ms else []
        return [
            move
            for move in tested
            if time_in(theirs, move.region) < (1 - LEAST_BLOCK_GAIN) * time_in(spent, move.region)
        ]

    def _explore(self) -> Scheme:
        """Returns the scheme that should be the fastest, which may not have been built yet."""
        assert self.best is not None
        lab, believed = self.lab, self.scheme(self.best)
        if not self._has_room(1 + self.rebuilds_the_winner):
            return believed
        spent, gain_ms = lab.spent(self.best), 0.0  # of `believed`, and what that should gain over the best engine
        rivals = {name: lab.spent(name) for name in (FP16, ORIGINAL) if name in self.schemes}
        settled = believed.choices
        tried = {(site.key, answer) for site in lab.sites(believed) if site.key in settled for answer in site.options}
        while spent and self._has_room(1 + (self.rebuilds_the_winner or gain_ms > 0)):
            tested = moves.independent(
                BlockTimes(lab.net, lab.release, spent, rivals).moves(lab.sites(believed), tried)
            )
            if not tested:
                break
            answers: dict[Key, str] = {key: answer for move in tested for key, answer in move.choices.items()}
            tried |= {
                *answers.items(),
                *((site.key, site.chosen) for site in lab.sites(believed) if site.key in answers),
            }
            name = f"trial-{len(self.tested)}"
            self.tested[name] = answers
            if not self.build(name, "; ".join(dict.fromkeys(move.what for move in tested)), believed.choosing(answers)):
                continue
            times = self._race(self.best, name)
            if times[name].excess > 1:
                continue
            expected_ms = times[self.best].latency_ms - gain_ms
            for move in self._winners(tested, name, spent, expected_ms):
                theirs = lab.spent(name) or spent
                won = time_in(spent, move.region) - time_in(theirs, move.region)
                expected_ms = times[name].latency_ms if len(tested) == 1 else expected_ms - won
                believed = believed.choosing(move.choices)
                spent = _spliced(spent, theirs, move.region)
            if is_faster(times[name], times[self.best]):
                self.best = name
            gain_ms = times[self.best].latency_ms - expected_ms
        worthwhile = gain_ms > noise_between(self.times[self.best], self.times[self.best])
        return believed if worthwhile else self.scheme(self.best)

    def run(self, start: Scheme, *, explores: bool = True) -> None:
        """The baselines have been built."""
        self._first_placement([("the edits that lint gives", start)])
        if self.best is None:
            return
        believed = self._explore() if explores else self.scheme(self.best)
        is_new = believed != self.scheme(self.best)
        if (is_new or self.rebuilds_the_winner) and self._has_room(1):
            what = "the choices that won, together" if is_new else f"{self.best}, built with full effort"
            if self.build(FINAL, what, believed, thoroughly=True):
                times = self._race(self.best, FINAL)
                wins = (
                    is_faster(times[FINAL], times[self.best])
                    if is_new
                    else not is_faster(times[self.best], times[FINAL])
                )
                if wins and times[FINAL].excess <= 1:
                    self.best = FINAL
        self._settle_doubts(self.best)

    def _settle_doubts(self, best: str) -> None:
        """Clocks drift between races, so the engines that seem faster than the winner are timed beside it again."""
        within = (name for name, time in self.times.items() if self.schemes[name] and time.excess <= 1)
        if doubts := [name for name in within if is_faster(self.times[name], self.times[best])]:
            times = self._race(best, *doubts)
            if is_faster(times[fastest := min(doubts, key=lambda name: times[name].latency_ms)], times[best]):
                self.best = fastest

    def mark_kept(self, status: Status) -> None:
        kept = self.scheme(self.best).choices.items() if self.best and status == "fixed" else None
        delivered = self.finalists.get(DELIVERED.get(status, ""))
        for trial in self.trials:
            answers = self.tested.get(trial.name)
            contributed = kept is not None and answers is not None and (not answers or bool(answers.items() & kept))
            trial.kept = trial.name == delivered or contributed


def _spliced(mine: Sequence[Spent], theirs: Sequence[Spent], region: set[str]) -> list[Spent]:
    """My layers, with theirs in place of those in the region."""
    inside = [row for row in theirs if region.intersection(row.nodes)]
    replaced = region.union(*(row.nodes for row in inside))
    first = next((at for at, row in enumerate(mine) if replaced.intersection(row.nodes)), len(mine))
    return [*mine[:first], *inside, *(row for row in mine[first:] if not replaced.intersection(row.nodes))]
