"""Telling from its percentages that a table has lost rows, or holds too many."""

import re
from collections.abc import Sequence
from math import inf

_PRECISION = r"fp32|fp16|bf16|tf32|int8|int4|fp8|half|float(?:16|32)?|best|qat|ptq"
_NAMES_A_PRECISION = re.compile(rf"(?<![a-z])(?:{_PRECISION})(?![a-z\d])", re.I)
_LABEL_WORD = re.compile(
    rf"{_PRECISION}|totals?|sum|time|over(?:all)?|all|layers|inference|latency|engine|model|mode|precision|trt|tensorrt"
    r"|with|in|for|of|the|and|results?|profile|run|ms",
    re.I,
)
LONGEST_LABEL = 80


def _whole_between(times: Sequence[float], percents: Sequence[float]) -> tuple[float, float]:
    """The least and the most that the table's total can be."""
    if not all(0 <= percent <= 100 for percent in percents):
        return 0.0, inf
    if max(percents, default=0) <= 1 and abs(sum(percents) - 1) < 0.02:  # a spreadsheet made fractions of them
        return 0.0, inf
    # Some versions round down, and some print whole percentages followed by ".0".
    step = 1.0 if all(percent == int(percent) for percent in percents) else 0.1
    rows = list(zip(times, percents, strict=True))
    return (
        max((100 * time / (percent + step) for time, percent in rows), default=0),
        min((100 * time / (percent - step) for time, percent in rows if percent > step), default=inf),
    )


def missing_time(times: Sequence[float], percents: Sequence[float]) -> float:
    """The time of the rows that were cut, where the percentages prove that some were."""
    shown, (at_least, _) = sum(times), _whole_between(times, percents)
    if at_least <= shown * 1.001:
        return 0.0
    time, percent = max(zip(times, percents, strict=True))
    return max(at_least, 100 * time / percent if percent else 0) - shown


def adds_up(times: Sequence[float], percents: Sequence[float]) -> bool:
    at_least, at_most = _whole_between(times, percents)
    return at_least / 1.001 <= sum(times) <= at_most * 1.001 < inf


def exceeds_the_whole(percent_sum: float, rows: int) -> bool:
    """By more than rounding can explain."""
    return percent_sum > 101 + rows * (0.5 if percent_sum == round(percent_sum) else 0.05)


def is_total(name: str) -> bool:
    return name.strip(" *`:|\"'").lower() in ("total", "sum", "totals")


def precisions_in(text: str) -> frozenset[str]:
    return frozenset(word.lower() for word in _NAMES_A_PRECISION.findall(text))


def is_label(text: str) -> bool:
    """Words that head or end a table, such as "INT8:" or "Total inference time", and name none of its rows."""
    words = re.findall(r"[^\W_]+", text) if len(text) <= LONGEST_LABEL and "/" not in text else []
    return all(map(_LABEL_WORD.fullmatch, words)) and bool(precisions_in(text) or re.search("(?i)total|all", text))
