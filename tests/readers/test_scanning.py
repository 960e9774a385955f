"""Decoding a table's pages gives what SQLite itself gives."""

import random
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

from kernelscope.readers.databases import opening, scanning

NULLS = {"start": -1, "text": "", "device": -2, "last": 0}
INTEGERS = [
    None,
    0,
    1,
    *(sign * 2**bits + step for bits in (7, 15, 23, 31, 47, 62) for sign in (1, -1) for step in (-1, 0)),
]
TEXTS = [None, "", "a", "größe", "x" * 57, "y" * 58, "z" * 200]
FILLERS = [None, 3, 1.5, b"\0\xff", "t" * 70]


def table(chance, *, key="", options="", pragma="", texts=TEXTS, tail=(None,), first_id=1):
    (path := Path("table.sqlite")).unlink(missing_ok=True)
    pools = [chance.sample(pool, chance.choice([1, 2, len(pool)])) for pool in (FILLERS, texts, INTEGERS, INTEGERS)]
    unused = ", ".join(f"unused{number}" for number in range(9))
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            f"PRAGMA synchronous = OFF; PRAGMA page_size = {chance.choice([512, 4096, 65536])}; {pragma}"
        )
        database.execute(
            f"CREATE TABLE t (start INTEGER {key}, filler, text TEXT, device INTEGER, {unused}, last, tail) {options}"
        )
        rows = [(start, *map(chance.choice, [*pools, tail])) for start in range(chance.choice([0, 1, 900]))]
        names = ["rowid"] * (not key) + ["start", "filler", "text", "device", "last", "tail"]
        database.executemany(
            f"INSERT INTO t ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})",
            [row if key else (first_id + 100 * row[0], *row) for row in chance.sample(rows, len(rows))],
        )
        database.execute("DELETE FROM t WHERE start % 7 = 3")
    return path


def both_ways(path, nulls=NULLS):
    read = [tuple(row.values()) for batch in opening.Sqlite(path).batches("t", nulls) for row in batch.to_pylist()]
    with closing(sqlite3.connect(path)) as database:
        listed = ", ".join(f"IFNULL({name}, {null!r})" for name, null in nulls.items())
        return read, database.execute(f"SELECT {listed} FROM t").fetchall()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(opening, "BATCH_ROWS", 100)


def test_plain_tables_need_no_driver(monkeypatch):
    monkeypatch.delattr(scanning.Scan, "where")
    for seed in range(60):
        read, expected = both_ways(table(random.Random(seed)))
        assert read == expected, seed


@pytest.mark.parametrize(
    "oddity",
    [
        {"key": "PRIMARY KEY"},
        {"key": "PRIMARY KEY", "options": "WITHOUT ROWID"},
        {"pragma": "PRAGMA encoding = 'UTF-16'"},
        {"pragma": "PRAGMA auto_vacuum = FULL"},
        {"texts": [*TEXTS, "long" * 3000]},
        {"tail": [None, "long" * 3000]},
        {"first_id": -(2**62)},
    ],
    ids=lambda oddity: " ".join(oddity),
)
def test_unusual_tables_are_read_as_they_are(oddity):
    for seed in range(8):
        read, expected = both_ways(table(random.Random(seed), **oddity))
        assert read == expected, seed


def test_a_column_that_was_added_later_has_its_default():
    path = table(random.Random(0))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO t (start) VALUES (0)")
        database.execute("ALTER TABLE t ADD COLUMN added INTEGER DEFAULT 5")
        database.execute("INSERT INTO t (start, added) VALUES (1, 6)")
    read, expected = both_ways(path, {"start": -1, "added": -1})
    assert read == expected and {row[1] for row in read} == {5, 6}


def test_damaged_pages_raise_nothing_but_a_database_error():
    whole = next(data for seed in range(99) if 20_000 < len(data := table(random.Random(seed)).read_bytes()) < 60_000)
    refused = 0
    for seed in range(150):
        chance, data = random.Random(seed), bytearray(whole)
        for _ in range(4):
            data[
                chance.randrange(1, len(data) // 512) * 512
                + chance.choice([chance.randrange(16), chance.randrange(512)])
            ] = chance.randrange(256)
        (path := Path("damaged.sqlite")).write_bytes(data)
        refused += 1
        with suppress(sqlite3.Error):
            list(opening.Sqlite(path).batches("t", NULLS))
            refused -= 1
    assert 0 < refused < 150
