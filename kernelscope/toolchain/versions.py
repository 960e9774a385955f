"""TensorRT's versions, and what sets them apart."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernelscope.model.results import Device
from kernelscope.support.errors import KernelscopeError
from kernelscope.toolchain import facts, gpus
from kernelscope.toolchain.facts import LAST_MINOR, Facts, Features, Version

_DISTRIBUTIONS = ("tensorrt", "tensorrt_rtx")
_BUILDS = ("", "_bindings", *(f"_cu{cuda}{part}" for cuda in (13, 12, 11) for part in ("", "_bindings")))


class Release(NamedTuple):
    major: int
    minor: int
    rtx: bool = False
    rules: tuple[Path, ...] = ()
    """The files of --rules, which may add to its facts."""
    gpu: str | None = None
    capability: tuple[int, int] | None = None
    """With `gpu`, the name, it tells the GPU on which the engine is to run. None where that is not known."""

    def on(self, device: Device) -> "Release":
        return self._replace(gpu=device.name, capability=device.compute_capability)

    @property
    def device(self) -> Device:
        return Device(name=self.gpu, compute_capability=self.capability)

    @property
    def gpu_option(self) -> str | None:
        """As --gpu takes it."""
        if self.capability is None or gpus.named(self.gpu or "").compute_capability == self.capability:
            return self.gpu
        return "{}.{}".format(*self.capability)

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
        return self.features.always_strongly_typed

    @property
    def version(self) -> Version | None:
        """As rule files count them."""
        return None if self.rtx else (self.major, self.minor)

    @property
    def facts(self) -> Facts:
        return facts.load(self.version, self.rules)

    @property
    def features(self) -> Features:
        return self.facts.features

    @property
    def is_newer_than_its_facts(self) -> bool:
        major, minor = map(int, self.features.newest_release.split("."))
        return (self.major, 0 if self.minor == LAST_MINOR else self.minor) > (major, minor)


NEWEST = Release(11, LAST_MINOR)


def release_of(text: str | None, *, rtx: bool | None = False) -> Release | None:
    found = re.match(r"(\d{1,3})(?:\.(\d{1,3}))?", text or "")
    if rtx:
        return Release(int(found[1]), int(found[2] or LAST_MINOR), True) if found else Release(1, 0, True)
    return Release(int(found[1]), int(found[2] or LAST_MINOR)) if found else None


def installed(*, rtx: bool | None = None) -> Release | None:
    """By the package's metadata: importing TensorRT takes seconds, and needs a driver."""
    from importlib import metadata

    for name in (distribution + build for distribution in _DISTRIBUTIONS for build in _BUILDS):
        if rtx not in (None, "rtx" in name):
            continue
        try:
            return release_of(metadata.version(name), rtx="rtx" in name)
        except metadata.PackageNotFoundError:
            continue
    return None


def chosen(text: str | None, rules: Sequence[Path] = (), gpu: str | None = None) -> Release:
    """What --tensorrt says, else the installed version, else the newest. It runs on the GPU of --gpu."""
    if gpu is not None:
        return chosen(text, rules).on(gpus.chosen(gpu))
    if text is None:
        return (installed() or NEWEST)._replace(rules=tuple(rules))
    found = re.fullmatch(r"(?:tensorrt)?[ -]?(?:(rtx)[ -]?([\d.]*)|v?(\d[\d.]*))", text.strip().lower())
    release = release_of(found[2] or found[3], rtx=bool(found[1])) if found else None
    if release is None or release.before(8) or release.major > 99:
        raise KernelscopeError(
            f"--tensorrt {text} is no version that takes Q/DQ nodes.\nWrite it as 8.6, 10.3, 11 or rtx."
        )
    return release._replace(rules=tuple(rules))
