"""What a release of TensorRT accepts, from rules/facts/tensorrt.toml and the user's own rows."""

import difflib
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from kernelscope.support.errors import KernelscopeError
from kernelscope.toolchain import rule_files

Version = tuple[int, int]
LAST_MINOR = 99
"""A bare major version stands for its last release."""
_SPAN = re.compile(r"(?:(\d+)(?:\.(\d+))?)?(-(?:(\d+)(?:\.(\d+))?)?)?")


class Features(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """docs/rules.md says what each means."""

    newest_release: str
    always_strongly_typed: bool
    newest_opset: int
    types: frozenset[str]
    blocked_types: frozenset[str]
    mixed_types: bool
    uint8_pairs: bool
    optional_zero_point: bool
    optional_kernel_shape: bool
    scalar_pairs: bool
    cast_inside_pair: bool
    half_scales: bool
    types_with_matching_scales: frozenset[str]
    default_axis: int
    per_channel_activations: bool
    any_axis: bool
    depthwise_add: bool
    deconv_axis: Literal[0, 1]
    deconv_group_channels: int
    int8_image_windows: tuple[int, ...]
    int8_attention_heads: tuple[int, ...]
    masked_int8_attention_heads: tuple[int, ...]
    fp32_beside_pairs: bool
    int8_attention_length: int
    largest_top_k: int
    fp8_conv_channels: int
    fp8_conv_window: int
    fp8_conv_fallback: bool
    stored_scalars: bool
    branches_of_two_shapes: bool
    folds_known_conditions: bool
    int8_gelu_into_float: bool
    pair_behind_float_attention: bool
    tokens_on_two_axes: bool
    bias_for_each_head: bool


FEATURES = {field.encode_name: field.type for field in msgspec.structs.fields(Features)}


class Row(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Gives a `feature` its value, or says whether `operators` are built, or in which forms."""

    source: str
    versions: list[str] = []
    feature: str | None = None
    operators: list[str] = []
    value: Any = None
    attributes: dict[str, list[int | float | str]] = {}
    outputs: int | None = None
    floats: list[str] = []
    ranks: list[int] = []
    never_holds: dict[str, list[str]] = {}
    lower_case: list[str] = []
    last_opset: int | None = None
    instead: str | None = None
    verified: bool = True
    toolkit: str | None = None
    quantizes: bool = False

    @property
    def is_limit(self) -> bool:
        of_attributes = self.attributes or self.never_holds or self.lower_case
        return bool(of_attributes or self.outputs or self.floats or self.ranks or self.last_opset)

    def covers(self, version: Version | None) -> bool:
        return covers(self.versions, version)


def covers(versions: Sequence[str], version: Version | None) -> bool:
    """None stands for TensorRT-RTX. An empty list covers every release."""
    spans = [_span(text) for text in versions]
    return not spans or any(
        span[0] <= version <= span[1] if span and version else not (span or version) for span in spans
    )


def _span(text: str) -> tuple[Version, Version] | None:
    if (text := text.replace(" ", "").lower()) == "rtx":
        return None
    if not (found := _SPAN.fullmatch(text)) or not text:
        raise ValueError(f"{text!r} names no versions. Write 10.3, 10, 8.6-10.7, -9, 11- or rtx")
    major, minor = (found[4], found[5]) if found[3] else (found[1], found[2])
    return (int(found[1] or 0), int(found[2] or 0)), (int(major or LAST_MINOR), int(minor or LAST_MINOR))


def _row(table: Any) -> Row:
    row = msgspec.convert(table, Row)
    row.covers(None)
    if bool(row.feature) == bool(row.operators):
        raise ValueError("it needs either a feature or operators")
    if row.feature:
        if row.feature not in FEATURES:
            raise ValueError(
                f"{row.feature!r} is no feature. Write {difflib.get_close_matches(row.feature, FEATURES, 1, 0)[0]!r}"
            )
        msgspec.convert(row.value, FEATURES[row.feature])
        if row.feature == "newest-release" and not re.fullmatch(r"\d+\.\d+", row.value):
            raise ValueError('write the release as "11.2"')
    elif not (isinstance(row.value, bool) or (row.value is None and (row.is_limit or row.toolkit))):
        raise ValueError("it decides nothing. Give value = true or false, or a limit such as attributes")
    return row


def rows_of(tables: Sequence[Any], shown: str) -> tuple[list[Row], list[str]]:
    """The good rows, and a message for each fault."""
    rows, faults = [], []
    for number, table in enumerate(tables, 1):
        try:
            rows.append(_row(table))
        except (msgspec.ValidationError, ValueError) as error:
            faults.append(f"{shown}, fact number {number}: {error}.")
    return rows, faults


class Facts:
    """For one release. The first row that speaks of a thing wins."""

    def __init__(self, rows: Sequence[Row], version: Version | None) -> None:
        self.rows = [row for row in rows if row.covers(version)]
        self.features = msgspec.convert({row.feature: row.value for row in self.rows[::-1] if row.feature}, Features)
        self._about: dict[str, list[Row]] = {}
        for row in self.rows:
            for name in row.operators:
                self._about.setdefault(name, []).append(row)

    def about(self, operator: str) -> list[Row]:
        """The rows for "domain::Type", then those for its bare name, by which the parser goes."""
        return [
            row for name in dict.fromkeys((operator, operator.rpartition("::")[2])) for row in self._about.get(name, ())
        ]

    def builds(self, operator: str) -> bool | None:
        """None where no row says."""
        return next((bool(row.value) for row in self.about(operator) if row.value is not None), None)

    def limits(self, operator: str) -> list[Row]:
        """A row that says whether the operator is built overrides the limits that follow it."""
        rows = self.about(operator)
        end = next((at for at, row in enumerate(rows) if row.value is not None), len(rows))
        return [row for row in rows[: end + 1] if row.is_limit]

    def toolkit(self, operator: str) -> Row | None:
        return next((row for row in self.about(operator) if row.toolkit), None)


def shipped_file() -> Path:
    return rule_files.shipped_folder() / "facts" / "tensorrt.toml"


@cache
def _load(files: tuple[tuple[Path, int | None], ...], version: Version | None) -> Facts:
    rows = []
    for file, _ in files:
        document = rule_files.read(file, str(file), shipped=file == shipped_file())
        found, faults = rows_of(document.get("fact", []), str(file))
        if faults:
            raise KernelscopeError("\n".join(faults))
        rows += found
    return Facts(rows, version)


def load(version: Version | None, given: Sequence[Path] = ()) -> Facts:
    files = [*rule_files.user_files(given), shipped_file()]
    return _load(
        tuple((file.absolute(), file.stat().st_mtime_ns if file.exists() else None) for file in files), version
    )
