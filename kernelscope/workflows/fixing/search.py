"""The search for the fastest placement. It knows the GPU only through a `Lab`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from kernelscope.findings.comparing import LEAST_NOISE
from kernelscope.graph.net.index import Net
from kernelscope.graph.placement.choices import Choices, Key, Site
from kernelscope.model.fix import Status, Trial
from kernelscope.support import progress
from kernelscope.support.text import ms, one_line
from kernelscope.toolchain.versions import Release
from kernelscope.workflows.fixing import moves
from kernelscope.workflows.fixing.moves import Move, Spent, Survey, time_in

FP16, ORIGINAL, STATIC, FINAL = "fp16", "original", "repair", "final"
MOST_RETREATS = 3
"""Builds that may be spent on getting a first placement that builds and is accurate enough."""
LEAST_BLOCK_GAIN = 0.02
"""Of a block's time. Two builds of one block differ by about this much."""


class Timed(NamedTuple):
    latency_ms: float
    noise_ms: float
    error: float | None = None


def noise_between(one: Timed, other: Timed) -> float:
    return max(LEAST_NOISE * max(one.latency_ms, other.latency_ms), float((one.noise_ms**2 + other.noise_ms**2) ** 0.5))


def is_faster(one: Timed, other: Timed) -> bool:
    return one.latency_ms < other.latency_ms - noise_between(one, other)


class BuildFailed(Exception):
    """TensorRT's own words."""


class Lab(Protocol):
    net: Net
    release: Release

    def sites(self, choices: Choices) -> Sequence[Site]: ...

    def build(self, trial: Trial, choices: Choices | None, *, thoroughly: bool) -> None:
        """FP16 and the original have no choices. Fills in the trial's build time, or raises `BuildFailed`."""

    def race(self, names: Sequence[str]) -> dict[str, Timed]:
        """Times these engines in turns. FP16 is the first, and errors are against its outputs."""

    def spent(self, name: str) -> list[Spent]:
        """Empty if the engine could not be traced."""

    def accurate(self, choices: Choices, error: float, bound: float) -> Choices | None:
        """Choices with which an engine that had this error should keep within the bound."""

    def buildable(self, choices: Choices, complaint: str) -> Choices | None:
        """Choices that leave in float what the builder may have stumbled over."""

    def save(self, name: str) -> None:
        """Hand this trial's model to the user, in case nothing better comes."""


