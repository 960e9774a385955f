"""Two analyses, compared."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from kernelscope.analysis import alignment, clock, comparability, identity
from kernelscope.analysis.clock import Clocked
from kernelscope.analysis.nodes import work_nodes
from kernelscope.analysis.reformats import converts
from kernelscope.findings import catalogue, evidence, ledger, next_steps, verdict
from kernelscope.findings.case import Case
from kernelscope.findings.surroundings import paced_by_the_cpu
from kernelscope.model.results import Analysis, Block, Cost, Group, Layer, Outcome, TimeBasis
from kernelscope.model.vocabulary import MULTIPLY_ROLES
from kernelscope.support.text import ms
from kernelscope.toolchain import naming

LEAST_NOISE = 0.01
LEAST_PROFILE_NOISE = 0.03
"""Two runs of one engine differ by about this much even when each is steady in itself."""
ENQUEUE_NOISE = 0.10
"""The CPU's pace differs by more. That shows in the GPU's time only as far as the enqueue would then outlast it."""
READABLE_ABOVE = 0.3
"""Every network spends more of its time on multiplies. Where less is recognised, a poor alignment proves nothing."""


def compare(
    baseline: Analysis,
    candidate: Analysis,
    larger_batch: tuple[int, int, float] | None = None,
    fix_arguments: Sequence[str] = (),
) -> Outcome:
    basis = next(basis for basis in clock.bases(baseline) if basis in clock.bases(candidate))
    # The inside of a block can be held only against another's inside.
    inside = all(layer.kernels for run in (baseline, candidate) for layer in run.layers if _is_timed_block(layer))
    before, after = (clock.on_clock(run, basis, inside_blocks=inside) for run in (baseline, candidate))
    blocks = alignment.align(before, after)
    outcome = Outcome(
        baseline_name=baseline.name, candidate_name=candidate.name, time_basis=basis, ceiling=baseline.ceiling
    )
    outcome.mismatches = comparability.mismatches(baseline, candidate, basis)
    both_seen = evidence.sees_enough(baseline) and evidence.sees_enough(candidate)
    telling_share = None
    if before.layer_count and after.layer_count and before.total_ms and after.total_ms:
        outcome.aligned_share = min(
            sum(run.part_ms[index] for block in blocks if block.aligned for index in block.sides[side])
            / (sum(run.part_ms) or 1)
            for side, run in enumerate((before, after))
        )
        readable = (
            all(
                run.time_in(lambda part: part.role in MULTIPLY_ROLES) > READABLE_ABOVE * sum(run.part_ms)
                for run in (before, after)
            )
            and len({any(map(run.is_inner, run.pieces)) for run in (before, after)}) == 1
        )
        telling_share = outcome.aligned_share if readable and both_seen else None
    shapes_differ = any(mismatch.kind == "shape" for mismatch in outcome.mismatches)
    if other_model := identity.mismatch(baseline.setup, candidate.setup, telling_share, shapes_differ=shapes_differ):
        outcome.mismatches.append(other_model)
    has_twin = both_seen and not comparability.decisive(outcome.mismatches)
    case = Case(after, before if has_twin else None, blocks, outcome.mismatches, before, larger_batch)
    guessed = basis == "layer-profile" and any(_is_mostly_guessed(run) for run in (baseline, candidate))
    if before.timing and after.timing and before.timing.median_ms and after.timing.median_ms and not guessed:
        outcome.baseline_ms, outcome.candidate_ms = before.total_ms, after.total_ms
        outcome.baseline_median_ms, outcome.candidate_median_ms = before.timing.median_ms, after.timing.median_ms
        outcome.delta_ms = after.total_ms - before.total_ms
        outcome.speedup = before.timing.median_ms / after.timing.median_ms
        floor = max(_least_noise(run, basis) for run in (baseline, candidate)) * before.timing.median_ms
        outcome.noise_ms = max(floor, ((before.timing.noise_ms or 0) ** 2 + (after.timing.noise_ms or 0) ** 2) ** 0.5)
        faster, slower = sorted((before.timing, after.timing), key=lambda timing: timing.median_ms)
        apart = (slower.min_ms or 0) > faster.median_ms + (faster.noise_ms or 0) + floor
        outcome.within_noise = slower.median_ms - faster.median_ms <= outcome.noise_ms and not apart
        outcome.causes = ledger.causes(case, before) if has_twin else ledger.unexplained(outcome.delta_ms)
        outcome.blocks = [_block(block, before, after) for block in blocks if before.parts and after.parts]
    if baseline.costs and candidate.costs:
        outcome.classes = _groups(before, after, lambda cost: cost.class_)
        outcome.roles = _groups(before, after, lambda cost: cost.role)
    outcome.tested = case.quantized if not case.baseline.quantized else None
    outcome.findings = catalogue.find(case, by_difference=(outcome.speedup or 1) < 1 and not outcome.within_noise)
    outcome.verdict = verdict.of_pair(case, outcome)
    outcome.next_command = next_steps.next_command(case, outcome.findings, fix_arguments)
    _add_outlook(outcome, case, before)
    outcome.warnings = [mismatch.text for mismatch in outcome.mismatches] + _caveats(outcome, baseline, candidate)
    return outcome


def _is_timed_block(layer: Layer) -> bool:
    return bool(layer.time_ms) and naming.is_opaque(layer.name, layer.type)


def _is_mostly_guessed(run: Analysis) -> bool:
    """A total worked out from the rounded percentages of a few rows."""
    return bool(run.totals.missing_is_estimated) and not evidence.sees_enough(run)


def _add_outlook(outcome: Outcome, case: Case, before: Clocked) -> None:
    """From the ledger, in which no two causes overlap. A repair may also lessen losses that no finding owns."""
    mendable = {finding.id for finding in outcome.findings} - {"no-fast-int8", "small-workload"}
    losses = {cause.id: cause.delta_ms for cause in outcome.causes if cause.delta_ms > 0}
    mended = [name for name in losses if name in mendable]
    saved_ms = sum(losses[name] for name in mended)
    if not saved_ms or outcome.verdict.status not in ("slower", "no-gain", "improvable") or not outcome.tested:
        return
    outcome.mended_ms = case.run.net_ms - saved_ms
    net = ", both without the profiler's overhead" * bool(case.run.profiler_ms)
    excess_ms = outcome.mended_ms - before.net_ms + (outcome.noise_ms or 0)
    others_ms = sum(loss for name, loss in losses.items() if name not in (*mended, "profiler-overhead"))
    if excess_ms < 0:
        prospect = "it could win."
    elif excess_ms < others_ms:
        prospect = f"it wins only if the other losses, {ms(others_ms)} ms in all, shrink too."
    else:
        prospect = "that would not win."
    outcome.outlook = (
        f"Without the {ms(saved_ms)} ms of {' and '.join(mended)}, {case.word} would take about "
        f"{ms(outcome.mended_ms)} ms against the baseline's {ms(before.net_ms)}{net}: {prospect}"
    )


def noise_floor(basis: TimeBasis) -> float:
    """What is allowed for between any two runs. No better measurement could lower it."""
    return LEAST_PROFILE_NOISE if basis == "layer-profile" else LEAST_NOISE


def _least_noise(run: Analysis, basis: TimeBasis) -> float:
    if basis == "unprofiled" and run.timing and run.timing.enqueue_ms and paced_by_the_cpu(run):
        outlasting = (1 + ENQUEUE_NOISE) * run.timing.enqueue_ms / run.timing.median_ms - 1
        return min(ENQUEUE_NOISE, max(LEAST_NOISE, outlasting))
    return noise_floor(basis)


def _caveats(outcome: Outcome, baseline: Analysis, candidate: Analysis) -> list[str]:
    caveats = {
        "kernel-totals": "Kernel totals cover each whole capture. They compare only if both ran as many inferences.",
        "layer-profile": "Both times are sums of layer profiles, which run high. Add trtexec's log or --exportTimes.",
    }
    found = [caveats[outcome.time_basis]] if outcome.time_basis in caveats else []
    if any(finding.id == "no-layer-detail" for finding in baseline.findings):
        found.append("The baseline's input does not give its layers' precision.")
    for run in (baseline, candidate):
        found += [f"{run.name}: {warning}" for warning in run.warnings]
    return found


def _block(block: alignment.AlignedBlock, *runs: Clocked) -> Block:
    layers = [[run.parts[index] for index in side] for run, side in zip(runs, block.sides, strict=True)]
    times = [sum(run.part_ms[index] for index in side) for run, side in zip(runs, block.sides, strict=True)]
    # Where two exports name their nodes differently, the candidate's are those that the user will change.
    named = layers[1] + layers[0] if block.matched_by == "ONNX node" else layers[1] or layers[0]
    named = [layer for layer in named if not converts(layer)] or named
    side = int(bool(block.sides[1]))
    return Block(
        onnx_nodes=list(dict.fromkeys(node for layer in named for node in work_nodes(layer))),
        baseline_ms=times[0],
        candidate_ms=times[1],
        baseline_layers=[layer.name for layer in layers[0]],
        candidate_layers=[layer.name for layer in layers[1]],
        matched_by=block.matched_by,
        work=runs[side].work_of(block.sides[side][0]) if block.matched_by == alignment.BY_WORK else None,
    )


def _groups(before: Clocked, after: Clocked, key: Callable[[Cost], str]) -> list[Group]:
    times: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for side, run in enumerate((before, after)):
        for cost in run.analysis.costs:
            times[key(cost)][side] += cost.time_ms * run.scale
    ranked = sorted(times.items(), key=lambda entry: -max(entry[1]))
    return [Group(name=name, baseline_ms=pair[0], candidate_ms=pair[1]) for name, pair in ranked]
