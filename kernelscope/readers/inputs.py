"""From the paths that the user gave to one trace for each engine."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from kernelscope.model import runfolder
from kernelscope.model.results import Analysis
from kernelscope.model.trace import Trace
from kernelscope.readers import formats, merging, migrations, saved
from kernelscope.readers.excerpts import Excerpt, Remarks
from kernelscope.readers.merging import Part
from kernelscope.readers.text.source import ReadOptions, Source, spooled
from kernelscope.support import progress
from kernelscope.support.errors import EmptyInput, KernelscopeError, UnrecognisedInput
from kernelscope.support.files import shown_name
from kernelscope.toolchain import messages

DEEPEST_FOLDER = 8
_EXPORT_TABLE = re.compile(r"(StringIds|[A-Z_]+)\.parquet(?:\.gz|\.xz)?")


@dataclass
class Inputs:
    traces: list[Trace] = field(default_factory=list)
    saved: list[Analysis] = field(default_factory=list)
    """Finished analyses, which need no more work."""
    notes: list[str] = field(default_factory=list)
    """What was passed over."""


def read(paths: Sequence[Path], options: ReadOptions) -> Inputs:
    found, parts, excerpts = Inputs(), list[Part](), list[Excerpt]()
    for path in {path.resolve(): path for path in paths}.values():
        try:
            if str(path) != "-" and path.is_dir():
                inside, below = _read_folder(path, options, 0, found.notes)
                if not inside and not below:
                    raise UnrecognisedInput(
                        " ".join([f"{path} holds no file that kernelscope reads.", *found.notes])
                        + "\nName one file to hear why it was passed over."
                    )
                parts += inside
                found.traces += below
            elif str(path) == "-" or path.exists():
                with (
                    nullcontext(Source(path, str(path)))
                    if str(path) != "-" and path.is_file()
                    else spooled(path) as source
                ):
                    if saved.kind(source.head_text) == saved.ANALYSIS:
                        found.saved.append(saved.read_analysis(source))
                    else:
                        parts += _read_parts(source, options, named=True)
            else:
                raise KernelscopeError(f"{path} does not exist.\nCheck the path.")
        except Excerpt as excerpt:
            excerpts.append(excerpt)
        except OSError as error:
            raise KernelscopeError(
                f"{error.filename or path} could not be read: {error.strerror or error}.\n"
                "Check its permissions, and that the temporary folder has room."
            ) from None
    found.traces = merging.group(parts) + found.traces
    excerpts = _placed(excerpts, found)
    runs: list[Trace | Analysis] = [*found.saved, *found.traces]
    if excerpts and not runs:
        raise excerpts[0]
    found.notes += [note for excerpt in excerpts for note in excerpt.notes]
    repeated, seen = Counter(run.name for run in runs), Counter[str]()
    for run in runs:
        if repeated[run.name] > 1:
            seen[run.name] += 1
            run.name = f"{run.name}#{seen[run.name]}"
    return found


def _placed(excerpts: list[Excerpt], found: Inputs) -> list[Excerpt]:
    """Remarks join the one engine that they were named with, or stand alone. Returns what is passed over."""
    remarks = [excerpt for excerpt in excerpts if isinstance(excerpt, Remarks)]
    if found.saved or len(found.traces) > 1:
        hint = "was passed over. Give it alone, or with one engine's files."
        found.notes += [f"{excerpt.trace.name} {hint}" for excerpt in remarks if not excerpt.notes]
        return excerpts
    for trace in (excerpt.trace for excerpt in remarks):
        if found.traces and not (trace.scales and found.traces[-1].scales):
            into = found.traces[-1]
            into.sources, into.warnings = into.sources + trace.sources, into.warnings + trace.warnings
            into.messages, into.scales = messages.ranked(into.messages + trace.messages), into.scales or trace.scales
        else:
            found.traces.append(trace)
    return [excerpt for excerpt in excerpts if excerpt not in remarks]


def _read_parts(source: Source, options: ReadOptions, *, named: bool = False) -> list[Part]:
    progress.step(f"reading {source.path.name}")
    return [Part(trace, source.path, named) for trace in formats.read_file(source, options)]


def visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def parquet_tables(folder: Path) -> dict[str, Source]:
    """The tables of an nsys Parquet export, if the folder is one."""
    tables = {
        found[1]: Source(entry, str(entry))
        for entry in visible(folder)
        if (found := _EXPORT_TABLE.fullmatch(entry.name))
    }
    return tables if "StringIds" in tables or "CUPTI_ACTIVITY_KIND_KERNEL" in tables else {}


def own_file(path: Path, kind: str) -> Source | None:
    source = Source(path, str(path))
    return source if path.is_file() and saved.kind(source.head_text) == kind else None


def _read_folder(folder: Path, options: ReadOptions, depth: int, notes: list[str]) -> tuple[list[Part], list[Trace]]:
    """The parts in the folder itself, and the finished traces of the folders below it."""
    if manifest := own_file(folder / runfolder.MANIFEST, runfolder.RUN_FORMAT):
        return [], _read_run(folder, saved.read_manifest(manifest), options)
    if own_file(folder / runfolder.ENGINE_RECORD, runfolder.ENGINE_FORMAT):
        return [], [_read_engine(folder, options)]
    parts: list[Part] = []
    below: list[Trace] = []
    entries = visible(folder)
    if tables := parquet_tables(folder):
        parts.append(Part(formats.read_parquet_export(tables, Source(folder, str(folder)), options), folder / "export"))
        entries = [entry for entry in entries if ".parquet" not in entry.suffixes]
    for entry in entries:
        if entry.is_dir():
            if entry.is_symlink() or depth >= DEEPEST_FOLDER:
                why = "is a link" if entry.is_symlink() else f"lies more than {DEEPEST_FOLDER} folders deep"
                notes.append(f"The folder {shown_name(entry)} was not read, because it {why}. Name it to read it.")
            else:
                found, deeper = _read_folder(entry, options, depth + 1, notes)
                if len(found) == 1 and parquet_tables(entry):  # an export is one file in all but form
                    parts.append(Part(found.pop().trace, entry))
                below += merging.group(found) + deeper
        elif entry.is_file() and not formats.is_exported(entry):
            source = Source(entry, str(entry))
            try:
                parts += _read_parts(source, options)
            except Excerpt as excerpt:
                notes += excerpt.notes
            except EmptyInput:
                notes.append(f"{entry.name} is empty, and was passed over. Check that its capture or copy finished.")
            except UnrecognisedInput:
                if formats.is_named_as_a_capture(entry) and ".json" not in entry.suffixes:  # many tools leave JSON
                    notes.append(f"{entry.name} was passed over: it is in no format that kernelscope reads.")
    return parts, below


def _read_run(folder: Path, manifest: runfolder.Manifest, options: ReadOptions) -> list[Trace]:
    if not manifest.engines:
        raise KernelscopeError(f"{folder} is a run that stopped before any engine was measured.\nRun it again.")
    traces = [_read_engine(folder / name, options) for name in manifest.engines]
    migrations.mark_forced(traces, ((base, trace.name) for trace in traces for base in trace.baselines))
    for trace in traces if manifest.subject.lower().endswith(".onnx") else ():
        trace.setup.model = manifest.subject
    if len(traces) == 1 and not traces[0].samples:  # `capture` has no name for what it ran
        traces[0].name = shown_name(folder)
    if not manifest.complete:
        traces[0].setup.cut_short = True
        traces[0].warnings.append("This run stopped early: it holds only the engines that were finished.")
    return traces


def _read_engine(folder: Path, options: ReadOptions) -> Trace:
    record = folder / runfolder.ENGINE_RECORD
    traces = [saved.read_engine_record(Source(record, str(record)))]
    for name in (runfolder.TRACE, runfolder.LAYERS, runfolder.GRAPH, runfolder.COUNTERS):
        stored = [Source(path, str(path)) for end in ("", ".xz", ".gz") if (path := folder / (name + end)).is_file()]
        if stored and name == runfolder.GRAPH:
            traces[0].structure = saved.read_structure(stored[0])
        elif stored:
            traces += formats.read_file(stored[0], options)
    return merging.merge(traces)
