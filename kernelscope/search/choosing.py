"""Which trial leads. It is worked out from the history alone, so there is an answer at every moment."""

from collections.abc import Collection, Mapping
from itertools import takewhile
from math import inf, log2
from typing import NamedTuple

from kernelscope.model.fix import Status
from kernelscope.quantize.scheme import Scheme
from kernelscope.search import wrong_builds
from kernelscope.search.history import History
from kernelscope.search.problem import Problem
from kernelscope.search.trial import FIXED, FP16, FP16_COPY, ORIGINAL, Timed, Trial, role_of

LEAST_HELP = 0.98
"""A remedy must bring the loss under this share of what it was."""
MARGIN = 0.85
"""Of the bound. The samples that decide flatter a model, so one that follows a failed judgement aims under it."""
PRICE_OF_MEMORY = 0.02
"""Of the time. Other profiles must win this much for each doubling of the engine's memory."""
DISTURBED = 1.15
"""A race in which FP16 took this many times its time in another shared the GPU. Waiting makes engines look alike."""
MOST_JUDGEMENTS = 4
"""Each is another chance for a bad model to pass."""


def helpful_remedies(history: History) -> list[Trial]:
    """The first comparison, and each that beat the one before it in this list."""
    kept: list[Trial] = []
    least = inf
    for trial in history.at("compare"):
        if trial.accuracy and (not kept or trial.accuracy.loss < LEAST_HELP * least):
            kept.append(trial)
            least = trial.accuracy.loss
    return kept


def remedied(problem: Problem, history: History) -> Scheme:
    kept = helpful_remedies(history)
    return kept[-1].scheme if kept else problem.start


def is_promising(history: History) -> bool:
    """Whether the remedied scheme was well within the bound on the samples that steer."""
    return any(trial.excess <= MARGIN for trial in helpful_remedies(history))


def placements(problem: Problem, history: History) -> list[Trial]:
    """The models that could be delivered, but for the baselines. A retreat that leaves no pair is none."""
    made = history.at("build" if problem.limits.is_measured else "emulate")
    made = [trial for trial in made if not (trial.is_baseline or trial.failure)]
    return [trial for trial in made if trial.int8_multiplies or trial is made[0]]


def failed_judgements(history: History) -> list[Trial]:
    return [trial for trial in history.at("judge") if not trial.holds and role_of(trial.offer.parent or "") == FIXED]


def aim(history: History) -> float:
    """The excess that a placement may have on the samples that decide. Each failed judgement lowers it."""
    aims = [1.0]
    for judgement in failed_judgements(history):
        if (judged := history.named(judgement.offer.parent)) and judgement.accuracy:
            aims.append(MARGIN * judged.excess / max(judgement.accuracy.excess, judgement.accuracy.doubt))
    return min(aims)


def is_accurate(history: History, trial: Trial) -> bool:
    """As far as is known."""
    if judgement := history.judgement(trial.name):
        return judgement.holds
    if trial.is_baseline:
        return trial.excess <= 1
    return trial.excess <= aim(history) and len(failed_judgements(history)) < MOST_JUDGEMENTS


def _has_given_up(problem: Problem, history: History) -> bool:
    """Whether the draft tried every retreat that could pay, in vain."""
    draft = history.draft
    if draft is None or draft.stopped_by or best(problem.draft, draft):
        return False
    return any(trial.may_pay for trial in placements(problem.draft, draft))


def _could_win(history: History, trial: Trial) -> bool:
    """Where floats beside pairs are slow, a retreat is slower still."""
    if trial.offer.stage == "emulate" or trial.estimate is None:
        return trial.may_pay
    rival = fastest_fp16(history)
    return rival is None or time_of(history, trial.name).beats(time_of(history, rival.name))


def first_if_inaccurate(problem: Problem, history: History) -> Trial | None:
    """The first placement, where a safer one is needed and could still be judged."""
    made = [trial for trial in placements(problem, history) if not wrong_builds.parts_from_the_cpu(history, trial)]
    can_go_on = problem.limits.searches and problem.evaluator and len(failed_judgements(history)) < MOST_JUDGEMENTS
    if not (made and can_go_on) or is_accurate(history, made[0]) or _has_given_up(problem, history):
        return None
    has_passed = any(_has_passed(history, trial) for trial in made)
    return made[0] if _could_win(history, made[0]) and not has_passed else None


def has_a_final_build(history: History) -> bool:
    """Whether a placement was built with full effort since the last judgement."""
    since = takewhile(lambda trial: trial.offer.stage != "judge", reversed(history.trials))
    return any(trial.offer.is_thorough and not trial.is_baseline for trial in since)


def time_of(history: History, name: str) -> Timed:
    """Clocks drift between races. So it is this engine's latest calm time, as if FP16 had run as in the last."""
    races = [trial.times for trial in history.at("build") if trial.times]
    entered = [times for times in races if name in times]
    calm_ms = DISTURBED * min(times[FP16].latency_ms for times in entered)
    own = next(times for times in reversed(entered) if name == FP16 or times[FP16].latency_ms <= calm_ms)
    drift = races[-1][FP16].latency_ms / own[FP16].latency_ms
    return Timed(own[name].latency_ms * drift, own[name].noise_ms * drift)


def _price_of_memory(trial: Trial, leader: Trial) -> float:
    ratio = trial.memory_bytes / leader.memory_bytes if trial.memory_bytes and leader.memory_bytes else 1
    return 1 + PRICE_OF_MEMORY * log2(ratio)


