"""TensorRT's versions, and what sets them apart."""

import re
from typing import NamedTuple

from kernelscope.support.errors import KernelscopeError

_DISTRIBUTIONS = ("tensorrt", "tensorrt_rtx")
_BUILDS = ("", "_bindings", *(f"_cu{cuda}{part}" for cuda in (13, 12, 11) for part in ("", "_bindings")))


class Release(NamedTuple):
    major: int
    minor: int
    rtx: bool = False

    def __str__(self) -> str:
        if self.rtx:
            return "TensorRT-RTX"
        return f"TensorRT {self.major}" + ("" if self.minor == LAST_MINOR else f".{self.minor}")

    @property
    def option(self) -> str:
        """As --tensorrt takes it."""
        return "rtx" if self.rtx else str(self.major) + ("" if self.minor == LAST_MINOR else f".{self.minor}")

    def before(self, major: int, minor: int = 0) -> bool:
        """TensorRT-RTX counts from 1 again, and behaves as the newest."""
        return not self.rtx and (self.major, self.minor) < (major, minor)

    @property
    def always_strongly_typed(self) -> bool:
        return not self.before(11)


LAST_MINOR = 99
"""A bare major version stands for its last release."""
NEWEST = Release(11, LAST_MINOR)


def release_of(text: str | None, *, rtx: bool | None = False) -> Release | None:
    found = re.match(r"(\d{1,3})(?:\.(\d{1,3}))?", text or "")
    if rtx:
        return Release(1, 0, True)
    return Release(int(found[1]), int(found[2] or LAST_MINOR)) if found else None


def installed() -> Release | None:
    """By the package's metadata: importing TensorRT takes seconds, and needs a driver."""
    from importlib import metadata

    for name in (distribution + build for distribution in _DISTRIBUTIONS for build in _BUILDS):
        try:
            return release_of(metadata.version(name), rtx="rtx" in name)
        except metadata.PackageNotFoundError:
            continue
    return None


def chosen(text: str | None) -> Release:
    """What --tensorrt says, else the installed version, else the newest."""
    if text is None:
        return installed() or NEWEST
    found = re.fullmatch(r"(?:tensorrt)?[ -]?(?:(rtx)[ -]?[\d.]*|v?(\d[\d.]*))", text.strip().lower())
    release = release_of(found[2], rtx=bool(found[1])) if found else None
    if release is None or release.before(8) or release.major > 99:
        raise KernelscopeError(
            f"--tensorrt {text} is no version that takes Q/DQ nodes.\nWrite it as 8.6, 10.3, 11 or rtx."
        )
    return release
