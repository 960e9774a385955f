import gzip
import hashlib
import json
import lzma
import random
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import pytest

from kernelscope.readers.text import source
from kernelscope.report import documents, outputs
from kernelscope.report.formats import Request
from kernelscope.support.errors import KernelscopeError
from tests.conftest import DATA, SAMPLES, analyze, compare
from tests.readers import test_tables, test_trtexec
from tests.synthetic import FP16_CONV, Export, kernel_csv, log, profile_json, write

SQLITE = (SAMPLES / "slow-pair/int8/trace.sqlite").read_bytes()
LAYERS = (SAMPLES / "slow-pair/int8/layers.json").read_bytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (SQLITE[: len(SQLITE) // 2], "cut short"),
        (SQLITE[:50], "cut short"),
        (lzma.compress(SQLITE)[:-200], "cut-off archive"),
        (b"PAR1 and no more", "Parquet"),
        (LAYERS[:3000], "cut off"),
        (b'{"traceEvents": [{"ph": "X"', "cut off"),
        (b'[{"count": 1}, {"name": "a", "averageMs": NaN}]', "wrong kind"),
        (b"\x89PNG\r\n\x1a\n" + bytes(200), "no format"),
        (b"Dear diary,\nthe time and the name escape me.\n", "no format"),
        (b'{"hello": 1}', "no format"),
        (b'{"Layers": ' + b"[" * 100_000, "nests JSON"),
        (b'{"traceEvents": ' + b"[0," * 100_000, "nests JSON"),
        (b'{"schema_version": 99}', "newer kernelscope"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_status_2_and_one_message(run, content, cause):
    ran = run("analyze", write("input.bin", content))
    assert (ran.status, ran.out) == (2, "")
    message, next_step = ran.err.splitlines()
    assert message.startswith("error: input.bin ") and cause in message and next_step


def test_things_that_are_not_captures(run, tmp_path):
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE people (name)")
    (tmp_path / "empty").mkdir()
    for path, cause in (
        ("other.db", "not one from Nsight"),
        ("empty", "holds no file"),
        ("absent", "does not exist"),
        (write("m.onnx", b"\x08\x07" + bytes(99)), "kernelscope profile"),
    ):
        ran = run("analyze", path)
        assert ran.status == 2 and cause in ran.err


def test_endless_lines_and_bombs_are_refused(monkeypatch):
    monkeypatch.setattr(source, "LONGEST_LINE", 1 << 20)
    monkeypatch.setattr(source, "EXPANSION_GRACE_BYTES", 1 << 20)
    with pytest.raises(KernelscopeError, match="has a line of over"):
        analyze(write("long.log", "x" * (3 << 20)))
    with pytest.raises(KernelscopeError, match="expands more than 500 times"):
        analyze(write("bomb.gz", gzip.compress(b"\n" * (8 << 20))))


def test_a_trace_without_kernels_is_a_result_with_a_reason(run):
    ran = run("analyze", Export().save())
    assert ran.status == 0 and ran.out.startswith("No kernels were recorded") and "CUDA was not traced" in ran.out


def test_sqlite_is_only_read_whatever_the_path(tmp_path):
    path = write(tmp_path / "é #1 ?x=1 %20" / "a?b#2.sqlite", SQLITE)
    path.chmod(0o444)
    path.parent.chmod(0o555)
    before = hashlib.sha256(path.read_bytes()).digest()
    assert analyze(path).totals.inferences == 20
    assert list(path.parent.iterdir()) == [path] and hashlib.sha256(path.read_bytes()).digest() == before
    path.parent.chmod(0o755)


def test_an_output_never_replaces_an_input(run):
    table = write("kernels.csv", kernel_csv({FP16_CONV: (1, 5)}))
    shutil.copytree(SAMPLES / "slow-pair", "run")
    for given, target in ((table, table), ("run", "run/int8/layers.json"), ("run", "run/manifest.json")):
        ran = run("analyze", given, "-o", target)
        assert ran.status == 2 and "never changed" in ran.err


def nvprof_database():
    with closing(sqlite3.connect("nvprof.db")) as database:
        database.executescript(f"""
            CREATE TABLE StringTable (_id_, value); INSERT INTO StringTable VALUES (1, '{FP16_CONV}'), (2, 'inference');
            CREATE TABLE CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
                (start, end, deviceId, correlationId, name, gridX, gridY, gridZ);
            INSERT INTO CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL VALUES (900, 1000, 0, 5, 1, 1, 1, 1);
            CREATE TABLE CUPTI_ACTIVITY_KIND_DRIVER (start, threadId, correlationId);
            INSERT INTO CUPTI_ACTIVITY_KIND_DRIVER VALUES (20, -1, 5);
            CREATE TABLE CUPTI_ACTIVITY_KIND_MARKER (id, flags, timestamp, objectId, name, domain);
            INSERT INTO CUPTI_ACTIVITY_KIND_MARKER VALUES (1, 2, 10, X'01000000FFFFFFFF7F000000', 2, 0),
                (1, 4, 30, X'00', 0, 0);
        """)
    return "nvprof.db"


def test_an_nvprof_database_joins_through_its_signed_thread_ids():
    result = analyze(nvprof_database())
    assert (result.totals.inferences, result.totals.kernel_time_ns, result.classes[0].class_) == (1, 100, "fp16")


def seeds(name):
    def parquet():
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(DATA / "resnet18-qdq-conv-only.csv"), "seed.parquet")
        return Path("seed.parquet").read_bytes()

    event = {
        "ph": "X",
        "cat": "kernel",
        "name": "k",
        "ts": 10.5,
        "dur": 5,
        "args": {"correlation": 1, "grid": [1, 1, 1]},
    }
    verbose = "Layer(CaskConvolution): conv 1 + relu, Tactic: 0x05, x (Int8[1,32:32,8,8]) -> y (Half[1,64:8,8,8])"
    made = {
        "sqlite": lambda: SQLITE,
        "nvprof database": lambda: Path(nvprof_database()).read_bytes(),
        "parquet": parquet,
        "csv": lambda: test_tables.CSV,
        "text": lambda: test_tables.TEXT,
        "nvprof": lambda: test_tables.NVPROF,
        "trace": lambda: "Start (ns),Duration (ns),GrdX,Device,Name\n" + "1000,20,1,GPU (0),kernel\n" * 5,
        "ncu": lambda: (
            '"ID","Kernel Name","CC","gpu__time_duration.sum"\n"","","","us"\n' + '"0","k","8.7","1,500.25"\n' * 4
        ),
        "log": lambda: log(lines=[*test_trtexec.NAME_FIRST, verbose, "SMs: 8", "Input inference shape: x=1x3"]),
        "layers": lambda: LAYERS,
        "profile": lambda: profile_json({"a": 1.5, "b": 0.25}),
        "times": lambda: json.dumps([{"startComputeMs": 300, "computeMs": 1.5, "startEnqMs": 1, "endEnqMs": 2}] * 3),
        "pytorch": lambda: json.dumps(
            {"traceEvents": [event, {**event, "cat": "cuda_runtime"}, {**event, "cat": "user_annotation"}]}
        ),
        "errors": lambda: (DATA / "faults/posts/parser-1.txt").read_text(),
        "cache": lambda: (DATA / "faults/posts/scales-2.txt").read_text(),
        "perf_analyzer": lambda: (DATA / "faults/posts/served-1.txt").read_text(),
        "pytorch table": lambda: (DATA / "faults/posts/torch-1.txt").read_text(),
        "record": lambda: (SAMPLES / "slow-pair/int8/engine.json").read_bytes(),
        "baseline": lambda: documents.as_json(analyze(SAMPLES / "slow-pair/int8")),
    }
    seed = made[name]()
    return seed.encode() if isinstance(seed, str) else seed


HOSTILE = [
    b"0",
    b"-1",
    b"1e99",
    b"1e999",
    b"NaN",
    b"null",
    b'""',
    b"[]",
    b"{}",
    b"true",
    b"9" * 30,
    b"0.0",
    b"1,2.3",
    b"\xff",
    b"\\ud800",
]


def mutated(data, chance):
    binary = data.startswith((b"SQLite", b"PAR1"))
    for _ in range(chance.choice([1, 1, 3, 10])):
        at, choice = chance.randrange(len(data) or 1), chance.random()
        tokens = [] if binary else list(re.finditer(rb'-?\d[\d.]*|"[^"\n]*"|null', data))
        if tokens and choice < 0.7:
            token = chance.choice(tokens)
            data = data[: token.start()] + chance.choice(HOSTILE) + data[token.end() :]
        elif binary or choice < 0.8:
            data = data[:at] + chance.randbytes(4) + data[at + 4 :]
        else:
            data = data[:at] + data[at + chance.choice([1, 40, len(data)]) :]
    return data


def survives(path):
    """Whether the file was read. Either way nothing but a clear error may come of it."""
    try:
        results = [analyze(path)]
        shares = [row.share for row in results[0].classes]
        assert not shares or sum(shares) == pytest.approx(1)
        assert sum(kernel.time_ns for kernel in results[0].kernels) == (results[0].totals.kernel_time_ns or 0)
        if results[0].costs and not results[0].engines:
            results.append(compare(path, path))
        for result in results:
            for form in ("text", "json", "markdown"):
                outputs.as_text(result, Request(form))
    except KernelscopeError as error:
        assert path.name in str(error)
        return False
    return True


FUZZED = [
    "sqlite",
    "nvprof database",
    "parquet",
    "csv",
    "text",
    "nvprof",
    "trace",
    "ncu",
    "log",
    "layers",
    "profile",
    "times",
    "pytorch",
    "errors",
    "cache",
    "perf_analyzer",
    "pytorch table",
    "record",
    "baseline",
]


@pytest.mark.parametrize("name", FUZZED)
def test_fuzzed_input_gives_a_result_or_a_clear_error(name, fuzz_rounds):
    seed = seeds(name)
    assert survives(write("input", seed))
    for number in range(fuzz_rounds):
        survives(write("input", mutated(seed, random.Random(f"{name} {number}"))))


def test_fuzzed_cells_of_an_export(fuzz_rounds):
    for number in range(fuzz_rounds):
        chance, export = random.Random(number), Export()
        for _ in range(3):
            export.enqueue({"a": (FP16_CONV, 3000), "b": ("other", 10)})
        export.nodes.append([5, export.thread, 7, 7])
        for _ in range(chance.randint(1, 4)):
            row = chance.choice(chance.choice([export.kernels, export.calls, export.ranges, export.nodes]))
            row[chance.randrange(len(row))] = chance.choice(
                [None, 0, -1, 2**63 - 1, -(2**63), 2**61, 2**33, 1.5, "x", b"\xff"]
            )
        survives(export.save())