def _replaces(history: History, trial: Trial, leader: Trial) -> bool:
    if trial.offer.stage == "emulate":
        return (cost(history, trial), trial.excess) < (cost(history, leader), leader.excess)
    mine, theirs = time_of(history, trial.name), time_of(history, leader.name)
    if (trial.offer.profiles or ()) != (leader.offer.profiles or ()):
        return Timed(mine.latency_ms * _price_of_memory(trial, leader), mine.noise_ms).beats(theirs)
    return not theirs.beats(mine) if trial.offer.scheme == leader.offer.scheme else mine.beats(theirs)


def best(problem: Problem, history: History) -> Trial | None:
    """The fastest accurate placement. A later one must win by more than the noise, unless it is a better build."""
    leader = None
    for trial in () if wrong_builds.are_by_chance(history) else placements(problem, history):
        if _has_passed(history, trial):
            return trial
        if not (trial.may_pay or problem.limits.is_measured):
            continue
        if is_accurate(history, trial) and (leader is None or _replaces(history, trial, leader)):
            leader = trial
    return leader


def _best_copy(history: History) -> Trial | None:
    leader = None
    for trial in history.at("build"):
        is_sound = role_of(trial.name) == FP16_COPY and not trial.failure and is_accurate(history, trial)
        is_sound = is_sound and not wrong_builds.is_right_by_chance(history, trial)
        if is_sound and (leader is None or _replaces(history, trial, leader)):
            leader = trial
    return leader


def fastest_fp16(history: History) -> Trial | None:
    """The plain build, unless a copy is faster or is the only one within the bound."""
    plain, copy = history.named(FP16), _best_copy(history)
    if plain is None or copy is None:
        return plain
    wins = (
        _replaces(history, copy, plain)
        if copy.offer.profiles
        else time_of(history, copy.name).beats(time_of(history, FP16))
    )
    return copy if wins or not is_accurate(history, plain) else plain


def favourite(problem: Problem, history: History) -> Trial | None:
    """The engine that would win as things stand, whatever its precision."""
    engines = filter(None, (fastest_fp16(history), best(problem, history))) if problem.limits.is_measured else ()
    return min(engines, key=lambda trial: (not is_accurate(history, trial), cost(history, trial)), default=None)


def lag_ms(problem: Problem, history: History, trial: Trial) -> float:
    """What an engine must win to become the favourite."""
    return cost(history, trial) - cost(history, favourite(problem, history) or trial)


def cost(history: History, trial: Trial) -> float:
    """Without a GPU, the estimate stands for the speed, or else the share of INT8, or the number of its multiplies."""
    if trial.offer.stage == "build":
        return time_of(history, trial.name).latency_ms
    if trial.estimate is not None:
        return trial.estimate - 1
    return -trial.int8_multiplies * 1e-9 if trial.int8_share is None else -trial.int8_share


def front(history: History, trials: Collection[Trial]) -> list[Trial]:
    """Those that no other beats on both counts, the fastest first."""
    kept: list[Trial] = []
    for trial in sorted(trials, key=lambda trial: (cost(history, trial), trial.excess)):
        if not kept or trial.excess < kept[-1].excess:
            kept.append(trial)
    return kept


def finalists(problem: Problem, history: History) -> dict[str, Trial]:
    """The engines of the last race, by the names that they have in it."""
    rivals = (history.named(FP16), fastest_fp16(history), history.named(ORIGINAL), best(problem, history))
    return {
        role_of(trial.name): trial
        for trial in filter(None, rivals)
        if not wrong_builds.is_unconfirmed(history, trial, rebuilds=problem.limits.rebuilds)
    }


def decide(times: Mapping[str, Timed], accurate: Collection[str]) -> tuple[Status, str | None]:
    """The status and the finalist to deliver: none past the bound or slower than before, and no gain within noise."""
    floats = [name for name in (FP16, FP16_COPY) if name in accurate]
    rival = min(floats, key=lambda name: times[name].latency_ms, default=None)

    def beats(name: str, other: str | None) -> bool:
        return other not in times or times[name].beats(times[other or ""])

    def is_no_slower(name: str) -> bool:
        return ORIGINAL not in times or not times[ORIGINAL].beats(times[name])

    is_viable = FIXED in accurate and beats(FIXED, rival) and is_no_slower(FIXED)
    if is_viable and (beats(FIXED, ORIGINAL) or ORIGINAL not in accurate):
        return "fixed", FIXED
    if ORIGINAL in accurate and beats(ORIGINAL, rival):
        return "unchanged", ORIGINAL
    return ("keep-fp16", rival) if rival and is_no_slower(rival) else ("not-written", None)


class Choice(NamedTuple):
    """`role` is the winner's name in the last race."""

    status: Status
    winner: Trial | None = None
    role: str | None = None


def _has_passed(history: History, trial: Trial) -> bool:
    judgement = history.judgement(trial.name)
    return judgement is not None and judgement.holds


def choose(problem: Problem, history: History) -> Choice:
    """Only what the samples that were kept back have passed."""
    if not problem.limits.is_measured:
        models: list[tuple[Status, Trial | None]] = [
            ("fixed", best(problem, history)),
            ("keep-fp16", history.named(FP16_COPY)),
        ]
        passed = (Choice(status, trial) for status, trial in models if trial and _has_passed(history, trial))
        return next(passed, Choice("not-written"))
    if not (races := history.at("race")):
        return Choice("not-written")
    raced = finalists(problem, history)
    status, role = decide(races[-1].times, [role for role, trial in raced.items() if _has_passed(history, trial)])
    return Choice(status, raced[role] if role else None, role)


def falls_back(problem: Problem, history: History) -> bool:
    """Whether the search was stopped before it could time what its draft chose, and has nothing better."""
    drafted = choose(problem.draft, history.draft).winner if history.draft and history.stopped_by else None
    if drafted is None or best(problem, history) or problem.overflowing:
        return False
    was_built = any(trial.offer.scheme == drafted.offer.scheme for trial in history.at("build"))
    return not (was_built and history.at("race"))