def decide(times: dict[str, Timed], candidate: str | None, bound: float | None) -> Status:
    """Nothing slower than the model as given, nothing past the bound, and no gain within noise."""

    def accurate(name: str | None) -> bool:
        return name in times and (bound is None or (times[name or ""].error or 0) <= bound)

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
class Search:
    """`best` and `times` are sound after every step, so that an interruption loses nothing."""

    lab: Lab
    max_builds: int
    bound: float | None
    with_original: bool
    rebuilds_the_winner: bool
    """Whether trials are built with less effort than the engine that is finally timed."""
    trials: list[Trial] = field(default_factory=list)
    choices: dict[str, Choices] = field(default_factory=dict)
    for_accuracy: Choices = field(default_factory=dict)
    best: str | None = None
    times: dict[str, Timed] = field(default_factory=dict)
    _tested: dict[str, Choices] = field(default_factory=dict)

    @property
    def builds(self) -> int:
        return sum(not trial.reused for trial in self.trials)

    def _build(self, name: str, what: str, choices: Choices | None, *, thoroughly: bool = False) -> Trial:
        trial = Trial(name=name, what=what)
        try:
            self.lab.build(trial, choices, thoroughly=thoroughly or not self.rebuilds_the_winner)
            self.choices[name] = choices or {}
        except BuildFailed as error:
            trial.failure = one_line(error)
            progress.say(f"  {name}: did not build. {trial.failure[:200]}")
        self.trials.append(trial)
        return trial

    def _race(self, *names: str | None) -> dict[str, Timed]:
        times = self.lab.race(list(dict.fromkeys(name for name in (FP16, *names) if name in self.choices and name)))
        self.times |= times
        for trial in self.trials:
            if (timed := times.get(trial.name)) is None:
                continue
            if trial.latency_ms is None:
                error = "" if timed.error is None else f", error {timed.error:.1%}"
                progress.say(f"  {trial.name}: {ms(timed.latency_ms)} ms{error} ({trial.what})")
            trial.latency_ms, _, trial.error = timed
        return times

    def _is_accurate(self, timed: Timed) -> bool:
        return self.bound is None or (timed.error or 0) <= self.bound

    def _lead(self, name: str) -> None:
        self.best = name
        if decide(self.times, name, self.bound) == "fixed":
            self.lab.save(name)

    def _first_placement(self) -> None:
        choices: Choices | None = {}
        name, what = STATIC, "the edits that lint gives"
        for attempt in range(1, MOST_RETREATS + 2):
            if choices is None or self.builds >= self.max_builds:
                return
            trial = self._build(name, what, choices)
            name = f"{STATIC}-{attempt + 1}"
            if trial.failure:
                choices, what = self.lab.buildable(choices, trial.failure), "float where the builder failed"
            elif self._is_accurate(timed := self._race(ORIGINAL, trial.name)[trial.name]):
                self._tested[trial.name] = {}
                self._lead(trial.name)
                return
            else:
                before, what = choices, "float for the layers that cost most accuracy"
                choices = self.lab.accurate(choices, timed.error or 0, self.bound or 0)
                self.for_accuracy = {**self.for_accuracy, **dict((choices or {}).items() - before.items())}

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

    def _explore(self) -> Choices:
        """Returns the choices that should be the fastest, which may not have been built together yet."""
        assert self.best is not None
        lab, believed = self.lab, dict(self.choices[self.best])
        spent, gain_ms = lab.spent(self.best), 0.0  # of `believed`, and what that should gain over the best engine
        rivals = {name: lab.spent(name) for name in (FP16, ORIGINAL) if name in self.choices}
        tried = {(site.key, answer) for site in lab.sites(believed) if site.key in believed for answer in site.options}
        while spent and self.builds + 1 + (self.rebuilds_the_winner or gain_ms > 0) <= self.max_builds:
            tested = moves.independent(Survey(lab.net, lab.release, spent, rivals).moves(lab.sites(believed), tried))
            if not tested:
                break
            answers: dict[Key, str] = {key: answer for move in tested for key, answer in move.choices.items()}
            tried |= {
                *answers.items(),
                *((site.key, site.chosen) for site in lab.sites(believed) if site.key in answers),
            }
            name = f"trial-{len(self._tested)}"
            self._tested[name] = answers
            if self._build(name, "; ".join(dict.fromkeys(move.what for move in tested)), believed | answers).failure:
                continue
            times = self._race(self.best, name)
            if not self._is_accurate(times[name]):
                continue
            expected_ms = times[self.best].latency_ms - gain_ms
            for move in self._winners(tested, name, spent, expected_ms):
                theirs = lab.spent(name) or spent
                won = time_in(spent, move.region) - time_in(theirs, move.region)
                expected_ms = times[name].latency_ms if len(tested) == 1 else expected_ms - won
                believed |= move.choices
                spent = _spliced(spent, theirs, move.region)
            if is_faster(times[name], times[self.best]):
                self._lead(name)
            gain_ms = times[self.best].latency_ms - expected_ms
        worthwhile = gain_ms > noise_between(self.times[self.best], self.times[self.best])
        return believed if worthwhile else self.choices[self.best]

    def run(self) -> None:
        if failure := self._build(FP16, "the model without Q/DQ", None, thoroughly=True).failure:
            raise BuildFailed(failure)
        if self.with_original:
            self._build(ORIGINAL, "the model as given", None, thoroughly=True)
        self._first_placement()
        if self.best is None:
            return
        believed = self._explore()
        is_new = believed != self.choices[self.best]
        if (is_new or self.rebuilds_the_winner) and self.builds < self.max_builds:
            what = "the choices that won, together" if is_new else f"{self.best}, built with full effort"
            if not self._build(FINAL, what, believed, thoroughly=True).failure:
                times = self._race(self.best, FINAL)
                wins = (
                    is_faster(times[FINAL], times[self.best])
                    if is_new
                    else not is_faster(times[self.best], times[FINAL])
                )
                if wins and self._is_accurate(times[FINAL]):
                    self._lead(FINAL)

    def mark_kept(self, status: Status) -> None:
        kept = self.choices[self.best].items() if self.best and status == "fixed" else None
        delivered = {"fixed": self.best, "unchanged": ORIGINAL, "keep-fp16": FP16}.get(status)
        for trial in self.trials:
            answers = self._tested.get(trial.name)
            contributed = kept is not None and answers is not None and (not answers or bool(answers.items() & kept))
            trial.kept = trial.name == delivered or contributed


def _spliced(mine: Sequence[Spent], theirs: Sequence[Spent], region: set[str]) -> list[Spent]:
    """My layers, with theirs in place of those in the region."""
    inside = [row for row in theirs if region.intersection(row.nodes)]
    replaced = region.union(*(row.nodes for row in inside))
    first = next((at for at, row in enumerate(mine) if replaced.intersection(row.nodes)), len(mine))
    return [*mine[:first], *inside, *(row for row in mine[first:] if not replaced.intersection(row.nodes))]
