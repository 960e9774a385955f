"""Engines that TensorRT built wrongly from a sound file, and what they leave in doubt."""

from kernelscope.search.history import History
from kernelscope.search.trial import FP16, FP16_COPY, WRONG_AT_A_SHAPE, Trial, are_apart


def predicted_error(history: History, trial: Trial) -> float | None:
    """What the CPU found for an engine's scheme, on the same samples."""
    emulated = (*history.at("emulate"), *(history.draft.at("emulate") if history.draft else ()))
    return next((one.error for one in emulated if one.accuracy and one.offer.scheme == trial.offer.scheme), None)


def parts_from_the_cpu(history: History, trial: Trial) -> bool:
    """Whether an engine is much worse than its file, by more than FP16 explains. A copy may have mended FP16."""
    expected, floats = predicted_error(history, trial), filter(None, map(history.named, (FP16, FP16_COPY)))
    of_fp16 = min((one.error or 0 for one in floats), default=0)
    error = trial.error if trial.offer.stage == "build" else None
    return error is not None and expected is not None and are_apart(error - of_fp16, expected)


def _with_pairs(history: History) -> list[Trial]:
    return [trial for trial in history.at("build") if not trial.is_baseline]


def _builds_of(history: History, trial: Trial) -> list[Trial]:
    """Of its file, for the same shapes."""
    built = (one for one in history.at("build") if one.offer.scheme == trial.offer.scheme)
    return [one for one in built if (one.offer.profiles or ()) == (trial.offer.profiles or ())]


def is_right_by_chance(history: History, trial: Trial) -> bool:
    """Whether another build of its file is ruined. The builder chooses by timing, so a user's build may be either."""

    def is_ruined(other: Trial) -> bool:
        if other.failure:
            return other.failure.kind == WRONG_AT_A_SHAPE
        return other.excess > 1 and are_apart(other.error or 0, trial.error or 0)

    return not trial.failure and any(map(is_ruined, _builds_of(history, trial)))


def are_by_chance(history: History) -> bool:
    """Whether one file with pairs was built both rightly and wrongly. Then no engine can vouch for any such file."""
    return any(is_right_by_chance(history, trial) for trial in _with_pairs(history))


def is_unconfirmed(history: History, trial: Trial, *, rebuilds: bool) -> bool:
    """Once TensorRT has built a placement wrongly, another counts only if it was built as users will build it."""
    is_thorough = not rebuilds or any(one.offer.is_thorough and one.holds for one in _builds_of(history, trial))
    has_parted = any(parts_from_the_cpu(history, one) for one in _with_pairs(history))
    return has_parted and not (is_thorough or trial.is_baseline)


def is_in_doubt(history: History, trial: Trial, *, rebuilds: bool) -> bool:
    """Whether a user's build of its file might be wrong, although this one was right."""
    is_by_chance = is_right_by_chance(history, trial) if trial.is_baseline else are_by_chance(history)
    return is_by_chance or is_unconfirmed(history, trial, rebuilds=rebuilds)
