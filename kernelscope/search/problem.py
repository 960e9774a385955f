"""All that the user asked, checked and resolved once."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import structs

from kernelscope.capture.model import Model
from kernelscope.graph.checks import reported
from kernelscope.graph.ir.runtime import Mode
from kernelscope.graph.net.index import Net
from kernelscope.graph.passes import examining
from kernelscope.graph.passes.normalizing import Normalized
from kernelscope.graph.placement.choices import DROPPED, Choices, Key
from kernelscope.graph.placement.planning import Plan
from kernelscope.model.options import FEWEST_BUILDS
from kernelscope.model.requests import Request
from kernelscope.model.spellings import Shapes
from kernelscope.model.workload import Workload
from kernelscope.quantize.bound import Bound
from kernelscope.quantize.evaluator import Evaluator
from kernelscope.quantize.padding import Padding
from kernelscope.quantize.quantizer import Quantizer
from kernelscope.quantize.reference import Reference
from kernelscope.quantize.scheme import Scheme
from kernelscope.quantize.sensitivity import Sensitivity
from kernelscope.quantize.split import Split
from kernelscope.search.candidates import Candidates
from kernelscope.search.costs import Costs
from kernelscope.search.trial import FP16, FP16_COPY, ORIGINAL, Offer
from kernelscope.toolchain.versions import Release

PROBED_SHARE, FEWEST_PROBED, MOST_PROBED = 25, 2, 8
"""A probe runs on a few of the samples, so that all probes together take a few passes."""
FEWEST_PROBES_A_PASS = 16
PATIENCE_S = 600.0
"""Without --time-limit, a search that has a model stops improving it after this long."""
DRAFTS_SHARE = 0.6
"""Of the time. The baselines are built meanwhile, and the rest is for the placements."""
DRAFTS_SHARE_BEFORE_PROFILES = 0.3
"""Where there are several shapes. Each profile takes as long to build as a whole engine for one shape."""
FEWEST_BUILDS_FOR_A_COPY = FEWEST_BUILDS + 1
_Value = TypeVar("_Value")


@dataclass(frozen=True, kw_only=True)
class Limits:
    time_s: float | None = None
    builds: int = 0
    """Zero where nothing is measured."""
    rebuilds: bool = False
    """Whether trials are built with less effort than the engine that is delivered."""
    searches: bool = True
    """False where a saved scheme is applied."""
    is_draft: bool = False
    """Whether builds follow. It must then end with a model, in case they take too long."""
    patience_s: float = PATIENCE_S
    profiles: int = 1

    @property
    def is_measured(self) -> bool:
        return self.builds > 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """What it works out on demand depends only on the model and the data, so it is kept."""

    model: Model
    normalized: Normalized
    engines: Request
    workload: Workload
    is_strongly_typed: bool
    split: Split
    bound: Bound
    enforces_the_bound: bool
    """False where all that could break it is noise, and no model depends on that."""
    is_for_timing: bool
    """Whether new scales come from noise."""
    limits: Limits
    start: Scheme
    kept_float: Choices
    reference: Reference
    padding: Padding
    evaluator: Evaluator | None
    """None where ONNX Runtime cannot run the model."""
    quantizer: Quantizer
    candidates: Candidates
    mode: Mode
    scratch: Path
    _known: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def release(self) -> Release:
        return self.normalized.release

    @property
    def shapes(self) -> Shapes:
        return self.workload.usual

    @property
    def has_data(self) -> bool:
        return not self.split.steering.is_noise

    @property
    def samples(self) -> int:
        return sum(map(len, self.split.every))

    @property
    def has_pairs_that_build(self) -> bool:
        is_refused = any(refusal.objection.severity == "refused" for refusal in self.normalized.refusals)
        return not (self.normalized.is_float or is_refused)

    @property
    def risks_two_axes(self) -> bool:
        """Whether the release is known to build our forms and placements wrongly where batch and length both vary."""
        model = self.normalized
        return model.is_float and model.patterns.has_attention and not self.release.features.tokens_on_two_axes

    @property
    def varies_two_axes(self) -> bool:
        """Whether one profile for all the shapes that are served runs that risk."""
        least, most = self.workload.least, self.workload.most
        varies_twice = any(low[:1] != most[name][:1] and low[1:] != most[name][1:] for name, low in least.items())
        return varies_twice and self.risks_two_axes

    @cached_property
    def miscompiled(self) -> str | None:
        """Where the release is known to build this model wrongly with pairs, so that it gets none."""
        if self.varies_two_axes:
            return "where both the batch and the length vary"
        form = self.quantizer.normalized(self.start) if self.normalized.is_float else None
        is_risky = form and reported.risky_attentions(form.net, form.patterns, self.release)
        return "where attention adds a bias for each head" if is_risky else None

    @cached_property
    def overflowing(self) -> list[str]:
        """The nodes that the builder's flag for FP16 puts in danger, which no run on the CPU shows."""
        is_left_to_the_builder = not (self.is_strongly_typed or self.start.floats) and self.model.floats == "fp32"
        return self.quantizer.overflowing(self.start) if is_left_to_the_builder and self.evaluator else []

    @property
    def fp16_in_the_file(self) -> Scheme:
        floats: Literal["fp16"] | None = "fp16" if self.model.floats == "fp32" else None
        return Scheme(precision="fp16", floats=floats, spared=self.start.spared)

    @property
    def plain_fp16(self) -> Scheme:
        """What the user gets from TensorRT without kernelscope."""
        return self.fp16_in_the_file if self.is_strongly_typed else Scheme(precision="fp16", spared=self.start.spared)

    @property
    def fastest_form(self) -> Scheme:
        """The fastest that FP16 should get. Casts in the file only hinder a builder that has the rewrites."""
        rewrites = self.normalized.paying_rewrites() if self.limits.searches else self.start.rewrites
        if rewrites or self.start.shrunk_squares:
            return structs.replace(self.plain_fp16, rewrites=rewrites, shrunk_squares=self.start.shrunk_squares)
        return self.fp16_in_the_file if self.model.has_attention else self.plain_fp16

    @property
    def fp16_form(self) -> Scheme:
        """The fastest that is right for every shape."""
        safe = structs.replace(self.plain_fp16, shrunk_squares=self.start.shrunk_squares)
        return safe if self.varies_two_axes else self.fastest_form

    @property
    def baselines(self) -> list[Offer]:
        """The engines to beat. They need nothing from the search, so they are built while it drafts."""
        found = [Offer(stage="build", name=FP16, what="the model without Q/DQ", scheme=self.plain_fp16)]
        if self.fp16_form != self.plain_fp16 and self.limits.builds >= FEWEST_BUILDS_FOR_A_COPY:
            found.append(
                Offer(stage="build", name=FP16_COPY, what="the same, in its faster form", scheme=self.fp16_form)
            )
        if self.has_pairs_that_build:
            found.append(Offer(stage="build", name=ORIGINAL, what="the model as given"))
        return [structs.replace(offer, is_begun=True) for offer in found]

    @property
    def draft(self) -> "Problem":
        """The same problem without builds, in part of the time."""
        limits, share = self.limits, DRAFTS_SHARE_BEFORE_PROFILES if self.workload.has_several else DRAFTS_SHARE
        time_s = limits.time_s and share * limits.time_s
        return replace(
            self,
            limits=replace(
                limits, time_s=time_s, builds=0, rebuilds=False, is_draft=True, patience_s=share * PATIENCE_S
            ),
        )

    def costs(self, scheme: Scheme) -> Costs:
        form = self.quantizer.normalized(scheme)
        return self.once((Costs, form), lambda: Costs(form.net, form.patterns, self.release, self.is_strongly_typed))

    def estimate(self, scheme: Scheme | None) -> float | None:
        """A scheme's time as a share of FP16's, where INT8 is known to slow what it leaves in float."""
        is_ours = scheme and scheme.has_pairs and self.normalized.is_float and self.limits.searches
        return self.costs(scheme).share_of_fp16(self.plan(scheme).quantized) if scheme and is_ours else None

    @property
    def as_given(self) -> Scheme:
        """The nearest that a scheme comes to the model as given: no edit that rounds."""
        return Scheme(precision=self.start.precision).choosing(
            {Key("edits", op.name): DROPPED for op in self.normalized.net.ops}
        )

    def plan(self, scheme: Scheme) -> Plan:
        return self.quantizer.plan(scheme)

    def net(self, scheme: Scheme) -> Net:
        return self.quantizer.normalized(scheme).net

    def once(self, key: Hashable, work_out: Callable[[], _Value]) -> _Value:
        if key not in self._known:
            self._known[key] = work_out()
        value: _Value = self._known[key]
        return value

    @cached_property
    def own_faults(self) -> set[str]:
        """What `lint` finds in the model as given, and once its refusals are mended."""
        return {fault.id for fault in examining.faults(self.normalized.given, self.release)}

    @property
    def _probed(self) -> int:
        return min(MOST_PROBED, max(FEWEST_PROBED, self.samples // PROBED_SHARE))

    @property
    def probes_are_cheap(self) -> bool:
        """Not on a few samples, or where the model's fixed batch holds much of the data."""
        return max(self._probed, self.split.steering.fixed_rows or 0) * FEWEST_PROBES_A_PASS <= self.samples

    def sensitivity(self, scheme: Scheme) -> Sensitivity:
        """Schemes with one float model share it."""
        evaluator, form, steering = self.evaluator, self.quantizer.normalized(scheme), self.split.steering
        assert evaluator is not None
        some = steering.part(0, self._probed)
        return self.once(form, lambda: Sensitivity(form.base, some, evaluator, self.mode, self.scratch, steering))
