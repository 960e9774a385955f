"""Finding the runs in folders, and reducing each to a row. `rows_for` is what the workers run."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from kernelscope.model import runfolder
from kernelscope.model.results import Analysis
from kernelscope.readers import formats, inputs
from kernelscope.readers.excerpts import Excerpt
from kernelscope.readers.text.source import Source
from kernelscope.readers.trtexec import exports
from kernelscope.support.errors import KernelscopeError, UnrecognisedInput
from kernelscope.support.version import __version__
from kernelscope.workflows import analyzing


class Row(Struct, kw_only=True):
    run: str
    engine: str | None = None
    status: str = "ok"
    """ok, cut or failed."""
    error: str | None = None
    gpu: str | None = None
    shape: str | None = None
    inferences: int | None = None
    latency_ms: float | None = None
    kernel_count: int | None = None
    kernel_time_ns: int | None = None
    layer_count: int | None = None
    int8_share: float | None = None
    fp16_share: float | None = None
    fp32_share: float | None = None
    reformat_share: float | None = None
    unknown_share: float | None = None
    no_multiply_share: float | None = None
    verdict: str | None = None
    finding: str | None = None
    outlier: str | None = None
    warnings: str | None = None


@dataclass(frozen=True)
class Job:
    name: str
    paths: tuple[Path, ...]

    def fingerprint(self, rules_digest: str) -> str:
        files = [file for path in self.paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
        state = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
        return hashlib.sha256(repr((__version__, rules_digest, self.name, self.paths, state)).encode()).hexdigest()[:32]


def _describes_layers(file: Path) -> bool:
    try:
        head = Source(file, str(file)).clean_head
    except (KernelscopeError, OSError):
        return False
    return exports.sniff(head)


def discover(path: Path, leave_out: Path) -> Iterator[Job]:
    """A run is a run folder, a Parquet export, or a capture with the trtexec JSON files that go with it."""
    if path.resolve() == leave_out.resolve():
        return
    try:
        whole = not path.is_dir() or inputs.parquet_tables(path)
        entries = [] if whole else inputs.visible(path)
    except OSError:
        whole, entries = True, []  # the job then fails, and says why
    if (
        whole
        or inputs.own_file(path / runfolder.MANIFEST, runfolder.RUN_FORMAT)
        or (path / runfolder.ENGINE_RECORD).is_file()
    ):
        yield Job(str(path), (path.absolute(),))
        return
    files = [entry for entry in entries if entry.is_file() and not formats.is_exported(entry)]
    companions = [file for file in files if _describes_layers(file)]
    captures = [file for file in files if file not in companions]
    alone = [file for file in captures if formats.is_named_as_a_capture(file)]
    for capture in captures:
        stem = capture.name.partition(".")[0]
        own = [
            file
            for file in companions
            if alone == [capture] or (capture in alone and file.name.partition(".")[0] == stem)
        ]
        companions = [file for file in companions if file not in own]
        yield Job(str(capture), tuple(file.absolute() for file in (capture, *own)))
    if companions:
        yield Job(str(path), tuple(file.absolute() for file in companions))
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            yield from discover(entry, leave_out)


def failed(name: str, reason: object) -> Row:
    return Row(run=name, status="failed", error=" ".join(str(reason).split())[:500] or type(reason).__name__)


def rows_for(job: Job, rules: Sequence[Path], nsys: Path | None) -> list[Row]:
    options = analyzing.Options(rules=rules, nsys=nsys)
    try:
        analysis = analyzing.analyze(job.paths, options)
    except KernelscopeError as error:
        if len(job.paths) == 1:
            bystander = isinstance(error, UnrecognisedInput) and not formats.is_named_as_a_capture(job.paths[0])
            bystander |= isinstance(error, Excerpt) and not error.notes
            return [] if bystander else [failed(job.name, error)]
        # Find the files at fault, and go on with the rest.
        singly = {path: rows_for(Job(str(path), (path,)), rules, nsys) for path in job.paths}
        good = tuple(path for path, rows in singly.items() if rows and rows[0].status != "failed")
        rest = rows_for(Job(job.name, good), rules, nsys) if 0 < len(good) < len(job.paths) else []
        faults = [row for rows in singly.values() for row in rows if row.status == "failed"]
        return rest + (faults or [failed(job.name, error)])
    return [_row(job.name, engine, bool(analysis.engines)) for engine in analysis.engines or [analysis]]


def _row(name: str, analysis: Analysis, one_of_several: bool) -> Row:
    totals, shares = analysis.totals, {row.class_: row.share for row in analysis.classes}

    def share(*classes: str) -> float | None:
        return sum(shares.get(name, 0.0) for name in classes) if shares else None

    setup = analysis.setup
    status = "failed" if setup.failed else "cut" if setup.cut_short or totals.missing_share else "ok"
    warnings = " ".join(analysis.warnings)[:500]
    return Row(
        run=name,
        status=status,
        error=None if status == "ok" else warnings,
        warnings=warnings or None,
        engine=analysis.name if one_of_several else None,
        gpu=analysis.setup.device.name,
        shape=" ".join("x".join(map(str, shape)) for shape in (analysis.setup.shapes or {}).values()) or None,
        inferences=totals.inferences,
        latency_ms=totals.latency_ms,
        kernel_count=totals.kernel_count,
        kernel_time_ns=totals.kernel_time_ns,
        layer_count=totals.layer_count,
        int8_share=share("int8"),
        fp16_share=share("fp16"),
        fp32_share=share("fp32", "tf32"),
        reformat_share=share("reformat"),
        unknown_share=share("unknown"),
        no_multiply_share=share("no-multiply"),
        verdict=analysis.verdict.status,
        finding=analysis.findings[0].id if analysis.findings else None,
    )
