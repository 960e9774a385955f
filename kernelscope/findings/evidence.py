"""Faults in the evidence itself. They are reported first, and withhold what depends on them."""

from kernelscope.analysis.comparability import decisive
from kernelscope.analysis.costs import HIDDEN, MISSING
from kernelscope.findings.advice import version
from kernelscope.findings.case import Case, is_newly_sparse, kernels_of
from kernelscope.model import commands
from kernelscope.model.results import Analysis, Finding, Setup
from kernelscope.model.vocabulary import MOST_UNSEEN, MULTIPLY_ROLES, UNKNOWN, UNTYPED_CLASSES
from kernelscope.support.text import count, ms, percent

TUNING_VARIANTS = 100
"""No engine runs this many different multiply kernels, and every build times more."""
LAUNCH_SLACK = 1.2
"""A CUDA graph also trims the gaps between kernels that were queued in time."""
CAPTURE_BY_NODE = "nsys profile --trace=cuda,nvtx --cuda-graph-trace=node"
CAPTURE_THE_ENGINE = commands.capture("trtexec", f"--loadEngine={commands.ENGINE}")


def sees_enough(analysis: Analysis) -> bool:
    """False where too much of the time is hidden in graphs, or was cut from a table."""
    return (analysis.totals.hidden_share or 0) + (analysis.totals.missing_share or 0) < MOST_UNSEEN


def hidden_graph_kernels(case: Case) -> Finding | None:
    runs = [run for run in (case.run, case.other) if run and run.analysis.totals.hidden_share]
    if not runs:
        return None
    totals = runs[0].analysis.totals
    whose = "" if runs[0] is case.run else " in the baseline"
    return Case(runs[0]).finding(
        "hidden-graph-kernels",
        "CUDA graphs hide their kernels",
        runs[0].time_in(lambda part: part.name == HIDDEN),
        [
            f"{percent(totals.hidden_share or 0)} of GPU time{whose} "
            f"({ms((totals.hidden_graph_time_ns or 0) / 1e6)} ms in "
            f"{count(totals.hidden_graph_count or 0, 'graph launch', 'graph launches')}) was traced as whole graphs, "
            "without their kernels."
        ],
        f"Capture again with `{CAPTURE_BY_NODE}`, starting before the graph is built.",
        always=True,
    )


def _tuning_variants(analysis: Analysis) -> int:
    """Multiply kernels that look like the builder's trials: many kinds, none of which belongs to an inference."""
    inferences = [part for part in (analysis, *analysis.engines) if part.per_inference]
    used = {cost.kernel for part in inferences for cost in part.costs}
    return len({row.name for row in analysis.kernels if row.role in MULTIPLY_ROLES and row.name not in used})


def build_in_trace(case: Case) -> Finding | None:
    analysis = case.run.analysis
    if (variants := _tuning_variants(analysis)) < TUNING_VARIANTS:
        return None
    separated = analysis.per_inference or bool(analysis.engines)
    effect = (
        "They are in the totals, but not in the per-inference figures."
        if separated
        else "They cannot be told from the inferences."
    )
    return case.finding(
        "build-in-trace",
        "The trace seems to include the engine's build",
        None,
        [
            f"{variants} different convolution and GEMM kernels ran outside any inference, as when the builder "
            f"times its choices. {effect}"
        ],
        "Build first (trtexec --saveEngine), then trace only the run (trtexec --loadEngine).",
        always=True,
    )


def detailed_build(setup: Setup) -> str:
    release = version(setup)
    if release and release.before(8, 2):
        return "trtexec --verbose --dumpProfile"
    # From 11 the profile always has a run of its own.
    separate = "" if release and not release.before(11) else " --separateProfileRun"
    return f"trtexec --profilingVerbosity=detailed --exportLayerInfo=layers.json --exportProfile=profile.json{separate}"


def layer_detail_command(setup: Setup) -> str:
    command = detailed_build(setup)
    return f"Build again with `{command}`, and give {'both files' if '--export' in command else 'the whole log'}."


def no_layer_detail(case: Case) -> Finding | None:
    if case.run.analysis.basis != "layer-profile":
        return None
    blind = case.where(lambda part: part.class_ in UNTYPED_CLASSES and part.name != MISSING)
    if not blind or case.time(blind) < MOST_UNSEEN * case.run.time_in(lambda part: part.name != MISSING):
        return None
    opaque = all(case.parts[index].type for index in blind)
    return case.finding(
        "no-layer-detail",
        "The input does not give the layers' precision",
        case.time(blind),
        [
            f"The input gives {'no kernels' if opaque else 'only names'} for {count(len(blind), 'layer')} "
            f"({case.own_time(blind)})."
        ],
        f"Trace the engine: `{CAPTURE_THE_ENGINE}`." if opaque else layer_detail_command(case.setup),
    )


def timing_mismatch(case: Case) -> Finding | None:
    other = case.other
    if not other:
        return None
    faults = decisive(case.mismatches)
    cost = None
    if not faults and other.per_inference:
        # A graph saves at most the launches of the run without one. If the gap is wider, it is only a warning.
        plain = other if case.setup.cuda_graph else case.run
        timing = plain.analysis.timing
        launches_ms = plain.idle_ms if plain.analysis.activity else (timing.enqueue_ms if timing else None)
        gap = plain.total_ms - (case.run if plain is other else other).total_ms
        if launches_ms is not None and 0 < gap <= LAUNCH_SLACK * launches_ms:
            faults, cost = [mismatch for mismatch in case.mismatches if mismatch.kind == "graphs"], gap
    if not faults:
        return None
    return case.finding(
        "timing-mismatch",
        "The runs differ in more than precision",
        cost,
        [fault.text for fault in faults],
        "Run both on one GPU, with the same model, shapes and options: "
        f"`{commands.spell('profile', commands.MODEL, int8=True)}` does.",
        always=True,
    )


def build_variance(case: Case) -> Finding | None:
    twin = case.twin
    if not twin or not twin.per_inference:
        return None
    mine, theirs = case.setup, twin.analysis.setup
    settings = [
        f"The {name} differs: {old} in the baseline, {new} here."
        for name, old, new in (
            ("optimization level", theirs.optimization_level, mine.optimization_level),
            ("workspace", theirs.workspace, mine.workspace),
        )
        if old and new and old != new
    ]
    retimed = [
        index
        for index in case.multiplies
        if (part := case.parts[index]).precision != UNKNOWN and (ran := kernels_of(part))
        if not is_newly_sparse(case, index) and not part.weight_type
        if (peers := [peer for peer in case.twin_parts.get(index, ()) if peer.role in MULTIPLY_ROLES])
        if all(peer.precision == part.precision and kernels_of(peer) not in (ran, []) for peer in peers)
        # Another output type needs another kernel, so that is the model's doing and not the builder's.
        if all(peer.output == part.output or None in (peer.output, part.output) for peer in peers)
    ]
    cost = abs(case.time(retimed) - sum(case.twin_ms[index] for index in retimed))
    if not case.has_layers or not retimed:
        return None
    return case.finding(
        "build-variance",
        "The two builds chose different kernels",
        cost,
        [
            f"{count(len(retimed), 'layer')} changed kernels, but not precision. A gain below this is no result.",
            *settings,
        ],
        "Build both on an idle GPU with equal settings, and share one timing cache (trtexec --timingCacheFile).",
        retimed,
    )
