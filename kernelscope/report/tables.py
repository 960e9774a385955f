"""Results as flat tables, for CSV, Parquet and DataFrames."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from kernelscope.model.edits import Edit
from kernelscope.model.results import Analysis, Comparison, Finding, Label, Outcome
from kernelscope.model.vocabulary import display
from kernelscope.report import phrases
from kernelscope.support.text import printable

_LABEL = ("class", "precision", "role", "unit", "rule", "evidence")
_FINDING = ("id", "title", "cost_ms", "share", "upper_bound", "evidence", "fix", "onnx_nodes", "edits")
_EDIT = ("finding", *Edit.__struct_fields__)
OF_A_RUN = {
    "class": ("classes", ("class", "time_ms", "share", "tensor_core_share")),
    "layer": ("layers", ("name", "time_ms", *_LABEL, "type", "types", "tactic", "onnx_nodes", "kernels", "shares")),
    "kernel": ("kernels", ("name", "count", "time_ns", *_LABEL)),
    "role": ("costs", ("role", "time_ms", "share", "classes", "evidence")),
    "range": ("ranges", ("name", "count", "time_ns", "class")),
    "reformat": ("reformats", ("name", "time_ms", "producer", "consumer", "change", "place", "why")),
    "finding": ("findings", _FINDING),
    "edit": ("findings", _EDIT),
    "opportunity": ("opportunities", ("id", "title", "time_ms", "share", "remedy", "names")),
}
_GROUP = ("name", "baseline_ms", "candidate_ms")
OF_A_PAIR = {
    "cause": ("causes", ("id", "title", "delta_ms")),
    "block": (
        "blocks",
        ("onnx_nodes", "baseline_ms", "candidate_ms", "baseline_layers", "candidate_layers", "matched_by"),
    ),
    "class": ("classes", _GROUP),
    "role": ("roles", _GROUP),
    "finding": ("findings", _FINDING),
    "edit": ("findings", _EDIT),
}


class Table(NamedTuple):
    columns: Sequence[str]
    rows: list[dict[str, Any]]


def runs_of(result: Analysis | Comparison) -> list[Analysis]:
    """Candidates first: they are what the reader came for."""
    if isinstance(result, Comparison):
        return [result.candidate, result.baseline]
    candidates = {outcome.candidate_name for outcome in result.comparisons}
    ranked = sorted(result.engines, key=lambda engine: engine.name not in candidates)
    return [result, *ranked] if result.costs or not ranked else ranked


def holders(analysis: Analysis, attribute: str) -> list[Analysis]:
    """Where a table lives: with the whole input if that has one, else with each engine."""
    return [analysis] if not analysis.engines or (analysis.costs and getattr(analysis, attribute)) else analysis.engines


def roles(analysis: Analysis) -> list[dict[str, Any]]:
    by_role = defaultdict(list)
    for cost in sorted(analysis.costs, key=lambda cost: -cost.time_ms):
        by_role[cost.role].append(cost)
    whole = sum(cost.time_ms for cost in analysis.costs) or 1
    rows: list[dict[str, Any]] = [
        {
            "role": role,
            "time_ms": (spent := sum(cost.time_ms for cost in costs)),
            "share": spent / whole,
            "classes": ", ".join(dict.fromkeys(display(cost.class_) for cost in costs)),
            "evidence": "; ".join(dict.fromkeys(cost.evidence.get("role", "none") for cost in costs)),
        }
        for role, costs in by_role.items()
    ]
    return sorted(rows, key=lambda row: -row["time_ms"])


def _flat(entry: Any) -> dict[str, Any]:
    row: dict[str, Any] = msgspec.to_builtins(entry)
    if isinstance(entry, Label):
        row["evidence"] = phrases.evidence(entry)
    if "inputs" in row:
        row["types"], row["shares"] = phrases.flow(entry), phrases.layer_shares(entry)
    return row


def edits_of(findings: Sequence[Finding]) -> list[Edit]:
    return list(dict.fromkeys(edit for finding in findings for edit in finding.edits))


def _rows(holder: Analysis | Outcome, by: str, attribute: str) -> list[dict[str, Any]]:
    if by == "edit":
        return [{"finding": found.id, **_flat(edit)} for found in holder.findings for edit in found.edits]
    return (
        roles(holder) if by == "role" and isinstance(holder, Analysis) else list(map(_flat, getattr(holder, attribute)))
    )


def table(result: Analysis | Outcome, by: str) -> Table:
    if isinstance(result, Outcome):
        attribute, columns = OF_A_PAIR[by]
        rows = _rows(result, by, attribute)
    else:
        attribute, columns = OF_A_RUN[by]
        columns = ("engine", *columns) if result.engines else columns
        rows = [
            {**row, "engine": engine.name}
            for engine in holders(result, attribute)
            for row in _rows(engine, by, attribute)
        ]
    return Table(columns, [{column: row[column] for column in columns} for row in rows])


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list):
        value = " | ".join(item if isinstance(item, str) else msgspec.json.encode(item).decode() for item in value)
    if not isinstance(value, str):
        return value
    text = printable(value.replace("\n", " "))
    # A spreadsheet would run these as a formula.
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") else text


def as_csv(data: Table) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(data.columns)
    writer.writerows([_csv_cell(row[column]) for column in data.columns] for row in data.rows)
    return text.getvalue()


def write_parquet(data: Table, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({column: [row[column] for row in data.rows] for column in data.columns}), path)
