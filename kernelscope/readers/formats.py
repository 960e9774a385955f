"""Choosing the reader for one file."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelscope.model import commands, runfolder
from kernelscope.model.results import Source as SourceName
from kernelscope.model.trace import Trace
from kernelscope.readers import calibration, excerpts, saved
from kernelscope.readers.databases import opening as database
from kernelscope.readers.polygraphy.listing import Listing
from kernelscope.readers.pytorch import kineto
from kernelscope.readers.pytorch import table as pytorch_table
from kernelscope.readers.tables.headers import header_from
from kernelscope.readers.tables.kernels import table_from_records
from kernelscope.readers.tables.ncu_text import NcuText
from kernelscope.readers.tables.scanner import TableScanner, distinct_runs
from kernelscope.readers.text import json_text
from kernelscope.readers.text.source import PARQUET_MAGIC, REPORT_MAGIC, SQLITE_MAGIC, ReadOptions, Source
from kernelscope.readers.triton import perf_analyzer
from kernelscope.readers.trtexec import exports
from kernelscope.readers.trtexec.log import ERRORS, TrtexecLog, is_logged
from kernelscope.support.errors import EmptyInput, MissingRequirement, UnrecognisedInput
from kernelscope.toolchain import message_rules, nsys

REPORT_SUFFIXES = (".nsys-rep", ".qdrep")
_ROWS = re.compile(r"\[\s*\{")
_ACCEPTED = "Give an Nsight Systems report or export, trtexec's log or JSON, or nvprof, ncu or PyTorch profiler output."
_ADVICE = {
    r"\.onnx$": f"To check a model, run `{commands.spell('lint', commands.MODEL)}`; to measure it, "
    f"`{commands.spell('profile', commands.MODEL, int8=True)}`.",
    r"\.(engine|plan|trt)$": f"To measure an engine, run `{commands.spell('profile', commands.ENGINE)}`.",
    r"\.qdstrm$": "Convert it to a report first, with the QdstrmImporter of a full Nsight Systems install.",
    r"\.ncu-rep$": "Export it with `ncu --import REPORT --csv --page raw`.",
    r"\.(zip|tar|tgz|tar\.gz|tar\.xz|7z|bz2|zst)$": "Unpack the archive, and give the folder.",
    r"\.xlsx?$": "Save the sheet as CSV.",
}


def _unrecognised(source: Source, cause: str = "is in no format that kernelscope reads") -> UnrecognisedInput:
    advice = next((text for suffix, text in _ADVICE.items() if re.search(suffix, source.path.name)), _ACCEPTED)
    return UnrecognisedInput(f"{source.shown} {cause}.\n{advice}")


def is_exported(file: Path) -> bool:
    """Whether this is a report with its SQLite export beside it, which needs no nsys."""
    return file.suffix in REPORT_SUFFIXES and file.with_suffix(".sqlite").is_file()


def is_named_as_a_capture(file: Path) -> bool:
    """The content decides the format. The name only decides whether an unreadable file is worth a word."""
    suffixes = "sqlite3?|db|nsys-rep|qdrep|nvvp|nvprof|prof|json|csv|log|parquet"
    return bool(re.search(rf"\.(?:{suffixes})(?:\.gz|\.xz)?$|^[^.]*\.(?:gz|xz)$", file.name))


def read_file(source: Source, options: ReadOptions) -> list[Trace]:
    """One trace for each run in the file."""
    head = source.head
    if not head:
        raise EmptyInput(f"{source.shown} is empty.\nCheck that the capture or the copy finished.")
    if head.startswith(SQLITE_MAGIC):
        return [_read_sqlite(source, options)]
    if head.startswith(PARQUET_MAGIC):
        return [_read_lone_parquet(source, options)]
    if head.startswith(REPORT_MAGIC):
        return [_read_report(source, options)]
    if source.path.suffix in REPORT_SUFFIXES:
        try:  # nsys knows its older formats better
            return [_read_report(source, options)]
        except MissingRequirement:
            raise _unrecognised(source, "does not start as an Nsight Systems report does") from None
    text = source.head_text
    if not text or text[:4096].count("\0") > 8:
        raise _unrecognised(source, "is in no format or text encoding that kernelscope reads")
    if (own := saved.kind(text)) == runfolder.ENGINE_FORMAT:
        return [saved.read_engine_record(source)]
    if own == saved.ANALYSIS:
        raise UnrecognisedInput(f"{source.shown} is a saved analysis, which is read only when it is named.\nName it.")
    if own:
        raise UnrecognisedInput(f"{source.shown} is only a part of a run folder.\nGive the folder itself.")
    if kineto.sniff(text):
        return [_named(kineto.read(source), source, "pytorch-json")]
    if exports.sniff(text := source.clean_head):
        return exports.read(source)
    if exports.holds_tensors(text):
        raise excerpts.Excerpt(
            source,
            "holds the values of output tensors, and no layers or times",
            "Give the files of trtexec's --exportProfile and --exportLayerInfo, or its log.",
            is_worth_a_note=False,
        )
    if re.search(r'\[\s*\{[^{}]{0,200}"(?:Total Time|Duration) \(\w+\)"', text[:2000]):
        return _read_stats_json(source)
    if re.match(r'\s*(?:\{\s*"|\[\s*[\[{"]|<(?:!doctype )?html)', text, re.I):
        raise _unrecognised(source)
    if pytorch_table.sniff(text):
        return pytorch_table.read(source)
    if calibration.sniff(text):
        raise excerpts.Remarks(source, "is a calibration cache", calibration.read(source))
    return _read_text(source, options)


def _named(trace: Trace, source: Source, format_name: str) -> Trace:
    trace.sources = [SourceName(source.path.name, format_name)]
    return trace


def _read_sqlite(source: Source, options: ReadOptions) -> Trace:
    from kernelscope.readers.nsys import export as nsys_export
    from kernelscope.readers.nvprof import database as nvprof_database

    with database.open_sqlite(source) as opened:
        if nvprof_database.is_nvprof(opened.tables):
            return _named(nvprof_database.read(opened), source, "nvprof-sqlite")
        if nsys_export.is_export(opened.tables):
            return _named(nsys_export.read(opened, options.scope), source, "nsys")
    raise _unrecognised(source, "is a SQLite database, but not one from Nsight Systems or nvprof")


def _read_report(source: Source, options: ReadOptions) -> Trace:
    try:
        program = nsys.find(options.nsys)
    except MissingRequirement as error:
        raise MissingRequirement(
            f"{source.shown} is an Nsight Systems report, which only nsys can open. {error}\n"
            "Or run `nsys export --type sqlite REPORT` where it was captured, and give that file."
        ) from None
    with source.on_disk() as report, tempfile.TemporaryDirectory(prefix="kernelscope-") as folder:
        exported = nsys.export(program, report, Path(folder), source.shown)
        return _named(_read_sqlite(Source(exported, source.shown), options), source, "nsys")


def read_parquet_export(tables: Mapping[str, Source], whole: Source, options: ReadOptions) -> Trace:
    from kernelscope.readers.nsys import export as nsys_export

    with database.open_parquet(tables, whole) as opened:
        return _named(nsys_export.read(opened, options.scope), whole, "nsys")


def _read_lone_parquet(source: Source, options: ReadOptions) -> Trace:
    from kernelscope.readers.nsys.export import KERNELS

    with database.open_parquet({KERNELS: source}, source) as opened:
        titles = opened.columns(KERNELS)
        header = header_from(titles, ",")
        if header is None or header.kind == "other":
            raise _unrecognised(source, "is a Parquet file, but not a table of kernels")
        name_column = titles[header.keys.index("name")]
        first = next(opened.batches(KERNELS, {name_column: ""}), None)
        if first is None or not isinstance(first[name_column][0].as_py(), int):
            rows = (row for batch in opened.batches(KERNELS, dict.fromkeys(titles, "")) for row in batch.to_pylist())
            return table_from_records(header, titles, rows, source)
    strings = Source(source.path.with_name("StringIds.parquet"), source.shown)
    return read_parquet_export(
        {KERNELS: source} | ({"StringIds": strings} if strings.path.is_file() else {}), source, options
    )


def _read_stats_json(source: Source) -> list[Trace]:
    """`nsys stats --format json`: each table of kernels, as a list of rows."""
    text, position, traces = json_text.whole_text(source), 0, []
    while start := _ROWS.search(text, position):
        rows, position = json_text.first_value(text, start.start(), source)
        header = header_from(list(rows[0]), ",")
        if header and header.kind != "other" and all(isinstance(row, dict) for row in rows):
            traces.append((header.signature, table_from_records(header, list(rows[0]), rows, source)))
    if not (runs := distinct_runs(traces)):
        raise _unrecognised(source, "is a table, but not one of kernels")
    return runs


def _warn_of_copies(traces: Sequence[Trace], source: Source) -> None:
    tables = [rows for trace in traces if (rows := tuple(trace.kernel_sums or trace.layer_times))]
    if len(set(tables)) < len(tables):
        traces[0].warnings.append(
            f"{source.path.name} holds the very same table more than once. If it was pasted twice, remove the copy: "
            "each is taken for a run."
        )


def _read_text(source: Source, options: ReadOptions) -> list[Trace]:
    log = TrtexecLog(source, message_rules.load(options.rules))
    tables, ncu, listing = TableScanner(source), NcuText(source), Listing(source)
    for line in source.lines():
        if listing.add_line(line):
            continue
        if is_logged(line):
            log.add_line(line)
        elif not tables.add_line(line):
            log.add_line(line)
            ncu.add_line(line)
    traces = log.finish(guessing=not tables.saw_a_header) + tables.finish() + ncu.finish() + listing.finish()
    if traces := [trace for trace in traces if len(traces) == 1 or trace.sources[0].format != ERRORS]:
        _warn_of_copies(traces, source)
        return traces
    if perf_analyzer.sniff(source.clean_head):
        return perf_analyzer.read(source)
    excerpt, remarks = (None, None) if tables.saw_a_header else (excerpts.recognised(source), log.remarks())
    is_grave = remarks and remarks.messages and remarks.messages[0].outcome != "harmless"
    if remarks and (is_grave or not excerpt or excerpt.is_of_a_build):
        raise excerpts.Remarks(source, "is a log without layers or times", remarks)
    if excerpt:
        raise excerpt
    if source.paste.width and (tables.saw_a_header or "Time" in source.head_text):
        raise UnrecognisedInput(
            f"{source.shown} has lines that were broken at {source.paste.width} characters, and no table could be "
            "put together from them.\nGive the output as a file, or paste it inside a code block."
        )
    if tables.saw_no_kernels:
        return [_named(Trace(kernel_sums=[]), source, "kernel-summary")]
    if tables.saw_other_table:
        raise UnrecognisedInput(
            f"{source.shown} holds profiler tables, but no rows with a kernel's name, time and count.\n"
            "Make that table with `nsys stats --report cuda_gpu_kern_sum REPORT`, or give the report itself."
        )
    raise _unrecognised(source)
